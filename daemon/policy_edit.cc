#include "daemon/policy_edit.h"

#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/text.h"
#include "formats/document.h"
#include "formats/text_file.h"
#include "io/file.h"
#include "io/folder.h"

namespace ng {
namespace {

constexpr std::string_view kWhyKept = "answered in namegate watch";

bool holds_rules(const Node& member) { return lower(trim(member.key)) == "rule"; }

bool is_same(const Node& one, const Node& other) {
  return one.kind == other.kind && one.key == other.key && one.text == other.text &&
         std::ranges::equal(one.children, other.children, is_same);
}

bool adds_one_rule(const std::string& before, const std::string& after) {
  Node root = parse_toml(after, "");
  const auto rules = std::ranges::find_if(root.children, holds_rules);
  if (rules == root.children.end() || rules->children.empty()) return false;
  rules->children.pop_back();
  if (rules->children.empty()) root.children.erase(rules);
  return is_same(root, parse_toml(before, ""));
}

std::string rule_table(const PolicySource& source, const std::string& text, const Target& target) {
  std::string key = "rule";
  for (const Node& member : parse_toml(text, source.path).children) {
    if (member.key != key && holds_rules(member)) key = json_string(member.key);
  }
  const std::string_view gap = text.empty() || text.ends_with("\n\n") ? "" : text.ends_with('\n') ? "\n" : "\n\n";
  return fmt::format("{}[[{}]]\nallow = [{}]\n{}why = \"{}\"\n", gap, key, json_string(target.text()),
                     source.phase.empty() ? "" : fmt::format("phases = [{}]\n", json_string(source.phase)), kWhyKept);
}

// The reader is the judge: it takes no other encoding for the same text, and no second kind of line end.
std::string as_the_file_has_it(const std::string& bytes, const std::string& text, const std::string& ascii) {
  for (const char* line_end : {"\n", "\r\n", "\r"}) {
    for (const auto& [before, after] : {std::pair(0, 0), std::pair(0, 1), std::pair(1, 0)}) {
      std::string encoded;
      for (const char c : absl::StrReplaceAll(ascii, {{"\n", line_end}})) {
        encoded.append(before, '\0').append(1, c).append(after, '\0');
      }
      try {
        if (decode_text(bytes + encoded) == text + ascii) return encoded;
      } catch (const Error&) {
        continue;
      }
    }
  }
  throw Error("its encoding is not known");
}

// A rule for the very name, with no phases, would take the place of a wildcard's in every phase.
void check_lifts_nothing(const Policy& policy, const std::string& phase, const Target& target) {
  for (const Rule& rule : policy.rules) {
    const auto overlaps = [&](const Target& each) {
      return each.covers(target.name) && !(each.ports & target.ports).empty();
    };
    const bool meets = rule.phases.empty() || phase.empty() || std::ranges::count(rule.phases, phase) > 0;
    if (meets && (rule.limits_requests() || rule.max_upload) && std::ranges::any_of(rule.targets, overlaps)) {
      throw Error("another rule sets conditions for that host, which a plain one could lift");
    }
  }
}

}  // namespace

std::string rule_to_append(PolicySource source, const Target& target) {
  source.locks = nullptr;
  const Policy before = read_policy(source);
  const std::vector<std::string> phases(source.phase.empty() ? 0 : 1, source.phase);
  const auto is_the_rule = [&](const Rule& rule) {
    return rule.why == kWhyKept && rule.phases == phases && rule.targets.size() == 1 &&
           rule.targets[0].text() == target.text();
  };
  if (std::ranges::any_of(before.rules, is_the_rule)) return "";
  try {
    check_lifts_nothing(before, source.phase, target);
    const std::string text = decode_text(source.text);
    std::string more = as_the_file_has_it(source.text, text, rule_table(source, text, target));
    source.text += more;
    if (std::ranges::none_of(read_policy(source).rules, is_the_rule) ||
        !adds_one_rule(text, decode_text(source.text))) {
      throw Error("more than that would change");
    }
    return more;
  } catch (const Error& error) {
    throw Error("cannot add a [[rule]] at the end of {} ({}); allow {} for this run, and add it by hand", source.path,
                error.what(), target.text());
  }
}

void append_to_policy(const std::string& path, PolicySource source, const Target& target) {
  const auto failure = [&](std::string_view cause) {
    return Error("cannot write to {}: {}; allow {} for this run, and add it by hand", path, cause, target.text());
  };
  const Fd file(open_without_links(AT_FDCWD, path, O_RDWR | O_APPEND | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) throw failure(std::strerror(errno));
  if (!S_ISREG(status.st_mode)) throw failure("it is not a regular file");
  source.text = read_file(fmt::format("/proc/self/fd/{}", file.get()), bound::kPolicyBytes);
  const std::string more = rule_to_append(source, target);
  const ssize_t written = write(file.get(), more.data(), more.size());
  if (std::cmp_equal(written, more.size()) && fsync(file.get()) == 0) return;
  const std::string cause =
      written < 0 || std::cmp_equal(written, more.size()) ? std::strerror(errno) : "it has no room";
  if (written > 0)
    must(ftruncate(file.get(), static_cast<off_t>(source.text.size())), "take half a rule out of " + path);
  throw failure(cause);
}

}  // namespace ng
