// HTTP/1.1, one stream at a time: a pipelined request stays unread until the one before it has been answered.

#include <fmt/format.h>

#include "proxy/http/codec.h"
#include "proxy/http/reader.h"

namespace ng {
namespace {

void write_fields(const Fields& fields, Buffer& bytes) {
  for (const Field& field : fields) bytes << field.name << ": " << field.value << "\r\n";
}

bool usually_has_body(std::string_view method) { return method == "POST" || method == "PUT" || method == "PATCH"; }

class Http1 final : public Codec {
 public:
  explicit Http1(Peer peer) : peer_(peer) {}
  ~Http1() override { release(State::kClosed); }

  State state() const override { return state_; }
  bool mid_response() const override { return mid_response_; }
  std::shared_ptr<Stream> accept() override { return std::move(begun_); }

  bool open(const std::shared_ptr<Stream>& stream) override {
    if (stream_ || state_ != State::kOpen) return false;
    stream_ = stream;
    note_request(stream->out.heads.front());
    return true;
  }

  bool read(Buffer& bytes, Input input) override {
    if (state_ != State::kOpen) return false;
    if (!stream_ && !begin(bytes, input)) return state_ != State::kOpen;
    bool moved = false;
    while (reading() && !stream_->in.body.full() && read_some(bytes, input)) moved = true;
    if (peer_ == Peer::kClient) return stream_->fault == Fault::kCut ? release(State::kClosed) : moved;
    if (reading()) return moved;
    if (current_.upgraded && stream_->fault == Fault::kNone) return release(State::kUpgraded);
    // Bytes beyond the response would be taken for the answer to the next request.
    return release(reusable() && bytes.empty() && input == Input::kOpen ? State::kOpen : State::kClosed);
  }

  bool write(Buffer& bytes) override {
    if (!stream_) return false;
    if (peer_ == Peer::kOrigin && stream_->cancel != Fault::kNone) return release(State::kClosed);
    if (current_.written || bytes.full()) return false;
    const size_t before = bytes.size();
    Message& out = stream_->out;
    if (peer_ == Peer::kClient) {
      for (const Head& head : out.heads) write_response(head, bytes);
      out.heads.clear();
    } else if (!current_.framing) {
      write_request(out.heads.front(), bytes);
    }
    if ((current_.framing && !write_body(out, bytes)) || stream_->cancel != Fault::kNone)
      return release(State::kClosed);
    if (peer_ == Peer::kOrigin || !current_.written) return bytes.size() != before;
    return release(current_.upgraded ? State::kUpgraded : reusable() ? State::kOpen : State::kClosed);
  }

 private:
  enum class Framing : uint8_t { kNone, kLength, kChunks, kClose };

  // What is known of the current stream.
  struct StreamState {
    std::optional<Framing> framing;  // of `out`, once its final head is written
    uint64_t unwritten = 0;
    bool written = false;
    bool heard = false;
    bool head_request = false;
    bool websocket = false;
    bool old_version = false;
    bool upgraded = false;
    bool last = false;
  };

  bool reading() const { return !stream_->in.ended && stream_->fault == Fault::kNone; }
  bool reusable() const {
    return current_.written && stream_->in.ended && !current_.last && stream_->fault == Fault::kNone;
  }

  bool release(State next) {
    if (stream_) {
      if (reading()) stream_->fault = Fault::kCut;
      stream_->closed = true;
    }
    reader_.reset();
    stream_.reset();
    current_ = {};
    used_ = true;
    state_ = next;
    return true;
  }

  void note_request(const Head& head) {
    current_.head_request = head.method == "HEAD";
    current_.websocket = head.websocket;
  }

  bool begin(Buffer& bytes, Input input) {
    while (peer_ == Peer::kClient && bytes.view().starts_with("\r\n")) bytes.drop(2);  // RFC 9112, 2.2
    if (peer_ == Peer::kClient && !bytes.empty() && bytes.view() != "\r") {
      begun_ = stream_ = std::make_shared<Stream>();
      return true;
    }
    if (input != Input::kOpen || (peer_ == Peer::kOrigin && !bytes.empty())) state_ = State::kClosed;
    return false;
  }

