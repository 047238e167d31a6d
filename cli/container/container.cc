// `container` is `run`, with an engine building the sandbox.

#include "cli/container/container.h"

#include "cli/run.h"
#include "common/error.h"

namespace ng {
namespace {

constexpr auto kNotForContainers = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"--isolate", "it has only its image and mounts already"},
    {"--write", "mount the path with the engine's -v"},
    {"--hide", "mount less with the engine's -v"},
    {"--env", "use the engine's -e"},
    {"--tap", "use `namegate run` for a virtual machine"},
});

class ContainerRun final : public Command {
 public:
  Usage usage() override {
    std::vector<Option> options = run_->usage().options;
    for (Option& option : options) {
      if (option.name == "COMMAND") option.help = "`docker run` or `podman run`, with its options, image and arguments";
      if (option.name == "--expose") option.help = "Let the container's mounts show this socket or folder of sockets";
      if (option.name == "--user") option.help = "Run namegate and the engine's client as this user, after sudo";
      for (const auto& [name, instead] : kNotForContainers) {
        if (option.name == name) option.help = fmt::format("Not for a container: {}", instead);
      }
    }
    return {"container", "Run a Docker or podman container that can reach only what is allowed",
            "namegate container --preset pypi -- docker run python:3 pip install requests", std::move(options),
            kRunFailed};
  }

  int run() override {
    for (const Option& option : usage().options) {
      const auto is_given = [](const auto* value) { return *value != std::remove_cvref_t<decltype(*value)>(); };
      for (const auto& [name, instead] : kNotForContainers) {
        if (option.name == name && std::visit(is_given, option.into))
          throw Error("{} is not for a container: {}", name, instead);
      }
    }
    options_.container = parse_container_command(options_.command);
    return run_->run();
  }

 private:
  RunOptions options_;
  std::unique_ptr<Command> run_ = run_command_with(options_);
};

}  // namespace

std::unique_ptr<Command> container_command() { return std::make_unique<ContainerRun>(); }

}  // namespace ng
