#include "formats/profile.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <set>
#include <span>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/document.h"
#include "formats/json_patch.h"
#include "formats/spelling.h"
#include "formats/text_file.h"

namespace ng {
namespace {

struct ProfileFile {
  std::string_view name;
  std::string_view text;
};

constexpr ProfileFile kProfileFiles[] = {
#include "profiles.inc"
};

class ProfileReader {
 public:
  explicit ProfileReader(const std::string& path) : path_(path) {}

  Profile read(const Node& root) && {
    Credential common{.rules = {.path = path_}};
    std::span<const Node> credentials;
    members(root, "the profile", "version command login_advice pass conflicts expose credential", &common,
            [&](const std::string& key, const Node& value) {
              if (key == "version" && trim(value.text) != "1")
                fail(value, "this namegate reads version 1; write version = 1, or upgrade namegate");
              if (key == "command") profile_.command = text(value);
              if (key == "login_advice") profile_.login_advice = printable(text(value), bound::kProfileTextBytes);
              if (key == "pass") profile_.pass = each(value, &ProfileReader::variable_name);
              if (key == "conflicts") profile_.conflicts = each(value, &ProfileReader::variable_name);
              if (key == "expose") profile_.expose = each(value, &ProfileReader::outside_path);
              if (key == "credential") credentials = items(value);
            });
    if (profile_.command.empty()) fail(root, R"(the profile names no program; add command = "NAME")");
    if (credentials.empty()) fail(root, "the profile has no way to sign in; add a [[credential]] with its `name`");
    for (const Node& table : credentials) profile_.credentials.push_back(credential(table, common));
    return std::move(profile_);
  }

 private:
  [[noreturn]] void fail(const Node& node, const std::string& why) const {
    throw Error("{}:{}: {}", path_, std::max(node.line, 1), why);
  }

  // One value stands for a list of one.
  std::span<const Node> items(const Node& node) const {
    if (node.children.size() > bound::kProfileItems)
      fail(node, fmt::format("a list or table of a profile can hold {} items; remove some", bound::kProfileItems));
    return node.kind == Node::Kind::kList ? std::span(node.children) : std::span(&node, 1);
  }

  std::span<const Node> entries(const Node& table, std::string_view shape) const {
    if (items(table).data() != &table || table.kind != Node::Kind::kTable)
      fail(table, fmt::format("a table is expected here; write {} and its keys below", shape));
    return table.children;
  }

  // Calls visit(key, value) for the `own` keys. With `into`, it also reads those that a credential may add to.
  void members(const Node& table, std::string_view shape, std::string own, Credential* into, auto visit) const {
    if (into) own += " arguments env file presets allow deny quiet rule";
    const std::vector<std::string_view> words = split(own, ' ');
    const std::vector<std::string> known(words.begin(), words.end());
    Node policy{.kind = Node::Kind::kTable, .line = table.line};
    std::set<std::string> seen;
    for (const Node& member : entries(table, shape)) {
      const std::string key = lower(trim(member.key));
      if (std::ranges::count(known, key) == 0)
        fail(member,
             fmt::format("unknown key \"{}\" in {}; {}", printable(member.key, 64), shape, suggestion(key, known)));
      if (!seen.insert(key).second)
        fail(member, fmt::format("`{}` is written twice, in different case; keep one", key));
      if (key == "presets" || key == "allow" || key == "deny" || key == "quiet" || key == "rule") {
        policy.children.push_back(member);
      } else if (into && (key == "arguments" || key == "env" || key == "file")) {
        add_setting(key, member, *into);
      } else {
        visit(key, member);
      }
    }
    if (into) into->rules.tables.push_back(std::move(policy));
  }

  void add_setting(const std::string& key, const Node& value, Credential& into) const {
    if (key == "arguments") {
      for (const Node& word : items(value)) into.arguments.push_back(pattern(word));
    } else if (key == "env") {
      for (const Node& member : entries(value, "[env]"))
        into.variables[variable_name({Node::Kind::kString, member.line, "", member.key})] = pattern(member);
    } else {
      for (const Node& table : items(value)) into.files.push_back(seeded_file(table));
    }
  }

  SeededFile seeded_file(const Node& table) const {
    SeededFile file;
    members(table, "[[file]]", "path json", nullptr, [&](const std::string& key, const Node& value) {
      if (key == "path") file.path = inside_path(value);
      if (key != "json") return;
      file.patch = pattern(value);
      if (!is_json_object(file.patch)) fail(value, R"(`json` takes a JSON object, like '{"theme": "dark"}')");
    });
    if (file.path.empty() || file.patch.empty()) fail(table, "a [[file]] needs both `path` and `json`");
    return file;
  }

  Credential credential(const Node& table, Credential made) const {
    bool is_confined = false;
    Node secret{.kind = Node::Kind::kTable, .line = table.line};
    members(table, "[[credential]]", "name login own_requests_only hosts headers query json_fields form_fields", &made,
            [&](const std::string& key, const Node& value) {
              if (key == "name") {
                made.secret = secret.key = variable_name(value);
              } else if (key == "own_requests_only") {
                if (value.kind != Node::Kind::kBoolean) fail(value, "`own_requests_only` takes true or false");
                is_confined = value.text == "true";
              } else if (key == "login") {
                read_login(value, made);
              } else {
                secret.children.push_back(value);
              }
            });
    if (made.secret.empty()) fail(table, R"(the credential has no name; add one, like name = "EXAMPLE_API_KEY")");
    if (made.login) made.login->secret = made.secret;
    made.rules.secret = made.secret;
    made.rules.is_login = made.login.has_value();
    made.rules.is_confined = is_confined;
    made.rules.tables.back().children.push_back({Node::Kind::kTable, table.line, "secret", "", {std::move(secret)}});
    read_policy({.profile = std::make_shared<ProfileRules>(made.rules)});
    return made;
  }

