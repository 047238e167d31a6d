#include "proxy/secrets/response.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

namespace ng {

void ResponseFilter::end_inflating(z_stream* stream) {
  inflateEnd(stream);
  delete stream;
}

void ResponseFilter::prepare(Head& request) const {
  if (!scrubber_.active()) return;
  const std::string* accepted = find_field(request.fields, "accept-encoding");
  // A range of a compressed body cannot be inflated.
  const bool gzip = accepted && list_contains(*accepted, "gzip") && !find_field(request.fields, "range");
  for (const char* name : {"accept-encoding", "grpc-accept-encoding", "sec-websocket-extensions"}) {
    remove_field(request.fields, name);
  }
  request.fields.push_back({"Accept-Encoding", gzip ? "gzip" : "identity"});
}

void ResponseFilter::scrub(Fields& fields) const {
  for (Field& field : fields) {
    scrubber_.scrub(field.name);
    scrubber_.scrub(field.value);
  }
}

std::string_view ResponseFilter::head(Head& response) {
  if (!scrubber_.active()) return "";
  scrubber_.scrub(response.phrase);
  scrub(response.fields);
  if (response.interim()) return "";

  int layers = 0;
  for (const auto& [name, value] : response.fields) {
    if (equals_ignoring_case(name, "sec-websocket-extensions"))
      return "it uses a WebSocket extension that was not offered";
    if (value.empty() || equals_ignoring_case(value, "identity")) continue;
    if (equals_ignoring_case(name, "grpc-encoding"))
      return "its gRPC messages are compressed, so secrets cannot be taken out";
    if (!equals_ignoring_case(name, "content-encoding")) continue;
    const bool known = equals_ignoring_case(value, "gzip") || equals_ignoring_case(value, "x-gzip") ||
                       equals_ignoring_case(value, "deflate");
    if (!known || ++layers > 1 || response.status == 206 || response.websocket) {
      return "secrets cannot be taken out of its Content-Encoding";
    }
  }
  if (layers == 0) return "";
  remove_field(response.fields, "content-encoding");
  response.length.reset();
  inflater_.reset(new z_stream{});
  constexpr int kGzipOrZlib = MAX_WBITS + 32;
  return inflateInit2(inflater_.get(), kGzipOrZlib) == Z_OK ? "" : "there is no memory to inflate it";
}

std::string_view ResponseFilter::body(Buffer& from, Buffer& to) {
  if (!inflater_) {
    scrubber_.pass(from, to);
    return "";
  }
  std::string plain(std::clamp<size_t>(has_more_ ? SIZE_MAX : 16 * from.size(), 1024, bound::kProxyStepBytes), '\0');
  z_stream& stream = *inflater_;
  stream.next_in = reinterpret_cast<const Bytef*>(from.view().begin());
  stream.avail_in = from.size();
  stream.next_out = reinterpret_cast<Bytef*>(plain.data());
  stream.avail_out = plain.size();
  const int result = inflate(&stream, Z_SYNC_FLUSH);
  if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) return "its compressed body is corrupt";
  from.drop(from.size() - stream.avail_in);
  plain.resize(plain.size() - stream.avail_out);
  in_member_ = result != Z_STREAM_END;
  has_more_ = in_member_ && stream.avail_out == 0;
  if (!in_member_) inflateReset(&stream);  // gzip members may follow each other
  Buffer inflated(std::move(plain));
  scrubber_.pass(inflated, to);
  return "";
}

std::string_view ResponseFilter::end(Message& from, Message& to) {
  if (in_member_) return "its compressed body is cut short";
  scrubber_.finish(to.body);
  to.trailers = std::move(from.trailers);
  scrub(to.trailers);
  to.ended = true;
  return "";
}

}  // namespace ng
