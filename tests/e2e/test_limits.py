"""A sandbox's budgets: each one bites, says so, and harms nothing else."""

import queue
import time
from contextlib import suppress
from socket import socket as Socket

import pytest
from dns.message import from_wire, make_query
from dns.rcode import NOERROR, SERVFAIL

from world import GATE, P1, P2, PATIENCE, Sandbox, World, echoed, eventually, read_all

API = "api.example.test"
PORT = 7000


def limited(world: World, limits: str) -> Sandbox:
    world.dns.set(API, P1)
    world.tcp("0.0.0.0", PORT)
    world.udp(P1, PORT)
    return world.sandbox(policy=f"""
        allow = ["{API}:{PORT}", "{API}:{PORT}/udp", "*.wild.test:{PORT}", "*.tame.test:{PORT}"]
        [dns]
        grace = "1s"
        [limits]
        {limits}
        """)


def test_pins_are_limited_and_lapsed_ones_make_room(world: World) -> None:
    box = limited(world, "pins = 3")
    for n, ttl in enumerate((60, 60, 2, 60)):
        world.dns.set(f"n{n}.wild.test", f"198.18.1.{n}", ttl=ttl)
    assert [box.ask(f"n{n}.wild.test").rcode() for n in range(4)] == [NOERROR] * 3 + [SERVFAIL]
    box.logged(reason="pin_limit", name="n3.wild.test")
    assert box.refused("198.18.1.3", PORT)
    assert box.resolve("n0.wild.test") and box.echoes("198.18.1.0", PORT)
    eventually(lambda: box.resolve("n3.wild.test"))
    assert box.echoes("198.18.1.3", PORT)


def test_connections_are_limited_and_closed_ones_make_room(world: World) -> None:
    box = limited(world, "connections = 3")
    box.resolve(API)
    held = [box.connect(P1, PORT), box.connect(P1, PORT), box.connect(P1, PORT, udp=True)]
    assert all(map(echoed, held))
    assert not box.echoes(P1, PORT)
    box.logged(reason="connection_limit")
    box.connect(P1, PORT, udp=True).send(b"one too many")
    assert all(map(echoed, held)) and box.resolve(API) == [P1]
    assert not world.witness.saw(b"one too many")
    held[0].close()
    eventually(lambda: box.echoes(P1, PORT))


def test_connections_that_have_named_nobody_count_too(world: World) -> None:
    world.dns.set(API, P1)
    box = world.sandbox(policy=f'allow = ["{API}"]\n[limits]\nconnections = 3')
    box.resolve(API)
    for _ in range(4):
        with suppress(ConnectionError):
            box.connect(P1, 443)
    box.logged(reason="connection_limit")


def test_the_rate_of_connections_is_limited(world: World) -> None:
    box = limited(world, "connections_per_second = 5")
    box.resolve(API)
    start = time.monotonic()
    passed = sum(box.echoes(P1, PORT) for _ in range(100))
    assert 5 <= passed <= 6 + 5 * (time.monotonic() - start)
    box.logged(reason="connection_limit")
    eventually(lambda: box.echoes(P1, PORT))


def test_the_rate_of_queries_is_limited(world: World) -> None:
    box = limited(world, "queries_per_second = 5")
    client, start = box.connect(GATE, 53, udp=True), time.monotonic()
    for _ in range(100):
        client.send(make_query(API, "A").to_wire())
    codes = [from_wire(client.recv(4096)).rcode() for _ in range(100)]
    assert set(codes) == {NOERROR, SERVFAIL}
    assert 5 <= codes.count(NOERROR) <= 6 + 5 * (time.monotonic() - start)
    box.logged(reason="query_limit")
    eventually(lambda: box.resolve(API))


