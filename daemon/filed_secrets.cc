#include "daemon/filed_secrets.h"

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "io/file.h"
#include "launcher/secret_source.h"

namespace ng {

std::string FiledSecrets::value_of(const std::string& name) const {
  if (folder_.empty()) {
    throw Error("the secret {} has no value; start `serve` with --secrets-dir, as the current namegate.yaml does",
                name);
  }
  // Twice: kubelet swaps a link to the folder's content and removes the old, so one look can fall between the two.
  for (int look = 0; look < 2; ++look) {
    for (const std::string& scope : scopes_) {
      const std::string key = fmt::format("{}.{}", scope, name);
      const std::string path = fmt::format("{}/{}", folder_, key);
      if (!is_regular_file(path)) continue;
      std::string value(trim(read_file(path, 2 * bound::kLongestSecret)));
      check_secret_value(key, value);
      return value;
    }
  }
  throw Error("the secret {0} has no value; add {1}.{0} to {2} (in Kubernetes, to the Secret namegate/secrets)", name,
              scopes_.front(), folder_);
}

FiledSecrets::Change FiledSecrets::read(const std::vector<std::string>& names) {
  Change change;
  if (scopes_.empty()) return change;
  for (const std::string& name : names) {
    std::string value;
    std::string loss;
    try {
      value = value_of(name);
    } catch (const Error& error) {
      loss = error.what();
    }
    if (values_.contains(name) && values_[name] == value) continue;
    values_[name] = std::move(value);
    change.any = true;
    if (!loss.empty()) change.losses.push_back(std::move(loss));
  }
  return change;
}

}  // namespace ng
