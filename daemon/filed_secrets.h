#pragma once

#include <map>
#include <string>
#include <vector>

namespace ng {

// The secrets of one attached sandbox whose values are files in the folder of `serve --secrets-dir`. That of NAME is in
// SCOPE.NAME, for the first of the sandbox's scopes that has such a file.
class FiledSecrets {
 public:
  FiledSecrets(std::string folder, std::vector<std::string> scopes)
      : folder_(std::move(folder)), scopes_(std::move(scopes)) {}

  struct Change {
    bool any = false;
    std::vector<std::string> losses;  // for each secret that now has no value, why
  };
  // Reads the file of each of these secrets again.
  Change read(const std::vector<std::string>& names);
  // A secret with no usable file has an empty one.
  const std::map<std::string, std::string>& values() const { return values_; }

 private:
  std::string value_of(const std::string& name) const;  // throws Error

  std::string folder_;
  std::vector<std::string> scopes_;
  std::map<std::string, std::string> values_;
};

}  // namespace ng
