#include <gtest/gtest.h>

#include "common/cursor.h"
#include "formats/policy_file.h"
#include "proxy/http/codec.h"
#include "proxy/request_filter.h"

namespace ng {
namespace {

enum FrameType : uint8_t { kDataFrame = 0, kHeadersFrame = 1, kSettingsFrame = 4, kPingFrame = 6 };
constexpr uint8_t kEndStream = 1;
constexpr uint8_t kEndHeaders = 4;

std::string frame(FrameType type, uint8_t flags, uint32_t stream, const std::string& payload) {
  std::string bytes;
  put_number(bytes, payload.size(), 3);
  put_number(bytes, type, 1);
  put_number(bytes, flags, 1);
  put_number(bytes, stream, 4);
  return bytes + payload;
}

std::string literals(const Fields& fields) {
  std::string block;
  for (const auto& [name, value] : fields) {
    block.append({'\0', static_cast<char>(name.size())}).append(name);
    block.append(1, static_cast<char>(value.size())).append(value);
  }
  return block;
}

std::string post(const Fields& fields, const std::string& path = "/", const std::string& method = "POST") {
  return literals({{":method", method}, {":scheme", "https"}, {":authority", "a.test"}, {":path", path}}) +
         literals(fields);
}

std::shared_ptr<Stream> received(const std::string& block, const std::string& body = "") {
  Buffer bytes("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(kSettingsFrame, 0, 0, "") +
               frame(kHeadersFrame, kEndHeaders, 1, block) + frame(kDataFrame, kEndStream, 1, body));
  const auto codec = make_http2(Peer::kClient);
  codec->read(bytes, Input::kOpen);
  return codec->accept();
}

TEST(Http2Request, HasItsCookiesJoinedAndItsFramingSetAside) {
  const auto stream =
      received(post({{"cookie", "a"}, {"content-length", "1"}, {"host", "A.test"}, {"cookie", "b"}}), "x");
  ASSERT_TRUE(stream->in.ended);
  EXPECT_EQ(stream->in.heads.at(0).fields, (Fields{{"cookie", "a; b"}}));
  EXPECT_EQ(stream->in.heads.at(0).length, 1);
  EXPECT_EQ(stream->in.body.view(), "x");
}

TEST(Http2Request, CannotSmuggleAnotherIntoHttp1) {
  for (const std::string& block : {
           post({{"host", "b.test"}}),
           post({{"x", "y\r\nHost: b.test"}}),
           post({{"x: y\r\nhost", "b.test"}}),
           post({{"transfer-encoding", "chunked"}}),
           post({{"content-length", "0"}}),
           post({{"content-length", "9"}}),
           post({}, "/ HTTP/1.1"),
           post({}, "/", "PUT /x"),
           post(Fields(bound::kHeadFields, {"x", "y"})),
       }) {
    const auto stream = received(block, "body");
    EXPECT_NE(stream->fault, Fault::kNone) << block;
    EXPECT_FALSE(stream->in.ended) << block;
  }
}

TEST(Http2Request, MayEndADownloadWithAnEmptyDataFrame) {
  const Matcher matcher(read_policy({.text = R"(rule = [{allow = ["a.test"], requests = ["GET /"]}])"}));
  const Verdict verdict = matcher.judge(*Name::parse("a.test"), {443});
  EXPECT_FALSE(
      judge_request(received(post({{"content-length", "0"}}, "/", "GET"))->in.heads.at(0), verdict, {}).refusal);
  EXPECT_TRUE(judge_request(received(post({}, "/", "GET"), "x")->in.heads.at(0), verdict, {}).refusal);
}

TEST(Http2Request, ThatEndsAfterItsResponseIsFollowedByAFrame) {
  for (const bool answered : {false, true}) {
    Buffer bytes("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(kSettingsFrame, 0, 0, "") +
                 frame(kHeadersFrame, kEndHeaders, 1, post({})));
    const auto codec = make_http2(Peer::kClient);
    codec->read(bytes, Input::kOpen);
    if (answered) codec->accept()->out.heads.push_back({.status = 200});
    codec->write(bytes);
    bytes = Buffer(frame(kDataFrame, kEndStream, 1, "x"));
    codec->read(bytes, Input::kOpen);
    codec->write(bytes);
    EXPECT_EQ(bytes.view(), answered ? frame(kPingFrame, 0, 0, std::string(8, '\0')) : "");
  }
}

struct Http2Exchange : testing::Test {
  size_t send_request() {
    stream = std::make_shared<Stream>();
    stream->out.heads.push_back(
        {.method = "GET", .authority = "a.test", .target = "/", .fields = {{"x-api-key", std::string(100, 'Z')}}});
    codec->open(stream);
    Buffer sent;
    codec->write(sent);
    return sent.size();
  }

