#include <gtest/gtest.h>
#include <sys/wait.h>

#include <random>

#include "common/error.h"
#include "tests/unit/model/comparison.h"

namespace ng::model {
namespace {

constexpr int kCannotRun = 77;

unsigned long from_environment(const char* name, unsigned long usual) {
  const char* text = std::getenv(name);
  return text ? std::stoul(text) : usual;
}

void compare_seeds(Testbed& testbed) {
  const unsigned long first = from_environment("NAMEGATE_FIRST_SEED", 0);
  const unsigned long seeds = from_environment("NAMEGATE_SEEDS", 150);
  std::map<std::string, size_t> seen;
  for (unsigned long seed = first; seed < first + seeds; ++seed) {
    std::mt19937 random(seed);
    const naive::Pick pick = [&](size_t choices) { return random() % choices; };
    const Outcome outcome = seed % 5 == 4 ? compare_behind_proxy(testbed, pick, 50) : compare(testbed, pick, 50);
    ASSERT_TRUE(outcome.disagreement.empty()) << "seed " << seed << ":\n" << outcome.disagreement;
    for (const auto& [what, count] : outcome.seen) seen[what] += count;
  }
  for (const auto& [what, count] : seen) fmt::print("{:9} {}\n", count, what);
  EXPECT_EQ(seen.size(), 26) << "some kind of result never came up";
}

TEST(Model, TheGateAndExplainAgreeWithItOnRandomScenarios) {
  std::fflush(stdout);
  const pid_t child = fork();  // the testbed takes its process over
  if (child == 0) {
    if (const pid_t probe = fork(); probe == 0) _exit(unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 ? 0 : 1);
    if (int status = 0; wait(&status) < 0 || status != 0) _exit(kCannotRun);
    EXPECT_NO_THROW({
      Testbed testbed;
      compare_seeds(testbed);
    });
    std::fflush(stdout);
    _exit(HasFailure() ? 1 : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WEXITSTATUS(status) == kCannotRun) GTEST_SKIP() << "needs user namespaces";
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace ng::model
