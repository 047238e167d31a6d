#include "proxy/exchange.h"

#include <absl/strings/str_join.h>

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
  return (stage_ == Stage::kReadingJson && read_json()) || stage_ != before;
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

Swap Exchange::make_swap(std::vector<const HeldSecret*>* held) const {
  std::vector<HostSecret> host_secrets;
  for (const Secret* rule : context_.flow.matcher().secrets_for(host_, {context_.flow.destination().port})) {
    const auto found = std::ranges::find(context_.secrets, rule->name, &HeldSecret::name);
    host_secrets.push_back({rule, found == context_.secrets.end() ? nullptr : &*found});
    if (held && host_secrets.back().held) held->push_back(host_secrets.back().held);
  }
  return {std::move(host_secrets), context_.tls};
}

// All that the policy says of the host's secrets. None of these words can hold a space.
std::string Exchange::secret_rules() const {
  std::string rules;
  for (const Secret* rule : context_.flow.matcher().secrets_for(host_, {context_.flow.destination().port})) {
    rules += rule->name + (rule->foreign_credentials ? " +" : " -");
    for (const auto* places : {&rule->headers, &rule->query, &rule->json_fields}) {
      for (const std::string& place : *places) rules.append(" ").append(place);
      rules += '\n';
    }
  }
  return rules;
}

// A request can wait without limit for its body or its turn, with real values in its head.
bool Exchange::revise() {
  if (!origin_ && stage_ != Stage::kReadingJson) return true;
  const Head& request = origin_ ? origin_->out.heads.front() : request_;
  if (stage_ == Stage::kOver && !request.websocket) return true;
  if (!check_request(request, context_.flow.verdict()) && secret_rules() == secret_rules_) return true;
  refuse({Reason::kRevoked});
  context_.wake();
  return !request.websocket;
}

void Exchange::judge() {
  if (const auto refusal = check_request(request_, context_.flow.verdict())) return refuse(*refusal);
  secret_rules_ = secret_rules();
  std::vector<const HeldSecret*> held;
  Swap swap = make_swap(&held);
  for (const HeldSecret* secret : held) {
    if (secret->value().empty()) return refuse({Reason::kNoSecret, secret->name()});
  }
  filter_ = ResponseFilter(std::move(held));
  filter_.prepare(request_);
  swap.head(request_);
  if (swap.wants_json() && request_.has_body && swap.foreign().empty()) {
    if (!find_field(request_.fields, "content-encoding")) {
      stage_ = Stage::kReadingJson;
      secrets_used_ = swap.used();
      if (find_field(request_.fields, "expect")) client_->out.heads.push_back({.status = 100, .phrase = "Continue"});
      return remove_field(request_.fields, "expect");
    }
    swap.unreadable("the body is compressed, so its JSON fields cannot be checked");
  }
  forward(swap);
}

// Holds the request until its body is whole, or plainly not a JSON object, or too large.
bool Exchange::read_json() {
  Message& in = client_->in;
  if (in.body.empty() && !in.ended) return false;
  json_ += in.body.view();
  in.body.clear();
  // Byte-order marks and the zeros of UTF-16 are skipped too, since some servers would go on to find an object.
  const size_t first = json_.find_first_not_of(std::string_view(" \t\r\n\xef\xbb\xbf\xfe\xff\0", 10), json_blanks_);
  json_blanks_ = std::min(first, json_.size());
  const bool may_be_object = first == std::string::npos ? !in.ended : json_[first] == '{';
  if (may_be_object && !in.ended && json_.size() <= bound::kJsonBodyBytes) return true;

  Swap swap = make_swap();
  if (may_be_object && json_.size() > bound::kJsonBodyBytes) {
    swap.unreadable("a JSON body of more than " + size_text(bound::kJsonBodyBytes) + " cannot be checked");
  } else if (may_be_object) {
    const std::string* type = find_field(request_.fields, "content-type");
    swap.json(json_, type && trim(lower(type->substr(0, type->find(';')))).ends_with("json"));
    request_.length = json_.size();
  }
  in.body = Buffer(std::move(json_));
  forward(swap);
  return true;
}

void Exchange::forward(const Swap& swap) {
  if (!swap.foreign().empty()) return refuse({Reason::kForeignCredential, swap.foreign()});
  for (const std::string& name : swap.used()) std::erase(secrets_used_, name);
  secrets_used_.insert(secrets_used_.end(), swap.used().begin(), swap.used().end());
  std::string names = absl::StrJoin(secrets_used_, ",");
  if (!names.empty() || context_.flow.verdict().limits_requests()) record(Reason::kAllowed, "", std::move(names));
  origin_ = std::make_shared<Stream>();
  origin_->out.heads.push_back(std::move(request_));
  stage_ = Stage::kReady;
}

bool Exchange::pass_request() {
  Message& from = client_->in;
  Message& to = origin_->out;
  if (to.ended || to.body.full() || (from.body.empty() && !from.ended)) return false;
  to.body.take(from.body);
  to.ended = from.ended;
  if (to.ended && !from.trailers.empty()) {
    to.trailers = std::move(from.trailers);
    make_swap().trailers(to.trailers);
    std::erase_if(to.trailers, overrides_request);
  }
  return true;
}

void Exchange::pass_heads() {
  for (Head& head : origin_->in.heads) {
    const bool flood = head.interim() && ++interims_ > bound::kInterimResponses;
    const std::string_view flaw = flood ? "there are too many interim responses" : filter_.head(head);
    if (!flaw.empty()) return refuse({Reason::kBadResponse, std::string(flaw)});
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
  if (stage_ == Stage::kOver) return true;
  const auto has_body = [&] { return !from.body.empty() || filter_.has_more(); };
  std::string_view flaw;
  if (has_body() && !to.body.full()) {
    flaw = filter_.body(from.body, to.body);
    moved = true;
  }
  if (flaw.empty() && !has_body() && from.ended) flaw = filter_.end(from, to);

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
  if (origin_ || stage_ == Stage::kOver || stage_ == Stage::kAdmitting) {
    record(refusal.reason, refusal.detail);
    return answer(refusal);
  }
  stage_ = Stage::kAdmitting;
  context_.flow.record_then({.layer = Layer::kHttp,
                             .reason = refusal.reason,
                             .name = host_.text(),
                             .detail = refusal.detail,
                             .method = printable(method_, 32),
                             .path = printable(path_, bound::kShownPathBytes)},
                            [this, refusal] {
                              stage_ = Stage::kAdmitted;
                              answer(refusal);
                              context_.wake();
                            });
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
                        .path = printable(path_, bound::kShownPathBytes),
                        .secret = std::move(secret)});
}

bool Exchange::sending() const {
  if (stage_ == Stage::kOver || stage_ == Stage::kNew) return false;
  return stage_ != Stage::kOpen || !origin_->out.ended || !origin_->out.body.empty();
}

size_t Exchange::memory_used() const {
  return json_.size() + client_->memory_used() + (origin_ ? origin_->memory_used() : 0);
}

}  // namespace ng
