"""The name that a client puts on the wire must be allowed, and be one that it was given the address for."""

import queue
import socket
import ssl
import time
from contextlib import suppress

import pytest

from world import P1, P1_V6, P2, PATIENCE, Sandbox, World, bound, eventually, read_all, read_exactly

API, OTHER, UNLISTED = "api.example.test", "other.example.test", "unlisted.example.test"
HANDSHAKE, ALERT = 22, 21


def sized(width: int, data: bytes) -> bytes:
    return len(data).to_bytes(width, "big") + data


def client_hello(*names: str, filler: int = 0) -> bytes:
    """A handshake message with a post-quantum key share and an unknown extension, and the names last."""
    extensions = b"\x00\x33" + sized(2, sized(2, b"\x11\xec" + sized(2, bytes(1216))))
    extensions += b"\xfa\xfa" + sized(2, API.encode() + bytes(650 + filler))
    for name in names:
        extensions += b"\0\0" + sized(2, sized(2, b"\0" + sized(2, name.encode())))
    return b"\1" + sized(3, b"\3\3" + bytes(32) + b"\0" + sized(2, b"\x13\x01") + b"\1\0" + sized(2, extensions))


def in_records(message: bytes, *cuts: int) -> bytes:
    edges = [0, *cuts, len(message)]
    return b"".join(bytes([HANDSHAKE, 3, 1]) + sized(2, message[a:b]) for a, b in zip(edges, edges[1:]))


def reply_to(box: Sandbox, address: str, port: int, *pieces: bytes) -> bytes:
    """What comes back first; nothing if the connection is closed or reset."""
    with suppress(ConnectionError), box.connect(address, port) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            client.sendall(piece)
        return client.recv(4096)
    return b""


def get(host: str) -> bytes:
    return f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()


def fetch(box: Sandbox, address: str, name: str) -> bytes:
    with box.tls(address, name) as client:
        client.sendall(f"GET / HTTP/1.0\r\nHost: {name}\r\n\r\n".encode())
        return read_all(client).split(b"\r\n\r\n")[1]


@pytest.fixture
def box(world: World) -> Sandbox:
    """P1 serves an allowed site and an unlisted one, and has been looked up."""
    world.site(API, P1, P1_V6)
    world.site(UNLISTED, P1, P1_V6)
    made = world.sandbox(allow=[API, OTHER])
    assert made.resolve(API) == [P1] and made.resolve(API, "AAAA") == [P1_V6]
    return made


@pytest.mark.parametrize("address", [P1, P1_V6], ids=["v4", "v6"])
def test_a_neighbour_on_the_same_address_is_refused_with_an_alert(world: World, box: Sandbox, address: str) -> None:
    for name, reason in ((UNLISTED, "not_allowed"), (None, "no_sni")):
        with pytest.raises(ssl.SSLError, match="ALERT|UNRECOGNIZED_NAME"):
            box.tls(address, name)
        box.logged(layer="tls", reason=reason, address=address)
    assert world.witness.reached() == set()
    assert fetch(box, address, API.upper()) == f"hello from {API}\n".encode()


def test_a_neighbours_host_is_refused_on_a_later_request(world: World, box: Sandbox) -> None:
    client = box.connect(P1, 80)
    client.sendall(get(API))
    response = b""
    while not response.endswith(f"hello from {API}\n".encode()):
        response += read_exactly(client, 1)
    client.sendall(get(UNLISTED))
    assert client.recv(4096).startswith(b"HTTP/1.1 403")
    box.logged(layer="http", verdict="deny", name=UNLISTED)
    assert not world.witness.saw(UNLISTED.encode())


def test_an_allowed_name_cannot_borrow_anothers_address(world: World, box: Sandbox) -> None:
    world.site(OTHER, P2, P1)
    world.dns.set(OTHER, P2)
    for _ in ("before its own lookup", "and after"):
        assert reply_to(box, P1, 443, in_records(client_hello(OTHER)))[0] == ALERT
        assert reply_to(box, P1, 80, get(OTHER)).startswith(b"HTTP/1.1 403")
        assert box.resolve(OTHER) == [P2]
    for layer in ("tls", "http"):
        box.logged(layer=layer, reason="wrong_address", name=OTHER, address=P1)
    assert world.witness.reached() == set()


