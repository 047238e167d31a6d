#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <nss.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <span>

#include "cli/command.h"
#include "cli/manual/help.h"
#include "common/text.h"
#include "daemon/pods/plugin.h"
#include "daemon/pods/runc.h"
#include "launcher/worker_process.h"

namespace ng {
namespace {

int failure_status = 2;  // of the command that runs

// Ends as if killed, which closes every gate. Unwinding would crash: Abseil's tables do not survive a failed resize.
[[noreturn]] void out_of_memory() {
  std::fputs("namegate: out of memory; free some, raise `ulimit -v`, or give smaller files\n", stderr);
  _exit(failure_status);
}

void add_option(CLI::App& app, const Option& option) {
  CLI::Option* added = nullptr;
  if (auto* const* flag = std::get_if<bool*>(&option.into)) {
    added = app.add_flag(option.name, **flag, option.help);
  } else if (auto* const* one = std::get_if<std::string*>(&option.into)) {
    // An unset shell variable must not pass for a flag that was left out.
    added = app.add_option(option.name, **one, option.help)->check([](const std::string& value) {
      return value.empty() ? "the value is empty" : "";
    });
  } else {
    auto* many = std::get<std::vector<std::string>*>(option.into);
    // Taken from the raw results: CLI11 would read "[a,b]" as a list, and targets and commands can look like one.
    added = app.add_option(option.name, CLI::callback_t([many](const CLI::results_t& values) {
                             *many = values;
                             return true;
                           }),
                           option.help);
    added->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    if (!option.name.starts_with('-')) added->expected(1, -1)->allow_extra_args();
  }
  added->type_name(option.value)->required(option.required);
}

// The parser words a missing value and a repeated flag alike: the flag's name, a colon, and counts.
std::string mismatch_advice(const Usage& usage, std::string_view complaint) {
  const auto option = std::ranges::find(usage.options, complaint.substr(0, complaint.find(':')), &Option::name);
  if (option == usage.options.end()) return printable(complaint);
  if (complaint.ends_with("missing")) return fmt::format("{0} needs a value: `{0} {1}`", option->name, option->value);
  return fmt::format("{} can be given only once", option->name);
}

// Other users can read this process's arguments, and so can a sandbox in a container that masks /proc. An argument
// that is quoted in a complaint must not show a password either.
std::string conceal_logins(std::span<char*> words, std::string complaint) {
  for (char* word : words) {
    const std::string_view text = word;
    const size_t at = text.rfind('@');
    const size_t scheme = text.find("://");
    const size_t start = scheme < at ? scheme + 3 : text.starts_with("--") ? text.find('=') + 1 : 0;
    if (at == std::string_view::npos || start >= at || (scheme > at && text.find(':') > at)) continue;
    absl::StrReplaceAll({{printable(text), printable(text.substr(0, start)) + printable(text.substr(at + 1))}},
                        &complaint);
    std::fill(word + start, word + at, '*');
  }
  return complaint;
}

int parse_and_run(Command& command, const Usage& usage, int argc, char** argv) {
  failure_status = usage.failure_status;
  CLI::App app;
  // Whatever follows "--" belongs to a trailing COMMAND, and never meets the parser.
  char** const end = argv + argc;
  char** dashes = end;
  for (const Option& option : usage.options) {
    if (is_trailing(option)) {
      dashes = std::find(argv, end, std::string_view("--"));
      if (dashes != end) std::get<std::vector<std::string>*>(option.into)->assign(dashes + 1, end);
      app.prefix_command();  // if "--" was forgotten, the command's own flags are not taken for ours
      continue;
    }
    add_option(app, option);
  }
  std::string mistake;
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", command_help(usage));
    return 0;
  } catch (const CLI::ArgumentMismatch& error) {
    mistake = mismatch_advice(usage, error.what());
  } catch (const CLI::ParseError& error) {
    mistake = printable(error.what());
  }
  std::vector<std::string> strays = app.remaining();
  std::erase(strays, "--");
  if (!strays.empty()) mistake = stray_word_advice(usage, strays, dashes != end);
  mistake = conceal_logins({argv, dashes}, std::move(mistake));
  try {
    if (mistake.empty()) return command.run();
    fmt::print(stderr, "namegate {}: {}\nExample: {}\n", usage.name, mistake, usage.example);
  } catch (const std::bad_alloc&) {
    out_of_memory();
  } catch (const std::exception& error) {
    fmt::print(stderr, "namegate: {}\n", error.what());
  }
  return usage.failure_status;
}

int dispatch(int argc, char** argv) {
  if (oci::is_invoked(argc, argv)) return oci::run_wrapper(argc, argv);
  if (cni::is_invoked(argc, argv)) return cni::run_plugin();
  const std::string_view word = argc > 1 ? argv[1] : "";
  if (word == "--version" || word == "version" || word == "-V" || word == "-v") {
    fmt::print("namegate {}\n", NAMEGATE_VERSION);
    return 0;
  }
  const bool wants_help = word == "--help" || word == "-h" || word == "help";
  const std::string_view name = !wants_help ? word : argc > 2 ? argv[2] : "";
  const Commands commands = all_commands();
  std::vector<Usage> usages;
  for (const auto& command : commands) {
    const Usage& usage = usages.emplace_back(command->usage());
    if (usage.name != name) continue;
    if (!wants_help) return parse_and_run(*command, usage, argc - 1, argv + 1);
    fmt::print("{}", command_help(usage));
    return 0;
  }
  if (!name.empty()) {
    fmt::print(stderr, "namegate: {}\n", unknown_command_advice(usages, name));
    return 2;
  }
  fmt::print(wants_help ? stdout : stderr, "{}", overview(usages));
  return wants_help ? 0 : 2;
}

}  // namespace
}  // namespace ng

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
#ifdef NAMEGATE_STATIC
  // Any other source is a module of the host's, which would load the host's C library beside ours.
  for (const char* database : {"passwd", "group", "initgroups"}) __nss_configure_lookup(database, "files");
#endif
  ng::run_if_worker(argc, argv);
  std::set_new_handler(ng::out_of_memory);
  return ng::dispatch(argc, argv);
}
