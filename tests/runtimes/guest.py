"""A qemu guest: a kernel from scripts/unpack-kernel, busybox, and copies of what else a test needs."""

import os
import re
import shlex
import shutil
import stat
import subprocess
from pathlib import Path

from world import BINARY, REPOSITORY

UNPACKED = REPOSITORY / "build-runtimes"
# The kernel's folder, a busybox, the console, and qemu's options. Five-level paging, copying by the byte and pointer
# authentication are slow to emulate.
_MACHINES = {
    "x86_64": (UNPACKED / "kernel", Path("/bin/busybox"), "ttyS0", ["-cpu", "max,-la57,-erms,-fsrm"]),
    "aarch64": (UNPACKED / "kernel-arm64", UNPACKED / "kernel-arm64/usr/bin/busybox", "ttyAMA0",
                ["-machine", "virt", "-cpu", "max,pauth-impdef=on"]),
}
_LOADER = "/lib64/ld-linux-x86-64.so.2"
_MODULES = ["modules.*", "kernel/net/netfilter/nf*.ko", "kernel/net/ipv[46]/netfilter/*.ko", "kernel/lib/libcrc32c.ko",
            "kernel/crypto/crc32c*.ko", "kernel/arch/x86/crypto/crc32c*.ko", "kernel/drivers/virtio/*.ko",
            "kernel/drivers/net/v*.ko", "kernel/drivers/net/net_failover.ko", "kernel/net/core/failover.ko",
            "kernel/lib/dim/*.ko", "kernel/fs/overlayfs/*.ko"]
_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_PYTHON_PACKAGES = ["_pytest", "pytest", "py.py", "pluggy", "iniconfig", "attr", "packaging", "dns", "cryptography",
                    "_cffi_backend*"]
# The first root cannot be pivoted away from, as runtimes want to. A bind mount of it can.
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
ln -s /bin/busybox /sbin/modprobe
mount --bind / /mnt && cd /mnt && mount --move . / && exec chroot . /bin/sh -c '
  mount -t proc proc /proc && mount -t sysfs sysfs /sys && mount -t devtmpfs dev /dev && ln -s /proc/self/fd /dev/fd
  ip link set lo up
  PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/ sh -e /script </dev/null
  echo "guest status $?"
  reboot -f'
