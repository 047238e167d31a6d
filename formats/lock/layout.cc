#include "formats/lock/layout.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "common/error.h"
#include "common/text.h"

namespace ng {
namespace {

class Layout {
 public:
  Layout(const std::string& ecosystem, const LockedPackage& package, const std::string& url)
      : ecosystem_(ecosystem), package_(package), url_(url) {}

  void npm() {
    const std::string& name = package_.name;
    const std::string& version = package_.version;
    const std::string_view unscoped = std::string_view(name).substr(name.rfind('/') + 1);
    if (!version.empty()) add_file(fmt::format("/{}/-/{}-{}.tgz", name, unscoped, version));
    if (package_.indexed) {
      const std::string folder = fmt::format("/{}/-/", lower(name));
      add_index("/" + absl::StrReplaceAll(name, {{"/", "%2f"}}),
                version.empty() ? std::vector{folder} : marks({"-{}.tgz", "/{}/"}));
    }
  }

  void pypi() {
    if (!package_.indexed) return;
    const std::string name = normal_name(ecosystem_, package_.name);
    const auto of_files = package_.version.empty()
                              ? std::vector<std::string>{".whl", ".tar.", ".zip"}
                              : marks({"-{}-", "-{}+", "-{}.tar.", "-{}.zip", "-{}.0-", "-{}.0.tar."});
    add_index(absl::StrCat("/", name, "/"), of_files);
    // Poetry's way with PyPI itself
    if (!package_.version.empty()) add_index(absl::StrCat("/", name, "/", package_.version, "/json"), of_files);
  }

  void cargo() {
    const std::string name = lower(package_.name);
    const std::string folder = name.size() < 3    ? std::to_string(name.size())
                               : name.size() == 3 ? "3/" + name.substr(0, 1)
                                                  : name.substr(0, 2) + '/' + name.substr(2, 2);
    add_index(absl::StrCat("/", folder, "/", name), {});
    add_file(absl::StrCat("/", package_.name, "/", package_.version, "/download"));
  }

  void go() {
    std::string path;
    for (const char c : absl::StrCat("/", package_.name, "/@v/", package_.version)) {
      absl::ascii_isupper(c) ? path.append("%21") += absl::ascii_tolower(c) : path += c;
    }
    for (const char* ending : {".info", ".mod"}) entries.push_back({ecosystem_, path + ending, Kind::kMetadata, url_});
    add_file(path + ".zip");
  }

  std::vector<LockEntry> entries;

 private:
  using Kind = LockEntry::Kind;

  std::vector<std::string> marks(std::initializer_list<const char*> shapes) const {
    std::vector<std::string> all;
    for (const char* shape : shapes) all.push_back(absl::StrReplaceAll(shape, {{"{}", lower(package_.version)}}));
    return all;
  }

  std::vector<std::string> digests() const {
    std::vector<std::string> all;
    for (const LockedFile& file : package_.files) {
      if (!file.digest.empty()) all.push_back(file.digest);
    }
    return all;
  }

  void add_file(std::string target) {
    if (!package_.files.empty()) entries.push_back({ecosystem_, std::move(target), Kind::kFile, url_, digests()});
  }

  // Its links count only if the lock does not say where the files are.
  void add_index(std::string target, std::vector<std::string> of_files) {
    LockEntry index{ecosystem_, std::move(target), Kind::kMetadata, url_.substr(0, url_.find('@'))};
    const auto lacks_url = [](const LockedFile& file) { return file.url.empty(); };
    if (!of_files.empty() && std::ranges::any_of(package_.files, lacks_url)) {
      index.linked.push_back({url_, digests(), std::move(of_files)});
    }
    entries.push_back(std::move(index));
  }

  const std::string& ecosystem_;
  const LockedPackage& package_;
  const std::string& url_;
};

}  // namespace

std::vector<LockEntry> registry_entries(const std::string& ecosystem, const LockedPackage& package,
                                        const std::string& url) {
  Layout layout(ecosystem, package, url);
  if (ecosystem == "npm") layout.npm();
  if (ecosystem == "pypi") layout.pypi();
  if (ecosystem == "cargo") layout.cargo();
  if (ecosystem == "go") layout.go();
  return std::move(layout.entries);
}

std::vector<LockEntry> common_entries(const std::string& ecosystem) {
  if (ecosystem == "go") return {};
  if (ecosystem == "cargo") return {{ecosystem, "/config.json", LockEntry::Kind::kTemplate}};
  if (ecosystem == "pypi") return {{ecosystem, "/pip/", LockEntry::Kind::kQuiet}};
  if (ecosystem != "npm") throw Error("\"{}\" is not an ecosystem; write npm, pypi, cargo or go", printable(ecosystem));
  std::vector<LockEntry> entries;
  for (const char* path : {"/npm", "/pnpm", "/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits/quick",
                           "/-/npm/v1/security/audits"}) {
    entries.push_back({ecosystem, path, LockEntry::Kind::kQuiet});
  }
  return entries;
}

}  // namespace ng
