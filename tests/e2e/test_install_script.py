"""scripts/install on each kind of system, with stand-ins for the package managers."""

import pytest

from pages import ROOT
from world import Process, World


def install(world: World, system: str, *purposes: str, **env: str) -> Process:
    """Only cmake is installed. What the script would run to install the rest is its last line."""
    tools = {"rpm": '[ "$4" = cmake ]', "dpkg-query": '[ "$4" = cmake ] && echo installed', "dnf": 'echo dnf "$@"',
             "apt-get": 'echo apt-get "$@"'}
    for name, script in tools.items():
        world.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    world.write("os-release", "\n".join(system.split()))
    world.write("debian_version", "".join(field[11:] + ".0" for field in system.split() if "VERSION_ID=" in field))
    covered = 'for it in os-release debian_version; do [ ! -e /etc/$it ] || mount --bind $it /etc/$it; done; "$@"'
    return world.spawn("unshare", "--mount", "sh", "-ec", covered, "sh", ROOT / "scripts/install", *purposes,
                       env={"PATH": f"{world.dir}/bin:{world.env['PATH']}", **env}).wait()


@pytest.mark.parametrize("system, present, absent", [
    ("ID=debian VERSION_ID=13", "apt-get libboost-url-dev nginx-light", "libboost1.81-dev"),
    ("ID=debian", "apt-get libboost-url-dev", "libboost1.81-dev"),
    ("ID=ubuntu ID_LIKE=debian VERSION_ID=24.04", "apt-get libboost-url-dev nginx", "nginx-light chromium"),
    ("ID=pop ID_LIKE=ubuntu VERSION_ID=24.04", "apt-get nginx", "nginx-light"),
    ("ID=fedora VERSION_ID=44", "dnf boost-devel libstdc++-static python3-dns zsh", "libboost-url-dev"),
])
def test_it_installs_what_is_missing_by_the_systems_names(world: World, system: str, present: str, absent: str) -> None:
    words = set(install(world, system, "build", "world", "test").ok().splitlines()[-1].split())
    assert set(present.split()) <= words and not words & {*absent.split(), "cmake", "curl", "=", "-"}


@pytest.mark.parametrize("system", ["ID=ubuntu ID_LIKE=debian VERSION_ID=22.04", "ID=debian VERSION_ID=11"])
def test_a_system_that_is_too_old_is_sent_to_the_self_contained_program(world: World, system: str) -> None:
    run = install(world, system, "build")
    assert (run.status, run.stdout) == (1, "") and "self-contained" in run.stderr


def test_another_system_gets_a_list_and_a_way_on(world: World) -> None:
    run = install(world, "ID=arch PRETTY_NAME=Arch", "build")
    assert (run.status, run.stdout) == (1, "")
    assert all(word in run.stderr for word in ("Arch", "libnftnl-dev", "Boost 1.81", "NAMEGATE_INSTALLED=1"))
    assert install(world, "ID=arch", "build", NAMEGATE_INSTALLED="1").ok() == ""
