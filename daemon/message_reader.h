#pragma once

#include "proxy/http/reader.h"

namespace ng::api {

// One HTTP/1.1 message, put together from the pieces that a socket gives.
class MessageReader {
 public:
  explicit MessageReader(Http1Reader::Kind kind) : reader_(Http1Reader::make(kind, stream_)) {}
  MessageReader(const MessageReader&) = delete;

  void add(std::string_view bytes) {
    unread_ << bytes;
    for (size_t used = 1; used > 0 && !unread_.empty() && !done() && flaw().empty(); unread_.drop(used)) {
      used = reader_->read(unread_.view());
    }
  }

  bool done() const { return reader_->done(); }
  const std::string& flaw() const { return stream_.flaw; }      // what is malformed, if anything is
  const Head& head() const { return stream_.in.heads.back(); }  // once done
  std::string_view body() const { return stream_.in.body.view(); }

 private:
  Stream stream_;
  std::unique_ptr<Http1Reader> reader_;
  Buffer unread_;
};

}  // namespace ng::api
