#include "formats/project.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "common/error.h"
#include "common/host.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/configuration.h"
#include "formats/install_command.h"
#include "formats/lock/lock_file.h"
#include "formats/preset.h"
#include "formats/syntax.h"
#include "formats/tool_settings.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

constexpr int kProjectDepth = 3;
constexpr size_t kProjectFiles = 100000;
constexpr size_t kRegistries = 200;
constexpr size_t kDownloads = 2000;
constexpr size_t kNotes = 200;
constexpr std::string_view kForeignFolders =
    "node_modules vendor third_party target build dist venv site-packages test tests testdata fixtures examples .*";

// The hosts and requests by which a tool fetches one archive or repository.
std::vector<Survey::Download> downloads_of(std::string_view preset, Source::Kind kind, const SplitUrl& url) {
  std::string path = without_tokens(url.origin() + url.path).substr(url.origin().size());
  absl::StrReplaceAll({{"token-withheld", "*"}}, &path);
  if (path.find_first_of("${") != std::string::npos || url.path.find('*') != std::string::npos || path.empty())
    throw Error("its path is empty, a pattern or an expression; add a [[rule]] for {}", url.origin());
  const std::vector<std::string_view> segments = split(path, '/');
  const bool on_github = url.host == "github.com" && segments.size() > 2;
  std::vector<Survey::Download> downloads{{{url.origin()}, {"GET " + path, "HEAD " + path}}};
  if (kind == Source::Kind::kGit) {
    path.erase(std::min(path.find('@'), path.size()));  // pip's way to name a revision
    if (path.ends_with(".git")) path.resize(path.size() - 4);
    downloads[0].requests = {"GET " + path + "/**", "GET " + path + ".git/info/refs",
                             "POST " + path + "/git-upload-pack", "POST " + path + ".git/git-upload-pack"};
    if (on_github && preset == "npm") downloads.push_back({{"https://codeload.github.com"}, {"GET " + path + "/**"}});
    if (on_github && (preset == "cargo" || preset == "pypi"))
      downloads.push_back({{"https://api.github.com"}, {"GET /repos" + path + "/commits/**"}});
  } else if (on_github) {
    const std::string all = fmt::format("/{}/{}/**", segments[1], segments[2]);
    const char* host = is_one_of("*/raw/*", path) ? "https://raw.githubusercontent.com" : "https://codeload.github.com";
    downloads.push_back({{host}, {"GET " + all, "HEAD " + all}});
  }
  for (Survey::Download& download : downloads) {
    download.target.value = parse_target(download.target.value).text();
    for (const std::string& request : download.requests) {
      parse_pattern(request);
      if (printable(request, request.size()) != request)
        throw Error("its path is not plain ASCII; add a [[rule]] for {}", download.target.value);
    }
  }
  return downloads;
}

// npm's layout tells the root of a registry from a file's URL. Others' tell only the host.
Source registry_of(const LockFile& lock, const LockedPackage& package, const std::string& url) {
  const std::string plain = absl::StrReplaceAll(url, {{"%2f", "/"}, {"%2F", "/"}, {"%40", "@"}});
  const size_t root = lock.ecosystem == "npm" ? plain.rfind("/" + package.name + "/-/") : std::string::npos;
  if (root == std::string::npos) return {Source::Kind::kHost, url};
  return {Source::Kind::kRegistry, plain.substr(0, root)};
}

class Surveyor {
 public:
  explicit Surveyor(const std::string& directory)
      : root_(directory), files_(all_files()), configuration_(directory, files_) {}

  Survey run(Strings wanted) && {
    for (std::string& name : wanted) name = find_preset(name).name;
    for (const std::string& file : files_) add_lock(file);
    std::set<std::string_view> done;
    for (const Tool& tool : kTools) {
      if (done.contains(tool.name) || done.contains(tool.unless)) continue;
      const auto found = std::ranges::find_if(files_, [&](const std::string& file) {
        return is_one_of(tool.manifests, fs::path(file).filename()) &&
               (tool.holding.empty() || is_one_of(tool.holding, configuration_.file_text(root_ / file)));
      });
      const bool asked = std::erase(wanted, tool.name) != 0;
      if (!asked && found == files_.end()) continue;
      done.insert(tool.name);
      add_tool(tool, asked ? "--preset" : *found);
    }
    for (const std::string& name : wanted) add_preset(name, "for --preset");
    for (const std::string& text : configuration_.notes) note(text);
    for (const std::string& file : files_) {
      if (is_one_of(kOtherManifests, fs::path(file).filename()))
        note(fmt::format("{} is for a tool with no preset; `namegate learn --policy` finds its hosts", file));
    }
    return std::move(survey_);
  }

