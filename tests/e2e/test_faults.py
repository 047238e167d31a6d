"""Whatever breaks, the gate ends closed, says why, leaves nothing behind, and works again if it can."""

import mmap
import fcntl
import os
import random
import re
import resource
import select
import signal
import socket
import struct
import subprocess
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

import dns.message
import pytest
from dns.rcode import NOERROR, REFUSED, SERVFAIL

from preloading import preload
from world import (BINARY, GATE, INTERNAL, P1, P2, P2_V6, P3, PATIENCE, UPSTREAM, Nameserver, Process, Question,
                   Sandbox, World, addresses_in, bound, echoed, eventually, framed, ip, records, seal)

API, OTHER = "api.example.test", "other.example.test"
PORT = 7000
ALLOW = [f"*.example.test:{PORT}", f"*.example.test:{PORT}/udp", "*.example.test:80,443"]


def gated(world: World, **how: object) -> Sandbox:
    """A sandbox that has looked API up. Every test host echoes, so only the gate keeps the others out of reach."""
    world.dns.set(API, P1)
    world.dns.set(OTHER, P2)
    world.tcp("0.0.0.0", PORT)
    world.udp(P1, PORT)
    box = world.sandbox(allow=ALLOW, **how)
    assert box.resolve(API) == [P1]
    return box


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


@contextmanager
def nothing_left_behind() -> Iterator[None]:
    def state() -> tuple[set[str], str, list[str]]:
        """The tests have PID, mount and network namespaces to themselves."""
        processes = set(filter(str.isdigit, os.listdir("/proc")))
        return processes, Path("/proc/self/mountinfo").read_text(), [name for _, name in socket.if_nameindex()]

    processes, *rest = state()
    yield
    eventually(lambda: state()[0] <= processes)
    assert list(state()[1:]) == rest


# Death

TRAFFIC = f"""
import _socket as s, sys, time
def send(address, port, kind, data, wait=False):
    one = s.socket(s.AF_INET6 if ":" in address else s.AF_INET, kind)
    try:
        one.settimeout(5 if wait else 0)
        one.connect_ex((address, port))
        one.send(data)
        return wait and one.recv(512)
    except OSError:
        pass
    finally:
        one.close()
def stray():
    for address, port in (("{P2}", {PORT}), ("{P2_V6}", {PORT}), ("{P1}", {PORT + 1})):
        for kind in (s.SOCK_STREAM, s.SOCK_DGRAM):
            send(address, port, kind, b"forbidden")
    # Not to the gate's own address: the next socket may get the same port, and would take this reply for its own.
    send("{P2}", 53, s.SOCK_DGRAM, {dns.message.make_query("forbidden.test", "A").to_wire()!r})
stray()
send("{GATE}", 53, s.SOCK_DGRAM, {dns.message.make_query(API, "A").to_wire()!r}, True)
if send("{P1}", {PORT}, s.SOCK_STREAM, b"allowed", True):
    print("flowing", flush=True)
for _ in range(2000):
    stray()
    send("{P1}", {PORT}, s.SOCK_STREAM, b"allowed", True)
    time.sleep(0.001)
"""


def number_namespaces(launcher: Process, first: int) -> None:
    """Gives ids to the network namespaces that the launcher holds. An id lasts just as long as its namespace."""
    new_id, request_and_acknowledge, by_id, by_descriptor = 88, 5, 1, 3
    held = launcher.descriptors("net:")
    assert held
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        for number, path in enumerate(held, first):
            with path.open() as namespace:
                kernel.send(struct.pack("IHH12xHHiHHi", 36, new_id, request_and_acknowledge,
                                        8, by_id, number, 8, by_descriptor, namespace.fileno()))
                assert struct.unpack_from("i", kernel.recv(4096), 16) == (0,)


def numbered_namespaces() -> list[str]:
    return re.findall(r"nsid (\d{4,})", subprocess.check_output(["ip", "netns", "list-id"], text=True))


