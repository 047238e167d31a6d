#pragma once

#include <functional>
#include <optional>

#include "launcher/container/command_line.h"
#include "launcher/container/engine.h"

namespace ng {

// A container's variables: what the engine alone would give it, and the options with which it gets others. All of it
// throws Error.
class ContainerVariables {
 public:
  // Reads -e and --env-file. The engine must outlive this, which changes its environment.
  ContainerVariables(const ContainerCommand& command, Engine& engine);

  const std::map<std::string, std::string>& files() const { return files_; }  // the text of each --env-file, by path

  Engine::Words anchor_options();
  void read_image(const std::string& image, const Fd& anchors_environ);
  Variables given() const;  // the image's and the command line's

  // For a container that has exactly this environment. `write` makes a private file, and returns its path.
  Engine::Words options(const Variables& wanted, const std::function<std::string(std::string_view)>& write);

 private:
  void take(const std::string& entry, bool may_unset);
  std::string unset(const std::string& name);

  Engine& engine_;
  std::vector<std::string> injected_;  // what the engine sets unasked, unless --env names it
  std::map<std::string, std::string> files_;
  std::map<std::string, std::optional<std::string>> named_;
  Variables of_image_;
};

// Of entries that are NAME=VALUE.
Variables variables_in(const auto& entries) {
  Variables variables;
  for (const std::string_view entry : entries) {
    const size_t equals = entry.find('=');
    if (equals != std::string_view::npos) variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return variables;
}

}  // namespace ng