 private:
  // The shallowest first.
  Strings all_files() {
    if (!fs::is_directory(root_, ignored_))
      throw Error("{} is not a directory; name the project's root", root_.string());
    std::vector<fs::path> files;
    list(".", 0, files);
    std::ranges::sort(files, {},
                      [](const fs::path& file) { return std::pair(std::distance(file.begin(), file.end()), file); });
    return {files.begin(), files.end()};
  }

  // Links are not followed: a project must not point us at the user's other files.
  void list(const fs::path& folder, int depth, std::vector<fs::path>& files) {
    for (fs::directory_iterator at(root_ / folder, ignored_), end; at != end; at.increment(ignored_)) {
      if (++entries_ > kProjectFiles)
        throw Error("{} holds too many files for one project; run init in the project's own folder", root_.string());
      const fs::path path = (folder / at->path().filename()).lexically_normal();
      const fs::file_type type = at->symlink_status(ignored_).type();
      if (type == fs::file_type::regular) files.push_back(path);
      const bool own = is_one_of(".cargo .mvn .yarn", path.filename()) || !is_one_of(kForeignFolders, path.filename());
      if (type == fs::file_type::directory && own && depth + 1 < kProjectDepth) list(path, depth + 1, files);
    }
  }

  void add_lock(const std::string& file) {
    const std::string name = fs::path(file).filename();
    if (name == "bun.lockb") note(file + " is binary; for --lock, run `bun install --save-text-lockfile`");
    if (name == "go.work") note(file + " joins modules; give --lock for each one's go.sum, and for go.work.sum");
    if (!is_lock_file_name(name)) return;
    try {
      const std::string install = frozen_install(name, configuration_.file_text(root_ / file));
      if (install.empty()) return;
      const LockFile lock = read_lock_file(read_file(root_ / file, bound::kLockBytes), file);
      for (const LockedPackage& package : lock.packages) {
        for (const LockedFile& each : package.files) {
          using enum LockedPackage::Source;
          Source named = package.source == kRegistry ? registry_of(lock, package, each.url)
                         : package.source == kGit    ? Source{Source::Kind::kGit, each.url}
                                                     : Source{Source::Kind::kFile, each.url};
          for (const Source& source : sources_in(named.url, named.kind)) {
            if (package.source != kRegistry) outside_.insert(source.url);
            locked_[lock.ecosystem].push_back({source.kind, source.url, "", file, true});
          }
        }
      }
      configuration_.skipped.insert(file);
      survey_.locks.push_back({file, install});
    } catch (const Error& error) {
      note(fmt::format("--lock cannot take {}", error.what()));
    }
  }

  void add_tool(const Tool& tool, const std::string& reason) {
    const Preset preset = find_preset(tool.preset());
    built_in_.clear();
    for (const Rule& rule : preset.rules.empty() ? preset.rules : expand_preset(preset.name)) {
      for (const Target& target : rule.targets) built_in_.insert(target.name.text());
    }
    std::vector<Source> sources = configuration_.sources(std::string(tool.name));
    const auto is_registry = [](const Source& source) {
      return source.kind != Source::Kind::kFile && source.kind != Source::Kind::kGit;
    };
    // Poetry's lock file has one key for the URLs of registries, repositories and archives.
    std::erase_if(sources, [&](const Source& source) { return is_registry(source) && outside_.contains(source.url); });
    const bool has_main = std::ranges::any_of(sources, &Source::is_main);
    std::ranges::move(std::exchange(locked_[preset.name], {}), std::back_inserter(sources));
    if (preset.rules.empty() && (std::ranges::none_of(sources, is_registry) || (preset.name == "npm" && !has_main))) {
      note(fmt::format("{} needs {}, whose registry is not configured here; add \"{}=URL\" to `presets`{}", reason,
                       tool.name, preset.name,
                       tool.name == "yarn" ? ", with the URL from `yarn config get npmRegistryServer`" : ""));
    }
    for (const Source& source : sources) {
      if (survey_.presets.size() + survey_.allow.size() > kRegistries || survey_.downloads.size() > kDownloads)
        throw Error("{} names more than {} registries or {} other sources; is it a project's file?",
                    printable(source.place), kRegistries, kDownloads);
      try {
        add_source(preset.name, source, reason);
      } catch (const Error& error) {
        note(fmt::format("a source in {} was left out: {}", source.place, error.what()));
      }
    }
  }

