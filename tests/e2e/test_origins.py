"""A terminated host's protocol, concurrency and early replies are the origin's."""

import json
import ssl
from contextlib import suppress
from socket import socket as Socket
from typing import Any

import pytest

from world import P1, PATIENCE, World, eventually

API = "api.example.test"
TERMINATED: dict[str, Any] = {"policy": f'[[rule]]\nallow = ["{API}"]\nrequests = ["* /**"]'}

ORIGIN = """
const [, pem, address, version] = process.argv, key = require('fs').readFileSync(pem), held = [];
(version == '2' ? require('http2').createSecureServer : require('https').createServer)({key, cert: key},
  (request, response) => {
    if (request.url == '/release') held.splice(0).forEach(each => each.end());
    if (request.url != '/hold') return response.end();
    held.push(response);
    response.write('open');
  }).listen(443, address, () => console.log('up'));
"""

HOLDER = """
const session = require('http2').connect('https://api.example.test');
const call = (path, event) => new Promise(done => session.request({':path': path}).on(event, done).resume());
Promise.all([...Array(+process.argv[1])].map(() => call('/hold', 'data'))).then(() => call('/release', 'end'))
  .then(() => { console.log('answered'); process.exit(); });
"""


@pytest.mark.parametrize("http2", [False, True])
@pytest.mark.parametrize("tls", ["TLSv1.2", "TLSv1.3"])
def test_both_sides_speak_what_they_would_have_agreed_on(world: World, tls: str, http2: bool) -> None:
    world.site(API, http2=http2, config=f"ssl_protocols {tls};")
    run = world.run("sh", "-c", f"for v in --http1.1 --http2; do curl -so /dev/null $v -w '%{{http_version}} ' "
                    f"https://{API}/; done", **TERMINATED)
    assert run.ok() == ("1.1 2 " if http2 else "1.1 1.1 ")
    assert [each["protocol"] for each in world.web.requests(2)] == ["HTTP/1.1", "HTTP/2.0" if http2 else "HTTP/1.1"]


@pytest.mark.parametrize("origin, streams", [("1.1", 20), ("2", 150)])
def test_a_request_is_answered_beside_open_streams(world: World, origin: str, streams: int) -> None:
    world.dns.set(API, P1)
    with world.hosts.entered():
        server = world.spawn("node", "-e", ORIGIN, world.ca.issue(API), P1, origin)
    eventually(lambda: server.stdout)
    assert world.run("node", "-e", HOLDER, str(streams), **TERMINATED).ok() == "answered\n"


def test_a_client_can_send_no_more_than_its_origin_has_room_for_and_so_leaves_nothing_behind(world: World) -> None:
    world.dns.set(API, P1)
    with world.hosts.entered():
        server = world.spawn("node", "-e", ORIGIN, world.ca.issue(API), P1, "2")
    eventually(lambda: server.stdout)
    run = world.start("node", "-e", f"""
        require('http2').connect('https://{API}').request({{':path': '/hold', ':method': 'PUT'}})
          .on('data', () => setTimeout(process.exit, 200)).end(Buffer.alloc(2e6))""", **TERMINATED)
    assert run.wait(PATIENCE).status == 0 and run.stderr == ""


def test_the_connections_that_serve_one_client_count_against_the_limit(world: World) -> None:
    world.dns.set(API, P1)
    with world.hosts.entered():
        server = world.spawn("node", "-e", ORIGIN, world.ca.issue(API), P1, "1.1")
    eventually(lambda: server.stdout)
    run = world.run("node", "-e", HOLDER, "8", policy=TERMINATED["policy"] + "\n[limits]\nconnections = 4")
    run.logged(reason="connection_limit")
    assert sum(packet.opens for packet in world.witness.packets()) == 4


@pytest.mark.parametrize("alpn", ["--http2", "--http1.1"])
@pytest.mark.parametrize("http2", [False, True])
def test_a_refusal_during_an_upload_arrives(world: World, http2: bool, alpn: str) -> None:
    world.site(API, http2=http2, config="client_max_body_size 1k;")
    world.write("large", "x" * (2 << 20))
    run = world.run("curl", "-s", alpn, "-HExpect:", "-T", "large", "-o", "page-#1", "-w", "%{http_code}:%{exitcode} ",
                    f"https://{API}/[1-20]", **TERMINATED)
    assert run.ok() == "413:0 " * 20 and run.stderr == ""


@pytest.mark.parametrize("alpn", ["--http2", "--http1.1"])
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_server_that_needs_a_client_certificate_is_named_as_the_cause(world: World, version: ssl.TLSVersion,
                                                                        alpn: str) -> None:
    def insist(connection: Socket) -> None:
        with suppress(ssl.SSLError):
            context.wrap_socket(connection, server_side=True)

    context = world.ca.server_context(API)
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, version
    context.load_verify_locations(world.ca.path)
    world.dns.set(API, P1)
    world.tcp(P1, 443, insist)
    run = world.run("curl", "-sS", alpn, f"https://{API}/", **TERMINATED)
    assert "client certificate" in run.ok() and "client certificate" in run.stderr


def test_so_is_one_that_says_so_by_its_status(world: World) -> None:
    world.site(API, config=f"ssl_verify_client on; ssl_client_certificate {world.ca.path};")
    run = world.run("curl", "-so", "/dev/null", "-w", "%{json}", f"https://{API}/", **TERMINATED)
    assert json.loads(run.ok())["http_code"] == 400 and "client certificate" in run.stderr
