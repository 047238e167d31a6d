"""What `namegate container` refuses before it calls an engine. tests/runtimes/test_engines.py has the rest."""

import shutil
import socket
from pathlib import Path

import pytest

from world import P1, World


@pytest.mark.parametrize("line, reason", [
    ("--isolate -- podman run image", "--isolate is not for a container"),
    ("--env A -- podman run image", "use the engine's -e"),
    ("--hide /a -- podman run image", "mount less"),
    ("-- podman run --net=host image", "only network is the gate"),
    ("-- podman run -v /:/host image", "the mount of / is refused"),
    ("-- podman run -v /var/run:/x image", "leads to a container engine"),
    ("-- podman run --mount type=bind,src=/run/podman/podman.sock,dst=/x image", "leads to a container engine"),
    ("--expose /run -- podman run -v ./link:/x:ro image", "leads to a container engine"),
    ("-- podman run -v /proc/1:/x image", "lead round the gate"),
    ("-- podman run -v /dev:/x image", "lead round the gate"),
    ("-- podman run -v /run/later:/x image", "--expose /run/later"),
    ("-- podman run -v ./odd:/x image", "cannot spell"),
    ("-- podman run --init-path /proc/1/environ image", "lead round the gate"),
    ("-- podman -c far run image", "client of another engine"),
    ("-- podman -H unix:///far run image", "client of another engine"),
    ("-- podman run --env-file missing image", "missing"),
    ("-- /missing/podman run image", "not installed"),
])
def test_it_refuses_with_the_reason(world: World, line: str, reason: str) -> None:
    world.write("bin/podman", "#!/bin/sh\ntouch called\n").chmod(0o755)
    (world.dir / "link").symlink_to("/run/podman")
    (world.dir / "odd").symlink_to("/a:/b")
    with socket.socket(socket.AF_UNIX) as engine:
        Path("/run/podman").mkdir()
        world.cleanup.callback(shutil.rmtree, "/run/podman")
        engine.bind("/run/podman/podman.sock")
        run = world.namegate("container", *line.split(), env={"PATH": f"{world.dir}/bin:{world.env['PATH']}"})
    assert run.status == 125 and reason in run.stderr and not (world.dir / "called").exists()


@pytest.mark.parametrize("engine, variable", [("docker", "DOCKER_HOST"), ("podman", "CONTAINER_HOST")])
def test_an_engine_on_another_machine_is_refused(world: World, engine: str, variable: str) -> None:
    program = world.write(engine, "#!/bin/sh\ntouch called\n")
    program.chmod(0o755)
    run = world.namegate("container", "--", program, "run", "image", env={variable: f"tcp://{P1}:2375"})
    assert run.status == 125 and variable in run.stderr and not (world.dir / "called").exists()


def test_the_anchor_loads_nothing_of_the_image_and_a_failed_start_leaves_no_file(world: World) -> None:
    program = world.write("podman", '#!/bin/sh\n[ "$1" = run ] && cp "$TMPDIR"/*/anchor/anchor . && exit 1\nexit 0\n')
    program.chmod(0o755)
    (world.dir / "tmp").mkdir()
    run = world.namegate("container", "--", program, "run", "image", env={"TMPDIR": str(world.dir / "tmp")})
    assert run.status == 125 and not list((world.dir / "tmp").iterdir())
    anchor = (world.dir / "anchor").read_bytes()
    assert anchor.startswith(b"\x7fELF") and b".so" not in anchor
    assert world.spawn(world.dir / "anchor").wait().status == 1  # no launcher listens
