#include <algorithm>
#include <map>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/import.h"
#include "formats/spelling.h"
#include "formats/syntax.h"
#include "formats/text_file.h"
#include "policies/target.h"

namespace ng {
namespace {

constexpr size_t kSquidFiles = 1000;
constexpr int kSquidDepth = 16;  // of includes, as in Squid

// Squid takes the first http_access line whose ACLs all match, so each allow is cut down by the denials above it.
class SquidReader {
 public:
  explicit SquidReader(const ImportOptions& options) : options_(options) {}

  std::vector<Imported> read(std::string_view text) && {
    add_lines(text, 0, 0);
    for (const auto& [line, access, conditional] : accesses_) {
      conditional_ = conditional;
      add_access(line, access);
    }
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
    bool conditional = false;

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

  std::vector<NamedFile> texts_of(const std::string& word) {
    const size_t start = word.find_first_of("\"'") + 1;
    const std::string path = word.substr(start, word.find_first_of("\"'", start) - start);
    if (!options_.read_files || has_expression(path)) throw Error("the file cannot be read; paste its lines in");
    if (files_ > kSquidFiles || bytes_ > bound::kPolicyBytes)
      throw Error("too many files are named, or too large ones");
    std::vector<NamedFile> files = options_.read_files(path);
    for (NamedFile& file : files) {
      ++files_;
      bytes_ += file.bytes.size();
      file.bytes = decode_text(file.bytes);
    }
    return files;
  }

  // What is included counts as being on the outermost `include` line.
  void add_lines(std::string_view text, int include_line, int depth) {
    Words words;
    int number = include_line;
    for (std::string_view line : split(text, '\n')) {
      if (depth == 0) ++number;
      line = trim(line);
      const bool continued = line.ends_with('\\') && !line.starts_with('#');
      std::ranges::move(words_of(line.substr(0, line.size() - (continued ? 1 : 0))), std::back_inserter(words));
      if (continued || words.empty()) continue;
      const std::string directive = lower(words[0]);
      if (words.size() > 3 && directive == "acl") add_acl(number, words);
      if (words.size() > 2 && directive == "http_access") accesses_.emplace_back(number, words, conditions_ > 0);
      if (has_expression(directive)) skip(number, words, "an expression that cannot be read");
      conditions_ += directive == "if" ? 1 : directive == "endif" ? -1 : 0;
      for (size_t i = 1; directive == "include" && i < words.size(); ++i) include(number, words[i], depth);
      words.clear();
    }
  }

  void include(int line, const std::string& word, int depth) {
    if (depth == kSquidDepth) throw Error("{}:{}: the includes form a loop; take one out", options_.path, line);
    std::vector<NamedFile> files;
    try {
      files = texts_of(word);
    } catch (const Error& error) {
      skip(line, {"include", word}, error.what());
    }
    for (const NamedFile& file : files) add_lines(file.bytes, line, depth + 1);
  }

  void add_acl(int line, const Words& words) {
    Acl& acl = acls_[lower(words[1])];
    acl.type = lower(words[2]);
    acl.conditional |= conditions_ > 0;
    for (size_t i = 3; i < words.size() && (acl.is_hosts() || acl.type == "port"); ++i) {
      const std::string& word = words[i];
      if (word.starts_with('"') || word.starts_with('\'') || word.starts_with("parameters(")) {
        add_file(acl, line, word);
      } else if (!word.starts_with('-')) {
        add_value(acl, {.line = line, .text = word});
      }
    }
  }

  void add_file(Acl& acl, int line, const std::string& word) {
    const auto unread = [&](Imported value) {
      acl.values.push_back(std::move(value));
      if (acl.type == "port") acl.type = "unreadable";
    };
    try {
      for (const NamedFile& file : texts_of(word)) {
        int number = 0;
        for (const std::string_view row : split(file.bytes, '\n')) {
          const Words words = words_of(row);
          Imported value{.line = line,
                         .text = join(words, " "),
                         .note = fmt::format("from {}:{}", printable(file.path), ++number)};
          if (acl.values.size() > bound::kPolicyTargets) throw Error("the file has too many entries");
          if (words.size() == 1) add_value(acl, value);
          if (words.size() > 1) unread(value.mark(kSame, "text, or more than one item on the line"));
        }
      }
    } catch (const Error& error) {
      unread({.line = line, .text = word, .note = error.what()});
    }
  }

  static void add_value(Acl& acl, Imported value) {
    const std::string word = value.text;
    value.targets = word.starts_with('.') ? Words{word.substr(1), "*" + word} : Words{word};
    acl.values.push_back(std::move(value));
    if (acl.type != "port") return;
    try {
      acl.ports = acl.ports | parse_target("a:" + word).ports;
    } catch (const Error&) {
      acl.type = "unreadable";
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
      if (entry.targets.empty()) {
        entry.fit = allows ? kSkipped : kWider;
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
        if (condition.hosts->conditional || conditional_)
          entry.mark(kWider, "it is inside an `if`, which is not evaluated");
        if (!caveat_.empty()) entry.mark(kWider, caveat_);
      }
      entries_.push_back(std::move(entry));
    }
  }

  const ImportOptions& options_;
  size_t files_ = 0;
  size_t bytes_ = 0;
  int conditions_ = 0;        // the `if` lines that are open
  bool conditional_ = false;  // of the http_access line at hand
  std::vector<std::tuple<int, Words, bool>> accesses_;
  std::map<std::string, Acl> acls_;
  std::vector<Imported> entries_;
  Ports open_{Protocol::kTcp, 1, UINT16_MAX};
  Acl* only_ = nullptr;  // after "deny !ACL"
  std::string caveat_;
  bool closed_ = false;
};

}  // namespace

std::vector<Imported> read_squid(std::string_view text, const ImportOptions& options) {
  return SquidReader(options).read(text);
}

}  // namespace ng