  void add_source(const std::string& preset, const Source& source, const std::string& reason) {
    using enum Source::Kind;
    if (source.kind == kBuiltIn) return add_preset(preset, "for " + reason);
    if (source.kind == kUnread) throw unread_source(preset, source);
    if (source.url.ends_with("github.com/rust-lang/crates.io-index")) return;
    SplitUrl url = split_url(source.url);
    if (!url.scheme.starts_with("http")) {
      // npm asks these for an archive before it tries the URL as written.
      if (preset != "npm" || !is_one_of("github.com gitlab.com bitbucket.org", url.host)) {
        const char* port = url.host.find(':') != std::string::npos ? "" : url.scheme == "ssh" ? ":22" : ":9418";
        const Target target = parse_target(url.host + port);
        throw Error(R"(no rule can limit {} to downloads; add "{}" to `allow` if you trust it)", url.scheme,
                    target.text());
      }
      url.scheme = "https";
    }
    const Target target = parse_target(url.origin());
    const bool is_address = target.kind == Target::Kind::kAddresses;
    const AddressClass address_class = is_address ? classify(target.prefix.first()) : AddressClass::kPublic;
    if (address_class == AddressClass::kForbidden || target.name.text() == "localhost")
      throw Error("no policy can open {}; for the host's loopback, use --host-port", target.text());
    if (target.kind == Target::Kind::kWildcard || (address_class == AddressClass::kPrivate && source.in_project))
      throw Error("{} is not a project's to choose; add it to `allow` if you trust it", target.text());

    const std::string from = fmt::format("from {}{}", source.place, source.in_project ? ", IN THE REPOSITORY" : "");
    const bool on_github = url.host == "github.com" || url.host == "codeload.github.com";
    if (built_in_.contains(target.name.text()) && source.kind != kGit) return add_preset(preset, "for " + reason);
    if (is_address) {
      if (added_.insert(target.text()).second) survey_.allow.push_back({target.text(), from});
    } else if (on_github && url.path.find("/releases/") != std::string::npos) {
      add_preset("github-releases", from);
    } else if (source.kind == kGit || source.kind == kFile) {
      for (Survey::Download& download : downloads_of(preset, source.kind, url)) {
        download.target.comment = fmt::format("A dependency {}", from);
        if (added_.insert(download.target.value + download.requests[0]).second) survey_.downloads.push_back(download);
      }
    } else if (on_github) {
      add_preset("github-git", from);
    } else {
      const std::string whole = fmt::format("{}={}{}", preset, url.origin(), url.path);
      if (added_.contains(whole) || (source.kind == kHost && is_within_any(whole, roots_))) return;
      const std::string use = preset_use(preset, source);
      if (!added_.contains(use)) roots_.push_back(use.ends_with("simple") ? parent_of(use) : use);
      add_preset(use, fmt::format("for {}; {}", reason, from));
    }
    const std::string chosen = fmt::format("{} ({})", target.text(), source.place);
    if (source.in_project && added_.insert(chosen).second) survey_.from_repository.push_back(chosen);
  }

  void add_preset(const std::string& use, const std::string& comment) {
    if (added_.insert(use).second) survey_.presets.push_back({use, comment});
  }

  void note(const std::string& text) {
    if (survey_.notes.size() > kNotes || !added_.insert(text).second) return;
    survey_.notes.push_back(survey_.notes.size() == kNotes ? "there are more notes than can be shown" : text);
  }

  const fs::path root_;
  std::error_code ignored_;
  size_t entries_ = 0;
  const Strings files_;
  Configuration configuration_;
  std::map<std::string, std::vector<Source>> locked_;  // what lock files name, by preset
  std::set<std::string> outside_;                      // those of their URLs that are no registry's
  std::set<std::string> built_in_;                     // the hosts of the preset at hand
  Strings roots_;                                      // as "npm=URL", what the presets so far allow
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
  for (const auto& [target, requests] : downloads) {
    std::vector<Item> items;
    for (const std::string& request : requests) items.push_back({request});
    text += fmt::format("\n[[rule]]\n{}allow = [{}]\n{}", toml_comment(target.comment), toml_string(target.value),
                        toml_list("requests", items));
  }
  return text + git_rules +
         "\n# A name that resolves to a private address, as a company's mirror may, needs that said:\n"
         "# [[rule]]\n# allow = [\"mirror.corp.example\"]\n# private = [\"10.20.0.0/16\"]\n";
}

Survey survey_project(const std::string& directory, const std::vector<std::string>& wanted) {
  return Surveyor(directory).run(wanted);
}

}  // namespace ng
