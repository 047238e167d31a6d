#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Git's configuration files, as git-config(1) describes them.
namespace ng {

struct GitSetting {
  std::string section;  // in lower case, as is the key
  std::optional<std::string> subsection;
  std::string key;
  std::optional<std::string> value;  // none stands for true

  struct Span {
    size_t begin = 0;
    size_t end = 0;
  };
  Span span;    // where it was read from
  Span header;  // and its section's header

  std::string name() const;     // "branch.main.remote"
  std::string pattern() const;  // "branch.*.remote"
};

// None if git would refuse the text, or if it has very many settings under very long headers.
std::optional<std::vector<GitSetting>> parse_git_config(std::string_view text);

// The text without some settings and with others. The rest, comments too, stays as it is. None if it cannot be parsed.
std::optional<std::string> edit_git_config(std::string text, const std::function<bool(const GitSetting&)>& is_removed,
                                           const std::vector<GitSetting>& added);

}  // namespace ng
