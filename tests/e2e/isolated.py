"""A project in the test world's home folder, for the tests of --isolate."""

import os
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from world import NOBODY, Process, Sandbox, World, has_other_users, seal

_MNT_DETACH = 2


class Project:
    def __init__(self, world: World) -> None:
        self.world, self.home, self.dir = world, world.dir, world.dir / "project"
        self.write("../.gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n[init]\ndefaultBranch = main\n")
        self.write("README", "first\n")

    def write(self, name: str, text: str = "", mode: int = 0o644) -> Path:
        """The file, and the folders made for it, belong to the test's user."""
        path = self.world.write(os.path.normpath(self.dir / name), text)
        path.chmod(mode)
        for made in (path, *path.parents) if self.world.user and has_other_users() else ():
            if made.is_relative_to(self.home):
                os.chown(made, NOBODY, NOBODY)
        return path

    def shell(self, script: str, **how: Any) -> str:
        """On the host."""
        how.setdefault("cwd", self.dir)
        return self.world.spawn("sh", "-ec", script, **how).ok()

    def commit(self) -> "Project":
        self.shell("git init -q && git add -A && git commit -qm First")
        return self

    def _how(self, options: Sequence[str | Path] = (), **how: Any) -> dict[str, Any]:
        return {"options": ["--isolate", *options], "cwd": self.dir, **how}

    def run(self, script: str, **how: Any) -> Process:
        return self.world.start("sh", "-ec", script, **self._how(**how)).wait(600)

    def sandbox(self, **how: Any) -> Sandbox:
        return self.world.sandbox(**self._how(**how))

    def mount(self, source: Path | str, target: Path | str) -> None:
        """Read-only, until the test ends."""
        Path(target).mkdir(parents=True, exist_ok=True)
        seal.bind(source, target)
        self.world.cleanup.callback(seal.libc, "umount2", os.fsencode(target), _MNT_DETACH)
        subprocess.run(["mount", "-o", "remount,bind,ro", target], check=True)

    def system_folder(self, path: str) -> Path:
        """Makes a folder of the machine's empty and ours, until the test ends."""
        seal.libc("mount", b"tmpfs", path.encode(), b"tmpfs", 0, b"mode=755")
        self.world.cleanup.callback(seal.libc, "umount2", path.encode(), _MNT_DETACH)
        return Path(path)


def listener(world: World, path: Path | str, kind: int = socket.SOCK_STREAM) -> Path:
    """A socket of the host's that anyone may use."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    server = world.host.socket(socket.AF_UNIX, kind)
    server.bind(str(path))
    if kind == socket.SOCK_STREAM:
        server.listen()
    path.chmod(0o777)
    world.cleanup.callback(path.unlink, missing_ok=True)
    return path


def reaches(box: Sandbox, path: Path | str) -> bool:
    return bool(box.python(f"""any(socket.socket(socket.AF_UNIX, kind).connect_ex({str(path)!r}) == 0
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM))"""))
