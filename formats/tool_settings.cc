#include "formats/tool_settings.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/document.h"
#include "formats/git_config.h"
#include "formats/text_file.h"
#include "io/path.h"

namespace ng {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Patterns in lower case, separated by spaces. In a structured file, a key is its path with dots.
struct PublicKeys {
  std::string_view plain;
  std::string_view files;       // whose values name a file that the tool needs
  std::string_view references;  // credentials, which pass only as ${NAME}
};

PublicKeys public_keys(SettingsFormat format) {
  switch (format) {
    case SettingsFormat::kNpm:
      return {
          "registry @*:registry strict-ssl ca ca[[]] always-auth replace-registry-host omit-lockfile-registry-resolved "
          "ignore-scripts before min*-release-age audit fund update-notifier save-exact legacy-peer-deps fetch-*",
          "cafile", "*_authtoken *_auth *_password *:username"};
    case SettingsFormat::kYarn:
      return {"registry @*:registry strict-ssl ignore-scripts", "cafile"};
    case SettingsFormat::kYarnBerry:
      return {
          "npmregistryserver npmscopes.*.npmregistryserver *npmalwaysauth enablestrictssl enablescripts "
          "unsafehttpwhitelist",
          "cafilepath httpscafilepath", "*npmauthtoken"};
    case SettingsFormat::kPip:
      return {
          "index[-_]url extra[-_]index[-_]url trusted[-_]host no[-_]index find[-_]links timeout retries "
          "require[-_]* only[-_]binary no[-_]binary disable[-_]pip[-_]version[-_]check break[-_]system[-_]packages",
          "cert"};
    case SettingsFormat::kUv:
      return {
          "index.name index.url index.default index.explicit *index-url index-strategy native-tls exclude-newer "
          "*allow-insecure-host"};
    case SettingsFormat::kCargo:
      return {
          "source.*.registry source.*.replace-with registries.*.index registries.*.protocol registry.default net.retry "
          "net.offline net.git-fetch-with-cli http.timeout http.multiplexing http.check-revoke",
          "http.cainfo"};
    case SettingsFormat::kGo:
      return {"goproxy goprivate gonoproxy gosumdb gonosumdb goinsecure gotoolchain goflags go111module govcs"};
    case SettingsFormat::kConda:
      return {
          "channels default_channels channel_alias channel_priority custom_channels.* custom_multichannels.* "
          "mirrored_channels.* solver",
          "ssl_verify"};
    case SettingsFormat::kGit:
      return {
          "user.name user.email author.name author.email committer.name committer.email init.defaultbranch "
          "core.autocrlf core.eol pull.rebase pull.ff push.default push.autosetupremote safe.directory "
          "safe.barerepository url.[*].insteadof url.[*].pushinsteadof filter.lfs.*",
          "core.excludesfile core.attributesfile http.sslcainfo http.[*].sslcainfo"};
    case SettingsFormat::kMaven:
      break;
  }
  return {};
}

bool is_reference(std::string_view value, const SettingsContext& context) {
  return context.has_variable && value.starts_with("${") && value.ends_with('}') &&
         context.has_variable(std::string(value.substr(2, value.size() - 3)));
}

bool looks_like_a_token(std::string_view part) {
  const auto has = [&](bool (*test)(unsigned char)) { return std::ranges::any_of(part, test); };
  if (part.size() >= 32 && std::ranges::all_of(part, absl::ascii_isxdigit)) return true;
  return part.size() >= 16 && part.find_first_of(".%") == kNowhere && has(absl::ascii_isupper) &&
         has(absl::ascii_islower) && has(absl::ascii_isdigit);
}

// `edit` gets each URL from after its "://", with whether that is ssh's.
std::string with_urls_edited(std::string_view text, const auto& edit) {
  std::string out;
  for (size_t start = 0; (start = text.find("://")) != kNowhere;) {
    out += text.substr(0, start + 3);
    text.remove_prefix(start + 3);
    // In a list, the next one follows a comma or a bar.
    const size_t next = text.find("://");
    const size_t end = std::min(
        {text.find_first_of(" \t\n\"<"), next == kNowhere ? next : text.find_last_of(",|", next), text.size()});
    out += edit(text.substr(0, end), out.ends_with("ssh://"));
    text.remove_prefix(end);
  }
  return out.append(text);
}

class SettingsFilter {
 public:
  SettingsFilter(SettingsFormat format, const SettingsContext& context)
      : keys_(public_keys(format)), context_(context) {}

