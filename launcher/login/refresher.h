#pragma once

#include "common/clock.h"
#include "common/limits.h"
#include "formats/login_file.h"
#include "launcher/login/token_request.h"

namespace ng {

// Keeps one run's tokens in step with the user's login file, and refreshes them. Only a LoginKeeper has one.
class Refresher {
 public:
  Refresher(Login login, Link token_url, Tokens tokens, Tokens placeholders, std::vector<std::string> upstream_ca);

  const std::string& access_token() const { return tokens_.access; }
  // Takes the tokens that another run, or the program itself outside, has saved. Says whether there were any.
  bool follow_file();
  // Waits for the file's lock and for the host.
  RefreshResult refresh(const RefreshOrder& order, Fd origin);

 private:
  void take(Tokens tokens);
  RefreshResult refresh_or_throw(const RefreshOrder& order, Fd origin);
  RefreshResult success(const std::string& scope);
  RefreshResult refusal_by_host(const TokenResponse& response, const std::string& spent) const;

  Login login_;
  Link token_url_;
  Tokens tokens_;
  Tokens placeholders_;
  std::vector<std::string> upstream_ca_;
  std::string file_version_;
  Time unclaimed_until_;  // till then, the tokens are new to the sandbox, and do for an answer
  TokenBucket refreshes_{bound::kRefreshBurst * bound::kSecondsPerRefresh, 1};
};

}  // namespace ng
