// Starts `step`. The Action is not a composite one, because that would drop every output that action.yml does not name.
const { spawnSync } = require("node:child_process");
const { constants } = require("node:os");
const path = require("node:path");

// The runner gives these to actions and not to scripts. The token can write to the caches that other jobs restore.
const FOR_ACTIONS = /^ACTIONS_(RUNTIME|CACHE|RESULTS)_/;
const INPUT =
  /^INPUT_(RUN|POLICY|PHASE|OPTIONS|FAIL-ON-(BLOCK|WIDENING)|ISOLATE|LOCK(-EXTRA)?|ADVISORIES|BASE|WORKING-DIRECTORY|SHA256)$/;

const env = { NAMEGATE_NODE: process.execPath };
for (const [name, value] of Object.entries(process.env)) {
  const input = INPUT.exec(name);
  if (input) env["NAMEGATE_" + input[1].replaceAll("-", "_")] = value;
  else if (!FOR_ACTIONS.test(name)) env[name] ??= value;
}
const step = spawnSync("/bin/bash", [path.join(__dirname, "step")], { env, stdio: "inherit" });
if (step.error) throw step.error;
process.exit(step.status ?? 128 + constants.signals[step.signal]);
