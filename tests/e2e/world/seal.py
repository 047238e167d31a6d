"""Runs a command as root of new network, mount and PID namespaces: `python3 seal.py COMMAND...`.

Inside there is only loopback, /tmp and /run are private, and the files in COVERED may be overwritten. Where /etc could
be changed, it is a copy. The binary under test ($NAMEGATE, or build/namegate) is copied to where any user can run it.
Everything ends with the command.
"""

import ctypes
import os
import pwd
import shutil
import signal
import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, "-I", os.path.abspath(__file__)]
REPOSITORY = Path(__file__).resolve().parents[3]
STATE = Path("/tmp/world")
BINARY = STATE / "bin/namegate"
COVERED = {
    "/etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "/etc/resolv.conf": "",
    "/etc/ssl/certs/ca-certificates.crt": "",
}
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET = 0x20000, 0x10000000, 0x20000000, 0x40000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None, use_errno=True)


def libc(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}{arguments}: {os.strerror(ctypes.get_errno())}")


def bind(source: Path | str, target: Path | str) -> None:
    libc("mount", os.fsencode(source), os.fsencode(target), None, _MS_BIND | _MS_REC, None)


def is_sealed() -> bool:
    return os.environ.get("NAMEGATE_SEALED") == os.readlink("/proc/self/ns/net")


def _spare_ids(path: str) -> list[str]:
    """Arguments for newuidmap or newgidmap that map ids from 1 up to this user's subordinate range, if it has one."""
    owners = (pwd.getpwuid(os.getuid()).pw_name, str(os.getuid()))
    lines = Path(path).read_text().split() if os.path.exists(path) else []
    return next((["1", *line.split(":")[1:]] for line in lines if line.split(":")[0] in owners), [])


def _become_root() -> None:
    uid, gid = str(os.getuid()), str(os.getgid())
    uids, gids = _spare_ids("/etc/subuid"), _spare_ids("/etc/subgid")
    if uids and gids and shutil.which("newuidmap"):
        pid = str(os.getpid())
        script = f"read _ && newuidmap {pid} 0 {uid} 1 {' '.join(uids)} && newgidmap {pid} 0 {gid} 1 {' '.join(gids)}"
        mapper = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE)
        libc("unshare", CLONE_NEWUSER)
        mapper.communicate(b"\n")
        if mapper.returncode == 0:
            return
    else:
        libc("unshare", CLONE_NEWUSER)
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
        Path("/proc/self", name).write_text(text)


def _furnish() -> None:
    libc("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None)
    libc("mount", b"proc", b"/proc", b"proc", 0, None)
    binary = Path(os.environ.get("NAMEGATE") or REPOSITORY / "build/namegate")
    program = binary.read_bytes() if binary.exists() else None
    repository, directory = os.open(REPOSITORY, os.O_PATH), os.getcwd()
    for path, mode in ((b"/tmp", b"mode=1777"), (b"/run", b"mode=755")):
        libc("mount", b"tmpfs", path, b"tmpfs", 0, mode)
    os.umask(0o022)
    if REPOSITORY.is_relative_to("/tmp"):
        REPOSITORY.mkdir(parents=True, exist_ok=True)
        bind(f"/proc/self/fd/{repository}", REPOSITORY)
    os.chdir(directory if os.path.isdir(directory) else REPOSITORY)
    BINARY.parent.mkdir(parents=True, exist_ok=True)
    if program:
        BINARY.write_bytes(program)
        BINARY.chmod(0o755)
    if os.access("/etc", os.W_OK):
        subprocess.run(["cp", "-PRp", "/etc", STATE / "etc"], check=True)
        bind(STATE / "etc", "/etc")
    for name, text in COVERED.items():
        cover, target = STATE / Path(name).name, Path(name).resolve()
        cover.write_text(text)
        if target.is_relative_to("/run"):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch()
        bind(cover, target)
    os.environ.pop("TMPDIR", None)
    os.environ.update(NAMEGATE=str(BINARY), NAMEGATE_SEALED=os.readlink("/proc/self/ns/net"),
                      PATH=f"{os.environ.get('PATH', '/bin')}:{SYSTEM_PATH}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def _fork_and_follow() -> None:
    """Returns in a child. The parent reaps whatever it is left with, and exits as the child does."""
    child = os.fork()
    if child == 0:
        libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def main(command: list[str]) -> None:
    try:
        if os.getuid() != 0:
            _become_root()
        libc("unshare", CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID)
    except PermissionError as error:
        sys.exit(f"cannot make the test namespaces ({error}); allow unprivileged user namespaces. On Ubuntu, until the "
                 "next restart: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0")
    _fork_and_follow()
    _furnish()
    _fork_and_follow()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