  void read_login(const Node& table, Credential& into) const {
    Login& login = into.login.emplace();
    members(table, "[credential.login]",
            "path inside access_token refresh_token id_token expires_at_ms refreshed_at keep id_token_claims token_url",
            nullptr, [&](const std::string& key, const Node& value) {
              if (key == "path") into.login_paths = each(value, &ProfileReader::outside_path);
              if (key == "inside") into.login_inside = inside_path(value);
              if (key == "access_token") login.access_token = pointer(value);
              if (key == "refresh_token") login.refresh_token = pointer(value);
              if (key == "id_token") login.id_token = pointer(value);
              if (key == "expires_at_ms") login.expires_at_ms = pointer(value);
              if (key == "refreshed_at") login.refreshed_at = pointer(value);
              if (key == "keep") login.keep = each(value, &ProfileReader::pointer);
              if (key == "id_token_claims") login.id_token_claims = each(value, &ProfileReader::text);
              if (key == "token_url") login.token_url = text(value);
              if (key == "token_url" && !login.token_url.starts_with("https://"))
                fail(value, "`token_url` must start with https://");
            });
    if (into.login_paths.empty() || login.access_token.empty())
      fail(table, "a login needs `path`, and `access_token` to say where in that file the token is");
    if (login.refresh_token.empty() != login.token_url.empty())
      fail(table, "`refresh_token` and `token_url` go together; give both or neither");
  }

  std::vector<std::string> each(const Node& list, std::string (ProfileReader::*one)(const Node&) const) const {
    std::vector<std::string> texts;
    for (const Node& item : items(list)) texts.push_back((this->*one)(item));
    return texts;
  }

  std::string exact_text(const Node& node) const {
    if (node.kind != Node::Kind::kString) fail(node, "a string is expected here; put the value in quotes");
    if (node.text.size() > bound::kProfileTextBytes || node.text.find('\0') != std::string::npos)
      fail(node, fmt::format("a string of a profile has up to {}, and no NUL", size_text(bound::kProfileTextBytes)));
    return node.text;
  }

  std::string text(const Node& node) const { return std::string(trim(exact_text(node))); }

  std::string pattern(const Node& node) const {
    std::string given = exact_text(node);
    if (substituted(given, {}).find("${") != std::string::npos)
      fail(node,
           "only ${state}, ${placeholder} and ${placeholder_end} can be filled in; list your own variables in `pass`");
    return given;
  }

  static bool is_variable(std::string_view name) {
    return !name.empty() && !absl::ascii_isdigit(name[0]) &&
           std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
  }

  std::string variable_name(const Node& node) const {
    std::string name = text(node);
    // It is not shown: it may be a key, pasted by mistake.
    if (!is_variable(name)) fail(node, "this is no name of a variable; write letters, digits and _, without a $");
    return name;
  }

  std::string pointer(const Node& node) const {
    std::string given = text(node);
    if (!given.starts_with('/'))
      fail(node, R"(a place in a JSON file starts with a slash, like "/tokens/access_token")");
    return given;
  }

  std::string outside_path(const Node& node) const {
    std::string path = text(node);
    const std::string_view first = std::string_view(path).substr(0, path.find('/'));
    if (!path.starts_with('/') && first != "~" && !(first.starts_with('$') && is_variable(first.substr(1))))
      fail(node,
           fmt::format("\"{}\" would depend on the working directory; start it with /, ~/ or $NAME/", printable(path)));
    return path;
  }

  std::string inside_path(const Node& node) const {
    std::string path = text(node);
    const auto leads_out = [](std::string_view part) { return part.empty() || part == "." || part == ".."; };
    if (path.empty() || path[0] == '~' || path[0] == '$' || std::ranges::any_of(split(path, '/'), leads_out))
      fail(node, fmt::format(R"("{}" is not below the state folder; write a path like "config/settings.json")",
                             printable(path)));
    return path;
  }

  const std::string& path_;
  Profile profile_;
};

}  // namespace

std::vector<std::string> profile_names() {
  std::vector<std::string> names;
  for (const ProfileFile& file : kProfileFiles) names.emplace_back(file.name);
  return names;
}

std::string_view built_in_profile(std::string_view name) {
  const auto* file = std::ranges::find(kProfileFiles, name, &ProfileFile::name);
  if (file != std::end(kProfileFiles)) return file->text;
  throw Error("\"{}\" is not a profile; {}. Name a file of your own by its path, like ./agent.toml", printable(name),
              suggestion(name, profile_names()));
}

Profile read_profile(std::string_view bytes, const std::string& path) {
  if (bytes.size() > bound::kProfileBytes)
    throw Error("{} is larger than {}; is it the right file?", path, size_text(bound::kProfileBytes));
  std::string text;
  try {
    text = decode_text(bytes);
  } catch (const Error& error) {
    throw Error("{}: {}", path, error.what());
  }
  return ProfileReader(path).read(parse_toml(text, path));
}

std::string substituted(std::string_view text, const Substitutes& substitutes) {
  constexpr size_t kEnd = 20;
  const std::string& placeholder = substitutes.placeholder;
  return absl::StrReplaceAll(
      std::string(text),
      {{"${state}", substitutes.state},
       {"${placeholder}", placeholder},
       {"${placeholder_end}", placeholder.substr(placeholder.size() - std::min(placeholder.size(), kEnd))}});
}

}  // namespace ng
