"""An admitted flow behaves as if the relay were not there."""

import hashlib
import os
import queue
import random
import select
import signal
import socket
import struct
import threading
from collections.abc import Callable
from socket import socket as Socket

import pytest

from world import (P1, P1_V6, P2, PATIENCE, Sandbox, World, bound, echoed, eventually, in_background, read_all,
                   read_exactly, stop)

API = "api.example.test"
PORT = 7000
Pair = tuple[Socket, Socket]


@pytest.fixture
def box(world: World) -> Sandbox:
    world.dns.set(API, P1, P1_V6, P2)
    made = world.sandbox(allow=[f"{API}:{PORT}-{PORT + 1}", f"{API}:{PORT}-{PORT + 1}/udp"])
    assert made.resolve(API) and made.resolve(API, "AAAA")
    return made


@pytest.fixture(params=[P1, P1_V6], ids=["v4", "v6"])
def address(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def connect(world: World, box: Sandbox, address: str) -> Callable[[], Pair]:
    """Gives both ends of a new connection: the sandbox's and the server's."""
    listener = bound(world.hosts, address, PORT)

    def pair() -> Pair:
        client = box.connect(address, PORT)
        server = world.hosts.cleanup.enter_context(listener.accept()[0])
        server.settimeout(PATIENCE)
        return client, server

    return pair


def abort(connection: Socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def fill(sender: Socket, most: int = 256 << 20) -> bytes:
    """Sends until nothing more is taken for a while. Returns the digest of what was."""
    block, digest, sent = random.Random(1).randbytes((1 << 16) + 1), hashlib.sha256(), 0
    sender.settimeout(0.3)
    with pytest.raises(TimeoutError):
        while sent < most:
            count = sender.send(block)
            digest.update(block[:count])
            sent += count
    sender.settimeout(PATIENCE)
    return digest.digest()


def descriptors(box: Sandbox) -> int:
    return sum(len(list((process / "fd").iterdir())) for process in box.process.own_processes())


def test_the_server_may_speak_first(connect: Callable[[], Pair], address: str) -> None:
    client, server = connect()
    server.sendall(b"SSH-2.0-test\r\n")
    assert client.recv(100) == b"SSH-2.0-test\r\n"
    assert client.getpeername()[:2] == (address, PORT)


def test_either_side_may_close_its_half(connect: Callable[[], Pair]) -> None:
    for first, second in (connect(), connect()[::-1]):
        first.sendall(b"request")
        first.shutdown(socket.SHUT_WR)
        assert read_all(second) == b"request"
        second.sendall(b"response")
        second.close()
        assert read_all(first) == b"response"


def test_a_reset_is_passed_on_as_a_reset(connect: Callable[[], Pair]) -> None:
    for first, second in (connect(), connect()[::-1]):
        first.sendall(b"x")
        assert second.recv(1) == b"x"
        abort(first)
        with pytest.raises(ConnectionResetError):
            second.recv(1)


def test_a_stalled_reader_holds_back_only_its_own_sender(connect: Callable[[], Pair]) -> None:
    for sender, reader in (connect(), connect()[::-1]):
        digest = fill(sender)
        reader.sendall(b"the other way")
        assert sender.recv(100) == b"the other way"
        client, server = connect()
        client.sendall(b"another flow")
        assert server.recv(100) == b"another flow"
        sender.shutdown(socket.SHUT_WR)
        assert hashlib.sha256(read_all(reader)).digest() == digest


def test_a_reset_ends_a_stalled_flow(box: Sandbox, connect: Callable[[], Pair]) -> None:
    client, server = connect()
    fill(client)
    abort(server)
    with pytest.raises(ConnectionError):
        client.sendall(bytes(64 << 20))


def test_a_reset_that_a_write_runs_into_is_no_end_of_stream(connect: Callable[[], Pair]) -> None:
    for sender, reader in (connect(), connect()[::-1]):
        fill(sender)
        abort(reader)
        with pytest.raises(ConnectionResetError):
            sender.recv(1)


def test_both_directions_at_once_arrive_intact_and_are_counted(world: World, box: Sandbox, address: str) -> None:
    world.tcp(address, PORT)
    data, client = random.Random(2).randbytes(16 << 20), box.connect(address, PORT)
    in_background(lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
    assert hashlib.sha256(read_all(client)).digest() == hashlib.sha256(data).digest()
    box.logged(verdict="allow", address=address, port=PORT, bytes_sent=len(data), bytes_received=len(data))


def test_more_stalled_flows_than_there_are_pipes(world: World, box: Sandbox) -> None:
    def send_much(connection: Socket) -> None:
        connection.sendall(connection.recv(1) * size)

    size = 1 << 20
    world.tcp(P1, PORT, send_much)
    clients = []
    for n in range(100):
        clients.append(box.socket())
        clients[-1].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
        clients[-1].connect((P1, PORT))
        clients[-1].sendall(bytes([n]))
    for n, client in reversed(list(enumerate(clients))):
        data = read_all(client)
        assert len(data) == data.count(n) == size


def test_ended_flows_give_their_descriptors_back(world: World, box: Sandbox) -> None:
    def churn(count: int) -> None:
        for n in range(count):
            client = box.connect(P1, PORT)
            assert n % 3 == 0 or echoed(client)
            (abort if n % 2 else Socket.close)(client)
            assert not box.echoes(P1, PORT + 1)

    world.tcp(P1, PORT)
    churn(6)
    before = descriptors(box)
    churn(120)
    eventually(lambda: descriptors(box) <= before + 8)


def test_a_closed_port_is_a_reset_and_no_block(box: Sandbox, address: str) -> None:
    with pytest.raises(ConnectionResetError):
        box.connect(address, PORT).recv(1)
    box.logged(reason="dial_failed", address=address)
    assert "blocked" not in box.finish().stderr


@pytest.mark.parametrize("size", [1, 3 << 20])
def test_bytes_written_just_before_exit_still_arrive(world: World, anyone: None, size: int) -> None:
    received: queue.Queue[int] = queue.Queue()

    def read_late(connection: Socket) -> None:
        threading.Event().wait(0.3)
        received.put(len(read_all(connection)))

    world.dns.set(API, P1)
    world.tcp(P1, PORT, read_late)
    run = world.run("bash", "-c", f"head -c {size} /dev/zero >/dev/tcp/{API}/{PORT}", allow=[f"{API}:{PORT}"])
    run.ok()
    assert received.get(timeout=PATIENCE) == size
    assert run.logged(verdict="allow", port=PORT)["bytes_sent"] == size


def test_connections_still_unaccepted_at_exit_are_judged(world: World) -> None:
    world.dns.set(API, P1)
    box = world.sandbox(allow=[API])
    assert box.resolve(API) == [P1]
    [worker] = [p for p in box.process.own_processes() if (p / "comm").read_text() == "namegate-worker\n"]
    stop(int(worker.name))
    for _ in range(500):
        box.connect(P1, 443).sendall(b"this is not TLS")
    threading.Timer(1, os.kill, [int(worker.name), signal.SIGCONT]).start()
    assert sum(record.get("count", 1) for record in box.finish().records(reason="not_tls")) == 500


def test_a_datagram_sent_just_before_exit_still_arrives(world: World) -> None:
    receiver = bound(world.hosts, P1, PORT, udp=True)
    world.run("bash", "-c", f"echo -n last >/dev/udp/{P1}/{PORT}", allow=[f"{P1}:{PORT}/udp"]).ok()
    assert receiver.recv(100) == b"last"


def test_a_server_that_never_closes_does_not_hold_up_the_exit(box: Sandbox, connect: Callable[[], Pair]) -> None:
    client, server = connect()
    client.sendall(b"x")
    assert read_exactly(server, 1) == b"x"
    assert box.finish().ok() == "" and server.recv(1) == b""


def test_datagrams_keep_their_bounds(world: World, box: Sandbox, address: str) -> None:
    world.udp(address, PORT)
    client = box.connect(address, PORT, udp=True)
    sizes = (1, 0, 1200, 9000, 65000)
    for size in sizes:
        data = random.Random(size).randbytes(size)
        client.send(data)
        assert client.recv(65535) == data
    record = box.finish().logged(verdict="allow", protocol="udp", address=address, port=PORT)
    assert record["bytes_sent"] == record["bytes_received"] == sum(sizes)


def test_one_udp_socket_talks_to_several_servers(world: World, box: Sandbox) -> None:
    servers = [(P1, PORT), (P1, PORT + 1), (P2, PORT)]
    for server in servers:
        world.udp(*server, lambda data, server=server: repr(server).encode())
    client = box.socket(socket.AF_INET, socket.SOCK_DGRAM)
    for server in servers * 2:
        client.sendto(b"who?", server)
        assert client.recvfrom(100) == (repr(server).encode(), server)


def test_only_the_server_that_was_addressed_can_answer(world: World, box: Sandbox) -> None:
    server, stranger = bound(world.hosts, P1, PORT, udp=True), bound(world.hosts, P2, PORT, udp=True)
    client = box.socket(socket.AF_INET, socket.SOCK_DGRAM)
    client.sendto(b"hello", (P1, PORT))
    _, outside = server.recvfrom(100)
    stranger.sendto(b"uninvited", outside)
    for answer in (b"one", b"two"):
        server.sendto(answer, outside)
        assert client.recvfrom(100) == (answer, (P1, PORT))


def test_an_urgent_byte_stays_urgent_and_keeps_its_place(connect: Callable[[], Pair]) -> None:
    client, server = connect()
    for sender, receiver in (client, server), (server, client):
        sender.sendall(b"before\n")
        assert receiver.recv(7) == b"before\n"
        sender.sendall(b"before")
        sender.send(b"!", socket.MSG_OOB)
        sender.sendall(b"after")
        assert select.select([], [], [receiver], PATIENCE)[2]
        assert receiver.recv(1, socket.MSG_OOB) == b"!"
        assert receiver.recv(100) == b"before" and read_exactly(receiver, 5) == b"after"
