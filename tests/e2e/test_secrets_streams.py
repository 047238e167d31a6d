"""A terminated connection still does all that HTTP can."""

import json
import os
import re
import ssl
from contextlib import nullcontext
from pathlib import Path
from socket import socket as Socket
from typing import Any

import pytest

from world import BINARY, P1, World, bound, eventually, read_all, read_exactly

API = "api.example.test"
REAL = "ghp_RealValue0123456789RealValue0123456789"
GUARDED: dict[str, Any] = {"allow": [API], "options": [f"--secret=TOKEN@{API}"], "env": {"TOKEN": REAL}}

ORIGIN = """
const [, pem, address, version] = process.argv, key = require('fs').readFileSync(pem);
const server = (version == '2' ? require('http2').createSecureServer : require('https').createServer)({key, cert: key});
server.on('request', (request, response) => {
  const token = request.headers.authorization;
  if (request.url == '/events') {  // an event for each piece of the request, with the token cut in two among them
    const events = ['data: 1\\n\\n' + token.slice(0, 20), token.slice(20) + '\\n\\n'];
    response.writeHead(200, {'content-type': 'text/event-stream'});
    request.on('data', () => response.write(events.shift())).on('end', () => response.end());
    return;
  }
  let size = 0;
  request.on('data', piece => size += piece.length).on('end', () => {
    response.writeHead(200, {trailer: 'grpc-status, echo'});
    response.write(JSON.stringify({version: request.httpVersion, size, trailers: request.trailers,
                                   real: token == process.env.REAL}));
    response.addTrailers({'grpc-status': '0', echo: token});
    response.end();
  });
});
server.on('upgrade', (request, socket) => {
  const extensions = request.headers['sec-websocket-extensions'];
  socket.write('HTTP/1.1 101 Yes\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n' +
               `${request.headers.authorization} ${extensions}\\n`);
  socket.pipe(socket);
});
server.listen(443, address, () => console.log('up'));
"""

# call() sends the pieces, each only once something has come back for the one before.
CLIENT = """
const url = 'https://api.example.test', authorization = process.env.TOKEN;
const session = process.argv[1] == '2' && require('http2').connect(url);
const call = (path, pieces, trailers = {}) => new Promise(resolve => {
  const result = {body: ''}, next = () => pieces.length ? request.write(pieces.shift()) : request.end();
  const collect = response => response.on('data', piece => {
    result.body += piece;
    if (!request.writableEnded) next();
  }).on('end', () => resolve({trailers: response.trailers, ...result}));
  const request = session ? session.request({':path': path, ':method': 'POST', authorization}, {waitForTrailers: true})
                          : require('https').request(url + path, {method: 'POST', headers: {authorization}}, collect);
  if (session) {
    collect(request).on('wantTrailers', () => request.sendTrailers(trailers)).on('trailers', t => result.trailers = t);
  } else {
    request.addTrailers(trailers);
  }
  next();
  if (path != '/events') request.end();
});
(async () => {
  const trailers = {sum: '7', 'x-api-key': 'theirs'};
  const first = Promise.all([...Array(8)].map(() => call('/', ['x'.repeat(300000)], trailers)));
  console.log(JSON.stringify([await first, await call('/events', ['go', 'on'])]));
  process.exit();
})();
"""


def start_origin(world: World, version: str) -> None:
    world.dns.set(API, P1)
    with world.hosts.entered():
        origin = world.spawn("node", "-e", ORIGIN, world.ca.issue(API), P1, version, env={"REAL": REAL})
    eventually(lambda: origin.stdout)


@pytest.mark.parametrize("origin", ["1.1", "2"])
def test_trailers_and_events_pass_in_each_version_and_from_http2_to_http1(world: World, origin: str) -> None:
    start_origin(world, origin)
    box = world.sandbox(**GUARDED)
    placeholder = box.python("os.environ['TOKEN']")
    for client in {origin, "2"}:
        done = box.run("node", "-e", CLIENT, client)
        assert done.returncode == 0, done.stderr
        calls, events = json.loads(done.stdout)
        for call in calls:
            assert json.loads(call["body"]) == {
                "version": f"{float(origin)}", "size": 300000, "trailers": {"sum": "7"}, "real": True}
            assert call["trailers"] == {"grpc-status": "0", "echo": placeholder}
        assert events["body"] == f"data: 1\n\n{placeholder}\n\n"


