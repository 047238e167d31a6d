// The DNS messages that a sandbox sends and receives: RFC 1035 section 4, RFC 6891 (EDNS), RFC 8914 (errors).

#include "resolver/message.h"

#include "common/limits.h"
#include "common/text.h"
#include "resolver/dns_wire.h"

namespace ng {
namespace {

constexpr uint16_t kResponseFlag = 0x8000;
constexpr uint16_t kOpcodeMask = 0x7800;
constexpr uint16_t kRecursionAvailable = 0x0080;
constexpr uint16_t kCheckingDisabled = 0x0010;
constexpr uint16_t kDnssecOk = 0x8000;
constexpr uint16_t kTypeOpt = 41;
constexpr uint16_t kOptionExtendedError = 15;
constexpr size_t kPointer = 0xc000;
constexpr uint16_t kLargestUdpReply = 4096;

// The first name of a message has nothing to point back to, so a compression pointer is an error here.
bool read_question(Cursor& in, Query& query) {
  const std::string_view start = in.rest();
  const bool plain = skip_name(in);
  const size_t name_size = start.size() - in.rest().size();
  query.type = in.u16();
  const uint16_t record_class = in.u16();
  if (!in.ok() || !plain || name_size > 255) return false;
  query.question = start.substr(0, name_size + 4);
  query.name = Name::from_labels(start.substr(0, name_size));
  if (record_class != kClassIn) query.type = 0;
  query.record = record_type(query.type);
  for (const Family family : kFamilies) {
    if (query.type == type_of(family)) query.family = family;
  }
  return true;
}

// Any record but OPT is an error.
Rcode read_record(Cursor& in, Query& query) {
  const bool of_root = in.rest().starts_with('\0');
  skip_name(in);
  const uint16_t type = in.u16();
  const uint16_t udp_size = in.u16();
  in.u8();
  const uint8_t version = in.u8();
  const uint16_t flags = in.u16();
  Cursor options(in.counted(2));
  if (type != kTypeOpt) return Rcode::kFormErr;
  query.edns = true;
  query.udp_size = std::clamp<uint16_t>(udp_size, 512, kLargestUdpReply);
  query.dnssec_ok = (flags & kDnssecOk) != 0;
  if (version != 0) return Rcode::kBadVers;
  while (!options.empty()) {
    options.u16();
    options.counted(2);
  }
  return of_root && options.ok() ? Rcode::kNoError : Rcode::kFormErr;
}

uint16_t extended_error(const Reply& reply) {
  constexpr uint16_t kOther = 0;
  constexpr uint16_t kBlocked = 15;
  constexpr uint16_t kNoReachableAuthority = 22;
  if (reply.reason == Reason::kUpstreamFailed) return kNoReachableAuthority;
  return reply.rcode == Rcode::kServFail || reply.reason == Reason::kNoRoute ? kOther : kBlocked;
}

}  // namespace

std::string Query::printable_name() const {
  if (name) return name->text();
  std::string text;
  Cursor in(question);
  for (std::string_view label = in.counted(1); !label.empty(); label = in.counted(1)) {
    if (!text.empty()) text += '.';
    for (const char c : label) text += c == '.' ? "\\x2e" : printable({&c, 1});
  }
  return text.empty() ? "." : text.size() > 256 ? text.substr(0, 256) + "..." : text;
}

std::optional<Address> reversed_address(const Name& name) {
  const bool v6 = name.text().ends_with(".ip6.arpa");
  const auto labels = split(name.text(), '.');
  const size_t count = v6 ? 32 : 4;
  if (labels.size() != count + 2 || (!v6 && !name.text().ends_with(".in-addr.arpa"))) return std::nullopt;
  std::string text;
  for (size_t left = count; left-- > 0;) {
    text += labels[left];
    if (left > 0 && (!v6 || left % 4 == 0)) text += v6 ? ':' : '.';
  }
  return Address::parse(text);
}

std::optional<Query> parse_query(std::string_view bytes) {
  Cursor in(bytes);
  Query query{.id = in.u16(), .flags = in.u16()};
  const uint16_t questions = in.u16();
  const uint16_t answers = in.u16();
  const int other_records = answers + in.u16();
  const uint16_t additional = in.u16();
  if (!in.ok() || (query.flags & kResponseFlag) != 0) return std::nullopt;

  // Even a faulty query is read to its end. An error without OPT would say that we lack EDNS (RFC 6891 section 7).
  const bool one_question = questions == 1 && read_question(in, query);
  if (questions > 1) skip_questions(in, questions);
  for (int i = 0; i < other_records + additional && in.ok(); ++i) query.fault = read_record(in, query);
  const bool sound = one_question && other_records == 0 && in.ok() && in.empty();
  if (additional > 1 || (!sound && query.fault == Rcode::kNoError)) query.fault = Rcode::kFormErr;
  if ((query.flags & kOpcodeMask) != 0) query.fault = Rcode::kNotImp;
  return query;
}

void write_reply(const Query& query, const Reply& reply, uint32_t ttl, size_t size, std::string& out) {
  const bool explained = query.edns && reply.reason != Reason::kAllowed;
  const std::string_view why = explained ? meaning(reply.reason) : "";
  constexpr std::string_view kWho = "namegate: ";
  const size_t options_size = explained ? 6 + kWho.size() + why.size() : 0;
  const size_t end = size - (query.edns ? 11 + options_size : 0);
  const auto rcode = static_cast<unsigned>(reply.rcode);

  out.assign(kHeaderSize, '\0');
  out += query.question;
  size_t owner = kHeaderSize;
  size_t count = 0;
  bool truncated = false;
  const auto put = [&](uint16_t type, std::string_view data) {
    truncated |= out.size() + kRecordOverhead + data.size() > end;
    if (truncated) return;
    for (const size_t field : {kPointer | owner, size_t{type}, size_t{kClassIn}}) put_number(out, field, 2);
    put_number(out, ttl, 4);
    put_number(out, data.size(), 2);
    out += data;
    ++count;
  };
  if (!reply.canonical.empty()) {
    put(kTypeCname, reply.canonical.labels());
    owner += query.question.size() + kRecordOverhead;
  }
  for (const Address& address : reply.addresses) put(query.type, address.bytes());
  for (const std::string& data : reply.records) put(query.type, data);

  std::string header;
  put_header(header, query.id,
             kResponseFlag | kRecursionAvailable | (rcode & 15U) | (truncated ? kTruncatedFlag : 0U) |
                 (query.flags & (kOpcodeMask | kRecursionDesired | kCheckingDisabled)),
             query.question.empty() ? 0 : 1, count, query.edns ? 1 : 0);
  header.copy(out.data(), kHeaderSize);
  if (!query.edns) return;
  out += '\0';
  put_number(out, kTypeOpt, 2);
  put_number(out, bound::kUdpQueryBytes, 2);
  put_number(out, (rcode >> 4U << 24U) | (query.dnssec_ok ? kDnssecOk : 0U), 4);
  put_number(out, options_size, 2);
  if (!explained) return;
  put_number(out, kOptionExtendedError, 2);
  put_number(out, options_size - 4, 2);
  put_number(out, extended_error(reply), 2);
  out.append(kWho).append(why);
}

}  // namespace ng