@pytest.mark.parametrize("greeting, reason", [
    (b"SSH-2.0-test\r\n", "not_tls"),
    (get(API), "not_tls"),
    (in_records(client_hello(API, UNLISTED)), "bad_client_hello"),
    (in_records(client_hello(API, filler=40000), 16000, 32000), "bad_client_hello"),
    (in_records(b"\1" + sized(3, client_hello(API)[4:-3])), "bad_client_hello"),
    (in_records(client_hello(API + "\0." + UNLISTED)), None),
    (in_records(client_hello(P1)), None),
], ids=["ssh", "http", "two-names", "too-large", "cut-short", "nul", "address"])
def test_what_is_no_plain_client_hello_is_refused(world: World, box: Sandbox, greeting: bytes, reason: str) -> None:
    reply_to(box, P1, 443, greeting)
    assert reason in (None, box.logged(layer="tls", verdict="deny")["reason"])
    assert world.witness.reached() == set()


def test_a_client_hello_that_never_ends_is_cut_off(world: World, box: Sandbox) -> None:
    silent, dripping = box.connect(P1, 443), box.connect(P1, 443)
    with pytest.raises(ConnectionError):
        for byte in in_records(client_hello(API))[:100]:
            dripping.send(bytes([byte]))
            time.sleep(0.25)
    box.logged(reason="too_slow")
    assert world.witness.reached() == set()
    silent.sendall(in_records(client_hello(UNLISTED)))  # a spare connection is no block, and is still there
    assert box.logged(reason="not_allowed") and [record["count"] for record in box.records(reason="too_slow")] == [1]


@pytest.mark.parametrize("name", [API, UNLISTED])
def test_every_split_of_a_client_hello_gets_the_same_verdict(world: World, name: str) -> None:
    listener = bound(world.hosts, P1, 443)
    world.dns.set(API, P1)
    box = world.sandbox(policy=f'allow = ["{API}"]\n[limits]\nconnections_per_second = "unlimited"', log=False)
    box.resolve(API)
    hello = client_hello(name)
    assert 1900 < len(hello) < 2100

    # Each offset cuts the message into two records, and the stream into two writes that the relay reads apart.
    for batch in range(1, len(hello), 200):
        wires = {at: in_records(hello, at) for at in range(batch, min(batch + 200, len(hello)))}
        clients = {at: box.connect(P1, 443) for at in wires}
        for at, client in clients.items():
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.sendall(wires[at][:at])
        box.resolve(API)
        for at, client in clients.items():
            with client:
                client.sendall(wires[at][at:])
                if name == API:
                    with listener.accept()[0] as server:
                        assert read_exactly(server, len(wires[at])) == wires[at], at
                else:
                    assert client.recv(1) == bytes([ALERT]), at
    assert name == API or world.witness.reached() == set()


def test_one_byte_records_and_early_data_are_forwarded_as_they_came(world: World) -> None:
    received: queue.Queue[bytes] = queue.Queue()
    world.tcp(P1, 443, lambda connection: received.put(read_all(connection)))
    world.dns.set(API, P1)
    box = world.sandbox(allow=[API])
    box.resolve(API)
    hello = client_hello(API)
    wire = in_records(hello, *range(1, len(hello))) + b"\x17\3\3" + sized(2, b"early data")
    with box.connect(P1, 443) as client:
        client.sendall(wire)
    assert received.get(timeout=PATIENCE) == wire


def test_a_name_is_judged_by_what_this_sandbox_was_told(world: World) -> None:
    world.site(API, P1, P2)
    world.dns.set(API, P1, ttl=0)
    box = world.sandbox(allow=[API])
    assert box.resolve(API) == [P1]
    world.dns.set(API, P2, ttl=0)
    world.dns.questions.clear()
    assert all(fetch(box, P1, API) for _ in range(3)) and box.refused(P2, 443)
    assert box.resolve(API) == [P2]
    assert fetch(box, P2, API) and fetch(box, P1, API)
    assert world.dns.asked() == [API]


