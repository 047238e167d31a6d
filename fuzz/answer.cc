// An upstream reply about a.test: what survives vetting is public, not denied, bounded, and was in the reply.

#include "resolver/answer.h"

#include "formats/policy_file.h"
#include "fuzz/fuzz.h"
#include "resolver/upstream_message.h"

namespace ng {

void fuzz(std::string_view input) {
  static const Matcher kMatcher(read_policy({.text = "deny = ['bad.test', '9.9.9.9']\n[[rule]]\nallow = ['a.test', "
                                                     "'cdn.test']\nrecords = ['SRV', 'TXT', 'MX']"}));
  static const Host kHost{.routed = {Prefix::parse("0.0.0.0/0"), Prefix::parse("::/0")}};
  for (const Family family : kFamilies) {
    const Question question{*Name::parse("a.test"), family};
    const Answer answer = read_answer(input, question);
    const Vetted vetted = vet(question, answer, kMatcher, kHost);
    expect(answer.aliases.size() <= bound::kCnameHops && answer.addresses.size() <= bound::kAnswerAddresses);
    expect(vetted.ttl >= 0s && vetted.ttl <= 300s && vetted.reach.size() == vetted.reply.addresses.size());
    for (const Address& address : vetted.reply.addresses) {
      expect(vetted.reply.rcode == Rcode::kNoError && address.family() == family);
      expect(classify(address) == AddressClass::kPublic && address.text() != "9.9.9.9");
      expect(input.find(address.bytes()) != std::string_view::npos);
      expect(std::ranges::count(answer.aliases, "bad.test", &Name::text) == 0);
    }
    expect(vetted.reply.canonical.empty() || kMatcher.judge(vetted.reply.canonical).allowed());
  }
  // Other records are bounded, and read back as they were written.
  for (const RecordType type : {RecordType::kSrv, RecordType::kTxt, RecordType::kMx}) {
    const Question question{.name = *Name::parse("a.test"), .record = type};
    const Reply reply = vet(question, read_answer(input, question), kMatcher, kHost).reply;
    std::string out;
    write_reply(*parse_query(write_query(1, question.name, question.type())), reply, 60, UINT16_MAX, out);
    expect(reply.addresses.empty() && out.size() < bound::kAnswerRecordBytes + 512);
    expect(read_answer(out, question).records == reply.records);
  }
}

}  // namespace ng
