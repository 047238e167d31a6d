"""Half-closes, resets, early replies and slow readers, scripted at both ends by programs/wire.py."""

import queue
import shlex
from socket import socket as Socket

import pytest

from harness import HTTP, HTTPS, NOT_HTTP, PROGRAMS, SITE, Harness
from programs.wire import Wire
from world import P1, PATIENCE
from world.delay import FAR, lay_delay_line

MB = 1_000_000
FIELDS = f"Host: {SITE}|Authorization: Bearer $TOKEN|"
GET, GOT = f"send GET / HTTP/1.1|{FIELDS}|", "GET / HTTP/1.1"
POSTED, OK = "POST / HTTP/1.1", "HTTP/1.1 200 OK"
ENDLESS = f"send {OK}|Connection: close||"
UPGRADE = "Connection: Upgrade|Upgrade: websocket|"
OPEN = f"send GET / HTTP/1.1|{FIELDS}{UPGRADE}Sec-WebSocket-Version: 13|Sec-WebSocket-Key: {'A' * 22}==||"
SWITCHED = "HTTP/1.1 101 Switching Protocols"
SWITCH = f"send {SWITCHED}|{UPGRADE}|"


def post(size: int) -> str:
    return f"send {POSTED}|{FIELDS}Content-Length: {size}||"


def ok(size: int, fields: str = "") -> str:
    return f"send {OK}|{fields}Content-Length: {size}||"


# Each end's steps, and then what it sees. END stands for close_notify under TLS, and else for fin.
Script = tuple[list[str], list[str], list[str], list[str]]
SCRIPTS: dict[str, Script] = {
    "the client ends an idle connection": (
        [GET, "head", "read 10", "finish", "rest"], [OK, "10 bytes", "0 bytes, END"],
        ["head", ok(10), "fill 10", "rest", "finish"], [GOT, "0 bytes, END"]),
    "the server ends an idle connection": (
        [GET, "head", "rest"], [OK, "10 bytes, END"],
        ["head", ok(10), "fill 10", "pause 0.3", "finish"], [GOT]),
    "the server ends the connection in place of a second response": (
        [GET, "head", "read 10", GET, "head"], [OK, "10 bytes", "no head, END"],
        ["head", ok(10), "fill 10", "head", "finish"], [GOT, GOT]),
    "requests are pipelined": (
        [GET + GET[5:] * 2, *["head", "read 10"] * 3], [OK, "10 bytes"] * 3,
        ["head", ok(10), "fill 10"] * 3, [GOT] * 3),
    "a response ends with the connection": (
        [GET, "head", "rest"], [OK, f"{MB} bytes, END"],
        ["head", ENDLESS, f"fill {MB}", "finish"], [GOT]),
    "a response ends with a bare FIN": (
        [GET, "head", "rest"], [OK, f"{MB} bytes, fin"],
        ["head", ENDLESS, f"fill {MB}", "fin"], [GOT]),
    "the client half-closes, and is answered later": (
        [GET, "finish", "head", "rest"], [OK, f"{MB} bytes, END"],
        ["head", "pause 1", ok(MB), f"fill {MB}", "finish", "rest"], [GOT, "0 bytes, END"]),
    "the client half-closes, and the server waits for that": (
        [post(MB), f"fill {MB}", "finish", "head", "rest"], [OK, f"{MB} bytes, END"],
        ["head", "rest", ok(MB), f"fill {MB}", "finish"], [POSTED, f"{MB} bytes, END"]),
    "the client half-closes within its body, and is answered": (
        [post(MB), "fill 1000", "finish", "head"], ["HTTP/1.1 400 Short"],
        ["head", "rest", "send HTTP/1.1 400 Short|Content-Length: 0||", "finish"], [POSTED, "1000 bytes, END"]),
    "the server half-closes, and goes on reading": (
        [post(5 * MB), "head", "rest", f"fill {5 * MB}", "finish"], [OK, "10 bytes, END"],
        ["head", ok(10), "fill 10", "finish", "rest"], [POSTED, f"{5 * MB} bytes, END"]),
    "the client half-closes after an upgrade": (
        [OPEN, "head", f"fill {MB}", "finish", "rest"], [SWITCHED, f"{MB} bytes, END"],
        ["head", SWITCH, "rest", f"fill {MB}", "finish"], [GOT, f"{MB} bytes, END"]),
    "the server half-closes after an upgrade": (
        [OPEN, "head", "rest", f"fill {MB}", "finish"], [SWITCHED, f"{MB} bytes, END"],
        ["head", SWITCH, f"fill {MB}", "finish", "rest"], [GOT, f"{MB} bytes, END"]),
    "the server resets before its response": (
        [GET, "head"], ["no head, reset"],
        ["head", "reset"], [GOT]),
    "the server resets in its response": (
        [GET, "head", "rest"], [OK, f"{MB} bytes, reset"],
        ["head", ok(2 * MB), f"fill {MB}", "reset"], [GOT]),
    "the server resets in a response with no length": (
        [GET, "head", "rest"], [OK, f"{MB} bytes, reset"],
        ["head", ENDLESS, f"fill {MB}", "reset"], [GOT]),
    "the server resets after its response": (
        [GET, "head", "rest"], [OK, f"{MB} bytes, reset"],
        ["head", ok(MB), f"fill {MB}", "reset"], [GOT]),
    "the server resets after a response that is read slowly": (
        [GET, "head", f"rest {2 * MB}"], [OK, f"{4 * MB} bytes, reset"],
        ["head", ok(4 * MB), f"fill {4 * MB}", "reset"], [GOT]),
    "the server closes in its response": (
        [GET, "head", "rest"], [OK, f"{MB} bytes, END"],
        ["head", ok(2 * MB), f"fill {MB}", "finish"], [GOT]),
    "the client resets before the response": (
        [GET, "pause 1", "reset"], [],
        ["head", "rest"], [GOT, "0 bytes, reset"]),
    "the client resets in its body": (
        [post(2 * MB), f"fill {MB}", "reset"], [],
        ["head", "rest"], [POSTED, f"{MB} bytes, reset"]),
    "the client resets in the response": (
        [GET, "head", "read 1000", "reset"], [OK, "1000 bytes"],
        ["head", ok(MB), "fill 1000", "rest"], [GOT, "0 bytes, reset"]),
    "the client resets after the response": (
        [GET, "head", "read 10", "reset"], [OK, "10 bytes"],
        ["head", ok(10), "fill 10", "rest"], [GOT, "0 bytes, reset"]),
    "an early 200, and the server goes on reading": (
        [post(5 * MB), "head", "read 10", f"fill {5 * MB}", GET, "head"], [OK, "10 bytes", OK],
        ["head", ok(10), "fill 10", f"read {5 * MB}", "head", ok(0)], [POSTED, f"{5 * MB} bytes", GOT]),
    "an early 200 with Connection: close, and the server goes on reading": (
        [post(5 * MB), "head", "read 10", f"fill {5 * MB}", "rest"], [OK, "10 bytes", "0 bytes, END"],
        ["head", ok(10, "Connection: close|"), "fill 10", f"read {5 * MB}", "finish"], [POSTED, f"{5 * MB} bytes"]),
    "the client reads long after the server has closed": (
        [GET, "pause 7", "head", "rest"], [OK, f"{MB} bytes, END"],
        ["head", ok(MB, "Connection: close|"), f"fill {MB}", "finish"], [GOT]),
    "the client reads slowly after the server has closed": (
        [GET, "head", f"rest {MB}"], [OK, f"{7 * MB} bytes, END"],
        ["head", ENDLESS, f"fill {7 * MB}", "finish"], [GOT]),
    "the server reads slowly": (
        [post(6 * MB), f"fill {6 * MB}", "head"], [OK],
        ["head", f"read {6 * MB} {3 * MB}", ok(0)], [POSTED, f"{6 * MB} bytes"]),
}
OVER_THE_DELAY_LINE = [
    "a response ends with the connection", "the client half-closes, and the server waits for that",
    "the server half-closes, and goes on reading", "the server resets after its response",
    "the client resets in its body"]
