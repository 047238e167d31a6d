#include "proxy/http/reader.h"

#include <algorithm>

// Beast asserts that a last chunk which arrives in pieces has five bytes, but "0\r\n\r" has four.
#define BOOST_DISABLE_ASSERTS
#include <boost/beast/http/basic_parser.hpp>
#include <boost/version.hpp>

#include "common/text.h"

namespace ng {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using Text = boost::beast::string_view;

template <bool kRequest>
class BeastReader final : public Http1Reader, http::basic_parser<kRequest> {
 public:
  BeastReader(Stream& stream, bool skip_body) : stream_(stream) {
    this->header_limit(bound::kHeadBytes);
    this->body_limit(boost::none);
    this->skip(skip_body);
  }

  size_t read(std::string_view bytes) override {
    input_ = bytes;
    const bool in_head = !this->is_header_done();
    error_code error;
    const size_t used = this->put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
    if (in_head) stream_.head_bytes += used;
    if (error == http::error::need_more) {
      if ((in_head ? stream_.head_bytes : 0) + bytes.size() - used >= bound::kHeadBytes) refuse(kTooLarge, error);
    } else if (error) {
      refuse(error.message(), error);
    }
    return used;
  }

  void read_end() override {
    error_code error;
    if (this->is_header_done()) this->put_eof(error);
    if (!done()) stream_.fault = Fault::kCut;
  }

  bool done() const override { return this->is_done(); }

 private:
  static constexpr std::string_view kTooLarge = "the header is too large";

  void refuse(std::string_view flaw, error_code& error) {
    error = http::error::bad_value;
    if (std::exchange(stream_.fault, Fault::kMalformed) == Fault::kNone) stream_.flaw = flaw;
  }

  void on_request_impl(http::verb, Text method, Text target, int version, error_code&) override {
    head_.method = method;
    head_.target = target;
    old_version_ = version < 11;
  }

  void on_response_impl(int status, Text phrase, int version, error_code& error) override {
    if (status < 100) refuse("the status is below 100", error);
    head_.status = status;
    head_.phrase = phrase;
    old_version_ = version < 11;
  }

  // Beast joins a folded value in a buffer of its own, unless the first line was blank.
  bool is_folded(Text name, Text value) const {
    const std::less<> before;
    if (before(value.data(), name.data()) || before(input_.data() + input_.size(), value.data())) return true;
    return std::find(name.data(), value.data(), '\n') != value.data();
  }

  void on_field_impl(http::field known, Text name, Text value, error_code& error) override {
    if (kRequest && is_folded(name, value)) return refuse("a field is folded over lines", error);
    field_bytes_ += name.size() + value.size();
    if (++fields_ > bound::kHeadFields || field_bytes_ > bound::kHeadBytes) return refuse(kTooLarge, error);
    if (!is_hop_field(name)) {
      Fields& fields = this->is_header_done() ? stream_.in.trailers : head_.fields;
      if (fields.empty()) fields.reserve(12);
      fields.push_back({name, value});
    } else if (!this->is_header_done()) {
      on_hop_field(known, value, error);
    }
  }

#if BOOST_VERSION >= 109000
  void on_trailer_field_impl(http::field known, Text name, Text value, error_code& error) override {
    on_field_impl(known, name, value, error);
  }
#endif

  void on_hop_field(http::field known, std::string_view value, error_code& error) {
    switch (known) {
      case http::field::host:
        if (kRequest && std::exchange(has_host_, true)) refuse("there are two Host fields", error);
        if (kRequest) head_.authority = value;
        break;
      case http::field::content_length:
        if (kRequest && (std::exchange(has_length_, true) || !parse_number(value))) {
          refuse("there is more than one Content-Length", error);
        }
        break;
      case http::field::transfer_encoding:
        if (old_version_ || !equals_ignoring_case(value, "chunked"))
          refuse("the Transfer-Encoding is not HTTP/1.1 chunked", error);
        break;
      case http::field::connection:
        for (const std::string_view option : split(value, ',')) {
          if (++fields_ > bound::kHeadFields) return refuse(kTooLarge, error);
          options_.push_back(lower(trim(option)));
        }
        break;
      case http::field::keep_alive:
        if (!kRequest) keep_alive_ = value;
        break;
      case http::field::upgrade:
        head_.websocket = equals_ignoring_case(value, "websocket");
        head_.other_upgrade = kRequest && !head_.websocket && !value.starts_with("h2") && !value.starts_with("TLS/");
        break;
      case http::field::te:
        wants_trailers_ = list_contains(value, "trailers");
        break;
      default:
        break;
    }
  }

  void on_header_impl(error_code& error) override {
    if (kRequest && !has_host_) return refuse("there is no Host field", error);
    for (const std::string& option : options_) remove_field(head_.fields, option);
    head_.old_version = old_version_;
    head_.keep_alive = std::ranges::count(options_, "keep-alive") > 0;
    if (!keep_alive_.empty()) head_.fields.push_back({"Keep-Alive", keep_alive_});  // clients time their reuse by it
    if (kRequest && wants_trailers_) head_.fields.push_back({"TE", "trailers"});
    if (const auto length = this->content_length()) head_.length = *length;
    head_.has_body = !this->is_done();
    head_.until_close = !kRequest && head_.has_body && !head_.length && !this->chunked();
    head_.last = !this->keep_alive();
    head_.websocket = head_.websocket && this->upgrade() && !head_.has_body && !old_version_ &&
                      (kRequest ? head_.method == "GET" : head_.status == 101);
    interim_ = head_.interim();
    stream_.in.heads.push_back(std::move(head_));
  }

  size_t on_body_impl(Text body, error_code&) override {
    stream_.in.body << body;
    return body.size();
  }
  size_t on_chunk_body_impl(uint64_t, Text body, error_code& error) override { return on_body_impl(body, error); }
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {
    for (const std::string& option : options_) remove_field(stream_.in.trailers, option);
    stream_.in.ended = !interim_;
  }

  Stream& stream_;
  std::string_view input_;
  Head head_;
  std::vector<std::string> options_;  // of Connection: further fields that are for this hop only
  std::string keep_alive_;
  size_t fields_ = 0;
  size_t field_bytes_ = 0;
  bool old_version_ = false;
  bool has_host_ = false;
  bool has_length_ = false;
  bool wants_trailers_ = false;
  bool interim_ = false;
};

}  // namespace

std::unique_ptr<Http1Reader> Http1Reader::make(Kind kind, Stream& stream) {
  if (kind == Kind::kRequest) return std::make_unique<BeastReader<true>>(stream, false);
  return std::make_unique<BeastReader<false>>(stream, kind == Kind::kResponseToHead);
}

}  // namespace ng