@pytest.mark.parametrize("victim", ["launcher", "worker"])
def test_a_kill_at_any_moment_lets_nothing_out_and_leaves_nothing(world: World, victim: str) -> None:
    """A hundred kills each. Half come under traffic, and half are spread over the time it takes to get that far."""
    world.dns.set(API, P1)
    world.tcp(P1, PORT)
    chance, start_up = random.Random(victim), 0.0
    with nothing_left_behind():
        for turn in range(100):
            run = world.start("python3", "-IS", "-c", TRAFFIC, allow=[f"{API}:{PORT}"], stdout=subprocess.PIPE,
                              user=turn % 4 > 1)
            began, under_traffic = time.monotonic(), turn % 2 == 0
            assert run.popen.stdout
            with run.popen.stdout as output:
                if under_traffic:
                    assert select.select([output], [], [], PATIENCE)[0] and output.readline() == b"flowing\n", run
                    start_up = time.monotonic() - began
                    number_namespaces(run, 1000 + 10 * turn)
                    assert turn > 0 or numbered_namespaces()
                time.sleep(chance.uniform(0, 0.01 if under_traffic else start_up))
                os.kill(run.pid if victim == "launcher" else run.worker(), signal.SIGKILL)
                run.wait()
            if victim == "worker":
                assert run.status == 125 and re.search(r"^namegate: .*the worker", run.stderr, re.MULTILINE), run
    # A closed TCP socket keeps its namespace for as long as the kernel retransmits for it: about 100 s at most.
    eventually(lambda: not numbered_namespaces(), seconds=150)
    # The host's kernel answers "port unreachable" to a DNS reply that finds the worker gone.
    seen = {(packet.address, packet.protocol, packet.port or packet.payload[:2]) for packet in world.witness.packets()}
    assert seen - {(UPSTREAM, "1", b"\3\3")} == {(P1, "tcp", PORT), (UPSTREAM, "udp", 53)}
    assert not world.witness.saw(b"forbidden") and set(world.dns.asked()) == {API}


@pytest.mark.parametrize("victim", ["launcher", "worker"])
def test_a_sandbox_that_outlives_its_gate_has_no_way_out(world: World, victim: str) -> None:
    box = gated(world)
    flows = [box.connect(P1, PORT), box.connect(P1, PORT, udp=True)]  # these keep the sandbox's network alive
    unused = {address: box.socket() for address in (P1, P2)}
    assert all(map(echoed, flows))
    worker = box.process.worker()
    os.kill(box.process.pid if victim == "launcher" else worker, signal.SIGKILL)
    box.process.wait()
    eventually(lambda: not Path(f"/proc/{worker}").exists())

    for flow in flows:
        with suppress(OSError):
            flow.send(b"too late")
    for address, client in unused.items():
        client.settimeout(0.2)
        with pytest.raises(OSError):
            client.connect((address, PORT))
    assert world.witness.reached() == {(P1, PORT)} and not world.witness.saw(b"too late")


# Upstream. test_dns.py has the silent and the lying one.

def test_a_slow_upstream_holds_up_nothing_else_and_too_late_an_answer_opens_nothing(world: World) -> None:
    def after(event: threading.Event, address: str, question: Question) -> Iterator[dns.message.Message]:
        event.wait(PATIENCE)
        yield question.reply(records(question.name, address))

    box, soon, late = gated(world), threading.Event(), threading.Event()
    world.dns.script(OTHER, lambda question: after(soon, P2, question))
    world.dns.script("late.example.test", lambda question: after(late, P3, question))
    client = box.connect(GATE, 53, udp=True)
    for name in (OTHER, "late.example.test"):
        client.send(dns.message.make_query(name, "A").to_wire())
    assert box.resolve(API) == [P1] and box.echoes(P1, PORT)
    eventually(lambda: sum(question.name == OTHER for question in world.dns.questions) > 1)
    soon.set()
    assert addresses_in(dns.message.from_wire(client.recv(512))) == [P2] and box.echoes(P2, PORT)

    assert dns.message.from_wire(client.recv(512)).rcode() == SERVFAIL
    late.set()
    box.logged(reason="upstream_failed", name="late.example.test")
    eventually(lambda: "did not reply in time" in box.process.stderr)
    assert set(box.pins()) == {P1, P2} and box.refused(P3, PORT)


