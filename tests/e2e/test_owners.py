"""Programs that check who owns a file decide in an ordinary user's sandbox as they do on the host."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from world import World, has_other_users, seal

pytestmark = pytest.mark.skipif(not has_other_users(), reason="needs a second user")

# Not the world's user, who is nobody, and so would seem to own all of root's files.
UID = 1234


def cover(world: World, source: Path, target: str) -> None:
    seal.bind(source, target)
    world.cleanup.callback(subprocess.run, ["umount", "-l", target], check=True)


@pytest.fixture(autouse=True)
def user(world: World) -> None:
    cover(world, world.write("passwd", f"root:x:0:0::/:\nsomeone:x:{UID}:{UID}::{world.dir}:/bin/sh\n"), "/etc/passwd")


@pytest.fixture
def ssh(world: World) -> None:
    if not shutil.which("ssh"):
        pytest.skip("ssh is not installed")
    cover(world, world.write("ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf").parent, "/etc/ssh")


def both_ways(world: World, script: str, *options: str) -> list[tuple[int | None, str, str]]:
    become = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
    gates: list[list[str]] = [[], ["namegate", "run", *options, "--"]]
    runs = [world.spawn(*become, *gate, "sh", "-c", script).wait() for gate in gates]
    return [(run.status, run.stdout, run.stderr) for run in runs]


def test_ssh_reads_roots_files_at_any_depth(world: World, ssh: None) -> None:
    world.write("ssh/ssh_config.d/a.conf", 'Port 2201\nHost *\n  include="deep er/*" loop # comment')
    world.write("ssh/deep er/b", f"User deep\nInclude {world.dir}/link")
    (world.dir / "link").symlink_to(world.write("elsewhere/c", "HostName far.example.test"))
    world.write("ssh/loop", "Compression yes")
    (world.dir / ".ssh").mkdir()
    (world.dir / ".ssh/config").symlink_to(world.write("store/config", "Include extra ~/store/more"))  # as Nix does
    world.write(".ssh/extra", "ConnectTimeout 7")
    world.write("store/more", "ServerAliveInterval 9")
    outside, inside = both_ways(world, "ssh -TG host")
    assert inside == outside
    assert {"port 2201", "user deep", "hostname far.example.test", "compression yes", "connecttimeout 7",
            "serveraliveinterval 9"} <= set(inside[1].splitlines())


@pytest.mark.parametrize("owner, mode", [(7, 0o644), (0, 0o664)])
def test_ssh_still_refuses_what_it_refuses_on_the_host(world: World, ssh: None, owner: int, mode: int) -> None:
    path = world.write("ssh/ssh_config.d/a.conf", "Port 2201")
    os.chown(path, owner, 0)
    path.chmod(mode)
    outside, inside = both_ways(world, "ssh -TG host")
    assert inside == outside and "Bad owner or permissions" in inside[2]


def test_an_include_shows_no_hidden_file_and_changes_none(world: World, ssh: None) -> None:
    world.write("ssh/ssh_config.d/a.conf", f"Include {world.dir}/token /proc/self/maps /run/conf a.conf ssh_config")
    world.write("token", "private")
    Path("/run/conf").write_text("private")
    world.cleanup.callback(os.unlink, "/run/conf")
    script = "grep -rlsE 'private|\\[stack\\]' token /run; chmod u+w /etc/ssh/ssh_config.d/a.conf"
    _, (status, found, error) = both_ways(world, script, "--hide=token")
    assert (status, found) == (1, "") and "Read-only" in error


def test_git_doubts_the_same_repositories(world: World) -> None:
    for name, owner in (("own", UID), ("roots", 0), ("listed", 0)):
        world.spawn("sh", "-ec", f"git init -q {name}; chown -R {owner} {name}").ok()
    world.write(".gitconfig", f"[safe]\ndirectory = {world.dir}/listed")
    outside, inside = both_ways(world, "for name in own roots listed; do git -C $name status -s; echo $?; done")
    assert inside[1] == outside[1] == "0\n128\n0\n"


def test_libpq_gets_roots_group_readable_key_as_the_users_own(world: World) -> None:
    key = world.write(".postgresql/postgresql.key", "key")
    os.chown(key, 0, UID)
    key.chmod(0o640)
    assert both_ways(world, f"stat -c '%u %a' {key}; cat {key}")[1] == (0, f"{UID} 400\nkey", "")