  bool read_some(Buffer& bytes, Input input) {
    if (!reader_ || reader_->done()) {
      using enum Http1Reader::Kind;
      const auto response = current_.head_request ? kResponseToHead : kResponse;
      reader_ = Http1Reader::make(peer_ == Peer::kClient ? kRequest : response, *stream_);
    }
    const size_t heads = stream_->in.heads.size();
    const size_t used = bytes.empty() ? 0 : reader_->read(bytes.view());
    current_.heard |= !bytes.empty();
    bytes.drop(used);
    if (stream_->in.heads.size() > heads) note_head(stream_->in.heads.back());
    if (used > 0 || !reading()) return true;
    if (input == Input::kOpen) return false;
    if (used_ && !current_.heard) {
      stream_->fault = Fault::kStale;
    } else if (input == Input::kFailed) {
      stream_->fault = Fault::kCut;
    } else {
      reader_->read_end();
    }
    return true;
  }

  void note_head(Head& head) {
    current_.last |= std::exchange(head.last, false);
    current_.old_version = reader_->old_version();
    if (peer_ == Peer::kClient) note_request(head);
    current_.upgraded = head.status == 101;
    if (current_.upgraded && !(current_.websocket && head.websocket && current_.written)) {
      stream_->in = {};
      stream_->fault = Fault::kMalformed;
      stream_->flaw = "it switches to a protocol that was not asked for";
    }
  }

  void write_request(const Head& head, Buffer& bytes) {
    bytes << head.method << " " << head.target << " HTTP/1.1\r\nHost: " << head.authority << "\r\n";
    // A server that ignores a body it did not expect would read it as a further request, which nobody has judged.
    current_.last = head.has_body && !usually_has_body(head.method);
    frame(head, head.has_body || head.length || usually_has_body(head.method), bytes);
  }

  void write_response(const Head& head, Buffer& bytes) {
    if (head.interim() && current_.old_version) return;
    bytes << "HTTP/1.1 " << std::to_string(head.status) << " " << head.phrase << "\r\n";
    if (head.interim()) {
      write_fields(head.fields, bytes);
      bytes << "\r\n";
      return;
    }
    // After an early answer, there is no telling whether the client will still send the rest of its body.
    current_.last |= head.last || !stream_->in.ended;
    current_.upgraded = head.status == 101;
    const bool describes_body = current_.head_request || head.status == 304;
    if (describes_body && head.length) bytes << "Content-Length: " << std::to_string(*head.length) << "\r\n";
    frame(head, !describes_body && !current_.upgraded && head.status != 204, bytes);
  }

  // Chooses the framing, and writes the rest of the head.
  void frame(const Head& head, bool with_body, Buffer& bytes) {
    write_fields(head.fields, bytes);
    if (!with_body) {
      current_.framing = Framing::kNone;
    } else if (!head.has_body || (head.length && !find_field(head.fields, "trailer"))) {
      current_.framing = Framing::kLength;
      current_.unwritten = head.has_body ? *head.length : 0;
      bytes << "Content-Length: " << std::to_string(current_.unwritten) << "\r\n";
    } else if (current_.old_version) {
      current_.framing = Framing::kClose;
      current_.last = true;
    } else {
      current_.framing = Framing::kChunks;
      bytes << "Transfer-Encoding: chunked\r\n";
    }
    std::string options = head.websocket         ? "Upgrade"
                          : current_.last        ? "close"
                          : current_.old_version ? "keep-alive"
                                                 : "";
    if (find_field(head.fields, "te")) options += options.empty() ? "TE" : ", TE";  // RFC 9112, 7.4
    if (!options.empty()) bytes << "Connection: " << options << "\r\n";
    bytes << (head.websocket ? "Upgrade: websocket\r\n\r\n" : "\r\n");
  }

  // False if the body is not as long as its head said.
  bool write_body(Message& out, Buffer& bytes) {
    if (current_.framing == Framing::kLength) {
      if (out.body.size() > current_.unwritten) return false;
      current_.unwritten -= out.body.size();
    }
    if (current_.framing == Framing::kChunks) {
      if (!out.body.empty()) bytes << fmt::format("{:x}\r\n", out.body.size()) << out.body.view() << "\r\n";
      if (out.ended) {
        write_fields(out.trailers, bytes << "0\r\n");
        bytes << "\r\n";
      }
    } else if (current_.framing != Framing::kNone) {
      bytes.take(out.body);
    }
    out.body.clear();
    current_.written = out.ended;
    mid_response_ = current_.framing == Framing::kClose && !out.ended;
    return !out.ended || current_.unwritten == 0;
  }

  Peer peer_;
  State state_ = State::kOpen;
  bool used_ = false;
  bool mid_response_ = false;
  std::shared_ptr<Stream> stream_;
  std::shared_ptr<Stream> begun_;
  std::unique_ptr<Http1Reader> reader_;
  StreamState current_;
};

}  // namespace

std::unique_ptr<Codec> make_http1(Peer peer) { return std::make_unique<Http1>(peer); }

}  // namespace ng