NOT_HTTP_SCRIPTS: dict[str, Script] = {
    "the server speaks first, and half-closes": (
        ["rest", f"fill {MB}", "finish"], [f"{MB} bytes, fin"],
        [f"fill {MB}", "finish", "rest"], [f"{MB} bytes, fin"]),
    "the client half-closes": (
        [f"fill {MB}", "finish", "rest"], [f"{MB} bytes, fin"],
        ["rest", "pause 1", f"fill {MB}", "finish"], [f"{MB} bytes, fin"]),
    "the server resets after its last byte": (
        ["fill 10", f"rest {2 * MB}"], [f"{2 * MB} bytes, reset"],
        ["read 10", f"fill {2 * MB}", "reset"], ["10 bytes"]),
    "the client resets after its last byte": (
        [f"fill {2 * MB}", "reset"], [],
        [f"rest {2 * MB}"], [f"{2 * MB} bytes, reset"]),
    "the command exits long before the server reads": (
        [f"fill {10 * MB}"], [],
        ["pause 9", "rest"], [f"{10 * MB} bytes, fin"]),
}


def play(harness: Harness, script: Script, port: int, address: str = P1) -> None:
    client, client_sees, server, server_sees = script
    context = harness.world.ca.server_context(SITE) if port == 443 else None
    told: queue.Queue[list[str]] = queue.Queue()

    def serve(connection: Socket) -> None:
        told.put(list(Wire(connection, context).play(server)))

    def news() -> list[str]:
        try:
            return told.get(timeout=2 * PATIENCE) + ["another connection" for _ in range(told.qsize()) if told.get()]
        except queue.Empty:
            return ["no connection"]

    def ending(lines: list[str]) -> list[str]:
        return [line.replace("END", "close_notify" if context else "fin") for line in lines]

    harness.world.dns.set(SITE, address)
    harness.world.tcp(address, port, serve)
    harness.server = news
    command = ["python3", str(PROGRAMS / "wire.py"), SITE, str(port), "tls" if context else "plain", *client]
    harness.same(shlex.join(command), ending(client_sees), ending(server_sees), port=port,
                 routes={443: HTTPS, 80: HTTP}.get(port, NOT_HTTP))


@pytest.mark.parametrize("port", [443, 80], ids=["tls", "plain"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_http(harness: Harness, name: str, port: int) -> None:
    play(harness, SCRIPTS[name], port)


@pytest.mark.parametrize("name", OVER_THE_DELAY_LINE)
def test_over_the_delay_line(harness: Harness, name: str) -> None:
    lay_delay_line(harness.world.hosts, harness.world.spawn)
    play(harness, SCRIPTS[name], 443, FAR)


@pytest.mark.parametrize("name", NOT_HTTP_SCRIPTS)
def test_another_protocol(harness: Harness, name: str) -> None:
    play(harness, NOT_HTTP_SCRIPTS[name], 7000)