@pytest.mark.parametrize("exists", [True, False], ids=["answered", "nxdomain"])
def test_a_flood_of_invented_names_is_cut_off_and_harms_no_other_rule(world: World, exists: bool) -> None:
    box = limited(world, "wildcard_names = 20")
    world.dns.set("*.wild.test" if exists else "known.wild.test", P2, ttl=0)
    world.dns.set("*.tame.test", P2)
    assert box.resolve("known.wild.test") == [P2]
    start = time.monotonic()
    codes = [box.ask(f"stolen{n:03}.{('x' * 57 + '.') * 4}wild.test").rcode() for n in range(300)]

    leaked = [name for name in world.dns.asked() if name.startswith("stolen")]
    reserve = 16  # each wildcard's own, so that one cannot starve the others
    assert 19 <= len(leaked) <= 20 + reserve + time.monotonic() - start
    assert codes.count(SERVFAIL) == 300 - len(leaked)
    box.logged(reason="wildcard_limit")
    assert box.resolve(API) == [P1] and box.resolve("known.wild.test") == box.resolve("new.tame.test") == [P2]
    eventually(lambda: box.ask("later.wild.test").rcode() != SERVFAIL)


def test_unlimited_lifts_a_limit(world: World) -> None:
    box = limited(world, 'wildcard_names = "unlimited"')
    world.dns.set("*.wild.test", P2)
    assert all(box.resolve(f"n{n}.wild.test") for n in range(350))


def with_upload_limit(world: World, target: str, limit: str) -> Sandbox:
    world.dns.set(API, P1)
    box = world.sandbox(policy=f'allow = ["{P2}:{PORT}"]\n[[rule]]\nallow = ["{target}"]\nmax_upload = "{limit}"')
    box.resolve(API)
    return box


def test_max_upload_is_shared_by_a_rules_flows_and_spares_downloads(world: World) -> None:
    received: queue.Queue[int] = queue.Queue()

    def count(connection: Socket) -> None:
        total = 0
        with suppress(ConnectionError):
            connection.sendall(bytes(1 << 20))
            while data := connection.recv(1 << 16):
                total += len(data)
        received.put(total)

    def upload(address: str, size: int) -> int:
        with suppress(OSError), box.connect(address, PORT) as client:
            downloaded = 0
            while downloaded < 1 << 20 and (data := client.recv(1 << 16)):
                downloaded += len(data)
            client.sendall(bytes(size))
        return received.get(timeout=PATIENCE)

    world.tcp("0.0.0.0", PORT, count)
    box = with_upload_limit(world, f"{API}:{PORT}", "100 KiB")
    assert upload(P1, 60 << 10) == 60 << 10
    assert upload(P1, 1 << 20) <= 40 << 10
    box.logged(reason="upload_limit", address=P1)
    assert upload(P2, 1 << 20) == 1 << 20


def test_max_upload_counts_datagrams(world: World) -> None:
    world.udp(P1, PORT)
    box = with_upload_limit(world, f"{API}:{PORT}/udp", "1 KiB")
    for _ in range(10):
        box.connect(P1, PORT, udp=True).send(bytes(300))
    box.logged(reason="upload_limit")
    box.finish()
    # An echo that comes after the exit gets an ICMP error, which quotes it.
    assert sum(len(packet.payload) for packet in world.witness.packets()
               if (packet.address, packet.protocol) == (P1, "udp")) == 900


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_max_upload_stops_a_real_upload(world: World, scheme: str) -> None:
    bodies: list[bytes] = []
    world.site(API, P1, application=lambda request: (bodies.append(request.body), (200, {}, b""))[1])
    box = with_upload_limit(world, API, "64 KiB")
    for size, works in ((10 << 10, True), (100 << 10, False)):
        body = world.write("body", "x" * size)
        assert (box.run("curl", "-fsS", "--data-binary", f"@{body}", f"{scheme}://{API}/").returncode == 0) == works
    box.logged(reason="upload_limit", name=API)
    assert list(map(len, bodies)) == [10 << 10]


def test_max_upload_counts_the_client_hello(world: World) -> None:
    received: list[bytes] = []
    world.tcp(P1, 443, lambda connection: received.append(read_all(connection)))
    box = with_upload_limit(world, API, "100 B")
    with pytest.raises(OSError):
        box.tls(P1, API)
    box.logged(reason="upload_limit")
    assert not any(packet.payload for packet in world.witness.packets() if packet.address == P1)
