#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "common/text.h"
#include "formats/import.h"
#include "formats/sources.h"
#include "formats/tool_settings.h"
#include "io/path.h"

namespace ng {
namespace {

// Of Groovy or Kotlin: names, strings with their first quote, line ends and single signs, without comments.
std::vector<std::string_view> script_tokens(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    const auto through = [&](std::string_view close, size_t from) {
      return std::min(text.find(close, from), text.size() - close.size()) + close.size();
    };
    size_t size = 1;
    if (text.starts_with("/*")) {
      size = through("*/", 2);
    } else if (text.starts_with("//")) {
      size = std::min(text.find('\n'), text.size());
    } else if (text.starts_with(R"(""")") || text.starts_with("'''")) {
      size = through(text.substr(0, 3), 3);
    } else if (text[0] == '"' || text[0] == '\'') {
      while (size < text.size() && text[size] != text[0] && text[size] != '\n') size += text[size] == '\\' ? 2 : 1;
      tokens.push_back(text.substr(0, size++));
    } else if (!absl::ascii_isblank(text[0])) {
      const auto in_name = [&](size_t at) { return absl::ascii_isalnum(text[at]) || text[at] == '_'; };
      while (in_name(0) && size < text.size() && in_name(size)) ++size;
      tokens.push_back(text.substr(0, size));
    }
    text.remove_prefix(std::min(size, text.size()));
  }
  return tokens;
}

// What the statement that goes on at `at` sets a URL to. A string in it may be an argument, and then is not shown.
std::vector<Source> script_url(const std::vector<std::string_view>& tokens, size_t at, Source::Kind kind) {
  const size_t end = std::min(at + 32, tokens.size());
  const auto is = [&](std::string_view words) { return at < end && is_one_of(words, std::string(tokens[at])); };
  while (is("[(=.:] url uri set new URI URL create java net") || (is("\n") && tokens[at - 1] == "(")) ++at;
  if (at == end || is("[{})\n] file layout rootProject rootDir projectDir buildDir")) return {};
  if (!is("[\"']*")) {
    std::string expression;
    for (; at < end && !is("[{});\n]"); ++at) expression += is("[\"']*") ? "..." : tokens[at];
    return {{Source::Kind::kUnread, expression.substr(0, expression.find('('))}};
  }
  if (is("?$root[DP]* ?${root[DP]* ?$projectDir* ?${projectDir* ?$buildDir* ?${buildDir*")) return {};
  if (is("?$*")) return {{Source::Kind::kUnread, without_logins(tokens[at].substr(1))}};
  return sources_in(tokens[at].substr(1), kind);
}

}  // namespace

std::vector<Source> gradle_sources(std::string_view text) {
  using enum Source::Kind;
  const std::vector<std::string_view> tokens = script_tokens(text);
  std::vector<Source> sources;
  const auto add = [&](const std::vector<Source>& more) { sources.insert(sources.end(), more.begin(), more.end()); };
  struct Block {
    bool lists = false;  // repositories
    bool publishes = false;
  };
  std::vector<Block> blocks(1);
  Block next;  // with what the statement at hand has said
  for (size_t at = 0; at < tokens.size(); ++at) {
    const std::string token(tokens[at]);
    if (token == "{") blocks.push_back(next);
    if (token == "}" && blocks.size() > 1) blocks.pop_back();
    if (token == "}" || token == ";" || (token == "\n" && at + 1 < tokens.size() && tokens[at + 1] != "{"))
      next = blocks.back();
    next.lists |= token == "repositories";
    next.publishes |= token == "publishing" || token == "uploadArchives";
    if (token == "from" && at > 1 && (tokens[at - 1] == "apply" || tokens[at - 2] == "apply")) {
      for (const Source& script : script_url(tokens, at + 1, kFile)) {
        if (script.kind == kFile) sources.push_back(script);
      }
    }
    if (!next.lists || next.publishes) continue;
    const bool is_call = at + 1 < tokens.size() && (tokens[at + 1] == "(" || tokens[at + 1] == "{");
    if (is_call && token == "google") sources.push_back({kRegistry, "https://dl.google.com/dl/android/maven2"});
    if (is_call && token == "jcenter") sources.push_back({kRegistry, "https://jcenter.bintray.com"});
    if (is_one_of("url setUrl artifactUrls", token) || (is_call && is_one_of("maven ivy", token)))
      add(script_url(tokens, at + 1, kRegistry));
  }
  return sources;
}

std::vector<Source> maven_sources(std::string_view text) {
  std::vector<std::string_view> open;
  std::map<std::string, std::string_view> properties;
  std::vector<std::string> urls;
  for (size_t tag = 0; (tag = text.find('<')) != std::string_view::npos;) {
    const std::string_view content = trim(text.substr(0, tag));
    text.remove_prefix(tag);
    const std::string_view close = text.starts_with("<!--") ? "-->" : ">";
    const size_t end = text.find(close);
    if (end == std::string_view::npos) break;
    const std::string_view element = text.substr(1, end - 1);
    text.remove_prefix(end + close.size());
    if (!element.starts_with('/')) {
      const bool opens = !element.starts_with('!') && !element.starts_with('?') && !element.ends_with('/');
      if (opens) open.push_back(element.substr(0, element.find_first_of(" \t\n")));
      continue;
    }
    const auto above = [&](size_t steps) { return steps < open.size() ? open[open.size() - 1 - steps] : ""; };
    if (above(1) == "properties") properties.emplace(fmt::format("${{{}}}", above(0)), content);
    if (above(0) == "url" && (above(2) == "repositories" || above(2) == "pluginRepositories" || above(2) == "mirrors"))
      urls.emplace_back(content);
    if (!open.empty()) open.pop_back();
  }
  std::vector<Source> sources;
  for (std::string& url : urls) {
    const size_t start = std::min(url.find("${"), url.size());
    const auto property = properties.find(url.substr(start, url.find('}', start) + 1 - start));
    if (property != properties.end()) url.replace(start, property->first.size(), property->second.substr(0, 1024));
    if (!url.starts_with("file:")) std::ranges::move(sources_in(url, Source::Kind::kRegistry), back_inserter(sources));
  }
  return sources;
}

std::vector<Source> bundler_sources(std::string_view text) {
  using enum Source::Kind;
  std::vector<Source> sources;
  bool in_git = false;  // the lock file's section
  for (const std::string_view line : split(text, '\n')) {
    if (!line.starts_with(' ')) in_git = line == "GIT";
    const std::vector<std::string> words = words_of(without_logins(line.substr(0, 4096)), " \t,()\"'");
    for (size_t at = 0; at + 1 < words.size(); ++at) {
      const std::string& value = words[words[at + 1] == "=>" && at + 2 < words.size() ? at + 2 : at + 1];
      const auto is = [&](std::string_view key) {
        return words[at] == fmt::format("{}:", key) || words[at] == fmt::format(":{}", key) ||
               (at == 0 && words[at] == key);
      };
      std::vector<Source> named;
      if (is("source")) named = sources_in(value, kRegistry);
      if (is("source") && named.empty()) named = {{kUnread, value}};
      if (is("git") || is("remote")) named = sources_in(value, is("git") || in_git ? kGit : kRegistry);
      if (is("github")) named = npm_dependency_sources(value);
      std::ranges::move(named, std::back_inserter(sources));
    }
  }
  return sources;
}

}  // namespace ng