def test_a_flapping_upstream_opens_only_what_it_truly_answered(world: World) -> None:
    def flap(question: Question) -> list[dns.message.Message | bytes]:
        number = int(question.name.split(".")[0])
        truth = question.reply(records(question.name, f"198.18.1.{number}"))
        forged = question.reply(records(question.name, P3))
        forged.id ^= 1
        replies: dict[str, list[dns.message.Message | bytes]] = {
            "sound": [truth], "forged first": [forged, truth], "cut short": [truth.to_wire()[:-2]],
            "failing": [question.reply(rcode=SERVFAIL)], "refusing": [question.reply(rcode=REFUSED)],
            "private": [question.reply(records(question.name, INTERNAL))], "off topic": [
                question.reply(records(OTHER, P3))]}
        return replies[moods[number]]

    moods = random.Random(1).choices(["sound", "forged first", "cut short", "failing", "refusing", "private",
                                      "off topic"], k=100)
    box = gated(world)
    before = descriptors(box.process.worker())
    world.dns.script("*.flap.example.test", flap)
    given = {address for number in range(len(moods)) for address in box.resolve(f"{number}.flap.example.test")}
    assert given == {f"198.18.1.{number}" for number, mood in enumerate(moods) if mood in ("sound", "forged first")}
    assert set(box.pins()) == given | {P1}
    eventually(lambda: descriptors(box.process.worker()) <= before)


# The kernel says no

EPOLL_FULL, RULES_REFUSED, RECEIPT_LOST, ROUTES_REFUSED = range(1, 5)
FAULTS = f"""
    #include <errno.h>
    #include <fcntl.h>
    #include <linux/netlink.h>
    #include <sys/mman.h>
    #include <sys/socket.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    static volatile char* fault;
    __attribute__((constructor)) static void share(void) {{
      const int file = open("fault", O_RDONLY);
      fault = mmap(0, 1, PROT_READ, MAP_SHARED, file, 0);
      close(file);
    }}
    static int option(int fd, int name) {{
      int value = -1;
      getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){{sizeof value}});
      return value;
    }}
    int epoll_ctl(int epoll, int operation, int fd, void* event) {{
      if (*fault == {EPOLL_FULL} && operation == 1) return errno = ENOSPC, -1;
      return syscall(SYS_epoll_ctl, epoll, operation, fd, event);
    }}
    ssize_t sendto(int fd, const void* bytes, size_t size, int flags, const struct sockaddr* peer, socklen_t length) {{
      const int to = option(fd, SO_DOMAIN) == AF_NETLINK ? option(fd, SO_PROTOCOL) : -1;
      if (*fault == {RULES_REFUSED} && to == NETLINK_NETFILTER) return errno = ENOBUFS, -1;
      if (*fault == {ROUTES_REFUSED} && to == NETLINK_ROUTE) return errno = ENOBUFS, -1;
      const ssize_t sent = syscall(SYS_sendto, fd, bytes, size, flags, peer, length);
      if (*fault == {RECEIPT_LOST} && to == NETLINK_NETFILTER) syscall(SYS_recvfrom, fd, 0, 0, MSG_DONTWAIT, 0, 0);
      return sent;
    }}
    ssize_t send(int fd, const void* bytes, size_t size, int flags) {{ return sendto(fd, bytes, size, flags, 0, 0); }}
    """


