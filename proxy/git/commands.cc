#include "proxy/git/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/cursor.h"
#include "common/text.h"
#include "policies/request.h"
#include "proxy/secrets/encoding.h"

namespace ng {
namespace {

constexpr size_t kLongestPktLine = 65520;  // with its four digits
constexpr std::string_view kNoCommand = "the push does not begin with a list of refs as git writes it";

bool is_object_id(std::string_view id) {
  return (id.size() == 40 || id.size() == 64) && id.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// "OLD NEW REF"
bool add_command(std::string_view line, PushCommands& push) {
  const auto words = split(line, ' ');
  if (words.size() != 3 || !is_object_id(words[0]) || !is_object_id(words[1]) || words[0].size() != words[1].size() ||
      !is_ref_name(words[2])) {
    return false;
  }
  push.commands.push_back({words[2], words[1].find_first_not_of('0') == std::string_view::npos});
  return true;
}

void add_line(std::string_view line, PushCommands& push) {
  if (line.ends_with('\n')) line.remove_suffix(1);
  if (push.commands.empty() && line.starts_with("shallow ") && is_object_id(line.substr(8))) return;
  if (const size_t nul = line.find('\0'); nul != std::string_view::npos && push.commands.empty()) {
    push.capabilities = line.substr(nul + 1);
    line = line.substr(0, nul);
  }
  // The rest of a flawed list is still read, since git prints a reason only for a ref that the report names.
  if (add_command(line, push) || !push.flaw.empty()) return;
  push.flaw = line == "push-cert" ? "a signed push is not read; use --no-signed" : kNoCommand;
}

// A forge acts on these: one option has GitLab merge the branch, and another has Gitea make the repository public.
void add_option(std::string_view line, PushCommands& push) {
  constexpr std::array<std::string_view, 7> kHarmless{"ci.skip",
                                                      "integrations.skip_ci",
                                                      "merge_request.create",
                                                      "merge_request.target",
                                                      "merge_request.title",
                                                      "merge_request.description",
                                                      "merge_request.draft"};
  if (line.ends_with('\n')) line.remove_suffix(1);
  if (push.flaw.empty() && std::ranges::count(kHarmless, line.substr(0, line.find('='))) == 0)
    push.flaw = "a push option that is not known to be harmless could act on the repository; push without it";
}

// False until the list's end has come.
bool read_list(Cursor& in, PushCommands& push, void (*add)(std::string_view, PushCommands&)) {
  while (in.rest().size() >= 4) {
    const size_t size = hex_value(in.take(4), 4).value_or(1);
    if (size <= 4 || size > kLongestPktLine) {
      if (size != 0) push.flaw = kNoCommand;
      return true;
    }
    const std::string_view line = in.take(size - 4);
    if (in.ok()) add(line, push);
  }
  return false;
}

std::string pkt_line(std::string_view text) { return fmt::format("{:04x}{}", text.size() + 4, text); }

}  // namespace

bool PushCommands::asks_for(std::string_view capability) const {
  return std::ranges::count(split(capabilities, ' '), capability) > 0;
}

PushCommands read_commands(std::string_view bytes) {
  PushCommands push;
  Cursor in(bytes);
  bool ended = read_list(in, push, add_line);
  // Servers split the capabilities in more ways than asks_for() does.
  if (ended && push.flaw.empty() && push.capabilities.find("push-options") != std::string_view::npos)
    ended = read_list(in, push, add_option);
  if (ended) push.size = bytes.size() - in.rest().size();
  return push;
}

std::string refusal_report(const PushCommands& push, const std::vector<std::string>& reasons,
                           std::string_view failure) {
  std::string report = pkt_line(fmt::format("unpack {}\n", failure.empty() ? "ok" : failure));
  for (size_t i = 0; i < reasons.size(); ++i)
    report += pkt_line(fmt::format("ng {} {}\n", push.commands.at(i).ref, reasons[i]));
  report += "0000";
  if (!push.asks_for("side-band-64k")) return report;
  constexpr size_t kPiece = kLongestPktLine - 5;
  std::string banded;
  for (size_t at = 0; at < report.size(); at += kPiece) banded += pkt_line('\1' + report.substr(at, kPiece));
  return banded + "0000";
}

}  // namespace ng
