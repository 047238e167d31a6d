#include "cli/manual/pages.h"

#include <fmt/format.h>

#include <array>
#include <map>

#include "cli/manual/help.h"

namespace ng {
namespace {

struct Entry {
  std::string_view term;
  std::string_view meaning;
};

constexpr std::string_view kDescription =
    "namegate runs a command in a sandbox whose only link ends in a gate. The gate resolves only the names that a "
    "policy allows, and lets through only connections to the addresses that it gave for them. With no policy the "
    "sandbox is offline. It guards the network, not the file system or the kernel.";

constexpr std::array<Entry, 6> kTargetForms{{
    {"api.example.com", "That name only, on TCP ports 80 and 443"},
    {"*.example.com", "Every name below it, and not itself; quote it in a shell"},
    {"git.example.com:22,8000-8010", "Those TCP ports only"},
    {"time.example.com:123/udp", "UDP"},
    {"https://api.example.com", "Port 443 only"},
    {"192.0.2.0/24:443", "Addresses, reachable without a lookup"},
}};

constexpr std::array<Entry, 6> kExitStatuses{{
    {"0", "Success. run and learn exit with the status of their command, or 128 + N if signal N ended it"},
    {"1",
     "The answer is no: check --strict has a warning, explain a denial, diff something newly allowed, or doctor a "
     "failure"},
    {"2", "Bad usage, or an error, in any command but run and learn"},
    {"77", "The command succeeded, but --fail-on-block saw a block, or a download failed its --lock hash"},
    {"125", "run or learn itself failed, or the last bytes of a command that succeeded were lost"},
    {"126, 127", "Their command could not be run, or was not found"},
}};

std::string escaped(std::string_view text, const std::map<char, std::string_view>& escapes) {
  std::string out;
  for (const char& c : text) out += escapes.contains(c) ? escapes.at(c) : std::string_view(&c, 1);
  return out;
}

std::string markdown_row(std::string_view term, std::string_view meaning) {
  return fmt::format("| `{}` | {} |\n", escaped(term, {{'|', "\\|"}}),
                     escaped(meaning, {{'|', "\\|"}, {'*', "\\*"}, {'<', "\\<"}}));
}

// Safe at the start of a line, too.
std::string roff(std::string_view text) {
  return "\\&" + escaped(text, {{'\\', "\\e"}, {'-', "\\-"}, {'\'', "\\(aq"}, {'`', "\\(ga"}, {'~', "\\(ti"}});
}

std::string man_row(std::string_view term, std::string_view meaning) {
  return fmt::format(".TP\n\\fB{}\\fR\n{}.\n", roff(term), roff(meaning));
}

std::string man_head(std::string_view name, std::string_view summary, std::string_view line) {
  return fmt::format(
      ".TH {0} 1 \"\" namegate \"User Commands\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {1}\n.SH SYNOPSIS\n{2}\n", name,
      roff(summary), roff(line));
}

std::string man_example(std::string_view example) { return fmt::format(".SH EXAMPLE\n{}\n", roff(example)); }

}  // namespace

std::string markdown_page(const std::vector<Usage>& usages) {
  std::string out =
      "# Commands\n\n<!-- Do not edit: `namegate generate markdown > docs/commands.md` writes this page. -->\n\n"
      "| Command | Does |\n|---|---|\n";
  for (const Usage& usage : usages) out += fmt::format("| [`{0}`](#{0}) | {1} |\n", usage.name, usage.summary);
  out += "\nAn option marked `...` may be repeated. The same text is in each command's `--help` and man page.\n";
  for (const Usage& usage : usages) {
    out += fmt::format("\n## {}\n\n{}.\n\nUsage: `{}`\n\n| Argument | Meaning |\n|---|---|\n", usage.name,
                       usage.summary, synopsis(usage));
    for (const Option& option : in_help_order(usage)) out += markdown_row(label(option), option.help);
    out += fmt::format("\n```sh\n{}\n```\n", usage.example);
  }
  out += "\n## Targets\n\n| Written | Means |\n|---|---|\n";
  for (const auto& [term, meaning] : kTargetForms) out += markdown_row(term, meaning);
  out += "\n## Exit status\n\n| Status | Means |\n|---|---|\n";
  for (const auto& [term, meaning] : kExitStatuses) out += markdown_row(term, meaning);
  return out;
}

std::string man_overview(const std::vector<Usage>& usages) {
  std::string out = man_head("namegate", kTagline, "namegate COMMAND [OPTIONS]");
  out += fmt::format(".SH DESCRIPTION\n{}\n.SH COMMANDS\n", roff(kDescription));
  for (const Usage& usage : usages) out += man_row(fmt::format("namegate-{}(1)", usage.name), usage.summary);
  out += ".SH TARGETS\n";
  for (const auto& [term, meaning] : kTargetForms) out += man_row(term, meaning);
  out += ".SH EXIT STATUS\n";
  for (const auto& [term, meaning] : kExitStatuses) out += man_row(term, meaning);
  return out + man_example(kFirstExample) +
         ".SH SEE ALSO\nThe manual, in share/doc/namegate under the installation prefix.\n";
}

std::string man_page(const Usage& usage) {
  std::string out = man_head("namegate-" + usage.name, usage.summary, synopsis(usage)) + ".SH OPTIONS\n";
  for (const Option& option : in_help_order(usage)) out += man_row(label(option), option.help);
  return out + man_example(usage.example) + ".SH SEE ALSO\n.BR namegate (1),\nfor targets and exit statuses.\n";
}

}  // namespace ng
