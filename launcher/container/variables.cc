#include "launcher/container/variables.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"

namespace ng {

ContainerVariables::ContainerVariables(const ContainerCommand& command, Engine& engine) : engine_(engine) {
  // Docker sets these from its config.json, with the proxy's password, and over those of an --env-file.
  if (!engine.is_podman()) {
    injected_ = {"http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy",
                 "HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY"};
  }
  for (const std::string& path : command.env_files) {
    files_[path] = read_file(path, bound::kVariablesBytes);
    for (const std::string& entry : parse_env_file(files_[path], path)) take(entry, false);
  }
  for (const std::string& entry : command.variables) take(entry, !engine.is_podman());
}

void ContainerVariables::take(const std::string& entry, bool may_unset) {
  if (const size_t equals = entry.find('='); equals != std::string::npos) {
    named_[entry.substr(0, equals)] = entry.substr(equals + 1);
    return;
  }
  if (may_unset) named_[entry].reset();
  const bool is_prefix = engine_.is_podman() && entry.ends_with('*');
  for (const auto& [name, value] : engine_.environment) {
    if (is_prefix ? name.starts_with(entry.substr(0, entry.size() - 1)) : name == entry) named_[name] = value;
  }
}

std::string ContainerVariables::unset(const std::string& name) {
  if (engine_.is_podman()) return "--unsetenv=" + name;
  engine_.environment.erase(name);  // so that naming it unsets it
  return "--env=" + name;
}

// Docker's client has no use for a proxy, as dockerd fetches the images.
Engine::Words ContainerVariables::anchor_options() {
  Engine::Words words;
  for (const std::string& name : injected_) words.push_back(unset(name));
  return words;
}

void ContainerVariables::read_image(const std::string& image, const Fd& anchors_environ) {
  std::string entries(bound::kVariablesBytes, '\0');
  entries.resize(must(read(anchors_environ.get(), entries.data(), entries.size()), "read the image's variables"));
  of_image_ = variables_in(split(entries, '\0'));
  if (injected_.empty()) return;
  // The anchor lacks the image's values of those.
  entries = engine_.call({"image", "inspect", R"(--format={{range .Config.Env}}{{printf "%s%c" . 0}}{{end}})", image});
  for (const auto& [name, value] : variables_in(split(entries, '\0'))) {
    if (std::ranges::count(injected_, name) > 0) of_image_[name] = value;
  }
}

Variables ContainerVariables::given() const {
  Variables variables = of_image_;
  for (const auto& [name, value] : named_) value ? void(variables[name] = *value) : void(variables.erase(name));
  return variables;
}

// Values stay off the engine's command line, which other users can read, unless they came from one.
Engine::Words ContainerVariables::options(const Variables& wanted,
                                          const std::function<std::string(std::string_view)>& write) {
  Engine::Words words;
  Variables unasked = of_image_;
  for (const std::string& name : injected_) unasked.emplace(name, "");
  for (const auto& [name, value] : unasked) {
    if (!wanted.contains(name)) words.push_back(unset(name));
  }
  std::string file;
  for (const auto& [name, value] : wanted) {
    const auto is_in = [&](const Variables& others) { return others.contains(name) && others.at(name) == value; };
    const bool is_injected = std::ranges::count(injected_, name) > 0;
    if (!is_injected && !named_.contains(name) && is_in(of_image_)) continue;
    const std::string entry = fmt::format("{}={}", name, value);
    if (entry.size() >= bound::kVariableBytes) {
      throw Error("the variable {} is longer than Linux allows, {}; mount it as a file", printable(name),
                  size_text(bound::kVariableBytes));
    }
    if (is_injected || entry.size() >= bound::kEnvFileLineBytes) engine_.environment[name] = value;
    if (is_in(engine_.environment)) {
      words.push_back("--env=" + name);
    } else if (entry.find_first_of("\r\n") == std::string::npos) {
      file += entry + "\n";
    } else {
      words.push_back("--env=" + entry);
    }
  }
  words.push_back("--env-file=" + write(file));
  return words;
}

}  // namespace ng