class Faulty:
    """A sandbox whose launcher and worker see system calls fail on demand."""

    def __init__(self, world: World, *options: str) -> None:
        with world.write("fault", "\0").open("r+b") as file:
            self._switch = world.cleanup.enter_context(mmap.mmap(file.fileno(), 1))
        world.spawn("cc", "-shared", "-fPIC", world.write("faults.c", FAULTS), "-o", "faults.so").ok()
        self.box = gated(world, options=options, env={
            "LD_PRELOAD": preload(world.dir / "faults.so"),
            "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0"})

    @contextmanager
    def with_fault(self, fault: int) -> Iterator[None]:
        self._switch[0] = fault
        yield
        self._switch[0] = 0


@pytest.mark.parametrize("fault", [RULES_REFUSED, RECEIPT_LOST], ids=["refused", "unacknowledged"])
def test_a_netlink_error_is_servfail_and_spares_open_flows(world: World, fault: int) -> None:
    faulty = Faulty(world)
    box = faulty.box
    flow = box.connect(P1, PORT)
    with faulty.with_fault(fault):
        for _ in range(3):
            reply = box.ask(OTHER)
            assert (reply.rcode(), reply.answer) == (SERVFAIL, [])
        assert box.logged(reason="pin_failed", name=OTHER)["detail"]
        assert echoed(flow) and box.refused(P3, PORT)
    assert box.resolve(OTHER) == [P2] and box.echoes(P2, PORT)
    assert echoed(flow) and box.echoes(P1, PORT) and box.refused(P3, PORT)


def test_a_full_epoll_ends_new_flows_and_not_the_worker(world: World) -> None:
    def ends(client: socket.socket, data: bytes) -> bool:
        with suppress(ConnectionError):
            client.sendall(data)
            return client.recv(1) == b""
        return True

    bound(world.host, "127.0.0.1", PORT)
    faulty = Faulty(world, "--host-port", str(PORT), "--publish", str(PORT + 1))
    box = faulty.box
    bound(box, "127.0.0.1", PORT + 1)
    flow, silent = box.connect(P1, PORT), box.connect(P1, 80)
    assert echoed(flow)
    before = descriptors(box.process.worker())
    with faulty.with_fault(EPOLL_FULL):
        assert ends(silent, f"GET / HTTP/1.1\r\nHost: {API}\r\n\r\n".encode())
        for network, address, port in ((box, P1, PORT), (box, P1, 443), (box, "127.0.0.1", PORT),
                                       (world.host, "127.0.0.1", PORT + 1)):
            with suppress(ConnectionResetError):  # which may come before connect() returns
                assert ends(network.connect(address, port), b""), port
        assert ends(box.connect(GATE, 53), framed(dns.message.make_query(API, "A").to_wire()))
        box.connect(P1, PORT, udp=True).send(b"datagram")
        box.logged(reason="connection_limit", protocol="udp")
        eventually(lambda: "fs.epoll.max_user_watches" in box.process.stderr)

        time.sleep(1.1)  # a lookup now needs a new source port
        box.connect(GATE, 53, udp=True).send(dns.message.make_query("unheard.example.test", "A").to_wire())
        eventually(lambda: "unheard.example.test" in world.dns.asked())
        assert echoed(flow)
    assert box.resolve(OTHER) == [P2] and box.echoes(P2, PORT) and box.echoes(P1, PORT, udp=True)
    eventually(lambda: descriptors(box.process.worker()) <= before + 3)  # the UDP flow, and a pipe
    assert box.finish().status == 0


def test_too_few_descriptors_to_start_runs_nothing(world: World) -> None:
    with nothing_left_behind():
        for limit in range(5, 100):
            run = world.spawn("prlimit", f"--nofile={limit}", "namegate", "run", *world.host_options, "--log", "log",
                              "--allow", API, "--", "touch", "ran").wait()
            if run.status == 0:
                break
            assert run.status == 125 and re.search("(?i)too many open files|no descriptors", run.stderr), (limit, run)
            assert not (world.dir / "ran").exists(), (limit, run)
    assert limit > 10 and (world.dir / "ran").exists()


