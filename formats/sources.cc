#include "formats/sources.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/document.h"
#include "formats/import.h"
#include "formats/preset.h"
#include "formats/syntax.h"
#include "formats/tool_settings.h"
#include "io/path.h"

namespace ng {
namespace {

constexpr size_t kValueBytes = 4096;

void add_leaves(const Node& node, const std::string& key, std::string_view keys, std::vector<SettingValue>& values) {
  if (node.kind == Node::Kind::kString && is_one_of(keys, key)) values.push_back({key, node.text});
  for (const Node& child : node.children) {
    const bool is_member = node.kind == Node::Kind::kTable;
    add_leaves(child, is_member ? key + (key.empty() ? "" : ".") + lower(child.key.substr(0, 256)) : key, keys, values);
  }
}

std::vector<SettingValue> values_in_lines(std::string_view keys, std::string_view text) {
  std::vector<SettingValue> values;
  std::string key;
  for (std::string_view line : split(text, '\n')) {
    line = line.substr(0, kValueBytes);
    const std::vector<std::string> words = words_of(line, " \t\"'<>=:");
    if (words.empty() || words[0].starts_with(';')) continue;
    const std::string first = lower(words[words[0] == "-" && words.size() > 1 ? 1 : 0]);
    const bool is_item = words[0] == "-" || (first.starts_with("http") && absl::ascii_isblank(line[0]));
    key = is_one_of(keys, first) ? first : is_item ? key : "";
    line = line.substr(0, std::min({line.find(" #"), line.find(" ;"), line.find("\t#"), line.find("\t;")}));
    if (!key.empty()) values.push_back({key, std::string(line)});
  }
  return values;
}

// Long, and not like a name that a person gave.
bool may_be_a_token(std::string_view segment) {
  const auto digits = std::ranges::count_if(segment, absl::ascii_isdigit);
  const bool has_words = segment.find_first_of("-_.") != std::string_view::npos;
  return segment.size() >= 16 && (std::ranges::any_of(segment, absl::ascii_isupper) || digits > (has_words ? 4 : 0));
}

}  // namespace

std::vector<SettingValue> values_under(std::string_view keys, std::string_view text, const std::string& name) {
  const bool is_toml = is_one_of("*.toml *Pipfile *uv.lock *poetry.lock *Cargo.lock", name);
  if (!is_toml && !is_one_of("*.yml *.yaml *condarc *CONDARC *mambarc *package.json", name))
    return values_in_lines(keys, text);
  std::vector<SettingValue> values;
  add_leaves(is_toml ? parse_toml(text, name) : parse_yaml(text, name), "", keys, values);
  return values;
}

std::vector<Source> sources_in(std::string_view value, Source::Kind usual) {
  using enum Source::Kind;
  const std::string text = without_logins(value.substr(0, kValueBytes));
  std::vector<Source> sources;
  for (std::string word : words_of(text, " \t\n\"'<>,|()")) {
    if (word.starts_with("git@") && word.find(':') != std::string::npos)
      word = "ssh://" + word.replace(word.find(':'), 1, "/");
    const std::string folded = lower(word);
    const size_t start =
        std::min({folded.find("http://"), folded.find("https://"), folded.find("ssh://"), folded.find("git://")});
    if (start == std::string::npos) continue;
    const std::string url = word.substr(start, word.find_first_of("?#", start) - start);
    const bool is_git = folded[start] != 'h' || is_one_of("*git+ registry+", folded.substr(0, start));
    const bool is_unread = split_url(url).host.find_first_of("${%") != std::string::npos;
    sources.push_back({is_unread ? kUnread : is_git ? kGit : usual == kChannel ? kHost : usual, url});
  }
  if (!sources.empty()) return sources;
  if (const size_t at = text.find("${"); at != std::string::npos && usual != kFile)
    return {{kUnread, text.substr(at, text.find('}', at) + 1 - at)}};
  const std::string name(trim(text));
  if (usual == kChannel && is_one_of("[0-9A-Za-z_]*", name) && name.find(':') == std::string::npos)
    return {{kChannel, name}};
  return {};
}

std::vector<Source> npm_dependency_sources(std::string_view value) {
  const std::string spec(trim(value.substr(0, value.find('#'))));
  const size_t colon = spec.find(':');
  const std::string forge = colon == std::string::npos ? "github" : spec.substr(0, colon);
  const std::string repository = spec.substr(colon + 1);
  if (is_one_of("github gitlab bitbucket", forge) && is_one_of("[0-9A-Za-z]*/*", repository))
    return {{Source::Kind::kGit, fmt::format("https://{}.{}/{}", forge, forge[0] == 'b' ? "org" : "com", repository)}};
  return sources_in(value, spec.ends_with(".git") ? Source::Kind::kGit : Source::Kind::kFile);
}

std::vector<Source> conda_dependency_sources(std::string_view value) {
  const size_t end = value.find("::");
  return sources_in(value.substr(0, end), end == std::string_view::npos ? Source::Kind::kHost : Source::Kind::kChannel);
}

SplitUrl split_url(std::string_view url) {
  const size_t mark = std::min(url.find("://"), url.size());
  const std::string_view rest = url.substr(std::min(mark + 3, url.size()));
  const std::string_view authority = rest.substr(0, rest.find('/'));
  const std::string_view path = rest.substr(authority.size());
  return {lower(url.substr(0, mark)), lower(authority.substr(authority.rfind('@') + 1)),
          std::string(path.substr(0, path.find_last_not_of('/') + 1))};
}

Error unread_source(std::string_view preset, const Source& source) {
  return Error(R"({} is an expression; write the preset "{}=URL" with what it stands for)",
               printable(without_tokens(source.url)), preset);
}

std::string preset_use(std::string_view preset, const Source& source, bool shown) {
  if (source.kind == Source::Kind::kUnread) throw unread_source(preset, source);
  SplitUrl url = split_url(source.url);
  const Target target = parse_target(url.origin());
  if (target.name.text() == "localhost")
    throw Error("no policy can open {}; for the host's loopback, use --host-port", target.text());
  if (target.kind == Target::Kind::kWildcard)
    throw Error("{} is not one host; add it to `allow` if you trust it", target.text());
  std::string use = fmt::format("{}={}://{}", preset, url.scheme,
                                printable(url.host, url.host.size()) == url.host ? url.host : target.text());
  if (source.kind == Source::Kind::kHost) url.path.clear();
  for (const std::string_view segment : split(url.path, '/')) {
    if ((shown && may_be_a_token(segment)) || segment.find_first_of("$@{*") != std::string_view::npos) break;
    if (printable(segment, segment.size()) != segment) break;  // a policy cannot spell it
    if (!segment.empty()) use += fmt::format("/{}", segment);
  }
  expand_preset(use);
  return use;
}

}  // namespace ng
