#include "formats/log_record.h"

#include "common/text.h"
#include "formats/package_url.h"
#include "formats/policy_file.h"
#include "formats/syntax.h"
#include "fuzz/fuzz.h"
#include "policies/remedy.h"
#include "review/learn.h"
#include "review/sbom.h"
#include "review/summary.h"

void ng::fuzz(std::string_view input) {
  Summary summary;
  Learner learner({}, false);
  for (const std::string_view line : split(input, '\n')) {
    const auto record = LogRecord::parse(line);
    if (!record) continue;
    for (const char c : record->name + record->path + record->method + record->reason + record->layer + record->secret +
                            record->program + record->package) {
      expect(c >= ' ' && c <= '~');
    }
    // A pattern that is offered reads back as itself, and has no star.
    if (const auto pattern = pattern_for(record->method, record->path)) {
      const std::string text = text_of(*pattern);
      expect(parse_pattern(text) == *pattern && text.find('*') == std::string::npos);
    }
    // A flag that is offered has one word for its value, in which a shell finds nothing to do.
    if (const auto package = PackageUrl::parse(record->package); package && !package->extra_flag().empty()) {
      const std::string word = package->text();
      expect(word.find_first_of(" \t\n\"'`$\\;&|<>(){}[]*?#") == std::string::npos);
      expect(package->extra_flag().starts_with("--lock-extra '" + word) ||
             word.find_first_of("~!") == std::string::npos);
    }
    summary.add(*record);
    learner.add(*record);
  }
  expect(summary.timeline.size() <= 121);
  for (const char c : sbom_of(summary, {.random = std::string(16, 'r')})) expect(c == '\n' || (c >= ' ' && c <= '~'));
  // Whatever the log says, what is learned from it is a valid policy of exact names.
  const Policy learned = read_policy({.text = learner.lesson().text});
  for (const Rule& rule : learned.rules) {
    for (const Target& target : rule.targets) expect(target.kind == Target::Kind::kName && target.ports_written);
  }
  unused_targets(summary, learned);
}
