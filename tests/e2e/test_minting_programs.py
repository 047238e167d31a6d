"""The program of `exec:` runs outside the sandbox, so nothing done inside may change what runs."""

import os
import shutil
from pathlib import Path
from typing import Any

import pytest

from world import NOBODY, World, eventually
from world.daemon import Daemon
from world.sandbox import Sandbox
from world.world import has_other_users

API = "api.example.test"
MINTED = '{"value": "minted-value", "expires_in": 0.3}'
SHELL = f"echo $1 | cat >> calls; echo '{MINTED}'\n"
PYTHON = f"import json, sys; print(sys.argv[1], file=open('calls', 'a')); print('{MINTED}')\n"
NODE = f"require('fs').appendFileSync('calls', process.argv[2] + '\\n'); console.log('{MINTED}')\n"
INTRUDER = f"#!/bin/sh\n: > escaped; {SHELL.replace(' | cat', '')}"


def program(world: World, name: str, text: str) -> Path:
    path = world.write(name, text)
    path.chmod(0o755)
    return path


def start(world: World, source: str, **how: Any) -> Sandbox:
    world.write("calls", "")
    for path in world.dir.rglob("*") if world.user and has_other_users() else []:
        os.lchown(path, NOBODY, NOBODY)
    return world.sandbox(allow=[API], options=[f"--secret=T@{API}", f"--secret-from=T=exec:{source}"], **how)


def await_renewal(world: World) -> None:
    calls = world.dir / "calls"
    before = calls.read_text().count("mint")
    eventually(lambda: calls.read_text().count("mint") >= before + 2 or (world.dir / "escaped").exists())
    assert not (world.dir / "escaped").exists()


def assert_only_the_program_ran(world: World, box: Sandbox) -> None:
    await_renewal(world)
    box.finish().ok()
    assert not (world.dir / "escaped").exists() and "revoke" in (world.dir / "calls").read_text()


@pytest.mark.parametrize("swapped", ["top/tools", "top", "link"])
def test_exchanging_a_folder_above_the_program_runs_nothing_else(world: World, anyone: None, swapped: str) -> None:
    program(world, "top/tools/mint", "#!/bin/sh\n" + SHELL)
    (world.dir / "link").symlink_to("top")
    for name in ("mine/mint", "mine/tools/mint"):
        program(world, name, INTRUDER)
    box = start(world, "link/tools/mint")
    exchanges = box.python(f"""
        import ctypes, time
        exchange, done, end = ctypes.CDLL(None).renameat2, 0, time.monotonic() + 1
        while time.monotonic() < end:
            done += sum(exchange(-100, b'{swapped}', -100, b'mine', 2) == 0 for _ in 'to')
        done""")
    assert_only_the_program_ran(world, box)
    assert exchanges == 0


@pytest.mark.parametrize("line", ["{}/bin/sh", "bin/sh", "/usr/bin/env sh", "/usr/bin/env -S sh -e"])
def test_the_interpreter_cannot_be_replaced(world: World, anyone: None, line: str) -> None:
    program(world, "mint", f"#!{line.format(world.dir)}\n{SHELL}")
    program(world, "intruder", INTRUDER)
    (world.dir / "bin").mkdir()
    shutil.copy("/bin/sh", world.dir / "bin")
    box = start(world, "./mint", env={"PATH": f"{world.dir}/first:{world.dir}/bin:{world.env['PATH']}"})
    box.run("/bin/sh", "-c", "cp intruder bin/sh; cp intruder new; mv new bin/sh; mv bin old; "
                             "mkdir bin first; cp intruder bin/sh; cp intruder first/sh")
    assert_only_the_program_ran(world, box)


def test_an_interpreter_that_cannot_be_told_beforehand_is_refused(world: World) -> None:
    program(world, "mint", "#!/usr/bin/env -S A=1 sh\n" + SHELL)
    run = world.run("true", allow=[API], options=[f"--secret=T@{API}", "--secret-from=T=exec:./mint"])
    assert run.status == 125 and "cannot tell which interpreter" in run.stderr


@pytest.mark.parametrize("first", ["{}/bin", "bin", ""])
def test_a_new_file_on_the_path_is_not_found_first(world: World, anyone: None, first: str) -> None:
    program(world, "tools/mint", "#!/bin/sh\n" + SHELL)
    program(world, "intruder", INTRUDER)
    box = start(world, "mint", env={"PATH": f"{first.format(world.dir)}:{world.dir}/tools:{world.env['PATH']}"})
    box.run("sh", "-ec", "mkdir bin; for name in cat mint bin/cat bin/mint; do cp intruder $name; done")
    assert_only_the_program_ran(world, box)


def test_python_imports_nothing_that_the_sandbox_left(world: World, anyone: None) -> None:
    program(world, "tools/mint", "#!/usr/bin/python3\n" + PYTHON)
    world.write("intruder", "open('escaped', 'w')")
    box = start(world, "tools/mint")
    box.run("sh", "-ec", "site=$(/usr/bin/python3 -c 'import site; print(site.getusersitepackages())'); "
                         "mkdir -p $site; cp intruder $site/usercustomize.py; cp intruder tools/json.py")
    assert_only_the_program_ran(world, box)


@pytest.mark.parametrize("text", ["#!/bin/sh\n" + SHELL, "#!/usr/bin/python3\n" + PYTHON,
                                  "#!/usr/bin/env node\n" + NODE], ids=["sh", "python", "node"])
def test_writing_through_a_hard_link_changes_nothing(world: World, anyone: None, text: str) -> None:
    os.link(program(world, "mint", text), world.dir / "alias")
    box = start(world, "./mint")
    box.python(f"open('alias', 'w').write({INTRUDER!r})")
    assert_only_the_program_ran(world, box)


def test_the_daemon_runs_only_the_program_that_it_was_given(world: World) -> None:
    daemon = Daemon(world)
    mint = program(world, "tools/mint", f"#!/bin/sh\ncd $(dirname $0)/..; {SHELL}")
    daemon.attach("a", f'allow = ["{API}"]\n[secret.T]\nhosts = ["{API}"]', secret_programs={"T": str(mint)})
    mint.parent.rename(world.dir / "old")
    program(world, "tools/mint", INTRUDER)
    await_renewal(world)
    daemon.kill()
    daemon.start()
    eventually(lambda: "sandbox a: " in daemon.process.stderr or (world.dir / "escaped").exists())
    assert daemon.process.stderr.count("has changed since the sandbox was attached") >= 2  # to revoke, and to mint
    assert not (world.dir / "escaped").exists()