  // Lines of KEY=VALUE or, for yarn, KEY VALUE. pip's have sections, and go on in indented lines.
  std::string of_lines(std::string_view text, SettingsFormat format) {
    std::string out;
    std::string key;
    size_t key_indent = 0;
    for (const std::string_view line : split(text, '\n')) {
      const std::string_view content = trim(line);
      const size_t indent = line.find_first_not_of(" \t");
      if (content.empty() || content[0] == '#' || content[0] == ';') continue;
      const bool is_pip = format == SettingsFormat::kPip;
      std::string_view value = content;
      if (!is_pip || key.empty() || indent <= key_indent) {
        if (content[0] == '[') {
          out += fmt::format("{}]\n", content.substr(0, content.find(']')));
          key.clear();
          continue;
        }
        const size_t end = content.find_first_of(is_pip ? "=:" : format == SettingsFormat::kYarn ? " \t" : "=");
        key = lower(unquoted(content.substr(0, end)));
        key_indent = indent;
        value = end == kNowhere ? "" : content.substr(end + 1);
      }
      if (!passes(key, unquoted(value))) continue;
      const size_t comment = std::min(
          {line.find(" #", indent), line.find(" ;", indent), line.find("\t#", indent), line.find("\t;", indent)});
      out += without_tokens(line.substr(0, comment), context_) + "\n";
    }
    return out;
  }

  // As TOML, or else as JSON, which is YAML too. Empty if nothing of it passes.
  std::string of_node(const Node& node, const std::string& path, bool is_toml) {
    const bool is_table = node.kind == Node::Kind::kTable;
    if (!is_table && node.kind != Node::Kind::kList) {
      if (node.kind == Node::Kind::kOther || !passes(path, node.text)) return "";
      const bool is_word =
          node.kind != Node::Kind::kString || (!is_toml && (node.text == "true" || node.text == "false"));
      return is_word ? node.text : json_string(without_tokens(node.text, context_));
    }
    const bool is_top = is_toml && path.empty();
    std::string out;
    for (const Node& child : node.children) {
      const std::string inner =
          of_node(child, is_table ? path + (path.empty() ? "" : ".") + lower(child.key) : path, is_toml);
      if (inner.empty()) continue;
      if (!out.empty()) out += is_top ? "\n" : ", ";
      out += (is_table ? json_string(without_tokens(child.key)) + (is_toml ? " = " : ": ") : "") + inner;
    }
    return out.empty() || is_top ? out : is_table ? "{" + out + "}" : "[" + out + "]";
  }

  std::string of_git(std::string_view text, const std::string& path) {
    const auto settings = parse_git_config(text);
    if (!settings) throw Error("{} is not in the form of git's configuration", path);
    std::vector<GitSetting> kept;
    for (GitSetting setting : *settings) {
      if (is_one_of("include.path includeif.[*].path", setting.pattern()) && setting.value && context_.include) {
        setting.value = context_.include(*setting.value);
        if (setting.value->empty()) continue;
      } else if (!passes(setting.section == "filter" ? setting.name() : setting.pattern(),
                         setting.value.value_or(""))) {
        continue;
      }
      if (setting.value && setting.value->find('\r') != kNowhere)
        throw Error("{} has lines that end in CR alone, which git reads as one; save it with LF", path);
      if (setting.subsection) setting.subsection = without_logins(*setting.subsection);
      if (setting.value) setting.value = without_logins(*setting.value);
      kept.push_back(std::move(setting));
    }
    return edit_git_config("", {}, kept).value();
  }

  std::vector<std::string> files;

 private:
  static std::string_view unquoted(std::string_view text) {
    text = trim(text);
    return text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'')
               ? text.substr(1, text.size() - 2)
               : text;
  }