def test_an_idle_pool_reconnects_only_if_the_name_still_has_the_address(world: World) -> None:
    world.site(API, P1, ttl=0)
    world.site(OTHER, P2, ttl=0)
    world.site(UNLISTED, P1)
    box = world.sandbox(policy=f'allow = ["{API}", "{OTHER}"]\n[dns]\ngrace = "1s"')
    assert box.resolve(API) + box.resolve(OTHER) == [P1, P2]
    eventually(lambda: not box.pins())
    world.dns.set(OTHER, "198.18.0.9")

    assert reply_to(box, P1, 443, in_records(client_hello(UNLISTED)))[0] == ALERT
    assert reply_to(box, P2, 443, in_records(client_hello(OTHER)))[0] == ALERT
    assert reply_to(box, P2, 80, get(OTHER)).startswith(b"HTTP/1.1 403")
    box.logged(reason="pin_lapsed", name=OTHER, address=P2)
    assert world.witness.reached() == set() and UNLISTED not in world.dns.asked()
    assert fetch(box, P1, API) and reply_to(box, P1, 80, get(API)).startswith(b"HTTP/1.1 200")


def test_a_redirect_to_an_unlisted_host_fails_and_is_named(world: World) -> None:
    world.site(API, P1, config=f"return 302 https://{UNLISTED}/;")
    world.site(UNLISTED, P1)
    run = world.run("curl", "-sSL", f"https://{API}/", allow=[API])
    assert run.status == 6 and f"namegate: blocked {UNLISTED}" in run.stderr and f"--allow {UNLISTED}" in run.stderr
    assert [request["site"] for request in world.web.requests(1)] == [API]


TLS, HTTP, NEITHER = in_records(client_hello(API)), get(API), b"\0\1 neither TLS nor HTTP\r\n\r\n"
STRANGERS = [in_records(client_hello(UNLISTED)), get(UNLISTED)]


@pytest.mark.parametrize("verify, port, passes", [
    (None, 443, [TLS]), (None, 80, [HTTP]), (None, 8443, [TLS, HTTP, NEITHER, *STRANGERS]),
    ("sni", 8443, [TLS]), ("sni", 80, [TLS]), ("host", 8080, [HTTP]),
    ("address", 443, [TLS, HTTP, NEITHER, *STRANGERS]), ("address", 80, [TLS, HTTP, NEITHER, *STRANGERS]),
], ids=lambda value: "" if isinstance(value, list) else str(value))
def test_verify_says_what_a_flow_must_show(world: World, verify: str | None, port: int, passes: list[bytes]) -> None:
    welcome = b"HTTP/1.1 204 Welcome\r\n\r\n"
    world.tcp(P1, port, lambda connection: (connection.recv(4096), connection.sendall(welcome), read_all(connection)))
    world.dns.set(API, P1)
    box = world.sandbox(policy=f'[[rule]]\nallow = ["{API}:{port}"]\n' + (f'verify = "{verify}"' if verify else ""))
    box.resolve(API)
    for greeting in (TLS, HTTP, NEITHER, *STRANGERS):
        assert reply_to(box, P1, port, greeting).startswith(b"HTTP/1.1 204") == (greeting in passes), greeting[:40]
    assert sum(packet.opens for packet in world.witness.packets()) == len(passes)


def test_the_strictest_of_equal_rules_wins(world: World) -> None:
    world.tcp(P1, 8443)
    world.dns.set(API, P1)
    box = world.sandbox(allow=[f"{API}:8443"], policy=f'[[rule]]\nallow = ["{API}:8443"]\nverify = "sni"')
    box.resolve(API)
    assert reply_to(box, P1, 8443, NEITHER) != NEITHER and reply_to(box, P1, 8443, TLS)[:100] == TLS[:100]


def test_a_laxer_name_on_the_same_address_does_not_lend_its_verify(world: World) -> None:
    world.tcp(P1, 8443)
    world.dns.set("*.example.test", P1)
    box = world.sandbox(policy=f"""
        rule = [{{allow = ["{API}:8443"], verify = "sni"}}, {{allow = ["{OTHER}:8443"], verify = "host"}}]""")
    assert box.resolve(API) == box.resolve(OTHER) == [P1]
    assert reply_to(box, P1, 8443, get(API)).startswith(b"HTTP/1.1 403")
    assert reply_to(box, P1, 8443, in_records(client_hello(OTHER)))[0] == ALERT
    assert world.witness.reached() == set()


def test_an_address_rule_on_443_asks_for_no_name(world: World) -> None:
    world.site(API, P1)
    assert world.sandbox(allow=[f"{P1}:443"]).tls(P1, None).version() == "TLSv1.3"


def test_quic_is_refused_so_that_clients_fall_back(world: World, box: Sandbox) -> None:
    assert box.refused(P1, 443, udp=True) and world.witness.reached() == set()
