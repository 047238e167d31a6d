#include "resolver/reply_tap.h"

#include <gtest/gtest.h>

#include "common/cursor.h"
#include "resolver/upstream_message.h"

namespace ng {
namespace {

// With one answer, whose bytes are the marker.
std::string tapped_reply(uint16_t id, std::string_view name, std::string_view marker) {
  std::string reply = write_query(id, *Name::parse(name), Family::kV4);
  reply[7] = 1;
  return reply += marker;
}

TEST(ReplyTap, GivesBackTheReplyWithThatIdAndQuestion) {
  ReplyTap tap;
  const std::vector<std::string> replies{tapped_reply(1, "b.test", "other name"), tapped_reply(2, "a.test", "other id"),
                                         tapped_reply(1, "a.test", "real")};
  for (std::string datagram : replies) {
    ASSERT_TRUE(tap.pass_datagram(datagram));
    EXPECT_EQ(datagram[7], 0);
  }
  EXPECT_EQ(tap.original(tapped_reply(1, "a.test", "")), replies[2]);
  EXPECT_EQ(tap.original(tapped_reply(3, "a.test", "")), "");
}

TEST(ReplyTap, EverySplitOfAStreamGivesTheSameReplies) {
  const std::vector<std::string> replies{tapped_reply(1, "a.test", "one"), "", tapped_reply(2, "a.test", "two")};
  std::string sent;
  std::string blanked;
  for (std::string reply : replies) {
    for (std::string* stream : {&sent, &blanked}) put_number(*stream, reply.size(), 2);
    sent += reply;
    ReplyTap().pass_datagram(reply);
    blanked += reply;
  }
  for (size_t split = 0; split < sent.size(); ++split) {
    ReplyTap tap;
    std::string stream = sent;
    tap.pass_stream(std::span(stream).first(split));
    tap.pass_stream(std::span(stream).subspan(split));
    EXPECT_EQ(stream, blanked) << split;
    EXPECT_EQ(tap.original(replies[0]), replies[0]) << split;
    EXPECT_EQ(tap.original(replies[2]), replies[2]) << split;
  }
}

}  // namespace
}  // namespace ng