def test_a_worker_without_descriptors_says_so_rests_and_recovers(world: World) -> None:
    def ticks() -> int:
        return sum(map(int, Path(f"/proc/{worker}/stat").read_text().split()[13:15]))

    box = gated(world)
    worker, flow = box.process.worker(), box.connect(P1, PORT)
    assert echoed(flow)
    limits = resource.prlimit(worker, resource.RLIMIT_NOFILE)
    resource.prlimit(worker, resource.RLIMIT_NOFILE, (3, limits[1]))
    waiting = box.connect(P1, PORT)
    assert "short of descriptors" in box.logged(reason="connection_limit")["detail"]
    before = ticks()
    time.sleep(1.1)  # a lookup now needs a new source port
    assert ticks() - before < 10, "it spins"
    assert box.ask(OTHER).rcode() == SERVFAIL and box.refused(P2, PORT)
    assert "short of descriptors" in box.logged(reason="upstream_failed")["detail"]
    assert echoed(flow) and box.resolve(API) == [P1]

    resource.prlimit(worker, resource.RLIMIT_NOFILE, limits)
    assert echoed(waiting) and box.resolve(OTHER) == [P2] and box.echoes(P2, PORT)


def test_a_disk_that_fills_up_keeps_whole_records_and_the_loss_is_counted(world: World) -> None:
    def holds_bytes(pipe: Path) -> bool:
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:
            return any(fcntl.ioctl(opened, termios.FIONREAD, bytes(4)))

    disk = world.dir / "disk"
    disk.mkdir()
    seal.libc("mount", b"tmpfs", bytes(disk), b"tmpfs", 0, b"size=64k")
    world.cleanup.callback(seal.libc, "umount2", bytes(disk), 2)
    (disk / "ballast").write_bytes(bytes(60 << 10))
    box = gated(world, log=disk / "log")
    for number in range(300):
        box.ask(f"{number}.denied.test")
    assert box.echoes(P1, PORT) and box.refused(P2, PORT)
    eventually(lambda: not any(map(holds_bytes, box.process.descriptors("pipe:"))))  # the launcher has caught up
    (disk / "ballast").unlink()
    assert box.resolve(OTHER) == [P2]

    run = box.finish()
    lost = re.search(r"lost (\d+) records: No space left on device", run.stderr)
    assert run.status == 0 and lost and run.records(name=OTHER)
    assert len(run.log) + int(lost[1]) == 304


# The host changes

