#include <fmt/format.h>
#include <gmock/gmock.h>
#include <zlib.h>

#include <random>

#include "tests/unit/proxy/secret_host.h"

namespace ng {
namespace {

// zlib's own compressor, piece by piece.
class Packer {
 public:
  static constexpr int kGzip = 31;
  explicit Packer(int format = kGzip, int level = 6) { deflateInit2(&stream_, level, Z_DEFLATED, format, 8, 0); }
  ~Packer() { deflateEnd(&stream_); }

  std::string add(std::string text, int flush = Z_FINISH) {
    std::string bytes(deflateBound(&stream_, text.size()) + (128 << 10), '\0');
    stream_.next_in = reinterpret_cast<Bytef*>(text.data());
    stream_.avail_in = text.size();
    stream_.next_out = reinterpret_cast<Bytef*>(bytes.data());
    stream_.avail_out = bytes.size();
    deflate(&stream_, flush);
    return bytes.substr(0, bytes.size() - stream_.avail_out);
  }

 private:
  z_stream stream_{};
};

struct Compressed : testing::Test, SecretHosts {
  // All that the bytes decode to, with a last `$` if they are whole and their checksums are right.
  static std::string unpacked(std::string bytes, int format = Packer::kGzip) {
    z_stream stream{};
    inflateInit2(&stream, format);
    std::string text(8 << 20, '\0');
    stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
    stream.avail_in = bytes.size();
    stream.next_out = reinterpret_cast<Bytef*>(text.data());
    stream.avail_out = text.size();
    int result = Z_OK;
    while ((result = inflate(&stream, Z_SYNC_FLUSH)) == Z_STREAM_END && stream.avail_in > 0) inflateReset(&stream);
    inflateEnd(&stream);
    return text.substr(0, text.size() - stream.avail_out) + (result == Z_STREAM_END ? "$" : "");
  }
  static std::string noise(size_t size, unsigned seed = 1) {
    std::minstd_rand random(seed);
    std::string text(size, ' ');
    for (char& c : text) c = static_cast<char>('j' + (random() % 16));
    return text;
  }
  static Head coded(std::optional<uint64_t> length, bool stored = false) {
    return {.status = 200,
            .fields = {{"Content-Encoding", "gzip"}, {stored ? "Last-Modified" : "Date", "x"}},
            .length = length};
  }
  static Head part(size_t first, size_t size, size_t total) {
    Head head = coded(size, true);
    head.status = 206;
    head.fields.push_back({"Content-Range", fmt::format("bytes {}-{}/{}", first, first + size - 1, total)});
    return head;
  }
  static Head past_end(size_t total) {
    return {.status = 416, .fields = {{"Content-Range", fmt::format("bytes */{}", total)}}, .length = 9};
  }
  static bool shows_length(const Call& call) {
    const Head& head = call.out.heads.at(0);
    return head.status != 200 || head.length || find_field(head.fields, "content-range");
  }
  // One member of one block, in the fixed code.
  static std::string one_block(const std::string& text) {
    std::string bytes;
    size_t count = 0;
    const auto put = [&](unsigned code, int bits) {
      for (; bits > 0; ++count) {
        if (count % 8 == 0) bytes += '\0';
        bytes.back() = static_cast<char>(bytes.back() | (((code >> --bits) & 1U) << (count % 8)));
      }
    };
    put(0b110, 3);
    for (const char c : text) put(0x30 + c, 8);
    put(0, 7);
    return bytes;
  }

