#!/usr/bin/python3
"""Times what --isolate adds to `namegate run`, until the command starts and until the run has ended.

    sudo NAMEGATE=build/namegate bench/isolate.py

It runs in the sealed test world, in a git repository, with three toolchains in the home folder. The exit status is 1
if it adds 5 ms or more to the start in a small project.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from isolated import Project  # noqa: E402
from world import World, seal  # noqa: E402

TARGET_MS = 5
TOOLCHAINS = (".nvm/versions/node/v22/bin", ".pyenv/shims", ".cargo/bin")


def timed(project: Project, *options: str) -> tuple[float, float]:
    time.sleep(0.04)  # the kernel takes namespaces apart in the background
    began = time.time()
    started = subprocess.check_output([seal.BINARY, "run", *options, "--", "date", "+%s.%N"], cwd=project.dir,
                                      env=project.world.env, stdin=subprocess.DEVNULL)
    return (float(started) - began) * 1e3, (time.time() - began) * 1e3


def measure(title: str, project: Project, runs: int) -> float:
    samples = [(*timed(project), *timed(project, "--isolate")) for _ in range(runs)]
    start, end, isolated_start, isolated_end = (statistics.median(column) for column in zip(*samples))
    added: float = isolated_start - start
    print(f"| {title} | {start:.1f} | {added:+.1f} | {end:.1f} | {isolated_end - end:+.1f} |", flush=True)
    return added


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100, help="with the flag and without, in turns (default: 100)")
    runs = parser.parse_args().runs
    if not seal.is_sealed():
        os.execv(seal.COMMAND[0], [*seal.COMMAND, sys.executable, os.path.abspath(__file__), *sys.argv[1:]])
    if not seal.BINARY.exists():
        sys.exit("build namegate first with scripts/build, or name it in $NAMEGATE")
    print("| Project | Start (ms) | With `--isolate` | Whole run (ms) | With `--isolate` |\n|---|---|---|---|---|")
    with World() as world:
        project = Project(world)
        for number in range(100):
            project.write(f"src/{number // 10}/{number}", str(number))
        for folder in TOOLCHAINS:
            world.env["PATH"] += f":{project.write(f'../{folder}/tool').parent}"
        project.write("../.npmrc", "registry=https://npm.example.test/\n")
        project.commit()
        measure("100 files, with mounts in `/etc` as in a container", project, runs)
        subprocess.run(["umount", *seal.COVERED], check=True)
        added = measure("100 files", project, runs)
        for number in range(100_000):
            world.write(f"project/node_modules/{number // 100}/{number // 10}/{number}", "")
        measure("100,000 files in 11,000 folders", project, runs // 5 + 1)
    if added >= TARGET_MS:
        sys.exit(f"--isolate adds {TARGET_MS} ms or more")


if __name__ == "__main__":
    main()
