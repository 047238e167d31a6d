#pragma once

#include "tests/unit/core/naive.h"
#include "tests/unit/model/testbed.h"

namespace ng::model {

struct Outcome {
  std::string disagreement;            // with the steps that led there; empty if there was none
  std::map<std::string, size_t> seen;  // how often each kind of result was confirmed
};

template <typename Scenario>
Outcome play(Testbed& testbed, const naive::Pick& pick, size_t steps) {
  Outcome outcome;
  {
    Scenario scenario(testbed, pick, outcome);
    try {
      for (size_t i = 0; i < steps; ++i) scenario.step();
      scenario.finish();
    } catch (const Disagreement& disagreement) {
      outcome.disagreement = scenario.story() + "BUT " + disagreement.what();
    }
  }
  testbed.forget();
  return outcome;
}

// Plays one scenario to a real Gate, to the model and to `explain`: policies, lookups of names that share addresses,
// updates, grants, the passing of time, and flows whose first bytes come whole, in pieces, late or never.
Outcome compare(Testbed& testbed, const naive::Pick& pick, size_t steps);
// The same policies behind an upstream proxy, which may inspect TLS, with flows to invented addresses and to real ones.
Outcome compare_behind_proxy(Testbed& testbed, const naive::Pick& pick, size_t steps);

}  // namespace ng::model
