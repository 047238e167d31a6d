#include "review/diff.h"

#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "common/error.h"
#include "formats/policy_file.h"
#include "formats/text_file.h"

namespace ng {
namespace {

Table gains_table(std::string title, const std::vector<Gain>& all) {
  Table table{std::move(title), {"host", "ports", "phase", "what", "where", "why"}};
  for (const Gain& gain : all) {
    const std::string ports = gain.ports == Ports::all() ? "all" : gain.ports.text();
    table.rows.push_back({gain.subject, ports, gain.phase, gain.what, gain.place, gain.why});
  }
  return table;
}

class DiffCommand : public Command {
 public:
  Usage usage() override {
    return {"diff",
            "Show what one policy allows and another does not",
            "namegate diff --markdown <(git show main:namegate.toml) namegate.toml",
            {{"OLD", &old_, "", "The policy before; /dev/null if there was none", true},
             {"NEW", &new_, "", "The policy after. The exit status is 1 if it allows anything new", true},
             {"--markdown", &markdown_, "", "Print Markdown, for a pull request"},
             {"--json", &json_, "", "Print JSON"}}};
  }

  int run() override {
    if (json_ && markdown_) throw Error("--json and --markdown are two formats; give one");
    const Policy before = read_policy(load_policy_file(old_));
    const Policy after = read_policy(load_policy_file(new_));
    const Table added = gains_table("Newly allowed", gains(before, after));
    const Table removed = gains_table("No longer allowed", gains(after, before));
    const Table quiet = gains_table("Newly quiet", silences(before, after));
    const Table loud = gains_table("No longer quiet", silences(after, before));
    if (json_) {
      print_out(fmt::format(
          "{{\"newly_allowed\": {}, \"no_longer_allowed\": {}, \"newly_quiet\": {}, \"no_longer_quiet\": {}}}\n",
          added.json(), removed.json(), quiet.json(), loud.json()));
    } else {
      std::string out;
      for (const Table* table : {&added, &removed, &quiet, &loud}) out += markdown_ ? table->markdown() : table->text();
      print_out(out + (added.rows.empty() ? "Nothing is newly allowed.\n" : ""));
    }
    return added.rows.empty() ? 0 : 1;
  }

 private:
  std::string old_;
  std::string new_;
  bool markdown_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> diff_command() { return std::make_unique<DiffCommand>(); }

}  // namespace ng
