#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/loop.h"
#include "launcher/program.h"

namespace ng {

// Where a secret's value comes from: NAME=env:VAR, NAME=file:PATH or NAME=exec:PROGRAM.
struct SecretSource {
  enum class Kind : uint8_t { kVariable, kFile, kProgram };

  static SecretSource parse(std::string_view text);  // throws Error, which never quotes what may be a value

  std::string name;
  Kind kind = Kind::kVariable;
  std::string where;
  std::string digest;  // if not empty, the Program::digest() that a program must have
};

// Throws Error unless the value can travel in a header and be told from ordinary text.
void check_secret_value(const std::string& name, std::string_view value);

// A secret's value, for as long as a sandbox needs it. What it mints, it revokes when it is destroyed.
class Lease {
 public:
  // Waits for the value. Throws Error.
  explicit Lease(SecretSource source, Program::Guard guard = Program::Guard::kNone);
  Lease(const Lease&) = delete;
  ~Lease();

  const SecretSource& source() const { return source_; }
  const std::string& value() const { return value_; }
  bool is_renewed() const { return expiry_ != Time::max(); }
  const Program& program() const { return program_.value(); }  // of an `exec:` source
  // The file or program as it was named, if there is one, and then the program's interpreters.
  const std::vector<std::string>& files() const { return files_; }

  // Mints again after two thirds of each lifetime. The loop must outlive the lease.
  void keep_fresh(Loop& loop, std::function<void()> on_renewed);
  // Undoes keep_fresh(), after which any thread may destroy the lease.
  void leave_loop();
  // What `revoke` is still to be given.
  std::vector<std::string> unrevoked() const;

 private:
  struct Minted {
    std::string json;
    Time expiry = Time::max();
  };

  void obtain(Program::Guard guard);
  void take(std::string json);
  void renew();
  void schedule(Duration least);
  void revoke() noexcept;

  SecretSource source_;
  std::string value_;
  std::vector<std::string> files_;
  std::optional<Program> program_;
  std::vector<Minted> minted_;  // all that may still be valid
  Time expiry_ = Time::max();   // of the value
  std::optional<Invocation> minting_;
  Loop* loop_ = nullptr;
  std::function<void()> on_renewed_;
  std::optional<Watch> watch_;
  std::optional<Timer> timer_;
};

}  // namespace ng
