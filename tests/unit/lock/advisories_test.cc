#include "formats/lock/advisories.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "common/error.h"
#include "formats/lock/osv.h"
#include "formats/lock/versions.h"

namespace ng::advisories_test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kMalicious = R"("id": "MAL-0-1")";
constexpr const char* kOneVersion = R"("versions": ["1.0.0"])";

std::string record(const std::string& affected, const std::string& head = kMalicious,
                   const std::string& ecosystem = "npm", const std::string& name = "a") {
  return "{" + head + R"(, "affected": [{"package": {"ecosystem": ")" + ecosystem + R"(", "name": ")" + name + "\"}, " +
         affected + "}]}";
}

std::string range(const std::string& events) {
  return R"("ranges": [{"type": "ECOSYSTEM", "events": [)" + events + "]}]";
}

// The versions that are found, each followed by a space.
std::string found(const std::string& json, std::initializer_list<const char*> versions = {"1.0.0"},
                  const std::string& ecosystem = "npm", const std::string& name = "a") {
  std::string out;
  for (const std::string version : versions) {
    const LockFile lock{"lock", ecosystem, {{name, version}}};
    lockfile::MaliciousSearch search({&lock, 1});
    search.read(json, "osv.json");
    if (!search.findings().empty()) out += version + ' ';
  }
  return out;
}

TEST(Advisories, AnAliasIsNotThePackageOfItsName) {
  const LockFile lock{"lock", "npm", {{.name = "a", .indexed = true}}};
  lockfile::MaliciousSearch search({&lock, 1});
  search.read(record(kOneVersion), "osv.json");
  EXPECT_TRUE(search.findings().empty());
}

TEST(Advisories, OnlyMalwareThatIsNotWithdrawnCounts) {
  EXPECT_EQ(found(record(kOneVersion)), "1.0.0 ");
  EXPECT_EQ(found(record(kOneVersion, R"("id": "X-1", "aliases": ["Y-1", "MAL-0-1"])")), "1.0.0 ");
  EXPECT_EQ(found(record(kOneVersion, R"("id": "X-1", "database_specific": {"cwe_ids": ["CWE-506"]})")), "1.0.0 ");
  EXPECT_EQ(found(record(R"("database_specific": {"cwes": [{"cweId": "CWE-506"}]})", R"("id": "X-1")")), "1.0.0 ");
  EXPECT_EQ(found(record(kOneVersion, R"("id": "X-1", "database_specific": {"cwe_ids": ["CWE-79"]})")), "");
  EXPECT_EQ(found(record(kOneVersion, R"("id": "MAL-0-1", "withdrawn": "2025-01-01T00:00:00Z")")), "");
  EXPECT_EQ(found(record(kOneVersion, R"("id": "MAL-0-1", "withdrawn": null)")), "1.0.0 ");
}

TEST(Advisories, NamesAndVersionsAreComparedAsTheirEcosystemDoes) {
  EXPECT_EQ(found(record(kOneVersion, kMalicious, "PyPI", "Py_Ant"), {"1", "1.0+cpu", "1.0.1"}, "pypi", "py.ant"),
            "1 1.0+cpu ");
  EXPECT_EQ(found(record(kOneVersion, kMalicious, "crates.io", "A"), {"1.0.0"}, "cargo"), "1.0.0 ");
  EXPECT_EQ(found(record(kOneVersion, kMalicious, "Go"), {"v1.0.0", "v1.0.1"}, "go"), "v1.0.0 ");
  EXPECT_EQ(found(record(kOneVersion, kMalicious, "PyPI")), "");
  EXPECT_EQ(found(record(kOneVersion, kMalicious, "npm", "b")), "");
}

TEST(Advisories, RangesHoldWhatTheirEventsSay) {
  const auto among = [](const std::string& affected) {
    return found(record(affected), {"0.0.0-a", "1.0.0", "1.9.0", "1.10.0-rc.1", "1.10.0", "2.0.0", "2.0.1"});
  };
  EXPECT_EQ(among(range(R"({"introduced": "0"}, {"fixed": "1.0.0"})")), "0.0.0-a ");
  EXPECT_EQ(among(range(R"({"introduced": "1.9.0"}, {"fixed": "1.10.0"})")), "1.9.0 1.10.0-rc.1 ");
  EXPECT_EQ(among(range(R"({"last_affected": "2.0.0"}, {"introduced": "2.0.0"})")), "2.0.0 ");
  EXPECT_EQ(among(range(R"({"introduced": "2.0.0"}, {"introduced": "1.0.0"}, {"fixed": "1.1.0"})")),
            "1.0.0 2.0.0 2.0.1 ");
  EXPECT_EQ(among(R"("versions": ["1.0.0", "2.0.0"], )" + range(R"({"introduced": "1.10.0"})")),
            "1.0.0 1.10.0 2.0.0 2.0.1 ");
}

