#include "cli/policy/commands.h"

#include "cli/agent/agent.h"
#include "cli/command.h"
#include "cli/container/container.h"
#include "cli/doctor/doctor.h"
#include "cli/fleet/commands.h"
#include "cli/manual/generate.h"
#include "cli/run.h"

namespace ng {

Commands all_commands() {
  Commands commands;
  commands.push_back(run_command());
  commands.push_back(agent_command());
  commands.push_back(container_command());
  for (const auto make : {init_command, learn_command, check_command, explain_command, diff_command, import_command,
                          report_command, presets_command}) {
    commands.push_back(make());
  }
  for (const auto make : {serve_command, attach_command, update_command, allow_command, detach_command, list_command,
                          show_command, watch_command}) {
    commands.push_back(make());
  }
  commands.push_back(doctor_command());
  commands.push_back(generate_command());
  return commands;
}

}  // namespace ng
