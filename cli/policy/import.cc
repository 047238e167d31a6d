#include "formats/import.h"

#include <algorithm>

#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/spelling.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {
namespace {

// A copy of a configuration has its lists beside it, and not where the server has them.
std::vector<NamedFile> files_named(const std::string& pattern, const std::string& allowlist) {
  const std::string folder = allowlist == "-" ? real_path(".") : parent_of(real_parent_path(allowlist));
  std::vector<std::string> paths = matches(pattern.starts_with('/') ? "" : folder + "/", pattern);
  if (paths.empty() && pattern.find_first_of("*?[") == std::string::npos)
    paths = matches(folder, "/" + pattern.substr(pattern.rfind('/') + 1));
  std::erase_if(paths, std::not_fn(is_regular_file));
  if (paths.empty()) throw Error("there is no file {}; put it there, or paste its lines in", printable(pattern));
  std::ranges::sort(paths);
  std::vector<NamedFile> files;
  size_t left = bound::kPolicyBytes;
  for (const std::string& path : paths) left -= files.emplace_back(NamedFile{path, read_file(path, left)}).bytes.size();
  return files;
}

class ImportCommand : public Command {
 public:
  Usage usage() override {
    return {"import",
            "Turn another tool's allowlist into a policy",
            "namegate import --from squid /etc/squid/squid.conf --output namegate.toml",
            {{"FILE", &options_.path, "", "The allowlist; - for standard input", true},
             {"--from", &options_.format, "FORMAT", join(import_formats()), true},
             {"--output", &output_, "FILE", "A new file for the policy (default: standard output)"},
             {"--job", &options_.group, "NAME", "Only this job or Cilium policy (default: each becomes a phase)"},
             {"--allow-wider", &options_.allow_wider, "", "Also take entries that would allow more here than there"},
             {"--json", &json_, "", "Print the account and the policy as JSON"}}};
  }

  int run() override {
    const std::string bytes = read_file(options_.path == "-" ? "/dev/stdin" : options_.path, bound::kPolicyBytes);
    options_.read_files = [&](const std::string& pattern) { return files_named(pattern, options_.path); };
    const Import result = import_allowlist(bytes, options_);
    constexpr std::array kFits{"same", "narrower", "wider", "skipped"};
    std::array<size_t, kFits.size()> counts{};
    Table account{"What became of each entry", {"line", "entry", "job", "fit", "allow", "deny", "requests", "note"}};
    const std::vector<std::string> none;
    for (const Imported& entry : result.entries) {
      ++counts.at(static_cast<size_t>(entry.fit));
      account.rows.push_back({Cell::number(entry.line), printable(entry.text), entry.group,
                              kFits.at(static_cast<size_t>(entry.fit)), entry.deny ? none : entry.targets,
                              entry.deny ? entry.targets : none, entry.targets.empty() ? "" : entry.request,
                              entry.note});
    }
    if (!json_) {
      fmt::print(stderr, "{}{} the same, {} narrower, {} wider, {} skipped.\n", account.text(), counts[0], counts[1],
                 counts[2], counts[3]);
    }
    if (!json_ || output_ != "-") create_file(output_, result.policy);
    if (json_)
      print_out(fmt::format("{{\"entries\": {}, \"policy\": {}}}\n", account.json(), json_string(result.policy)));
    return 0;
  }

 private:
  ImportOptions options_;
  std::string output_ = "-";
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> import_command() { return std::make_unique<ImportCommand>(); }

}  // namespace ng
