#pragma once

#include "common/error.h"
#include "formats/policy_file.h"
#include "formats/spelling.h"
#include "tests/unit/core/naive.h"

namespace ng::model {

// Few of everything, so that features meet.
inline constexpr std::array<std::string_view, 3> kNames{"a.test", "x.w.test", "y.w.test"};
inline constexpr std::array<std::string_view, 2> kAddresses{"198.18.0.1", "198.18.0.2"};
inline constexpr std::array<std::string_view, 2> kRequests{"GET /ok", "PUT /other"};
inline constexpr std::string_view kSearchDomain = "w.test";
inline constexpr size_t kMaxUpload = 32 << 10;

// A valid policy with its --private flag and its lock, which change a little at a time.
class RandomPolicy {
 public:
  explicit RandomPolicy(const naive::Pick& pick) : pick_(pick) {
    for (size_t count = 2 + pick(4); count > 0; --count) try_to([&] { parts_.rules.push_back(rule()); });
    try_to([&] { parts_.secret = secret(); });
    try_to([&] { parts_.deny = deny(); });
    if (pick(2) == 1) try_to([&] { parts_.privates = {names() + one_of({"", ":443", ":8443"}) + "=198.18.0.0/24"}; });
    if (pick(3) == 2) parts_.registries = {"npm " + names() + one_of({":443 ", ":8443 ", ":8443 /ok"})};
  }

  PolicySource source() const {
    return {
        .text = fmt::format("deny = [{}]\nquiet = [{}]\ndns = {{ grace = \"3s\" }}\n{}{}", parts_.deny, parts_.quiet,
                            join(parts_.rules, ""), parts_.secret),
        .privates = parts_.privates,
        .locks = parts_.registries.empty() ? nullptr : std::make_shared<std::vector<LockFile>>(1, LockFile{"", "npm"}),
        .locked_registries = parts_.registries};
  }

  void change() {
    try_to([&] {
      std::vector<std::string>& rules = parts_.rules;
      const size_t what = pick_(8);
      if (what == 0) parts_.deny = deny();
      if (what == 1) parts_.secret = secret();
      if (what == 2) std::ranges::reverse(rules);
      if (what == 2) parts_.quiet = deny();
      if (what >= 3 && what <= 5 && !rules.empty()) rules.erase(rules.begin() + static_cast<int>(pick_(rules.size())));
      if (what >= 5) rules.push_back(rule());
    });
  }

  std::string target() const { return host() + ports(); }

 private:
  struct Parts {
    std::string deny;
    std::string quiet;
    std::vector<std::string> privates;
    std::vector<std::string> registries;  // under a lock that lists nothing
    std::vector<std::string> rules;
    std::string secret;
  };

  std::string one_of(const std::vector<std::string>& choices) const { return choices[pick_(choices.size())]; }
  std::string names() const { return one_of({"a.test", "x.w.test", "y.w.test", "*.w.test"}); }
  std::string host() const { return pick_(5) == 0 ? one_of({"198.18.0.1", "198.18.0.0/24"}) : names(); }
  std::string ports() const { return pick_(2) == 0 ? ":80,443,8443" : one_of({"", ":443", ":8443", ":443/udp"}); }
  std::string deny() const { return pick_(4) == 3 ? fmt::format("'{}'", target()) : ""; }

  std::string secret() const {
    if (pick_(2) == 0) return "";
    const std::string host = names();
    return fmt::format("[secret.TOKEN]\nhosts = ['{}{}']\nforeign_credentials = {}\n", host,
                       one_of({"", "", ":443", ":8443"}), pick_(3) == 0);
  }

  std::string rule() const {
    std::string text = fmt::format("[[rule]]\nallow = ['{}'", target());
    text += pick_(4) == 3 ? fmt::format(", '{}']\n", target()) : "]\n";
    if (pick_(3) == 2) text += fmt::format("requests = ['{}']\n", kRequests[pick_(4) / 3]);
    if (pick_(10) == 9)
      text += one_of({"git_fetch = ['a']\n", "git_push = ['a:refs/heads/b']\n", "graphql_mutations = []\n"});
    if (pick_(5) == 4) text += fmt::format("max_upload = {}\n", kMaxUpload);
    if (pick_(5) == 4) text += fmt::format("verify = '{}'\n", one_of({"address", "address", "sni", "host"}));
    if (pick_(4) == 3) text += "private = ['198.18.0.0/24']\n";
    if (pick_(16) == 15) text += "phases = ['other']\n";
    return text;
  }

  // Undoes an edit that makes the policy one that `check` refuses.
  void try_to(const std::function<void()>& edit) {
    const Parts before = parts_;
    edit();
    try {
      read_policy(source());
    } catch (const Error&) {
      parts_ = before;
    }
  }

  const naive::Pick& pick_;
  Parts parts_;
};

}  // namespace ng::model