  std::unique_ptr<Codec> codec = make_http2(Peer::kOrigin);
  std::shared_ptr<Stream> stream;
};

TEST_F(Http2Exchange, NeverPutsAFieldInTheCompressionTable) {
  send_request();
  EXPECT_GT(send_request(), 100);
}

TEST_F(Http2Exchange, NeverSendsARequestThatWasCancelledInTheQueue) {
  send_request();
  Buffer bytes(frame(kSettingsFrame, 0, 0, {0, 3, 0, 0, 0, 1}));  // one stream at a time
  codec->read(bytes, Input::kOpen);
  const auto first = stream;
  ASSERT_LT(send_request(), 100);
  first->cancel = stream->cancel = Fault::kCut;
  codec->write(bytes);
  EXPECT_LT(bytes.size(), 100);
  EXPECT_TRUE(stream->closed);
}

TEST_F(Http2Exchange, RefusesAStatusBelow100) {
  send_request();
  Buffer bytes(frame(kSettingsFrame, 0, 0, "") +
               frame(kHeadersFrame, kEndHeaders | kEndStream, 1, literals({{":status", "099"}})));
  codec->read(bytes, Input::kOpen);
  EXPECT_EQ(stream->fault, Fault::kMalformed);
  EXPECT_TRUE(stream->in.heads.empty());
}

TEST_F(Http2Exchange, InvitesNoMoreThanTheOtherSideHasRoomFor) {
  send_request();
  const auto invited = [&] {
    Buffer bytes;
    codec->write(bytes);
    Cursor last(bytes.view().substr(bytes.size() - std::min<size_t>(bytes.size(), 4)));
    return last.number(4);
  };
  EXPECT_EQ(invited(), 0);
  stream->room = 1 << 20;
  stream->in.body << "held";
  EXPECT_EQ(invited(), (1 << 20) - 65535 - 4);
  EXPECT_EQ(invited(), 0);
}

TEST_F(Http2Exchange, PassesAPingOnWithoutItsPayloadAndAnswersItAfterTheOtherPeer) {
  send_request();
  const auto client = make_http2(Peer::kClient);
  const auto talk = [](Codec& to, const std::string& said, Codec& other) {
    Buffer bytes(said);
    to.read(bytes, Input::kOpen);
    to.write(bytes);
    EXPECT_EQ(bytes.view().find("contents"), std::string::npos);
    Signals signals = to.take_signals();
    signals.window = 0;
    other.mirror(signals);
    bytes.clear();
    other.write(bytes);
    return std::string(bytes.view());
  };
  const std::string settings = frame(kSettingsFrame, 0, 0, "");
  const std::string asked =
      talk(*client, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + frame(kPingFrame, 0, 0, "contents"), *codec);
  const std::string ours("\1\0\0\0\0\0\0\0", 8);
  EXPECT_EQ(asked, frame(kPingFrame, 0, 0, ours));
  EXPECT_EQ(talk(*codec, settings + frame(kPingFrame, 1, 0, ours), *client), frame(kPingFrame, 1, 0, "contents"));
}

TEST(Http2Origin, ThatDoesNotReadIsNotQueuedRequestsWithoutEnd) {
  const auto codec = make_http2(Peer::kOrigin);
  Buffer unread(std::string(bound::kProxyStepBytes, 'x'));
  uint32_t opened = 0;
  for (uint32_t i = 0; i < 2 * bound::kStreams; ++i) {
    const auto stream = std::make_shared<Stream>();
    stream->out.heads.push_back({.method = "GET", .authority = "a.test", .target = "/"});
    opened += codec->open(stream) ? 1 : 0;
    stream->cancel = Fault::kCut;
    codec->write(unread);
  }
  EXPECT_EQ(opened, bound::kStreams);
}

}  // namespace
}  // namespace ng
