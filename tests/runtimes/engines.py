"""Real container engines, each with its own files and socket."""

import os
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from guest import UNPACKED, Image
from world import Process, World, eventually
from world.world import NOBODY

PROGRAMS = UNPACKED / "engines/usr"
KINDS = ["docker", "docker-group", "docker-rootless", "podman", "podman-rootless"]
IMAGE = "localhost/probe"
SLOW = 120  # seconds
Word = str | Path

_AS_USER = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
_PODMAN = f"""
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
seccomp_profile = "{PROGRAMS}/share/containers/seccomp.json"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "crun"
"""


def temporary_cgroup(world: World) -> Path:
    """Whatever is in it at the test's end is killed."""
    top = subprocess.check_output(["findmnt", "-nft", "cgroup2", "-o", "TARGET"], text=True).strip()
    own = Path("/proc/self/cgroup").read_text().split("0::")[1].strip()
    cgroup = Path(tempfile.mkdtemp(prefix="namegate-test-", dir=top + own))
    cgroup.chmod(0o755)

    def remove() -> None:
        (cgroup / "cgroup.kill").write_text("1")
        eventually(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), SLOW)
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)

    world.cleanup.callback(remove)
    return cgroup


class Engine:
    """`kind` is one of KINDS. In docker-group, dockerd is root's and namegate is not."""

    def __init__(self, world: World, kind: str) -> None:
        assert PROGRAMS.exists(), "run scripts/test-runtimes, which unpacks the engines"
        self.world, self.kind, self.name = world, kind, kind.partition("-")[0]
        self._prefix: list[Word] = [*_AS_USER] if "-" in kind else []
        self._contained = [Path(__file__).with_name("contain"), temporary_cgroup(world)]
        self.home, self.temporary = world.dir / "engine", world.dir / "tmp"
        for folder in (self.home, self.home / "run", self.temporary):
            folder.mkdir()
            os.chown(folder, *[NOBODY if self._prefix else 0] * 2)
        self.env = {"PATH": f"{PROGRAMS}/bin:{PROGRAMS}/sbin:{world.env['PATH']}", "HOME": str(self.home),
                    "TMPDIR": str(self.temporary), "XDG_RUNTIME_DIR": str(self.home / "run"),
                    "NAMEGATE_SEALED": os.environ["NAMEGATE_SEALED"]}
        for table in ("subuid", "subgid"):  # /etc is the test world's copy
            Path("/etc", table).write_text("nobody:100000:65536\n")
        self._start_dockerd() if self.name == "docker" else self._set_up_podman()

    def spawn(self, *command: Word, env: dict[str, str] = {}, **how: Any) -> Process:
        """Any program, as the engine's user."""
        return self.world.spawn(*self._prefix, *command, env=self.env | env, **how)

    def call(self, *arguments: Word, **how: Any) -> str:
        return self.spawn(self.name, *arguments, **how).wait(SLOW).ok()

    def load(self, image: Image, *changes: str, group_writable: str = "") -> None:
        """As IMAGE. `changes` are lines of a Dockerfile."""
        root = image.copy_to(Path(tempfile.mkdtemp(dir=self.world.dir)))
        root.chmod(0o755)
        if group_writable:
            (root / group_writable[1:]).chmod(0o664)
        with tarfile.open(root.with_suffix(".tar"), "w") as archive:
            archive.add(root, ".")
        lines = [f"--change={line}" for line in ("ENV PATH=/usr/sbin:/usr/bin:/bin", *changes)]
        self.call("import", *lines, root.with_suffix(".tar"), IMAGE)

    def start(self, *arguments: Word, options: list[Word] = [], **how: Any) -> Process:
        """Starts `namegate container OPTIONS -- ENGINE run ARGUMENTS`, with a log."""
        log = self.world.dir / f"log-{len(self.world.processes)}.jsonl"
        return self.spawn("namegate", "container", *self.world.host_options, "--log", log, *options, "--",
                          self.name, "run", *arguments, log=log, **how)

    def run(self, *arguments: Word, **how: Any) -> Process:
        return self.start(*arguments, **how).wait(SLOW)

    def anchor(self) -> str:
        return self.call("ps", "--quiet", "--filter=name=namegate-run-").strip()

    def leftovers(self) -> list[str]:
        return [*self.call("ps", "--all", "--quiet").split(), *self.call("volume", "ls", "--quiet").split(),
                *map(str, self.temporary.glob("namegate*"))]

    def _start_dockerd(self) -> None:
        self.socket = self.home / "run/engine"
        self.env["DOCKER_HOST"] = f"unix://{self.socket}"
        is_rootless = self.kind == "docker-rootless"
        as_user = [*_AS_USER, "rootlesskit", "sh", "-ec", 'mount -t tmpfs none /run; exec "$@"', "sh"] * is_rootless
        self.daemon = self.world.spawn(
            *self._contained, *as_user, "dockerd",
            f"--host=unix://{self.socket}", f"--group={0 if is_rootless else NOBODY}", "--storage-driver=vfs",
            f"--data-root={self.home}/data", f"--exec-root={self.home}/exec", f"--pidfile={self.home}/pid",
            "--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false", "--oom-score-adjust=0",
            f"--init-path={PROGRAMS}/bin/tini-static", "--log-level=warn", env=self.env)
        eventually(lambda: self.daemon.status is not None or
                   (self.socket.exists() and self.spawn("docker", "version").wait(SLOW).status == 0), SLOW)
        assert self.daemon.status is None, self.daemon

    def _set_up_podman(self) -> None:
        self._prefix = [*self._contained, *self._prefix]  # it has no daemon, so each call is
        storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{self.home}/data"\nrunroot = "{self.home}/run/containers"\n'
        settings = f'{_PODMAN}tmp_dir = "{self.home}/run/libpod/tmp"\n[network]\nnetwork_config_dir = "{self.home}"\n'
        self.env |= {"CONTAINERS_CONF": str(self.world.write("engine/containers.conf", settings)),
                     "CONTAINERS_STORAGE_CONF": str(self.world.write("engine/storage.conf", storage))}
        Path("/etc/containers").mkdir(exist_ok=True)
        Path("/etc/containers/policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
