"""This version takes over from the first release (commit be726bf), and reads the files that it wrote.

With that release's binary in $NAMEGATE_EARLIER, outside /tmp, the takeover is also tried live. If $NAMEGATE_RECORD is
set too, that writes the files in first_release/ again. Their secret and CA key were made up for this test.
"""

import json
import lzma
import os
import shutil
import signal
import ssl
import time
from pathlib import Path

import pytest

from test_fleet_restart import API, REAL, Caller, reaches
from world import P1, P1_V6, P2, P3, P4, REPOSITORY, Namespace, World, eventually, ip, seal
from world.daemon import Daemon

FILES = REPOSITORY / "tests/e2e/first_release"
EGRESS, EGRESS_V6, METERED = "198.19.255.11", "2001:2:0:ffff::11", "198.18.1.1"
TENANT = ["--tenant", f"acme={EGRESS}", "--tenant", f"acme={EGRESS_V6}"]
POLICY = f"""allow = ["{API}", "one.test:7"]
[[rule]]
allow = ["alias.test:7"]
phases = ["build"]
[[rule]]
allow = ["{METERED}:7"]
max_upload = 12
[secret.TOKEN]
hosts = ["{API}"]
[dns]
max_ttl = "1h"
"""
CLONE_NEWTIME, X509_V_FLAG_NO_CHECK_TIME = 0x80, 0x200000


@pytest.fixture
def daemon(world: World) -> Daemon:
    ip(f"address add {EGRESS}/32 dev uplink", f"address add {EGRESS_V6}/64 dev uplink nodad")
    world.site(API, P4)
    for name, *answer in [("one.test", P1, P1_V6), ("alias.test", "two.test"), ("two.test", P2), ("granted.test", P3)]:
        world.dns.set(name, *answer, ttl=3600)
    world.tcp("0.0.0.0", 7)
    world.tcp("::", 7)
    return Daemon(world, *TENANT)


def attach(daemon: Daemon) -> Namespace:
    return daemon.attach("a", POLICY, phase="build", tenant="acme", secrets={"TOKEN": REAL})


def vault(daemon: Daemon) -> Path:
    """Takes the cover off. The next daemon puts it back."""
    seal.libc("umount2", bytes(daemon.state / "vault/files"), 0)
    return daemon.state / "vault/files"


def check_takeover(world: World, daemon: Daemon, box: Namespace, before: dict[str, dict[str, str]]) -> None:
    world.dns.questions.clear()
    assert all(reaches(box, address) for address in (P1, P1_V6, P2, P3)) and world.dns.asked() == []
    assert not reaches(box, "198.18.1.2")
    assert reaches(box, METERED) and not reaches(box, METERED)  # two of its three pings were spent
    shown = daemon.show("a")
    assert (shown["phase"], shown["tenant"], shown["grants"][0]["target"]) == ("build", "acme", "granted.test:7")
    assert 3000 < shown["grants"][0]["seconds"] <= 3600

    caller = Caller(world, box, before)
    caller.context.verify_flags = ssl.VerifyFlags(caller.context.verify_flags | X509_V_FLAG_NO_CHECK_TIME)
    caller.answered = len(world.web.requests(0))
    assert caller.call() == REAL and world.web.requests(0)[-1]["client"] == EGRESS

    daemon.allow("a", "granted.test:7", 0)
    daemon.update("a", policy='deny = ["two.test"]\n' + POLICY)
    assert not reaches(box, P2) and not reaches(box, P3) and not reaches(box, METERED) and reaches(box, P1)
    daemon.ok("DELETE", "sandboxes/a")
    assert not list((daemon.state / "sandboxes").iterdir())


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_live_daemon_of_the_release_is_taken_over(world: World, daemon: Daemon, ending: int) -> None:
    if "NAMEGATE_EARLIER" not in os.environ:
        pytest.skip("$NAMEGATE_EARLIER does not name a binary of the first release")
    (world.dir / "bin").mkdir()
    shutil.copy(os.environ["NAMEGATE_EARLIER"], world.dir / "bin/namegate")
    earlier = {"PATH": f"{world.dir}/bin:{seal.SYSTEM_PATH}"}
    daemon.kill()
    daemon.start(env=earlier)
    assert Path(f"/proc/{daemon.process.pid}/exe").readlink() == world.dir / "bin/namegate"
    box = attach(daemon)
    daemon.allow("a", "granted.test:7", 3600)
    for name, kind in [("one.test", "A"), ("one.test", "AAAA"), ("alias.test", "A"), ("granted.test", "A")]:
        assert box.resolve(name, kind)
    assert box.resolve("refused.test") == [] and reaches(box, METERED) and reaches(box, METERED)
    before = daemon.show("a")
    assert Caller(world, box, before).call() == REAL
    daemon.kill(ending)

    if "NAMEGATE_RECORD" in os.environ and ending == signal.SIGTERM:
        files = vault(daemon)
        for path in (daemon.state / "sandboxes/a/state.json", files / "a.secrets", daemon.log):
            shutil.copyfile(path, FILES / path.name)
        (FILES / "a.pins.xz").write_bytes(lzma.compress((files / "a.pins").read_bytes(), preset=1))
        (FILES / "clock").write_text(f"{int(time.monotonic()) + 1}\n")
        world.namegate("learn", *world.host_options, "--output", "learned.toml", "--", "curl", f"https://{API}/",
                       env=earlier).ok()
        shutil.copyfile(world.dir / "learned.toml", FILES / "learned.toml")
    daemon.start()
    check_takeover(world, daemon, box, before)