"""


class Image:
    """A root file system. Files keep the path that they have here, and programs bring their libraries."""

    def __init__(self, machine: str = "x86_64") -> None:
        self._machine, self._megabytes = machine, 1024
        self.links: dict[str, str] = {}
        self.files: dict[str, Path | str] = {
            "/etc/passwd": "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n", "/etc/group": "root:x:0:\n",
            "/etc/hosts": "", "/etc/resolv.conf": "", _BUNDLE: "",
            **{f"/{folder}/.keep": "" for folder in "dev mnt opt proc run sbin sys tmp var/lib".split()},
            "/bin/busybox": _MACHINES[machine][1],
        }

    def add(self, *paths: Path) -> "Image":
        files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
        linked = [file for file in files if file.suffix == ".so" or (file in paths and os.access(file, os.X_OK))]
        libraries = "".join(subprocess.run([_LOADER, "--list", file], capture_output=True, text=True).stdout
                            for file in linked)
        names = [*map(str, files), *re.findall(r"(/\S+) \(0x", libraries)]
        self.files |= {os.path.normpath(name): Path(name) for name in names}
        return self

    def add_programs(self, *names: str) -> "Image":
        for name in names:
            found = str(BINARY) if name == "namegate" else shutil.which(name, path="/usr/sbin:/usr/bin")
            assert found, f"{name} is not installed"
            self.add(Path(found))
            self.files[f"/usr/bin/{name}"] = self.files.pop(found)
        return self

    def add_package_managers(self) -> "Image":
        """This machine's git, npm, pip, cargo and Go, without what a small build does not read, and a web server."""
        def said(*command: str) -> Path:
            return Path(subprocess.check_output(command, text=True).strip())

        def found(name: str) -> Path:
            return Path(shutil.which(name) or name).resolve()

        rust, go, git = said("rustc", "--print", "sysroot"), said("go", "env", "GOROOT"), said("git", "--exec-path")
        npm, standard = found("npm"), said("rustc", "--print", "target-libdir")
        go_tools = [file for name in ("compile", "buildid") for file in said("go", "env", "GOTOOLDIR").glob(name)]
        programs = {"cargo": rust / "bin/cargo", "rustc": rust / "bin/rustc", "go": go / "bin/go", "npm": npm,
                    "node": found("node")}
        self.add(*programs.values(), *standard.glob("lib*.r[lm]*"), *go_tools, go / "VERSION", go / "src/unsafe",
                 *go.glob("go.env"), npm.parents[1], git / "git-remote-https", git / "git-http-backend",
                 Path("/usr/lib/python3/dist-packages/pip"), Path("/usr/lib/ssl/openssl.cnf"),
                 Path("/usr/share/git-core"))
        if npm.is_relative_to("/usr/share"):  # Debian's has its libraries apart
            self.add(Path("/usr/share/nodejs"))
        self.links = {f"/usr/bin/{name}": str(path) for name, path in programs.items()
                      if path != Path("/usr/bin", name)}
        self.links |= {"/usr/lib/ssl/cert.pem": _BUNDLE, "/usr/lib/ssl/certs": "/etc/ssl/certs", "/usr/bin/sh": "dash",
                       "/usr/bin/env": "/bin/busybox", f"{git}/git": "/usr/bin/git", "/usr/bin/git-upload-pack": "git"}
        home = f"{Path.home()}/"  # which the guest's other user could not enter
        self.files = {re.sub(f"^{re.escape(home)}", "/opt/", name): file for name, file in self.files.items()}
        self.links = {name: re.sub(f"^{re.escape(home)}", "/opt/", path) for name, path in self.links.items()}
        self._megabytes = 3000
        return self.add_programs("dash", "git", "nginx", "bwrap", "mount", "umount", "unshare")

    def copy_to(self, root: Path) -> Path:
        """As a folder, for a container."""
        for name in self.files:
            path = root / name[1:]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._content(name)[0])
            path.chmod(0o755)
        for applet in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        for name, target in self.links.items():
            (root / name[1:]).symlink_to(target)
        return root

    def qemu(self, archive: Path, script: str, *options: str) -> list[str | Path]:
        """The command that boots this image and runs the script in it. passed() reads its output."""
        kernel, _, console, hardware = _MACHINES[self._machine]
        assert kernel.exists(), "run scripts/unpack-kernel first"
        for pattern in _MODULES:
            self.files |= {f"/{file.relative_to(kernel)}": file for file in kernel.glob(f"lib/modules/*/{pattern}")}
        self.files |= {"/init": _INIT, "/script": script}
        self._pack(archive)
        return [f"qemu-system-{self._machine}", "-accel", "tcg", *hardware, "-m", str(self._megabytes), "-nodefaults",
                "-no-reboot", "-display", "none", "-serial", "stdio", "-initrd", archive,
                "-kernel", next(kernel.glob("boot/vmlinuz-*")), "-append",
                f"console={console} quiet panic=-1 mitigations=off init_on_alloc=0 cryptomgr.notests", *options]

    def pytest(self, archive: Path, *tests: str) -> list[str | Path]:
        """As qemu(), to run these tests of the repository."""
        script = f"""
            cd {REPOSITORY}
            export NAMEGATE=/usr/bin/namegate PYTEST_ADDOPTS='-qx --color=no --tb=short --showlocals --assert=plain'
            python3 -I tests/e2e/world/seal.py python3 -m pytest {shlex.join(tests)}"""
        # The guest's clock counts instructions and skips waits: a busy host cannot make a pin lapse early.
        return self._add_test_world().qemu(archive, script, "-icount", "shift=0,sleep=off")

    def _add_test_world(self) -> "Image":
        """Enough to run pytest in REPOSITORY."""
        library, = Path("/usr/lib").glob("python3.*")
        packages = [path for name in _PYTHON_PACKAGES for path in Path("/usr/lib/python3/dist-packages").glob(name)]
        standard = [path for path in library.iterdir() if not path.name.startswith(("config-", "test", "lib2to3"))]
        self.add(*standard, *packages, Path("/usr/lib/x86_64-linux-gnu/ossl-modules"))
        self.add(REPOSITORY / "setup.cfg", REPOSITORY / "tests")
        return self.add_programs("namegate", "python3", "ip", "nft", "setpriv")

    def _content(self, name: str) -> tuple[bytes, int]:
        """With the time of change, by which Python knows that its compiled files are good."""
        source = self.files[name]
        return (source.encode(), 0) if isinstance(source, str) else (source.read_bytes(), int(source.stat().st_mtime))

    def _pack(self, archive: Path) -> None:
        folders = sorted({str(parent) for name in self.files | self.links for parent in Path(name).parents} - {"/"})
        with archive.open("wb") as out:
            for name in [*folders, *self.files, *self.links, "/TRAILER!!!"]:  # cpio's "newc" format
                kind = stat.S_IFLNK if name in self.links else stat.S_IFREG if name in self.files else stat.S_IFDIR
                data, time = self._content(name) if kind == stat.S_IFREG else (self.links.get(name, "").encode(), 0)
                path = name[1:].encode() + b"\0"
                fields = (0, kind | 0o755, 0, 0, 1, time, len(data), 0, 0, 0, 0, len(path), 0)
                for part in (b"070701" + b"".join(b"%08x" % field for field in fields) + path, data):
                    out.write(part + bytes(-len(part) % 4))


def passed(console: str) -> bool:
    return "guest status 0" in console
