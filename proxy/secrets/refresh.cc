#include "proxy/secrets/refresh.h"

#include <algorithm>

#include "common/socket.h"
#include "common/text.h"
#include "proxy/secrets/form.h"
#include "proxy/secrets/parameters.h"

namespace ng {

LoginLink::LoginLink(Loop& loop, LoginSetup setup, HeldSecret& secret) : setup_(std::move(setup)), secret_(secret) {
  watch_.emplace(loop, setup_.keeper.get(), EPOLLIN, [this](uint32_t) { receive(); });
}

bool LoginLink::takes(const Flow& flow, const Name& host, const Head& request) const {
  const Link& url = setup_.token_url;
  if (host != url.host || flow.destination().port != url.port.number) return false;
  const auto path = RequestPath::parse(request.target);
  const auto is_ours = [&](const Secret* secret) { return secret->name == secret_.name(); };
  return path && path->segments() == RequestPath::parse(url.target).value_or(RequestPath()).segments() &&
         std::ranges::any_of(flow.matcher().secrets_for(host, url.port), is_ours);
}

std::optional<RefreshOrder> LoginLink::order_in(const Head& request, std::string_view body) const {
  const std::string type = media_type(request.fields);
  const bool json = type == "application/json";
  const auto pairs = parameters_in(body, json);
  if (!pairs || request.method != "POST" || (!json && type != "application/x-www-form-urlencoded")) return std::nullopt;
  const auto value = [](const Fields& fields, std::string_view name) {
    const std::string* found = find_field(fields, name);
    return found ? printable(*found, bound::kRefreshFieldBytes) : "";
  };
  if (value(*pairs, "grant_type") != "refresh_token" || value(*pairs, "refresh_token") != setup_.refresh_placeholder)
    return std::nullopt;
  return RefreshOrder{json ? "json" : "form", value(*pairs, "client_id"), value(*pairs, "client_secret"),
                      value(request.fields, "user-agent"), value(*pairs, "scope")};
}

bool LoginLink::send(const RefreshOrder& order, const Connection& origin, std::weak_ptr<Done> done) {
  if (waiting_.size() == bound::kWaitingRefreshes ||
      send_with_fds(setup_.keeper.get(), to_datagram(order), {origin.get()}, MSG_DONTWAIT) < 0) {
    return false;
  }
  waiting_.push_back(std::move(done));
  return true;
}

void LoginLink::receive() {
  std::string bytes(bound::kRefreshMessageBytes, '\0');
  const ssize_t size = recv(setup_.keeper.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (size < 0 && would_block()) return;
  RefreshResult result{.status = "502", .note = "the process that keeps the login has gone; start again"};
  if (size > 0) {
    result = from_datagram<RefreshResult>(bytes);
    secret_.renew(result.access_token);
  } else {
    watch_.reset();
  }
  while (!result.status.empty() && !waiting_.empty()) {
    if (const auto done = waiting_.front().lock()) (*done)(result);
    waiting_.pop_front();
    if (size > 0) break;
  }
}

bool Refresh::advance(Stream& origin) {
  if (result_) {
    if (!result_->note.empty())
      flow_.record({.layer = Layer::kHttp, .reason = Reason::kNote, .detail = printable(result_->note, 1024)});
    origin.in = {.heads = {{.status = static_cast<int>(parse_number(result_->status).value_or(502)),
                            .fields = {{"Content-Type", "application/json"}, {"Cache-Control", "no-store"}},
                            .length = result_->body.size(),
                            .has_body = true}},
                 .body = Buffer(result_->body),
                 .ended = true};
    origin.closed = true;
    result_.reset();
    return true;
  }
  if (dial_ || refusal_ || (origin.out.body.empty() && !origin.out.ended)) return false;
  body_ += origin.out.body.view();
  origin.out.body.clear();
  origin.flushed = true;
  const bool too_large = body_.size() > bound::kLoginBytes;
  if (!origin.out.ended && !too_large) return true;

  auto order = too_large ? std::nullopt : link_.order_in(origin.out.heads.front(), body_);
  if (!order) {
    refusal_ = {Reason::kNotARefresh};
  } else if (!flow_.may_send(to_datagram(*order).size())) {
    refusal_ = {Reason::kUploadLimit};
    is_recorded_ = true;
  } else {
    if (const WebProxy* proxy = flow_.web_proxy(); proxy && proxy->tls) {
      order->proxy_host = proxy->host();
      order->connect_request = proxy->connect_request(flow_.authority());
    }
    dial_ = flow_.dial(std::bind_front(&Refresh::on_dialled, this, *order), has_origin_,
                       order->proxy_host.empty() ? Flow::Leg::kToOrigin : Flow::Leg::kBare);
  }
  return true;
}

void Refresh::on_dialled(const RefreshOrder& order, const Connection& socket, const Event& failure) {
  done_ = std::make_shared<LoginLink::Done>([this](const RefreshResult& result) {
    result_ = result;
    wake_();
  });
  if (!socket) {
    refusal_ = {failure.reason, failure.detail};
    is_recorded_ = true;
  } else if (!link_.send(order, socket, done_)) {
    refusal_ = {Reason::kNoSecret, "the process that keeps the login is busy, or has gone"};
  }
  wake_();
}

}  // namespace ng
