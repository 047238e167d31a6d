#include "formats/proxy_settings.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/git_config.h"
#include "formats/proxy_syntax.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {
namespace {

constexpr size_t kNoPlace = std::string_view::npos;

// A path starts at the root or with a variable.
constexpr std::string_view kProxyFiles =
    "$HOME/.npmrc $npm_config_userconfig $NPM_CONFIG_USERCONFIG $npm_config_globalconfig $NPM_CONFIG_GLOBALCONFIG "
    "/etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc $XDG_CONFIG_HOME/pnpm/rc $HOME/.yarnrc $HOME/.yarnrc.yml "
    "$PIP_CONFIG_FILE $XDG_CONFIG_HOME/pip/pip.conf $HOME/.pip/pip.conf /etc/pip.conf /etc/xdg/pip/pip.conf "
    "$VIRTUAL_ENV/pip.conf $CONDARC $HOME/.condarc /etc/conda/.condarc "
    "$GIT_CONFIG_GLOBAL $HOME/.gitconfig $XDG_CONFIG_HOME/git/config /etc/gitconfig "
    "$CURL_HOME/.curlrc $HOME/.curlrc $XDG_CONFIG_HOME/curlrc $WGETRC $HOME/.wgetrc /etc/wgetrc "
    "$CARGO_HOME/config.toml $CARGO_HOME/config $HOME/.gemrc $HOME/.m2/settings.xml /etc/maven/settings.xml "
    "$GRADLE_USER_HOME/gradle.properties /etc/apt/apt.conf /etc/apt/apt.conf.d/* /etc/dnf/dnf.conf /etc/yum.conf "
    "/etc/environment /etc/profile /etc/profile.d/* /etc/bash.bashrc /etc/bashrc $HOME/.profile $HOME/.bash_profile "
    "$HOME/.bashrc $HOME/.zshenv $HOME/.zprofile $HOME/.zshrc $HOME/.docker/config.json";

std::string_view without_quotes(std::string_view text) {
  constexpr std::string_view kAround = " \t\r\n=:\"'";
  text.remove_prefix(std::min(text.find_first_not_of(kAround), text.size()));
  return text.substr(0, text.find_last_not_of(kAround) + 1);
}

// KEY=VALUE, KEY: VALUE or KEY VALUE. A key with no value goes on in the lines that are indented further.
ProxySettings of_keyed_lines(std::string_view text) {
  constexpr std::string_view kUrlKeys = "-x proxy http[-_.]proxy https[-_]proxy httpproxy httpsproxy ftp[-_]proxy";
  constexpr std::string_view kOtherKeys =
      "-U proxy[-_]user* proxy[-_]pass* proxy_servers proxy1.0 preproxy socks[45]* systemprop.*.proxy[hup]* "
      "systemprop.socksproxy*";
  ProxySettings settings;
  size_t block_indent = kNoPlace;
  for (size_t end = 0; !text.empty(); text.remove_prefix(end)) {
    end = std::min(text.find_first_of("\r\n"), text.size() - 1) + 1;
    if (text.substr(end - 1).starts_with("\r\n")) ++end;
    const std::string_view line = text.substr(0, end);
    const size_t indent = line.find_first_not_of(" \t");
    const bool is_in_block = !trim(line).empty() && indent > block_indent;
    if (!is_in_block && !trim(line).empty()) block_indent = kNoPlace;
    // A comment counts only if it may hold a login.
    std::string_view content =
        line.substr(std::min(line.find_first_not_of(line.find('@') == kNoPlace ? " \t:\"" : " \t:\"#;"), end));
    for (const std::string_view opening : {"\xef\xbb\xbf", "--"}) {
      if (content.starts_with(opening)) content.remove_prefix(opening.size());
    }
    std::string key(content.substr(0, content.find_first_of(" \t\r\n=:\"")));
    const std::string_view value = without_quotes(content.substr(key.size()));
    if (key.size() > 2) key = lower(key);
    const bool is_url = is_one_of(kUrlKeys, key) || is_one_of("systemprop.*.proxyhost", key);
    const bool is_off = is_one_of("false null none _none_", lower(value));
    if (!is_in_block && (is_off || (!is_url && !is_one_of(kOtherKeys, key)))) {
      settings.rest += line;
      continue;
    }
    const std::string_view url = is_in_block ? without_quotes(split(trim(line), ' ').back()) : is_url ? value : "";
    if (!url.empty() && !content.starts_with('#')) settings.urls.emplace_back(url);
    if (!is_in_block && value.empty()) block_indent = indent;
  }
  return settings;
}

ProxySettings of_git_settings(std::string_view text) {
  const auto is_proxy = [](const GitSetting& each) {
    return is_one_of("http.proxy http.[*].proxy https.proxy remote.[*].proxy", each.pattern()) &&
           !each.value.value_or("").empty();
  };
  ProxySettings settings{edit_git_config(std::string(text), is_proxy, {}).value_or(std::string(text))};
  for (const GitSetting& setting : parse_git_config(text).value_or(std::vector<GitSetting>())) {
    if (is_proxy(setting)) settings.urls.push_back(setting.value.value_or(""));
  }
  if (settings.urls.empty()) settings.rest = text;
  return settings;
}

// apt's options nest in several ways, and in each the word before a proxy's quoted URL has "proxy" in it.
ProxySettings of_apt_settings(std::string_view text) {
  ProxySettings settings;
  for (size_t open = 0; (open = text.find('"')) != kNoPlace;) {
    const size_t close = std::min(text.find_first_of("\"\n", open + 1), text.size() - 1);
    const std::string_view before = trim(text.substr(0, open));
    const std::string_view value = text.substr(open + 1, close - open - 1);
    const bool is_proxy =
        is_one_of("*proxy*", lower(before.substr(before.find_last_of(" \t\n{;") + 1))) && value.find("://") != kNoPlace;
    if (is_proxy) settings.urls.emplace_back(value);
    settings.rest += is_proxy ? fmt::format("{}\"DIRECT\"", text.substr(0, open)) : text.substr(0, close + 1);
    text.remove_prefix(close + 1);
  }
  settings.rest += text;
  return settings;
}

ProxySettings of_maven_settings(std::string_view text) {
  const auto inside = [](std::string_view element, const std::string& tag) {
    const size_t start = element.find(tag);
    element = start == kNoPlace ? "" : element.substr(start + tag.size());
    return trim(element.substr(0, element.find('<')));
  };
  ProxySettings settings;
  for (size_t start = 0; (start = text.find('<')) != kNoPlace;) {
    const bool is_proxy = text.substr(start).starts_with("<proxy>");
    const std::string_view closing = is_proxy ? "</proxy>" : text.substr(start).starts_with("<!--") ? "-->" : ">";
    const size_t close = text.find(closing, start);
    if (close == kNoPlace) break;
    const std::string_view element = text.substr(start, close - start);
    if (is_proxy) {
      const std::string_view port = inside(element, "<port>");
      settings.urls.push_back(fmt::format("{}:{}", inside(element, "<host>"), port.empty() ? "8080" : port));
    }
    settings.rest += text.substr(0, is_proxy ? start : close + closing.size());
    text.remove_prefix(close + closing.size());
  }
  settings.rest += text;
  return settings;
}

// The length of a shell's word, or none if only a shell could tell. A quote that is not closed on its line closes one
// around the word.
std::optional<size_t> shell_word_length(std::string_view text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  size_t at = 0;
  for (; at < line.size() && std::string_view(" \t;&|)").find(line[at]) == kNoPlace; ++at) {
    if (line[at] == '\\')
      ++at;
    else if (line[at] == '"' || line[at] == '\'') {
      const size_t close = line.find(line[at], at + 1);
      if (close == kNoPlace) break;
      at = close;
    }
  }
  if (at > line.size() || line.substr(0, at).find_first_of("(`") != kNoPlace) return std::nullopt;
  return at;
}

// Each assignment goes to a variable that nothing reads, so that the script keeps its shape.
ProxySettings of_shell_script(std::string_view text) {
  ProxySettings settings;
  for (size_t equals = 0; (equals = text.find('=')) != kNoPlace;) {
    size_t start = equals;
    while (start > 0 && (absl::ascii_isalnum(text[start - 1]) || text[start - 1] == '_')) --start;
    const std::string_view name = text.substr(start, equals - start);
    const bool is_proxy =
        (start == 0 || std::string_view("${-").find(text[start - 1]) == kNoPlace) && is_proxy_variable(name);
    const size_t length = is_proxy ? shell_word_length(text.substr(equals + 1)).value_or(0) : 0;
    if (is_proxy && holds_proxy_url(name)) settings.urls.emplace_back(without_quotes(text.substr(equals + 1, length)));
    settings.rest += is_proxy ? fmt::format("{}_withheld=", text.substr(0, start)) : text.substr(0, equals + 1);
    text.remove_prefix(equals + 1 + length);
  }
  settings.rest += text;
  return settings;
}

std::vector<std::string> places_of_proxies(std::map<std::string, std::string> variables) {
  if (const std::string home = variables["HOME"]; !home.empty()) {
    variables.emplace("XDG_CONFIG_HOME", home + "/.config");
    variables.emplace("CARGO_HOME", home + "/.cargo");
    variables.emplace("GRADLE_USER_HOME", home + "/.gradle");
  }
  std::vector<std::string> paths;
  for (const std::string_view place : split(kProxyFiles, ' ')) {
    const size_t slash = std::min(place.find('/'), place.size());
    if (slash == 0) {
      std::ranges::move(matches("", std::string(place)), std::back_inserter(paths));
    } else if (const std::string& start = variables[std::string(place.substr(1, slash - 1))]; start.starts_with('/')) {
      paths.push_back(start + std::string(place.substr(slash)));
    }
  }
  return paths;
}

// For a login in a form that no reader above knows. The name of an assignment stays, and so does the file's shape.
std::string without_login(std::string_view text, const HoldsLogin& holds_login) {
  std::string rest;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, std::max<size_t>(1, text.find_first_of(" \t\r\n\"'<>")));
    const std::string name(word.substr(0, word.find('=') + 1));
    rest += holds_login(" " + std::string(word)) ? (holds_login(name) ? "" : name) + "withheld" : std::string(word);
    text.remove_prefix(word.size());
  }
  return rest;
}