  const Head get{.method = "GET", .target = "/"};
  const Head ranged{.method = "GET", .target = "/", .fields = {{"Range", "bytes=0-"}, {"Accept-Encoding", "gzip"}}};
  const std::string mask = std::string(kStandIn).substr(0, strlen(kReal));
};

TEST_F(Compressed, ABodyWithNoSecretArrivesAsItCameWithItsLength) {
  const std::string text = noise(100'000);
  for (const std::string& bytes :
       {Packer().add(text), Packer(15).add(text), Packer(-15).add(text), Packer(Packer::kGzip, 0).add(text),
        Packer().add("") + Packer().add(text) + Packer().add("x"), Packer().add(text) + std::string(999, '\0')}) {
    for (const std::optional<uint64_t> length : {std::optional<uint64_t>(), std::optional<uint64_t>(bytes.size())}) {
      Call call(*this, get);
      EXPECT_TRUE(call.respond(coded(length), bytes, length ? 50'000 : 777) == bytes) << call.flaw;
      EXPECT_EQ(call.out.heads.at(0).length, length);
      EXPECT_EQ(call.out.heads.at(0).fields, coded(length).fields);
      EXPECT_LE(call.largest_step, bound::kProxyStepBytes + 1024);
    }
  }
  EXPECT_THAT(notes, testing::IsEmpty());
  EXPECT_EQ(held[0].lent_bytes(), 0);
}

TEST_F(Compressed, ALargeFileStreamsInLittleMemory) {
  const std::string bytes = Packer().add(noise(2'200'000));
  Call call(*this, get);
  call.begin(coded(bytes.size(), true));
  EXPECT_EQ(call.out.heads.at(0).length, bytes.size());
  call.feed(bytes);
  call.end();
  EXPECT_TRUE(call.out.body.view() == bytes);
  EXPECT_LT(call.most_memory, 150 << 10);
}

TEST_F(Compressed, ASecretIsMaskedWhereverItsBlocksAreCut) {
  const std::string before = noise(1500);
  const std::string text = before + kReal + " and again " + kReal + " ";
  for (const int format : {Packer::kGzip, 15, -15}) {
    for (const int flush : {Z_BLOCK, Z_SYNC_FLUSH, Z_FINISH}) {
      if (flush == Z_FINISH && format < 0) continue;
      for (size_t cut = before.size() - 3; cut < before.size() + 12; ++cut) {
        Packer first(format);
        Packer second(format);
        std::string bytes = first.add(text.substr(0, cut - 900), Z_BLOCK);  // which ends at any bit
        bytes += first.add(text.substr(cut - 900, 900), flush);
        bytes += (flush == Z_FINISH ? second : first).add(text.substr(cut));
        Call call(*this, get);
        const std::string got = unpacked(call.respond(coded(std::nullopt), bytes, 1 + (cut % 2 * 999)), format);
        const size_t from = before.size() + Search::kAnchor - 1;
        ASSERT_EQ(got.substr(0, before.size()), before);
        ASSERT_THAT(got.substr(from),
                    testing::MatchesRegex(mask.substr(3) + " and again ..." + mask.substr(3) + " \\$"))
            << format << " " << cut;
      }
    }
  }
}

TEST_F(Compressed, WhatIsShownOfAnEchoDoesNotDependOnHowWellAGuessMatchesIt) {
  for (const size_t padding : {0, 150'000}) {
    std::set<std::string> shown;
    for (const std::string guess : {"TheRealValue/012", "0Ra/ele1hul2eTaV"}) {
      const std::string bytes = Packer().add(noise(padding) + guess + " " + kReal + noise(padding, 2));
      Call call(*this, get);
      std::string got = call.respond(coded(bytes.size()), bytes, SIZE_MAX);
      EXPECT_TRUE(unpacked(got) == noise(padding) + guess + " " + mask + noise(padding, 2) + "$");
      EXPECT_EQ(call.out.heads.at(0).length, std::nullopt);
      got.resize(got.size() - 8);  // the checksum
      shown.insert(got.erase(got.find(guess), guess.size()));
    }
    EXPECT_EQ(shown.size(), 1);
  }
}

TEST_F(Compressed, AHeadWithNoBodyHasALengthOnlyForALargeFile) {
  for (const uint64_t length : {bound::kHeldFileBytes, bound::kHeldFileBytes + 1}) {
    for (const bool stored : {false, true}) {
      Call call(*this, {.method = "HEAD", .target = "/"});
      call.begin(coded(length, stored));
      EXPECT_EQ(shows_length(call), stored && length > bound::kHeldFileBytes);
    }
  }
  EXPECT_THAT(notes, testing::Contains(testing::HasSubstr("length was left out")));
  for (const Head& first : {part(0, 1, 99), past_end(99)}) {
    Call call(*this, {.method = "HEAD", .target = "/", .fields = ranged.fields});
    call.begin(first);
    call.begin(coded(99, true));
    EXPECT_FALSE(shows_length(call));
  }
  for (Head head : {coded(99, true), Head{.length = 99}}) {
    Call call(*this, ranged);
    head.status = 304;
    call.begin(head);
    EXPECT_EQ(call.out.heads.at(0).length, std::nullopt);
  }
}

TEST_F(Compressed, NoRangeTellsTheLengthOfAnEcho) {
  const std::string bytes = Packer().add(noise(999) + kReal);
  const size_t size = bytes.size();
  for (const Head& first : {part(0, 1, size), part(0, size, size), past_end(size)}) {
    Call call(*this, ranged);
    call.begin(first);
    EXPECT_EQ(unpacked(call.respond(coded(size, true), bytes, 50)), noise(999) + mask + "$");
    EXPECT_FALSE(shows_length(call));

    Call post(*this, {.method = "POST", .target = "/", .fields = ranged.fields});
    post.respond(first, bytes);
    EXPECT_TRUE(first.status == 416 ? post.out.heads.at(0).fields.empty()
                                    : post.out.heads.empty() && !post.flaw.empty());
  }
}

TEST_F(Compressed, ARangePastTheEndOfABodyWithNoSecretIsStillRefused) {
  const std::string bytes = Packer().add("text");
  for (const Head& whole : {coded(bytes.size()), coded(bound::kHeldFileBytes + 1, true), Head{.status = 200}}) {
    Call call(*this, ranged);
    call.begin(past_end(99));
    EXPECT_EQ(call.respond(whole, bytes), "");
    EXPECT_EQ(call.out.heads.at(0).fields, past_end(99).fields);
    EXPECT_TRUE(call.out.heads.at(0).status == 416 && call.out.ended);
  }
}

TEST_F(Compressed, NeitherDelayNorPaddingMakesAnEchoAFile) {
  Call slow(*this, ranged);
  slow.begin(part(0, 1, 99));
  slow.begin(coded(99, true));
  slow.filter.stop_waiting();
  slow.take_head();
  EXPECT_FALSE(shows_length(slow));

  Call padded(*this, {.method = "GET", .target = "/", .has_body = true});
  const std::string bytes = Packer(Packer::kGzip, 0).add(noise(bound::kHeldFileBytes) + kReal);
  padded.respond(coded(bytes.size(), true), bytes);
  EXPECT_FALSE(shows_length(padded));
}

TEST_F(Compressed, NoBitOfABlockGoesBeforeAllOfItAndWhatFollowsIsSearched) {
  Packer packer;
  const std::string first = packer.add(noise(1000), Z_SYNC_FLUSH);
  std::string rest = packer.add(noise(1000, 2), Z_BLOCK);
  rest += packer.add(noise(100, 3) + kReal + noise(5000, 4));
  Call call(*this, get);
  call.respond(coded(bound::kHeldFileBytes + 1, true), first + rest, 1);
  EXPECT_EQ(call.out.body.view(), first);
  EXPECT_THAT(call.flaw, testing::HasSubstr("holds a secret"));
  EXPECT_FALSE(call.out.ended);
}

TEST_F(Compressed, BytesThatDecodeToNothingAreSearchedToo) {
  const std::string member = Packer().add("text");
  std::string named = member;
  named[3] = 8;  // FNAME
  named.insert(10, std::string(kReal) + '\0');
  for (const size_t piece : {1, 1000}) {
    const std::string got = Call(*this, get).respond(coded(std::nullopt), member + named, piece);
    EXPECT_EQ(unpacked(got), "texttext$");
    EXPECT_THAT(got, testing::Not(testing::HasSubstr("RealValue")));
    Call call(*this, get);
    EXPECT_EQ(call.respond(coded(std::nullopt), member + kReal, piece), member);
    EXPECT_NE(call.flaw, "");
  }
}

TEST_F(Compressed, EachFlushedEventGoesAtOnce) {
  for (const int flush : {Z_SYNC_FLUSH, Z_FULL_FLUSH, Z_PARTIAL_FLUSH}) {
    Packer packer;
    Call call(*this, get);
    call.begin(coded(std::nullopt));
    ASSERT_EQ(call.out.heads.size(), 1);
    std::string all;
    for (int i = 0; i < 40; ++i) {
      const std::string event = packer.add("data: " + noise(i * 7, i + 1) + "\n\n", flush);
      call.feed(event);
      ASSERT_EQ(call.out.body.view(), all += event) << flush << " " << i;
    }
  }
}

TEST_F(Compressed, ABombIsMaskedAStepAtATime) {
  const std::string padding(2 << 20, ' ');
  Call call(*this, get);
  EXPECT_TRUE(unpacked(call.respond(coded(std::nullopt), Packer().add(padding + kReal))) == padding + mask + "$");
  EXPECT_LE(call.largest_step, bound::kProxyStepBytes + 64);
}

TEST_F(Compressed, WithNoRoomToSpareOnlyAStoredFilesBlockGoesAhead) {
  held[0].lent_bytes() = bound::kSpareCompressedBytes;
  const std::string text = noise(300'000);
  const std::string bytes = one_block(text);
  Call stored(*this, get);
  EXPECT_TRUE(stored.respond(coded(bytes.size(), true), bytes) == bytes);
  EXPECT_FALSE(shows_length(stored));
  EXPECT_LT(stored.most_memory, 256 << 10);

  Call with_secret(*this, get);
  const std::string shown = unpacked(with_secret.respond(coded(std::nullopt, true), one_block(text + kReal), 101), -15);
  EXPECT_TRUE(shown.size() > 100'000 && text.starts_with(shown) && !with_secret.flaw.empty());

  Call made(*this, get);
  const std::string rewritten = made.respond(coded(bytes.size()), bytes);
  EXPECT_TRUE(rewritten != bytes && unpacked(rewritten, -15) == text + "$");
  EXPECT_EQ(made.out.heads.at(0).length, std::nullopt);
  EXPECT_THAT(notes.back(), testing::HasSubstr("too large"));
}

TEST_F(Compressed, ARangeIsCutFromTheWholeBody) {
  const std::string bytes = Packer().add(noise(200'000));
  for (const auto& [first, size] : {std::pair<size_t, size_t>{0, 10}, {70'000, 5}, {9, bytes.size() - 9}}) {
    const Head answer = part(first, size, bytes.size());
    for (const bool same_file : {true, false}) {
      Call call(*this, ranged);
      call.begin(answer);
      ASSERT_EQ(call.filter.next(), ResponseFilter::Next::kAskAgain);
      Head whole = coded(bytes.size(), true);
      if (!same_file) whole.fields[1].value = "later";
      EXPECT_TRUE(call.respond(whole, bytes) == (same_file ? bytes.substr(first, size) : bytes));
      EXPECT_EQ(call.out.heads.at(0).status, same_file ? 206 : 200);
      EXPECT_TRUE(call.out.ended);
    }
    Call stubborn(*this, ranged);
    stubborn.begin(answer);
    stubborn.begin(answer);
    EXPECT_NE(stubborn.flaw, "");
  }
}

TEST_F(Compressed, WhatCannotBeSearchedIsRefused) {
  for (const Fields& fields : std::vector<Fields>{{{"content-encoding", "br"}},
                                                  {{"content-encoding", "gzip, gzip"}},
                                                  {{"content-encoding", "gzip"}, {"content-encoding", "gzip"}},
                                                  {{"grpc-encoding", "gzip"}},
                                                  {{"Sec-WebSocket-Extensions", "permessage-deflate"}}}) {
    Head head{.status = 200, .fields = fields, .has_body = true};
    EXPECT_EQ(ResponseFilter().head(head), "");
    EXPECT_NE(Call(*this, get).filter.head(head), "") << fields[0].value;
  }
  const std::string bytes = Packer().add(noise(999));
  for (const std::string& broken : {bytes.substr(0, bytes.size() - 1), bytes.substr(0, bytes.size() - 1) + "x"}) {
    Call call(*this, get);
    EXPECT_EQ(call.respond(coded(broken.size()), broken), "");
    EXPECT_TRUE(!call.flaw.empty() && call.out.heads.empty());
  }
}

TEST_F(Compressed, TheOriginIsOfferedWhatTheClientOfferedIfItCanBeSearched) {
  const auto offered = [&](Fields fields) {
    return Call(*this, {.target = "/", .fields = std::move(fields)}).request.fields;
  };
  for (const Fields& fields :
       std::vector<Fields>{{}, {{"accept-encoding", "deflate,GZIP;q=0.5"}, {"Range", "bytes=1-"}}}) {
    EXPECT_EQ(offered(fields), fields);
  }
  EXPECT_EQ(offered({{"Accept-Encoding", "br, gzip;q=0, zstd, deflate, *"}, {"Sec-WebSocket-Extensions", "x"}}),
            (Fields{{"Accept-Encoding", "gzip;q=0, deflate"}}));
  EXPECT_EQ(offered({{"Accept-Encoding", "br"}}), (Fields{{"Accept-Encoding", "identity"}}));
}

}  // namespace
}  // namespace ng
