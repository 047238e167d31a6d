"""What a run puts on the host for browsers: as little as will do, nowhere else, and not for long."""

import os
import shutil
from pathlib import Path
from typing import Any

import pytest

from world import World, eventually, seal

POLICY = "[[rule]]\nallow = ['terminated.example.test']\nrequests = ['GET /']"
MODULES = "home/.pki/nssdb/pkcs11.txt"
SETTINGS = [MODULES, "/etc/firefox/defaults/pref/0-namegate.js"]


@pytest.fixture
def how(world: World, anyone: None) -> dict[str, Any]:
    """A machine with an empty home and no browser in PATH, for root and then for a user."""
    if (seal.STATE / "etc").exists():  # then /etc is that copy
        shutil.rmtree("/etc/firefox", ignore_errors=True)
    elif os.path.exists("/etc/firefox"):
        pytest.skip("this machine has /etc/firefox, and the tests have no copy of /etc")
    (world.dir / "bin").mkdir()
    for name in "setpriv unshare sh python3 ls ln grep chmod rm mkdir touch true cat".split():
        (world.dir / "bin" / name).symlink_to(shutil.which(name, path=seal.SYSTEM_PATH) or name)
    world.spawn("mkdir", "home").ok()
    return dict(policy=POLICY, env={"HOME": f"{world.dir}/home", "PATH": f"{seal.BINARY.parent}:{world.dir}/bin"})


@pytest.fixture
def downloaded(world: World, how: dict[str, Any]) -> None:
    world.spawn("mkdir", "-p", "home/.cache/ms-playwright/firefox-1", "home/.cache/puppeteer/chrome").ok()


def on_host(world: World) -> set[Path]:
    return {*Path("/etc").glob("*"), *Path("/etc/firefox").rglob("*"), *(world.dir / "home").rglob("*")}


def test_nothing_is_made_or_mounted_for_a_browser_of_which_there_is_no_sign(world: World, how: dict[str, Any]) -> None:
    before = on_host(world)
    box = world.sandbox(**how)
    assert on_host(world) == before
    mounts = box.run("cat", "/proc/mounts").stdout
    assert "namegate /etc " not in mounts and "/etc/firefox" not in mounts


def test_settings_last_as_long_as_any_sandbox(world: World, how: dict[str, Any], downloaded: None) -> None:
    before = on_host(world)
    assert set(world.run("ls", "-A", "/etc", **how).ok().split()) == {*os.listdir("/etc"), "firefox"}
    first, second = world.sandbox(**how), world.sandbox(**how)
    first.finish()
    assert second.run("grep", "-l", "/run/namegate/", *SETTINGS).stdout.split() == SETTINGS
    second.finish()
    assert on_host(world) == before


def test_the_home_can_be_changed_as_ever(world: World, how: dict[str, Any], downloaded: None) -> None:
    world.run("sh", "-ec", f"grep namegate {MODULES}; chmod -R u+w home; rm -rf home/.pki", **how).ok()
    world.spawn("sh", "-ec", f"mkdir -p home/.pki/nssdb; touch {MODULES}").ok()
    world.run("sh", "-ec", f"grep namegate {MODULES}; chmod -R u+w home", **how).ok()
    assert (world.dir / MODULES).read_text() == ""  # the user's own, although empty


def test_the_next_run_removes_what_a_killed_one_left(world: World, how: dict[str, Any], downloaded: None) -> None:
    before = on_host(world)
    box = world.sandbox(**how)
    os.kill(box.process.pid, 9)
    box.process.wait()
    assert on_host(world) > before
    eventually(lambda: world.run("true", env=how["env"]).ok() == "" and on_host(world) == before)


@pytest.mark.parametrize("option", ["--read-only", "--hide"])
def test_nothing_is_made_under_a_guarded_path(world: World, how: dict[str, Any], option: str) -> None:
    world.spawn("mkdir", "-p", "cache/firefox-1", "cache/chromium-1").ok()
    how["env"]["PLAYWRIGHT_BROWSERS_PATH"] = f"{world.dir}/cache"
    before = on_host(world)
    box = world.sandbox(options=[f"{option}=home", "--read-only=/etc"], **how)
    assert on_host(world) == before
    assert box.run("grep", "/run/namegate/", SETTINGS[1]).returncode == 0


def test_a_planted_link_is_not_followed(world: World, how: dict[str, Any], downloaded: None) -> None:
    world.spawn("sh", "-ec", "mkdir kept; touch kept/platform.ini; ln -s ../kept home/.pki").ok()
    if not world.user and (seal.STATE / "etc").exists():
        os.symlink(world.dir / "kept", "/etc/firefox")
        world.cleanup.callback(os.unlink, "/etc/firefox")
    assert world.run("ls", "kept", **how).ok().split() == ["platform.ini"] == os.listdir(world.dir / "kept")


def test_nothing_hidden_shows_through_the_settings(world: World, how: dict[str, Any], downloaded: None) -> None:
    world.spawn("sh", "-ec", f"mkdir -p home/.pki/nssdb; ln -s /proc/self/environ {MODULES}").ok()
    how["env"]["T"] = "the-real-value"
    run = world.run("grep", "-rls", "-e", "the-real-value", "-e", "^root:", "/run", "passwd", cwd="/etc",
                    options=["--secret=T@terminated.example.test", "--hide=/etc/passwd"], **how)
    assert run.status in (1, 2) and run.stdout == ""
