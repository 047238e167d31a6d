"""A path that namegate trusts leads to the same file for as long as the sandbox runs."""

import ctypes
import errno
import os
import shutil

import pytest

from world import NOBODY, World
from world.sandbox import Sandbox
from world.world import has_other_users

API = "api.example.test"
FILES = ["log", "policy", "socket", "hidden", "secret", "roots"]


def start(world: World) -> Sandbox:
    """Each file is top/NAME/file, and is named by way of a link to top."""
    for name in FILES:
        (world.dir / "top" / name).mkdir(parents=True)
    (world.dir / "link").symlink_to("top")
    world.write("top/policy/file", f'allow = ["{API}"]')
    world.write("top/hidden/file", "private")
    world.write("top/secret/file", "the-real-value")
    shutil.copy(world.ca.path, world.dir / "top/roots/file")
    for path in world.dir.rglob("*") if world.user and has_other_users() else []:
        os.lchown(path, NOBODY, NOBODY)
    return world.sandbox(policy=world.dir / "link/policy/file", log=world.dir / "link/log/file", options=[
        "--control-socket=link/socket/file", "--hide=link/hidden/file", "--upstream-ca=link/roots/file",
        f"--secret=T@{API}", "--secret-from=T=file:link/secret/file"])


def test_nothing_on_the_way_to_a_trusted_file_can_be_moved(world: World, anyone: None) -> None:
    box = start(world)
    for path in [*(f"top/{name}{file}" for name in FILES for file in ("", "/file")), "top", "link"]:
        with pytest.raises(OSError) as refusal:
            box.python(f"os.rename('{path}', 'moved')")
        assert refusal.value.errno == errno.EBUSY, path
    assert box.run("ln", "-sfn", "elsewhere", "link").returncode != 0
    box.resolve("blocked.example.test")
    box.finish().logged(name="blocked.example.test")


def test_ordinary_work_goes_on_beside_them(world: World, anyone: None) -> None:
    box = start(world)
    box.python("""
        os.mkdir('build'); open('build/a', 'w').close()
        os.rename('build/a', 'top/log/a'); os.link('top/log/a', 'top/policy/a'); os.rename('build', 'top/build')
        os.rename('top/policy/a', 'a'); os.rmdir('top/build')""")
    assert box.python("os.getcwd()") == str(world.dir) and (world.dir / "a").exists()
    assert box.run("bwrap", "--unshare-user", "--dev-bind", "/", "/", "ls", "top/log").stdout == "a\nfile\n"
    assert box.python("os.path.samefile('/', '/..')") and ".locks" not in box.run("cat", "/proc/mounts").stdout


# Each leaves the process in a mount namespace with as few of the sandbox's mounts as it can get.
SHEDDINGS = {
    "unmount": "libc.umount2(b'/', 2); libc.umount2(b'top/log/file', 2)",
    "pivot_root": "libc.mount(b'x', b'/mnt', b'tmpfs', 0, None); os.chdir('/mnt'); libc.pivot_root(b'.', b'.');"
                  "libc.umount2(b'.', 2)",
}


@pytest.mark.parametrize("how", SHEDDINGS)
def test_a_nested_mount_namespace_cannot_move_them_either(world: World, anyone: None, how: str) -> None:
    box = start(world)
    done = box.run("unshare", "-Urm", "python3", "-c", f"""if True:
        import ctypes, os
        libc, here = ctypes.CDLL(None), os.open('.', os.O_PATH)
        {SHEDDINGS[how]}
        print([libc.renameat(here, path, here, b'moved') for path in (b'top/log/file', b'top/log')], flush=True)""")
    assert done.stdout == "[-1, -1]\n", done.stderr


@pytest.mark.parametrize("call", [
    "libc.unshare(0x100000)",  # UNSHARE_EMPTY_MNTNS
    "libc.syscall(435, None, 0)",  # clone3
    "libc.syscall(428, -100, b'/usr', 2)",  # open_tree, OPEN_TREE_NAMESPACE
    "libc.syscall(467, -100, b'/usr', 2, None, None)",  # open_tree_attr
    "libc.syscall(432, -1, 2, 0)",  # fsmount, FSMOUNT_NAMESPACE
])
def test_no_mount_namespace_can_be_made_from_scratch(world: World, anyone: None, call: str) -> None:
    script = f"import ctypes; libc = ctypes.CDLL(None, use_errno=True); print({call}, ctypes.get_errno())"
    assert world.run("unshare", "-Urm", "python3", "-c", script).ok() == f"-1 {errno.ENOSYS}\n"