def test_the_releases_state_and_pins_are_taken_over(world: World, daemon: Daemon) -> None:
    def set_clock() -> None:
        """The files hold times of the monotonic clock."""
        seal.libc("unshare", CLONE_NEWTIME)
        offset = int((FILES / "clock").read_text()) - int(time.monotonic())
        Path("/proc/self/timens_offsets").write_text(f"monotonic {offset} 0")
        seal.libc("setns", os.open("/proc/self/ns/time_for_children", os.O_RDONLY), CLONE_NEWTIME)

    if not Path("/proc/self/ns/time").exists():
        pytest.skip("this kernel has no time namespaces")
    box = attach(daemon)  # for its gate, which is no file
    daemon.kill()
    files = vault(daemon)
    for path in (daemon.state / "sandboxes/a/state.json", files / "a.secrets", daemon.log):
        shutil.copyfile(FILES / path.name, path)
    (files / "a.pins").write_bytes(lzma.decompress((FILES / "a.pins.xz").read_bytes()))
    daemon.start(preexec_fn=set_clock)
    check_takeover(world, daemon, box, json.loads((FILES / "state.json").read_text()))
    daemon.logged(reason="upload_limit")
    report = world.namegate("report", daemon.log).ok()
    assert "refused.test" in report and METERED in report


def test_a_policy_that_the_release_learned_is_in_force(world: World) -> None:
    world.site(API)
    policy = world.write("learned.toml", (FILES / "learned.toml").read_text())
    world.namegate("check", policy).ok()
    assert world.run("curl", "-sS", f"https://{API}/", policy=policy).ok() == f"hello from {API}\n"


def test_a_stored_policy_that_is_no_longer_valid_shuts_only_its_gate_until_an_update(daemon: Daemon) -> None:
    box, other = attach(daemon), daemon.attach("b", 'allow = ["one.test:7"]', tenant="acme")
    daemon.kill()
    path = daemon.state / "sandboxes/a/state.json"
    path.write_text(path.read_text().replace("max_ttl", "min_ttl"))
    daemon.start()
    assert "min_ttl" in daemon.show("a")["error"] and not reaches(box, METERED) and other.resolve("one.test") == [P1]
    assert "min_ttl" in daemon.refusal("PATCH", "sandboxes/a", {"phase": ""})
    daemon.update("a", policy=POLICY)
    eventually(lambda: "error" not in daemon.show("a"))
    assert reaches(box, METERED)
