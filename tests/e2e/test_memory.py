"""Running out of memory gets a sentence, and closes the gate."""

import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from world import BINARY, P1, World, eventually
from world.daemon import Api, Daemon

MANY = "allow = [" + ",".join(f'"host-{n}.test"' for n in range(30000)) + "]"


@pytest.fixture(autouse=True)
def can_be_limited() -> None:
    if b"__asan_init" in BINARY.read_bytes():
        pytest.skip("AddressSanitizer cannot run under a limit on address space")


def address_space(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()


def test_every_command_says_so(world: World) -> None:
    limit = address_space(world.sandbox().process.worker()) + (4 << 20)
    policy = world.write("p.toml", "# " + "x" * (15 << 20))
    for status, *words in [
        (2, "check", policy), (2, "diff", policy, policy), (2, "explain", "--policy", policy, "a.test"),
        (2, "report", "--policy", policy, "/dev/null"), (2, "import", "--from", "list", policy),
        (125, "run", "--policy", policy, "--", "touch", "ran"),
        (125, "learn", "--policy", policy, "--", "touch", "ran"),
    ]:
        run = world.spawn("prlimit", f"--as={limit}", "namegate", *map(str, words)).wait()
        assert run.status == status and re.fullmatch("namegate: out of memory; .*\n", run.stderr), run
    assert not (world.dir / "ran").exists()


def test_it_is_said_wherever_memory_ends(world: World) -> None:
    """Also in the middle of a hash table's growth."""
    least = address_space(world.sandbox().process.worker())
    policy = world.write("p.toml", "allow = [" + ",".join(f'"host-{n}.test"' for n in range(8000)) + "]")
    runs = [world.spawn("prlimit", f"--as={least + (step << 19)}", "namegate", "explain", "--policy", policy, "a.test")
            for step in range(1, 13)]
    assert {(run.wait().status, run.stderr[:23]) for run in runs} - {(1, "")} == {(2, "namegate: out of memory")}


def starve(worker: int) -> None:
    """As the worker's own user, who needs no privilege for it."""
    ids = re.findall(r"^[UG]id:\t(\d+)", Path(f"/proc/{worker}/status").read_text(), re.MULTILINE)
    become = ["setpriv", f"--reuid={ids[0]}", f"--regid={ids[1]}", "--keep-groups"] * (int(ids[0]) != os.getuid())
    subprocess.run([*become, "prlimit", f"--pid={worker}", f"--as={address_space(worker)}"], check=True)


def test_the_worker_of_a_run_says_so_and_the_command_ends(world: World) -> None:
    world.tcp(P1, 7)
    api = Api(world, world.dir / "control.sock")
    box = world.sandbox(allow=[f"{P1}:7"], options=["--control-socket", api.path])
    client = box.socket()
    starve(box.process.worker())
    api.cli("update", "a", "--policy", world.write("many.toml", MANY))
    assert box.process.wait().status == 125 and "the worker died (it ran out of memory; " in box.process.stderr
    client.settimeout(0.2)
    assert client.connect_ex((P1, 7)) != 0 and world.witness.reached() == set()


def test_a_worker_of_serve_says_so(world: World) -> None:
    daemon = Daemon(world, workers=1)
    daemon.attach("a")
    starve(daemon.workers()[0])
    assert "out of memory" in daemon.refusal("PATCH", "sandboxes/a", {"policy": MANY})
    assert "the worker died (it ran out of memory; " in daemon.process.stderr


@pytest.mark.parametrize("kills", [7, 8])
def test_a_kill_is_put_down_to_memory_only_if_the_kernel_has_counted_one(world: World, kills: int) -> None:
    """The count is a stand-in: a test may not bring the machine to kill anything."""
    counts = world.write("vmstat", "pgfault 1\noom_kill 7\n")
    subprocess.run(["mount", "--bind", counts, "/proc/vmstat"], check=True)
    world.cleanup.callback(subprocess.run, ["umount", "/proc/vmstat"], check=True)
    daemon = Daemon(world, workers=1)
    counts.write_text(f"pgfault 1\noom_kill {kills}\n")
    os.kill(daemon.workers()[0], signal.SIGKILL)
    eventually(lambda: "the worker died" in daemon.process.stderr)
    assert ("out of memory" in daemon.process.stderr) == (kills == 8)
