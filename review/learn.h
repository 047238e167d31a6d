#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/log_record.h"
#include "formats/policy_file.h"
#include "formats/writer.h"
#include "policies/matcher.h"

namespace ng {

// Turns the log of a run in which every public name was allowed into the least that the run needs.
class Learner {
 public:
  // `known` is the policy to add to, perhaps empty. Throws Error if it is not valid.
  Learner(PolicySource known, bool use_presets);

  // What to run under. The hosts of presets are inspected, since only their requests show whether a preset will do,
  // and so are the other web ports of hosts that have `requests`.
  PolicySource source() const;
  void add(const LogRecord& record);

  struct Lesson {
    std::vector<Item> presets;
    std::vector<Item> allow;
    std::vector<Rule> rules;          // for requests
    std::vector<std::string> missed;  // what was refused even while learning, or lost
    std::string text;                 // the whole policy
  };
  Lesson lesson() const;

 private:
  struct Seen {
    Ports ports;
    std::set<std::string> unfit;  // presets that would refuse one of its requests
    bool inspected = false;
  };

  bool add_request(const Name& name, const LogRecord& record);
  void add_entry(const LogRecord& record);
  void miss(const LogRecord& record, std::string_view why);
  bool fits(const Matcher& preset, const std::string& name) const;

  PolicySource known_;
  Matcher matcher_;
  std::map<std::string, Matcher> presets_;
  std::map<Name, Seen> seen_;
  std::map<std::pair<Name, Port>, std::set<RequestPattern>> requests_;
  std::map<std::string, Rule> entries_;  // by their TOML
  size_t request_count_ = 0;
  std::set<std::string> missed_;
};

}  // namespace ng