  bool passes(const std::string& key, std::string_view value) {
    if (is_one_of(keys_.references, key)) return is_reference(value, context_);
    if (!is_one_of(keys_.files, key)) return is_one_of(keys_.plain, key);
    files.emplace_back(value);
    return true;
  }

  PublicKeys keys_;
  const SettingsContext& context_;
};

// Maven has its passwords in elements of their own, and so only the mirrors are taken.
std::string maven_mirrors(std::string_view text) {
  std::string mirrors;
  bool is_inside = false;
  for (size_t tag = 0; (tag = text.find('<')) != kNowhere;) {
    if (is_inside) mirrors += text.substr(0, tag);
    text.remove_prefix(tag);
    const std::string_view close = text.starts_with("<!--") ? "-->" : ">";
    if (text.find(close) == kNowhere) break;
    const std::string_view element = text.substr(0, text.find(close) + close.size());
    is_inside |= element == "<mirror>";
    if (is_inside && close == ">") mirrors += element;
    is_inside &= element != "</mirror>";
    text.remove_prefix(element.size());
  }
  return fmt::format("<settings><mirrors>{}</mirrors></settings>\n", without_tokens(mirrors));
}

}  // namespace

std::string without_logins(std::string_view text, const SettingsContext& context) {
  return with_urls_edited(text, [&](std::string_view url, bool is_ssh) {
    // What follows a colon is a port, or else a password, in which people leave slashes unescaped.
    std::string_view authority = url.substr(0, url.find('/'));
    const size_t colon = authority.starts_with('[') ? kNowhere : authority.find(':');
    if (colon != kNowhere && authority.find('@') == kNowhere && !parse_number(authority.substr(colon + 1)))
      authority = url;
    std::string_view login = authority.substr(0, authority.rfind('@') + 1);
    url.remove_prefix(login.size());
    const std::string_view password = login.substr(0, login.size() - 1).substr(login.find(':') + 1);
    if (!is_reference(password, context) && (!is_ssh || login.find(':') != kNowhere)) login = "";
    return fmt::format("{}{}", login, url.substr(0, url.find('?')));
  });
}

std::string without_tokens(std::string_view text, const SettingsContext& context) {
  return with_urls_edited(without_logins(text, context), [](std::string_view url, bool) {
    const std::vector<std::string_view> parts = split(url, '/');
    std::string out(parts.empty() ? "" : parts[0]);
    for (size_t at = 1; at < parts.size(); ++at) {
      if (at == 1 && parts[at] == "t" && parts.size() > 3) {  // conda's /t/TOKEN
        ++at;
      } else {
        out += fmt::format("/{}", looks_like_a_token(parts[at]) ? "token-withheld" : parts[at]);
      }
    }
    return out;
  });
}

bool may_hold_credentials(std::string_view bytes) {
  const std::string text = lower(bytes);
  const auto is_in_it = [&](const char* word) { return text.find(word) != kNowhere; };
  return std::ranges::any_of(std::array{"token", "auth", "passw", "secret", "header", "key"}, is_in_it) ||
         text.find('\0') != kNowhere || without_tokens(bytes) != bytes;
}

PublicSettings public_settings(SettingsFormat format, std::string_view bytes, const std::string& path,
                               const SettingsContext& context) {
  SettingsFilter filter(format, context);
  std::string text = format == SettingsFormat::kGit ? "" : decode_mixed_text(bytes);
  if (format == SettingsFormat::kGit) {
    text = filter.of_git(bytes, path);
  } else if (format == SettingsFormat::kMaven) {
    text = maven_mirrors(text);
  } else if (format == SettingsFormat::kCargo || format == SettingsFormat::kUv) {
    text = filter.of_node(parse_toml(text, path), "", true) + "\n";
  } else if (format == SettingsFormat::kConda || format == SettingsFormat::kYarnBerry) {
    const Node documents = parse_yaml(text, path);
    text = documents.children.empty() ? "\n" : filter.of_node(documents.children[0], "", false) + "\n";
  } else {
    text = filter.of_lines(text, format);
  }
  return {std::move(text), std::move(filter.files)};
}

}  // namespace ng