TEST(Advisories, WhatCannotBeComparedCountsAsListed) {
  EXPECT_EQ(found(record(range(R"({"introduced": "5.0.0"})")), {"1.0.0", "odd", ""}), "odd  ");
  EXPECT_EQ(found(record(range(R"({"introduced": "5.0.0"}, {"fixed": "odd"})"))), "1.0.0 ");
  EXPECT_EQ(found(record(R"("ranges": [{"type": "GIT", "events": [{"introduced": "5"}]}])")), "1.0.0 ");
  EXPECT_EQ(found(record(R"("versions": ["odd"])"), {"1.0.0", "odd", "other"}), "odd ");
}

TEST(Advisories, VersionsSortAsTheirStandardsSay) {
  const auto expect_rising = [](const char* ecosystem, std::initializer_list<const char*> versions) {
    std::string previous;
    for (const char* version : versions) {
      const std::string order = lockfile::version_order(ecosystem, version).value_or("");
      EXPECT_LT(previous, order) << version;
      previous = order;
    }
  };
  expect_rising("npm", {"0.0.0", "0.0.1", "0.1.0", "2.0.0-9", "2.0.0-10", "2.0.0-a", "2.0.0-a.2", "2.0.0-a.x",
                        "2.0.0-a-b", "2.0.0-b", "2.0.0", "2.0.1-a", "9.0.0", "10.0.0", "100000000000000000000.0.0"});
  expect_rising("pypi", {"2.dev3", "2a1.dev1", "2.0-ALPHA.1", "2a1.post0", "2a10", "2b0", "2.pre1", "2rc2", "2.0",
                         "2.post1.dev1", "2-1", "2.rev2", "2.0.0.1", "2.1", "10", "1!0"});
  EXPECT_FALSE(lockfile::version_order("pypi", "1.0-odd"));
  EXPECT_FALSE(lockfile::version_order("npm", "1.0.0odd"));
}

class AdvisoryFiles : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string write(const std::string& name, const std::string& text) {
    const std::filesystem::path path = folder_ + '/' + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
    return path;
  }

  static std::string refusal(const std::string& path) {
    using Source = LockedPackage::Source;
    const LockFile lock{
        "yarn.lock", "npm", {{"a", "1.0.0"}, {"b", "1.0.0", Source::kUrl}, {"c", "1.0.0", Source::kGit}}};
    try {
      refuse_malicious({&lock, 1}, path);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  }

  std::string folder_ = testing::TempDir() + "advisories-XXXXXX";
};

TEST_F(AdvisoryFiles, AreFoundBelowAFolderWithALoop) {
  write("README.md", "not JSON");
  write("schema.json", R"({"id": "no record"})");
  write("c.json", record(kOneVersion, kMalicious, "npm", "c"));
  std::filesystem::create_directory_symlink(folder_, folder_ + "/loop");
  EXPECT_EQ(refusal(folder_), "");
  const std::string list = write(
      "x/y/list.json", "[" + record(kOneVersion) + "," + record(kOneVersion, R"("id": "MAL-0-2")", "npm", "b") + "]");
  const auto names_both =
      AllOf(HasSubstr("2 locked packages as malicious"), HasSubstr("\n  a 1.0.0 in yarn.lock: MAL-0-1 ("),
            HasSubstr("\n  b 1.0.0 in yarn.lock: MAL-0-2 ("), HasSubstr("x/y/list.json)"));
  EXPECT_THAT(refusal(list), names_both);
  EXPECT_THAT(refusal(folder_ + "/loop"), names_both);
}

TEST_F(AdvisoryFiles, ThatCannotBeReadStopTheRun) {
  EXPECT_THAT(refusal(folder_), HasSubstr("holds no OSV record"));
  EXPECT_THAT(refusal(folder_ + "/absent"), HasSubstr("No such file"));
  EXPECT_THAT(refusal(write("other.json", R"({"name": "a"})")), HasSubstr("holds no OSV record"));
  EXPECT_THAT(refusal(write("all.zip", "PK\x03\x04")), HasSubstr("unpack it"));
  write("good.json", record(kOneVersion, kMalicious, "npm", "z"));
  write("short.json", "{\n\"id\": \"MAL");
  EXPECT_THAT(refusal(folder_), HasSubstr("short.json:2: the file is cut short"));
}

}  // namespace
}  // namespace ng::advisories_test