def test_they_are_kept_in_place_on_a_mount_that_cannot_be_bound(world: World, anyone: None) -> None:
    (world.dir / "disk").mkdir()
    world.spawn("mount", "-t", "tmpfs", "--make-unbindable", "disk", "disk", user=False).ok()
    world.cleanup.callback(lambda: world.spawn("umount", "-l", "disk", user=False).wait())
    world.spawn("mkdir", "disk/logs").ok()
    run = world.run("sh", "-c", "! mv disk/logs disk/moved", log=world.dir / "disk/logs/log")
    assert run.ok() == "" and "busy" in run.stderr


def forbid_pivot_root() -> None:
    """As a container's seccomp profile does."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    allow, fail = 0x7fff0000, 0x50000
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    call = seccomp.seccomp_syscall_resolve_name(b"pivot_root")
    assert seccomp.seccomp_rule_add(rules, fail | errno.EPERM, call, 0) == 0
    assert seccomp.seccomp_load(rules) == 0


def test_they_are_kept_in_place_where_pivot_root_is_forbidden(world: World, anyone: None) -> None:
    world.spawn("mkdir", "logs").ok()
    script = "! mv logs moved && ls -A /run/namegate/.locks"
    run = world.run("sh", "-c", script, log=world.dir / "logs/log", preexec_fn=forbid_pivot_root)
    assert run.ok() == "" and "busy" in run.stderr


@pytest.mark.skipif(not has_other_users(), reason="needs a second user")
def test_they_are_kept_in_place_below_a_folder_that_the_user_cannot_enter(world: World) -> None:
    (world.dir / "closed").mkdir(mode=0o700)
    work = world.write("closed/work/a/logs/log", "").parents[2]
    for path in [work, *work.rglob("*")]:
        os.chown(path, NOBODY, NOBODY)
    run = world.run("sh", "-c", "mv a/logs b; mv a b; echo forged > a/logs/log; ls", log=False, cwd=work,
                    options=[f"--user={NOBODY}", "--log=a/logs/log"])
    assert run.ok() == "a\n" and run.stderr.count("busy") == 2 and "Read-only" in run.stderr


def test_mounts_still_pass_from_the_host_and_none_passes_back(world: World, anyone: None) -> None:
    world.spawn("sh", "-ec", "mkdir disk; mount -t tmpfs --make-shared disk disk; mkdir disk/a", user=False).ok()
    world.cleanup.callback(lambda: world.spawn("umount", "-l", "disk", user=False).wait())
    box = world.sandbox(log=world.dir / "disk/log")
    world.spawn("sh", "-ec", "mount -t tmpfs a disk/a; touch disk/a/new", user=False).ok()
    assert box.python("os.listdir('disk/a')") == ["new"]
    assert world.spawn("grep", "-c", str(world.dir), "/proc/mounts").ok() == "2\n"


@pytest.mark.parametrize("script", ["mv out old; ln -s elsewhere out", "echo 'allow = [\"a.test\"]' > out/p.toml"])
def test_learn_writes_only_where_it_was_told_to(world: World, anyone: None, script: str) -> None:
    for name in ("out", "elsewhere"):
        world.spawn("mkdir", name).ok()
    run = world.namegate("learn", *world.host_options, "--output", "out/p.toml", "--", "sh", "-c", script)
    assert run.status == 125 and "during the run" in run.stderr
    assert not (world.dir / "elsewhere/p.toml").exists()


def test_learn_keeps_the_policy_that_it_adds_to_in_place(world: World, anyone: None) -> None:
    world.spawn("sh", "-c", "mkdir conf; echo 'version = 1' > conf/p.toml").ok()
    run = world.namegate("learn", *world.host_options, "--policy", "conf/p.toml", "--", "mv", "conf", "old")
    assert run.status == 1 and "busy" in run.stderr
