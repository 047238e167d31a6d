#pragma once

#include "cli/command.h"

// What is said about the commands, all of it made from their Usage.
namespace ng {

inline constexpr std::string_view kTagline = "DNS-gated egress firewall for sandboxes";
inline constexpr std::string_view kFirstExample = "namegate run --allow example.com -- curl https://example.com/";

inline bool is_flag(const Option& option) { return option.name.starts_with('-'); }
inline bool takes_value(const Option& option) { return !std::holds_alternative<bool*>(option.into); }
inline bool is_repeatable(const Option& option) {
  return std::holds_alternative<std::vector<std::string>*>(option.into);
}
// What follows "--": a program and its arguments, or only arguments.
inline bool is_trailing(const Option& option) { return option.name == "COMMAND" || option.name == "ARGUMENTS"; }

std::string label(const Option& option);  // "--allow TARGET...", "FILE", "-- COMMAND..."
std::string synopsis(const Usage& usage);
std::vector<Option> in_help_order(const Usage& usage);

std::string overview(const std::vector<Usage>& usages);
std::string command_help(const Usage& usage);

// What to write instead, for a first word that is no command, and for words that a command did not take.
std::string unknown_command_advice(const std::vector<Usage>& usages, std::string_view first);
std::string stray_word_advice(const Usage& usage, const std::vector<std::string>& strays, bool has_dashes);

}  // namespace ng
