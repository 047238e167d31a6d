#!/usr/bin/python3
"""Measures what --lock costs: `npm ci` of a real project against no gate, and a large lock file at the start.

    sudo NAMEGATE=build/namegate bench/lock.py [install] [start]

The first `install` has npm, as it is configured, lock a project of well-known packages and download them into
build-bench/lock. All else runs in the sealed test world, where nginx serves that copy. The exit status is 1 if a
target is missed: 0.95 of the speed with no gate; under 50 ms for 5,000 packages, and at most 500 ms for 50,000.
"""

import argparse
import base64
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

from lock_files import FORMATS, URL, Package  # noqa: E402
from tools import DIRECTORY  # noqa: E402
from world import World, seal  # noqa: E402

COPY = DIRECTORY / "lock"
LEAST_PACKAGES, TARGET_SPEED = 500, 0.95
TARGET_MS = {5_000: 50, 50_000: 500}
PROJECT = {
    "name": "shop", "version": "1.0.0",
    "dependencies": {"axios": "1", "express": "4", "lodash": "4", "react": "18", "react-dom": "18"},
    "devDependencies": {"@babel/core": "7", "@babel/preset-env": "7", "@babel/preset-react": "7", "eslint": "8",
                        "jest": "29", "prettier": "3", "rollup": "4", "webpack": "5", "webpack-cli": "5"},
}


def tarball_path(name: str, version: str) -> str:
    return f"{name}/-/{name.split('/')[-1]}-{version}.tgz"


def cached(cache: Path) -> dict[str, bytes]:
    """What npm's cache holds, by URL."""
    found = {}
    for bucket in filter(Path.is_file, (cache / "_cacache/index-v5").rglob("*")):
        for line in filter(None, bucket.read_text().split("\n")):
            entry = json.loads(line.partition("\t")[2])
            if entry["integrity"] and "url" in entry.get("metadata", {}):
                algorithm, _, encoded = entry["integrity"].split()[0].partition("-")
                digest = base64.b64decode(encoded).hex()
                content = cache / "_cacache/content-v2" / algorithm / digest[:2] / digest[2:4] / digest[4:]
                found[unquote(entry["metadata"]["url"])] = content.read_bytes()
    return found


def fetch() -> None:
    """The only step that uses the network. The copy names the test host wherever the registry named itself."""
    DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DIRECTORY) as scratch:
        project, cache, copy = (Path(scratch, name) for name in ("project", "cache", "copy"))
        project.mkdir()
        (project / "package.json").write_text(json.dumps(PROJECT))
        subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier",
                        "--loglevel=error", "--omit-lockfile-registry-resolved", f"--cache={cache}"],
                       cwd=project, stdout=sys.stderr, check=True)
        registry = subprocess.check_output(["npm", "config", "get", "registry"], text=True).strip().rstrip("/")
        contents, files = cached(cache), {}
        for url in (url for url in contents if not url.endswith(".tgz")):
            name, page = url.removeprefix(f"{registry}/"), json.loads(contents[url])
            for version, manifest in page["versions"].items():
                if content := contents.get(unquote(manifest["dist"]["tarball"])):
                    files[tarball_path(name, version)] = content
                manifest["dist"]["tarball"] = f"{URL}/{tarball_path(name, version)}"
            files[f"{name}/index.json.gz"] = gzip.compress(json.dumps(page).replace(registry, URL).encode(), 6)
        files["package-lock.json"] = (project / "package-lock.json").read_bytes()
        for name, content in files.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(content)
        copy.rename(COPY)


def lock_file(resolved: bool) -> str:
    lock = json.loads((COPY / "package-lock.json").read_text())
    for path, entry in lock["packages"].items():
        if path and resolved:
            name = entry.get("name", path.rpartition("node_modules/")[2])
            entry["resolved"] = f"{URL}/{tarball_path(name, entry['version'])}"
    return json.dumps(lock, indent=2)


