#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "policies/matcher.h"
#include "resolver/message.h"

namespace ng {

struct Question {
  Name name;
  Family family = Family::kV4;

  bool operator==(const Question&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Question& question) {
    return Hash::combine(std::move(hash), question.name, question.family);
  }
};

// What upstream said about a question, over one reply or several.
struct Answer {
  enum class Status : uint8_t {
    kFailed,
    kUnfinished,  // the chain goes on: ask for the last alias
    kNoSuchName,
    kComplete,  // perhaps with no address
  };
  Status status = Status::kFailed;
  std::vector<Name> aliases;       // the CNAME targets, in order
  std::vector<Address> addresses;  // those at the end of the chain, each once
  seconds ttl = seconds::max();    // the least along the way
  std::string failure;             // in words
};

// Carries `so_far` on with an upstream reply. Records off the chain, and outside the answer section, are ignored.
Answer read_answer(std::string_view reply, const Question& question, Answer so_far = {});

// What a sandbox may have of an answer.
struct Vetted {
  Reply reply;
  SmallVector<Reach> reach;  // what to pin, for each of the reply's addresses
  seconds ttl{};
  std::optional<Event> block;  // the reason, if anything was withheld
};
Vetted vet(const Question& question, const Answer& answer, const Matcher& matcher, const Host& host);

}  // namespace ng
