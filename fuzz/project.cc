// What `init` reads of a repository. The first line is a file's name, and the rest its content.

#include "formats/project.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "common/error.h"
#include "common/host.h"
#include "common/text.h"
#include "formats/policy_file.h"
#include "fuzz/fuzz.h"
#include "io/path.h"
#include "policies/policy.h"

namespace ng {
namespace {

namespace fs = std::filesystem;

struct Folder {
  Folder() {
    expect(mkdtemp(path.data()) != nullptr);
    clearenv();  // and with it the user's own configuration
  }
  Folder(const Folder&) = delete;
  ~Folder() { rmdir(path.c_str()); }

  std::string path = fs::temp_directory_path() / "namegate-fuzz-XXXXXX";
};

}  // namespace

void fuzz(std::string_view input) {
  static const Folder kProject;
  const std::string_view name = input.substr(0, input.find('\n'));
  if (name.find_first_of({"/\0", 2}) != std::string_view::npos) return;
  const fs::path file = fs::path(kProject.path) / name;
  if (!(std::ofstream(file) << input.substr(name.size()))) return;
  std::optional<Survey> survey;
  try {
    survey = survey_project(kProject.path, {"npm", "cargo"});
  } catch (const Error& error) {
    expect(std::string_view(error.what()).find("names more than") != std::string_view::npos);
  }
  fs::remove(file);
  if (!survey) return;

  // Whatever the file holds, the policy is valid, opens nothing private, and owns up to each host that it chose.
  const Policy policy = read_policy({.text = survey->policy()});
  expect(policy.secrets.empty() && policy.deny.empty());
  for (const Rule& rule : policy.rules) {
    expect(rule.private_ranges.empty());
    for (const Target& target : rule.targets) {
      if (rule.from_preset()) continue;
      if (target.kind == Target::Kind::kAddresses) {
        expect(classify(target.prefix.first()) == AddressClass::kPublic &&
               target.prefix.first() == target.prefix.last());
      } else {
        expect(target.kind == Target::Kind::kName && rule.requests.has_value());
      }
      const std::string shown =
          is_one_of("*.github.com *.githubusercontent.com", target.name.text()) ? "" : target.text();
      expect(std::ranges::any_of(survey->from_repository,
                                 [&](const std::string& chosen) { return chosen.starts_with(shown); }));
    }
  }
}

}  // namespace ng