@pytest.mark.parametrize("years", [-10, 10])
def test_a_step_of_the_wall_clock_moves_no_expiry(world: World, years: int) -> None:
    """Only namegate's own clock steps, once it has read it twenty times. Each record of the log reads it."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library or b"__asan_init" in BINARY.read_bytes():
        pytest.skip("needs libfaketime, which cannot be loaded beside AddressSanitizer")
    seal.libc("mount", b"tmpfs", b"/dev/shm", b"tmpfs", 0, None)  # it leaves files there
    world.cleanup.callback(seal.libc, "umount2", b"/dev/shm", 2)
    world.dns.set(API, P1)
    world.dns.set(OTHER, P2, ttl=2)
    world.tcp("0.0.0.0", PORT)
    box = Sandbox(lambda command, channel: world.start(
        "env", "-u", "LD_PRELOAD", *command, stdin=channel, policy=f'allow = {ALLOW}\n[dns]\ngrace = "1s"',
        env={"LD_PRELOAD": preload(library), "FAKETIME": f"{years:+}y", "FAKETIME_DONT_FAKE_MONOTONIC": "1",
             "FAKETIME_START_AFTER_NUMCALLS": "20", "NO_FAKE_STAT": "1"}))
    world.cleanup.callback(box.finish)

    def years_off(name: str) -> int:
        return round((datetime.fromisoformat(box.logged(name=name)["time"]) - datetime.now(timezone.utc)).days / 365)

    assert box.resolve(API) == [P1] and box.resolve(OTHER) == [P2] and years_off(OTHER) == 0
    flow = box.connect(P1, PORT)
    for number in range(30):
        box.ask(f"{number}.denied.test")
    assert years_off("29.denied.test") == years

    world.dns.set(API, P3)
    world.dns.set(OTHER, P3)
    assert echoed(flow) and box.resolve(API) == [P1] and box.echoes(P1, PORT)
    eventually(lambda: not box.echoes(P2, PORT))
    box.logged(reason="pin_lapsed", address=P2)


def test_the_hosts_new_resolver_takes_over(world: World) -> None:
    world.upstreams.clear()
    box = gated(world)
    Nameserver(world.hosts, INTERNAL).set("*", P3)
    Path("/etc/resolv.conf").write_text(f"nameserver {INTERNAL}\n")
    eventually(lambda: box.resolve(API) == [P3])
    assert box.echoes(P3, PORT) and box.echoes(P1, PORT)


@pytest.mark.parametrize("text, said", [("#" * (2 << 20), "is larger than"), ("nameserver fe80::1%uplink", "zone")],
                         ids=["huge", "zoned"])
def test_a_resolv_conf_of_no_use_is_named_and_ends_nothing(world: World, text: str, said: str) -> None:
    world.upstreams.clear()
    box, path = gated(world), Path("/etc/resolv.conf")
    sound = path.read_text()
    path.write_text(text)
    eventually(lambda: said in box.process.stderr and "--upstream-dns" in box.process.stderr)
    eventually(lambda: box.ask(API).rcode() == SERVFAIL)
    assert box.echoes(P1, PORT)
    ip(f"address add {P1}/32 dev uplink")
    eventually(lambda: not box.echoes(P1, PORT) and box.records(reason="private_address"))

    path.write_text(sound)
    eventually(lambda: box.resolve(OTHER) == [P2])
    assert box.finish().status == 0 and box.process.stderr.count(said) == 1


def test_an_address_that_the_host_gains_is_closed_even_if_netlink_fails_at_first(world: World) -> None:
    faulty = Faulty(world)
    box = faulty.box
    with faulty.with_fault(ROUTES_REFUSED):
        ip(f"address add {P1}/32 dev uplink")
        eventually(lambda: "cannot list the host's addresses" in box.process.stderr)
    eventually(lambda: box.resolve(API) == [])
    service = bound(world.host, P1, PORT)
    assert not box.echoes(P1, PORT) and not select.select([service], [], [], 0)[0]
    box.logged(reason="private_address", address=P1)

    ip(f"address delete {P1}/32 dev uplink")
    eventually(lambda: box.resolve(API) == [P1])
    assert box.echoes(P1, PORT) and box.finish().status == 0


def test_a_lost_egress_address_is_never_replaced_by_another(world: World) -> None:
    egress = "198.19.255.9"
    ip(f"address add {egress}/32 dev uplink")
    box = gated(world, options=["--egress-ip", egress])
    ip(f"address delete {egress}/32 dev uplink")
    assert not box.echoes(P1, PORT)
    box.logged(reason="dial_failed", address=P1)
    ip(f"address add {egress}/32 dev uplink")
    assert box.echoes(P1, PORT)
    assert {packet.source for packet in world.witness.packets() if packet.address == P1} == {egress}


def test_a_route_that_goes_and_comes_back(world: World) -> None:
    box = gated(world)
    flow = box.connect(P1, PORT)
    assert echoed(flow)
    ip("route delete 198.18.0.0/15")
    eventually(lambda: not box.echoes(P1, PORT) and box.records(reason="no_route"))
    ip("route add 198.18.0.0/15 via 198.19.255.2")
    eventually(lambda: box.echoes(P1, PORT))
    assert echoed(flow) and box.ask(OTHER).rcode() == NOERROR
