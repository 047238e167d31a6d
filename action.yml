name: namegate
description: Run a step that can reach only the hosts that the base branch's policy allows
inputs:
  run:
    description: The bash script to run in the sandbox
    required: true
  policy:
    description: The policy's path from the root of the repository. It is read from the base commit
    default: namegate.toml
  phase:
    description: The policy's phase to put in force
    default: ""
  options:
    description: More options of namegate run, one a line, as --name=value
    default: ""
  fail-on-block:
    description: Fail if anything was blocked, even if the script succeeds (true or false)
    default: "false"
  fail-on-widening:
    description: Fail, and run nothing, if the checked-out policy allows more than the base commit's (true or false)
    default: "false"
  isolate:
    description: Show the script only the system, toolchains and its working directory, and few variables (true or false)
    default: "false"
  lock:
    description: Lock files in the checkout, one a line. Only their packages can be fetched from the registries
    default: ""
  lock-extra:
    description: Packages to allow beside those of the lock files, one a line
    default: ""
  advisories:
    description: A file or folder of OSV records. Nothing runs if they list a locked version as malicious
    default: ""
  base:
    description: The full id of the commit that the policy is read from
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.sha }}
  working-directory:
    description: Where to run, inside the checkout
    default: .
  sha256:
    description: The checksum that the downloaded program must have, in place of the one published beside it
    default: ""
outputs:
  namegate-sbom:
    description: With lock, the path of a CycloneDX file of the packages that the step fetched
runs:
  using: node24
  main: packaging/action/main.cjs
