#include <gmock/gmock.h>

#include "common/error.h"
#include "common/limits.h"
#include "formats/lock/entries.h"
#include "io/file.h"

namespace ng::readers_test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

struct Sample {
  std::string name;
  std::string text;

  Sample with(std::string_view from, std::string_view to) const {
    return {name, std::string(text).replace(text.find(from), from.size(), to)};
  }
  Sample cut_at(std::string_view mark) const { return {name, text.substr(0, text.rfind(mark))}; }
  LockFile read() const { return read_lock_file(text, name); }
};

// The fuzzer's seeds, whose first line is the file's name.
Sample sample(const std::string& seed) {
  const std::string bytes = read_file(NAMEGATE_SOURCE_DIR "/fuzz/corpus/lock_file/" + seed, bound::kLockBytes);
  return {bytes.substr(0, bytes.find('\n')), bytes.substr(bytes.find('\n') + 1)};
}

constexpr const char* kSeeds[] = {"npm3", "npm1",   "pnpm9",   "pnpm6",   "pnpm5",  "yarn1",  "yarn2", "bun",
                                  "uv",   "pylock", "poetry2", "poetry1", "cargo4", "cargo1", "go",    "requirements"};

// A line for each package, with the first byte of each digest; or the error.
std::string listing(const Sample& file) {
  try {
    const LockFile lock = file.read();
    std::string out = lock.ecosystem;
    for (const auto& [name, version, source, indexed, files] : lock.packages) {
      out += "\n" + name + "@" + version + (indexed ? " indexed" : "");
      out += source == LockedPackage::Source::kGit ? " git" : source == LockedPackage::Source::kUrl ? " url" : "";
      for (const auto& [url, digest] : files) out += " [" + url + "|" + digest.substr(0, digest.find(':') + 3) + "]";
    }
    return out;
  } catch (const Error& error) {
    return error.what();
  }
}

Sample npm_with(const std::string& fields) {
  return {"package-lock.json",
          R"({"lockfileVersion": 3, "packages": {"node_modules/a": {"version": "1.0.0", )" + fields + "}}}"};
}

