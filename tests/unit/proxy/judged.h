#pragma once

#include "formats/policy_file.h"
#include "proxy/request_filter.h"

namespace ng {

// The host a.test under some rules, each given by its keys other than `allow`.
class JudgedHost {
 public:
  explicit JudgedHost(const std::vector<std::string>& rules, const std::string& more = "")
      : matcher(read_policy({.text = text_for(rules) + more})) {}

  static Head head(std::string_view line, Fields fields = {}) {
    const size_t space = line.find(' ');
    if (fields.empty() && line.find("/git-upload-") != std::string_view::npos)
      fields = {{"Content-Type", "application/x-git-upload-pack-request"}};
    return {.method = std::string(line.substr(0, space)),
            .target = std::string(line.substr(space + 1)),
            .fields = std::move(fields)};
  }
  Judgement judge(Head request, std::string_view body = "", bool whole = true) const {
    return judge_request(request, verdict, {body, whole}, matcher.secrets_for(name, {443}));
  }
  // The reason as the log has it, and the entry that is lacking.
  std::string outcome(Head request, std::string_view body = "") const {
    const auto refusal = judge(std::move(request), body).refusal;
    if (!refusal) return "allowed";
    return std::string(text_of(refusal->reason)) + (refusal->entry.empty() ? "" : " " + refusal->entry);
  }
  std::string outcome(std::string_view line) const { return outcome(head(line)); }

  Name name = *Name::parse("a.test");
  Matcher matcher;
  Verdict verdict = matcher.judge(name, {443});

 private:
  static std::string text_for(const std::vector<std::string>& rules) {
    std::string text;
    for (const std::string& keys : rules) text += "[[rule]]\nallow = ['a.test:443']\n" + keys + "\n";
    return text;
  }
};

}  // namespace ng
