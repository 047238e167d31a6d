#include "formats/lock/layout.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/text.h"
#include "policies/package.h"

namespace ng {
namespace {

using Kind = LockEntry::Kind;

class Layout {
 public:
  Layout(TableDraft& table, const std::string& ecosystem, const LockedPackage& package, const std::string& url)
      : table_(table),
        ecosystem_(ecosystem),
        name_(package.name),
        version_(package.version),
        files_(package.files),
        indexed_(package.indexed),
        url_(url) {
    if (!indexed_ && ecosystem == "pypi") return;
    for (const LockedFile& file : files_) {
      if (!file.digest.empty()) absl::StrAppend(&digests_, file.digest, " ");
    }
  }

  void npm() {
    const size_t slash = name_.find('/');
    if (!version_.empty())
      add_file(absl::StrCat("/", name_, "/-/", absl::string_view(name_).substr(slash + 1), "-", version_, ".tgz"));
    if (!indexed_) return;
    std::string document = '/' + name_;
    if (slash != std::string::npos) document.replace(slash + 1, 1, "%2f");
    add_index(document, version_.empty() ? absl::StrCat("/", name_, "/-/ ")
                                         : absl::StrCat("-", version_, ".tgz /", version_, "/ "));
  }

  void pypi() {
    if (!indexed_) return;
    const std::string name = normal_name(ecosystem_, name_);
    std::string marks = version_.empty() ? ".whl .tar. .zip " : "";
    for (const char* next : {"- ", "+ ", ".tar. ", ".zip ", ".0- ", ".0.tar. "}) {
      if (!version_.empty()) absl::StrAppend(&marks, "-", version_, next);
    }
    add_index(absl::StrCat("/", name, "/"), marks);
    // Poetry's way with PyPI itself
    const auto is_pypi = [](const LockedRegistry& registry) { return registry.target.name.text() == "pypi.org"; };
    if (!version_.empty() && std::ranges::any_of(table_.registries, is_pypi))
      add_index(absl::StrCat("/", name, "/", version_, "/json"), marks);
  }

  void cargo() {
    add_index(absl::StrCat("/", lower(crate_folder(name_)), "/", lower(name_)), "");
    add_file(absl::StrCat("/", name_, "/", version_, "/download"));
  }

  void go() {
    std::string path;
    for (const char c : absl::StrCat("/", name_, "/@v/", version_)) {
      absl::ascii_isupper(c) ? path.append("%21") += absl::ascii_tolower(c) : path += c;
    }
    for (const char* ending : {".info", ".mod"}) table_.add({ecosystem_, path + ending, Kind::kMetadata, url_});
    add_file(path + ".zip");
  }

  std::string file_path;

 private:
  void add_file(std::string target) {
    if (files_.empty()) return;
    table_.add({ecosystem_, target, Kind::kFile, url_, digests_});
    file_path = std::move(target);
  }

  // Its links count only if the lock does not say where the files are.
  void add_index(std::string_view target, std::string marks) {
    absl::AsciiStrToLower(&marks);
    const auto lacks_url = [](const LockedFile& file) { return file.url.empty(); };
    if (!marks.empty() && std::ranges::any_of(files_, lacks_url)) {
      table_.add({ecosystem_, target, Kind::kMetadata, url_, digests_, marks});
    } else {
      table_.add({ecosystem_, target, Kind::kMetadata, std::string_view(url_).substr(0, url_.find('@'))});
    }
  }

  TableDraft& table_;
  const std::string& ecosystem_;
  const std::string& name_;
  const std::string& version_;
  const std::vector<LockedFile>& files_;
  bool indexed_;
  const std::string& url_;
  std::string digests_;
};

}  // namespace

std::string add_package_rows(TableDraft& table, const std::string& ecosystem, const LockedPackage& package,
                             const std::string& url) {
  Layout layout(table, ecosystem, package, url);
  if (ecosystem == "npm") layout.npm();
  if (ecosystem == "pypi") layout.pypi();
  if (ecosystem == "cargo") layout.cargo();
  if (ecosystem == "go") layout.go();
  return std::move(layout.file_path);
}

void add_common_rows(TableDraft& table, std::string_view ecosystem) {
  if (ecosystem == "cargo") table.add({ecosystem, "/config.json", Kind::kTemplate});
  if (ecosystem == "pypi") table.add({ecosystem, "/pip/", Kind::kQuiet});
  if (ecosystem != "npm") return;
  for (const char* path : {"/npm", "/pnpm", "/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits/quick",
                           "/-/npm/v1/security/audits"}) {
    table.add({ecosystem, path, Kind::kQuiet});
  }
}

}  // namespace ng
