#pragma once

#include <string>

#include "common/fd.h"
#include "formats/login_file.h"

namespace ng {

// The user's real login file, locked against every other run for as long as this lasts.
class LoginStore {
 public:
  // Waits for the lock, and finishes a save that a crash cut short. Throws Error, as the rest do.
  explicit LoginStore(const Login& login);
  LoginStore(const LoginStore&) = delete;
  ~LoginStore();

  std::string read() const;
  // Makes sure that save() has the room and the right, before a token is spent.
  void reserve();
  void save(const std::string& text);

 private:
  std::string path_;   // real
  std::string draft_;  // beside it
  Fd folder_;
  Fd reserved_;
};

}  // namespace ng
