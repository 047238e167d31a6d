"""32-bit x86 programs get their sockets from socketcall, and no other kinds than a 64-bit program gets."""

import errno
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from world import P1, World, has_other_users

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="about x86's second set of system calls")

# A 64-bit program can make the 32-bit calls too, so this needs no second C library.
SOURCE = r"""
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static int call(int number, long a, long b) {
  __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(0) : "r8", "r9", "r10", "r11", "memory");
  return number;
}
static volatile int arguments[3];
static int old_socket(int domain, int type, int protocol) {
  arguments[0] = domain, arguments[1] = type, arguments[2] = protocol;
  return call(102, 1, (long)arguments);
}
static int option(int fd, int name) {
  long value = 0;
  getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){name == SO_DOMAIN ? 4 : 8});
  return value;
}

/* The error, or all that could tell this socket from one that the 64-bit call makes. */
static void describe(int fd) {
  struct stat status;
  if (fstat(fd, &status) != 0) printf("error %d\n", -fd);
  else printf("%d %d %x %x %d %d\n", fd, option(fd, SO_DOMAIN), fcntl(fd, F_GETFD), fcntl(fd, F_GETFL), status.st_uid,
              option(fd, 71 /* SO_NETNS_COOKIE */));
  close(fd);
}
static void* kinds(void* old) {
  const int all[][3] = {{AF_INET, SOCK_STREAM}, {AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK}, {AF_UNIX, 1},
                        {AF_NETLINK, SOCK_RAW}, {AF_INET, SOCK_RAW, 1}, {AF_INET, 99}, {999, 1}, {AF_VSOCK, 1}};
  for (int at = 0; at < 8; ++at) {
    int fd = (old ? old_socket : socket)(all[at][0], all[at][1], all[at][2]);
    describe(old || fd >= 0 ? fd : -errno);
  }
  return puts(""), NULL;
}
static void* flip(void* unused) {
  for (;;) arguments[0] ^= AF_INET ^ AF_VSOCK;
}

int main(int count, char** words) {
  pthread_t thread;
  if (strcmp(words[1], "kinds") == 0) {
    kinds(NULL), pthread_create(&thread, NULL, kinds, "old"), pthread_join(thread, NULL);
  } else if (strcmp(words[1], "errors") == 0) {
    printf("%d %d %d %d", call(359, AF_INET, 1) < 0, -call(359, AF_VSOCK, 1), -call(54, 0, 0x5412), -call(102, 1, 0));
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
    printf(" %d", -old_socket(AF_INET, 1, 0));
  } else if (strcmp(words[1], "listener") == 0) {
    struct sock_fprog allow = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0x7fff0000)};
    printf("%d %d", -call(354, 1, 8), syscall(317, 1, 8, &allow) < 0 ? errno : 0);
  } else if (strcmp(words[1], "race") == 0) {
    int made = 0, refused = 0, vsock = 0;
    close(old_socket(AF_INET, SOCK_STREAM, 0));
    pthread_create(&thread, NULL, flip, NULL);
    for (int turn = 0; turn < 2000 && (made < 25 || refused < 25); ++turn) {
      int fd = call(102, 1, (long)arguments);
      made += fd >= 0, refused += fd == -EAFNOSUPPORT, vsock += fd >= 0 && option(fd, SO_DOMAIN) == AF_VSOCK;
      close(fd);
    }
    printf("%d %d %d", made > 0, refused > 0, vsock);
  } else {
    char echo[6] = "";
    int fd = old_socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in to = {AF_INET, htons(7), {inet_addr(words[1])}};
    if (connect(fd, (void*)&to, sizeof to) == 0 && write(fd, "hello", 5) == 5 && read(fd, echo, 5) > 0) puts(echo);
  }
}
"""


@pytest.fixture(scope="module")
def calls() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        program = Path(folder, "calls")
        subprocess.run(["gcc", "-no-pie", "-pthread", "-xc", "-", "-o", program], input=SOURCE, text=True, check=True)
        if subprocess.run([program, "kinds"], capture_output=True).returncode != 0:
            pytest.skip("this kernel has no 32-bit calls")
        yield program


def test_a_socket_leads_through_the_gate(world: World, anyone: None, calls: Path) -> None:
    world.tcp(P1, 7)
    assert world.run(calls, P1).ok() == ""
    assert world.run(calls, P1, allow=[f"{P1}:7"]).ok() == "hello\n"


@pytest.mark.skipif(not Path("/lib32/libc.so.6").exists(), reason="libc6-i386 is not installed")
def test_glibc_looks_a_name_up_and_has_no_vsock(world: World, calls: Path) -> None:
    source = world.write("client.c", """
        int socket(int, int, int), getaddrinfo(const char*, const char*, void*, void*);
        void exit(int);
        __attribute__((force_align_arg_pointer)) void _start(void) {
          void* found;
          exit(getaddrinfo("api.example.test", "443", 0, &found) ? 1 : socket(40, 1, 0) >= 0 ? 2 : 0);
        }""")
    world.spawn("gcc", "-m32", "-nostdlib", source, "/lib32/libc.so.6", "-o", "client").ok()
    world.dns.set("api.example.test", P1)
    world.run("./client", allow=["api.example.test"]).ok()


@pytest.mark.parametrize("wrapper", ["", "unshare -Urn", "unshare -Ur", "unshare -Upf"])
def test_both_calls_make_the_same_sockets(world: World, anyone: None, calls: Path, wrapper: str) -> None:
    new, old = world.run(*wrapper.split(), calls, "kinds").ok().strip().split("\n\n")
    assert old == new and old.startswith("3 2 ") and old.endswith(f"error {errno.EAFNOSUPPORT}")


@pytest.mark.skipif(not has_other_users(), reason="needs a second user")
def test_a_program_that_has_dropped_root_gets_an_ordinary_users_sockets(world: World, calls: Path) -> None:
    new, old = world.run("setpriv", "--reuid=7", calls, "kinds").ok().strip().split("\n\n")
    assert old == new and f"error {errno.EPERM}" in old


def test_the_sockets_are_the_same_where_proc_is_a_containers(world: World, calls: Path) -> None:
    script = f"mount --bind /dev/null /proc/version; namegate run -- unshare -n {calls} kinds"
    run = world.spawn("unshare", "-m", "sh", "-ec", script)
    new, old = run.ok().strip().split("\n\n")
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 9):
        pytest.skip("this kernel has no pidfd for a thread")
    assert old == new and "/proc is masked" in run.stderr


def test_the_other_calls_are_filtered_and_errors_are_the_kernels(world: World, anyone: None, calls: Path) -> None:
    expected = [0, errno.EAFNOSUPPORT, errno.EPERM, errno.EFAULT, errno.EMFILE]
    assert world.run(calls, "errors").ok().split() == list(map(str, expected))


def test_changing_the_arguments_during_the_call_gains_no_vsock(world: World, calls: Path) -> None:
    assert world.run(calls, "race").ok() == "1 1 0"


def test_no_second_listener_can_answer_the_call(world: World, calls: Path) -> None:
    assert world.run(calls, "listener").ok() == f"{errno.EINVAL} {errno.EINVAL}"


def test_a_sandbox_within_a_sandbox_runs_and_refuses_the_call(world: World, calls: Path) -> None:
    _, old = world.run("namegate", "run", "--", calls, "kinds").ok().strip().split("\n\n")
    assert set(old.splitlines()) == {f"error {errno.ENOSYS}"}
