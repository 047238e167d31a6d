"""A host's restrictions hold whatever else opens its address, and however its client's first bytes arrive."""

import socket
import ssl
import time
from contextlib import suppress

import pytest

from world import INTERNAL, P1, PRIVATE, PUBLIC, Request, Response, Sandbox, World, bound, eventually, read_exactly
from world.daemon import Api

API, TWIN = "api.example.test", "twin.example.test"
ONLY_GET = f"[[rule]]\nallow = ['{API}']\nrequests = ['GET /ok']\n"
CAPPED = f"[[rule]]\nallow = ['{API}']\nmax_upload = '8 KiB'\n"
SECRET = f"[[rule]]\nallow = ['{API}']\n[secret.TOKEN]\nhosts = ['{API}']\n"
OPENERS = {
    "range": f"[[rule]]\nallow = ['{PUBLIC}:80,443']\n",
    "another name": f"[[rule]]\nallow = ['{TWIN}']\nverify = 'address'\n",
    "range, and another name last": f"[[rule]]\nallow = ['{PUBLIC}:80,443', '{TWIN}']\n",
    "grant": "",
}


@pytest.fixture
def seen(world: World) -> list[Request]:
    requests: list[Request] = []

    def answer(request: Request) -> Response:
        requests.append(request)
        return 200, {}, b""

    world.site(API, P1, application=answer)
    world.dns.set(TWIN, P1, ttl=300)  # its pin outlasts the other
    return requests


def opened(world: World, opener: str, restriction: str) -> Sandbox:
    """A sandbox that has looked API up, and to which API's address is also open in some other way."""
    api = Api(world, world.dir / "control.sock")
    box = world.sandbox(policy=OPENERS[opener] + restriction, options=["--control-socket", api.path],
                        env={"TOKEN": "the-real-value-of-the-token"})
    assert box.resolve(API) == [P1]
    if "another name" in opener:
        assert box.resolve(TWIN) == [P1]
    if opener == "grant":
        api.allow("a", P1, 600)
    return box


def passes(box: Sandbox, way: str, method: str, headers: str = "", body: bytes = b"", address: str = P1) -> bool:
    request = f"{method} /ok HTTP/1.1\r\nHost: {API}\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with suppress(OSError):
        client = box.connect(address, 443 if "TLS" in way else 80)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if "late" in way:
            time.sleep(0.6)
        if "TLS" in way:
            name = None if "nameless" in way else "unlisted.test" if "misnamed" in way else API
            client = box.cleanup.enter_context(context.wrap_socket(client, server_hostname=name))
        if "in pieces" in way:
            client.sendall(request[:1])
            time.sleep(0.3)
            request = request[1:]
        client.sendall((b"\r\n" if "blank line" in way else b"") + request)
        return client.recv(12) == b"HTTP/1.1 200"
    return False


HONEST = ["HTTP", "late HTTP", "HTTP in pieces", "TLS", "late TLS"]
EVERY_WAY = [*HONEST, "HTTP after a blank line", "nameless TLS", "misnamed TLS"]


@pytest.mark.parametrize("opener", OPENERS)
def test_request_rules_hold_at_an_address_that_is_open(world: World, seen: list[Request], opener: str) -> None:
    box = opened(world, opener, ONLY_GET)
    assert [way for way in EVERY_WAY if passes(box, way, "PUT")] == []
    assert [way for way in HONEST if not passes(box, way, "GET")] == []
    assert [request.method for request in seen] == ["GET"] * len(HONEST)


@pytest.mark.parametrize("opener", OPENERS)
def test_max_upload_holds_at_an_address_that_is_open(world: World, seen: list[Request], opener: str) -> None:
    box = opened(world, opener, CAPPED)
    assert passes(box, "late TLS", "PUT", body=b"small")
    assert [way for way in EVERY_WAY if passes(box, way, "PUT", body=bytes(20_000))] == []
    assert [request.body for request in seen] == [b"small"]


@pytest.mark.parametrize("opener", OPENERS)
def test_a_secrets_host_gets_no_other_credentials_at_an_address_that_is_open(world: World, seen: list[Request],
                                                                             opener: str) -> None:
    box = opened(world, opener, SECRET)
    assert [way for way in EVERY_WAY if passes(box, way, "GET", "Authorization: Bearer someone-elses\r\n")] == []
    assert not seen and passes(box, "late TLS", "GET")


