#pragma once

#include <memory>
#include <span>

#include "proxy/request_filter.h"
#include "proxy/secrets/request.h"
#include "relay/flow.h"

namespace ng {

// One request and its response, between a stream of the client's and one of the origin's. Every decision about them
// is taken here, and no origin stream exists until the request has passed.
class Exchange {
 public:
  struct Context {
    Flow& flow;
    bool tls;
    std::span<HeldSecret> secrets;
    std::function<void()> wake;  // something has changed outside advance()
  };

  Exchange(const Context& context, std::shared_ptr<Stream> client) : context_(context), client_(std::move(client)) {}
  Exchange(const Exchange&) = delete;
  ~Exchange();

  bool advance();  // says whether it got anywhere
  bool finished() const { return client_->closed && stage_ != Stage::kAdmitting; }
  bool awaits_head() const { return stage_ == Stage::kNew; }
  bool sending() const;
  size_t memory_used() const;
  // Refuses a request that passed under an earlier policy, unless this one treats it alike. False if the connection
  // has to end with it.
  bool revise();

  // The stream that waits for an origin's codec to open it, if any.
  const std::shared_ptr<Stream>* unopened() const { return stage_ == Stage::kReady ? &origin_ : nullptr; }
  void opened() { stage_ = Stage::kOpen; }
  // Tells the client that nothing was done with the request, so that it may send it again.
  void refuse_stream() { cut(Fault::kUnprocessed); }

  void refuse(const Refusal& refusal);  // records, and answers
  void answer(const Refusal& refusal);

  ResponseFilter& filter() { return filter_; }

 private:
  enum class Stage : uint8_t { kNew, kAdmitting, kAdmitted, kReadingBody, kReady, kOpen, kOver };

  bool take_request();
  void admit();
  void judge();
  bool read_body();
  void forward();
  void ask_again();
  bool pass_request();
  bool pass_response();
  void pass_heads();
  void origin_failed();
  void cut(Fault fault);
  void record(Reason reason, std::string detail, std::string secret = "");

  const Context& context_;
  std::shared_ptr<Stream> client_;
  std::shared_ptr<Stream> origin_;
  Stage stage_ = Stage::kNew;
  Head request_;  // until it is ready
  Name host_;
  std::string method_;
  std::string path_;
  std::optional<RequestSecrets> secrets_;  // once it is judged
  ResponseFilter filter_;
  int interims_ = 0;
  bool responding_ = false;  // the client has the final head
  bool retried_ = false;
};

}  // namespace ng
