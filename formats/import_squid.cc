#include <algorithm>
#include <map>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/import.h"
#include "formats/spelling.h"
#include "formats/syntax.h"
#include "policies/target.h"

namespace ng {
namespace {

// Squid takes the first http_access line whose ACLs all match, so each allow is cut down by the denials above it.
class SquidReader {
 public:
  std::vector<Imported> read(std::string_view text) && {
    std::vector<std::pair<int, Words>> accesses;
    Words words;
    int number = 0;
    for (std::string_view line : split(text, '\n')) {
      ++number;
      line = trim(line);
      const bool continued = line.ends_with('\\') && !line.starts_with('#');
      std::ranges::move(words_of(line.substr(0, line.size() - (continued ? 1 : 0))), std::back_inserter(words));
      if (continued) continue;
      if (words.size() > 3 && lower(words[0]) == "acl") add_acl(number, words);
      if (words.size() > 2 && lower(words[0]) == "http_access") accesses.emplace_back(number, words);
      if (!words.empty() && lower(words[0]) == "include") skip(number, words, "included files are not read");
      words.clear();
    }
    for (const auto& [line, access] : accesses) add_access(line, access);
    for (const auto& [name, acl] : acls_) {
      if (!acl.is_hosts() || acl.used) continue;
      for (Imported entry : acl.values) entries_.push_back(entry.mark(kSkipped, "no http_access line allows it"));
    }
    std::ranges::stable_sort(entries_, {}, &Imported::line);
    return std::move(entries_);
  }

 private:
  using enum Imported::Fit;
  using Words = std::vector<std::string>;

  struct Acl {
    std::string type;
    std::vector<Imported> values;
    Ports ports;
    bool used = false;

    bool is_hosts() const { return type == "dstdomain" || type == "dst"; }
  };

  // The ACLs of one http_access line.
  struct Condition {
    Acl* hosts = nullptr;
    Ports ports{Protocol::kTcp, 1, UINT16_MAX};
    bool has_ports = false;
    bool connect = false;
    bool by_client = false;  // the sandbox is taken to be the client that an allow is meant for
    bool irrelevant = false;
    std::string unknown;
  };

  void skip(int line, const Words& words, std::string_view why) {
    entries_.emplace_back(Imported{.line = line, .text = join(words, " ")}).mark(kSkipped, why);
  }

  void add_acl(int line, const Words& words) {
    Acl& acl = acls_[lower(words[1])];
    acl.type = lower(words[2]);
    for (size_t i = 3; i < words.size(); ++i) {
      const std::string& word = words[i];
      if (word.starts_with('-')) continue;
      Imported& value = acl.values.emplace_back(Imported{.line = line, .text = word, .targets = {word}});
      if (word.starts_with('.')) value.targets = {word.substr(1), "*" + word};
      if (acl.type != "port") continue;
      try {
        acl.ports = acl.ports | parse_target("a:" + word).ports;
      } catch (const Error&) {
        acl.type = "unreadable";
      }
    }
  }

  Condition condition_of(const Words& words) {
    Condition condition;
    for (size_t i = 2; i < words.size(); ++i) {
      const bool negated = words[i].starts_with('!');
      const std::string name = lower(words[i].substr(negated ? 1 : 0));
      Acl& acl = acls_[name];
      if (acl.type == "port") {
        condition.ports = negated ? condition.ports - acl.ports : condition.ports & acl.ports;
        condition.has_ports = true;
      } else if (acl.type == "src" || name == "localhost" || name == "localnet") {
        condition.by_client |= name != "all";
      } else if (!negated && (name == "manager" || name == "to_localhost" || name == "to_linklocal")) {
        condition.irrelevant = true;
      } else if (!negated && name == "connect") {
        condition.connect = true;
      } else if (!negated && acl.is_hosts() && !condition.hosts) {
        condition.hosts = &acl;
      } else if (negated || name != "all") {
        condition.unknown = printable(words[i]);
      }
    }
    return condition;
  }

  void add_access(int line, const Words& words) {
    Condition condition = condition_of(words);
    const bool allows = lower(words[1]) == "allow";
    if (closed_) return skip(line, words, "it comes after a line that denies all");
    if (condition.irrelevant) return skip(line, words, "namegate keeps the host's own services shut anyway");
    if (condition.hosts) return add_hosts(condition, allows);
    if (allows && only_ && condition.unknown.empty()) {
      condition.hosts = only_;
      return add_hosts(condition, true);
    }
    if (!allows && !only_ && words.size() == 3 && words[2].starts_with('!')) {
      if (Acl& kept = acls_[lower(words[2].substr(1))]; kept.is_hosts()) {
        only_ = &kept;
        return skip(line, words, "applied to the lines below it");
      }
    }
    if (allows) return skip(line, words, "it names no destination");
    if (!condition.unknown.empty()) {
      caveat_ = fmt::format("line {} denies by {}, which a policy cannot express", line, condition.unknown);
      return skip(line, words, "a policy cannot express it");
    }
    if (condition.by_client) return skip(line, words, "it is about clients");
    if (!condition.has_ports && !condition.connect) {
      closed_ = true;
      return skip(line, words, "refusing all else is what namegate does anyway");
    }
    open_ = open_ - (condition.connect ? condition.ports - Ports(Port{80}) : condition.ports);
    skip(line, words, "applied to the ports of the lines below it");
  }

  void add_hosts(const Condition& condition, bool allows) {
    condition.hosts->used = true;
    const Ports usual = condition.connect ? Ports(Port{443}) : Ports::web();
    const Ports ports = open_ & (condition.has_ports ? condition.ports : usual);
    const std::string suffix = allows && ports != Ports::web() ? ":" + ports.text() : "";
    for (Imported entry : condition.hosts->values) {
      if (entries_.size() > bound::kPolicyTargets)
        throw Error("the file has more than {} entries", bound::kPolicyTargets);
      entry.deny = !allows;
      for (std::string& target : entry.targets) {
        if (target.find(':') != std::string::npos) target = fmt::format("[{}]", target);
        target += suffix;
      }
      if (entry.text.starts_with('"')) {
        entry.targets.clear();
        entry.mark(allows ? kSkipped : kWider, "other files are not read; paste its lines into the acl");
      } else if (!allows) {
        if (condition.has_ports || condition.by_client || condition.connect || !condition.unknown.empty()) {
          entry.mark(kNarrower, "denied without the line's other conditions");
        }
      } else if (ports.empty()) {
        entry.mark(kSkipped, "the lines above deny its ports");
      } else {
        if (!condition.has_ports) entry.mark(kNarrower, "ports " + ports.text() + " only");
        if (condition.by_client) entry.mark(kSame, "the sandbox stands for the line's clients");
        if (!condition.unknown.empty()) entry.mark(kWider, "a policy cannot express " + condition.unknown);
        if (only_ && only_ != condition.hosts) entry.mark(kWider, "a line above denies all but another list");
        if (!caveat_.empty()) entry.mark(kWider, caveat_);
      }
      entries_.push_back(std::move(entry));
    }
  }

  std::map<std::string, Acl> acls_;
  std::vector<Imported> entries_;
  Ports open_{Protocol::kTcp, 1, UINT16_MAX};
  Acl* only_ = nullptr;  // after "deny !ACL"
  std::string caveat_;
  bool closed_ = false;
};

}  // namespace

std::vector<Imported> read_squid(std::string_view text, const std::string& /*path*/) {
  return SquidReader().read(text);
}

}  // namespace ng