@pytest.mark.parametrize("restriction", [ONLY_GET, CAPPED, SECRET], ids=["requests", "max_upload", "secret"])
def test_a_private_address_that_was_given_for_another_port_is_guarded_too(world: World, restriction: str) -> None:
    world.site(API, INTERNAL, application=lambda request: (200, {}, b""))
    box = world.sandbox(policy=f"allow = ['{PRIVATE}:80,443']\n" + restriction,
                        options=["--private", f"{API}:8443={PRIVATE}"], env={"TOKEN": "the-real-value-of-the-token"})
    assert passes(box, "TLS", "PUT", address=INTERNAL)
    box.tls(INTERNAL, API)
    assert box.resolve(API) == [INTERNAL]
    assert [way for way in EVERY_WAY if passes(box, way, "PUT", address=INTERNAL)] == []
    box.logged(reason="private_address", name=API, port=443)
    box.logged(reason="revoked", address=INTERNAL)


def test_a_hosts_connection_ends_with_its_private_address_although_a_range_stays_open(world: World) -> None:
    world.site(API, INTERNAL, application=lambda request: (200, {}, b""))
    api, policy = Api(world, world.dir / "control.sock"), f"allow = ['{PRIVATE}:80']\n{ONLY_GET}"
    box = world.sandbox(policy=f"{policy}private = ['{PRIVATE}']", options=["--control-socket", api.path])
    assert box.resolve(API) == [INTERNAL]
    client = box.connect(INTERNAL, 80)
    client.sendall(f"GET /ok HTTP/1.1\r\nHost: {API}\r\n\r\n".encode())
    assert client.recv(4096).startswith(b"HTTP/1.1 200")
    api.update("a", policy=policy)
    box.logged(reason="revoked", name=API)


def test_a_flow_that_came_first_ends_when_the_name_is_looked_up(world: World, seen: list[Request]) -> None:
    box = world.sandbox(policy=OPENERS["range"] + ONLY_GET)
    early = box.tls(P1, API)
    assert box.resolve(API) == [P1]
    with suppress(OSError):
        early.sendall(f"PUT /ok HTTP/1.1\r\nHost: {API}\r\nContent-Length: 0\r\n\r\n".encode())
        assert early.recv(12) == b""
    box.logged(reason="revoked", address=P1)
    assert not seen


def test_a_server_at_a_restricted_hosts_address_may_still_speak_first(world: World) -> None:
    world.dns.set(API, P1)
    box = world.sandbox(policy=f"allow = ['{P1}:2222']\n" + ONLY_GET.replace(API, f"{API}:2222"))
    assert box.resolve(API) == [P1]
    listener = bound(world.hosts, P1, 2222)
    client = box.connect(P1, 2222)
    with listener.accept()[0] as server:
        server.sendall(b"SSH-2.0-server\r\n")
        assert read_exactly(client, 16) == b"SSH-2.0-server\r\n"
        client.sendall(b"SSH-2.0-client\r\n")
        assert read_exactly(server, 16) == b"SSH-2.0-client\r\n"


def test_quic_is_no_way_round_request_rules(world: World) -> None:
    world.dns.set(API, P1)
    world.udp(P1, 443)
    box = world.sandbox(policy=f"allow = ['{P1}:443/udp']\n" + ONLY_GET)
    assert box.resolve(API) == [P1] and box.echoes(P1, 443, udp=True)
    box.connect(P1, 443, udp=True).send(b"\xc0\0\0\0\1 an Initial packet")
    box.logged(reason="no_sni", address=P1)
    assert not world.witness.saw(b"an Initial packet")


def test_explain_gives_the_gates_verdict_for_a_port_that_only_an_address_rule_opens(world: World) -> None:
    world.dns.set(API, P1)
    world.tcp(P1, 22)
    policy = world.write("policy.toml", f"allow = ['{API}', '{P1}:22']")
    box = world.sandbox(policy=policy)
    assert box.echoes(box.resolve(API)[0], 22)
    world.namegate("explain", "--policy", policy, "--address", P1, "--treat-as-public", PUBLIC, f"{API}:22").ok()


def test_as_many_names_work_as_check_accepts_each_with_a_port_of_its_own(world: World) -> None:
    ports = range(10_000, 11_100)  # more than the kernel is given lists of ports for
    policy = world.write("policy.toml", f"allow = {[f'n{port}.test:{port}' for port in ports]}")
    world.namegate("check", policy).ok()
    box = world.sandbox(policy=policy)
    for port in ports:
        world.dns.set(f"n{port}.test", P1)
        assert box.resolve(f"n{port}.test") == [P1], port
    for port in (*ports[::100], ports[-1], 9999):
        world.tcp(P1, port)
    assert all(box.echoes(P1, port) for port in (*ports[::100], ports[-1]))
    assert not box.echoes(P1, 9999)
    eventually(lambda: box.records(address=P1, port=9999, verdict="deny"))
    assert (P1, 9999) not in world.witness.reached()