bool is_git_settings(const std::string& path) { return is_one_of("*gitconfig* */git/config", path); }

std::vector<std::string> included_by_git(const std::string& path, std::string_view text, const std::string& home) {
  std::vector<std::string> paths;
  for (const GitSetting& setting : parse_git_config(text).value_or(std::vector<GitSetting>())) {
    if (!is_one_of("include.path includeif.[*].path", setting.pattern()) || paths.size() == bound::kIncludedFiles)
      continue;
    const std::string name = setting.value.value_or("");
    paths.push_back(name.starts_with("~/") ? home + name.substr(1) : path_from(parent_of(path), name));
  }
  return paths;
}

}  // namespace

ProxySettings take_out_proxies(const std::string& path, std::string_view text) {
  if (is_one_of("/etc/environment /etc/profile.d/* */profile */.*profile *bashrc */.zshenv */.zshrc", path))
    return of_shell_script(text);
  if (path.ends_with(".json")) return {std::string(text)};  // Docker's client passes its proxies on, and uses none
  if (is_git_settings(path)) return of_git_settings(text);
  if (path.starts_with("/etc/apt/")) return of_apt_settings(text);
  return path.ends_with(".xml") ? of_maven_settings(text) : of_keyed_lines(text);
}

std::vector<ProxyFile> files_with_proxies(const std::map<std::string, std::string>& variables,
                                          const HoldsLogin& holds_login) {
  std::vector<ProxyFile> files;
  std::vector<std::string> paths = places_of_proxies(variables);
  const size_t most = paths.size() + bound::kIncludedFiles;
  for (size_t at = 0; at < std::min(paths.size(), most); ++at) {
    const std::string path = paths[at];
    if (!is_regular_file(path) || std::ranges::count(files, path, &ProxyFile::path) > 0) continue;
    try {
      const std::string text = read_file(path, bound::kSettingsBytes);
      if (is_git_settings(path) && variables.contains("HOME"))
        std::ranges::move(included_by_git(path, text, variables.at("HOME")), std::back_inserter(paths));
      const bool may_name_one = lower(text).find("proxy") != kNoPlace || path.ends_with("curlrc");
      ProxySettings settings = may_name_one ? take_out_proxies(path, text) : ProxySettings{text};
      if (holds_login) settings.rest = without_login(settings.rest, holds_login);
      if (settings.rest != text) files.push_back({path, std::move(settings)});
    } catch (const Error&) {
      continue;  // the command cannot read it either
    }
  }
  return files;
}

std::vector<WebProxy> proxies_in_use(const std::map<std::string, std::string>& variables) {
  std::vector<WebProxy> proxies;
  for (NamedProxy& named : proxies_named_in(variables)) proxies.push_back(std::move(named.proxy));
  for (const ProxyFile& file : files_with_proxies(variables, nullptr)) {
    for (const std::string& url : file.settings.urls) {
      const std::optional<WebProxy> proxy = place_of_proxy(url);
      if (proxy && proxies.size() < bound::kKnownProxies &&
          std::ranges::count(proxies, proxy->text(), &WebProxy::text) == 0)
        proxies.push_back(*proxy);
    }
  }
  return proxies;
}

}  // namespace ng
