#include "formats/lock/osv.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/lock/entries.h"
#include "formats/lock/versions.h"

namespace ng::lockfile {
namespace {

std::string package_key(std::string_view ecosystem, std::string_view name) {
  return fmt::format("{} {}", ecosystem, normal_name(ecosystem, name));
}

std::string_view ecosystem_of(std::string_view osv_name) {
  const std::string name = lower(before(osv_name, ":"));
  return name == "npm" ? "npm" : name == "pypi" ? "pypi" : name == "crates.io" ? "cargo" : name == "go" ? "go" : "";
}

bool has_malware_weakness(const Value& parent) {
  const Value& specific = parent["database_specific"];
  for (const std::string_view key : {"cwe_ids", "cwes"}) {
    for (const Value& weakness : specific[key]) {
      if (weakness.text == "CWE-506" || weakness["cweId"].text == "CWE-506") return true;
    }
  }
  return false;
}

bool is_malicious(const Value& record) {
  for (const Value& alias : record["aliases"]) {
    if (alias.text.starts_with("MAL-")) return true;
  }
  return record["id"].text.starts_with("MAL-") || has_malware_weakness(record);
}

// The versions that one entry of `affected` lists.
class Affected {
 public:
  enum class Answer : uint8_t { kNo, kYes, kCannotTell };

  Affected(std::string_view ecosystem, const Value& affected) : ecosystem_(ecosystem) {
    for (const Value& version : affected["versions"]) {
      const std::string order = version_order(ecosystem, version.text).value_or('?' + std::string(version.text));
      spans_.emplace_back(order, order + '\0');
    }
    for (const Value& range : affected["ranges"]) {
      if (range["type"].text != "GIT") add_range(range["events"]);
    }
    unordered_ |= spans_.empty();
    std::sort(spans_.begin(), spans_.end());
    for (size_t at = 1; at < spans_.size(); ++at)
      spans_[at].second = std::max(spans_[at].second, spans_[at - 1].second);
  }

  Answer lists(std::string_view version) const {
    if (version.empty() || all_) return Answer::kYes;
    const auto order = version_order(ecosystem_, version);
    const Span point(order.value_or('?' + std::string(version)), kLast);
    const auto next = std::upper_bound(spans_.begin(), spans_.end(), point);
    if (!order && has_ranges_) return Answer::kCannotTell;
    if (next != spans_.begin() && point.first < next[-1].second) return Answer::kYes;
    return unordered_ ? Answer::kCannotTell : Answer::kNo;
  }

 private:
  using Span = std::pair<std::string, std::string>;  // from, and up to but without, as version_order() gives them
  static constexpr const char* kLast = "\x7f";

  // Events may come in any order. At one version, an end sorts before a start.
  void add_range(const Value& events) {
    has_ranges_ = true;
    std::vector<Span> sorted;
    for (const Value& event : events) {
      for (const Value& bound : event) {
        const bool starts = bound.key == "introduced";
        if (!starts && bound.key != "fixed" && bound.key != "last_affected") continue;
        auto order = starts && bound.text == "0" ? "" : version_order(ecosystem_, bound.text);
        unordered_ |= !order;
        if (order && bound.key == "last_affected") *order += '\0';
        if (order) sorted.emplace_back(*order, starts ? "start" : "end");
      }
    }
    std::sort(sorted.begin(), sorted.end());
    bool inside = false;
    for (const auto& [order, event] : sorted) {
      if (inside == (event == "start")) continue;
      inside = !inside;
      if (inside) {
        spans_.emplace_back(order, kLast);
      } else {
        spans_.back().second = order;
      }
    }
    all_ |= inside && spans_.back().first.empty() && !unordered_;
  }

  std::string_view ecosystem_;
  std::vector<Span> spans_;  // sorted; each reaches at least as far as those before it
  bool all_ = false;
  bool has_ranges_ = false;
  bool unordered_ = false;
};

}  // namespace

MaliciousSearch::MaliciousSearch(std::span<const LockFile> locks) {
  for (const LockFile& lock : locks) {
    for (const LockedPackage& package : lock.packages) {
      // A URL may be a registry's in a layout of its own. A repository's name and version are only its author's word.
      if (package.source == Source::kGit || (package.source == Source::kUrl && package.version.empty())) continue;
      if (package.version.empty() && package.files.empty() && package.indexed) continue;  // an alias
      by_name_[package_key(lock.ecosystem, package.name)].push_back(locked_.size());
      locked_.push_back({&lock, &package, ""});
    }
  }
}

void MaliciousSearch::read_record(const Value& record, const std::string& path) {
  if (record["id"].text.empty() || (!record["modified"] && !record["affected"])) return;
  ++records_;
  if (!record["withdrawn"].text.empty()) return;
  const bool malicious = is_malicious(record);
  const std::string id = printable(record["id"].text, 64);
  const Value& entries = record["affected"];
  if (entries && entries.kind != Value::Kind::kList) throw Fault(entries.line, "`affected` is not a list");
  for (const Value& entry : entries) {
    if (!malicious && !has_malware_weakness(entry)) continue;
    const std::string_view ecosystem = ecosystem_of(entry["package"]["ecosystem"].text);
    const auto found = by_name_.find(package_key(ecosystem, entry["package"]["name"].text));
    if (found == by_name_.end()) continue;
    const Affected affected(ecosystem, entry);
    for (const size_t index : found->second) {
      auto& [lock, package, finding] = locked_[index];
      const auto answer = finding.empty() ? affected.lists(package->version) : Affected::Answer::kNo;
      if (answer == Affected::Answer::kNo) continue;
      finding = fmt::format(
          "{} {} in {}: {} ({}){}", printable(package->name),
          package->version.empty() ? "(any version)" : printable(package->version), printable(lock->path), id, path,
          answer == Affected::Answer::kYes ? "" : ", whose versions cannot be compared with this one");
    }
  }
}

void MaliciousSearch::read(std::string_view bytes, const std::string& path) {
  const std::string place = printable(path, 4096);
  if (bytes.starts_with("PK\x03\x04")) throw Error("{} is a zip archive; unpack it, and name the folder", place);
  std::string decoded;
  try {
    const Tree tree(as_text(bytes, decoded, place), Syntax::kJson);
    if (tree.root().kind == Value::Kind::kTable) return read_record(tree.root(), place);
    for (const Value& record : tree.root()) read_record(record, place);
  } catch (const Fault& fault) {
    throw Error("{}:{}: {}; download the advisories again, as OSV records in JSON", place, fault.line, fault.cause);
  }
}

std::vector<std::string> MaliciousSearch::findings() const {
  std::vector<std::string> lines;
  for (const Locked& locked : locked_) {
    if (!locked.finding.empty()) lines.push_back(locked.finding);
  }
  return lines;
}

}  // namespace ng::lockfile
