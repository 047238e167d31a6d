// A real Gate on the real kernel, against the model of the manual and `explain`. The input picks the scenario.

#include "common/cursor.h"
#include "fuzz/fuzz.h"
#include "tests/unit/model/comparison.h"

namespace ng {
namespace {

model::Testbed& testbed() {
  static model::Testbed testbed;
  return testbed;
}

}  // namespace

void fuzz(std::string_view input) {
  Cursor in(input);
  const size_t steps = std::min<size_t>(input.size() / 5, 100);
  const model::Outcome outcome = model::compare(testbed(), [&](size_t choices) { return in.u8() % choices; }, steps);
  if (!outcome.disagreement.empty()) std::fprintf(stderr, "%s\n", outcome.disagreement.c_str());
  expect(outcome.disagreement.empty());
}

}  // namespace ng

// Before libFuzzer starts a thread. A merge runs the inputs in child processes, which need namespaces of their own.
extern "C" __attribute__((visibility("default"))) int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument == "-merge=1" || argument == "-set_cover_merge=1") return 0;
  }
  ng::testbed();
  return 0;
}
