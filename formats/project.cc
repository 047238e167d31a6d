#include "formats/project.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/error.h"
#include "common/fd.h"
#include "common/host.h"
#include "common/text.h"
#include "formats/import.h"
#include "formats/preset.h"
#include "formats/spelling.h"
#include "formats/syntax.h"
#include "formats/text_file.h"
#include "formats/tools.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

constexpr int kProjectDepth = 3;
constexpr size_t kProjectFiles = 100000;
constexpr size_t kManifestBytes = 64 << 20;
constexpr size_t kRegistries = 200;
constexpr std::string_view kForeignFolders =
    "node_modules vendor third_party target build dist venv site-packages test tests testdata fixtures examples .*";

Strings urls_in(std::string_view text) {
  Strings urls;
  for (const std::string& word : words_of(text, " \t\"'<>,|()")) {
    const std::string folded = lower(word);
    const size_t start = std::min(folded.find("http://"), folded.find("https://"));
    if (start != std::string::npos) urls.push_back(word.substr(start, word.find_first_of("?#", start) - start));
  }
  return urls;
}

// One reader for INI, YAML, TOML, XML and JSON as tools write them: a setting is a line, or an indented list below one.
Strings urls_under(std::string_view keys, std::string_view text) {
  Strings urls;
  bool in_list = false;
  for (const std::string_view line : split(text, '\n')) {
    const Strings words = words_of(line.substr(0, 4096), " \t\"'<>=:");
    if (words.empty() || words[0].starts_with(';')) continue;
    const bool is_item = words[0] == "-" || words[0].starts_with("http");
    const bool has_key = is_one_of(keys, lower(words[words[0] == "-" && words.size() > 1 ? 1 : 0]));
    in_list = has_key || (in_list && is_item);
    if (in_list) std::ranges::move(urls_in(line.substr(0, 4096)), std::back_inserter(urls));
  }
  return urls;
}

// Without what could be a credential: the user name, and the path from the first segment that looks like a token.
std::pair<std::string, std::string> origin_and_path(const std::string& url) {
  const size_t start = url.find("://") + 3;
  const size_t slash = std::min(url.find('/', start), url.size());
  const size_t at = url.rfind('@', slash);
  std::string origin = lower(url.substr(0, start));
  const size_t host = at == std::string::npos ? start : at + 1;
  origin += lower(url.substr(host, slash - host));
  std::string path;
  for (const std::string_view segment : split(std::string_view(url).substr(slash), '/')) {
    const bool random =
        segment.size() >= 16 && segment.find_first_not_of("abcdefghijklmnopqrstuvwxyz-") != segment.npos;
    if (random || segment.find_first_of("$@{*") != std::string_view::npos) break;
    if (printable(segment, segment.size()) != segment) break;  // nor what a policy cannot spell
    if (!segment.empty()) path += fmt::format("/{}", segment);
  }
  return {origin, path};
}

class Surveyor {
 public:
  explicit Surveyor(const std::string& directory) : root_(directory) {
    if (!fs::is_directory(root_, ignored_)) throw Error("{} is not a directory; name the project's root", directory);
    list(".", 0);
    std::ranges::sort(files_, {},
                      [](const fs::path& file) { return std::pair(std::distance(file.begin(), file.end()), file); });
  }

  Survey run(Strings wanted) && {
    for (std::string& name : wanted) name = find_preset(name).name;
    for (const auto& [preset, manifests] : kTools) {
      const auto found = std::ranges::find_if(
          files_, [&names = manifests](const fs::path& file) { return is_one_of(names, file.filename()); });
      const bool asked = std::erase(wanted, preset) != 0;
      if (asked || found != files_.end()) add_tool(find_preset(preset), asked ? "--preset" : found->string());
    }
    for (const std::string& name : wanted) add_preset(name, "for --preset");
    return std::move(survey_);
  }

 private:
  struct Found {
    std::string url;
    std::string place;
    bool in_repository = false;
  };

