#pragma once

// A login's refresh token never enters the worker. The sandbox asks for a refresh with a placeholder, and the worker
// dials the host and hands the socket to the login's keeper (launcher/login/keeper.h), which outlives it.

#include <deque>
#include <memory>

#include "proxy/request_filter.h"
#include "proxy/secrets/held.h"
#include "proxy/secrets/refresh_message.h"
#include "relay/flow.h"

namespace ng {

// The worker's end of the socket to the keeper.
class LoginLink {
 public:
  using Done = std::function<void(const RefreshResult&)>;

  LoginLink(Loop& loop, LoginSetup setup, HeldSecret& secret);

  // Whether the request is for the token URL, while its host is one of the secret's.
  bool takes(const Flow& flow, const Name& host, const Head& request) const;
  // What the request asks for. None unless it is a refresh of this login.
  std::optional<RefreshOrder> order_in(const Head& request, std::string_view body) const;
  // False if too many wait, or the keeper is gone. `done` runs in a later turn, if it still exists.
  bool send(const RefreshOrder& order, const Connection& origin, std::weak_ptr<Done> done);

 private:
  void receive();

  LoginSetup setup_;
  HeldSecret& secret_;
  std::optional<Watch> watch_;
  std::deque<std::weak_ptr<Done>> waiting_;
};

// Stands in for the origin of one request that a LoginLink takes.
class Refresh {
 public:
  Refresh(LoginLink& link, Flow& flow, bool has_origin, std::function<void()> wake)
      : link_(link), flow_(flow), has_origin_(has_origin), wake_(std::move(wake)) {}

  bool advance(Stream& origin);  // as a codec would; says whether it got anywhere
  const std::optional<Refusal>& refusal() const { return refusal_; }
  bool is_recorded() const { return is_recorded_; }  // that refusal, by the flow

 private:
  void on_dialled(const RefreshOrder& order, const Connection& socket, const Event& failure);

  LoginLink& link_;
  Flow& flow_;
  bool has_origin_;
  std::function<void()> wake_;
  std::string body_;
  std::unique_ptr<Dial> dial_;
  std::shared_ptr<LoginLink::Done> done_;
  std::optional<RefreshResult> result_;
  std::optional<Refusal> refusal_;
  bool is_recorded_ = false;
};

}  // namespace ng
