#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/error.h"

// Where packages come from, as the settings and manifests of package managers say it. Nothing here opens a file.
namespace ng {

struct Source {
  enum class Kind : uint8_t {
    kBuiltIn,   // the preset's own hosts
    kRegistry,  // the URL is its root
    kHost,      // a registry whose paths are single files or differ from what is fetched, so only its host counts
    kFile,      // one archive outside any registry
    kGit,
    kChannel,  // conda's, by name
    kUnread,   // an expression that only the tool can evaluate
  };

  Kind kind;
  std::string url;  // or the name or expression; without a password, query or fragment
  std::string key;  // of its setting, in a structured file
  std::string place;
  bool in_project = false;
  bool is_main = false;  // it is the tool's default registry, or stands for that
};

struct SettingValue {
  std::string key;
  std::string text;
};

// The values whose keys match one of the patterns. In TOML, YAML and JSON, which `name` tells, a key is its path with
// dots. Elsewhere it is the first word of a line, or of the line above an indented list. Throws Error.
std::vector<SettingValue> values_under(std::string_view keys, std::string_view text, const std::string& name);

// What a value names. An http or https URL is of the kind `usual`, unless it says that it is git's.
std::vector<Source> sources_in(std::string_view value, Source::Kind usual);
// The same for a version in package.json, where "owner/name" is a repository.
std::vector<Source> npm_dependency_sources(std::string_view value);
std::vector<Source> conda_dependency_sources(std::string_view value);  // "channel::name"

// What build scripts download from. Where they publish to is left out.
std::vector<Source> gradle_sources(std::string_view text);
std::vector<Source> maven_sources(std::string_view text);
std::vector<Source> bundler_sources(std::string_view text);  // a Gemfile or its lock file

struct SplitUrl {
  std::string scheme;
  std::string host;  // and port
  std::string path;  // without a slash at its end

  std::string origin() const { return scheme + "://" + host; }
};
SplitUrl split_url(std::string_view url);

Error unread_source(std::string_view preset, const Source& source);
// "npm=https://HOST/PATH", with the path cut at what could be a credential if it is to be `shown`. Throws Error if no
// preset can allow it.
std::string preset_use(std::string_view preset, const Source& source, bool shown = true);

}  // namespace ng