  // Links are not followed: a project must not point us at the user's other files.
  void list(const fs::path& folder, int depth) {
    for (fs::directory_iterator at(root_ / folder, ignored_), end; at != end; at.increment(ignored_)) {
      if (++entries_ > kProjectFiles)
        throw Error("{} holds too many files for one project; run init in the project's own folder", root_.string());
      const fs::path path = (folder / at->path().filename()).lexically_normal();
      const fs::file_type type = at->symlink_status(ignored_).type();
      if (type == fs::file_type::regular) files_.push_back(path);
      const bool own = path.filename() == ".cargo" || !is_one_of(kForeignFolders, path.filename());
      if (type == fs::file_type::directory && own && depth + 1 < kProjectDepth) list(path, depth + 1);
    }
  }

  std::string text_of_file(const fs::path& path) {
    if (!fs::is_regular_file(path, ignored_)) return "";
    try {
      return decode_mixed_text(read_file(path, kManifestBytes));
    } catch (const Error& error) {
      note(fmt::format("{} was not read: {}", path.string(), error.what()));
      return "";
    }
  }

  std::vector<Found> look_up(std::string_view place, std::string_view keys) {
    std::vector<Found> found;
    const auto add = [&](const Strings& urls, const std::string& shown, bool in_repository) {
      for (const std::string& url : urls) found.push_back({url, shown, in_repository});
    };
    const auto add_file = [&](const std::string& path, const std::string& shown) {
      add(urls_under(keys, text_of_file(path)), shown, false);
    };
    const std::string text(place);
    if (place.starts_with('$') && place.ends_with('/')) {
      add_file(own_variable(text.substr(1, text.size() - 2)), text.substr(0, text.size() - 1));
    } else if (place.starts_with('$')) {
      add(urls_in(own_variable(text.substr(1))), text, false);
    } else if (place.starts_with('~')) {
      const std::string config = place.starts_with("~/.config/") ? own_variable("XDG_CONFIG_HOME") : "";
      add_file(config.empty() ? own_variable("HOME") + text.substr(1) : config + text.substr(9), text);
    } else if (place.starts_with('/')) {
      glob_t paths{};
      const Owned<glob_t, globfree> owner(&paths);
      glob(text.c_str(), 0, nullptr, &paths);
      for (size_t i = 0; i < paths.gl_pathc; ++i) add_file(paths.gl_pathv[i], paths.gl_pathv[i]);
    } else {
      for (const fs::path& file : files_) {
        if (is_one_of(fmt::format("{0} */{0}", place), file))
          add(urls_under(keys, text_of_file(root_ / file)), file, true);
      }
    }
    return found;
  }

  // With nothing configured, npm's registry is the default that the installed npm holds in its own source.
  std::vector<Found> npm_default() {
    const std::string path = own_variable("PATH");
    for (const std::string_view folder : split(path, ':')) {
      const fs::path npm = fs::canonical(fs::path(folder) / "npm", ignored_).parent_path().parent_path();
      if (npm.empty() || !fs::relative(npm, root_, ignored_).string().starts_with("..")) continue;
      for (const char* file :
           {"node_modules/@npmcli/config/lib/definitions/definitions.js", "lib/utils/config/definitions.js"}) {
        const std::string text = text_of_file(npm / file);
        const size_t at = std::min(text.find("('registry', {"), text.size());
        for (const std::string& url : urls_under("default", text.substr(at, 200)))
          return {{url, "the installed npm's default"}};
      }
    }
    return {};
  }

  void add_tool(const Preset& preset, const std::string& reason) {
    hosts_.clear();
    for (const Rule& rule : preset.rules.empty() ? preset.rules : expand_preset(preset.name)) {
      for (const Target& target : rule.targets) built_in_.insert(target.name.text());
    }
    bool has_main = false;
    for (const Setting& setting : kSettings) {
      if (setting.preset != preset.name) continue;
      const bool main = setting.role == Setting::Role::kMain;
      if (!main && !has_main) has_main = add_default(preset, reason);
      for (const std::string_view place : split(setting.places, ' ')) {
        if (main && has_main) break;
        for (const Found& found : look_up(place, setting.keys)) {
          add_registry(preset, found, setting.role, reason);
          has_main |= main;
        }
      }
    }
    if (!has_main) add_default(preset, reason);
    if (preset.rules.empty() && hosts_.empty()) {
      note(fmt::format("{1} needs {0}, whose registry is not configured here; add \"{0}=HOST\" to `presets`",
                       preset.name, reason));
    }
  }

