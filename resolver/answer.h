#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "policies/matcher.h"
#include "resolver/dns_wire.h"
#include "resolver/message.h"

namespace ng {

struct Question {
  Name name;
  Family family = Family::kV4;
  std::optional<RecordType> record;  // in place of addresses

  uint16_t type() const { return record ? static_cast<uint16_t>(*record) : type_of(family); }
  Verdict judged_by(const Matcher& matcher) const {
    return record ? matcher.judge(name, *record) : matcher.judge(name);
  }
  bool operator==(const Question&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Question& question) {
    return Hash::combine(std::move(hash), question.name, question.type());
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
  std::vector<Name> aliases;         // the CNAME targets, in order
  std::vector<Address> addresses;    // those at the end of the chain, each once
  std::vector<std::string> records;  // or the data of its other records, with no name compressed
  seconds ttl = seconds::max();      // the least along the way
  std::string failure;               // in words
  bool from_hosts = false;
  bool invented = false;
  Name first_on_line;  // in /etc/hosts, if the name is an alias there
};

// Carries `so_far` on with an upstream reply. Records off the chain, and outside the answer section, are ignored.
Answer read_answer(std::string_view reply, const Question& question, Answer so_far = {});

// What a sandbox may have of an answer.
struct Vetted {
  Reply reply;
  SmallVector<Reach> reach;            // what to pin, for each of the reply's addresses
  SmallVector<Reach> canonical_reach;  // the same for its canonical name, which a client may connect by
  size_t hops = 0;                     // of the answer's aliases, up to that name
  seconds ttl{};
  std::optional<Event> block;  // the reason, if anything was withheld
};
Vetted vet(const Question& question, const Answer& answer, const Matcher& matcher, const Host& host);

}  // namespace ng
