#include "proxy/exchange.h"

#include <algorithm>

#include "common/text.h"

namespace ng {

Exchange::~Exchange() {
  if (origin_) origin_->cancel = Fault::kCut;
}

bool Exchange::advance() {
  if (stage_ == Stage::kOver) {
    const bool had_body = !client_->in.body.empty();
    client_->in.body.clear();
    return had_body;
  }
  if (client_->fault == Fault::kMalformed && stage_ != Stage::kAdmitting) {
    refuse({Reason::kBadRequest, client_->flaw});
    return true;
  }
  if (client_->closed) return false;
  bool moved = take_request();
  if (stage_ == Stage::kReady || stage_ == Stage::kOpen) moved |= pass_request();
  if (stage_ == Stage::kOpen) moved |= pass_response();
  return moved;
}

bool Exchange::take_request() {
  const Stage before = stage_;
  if (stage_ == Stage::kNew && !client_->in.heads.empty()) admit();
  if (stage_ == Stage::kAdmitted) judge();
  return (stage_ == Stage::kReadingBody && read_body()) || stage_ != before;
}

void Exchange::admit() {
  request_ = std::move(client_->in.heads.front());
  Flow& flow = context_.flow;
  const auto refusal = check_host(request_, context_.tls, flow.destination().port, host_);
  method_ = request_.method;
  path_ = request_.target.substr(0, request_.target.find('?'));
  if (refusal) return refuse(*refusal);
  if (context_.tls) {
    stage_ = Stage::kAdmitted;
    if (host_ != flow.name()) refuse({Reason::kWrongHost, "the connection is for " + flow.name().text()});
    return;
  }
  stage_ = Stage::kAdmitting;
  flow.admit(host_, [this](Reason reason) {
    stage_ = Stage::kAdmitted;
    if (is_block(reason)) answer({reason});
    context_.wake();
  });
}

// A request can wait without limit for its body or its turn, with real values in its head.
bool Exchange::revise() {
  if (!origin_ && stage_ != Stage::kReadingBody) return true;
  Head& request = origin_ ? origin_->out.heads.front() : request_;
  if (stage_ == Stage::kOver && !request.websocket) return true;
  if (!check_request(request, context_.flow.verdict()) && !secrets_->is_outdated()) return true;
  refuse({Reason::kRevoked});
  context_.wake();
  return !request.websocket;
}

void Exchange::judge() {
  if (const auto refusal = check_request(request_, context_.flow.verdict())) return refuse(*refusal);
  secrets_.emplace(context_.flow, context_.tls, context_.secrets, host_,
                   [this](std::string detail) { record(Reason::kNote, std::move(detail)); });
  secrets_->head(request_);
  filter_ = secrets_->response_filter(request_, context_.wake);
  if (!secrets_->wants_body()) return forward();
  stage_ = Stage::kReadingBody;
  if (find_field(request_.fields, "expect")) client_->out.heads.push_back({.status = 100, .phrase = "Continue"});
  remove_field(request_.fields, "expect");
}

bool Exchange::read_body() {
  if (client_->in.body.empty() && !client_->in.ended) return false;
  secrets_->read_body(request_, client_->in);
  if (!secrets_->wants_body()) forward();
  return true;
}

void Exchange::forward() {
  if (secrets_->refusal()) return refuse(*secrets_->refusal());
  std::string names = secrets_->used();
  if (!names.empty() || context_.flow.verdict().limits_requests()) record(Reason::kAllowed, "", std::move(names));
  origin_ = std::make_shared<Stream>();
  origin_->out.heads.push_back(std::move(request_));
  stage_ = Stage::kReady;
}

void Exchange::ask_again() {
  Head request = origin_->out.heads.front();
  ResponseFilter::ask_for_whole(request);
  origin_->cancel = Fault::kCut;
  origin_ = std::make_shared<Stream>(Stream{.out = {.heads = {std::move(request)}, .ended = true}});
  stage_ = Stage::kReady;
}

bool Exchange::pass_request() {
  Message& from = client_->in;
  Message& to = origin_->out;
  if (to.ended || to.body.full() || (from.body.empty() && !from.ended)) return false;
  secrets_->watch(from.body.view(), from.ended);
  if (secrets_->refusal()) {
    refuse(*secrets_->refusal());
    return true;
  }
  to.body.take(from.body);
  to.ended = from.ended;
  if (to.ended && !from.trailers.empty()) {
    to.trailers = std::move(from.trailers);
    secrets_->trailers(to.trailers);
    std::erase_if(to.trailers, overrides_request);
  }
  return true;
}

void Exchange::pass_heads() {
  for (Head& head : origin_->in.heads) {
    const bool flood = head.interim() && ++interims_ > bound::kInterimResponses;
    const std::string_view flaw = flood ? "there are too many interim responses" : filter_.head(head);
    if (!flaw.empty()) return refuse({Reason::kBadResponse, std::string(flaw)});
    if (filter_.next() == ResponseFilter::Next::kAskAgain) return ask_again();
    if (filter_.next() == ResponseFilter::Next::kWait) continue;
    responding_ = !head.interim();
    client_->out.heads.push_back(std::move(head));
  }
  origin_->in.heads.clear();
}

bool Exchange::pass_response() {
  Message& from = origin_->in;
  Message& to = client_->out;
  bool moved = !from.heads.empty();
  pass_heads();
  if (stage_ != Stage::kOpen) return true;
  if (origin_->fault != Fault::kNone && !from.ended) filter_.stop_waiting();
  const auto has_body = [&] { return !from.body.empty() || filter_.has_more(); };
  std::string_view flaw;
  if (has_body() && !to.body.full()) {
    flaw = filter_.body(from.body, to.body);
    moved = true;
  }
  if (flaw.empty() && !has_body() && (from.ended || filter_.complete())) flaw = filter_.end(from, to);
  if (auto head = flaw.empty() ? filter_.take_head() : std::nullopt) {
    responding_ = true;
    to.heads.push_back(*std::move(head));
  }

  if (!flaw.empty()) {
    refuse({Reason::kBadResponse, std::string(flaw)});
  } else if (to.ended) {
    stage_ = Stage::kOver;
    origin_->cancel = Fault::kCut;
  } else if (!has_body() && origin_->fault != Fault::kNone) {
    origin_failed();
  } else {
    return moved;
  }
  return true;
}

void Exchange::origin_failed() {
  const Fault fault = origin_->fault;
  if (fault == Fault::kMalformed) return refuse({Reason::kBadResponse, origin_->flaw});
  if (responding_) return cut(Fault::kCut);
  if (fault == Fault::kCut) return refuse({Reason::kDialFailed, "the server ended the request without a response"});
  // Origins close connections when they please. What is safe to repeat is repeated; of the rest, the client is told
  // what it would have seen without us.
  const bool harmless = fault == Fault::kUnprocessed || method_ == "GET" || method_ == "HEAD";
  if (!harmless || origin_->out.heads.front().has_body || std::exchange(retried_, true)) return cut(fault);
  origin_ = std::make_shared<Stream>(Stream{.out = std::move(origin_->out)});
  stage_ = Stage::kReady;
}

void Exchange::cut(Fault fault) {
  client_->cancel = fault;
  if (origin_) origin_->cancel = Fault::kCut;
  stage_ = Stage::kOver;
}

void Exchange::refuse(const Refusal& refusal) {
  record(refusal.reason, refusal.detail);
  answer(refusal);
}

void Exchange::answer(const Refusal& refusal) {
  if (stage_ == Stage::kOver || stage_ == Stage::kAdmitting) return;  // admit() will still call back
  cut(responding_ ? Fault::kCut : Fault::kNone);
  if (!responding_) client_->out = answer_for(refusal, host_, method_ != "HEAD");
}

void Exchange::record(Reason reason, std::string detail, std::string secret) {
  context_.flow.record({.layer = Layer::kHttp,
                        .reason = reason,
                        .name = host_.text(),
                        .detail = std::move(detail),
                        .method = printable(method_, 32),
                        .path = printable(path_),
                        .secret = std::move(secret)});
}

bool Exchange::sending() const {
  if (stage_ == Stage::kOver || stage_ == Stage::kNew) return false;
  return stage_ != Stage::kOpen || !origin_->out.ended || !origin_->out.body.empty();
}

size_t Exchange::memory_used() const {
  return (secrets_ ? secrets_->memory_used() : 0) + filter_.memory_used() + client_->memory_used() +
         (origin_ ? origin_->memory_used() : 0);
}

}  // namespace ng