  bool add_default(const Preset& preset, const std::string& reason) {
    if (!preset.rules.empty()) add_preset(preset.name, "for " + reason);
    if (preset.name != "npm") return true;
    for (const Found& found : npm_default()) add_registry(preset, found, Setting::Role::kMain, reason);
    return true;
  }

  void add_registry(const Preset& preset, const Found& found, Setting::Role role, const std::string& reason) {
    auto [origin, path] = origin_and_path(found.url);
    if (role == Setting::Role::kHosts) path.clear();
    if (!hosts_.insert(origin).second && role == Setting::Role::kHosts) return;
    if (found.url.ends_with("github.com/rust-lang/crates.io-index")) return void(hosts_.erase(origin));
    if (hosts_.size() > kRegistries || survey_.presets.size() > kRegistries) {
      throw Error("{} names more than {} registries; is it a project's file?", printable(found.place), kRegistries);
    }
    const std::string source = fmt::format("from {}{}", found.place, found.in_repository ? ", IN THE REPOSITORY" : "");
    try {
      const Target target = parse_target(origin);
      const bool is_address = target.kind == Target::Kind::kAddresses;
      const AddressClass address_class = is_address ? classify(target.prefix.first()) : AddressClass::kPublic;
      if (built_in_.contains(target.name.text())) return add_preset(preset.name, "for " + reason);
      if (address_class == AddressClass::kForbidden || target.name.text() == "localhost") {
        throw Error("no policy can open {}; for the host's loopback, use --host-port", target.text());
      }
      if (target.kind == Target::Kind::kWildcard || (address_class == AddressClass::kPrivate && found.in_repository)) {
        throw Error("{} is not a project's to choose; add it to `allow` if you trust it", target.text());
      }
      if (is_address) {
        if (added_.insert(target.text()).second) survey_.allow.push_back({target.text(), source});
      } else if (target.name.text() == "github.com" || target.name.text() == "codeload.github.com") {
        add_preset(found.url.find("/releases/") == std::string::npos ? "github-git" : "github-releases", source);
      } else {
        if (printable(origin, origin.size()) != origin)
          origin = origin.substr(0, origin.find("//") + 2) + target.text();
        const std::string use = fmt::format("{}={}{}", preset.name, origin, path);
        expand_preset(use);
        add_preset(use, fmt::format("for {}; {}", reason, source));
      }
      const std::string chosen = fmt::format("{} ({})", target.text(), found.place);
      if (found.in_repository && added_.insert(chosen).second) survey_.from_repository.push_back(chosen);
    } catch (const Error& error) {
      note(fmt::format("a registry in {} was left out: {}", found.place, error.what()));
    }
  }

  void add_preset(const std::string& use, const std::string& comment) {
    if (added_.insert(use).second) survey_.presets.push_back({use, comment});
  }

  void note(const std::string& text) {
    if (added_.insert(text).second) survey_.notes.push_back(text);
  }

  const fs::path root_;
  std::error_code ignored_;
  size_t entries_ = 0;
  std::vector<fs::path> files_;  // the shallowest first
  std::set<std::string> built_in_;
  std::set<std::string> hosts_;  // of the tool at hand
  std::set<std::string> added_;
  Survey survey_;
};

}  // namespace

std::string Survey::policy() const {
  std::string text =
      "# Written by `namegate init`. Whatever is not allowed here is refused.\n"
      "# A preset allows downloads from a registry, and no uploads: `namegate presets NAME` shows what it holds.\n"
      "version = 1\n\n";
  for (const std::string& note : notes) text += toml_comment("Note: " + note);
  if (!presets.empty()) text += toml_list("presets", presets) + "\n";
  text +=
      "# Other hosts, like \"api.example.com\" or \"git.example.com:22\". `namegate learn --policy` can add them.\n";
  text += allow.empty() ? "allow = []\n" : toml_list("allow", allow);
  return text +
         "\n# A name that resolves to a private address, as a company's mirror may, needs that said:\n"
         "# [[rule]]\n# allow = [\"mirror.corp.example\"]\n# private = [\"10.20.0.0/16\"]\n";
}

Survey survey_project(const std::string& directory, const std::vector<std::string>& wanted) {
  return Surveyor(directory).run(wanted);
}

}  // namespace ng
