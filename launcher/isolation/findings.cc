#include "launcher/isolation/findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/text.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {

void Findings::Names::add(const std::string& name) {
  first_.emplace(name.size(), printable(name));
  if (first_.size() <= bound::kNamedFiles) return;
  first_.erase(std::prev(first_.end()));
  ++more_;
}

std::string Findings::Names::line(std::string_view title) const {
  std::set<std::string_view> sorted;
  for (const auto& [size, name] : first_) sorted.insert(name);
  if (sorted.empty()) return "";
  return fmt::format("{}: {}{}", title, fmt::join(sorted, ", "), more_ > 0 ? fmt::format(" and {} more", more_) : "");
}

std::string Findings::shown(const std::string& path) const {
  return path != directory_ && is_within(path, directory_) ? path.substr(directory_.size() + 1) : path;
}

void tell(const Findings& findings, bool quiet) {
  const auto tell_of = [](const Findings::Names& names, std::string_view title) {
    if (const std::string line = names.line(title); !line.empty()) say(line);
  };
  tell_of(findings.failures, "could not check or keep these; look at them before you run git here");
  tell_of(
      findings.conflicts,
      "the host had locked or changed some of git's files; to use the other version of one, rename it over the file");
  tell_of(findings.set_aside, "set aside or removed, since git could run a program through them");
  if (quiet) return;
  tell_of(findings.kept_out, "summary: changes to git's own files that were not kept");
  tell_of(findings.urls, "summary: git has new remotes");
  tell_of(findings.runs_unasked, "summary: changed files that tools run unasked, to review");
}

}  // namespace ng
