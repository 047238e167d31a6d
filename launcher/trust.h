#pragma once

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

// What makes a sandbox's programs trust its CA, besides whatever they trusted before. No one setting reaches them all.
// It must last as long as the sandbox.
class SandboxTrust {
  OwnAuthority ca_;
  GuardedPaths guarded_;

 public:
  SandboxTrust(const std::string& ca_pem, const Variables& before, GuardedPaths guarded);

  Variables variables;
  std::map<std::string, SandboxSpec::File> files;  // by path
  StoreCopies store;

 private:
  static std::string value_in(const Variables& variables, const char* name);
  static std::string java_property(const Variables& variables, const std::string& name);

  void put(const std::string& path, const std::string& bytes);
  void trust_in_bundles(const std::string& ca_pem, const Variables& before);
  void trust_in_java(const Variables& before);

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
