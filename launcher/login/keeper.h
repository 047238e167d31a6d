#pragma once

#include <sys/types.h>

#include "formats/login_file.h"
#include "proxy/setup.h"
#include "sandbox/sandbox.h"

namespace ng {

// A login, for one run. A process of its own refreshes it when the worker asks, and follows the user's file. That
// process has its own session and takes no signal, so a refresh that has begun is saved whatever becomes of the run.
class LoginKeeper {
 public:
  // This process must have one thread. Throws Error.
  LoginKeeper(const Login& login, const std::string& seed, const std::vector<std::string>& upstream_ca);
  LoginKeeper(const LoginKeeper&) = delete;
  ~LoginKeeper();  // waits a little for a refresh that is under way

  const SecretValue& secret() const { return secret_; }   // the access token, as it was at the start
  const Tokens& tokens() const { return tokens_; }        // the same
  const std::string& file() const { return sandboxes_; }  // the JSON of placeholders
  LoginSetup setup() const;

 private:
  Login login_;
  Link token_url_;
  Tokens tokens_;
  Tokens placeholders_;
  SecretValue secret_;
  std::string sandboxes_;
  Fd socket_;
  pid_t pid_ = 0;
};

// Throws Error if the sandbox could read a login file or one that replaces it, or choose which file that is.
void check_out_of_sight(const std::string& path, const SandboxSpec& spec);

}  // namespace ng
