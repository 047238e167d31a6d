#include "cli/manual/completion.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/manual/help.h"
#include "formats/import.h"
#include "formats/preset.h"
#include "formats/spelling.h"

namespace ng {
namespace {

// The values that a flag can take, if they are few.
std::string choices(const Option& flag) {
  return flag.name == "--preset" ? join(preset_names(), " ") : flag.name == "--from" ? join(import_formats(), " ") : "";
}

bool names_file(const Option& flag) { return flag.value == "FILE" || flag.value == "PATH" || flag.value == "DIR"; }

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string out;
  for (const char c : text) out += special.find(c) == std::string_view::npos ? std::string{c} : std::string{'\\', c};
  return out;
}

std::string zsh_quoted(std::string_view text) { return '"' + with_backslashes(text, "\\\"$`") + '"'; }
std::string fish_quoted(std::string_view text) { return '\'' + with_backslashes(text, "\\'") + '\''; }

}  // namespace

std::string bash_completion(const std::vector<Usage>& usages) {
  std::string names;
  std::string values;
  std::string flags;
  for (const Usage& usage : usages) {
    names += usage.name + " ";
    flags += fmt::format("    {}:*) flags='--help", usage.name);
    for (const Option& option : usage.options) {
      if (!is_flag(option)) continue;
      flags += " " + option.name;
      if (takes_value(option) && !names_file(option)) {
        values += fmt::format("    {}:{}) words='{}' ;;\n", usage.name, option.name, choices(option));
      }
    }
    flags += "' ;;\n";
  }
  return fmt::format(R"(# bash completion for namegate
_namegate() {{
  local flags='' words='{}help' at
  for ((at = 2; at < COMP_CWORD; at++)); do
    [[ ${{COMP_WORDS[at]}} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then _command_offset $((at + 1)); else compopt -o default; fi
    return
  done
  ((COMP_CWORD == 1)) || case ${{COMP_WORDS[1]}}:$3 in
{}{}  esac
  if [[ $flags ]]; then
    [[ $2 == -* ]] || {{ compopt -o default; return; }}
    words=$flags
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -F _namegate namegate
)",
                     names, values, flags);
}

std::string zsh_completion(const std::vector<Usage>& usages) {
  std::string names;
  std::string cases;
  for (const Usage& usage : usages) {
    names += fmt::format("    {}\n", zsh_quoted(usage.name + ":" + usage.summary));
    cases += fmt::format("  {}) _arguments '--help[Show the help]'", usage.name);
    for (const Option& option : usage.options) {
      if (!is_flag(option)) continue;
      std::string spec =
          fmt::format("{}{}[{}]", is_repeatable(option) ? "*" : "", option.name, with_backslashes(option.help, "[]:"));
      if (takes_value(option)) {
        const std::string words = choices(option);
        spec += fmt::format(":{}:", with_backslashes(option.value, ":"));
        spec += names_file(option) ? "_files" : words.empty() ? " " : "(" + words + ")";
      }
      cases += " \\\n    " + zsh_quoted(spec);
    }
    cases += std::ranges::any_of(usage.options, is_trailing) ? " ;;\n" : " '*:file:_files' ;;\n";
  }
  return fmt::format(R"(#compdef namegate
local dashes=${{words[(ie)--]}}
if ((dashes < CURRENT)); then
  shift $dashes words
  ((CURRENT -= dashes))
  _normal
  return
fi
if ((CURRENT == 2)); then
  local -a names=(
{}  )
  _describe command names
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)",
                     names, cases);
}

std::string fish_completion(const std::vector<Usage>& usages) {
  std::string out = R"(# fish completion for namegate
function __namegate_in
    set -l words (commandline -opc)
    test "$words[2]" = "$argv[1]"; and not contains -- -- $words
end
function __namegate_trailing
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    complete -C (string join -- ' ' (string escape -- $words) (commandline -ct))
end
complete -c namegate -n 'contains -- -- (commandline -opc)' -f -a '(__namegate_trailing)'
)";
  for (const Usage& usage : usages) {
    out +=
        fmt::format("complete -c namegate -n __namegate_in -f -a {} -d {}\n", usage.name, fish_quoted(usage.summary));
    for (const Option& option : usage.options) {
      if (!is_flag(option)) continue;
      out += fmt::format("complete -c namegate -n '__namegate_in {}' -l {} -d {}", usage.name, option.name.substr(2),
                         fish_quoted(option.help));
      if (takes_value(option)) out += names_file(option) ? " -r -F" : " -x -a " + fish_quoted(choices(option));
      out += '\n';
    }
  }
  return out;
}

}  // namespace ng
