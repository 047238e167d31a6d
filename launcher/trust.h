#pragma once

#include <array>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "launcher/java_store.h"
#include "launcher/mount_point.h"
#include "launcher/store_copies.h"
#include "sandbox/sandbox.h"

namespace ng {

using Variables = std::map<std::string, std::string>;

inline constexpr std::array kSystemBundles{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

inline constexpr const char* kTrustFolder = "/run/namegate";
inline constexpr const char* kDebianJavaSettings = "/etc/default/cacerts";

// Adds a CA to the bundles and Java stores of some system, and to those that its variables name.
class BundleTrust {
 public:
  BundleTrust(const BundleTrust&) = delete;
  virtual ~BundleTrust() = default;

  Variables variables;

 protected:
  // `java_settings` is the text of that system's kDebianJavaSettings. New files go in `folder`.
  BundleTrust(const std::string& ca_pem, std::string_view java_settings, std::string folder);

  static std::string value_in(const Variables& variables, const char* name);
  std::string system_roots() const;
  void trust_in_bundles(const std::string& ca_pem, const Variables& before);
  void trust_in_java(const Variables& before, uint64_t iterations);  // as for extend_java_store()

  OwnAuthority ca_;

 private:
  struct JavaProperty {
    const char* variable = "JAVA_TOOL_OPTIONS";  // that has the last word on it
    std::string value;
  };
  static JavaProperty java_property(const Variables& variables, const std::string& name);

  // The system's files. The first three are empty if there is no such file.
  virtual std::string locate(const std::string& path) const = 0;  // its real path
  virtual std::string read(const std::string& path) const = 0;
  virtual std::string java_program(const Variables& before) const = 0;
  virtual void put(const std::string& path, const std::string& bytes) = 0;
  // As put(), but only if the bundle will keep the CA when the system's tools rebuild it.
  virtual bool put_live_bundle(const std::string& path, const std::string& bytes) = 0;
  // Whether what is put at this real path is sure to be there for programs to read.
  virtual bool keeps(const std::string& path) const = 0;

  std::string folder_;
};

// What makes a sandbox's programs trust its CA, besides whatever they trusted before. No one setting reaches them all.
// It must last as long as the sandbox.
class SandboxTrust final : public BundleTrust {
  GuardedPaths guarded_;

 public:
  SandboxTrust(const std::string& ca_pem, const Variables& before, GuardedPaths guarded);

  std::map<std::string, SandboxSpec::File> files;  // by path
  StoreCopies store;

 private:
  std::string locate(const std::string& path) const override;
  std::string read(const std::string& path) const override;
  std::string java_program(const Variables& before) const override;
  void put(const std::string& path, const std::string& bytes) override;
  bool put_live_bundle(const std::string& path, const std::string& bytes) override;
  bool keeps(const std::string& /*path*/) const override { return true; }

  // browser_trust.cc
  void trust_in_browsers(const Variables& before);
  void add_nss_module(const Variables& before, bool is_needed);    // if not, only to a database that is there
  bool add_setting(const std::string& wanted, std::string bytes);  // false if the sandbox will not see it
  bool is_ours_to_change(const std::string& path) const;           // it passes no link, and is not guarded

  std::list<MountPoint> mount_points_;  // the newest first, since it may lie in a folder that an older one made
};

// Removes what a run that was killed had made on the host.
void remove_browser_leftovers(const Variables& variables, const GuardedPaths& guarded);

// The machine's bundle of roots, as PEM. Empty if it has none.
std::string read_system_roots();

// Empty if it cannot be read: then it gave its program nothing to trust, and gives us nothing to keep.
std::string read_if_there(const std::string& path);

}  // namespace ng
