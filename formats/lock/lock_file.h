#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ng {

// One file that an installer may download for a package.
struct LockedFile {
  std::string url;     // without a fragment; empty if the registry's layout or its index says where the file is
  std::string digest;  // of the bytes on the wire, as "sha512:HEX", or with sha1, sha256 or sha384; empty if unknown

  bool operator==(const LockedFile&) const = default;
};

struct LockedPackage {
  enum class Source : uint8_t {
    kRegistry,
    kUrl,  // an archive outside any registry
    kGit,  // its one file has the repository's URL
  };

  std::string name;     // as the registry knows it, and so never an alias
  std::string version;  // may be empty outside a registry
  Source source = Source::kRegistry;
  bool indexed = false;           // its installer also asks the registry for the list of its versions
  std::vector<LockedFile> files;  // none if only its metadata is needed

  bool operator==(const LockedPackage&) const = default;
};

// What a lock file of any format says is to be downloaded. Packages on the local disk are left out.
struct LockFile {
  std::string path;       // for messages
  std::string ecosystem;  // the name of its preset: npm, pypi, cargo or go
  std::vector<LockedPackage> packages;

  bool operator==(const LockFile&) const = default;
};

// Takes a file's bytes, and tells its format by its name or, failing that, its content. Opens no file.
// Throws Error with the file, line, cause and fix.
LockFile read_lock_file(std::string_view bytes, const std::string& path);

// Whether a package manager gives its lock file this name.
bool is_lock_file_name(std::string_view name);

// The one spelling under which names of a package are the same: PEP 503's for pypi, lower case for cargo.
std::string normal_name(std::string_view ecosystem, std::string_view name);

}  // namespace ng