def npm_ci(world: World, lock: str, gated: bool) -> tuple[float, int]:
    """The seconds that it takes with an empty cache, and the number of packages that it installs."""
    home = world.write("home/.npmrc", f"registry={URL}/\n").parent
    project = world.write("home/project/package.json", json.dumps(PROJECT)).parent
    (project / "package-lock.json").write_text(lock)
    options = ["--preset", f"npm={URL}", "--lock", "package-lock.json", "--fail-on-block"]
    began = time.monotonic()
    run = (world.start("npm", "ci", options=options, cwd=project, env={"HOME": str(home)}) if gated
           else world.spawn("npm", "ci", cwd=project, env={"HOME": str(home)}))
    run.popen.wait()
    seconds = time.monotonic() - began
    run.ok()
    installed = json.loads((project / "node_modules/.package-lock.json").read_text())["packages"]
    if gated:
        verified = {record["digest"] for record in run.records(reason="fetched", content="file", verified=True)}
        assert verified == {"sha512:" + base64.b64decode(entry["integrity"].removeprefix("sha512-")).hex()
                            for entry in installed.values()}, "not every package was verified"
    shutil.rmtree(home)
    return seconds, len(installed)


def measure_install(world: World, rounds: int) -> list[str]:
    world.site(urlsplit(URL).netloc, config=f"""
        access_log off; keepalive_requests 100000;
        location ~ \\.tgz$ {{ root {COPY}; }}
        location / {{ root {COPY}; gzip_static always; rewrite ^ $uri/index.json break; }}""")
    print("| `npm ci` | Packages | No gate (s) | `--lock` (s) | Speed |\n|---|---|---|---|---|")
    missed = []
    for title, resolved in (("Lock file with URLs", True), ("Without, so each document is fetched too", False)):
        lock, bare, gated = lock_file(resolved), list[float](), list[float]()
        _, packages = npm_ci(world, lock, False)  # also warms the page cache
        assert packages >= LEAST_PACKAGES, f"the project has only {packages} packages"
        for number in range(rounds):
            for with_gate in (False, True) if number % 2 else (True, False):
                seconds, installed = npm_ci(world, lock, with_gate)
                assert installed == packages
                (gated if with_gate else bare).append(seconds)
        speeds = [without / under for without, under in zip(bare, gated)]
        speed = statistics.median(speeds)
        print(f"| {title} | {packages} | {statistics.median(bare):.2f} | {statistics.median(gated):.2f} "
              f"| {speed:.3f} ({min(speeds):.3f}–{max(speeds):.3f}) |", flush=True)
        missed += [f"npm ci ({title})"] * (speed < TARGET_SPEED)
    print()
    return missed


def until_start(world: World, *options: str | Path) -> float:
    time.sleep(0.04)  # the kernel takes namespaces apart in the background
    began = time.time()
    started = subprocess.check_output([seal.BINARY, "run", *world.host_options, *options, "--", "date", "+%s.%N"],
                                      cwd=world.dir, env=world.env, stdin=subprocess.DEVNULL)
    return (float(started) - began) * 1e3


def measure_start(world: World, rounds: int) -> list[str]:
    print("| Format |" + "".join(f" {count:,} packages (MB) | Added to the start (ms) |" for count in TARGET_MS))
    print("|---" * (1 + 2 * len(TARGET_MS)) + "|")
    missed = []
    for title, (name, ecosystem, write) in FORMATS.items():
        row, preset = f"| {title} |", ("--preset", f"{ecosystem}={URL}")
        for count, target in TARGET_MS.items():
            size = (world.dir / name).write_text(write([Package(number) for number in range(count)]))
            added = statistics.median(until_start(world, *preset, "--lock", name) - until_start(world, *preset)
                                      for _ in range(rounds))
            row += f" {size / 1e6:.1f} | {added:+.1f} |"
            missed += [f"{title} with {count:,} packages"] * (added >= target)
        print(row, flush=True)
    return missed


def main() -> None:
    measures = {"install": measure_install, "start": measure_start}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="install or start (default: both)")
    parser.add_argument("--rounds", type=int, default=10, help="with --lock and without, in turns (default: 10)")
    arguments = parser.parse_args()
    chosen = arguments.measures or list(measures)
    if not set(chosen) <= set(measures) or arguments.rounds < 1:
        parser.error("the measures are install and start, and there must be at least one round")
    if not seal.is_sealed():
        if "install" in chosen and not COPY.exists():
            fetch()
        os.execv(seal.COMMAND[0], [*seal.COMMAND, sys.executable, os.path.abspath(__file__), *sys.argv[1:]])
    if not seal.BINARY.exists():
        sys.exit("build namegate first with scripts/build, or name it in $NAMEGATE")
    with World() as world:
        missed = [each for name in chosen for each in measures[name](world, arguments.rounds)]
    if missed:
        sys.exit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