def test_a_websocket_carries_the_secret_out_and_not_back(world: World) -> None:
    start_origin(world, "1.1")
    box = world.sandbox(**GUARDED)
    placeholder = box.python("os.environ['TOKEN']")
    context = ssl.create_default_context(cadata=box.python("open('/run/namegate/ca.pem').read()"))
    with context.wrap_socket(box.connect(box.resolve(API)[0], 443), server_hostname=API) as client:
        client.sendall(f"GET / HTTP/1.1\r\nHost: {API}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                       f"Sec-WebSocket-Extensions: permessage-deflate\r\nAuthorization: {placeholder}\r\n\r\n".encode())
        expected = f"HTTP/1.1 101 Yes\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n{placeholder} undefined\n"
        assert read_exactly(client, len(expected)).decode() == expected
        client.sendall(b"\x81\x04ping")
        assert read_exactly(client, 6) == b"\x81\x04ping"
        box.logged(secret="TOKEN")
        world.processes[0].close()
        assert read_all(client) == b""


@pytest.mark.parametrize("http2", [False, True])
def test_connections_are_kept_alive_and_renewed_when_the_origin_has_had_enough(world: World, http2: bool) -> None:
    world.site(API, config="keepalive_requests 10;", http2=http2)
    for version in ("--http1.1", "--http2"):
        run = world.run("curl", "-sS", version, "-w%{num_connects}\n", f"https://{API}/?[1-30]", **GUARDED)
        assert run.ok() == (f"hello from {API}\n1\n" + f"hello from {API}\n0\n" * 9) * 3
    assert len({request["connection"] for request in world.web.requests(60)}) == 6


@pytest.mark.parametrize("http2", [False, True])
def test_parallel_streams_all_arrive_while_the_origin_retires_connections(world: World, http2: bool) -> None:
    content = os.urandom(100_000)
    (world.site(API, config="keepalive_requests 25;", http2=http2) / "file").write_bytes(content)
    world.run("curl", "-fsS", "--http2", "--parallel", "--parallel-max", "10", "-o", "got-#1",
              f"https://{API}/file?[1-60]", **GUARDED).ok()
    assert [file.read_bytes() == content for file in world.dir.glob("got-*")] == [True] * 60


@pytest.mark.parametrize("close_notify", [False, True])
def test_a_response_that_has_no_framing_ends_as_the_origin_ended_it(world: World, close_notify: bool) -> None:
    world.dns.set(API, P1)
    listener, box = bound(world.hosts, P1, 443), world.sandbox(**GUARDED)
    context = ssl.create_default_context(cadata=box.python("open('/run/namegate/ca.pem').read()"))
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    with context.wrap_socket(box.connect(box.resolve(API)[0], 443), server_hostname=API,
                             suppress_ragged_eofs=False) as client:
        client.sendall(f"GET / HTTP/1.1\r\nHost: {API}\r\n\r\n".encode())
        with world.ca.server_context(API).wrap_socket(listener.accept()[0], server_side=True) as origin:
            origin.recv(1000)
            origin.sendall(b"HTTP/1.0 200 OK\r\n\r\nbody")
            if close_notify:
                origin.unwrap().close()  # raises unless the proxy sends its own
        with nullcontext() if close_notify else pytest.raises(ssl.SSLError, match="EOF"):
            assert read_all(client).endswith(b"\r\n\r\nbody")


def sink(connection: Socket) -> None:
    """Answers a request with the size of its body."""
    with connection.makefile("rb") as reader:
        head = b"".join(iter(reader.readline, b"\r\n"))
        length, size = int(re.findall(rb"(?i)content-length: (\d+)", head)[0]), 0
        while size < length and (piece := reader.read(min(length - size, 1 << 20))):
            size += len(piece)
    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n%d" % size)


def peak_memory_of_namegate(launcher: int) -> int:
    """Of the launcher and its own children, in bytes."""
    children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in [launcher, *children]]
    return max(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses if "namegate" in status) << 10


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_large_bodies_stream_in_constant_memory(world: World, version: str) -> None:
    size = int(os.environ.get("NAMEGATE_BODY_MIB", 64)) << 20
    world.tcp(P1, 8080, sink)
    root = world.site(API, http2=version == "--http2", config=f"""
        location /sink {{ proxy_pass http://{P1}:8080; proxy_request_buffering off; proxy_http_version 1.1; }}""")
    with (root / "large").open("wb") as large:
        large.truncate(size)
    run = world.start("sh", "-c", f"""
        curl -fsS {version} -o /dev/null -w '%{{size_download}} ' https://{API}/large
        curl -fsS {version} -T {root}/large https://{API}/sink
        echo; exec sleep 600""", **GUARDED)
    eventually(lambda: "\n" in run.stdout, seconds=30 + (size >> 22))
    assert run.stdout == f"{size} {size}\n", run.stderr
    if b"__asan_init" in BINARY.read_bytes():
        pytest.skip("the bodies passed, but AddressSanitizer keeps freed memory")
    peak = peak_memory_of_namegate(run.pid)
    print(f"{size >> 20} MiB each way in {peak / (1 << 20):.1f} MiB")
    assert peak < 32 << 20