std::string resolved(const std::string& url) { return listing(npm_with(R"("resolved": ")" + url + '"')); }

TEST(LockReaders, ReadNpm) {
  const std::string packages = R"(npm
@s/bee@2.0.0 [https://npm.test/@s/bee/-/bee-2.0.0.tgz|sha512:b1]
real@1.1.0 indexed [|sha512:b2]
inner@1.0.0
far@1.0.0 url [https://files.test/far.tgz|sha512:b3]
fork@3.0.0 git [ssh://git.test/o/fork.git|]
mine@1.0.0 [https://npm.test/mine/-/mine-1.0.0.tgz|])";
  EXPECT_EQ(listing(sample("npm3")), packages);
  EXPECT_EQ(listing(sample("npm3").with(": 3,", R"(: 2, "dependencies": {"old": {"version": "1.0.0"}},)")), packages);
  EXPECT_EQ(listing(sample("npm1")), R"(npm
alias@ indexed
@s/bee@2.0.0 indexed [https://npm.test/@s/bee/-/bee-2.0.0.tgz|sha1:a1]
inner@1.0.0 indexed
old@0.1.0 indexed [|]
far@ url [https://files.test/far.tgz|sha512:b3]
fork@ git [https://git.test/o/fork.git|])");
}

TEST(LockReaders, ReadPnpm) {
  EXPECT_EQ(listing(sample("pnpm9")), R"(npm
plugin@1.0.0 indexed [|sha512:a0]
@s/bee@2.0.0 indexed [https://npm.test/download/@s/bee/2.0.0/0a1b|sha512:b1]
7cat@3.0.0 indexed [|sha512:b2]
ant@1.0.0 indexed [|sha512:b3]
far@1.0.0 url [https://files.test/far.tgz|]
fork@3.0.0 git [https://git.test/o/fork.git|]
node@22.0.0 url [https://files.test/node.tar.gz|sha256:b4]
own@4.0.0 indexed [|sha512:b5])");
  EXPECT_EQ(listing(sample("pnpm9").with("  ant@", "  ant@1.0.0(7cat@3.0.0): {}\n  ant@")), listing(sample("pnpm9")));
  EXPECT_EQ(listing(sample("pnpm6")), R"(npm
far@1.0.0 url [https://files.test/far.tgz|]
@s/bee@2.0.0 indexed [|sha512:b1]
ant@1.0.0 indexed [|sha512:b3])");
  EXPECT_EQ(listing(sample("pnpm5")), "npm\n@s/bee@2.0.0 indexed [|sha512:b1]\na_nt@1.0.0 indexed [|sha512:b3]");
}

TEST(LockReaders, ReadYarn) {
  EXPECT_EQ(listing(sample("yarn1")), R"(npm
@s/bee@2.0.0 [https://npm.test/@s%2fbee/-/bee-2.0.0.tgz|sha512:b1]
real@1.1.0 indexed [|sha512:b2]
fork@3.0.0 git [ssh://git.test/o/fork.git|]
zebra@1.0.0 [https://npm.test/zebra/-/zebra-1.0.0.tgz|sha1:a3])");
  EXPECT_EQ(listing(sample("yarn2")), R"(npm
@s/bee@2.0.0 [https://npm.test/download/@s/bee/2.0.0/0a1b|]
real@1.1.0 [|]
far@1.0.0 url [https://files.test/far.tgz|]
fork@3.0.0 git [https://git.test/o/fork|]
zebra@1.0.0 [|])");
}

TEST(LockReaders, ReadBun) {
  EXPECT_EQ(listing(sample("bun")), R"(npm
@s/bee@2.0.0 [https://npm.test/@s/bee/-/bee-2.0.0.tgz|sha512:b1]
real@1.1.0 [|sha512:b2]
inner@1.0.0
far@ url [https://files.test/far.tgz|sha512:b3]
fork@ git [https://git.test/o/fork.git|])");
  EXPECT_THAT(listing({"a/bun.lockb", "\x01"}), HasSubstr("--save-text-lockfile"));
}

TEST(LockReaders, ReadRequirements) {
  EXPECT_EQ(listing(sample("requirements")), R"(pypi
Py_Ant@1.0 indexed [|sha256:a1] [|sha256:a2]
bee@2.0 indexed [|sha256:b1]
far@ url [https://files.test/far.whl|sha256:b3]
fork@ git [https://git.test/o/fork.git|]
egg@ git [ssh://git.test/o/egg.git|]
src@ url [https://files.test/src.tar.gz|sha256:b4])");
}

TEST(LockReaders, ReadUv) {
  EXPECT_EQ(listing(sample("uv")),
            "pypi\nbee@2.0 [https://py.test/f/bee-2.0.tar.gz|sha256:b1]"
            " [https://py.test/f/bee-2.0-py3-none-any.whl|sha256:b2] [https://py.test/f/bee-2.0-py2-none-any.whl|]\n"
            "fork@3.0 git [https://git.test/o/fork|]\n"
            "src@1.0 url [https://files.test/src.tar.gz|sha256:b4]");
}

TEST(LockReaders, ReadPylockInEachWayThatTomlWritesATable) {
  EXPECT_EQ(listing(sample("pylock")),
            "pypi\nbee@2.0 [https://py.test/f/bee-2.0.tar.gz|sha256:b1]"
            " [https://py.test/f/bee-2.0-py3-none-any.whl|sha256:b2]"
            " [https://py.test/f/bee-2.0-py2-none-any.whl|sha256:b3]\n"
            "fork@ git [https://git.test/o/fork|]\n"
            "named@1.0 indexed [|sha256:b5]\n"
            "src@ url [https://files.test/src.tar.gz|sha256:b4]");
}

TEST(LockReaders, ReadPoetry) {
  EXPECT_EQ(listing(sample("poetry2")), R"(pypi
bee@2.0 indexed [|sha256:b1] [|sha256:b2]
fork@3.0 git [ssh://git.test/o/fork.git|]
src@1.0 url [https://files.test/src.tar.gz|sha256:b4])");
  EXPECT_EQ(listing(sample("poetry1")), "pypi\nPy.Ant@1.0 indexed [|sha256:a1]");
}

TEST(LockReaders, ReadCargo) {
  EXPECT_EQ(listing(sample("cargo4")),
            "cargo\nfork@3.0.0 git [https://git.test/o/fork|]\nZebra@1.0.0+x indexed [|sha256:b1]");
  EXPECT_EQ(listing(sample("cargo1")), "cargo\nbee@2.0.0 indexed [|sha256:b1]");
}

TEST(LockReaders, ReadGoSum) {
  EXPECT_EQ(listing(sample("go")), "go\ngo.test/Bee@v1.0.0\ngo.test/Bee@v2.0.0+incompatible [|]");
  EXPECT_EQ(listing({"go.work.sum", ""}), "go");
}

TEST(LockReaders, NameAnNpmPackageAsItsUrlDoes) {
  EXPECT_THAT(resolved("https://npm.test/evil/-/evil-6.6.6.tgz"), StartsWith("npm\nevil@6.6.6 ["));
  EXPECT_THAT(resolved("https://npm.test/m/@s/a/-/@s/a-1.0.0-rc.1.tgz"), StartsWith("npm\n@s/a@1.0.0-rc.1 ["));
  EXPECT_THAT(resolved("https://npm.test/a/-/b-1.0.0.tgz"), StartsWith("npm\na@1.0.0 url ["));
  EXPECT_THAT(resolved("https://codeload.github.com/o/a/tar.gz/0a1b"), StartsWith("npm\na@1.0.0 url ["));
  EXPECT_EQ(resolved("https://github.com/o/a#0a1b"), "npm\na@1.0.0 git [https://github.com/o/a|]");
  EXPECT_EQ(resolved("github:o/a#0a1b"), "npm\na@1.0.0 git [https://github.com/o/a|]");
  EXPECT_THAT(resolved("ftp://files.test/a.tgz"), HasSubstr("unknown protocol ftp"));
}

TEST(LockReaders, KeepEachHashOfTheStrongestAlgorithm) {
  const std::string zeros = " sha256-" + std::string(43, 'A') + '=';
  const std::string ones = " sha256-" + std::string(42, '/') + "8=?option";
  const std::vector<LockedFile> both{{"", "sha256:" + std::string(64, '0')}, {"", "sha256:" + std::string(64, 'f')}};
  EXPECT_EQ(npm_with(R"("integrity": "md5-AAAA)" + zeros + ones + '"').read().packages.at(0).files, both);
  EXPECT_THAT(listing(npm_with(R"("integrity": ")" + zeros + zeros + zeros + zeros + ones + '"')),
              HasSubstr("more than 4 hashes"));
}

TEST(LockReaders, NeitherKeepNorShowALogin) {
  EXPECT_EQ(resolved("https://me:hunter2@files.test/a.tgz"), "npm\na@1.0.0 url [https://files.test/a.tgz|]");
  EXPECT_EQ(resolved("git+https://hunter2@git.test/a"), "npm\na@1.0.0 git [https://git.test/a|]");
  EXPECT_THAT(listing(sample("pnpm9").with("far@https://", "far@https://me:hunter2@")),
              AllOf(HasSubstr("far@https://files.test/far.tgz is needed"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(listing(sample("cargo4").with("\"fork\",", R"("\u001b[2J",)")), HasSubstr("\\x1b[2J is needed"));
}

TEST(LockReaders, TellAFormatByItsContent) {
  for (const char* seed : kSeeds) EXPECT_EQ(listing({"/dev/stdin", sample(seed).text}), listing(sample(seed))) << seed;
  EXPECT_THAT(listing({"package.json", "{}"}), StartsWith("package.json: this is no lock file"));
}

TEST(LockReaders, KnowTheNamesOfLockFiles) {
  for (const char* seed : kSeeds) EXPECT_TRUE(is_lock_file_name(sample(seed).name)) << seed;
  for (const char* name : {"package.json", "go.mod", "pylock", "yarn.lock.orig"}) EXPECT_FALSE(is_lock_file_name(name));
}

TEST(LockReaders, IgnoreHowAFileWasSaved) {
  for (const char* seed : kSeeds) {
    const Sample file = sample(seed);
    std::string crlf;
    std::string utf16 = "\xff\xfe";
    for (const char c : file.text) crlf += c == '\n' ? "\r\n" : std::string(1, c);
    for (const char c : crlf) utf16 += {c, '\0'};
    for (const std::string& text : {crlf, utf16, "\xef\xbb\xbf" + file.text, file.cut_at("\n").text}) {
      EXPECT_EQ(read_lock_file(text, file.name), file.read()) << seed;
    }
  }
}

TEST(LockReaders, RefuseAMergeMarkerOnAnyLine) {
  for (const char* seed : kSeeds) {
    const Sample file = sample(seed);
    int line = 1;
    for (size_t at = 0; at < file.text.size(); at = file.text.find('\n', at) + 1, ++line) {
      const std::string text = std::string(file.text).insert(at, "<<<<<<< HEAD\n=======\n>>>>>>> other\n");
      if (file.text.substr(at).starts_with("[[package]] lines")) continue;  // inside a string
      EXPECT_THAT(listing({file.name, text}),
                  StartsWith(fmt::format("{}:{}: this line is a merge marker", file.name, line)));
    }
  }
}

TEST(LockReaders, RefuseAnUnknownVersion) {
  const auto with = [](const char* seed, const char* from, const char* to) {
    return listing(sample(seed).with(from, to));
  };
  EXPECT_EQ(with("npm3", ": 3,", ": 4,"),
            "package-lock.json:3: lockfileVersion 4 is unknown; write the file in version 1 to 3, or update namegate");
  EXPECT_THAT(with("pnpm6", "6.0", "10.0"), HasSubstr(":1: lockfileVersion 10.0 is unknown"));
  EXPECT_THAT(with("pnpm6", "6.0", "3"), HasSubstr(":1: lockfileVersion 3 is unknown"));
  EXPECT_THAT(with("yarn1", "v1", "v12"), HasSubstr(":1: yarn lockfile v12 is unknown"));
  EXPECT_THAT(with("yarn2", ": 8", ": 11"), HasSubstr(":2: version 11 is unknown"));
  EXPECT_THAT(with("bun", ": 1", ": 4"), HasSubstr(":2: lockfileVersion 4 is unknown"));
  EXPECT_THAT(with("uv", "= 1", "= 2"), HasSubstr(":1: version 2 is unknown"));
  EXPECT_THAT(with("pylock", "1.0", "2.0"), HasSubstr(":1: lock-version 2.0 is unknown"));
  EXPECT_THAT(with("poetry1", "1.1", "3.0"), HasSubstr(":7: lock-version 3.0 is unknown"));
  EXPECT_THAT(with("cargo4", "= 4", "= 5"), HasSubstr(":1: version 5 is unknown"));
}

TEST(LockReaders, NameAnUnknownVersionBeforeAnEntryThatItExplains) {
  EXPECT_THAT(listing(sample("uv").with("= 1", "= 2").with("source", "origin")), HasSubstr(":1: version 2 is unknown"));
}

TEST(LockReaders, KeepNoTableThatTheyHaveStreamed) {
  std::string seen;
  const lockfile::Stream stream{"p", [&](const lockfile::Value& root, const lockfile::Value& table) {
                                  seen.append(root["v"].text).append(table["n"].text).append(table["in"]["n"].text);
                                }};
  const lockfile::Tree tree(
      "v = 0\n[[p]]\nn = 1\n[p.in]\nn = 2\n[[p]]\nn = 3\n[[p.p]]\n[[p]]\nn = 4\n[q]\n[[p]]\nn = 5\n",
      lockfile::Syntax::kToml, stream);
  EXPECT_EQ(seen, "01203");
  std::string kept;
  for (const lockfile::Value& member : tree.root()) kept.append(member.key).append(member["n"].text);
  EXPECT_EQ(kept, "vp4qp5");
}

TEST(LockReaders, RefuseEveryCutWhereTheFormatShowsIt) {
  for (const char* seed : {"npm3", "npm1", "bun", "poetry2", "poetry1"}) {
    const Sample file = sample(seed);
    for (size_t size = 0; size + 1 < file.text.size(); ++size) {
      EXPECT_THROW(read_lock_file(file.text.substr(0, size), file.name), Error) << seed << size;
    }
  }
}

TEST(LockReaders, SayWhereAFileIsCutShort) {
  const auto cut = [](const char* seed, const char* mark) { return listing(sample(seed).cut_at(mark)); };
  EXPECT_EQ(cut("npm3", "    \"w\""),
            "package-lock.json:14: the file is cut short; restore the file, or write it again with `npm install`");
  EXPECT_THAT(cut("pnpm9", "  own@"), HasSubstr("a snapshot of own@work:4.0.0 is needed but has no entry"));
  EXPECT_THAT(cut("pnpm9", "packages:"), HasSubstr(":21: ant@1.0.0 is needed"));
  EXPECT_THAT(cut("pnpm6", "  /ant"), HasSubstr(":4: ant@1.0.0 is needed"));
  EXPECT_THAT(cut("pnpm6", "    resolution"), HasSubstr(":18: this entry has no `resolution`"));
  EXPECT_THAT(cut("yarn1", "zebra@"), HasSubstr(":10: zebra is needed"));
  EXPECT_THAT(cut("yarn1", "  resolved"), HasSubstr(":23: `resolved` is missing"));
  EXPECT_THAT(cut("yarn2", "\"zebra@patch:zebra@npm"), HasSubstr(":20: zebra is needed"));
  EXPECT_THAT(cut("yarn2", "\"app@workspace:.\":"), HasSubstr("the project's own workspace is needed"));
  EXPECT_THAT(cut("yarn2", "rd"), HasSubstr("`linkType` is neither"));
  EXPECT_THAT(cut("requirements", "    --hash"), HasSubstr(":15: the file is cut short"));
  EXPECT_THAT(cut("requirements", "b4"), HasSubstr(":16: this sha256 hash is not 64 hex digits"));
  EXPECT_THAT(cut("uv", "[[package]]"), HasSubstr(":14: src is needed"));
  EXPECT_THAT(cut("uv", "source"), HasSubstr("`source` is missing"));
  EXPECT_THAT(cut("pylock", "archive"), HasSubstr("src has no files"));
  EXPECT_THAT(cut("pylock", "hashes.md5"), HasSubstr(":19: `hashes` is missing"));
  EXPECT_THAT(cut("cargo4", "[[package]]"), HasSubstr(":8: Zebra is needed"));
  EXPECT_THAT(cut("cargo4", "checksum"), HasSubstr(":16: `checksum` is missing"));
  EXPECT_THAT(cut("cargo1", "[metadata]"), HasSubstr(":1: `checksum` is missing"));
  EXPECT_THAT(cut("go", "="), HasSubstr(":3: this line is not MODULE VERSION h1:HASH"));
}

TEST(LockReaders, RefuseADamagedHash) {
  EXPECT_THAT(listing(sample("npm3").with("sha512-sb", "sha512-")), HasSubstr(":6: this sha512 hash is not 64 bytes"));
  EXPECT_THAT(listing(npm_with(R"("integrity": "sha5")")), HasSubstr("`integrity` is cut short"));
  EXPECT_THAT(listing(sample("cargo4").with("b1b1", "b1g1")), HasSubstr(":20: this sha256 hash is not 64 hex digits"));
}

TEST(LockReaders, RefuseARequirementThatLocksNothing) {
  const auto of = [](const std::string& line) { return listing({"requirements.txt", "\n" + line}); };
  const std::string hash = " --hash=sha256:" + std::string(64, '0');
  for (const char* loose : {"a", "a>=1", "a==1.*", "a==1,<2", "a~=1.0", "a=="}) {
    EXPECT_THAT(of(loose + hash), AllOf(HasSubstr(":2: a is not pinned"), HasSubstr("--generate-hashes")));
  }
  EXPECT_THAT(of("a==1"), AllOf(HasSubstr(":2: a has no --hash"), HasSubstr("--generate-hashes")));
  EXPECT_THAT(of("a @ https://files.test/a.whl"), HasSubstr("a has no --hash"));
  EXPECT_THAT(of("a==1 --hash=md5:00"), HasSubstr("not sha256"));
  EXPECT_THAT(of("a==1" + hash + "\n" + hash), HasSubstr(":3: this --hash belongs to no package"));
  EXPECT_THAT(of("https://files.test/a.whl" + hash), HasSubstr("write NAME @ URL"));
  for (const char* line : {"-r a.txt", "-ra.txt", "-c a.txt", "--requirement=a.txt", "--constraint a.txt"}) {
    EXPECT_THAT(of(line), HasSubstr("give each file its own --lock"));
  }
}

TEST(LockReaders, RefuseWhatIsPastABound) {
  const auto repeated = [](std::string_view part, size_t count) {
    std::string text;
    while (count-- > 0) text += part;
    return text;
  };
  for (const Sample& deep : {Sample{"bun.lock", repeated("[", 100000)},
                             {"uv.lock", repeated("a.", 100000)},
                             {"pnpm-lock.yaml", repeated("- ", 100000)}}) {
    EXPECT_THAT(listing(deep), HasSubstr(":1: more than 256 levels of nesting"));
  }
  EXPECT_THAT(resolved("https://a.test/" + std::string(bound::kLinkBytes, 'a')), HasSubstr("bytes in a URL"));
  EXPECT_THAT(listing(sample("go").with("Bee", std::string(bound::kPackageNameBytes, 'a'))),
              HasSubstr("bytes in a name"));
  EXPECT_THAT(listing(sample("yarn2").with("real@npm:", repeated("a@patch:", 17))), HasSubstr("too many patches"));
  EXPECT_THAT(listing(sample("pnpm6").with("^1", "*anchor")), HasSubstr("no anchor, alias or tag"));
  const Sample poetry = sample("poetry1").with("[{", "[{size = [" + repeated("0,", 10000) + "], ");
  EXPECT_THAT(listing({poetry.name, repeated(poetry.cut_at("[metadata]").text, 400) + poetry.text}),
              HasSubstr("too many files"));
}

TEST(LockReaders, CollectNoMoreThanTheBoundsAllow) {
  lockfile::Packages packages;
  for (size_t i = 0; i < bound::kLockedPackages; ++i) packages.add(1, {"a", "1", {}, i % 2 == 0});
  EXPECT_THROW(packages.add(1, {"b", "1"}), lockfile::Fault);
  EXPECT_THROW(lockfile::Packages().add(1, {"a", "1", {}, false, std::vector<LockedFile>(bound::kLockedFiles + 1)}),
               lockfile::Fault);
}

TEST(LockReaders, NormaliseNamesAsEachRegistryDoes) {
  EXPECT_EQ(normal_name("pypi", "Py_-.Ant.x"), "py-ant-x");
  EXPECT_EQ(normal_name("cargo", "Ze_bra"), "ze_bra");
  EXPECT_EQ(normal_name("npm", "Ze_bra"), "Ze_bra");
}

}  // namespace
}  // namespace ng::readers_test
