#include "cli/manual/help.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/text.h"
#include "formats/spelling.h"

namespace ng {
namespace {

// Two columns, the second folded to fit a terminal.
std::string help_row(std::string_view left, size_t indent, std::string_view right) {
  constexpr size_t kWidth = 100;
  std::string out;
  std::string line = fmt::format("  {:<{}}", left, indent - 3);
  for (const std::string_view word : split(right, ' ')) {
    if (line.size() > indent && line.size() + word.size() >= kWidth) {
      out += std::exchange(line, std::string(indent - 1, ' ')) + '\n';
    }
    line += fmt::format(" {}", word);
  }
  return out + line + '\n';
}

}  // namespace

std::string label(const Option& option) {
  const std::string_view more = is_repeatable(option) ? "..." : "";
  if (is_trailing(option)) return option.name == "COMMAND" ? "-- COMMAND..." : "[-- ARGUMENTS...]";
  if (is_flag(option) && takes_value(option)) return fmt::format("{} {}{}", option.name, option.value, more);
  return fmt::format("{}{}", option.name, more);
}

std::vector<Option> in_help_order(const Usage& usage) {
  std::vector<Option> options = usage.options;
  std::ranges::stable_sort(options, {}, is_flag);
  return options;
}

std::string synopsis(const Usage& usage) {
  std::string flags;
  std::string arguments;
  bool optional_flags = false;
  for (const Option& option : usage.options) {
    if (option.required || is_trailing(option)) {
      (is_flag(option) ? flags : arguments) += " " + label(option);
    } else if (is_flag(option)) {
      optional_flags = true;
    } else {
      arguments += fmt::format(" [{}]", label(option));
    }
  }
  return fmt::format("namegate {}{}{}{}", usage.name, flags, optional_flags ? " [OPTIONS]" : "", arguments);
}

std::string overview(const std::vector<Usage>& usages) {
  std::string out = fmt::format("A {}.\n\nUsage: namegate COMMAND [OPTIONS]\n\n", kTagline);
  for (const Usage& usage : usages) out += help_row(usage.name, 12, usage.summary);
  return out + fmt::format("\nEach command has --help, and `namegate --version` gives the version.\n\nExample:\n  {}\n",
                           kFirstExample);
}

std::string command_help(const Usage& usage) {
  size_t widest = 0;
  for (const Option& option : usage.options) widest = std::max(widest, label(option).size());
  std::string out = fmt::format("{}.\n\nUsage: {}\n\n", usage.summary, synopsis(usage));
  for (const Option& option : in_help_order(usage)) out += help_row(label(option), widest + 4, option.help);
  return out + fmt::format("\nExample:\n  {}\n", usage.example);
}

std::string unknown_command_advice(const std::vector<Usage>& usages, std::string_view first) {
  const std::string word = printable(first);
  std::vector<std::string> names;
  std::ranges::transform(usages, std::back_inserter(names), &Usage::name);
  return fmt::format("\"{}\" is not a command; {}\nExample: {}", word,
                     word.starts_with('-') ? "put one before the options: " + join(names) : suggestion(word, names),
                     kFirstExample);
}

std::string stray_word_advice(const Usage& usage, const std::vector<std::string>& strays, bool has_dashes) {
  const std::string word = printable(strays.front());
  if (word.starts_with('-')) {
    std::vector<std::string> flags{"--help"};
    for (const Option& option : usage.options) {
      if (is_flag(option)) flags.push_back(option.name);
    }
    const std::string flag = word.substr(0, word.find('='));
    const bool is_agent = std::ranges::count(usage.options, "ARGUMENTS", &Option::name) != 0;
    return fmt::format("there is no option {}{}; {}", flag, is_agent ? " (the agent's own go after --)" : "",
                       flag.size() <= 2 ? "write it out, as one of " + join(flags) : suggestion(flag, flags));
  }
  if (std::ranges::none_of(usage.options, is_trailing)) {
    return fmt::format("\"{}\" is one argument too many; write `{}`", word, synopsis(usage));
  }
  const bool has_command = std::ranges::count(usage.options, "COMMAND", &Option::name) != 0;
  if (has_dashes) {
    return fmt::format("\"{}\" belongs to no option; put one before it, such as --policy or --allow", word);
  }
  return fmt::format("put -- before {}, as in `-- {}{}`", has_command ? "the command" : "the arguments", word,
                     strays.size() > 1 ? " ..." : "");
}

}  // namespace ng
