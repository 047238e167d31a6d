"""Streams that last, stall or are cut: HTTP/2, WebSocket and gRPC."""

import hashlib

import pytest

from harness import HTTP, HTTPS, PROGRAMS, REQUESTS, SITE, SPLICED, Harness
from origins import digest, journal, node, start
from world import P1

MB = 1_000_000


def text(body: str) -> str:
    return f"{len(body)} {hashlib.sha256(body.encode()).hexdigest()[:16]}"


FIRST, BOTH = text("data: first\n\n"), text("data: first\n\ndata: last\n\n")
RELEASED, EARLY, TRAILED = text("released\n"), text("early\n"), text("body\n")
SMALL, LARGE = f"10 {digest(10)}", f"{5 * MB} {digest(5 * MB)}"
NEXT, NEXT_ASKED = f"1 200 {SMALL} code 0", "1 GET /bytes/10 HTTP/2.0 token"
# The scenarios of programs/client.js, with what it sees and what the origin sees.
STREAMS = {
    "gather 250": ([f"250 200 {BOTH} code 0"], ["250 GET /gather/250 HTTP/2.0 token"]),
    f"stalled 20 {5 * MB}": ([f"1 200 {LARGE} code 0", f"20 200 {LARGE} code 0"],
                             [f"21 GET /bytes/{5 * MB} HTTP/2.0 token"]),
    f"early {5 * MB}": ([f"1 200 {EARLY} code 0"], [f"1 POST /early HTTP/2.0 token {LARGE}"]),
    f"echo {5 * MB}": ([f"1 200 {LARGE} code 0"], [f"1 POST /echo HTTP/2.0 token {LARGE}"]),
    "trailers": (["trailer 42", f"1 200 {TRAILED} code 0"], [f"1 POST /trailers HTTP/2.0 token {SMALL}"]),
    "cancel": ([f"1 200 {FIRST} code 8", NEXT], [NEXT_ASKED, "1 GET /events HTTP/2.0 token cut 8"]),
    **{f"refused {code}": ([f"1 none {text('')} code {code}", NEXT],
                           [NEXT_ASKED, f"1 GET /refuse/{code} HTTP/2.0 token cut {code}"]) for code in (2, 7, 13)},
    **{f"cut {code}": ([f"1 200 {RELEASED} code 0", f"1 200 {FIRST} code {code}"],
                       [f"1 GET /cut/{code} HTTP/2.0 token cut {code}", "1 GET /release HTTP/2.0 token"])
       for code in (2, 11)},
    "retired 7": (["GOAWAY 0", f"1 200 {RELEASED} code 0", f"1 200 {BOTH} code 0"],
                  ["1 GET /release HTTP/2.0 token", "1 GET /retire HTTP/2.0 token"]),
}


@pytest.mark.parametrize("scenario", STREAMS)
def test_http2(harness: Harness, scenario: str) -> None:
    node(harness)
    harness.same(f"node {PROGRAMS}/client.js {scenario}", *STREAMS[scenario])


@pytest.mark.parametrize("http2", [True, False], ids=["http2 origin", "http1 origin"])
def test_curl_holds_150_long_streams(harness: Harness, http2: bool) -> None:
    node(harness, http2=http2)
    harness.same("""
        curl -sS -m 30 -Z --parallel-max 150 -H "Authorization: Bearer $TOKEN" "https://$SITE/gather/150#[1-150]" \
            -o 'got#1' -w '%{http_code} %{http_version} %{exitcode}\\n' | sort | uniq -c
        cat got* | grep -c last""", [f"150 200 {2 if http2 else 1.1} 0", "150"],
                 [f"150 GET /gather/150 HTTP/{2.0 if http2 else 1.1} token"])


@pytest.mark.parametrize("scheme", ["wss", "ws"])
@pytest.mark.parametrize("ending, closed, seen", [
    ("close", "4000 as asked", "9 messages, 4000 as asked"), ("leave", "1001 leaving", "8 messages, 1001 leaving"),
    ("vanish", "1006", "9 messages, 1006")], ids=["close", "leave", "vanish"])
def test_websocket(harness: Harness, scheme: str, ending: str, closed: str, seen: str) -> None:
    node(harness)
    harness.same(f"python3 {PROGRAMS}/chat.py {scheme}://$SITE/socket {ending}", ["chat", "in three frames", closed],
                 [f"1 GET /socket HTTP/1.1 token {seen}"],
                 routes=HTTPS if scheme == "wss" else HTTP, port=443 if scheme == "wss" else 80)


def test_a_websocket_is_compressed_where_there_is_no_secret_to_search_for(harness: Harness) -> None:
    node(harness)
    harness.same(f"python3 {PROGRAMS}/chat.py wss://$SITE/socket extensions", ["permessage-deflate*"],
                 routes=(SPLICED, REQUESTS))


TRAILERS = r"{'sum-bin': b'\x00\xff', 'note': 'done'}"
AGAIN = "token, 1 messages, ended"
CALLS = {
    "turns": ([f"[] OK '' {TRAILERS}"], [f"1 {AGAIN}", "1 token, 15 messages, ended"]),
    "fail": ([f"['one'] NOT_FOUND 'no such thing: é%' {TRAILERS}"], [f"1 {AGAIN}", "1 token, 2 messages, ended"]),
    "unknown": (["[] UNIMPLEMENTED 'Method not found!' {}"], [f"1 {AGAIN}"]),
    "cancel": (["[] CANCELLED"], ["1 token, 1 messages, abandoned", f"1 {AGAIN}"]),
    "deadline": (["['hang'] DEADLINE_EXCEEDED"], ["1 token, 1 messages, abandoned", f"1 {AGAIN}"]),
    "compressed": ([f"['{hashlib.sha256(bytes(100_000)).hexdigest()[:16]}'] OK '' {TRAILERS}"], [f"2 {AGAIN}"]),
    "gather": ([f"['together'] OK '' {TRAILERS}"] * 2, [f"121 {AGAIN}"]),
}


@pytest.mark.parametrize("scenario", CALLS)
def test_grpc(harness: Harness, scenario: str) -> None:
    program, (client, server) = PROGRAMS / "calls.py", CALLS[scenario]
    harness.server = journal(start(harness, P1, 443, "python3", program, "serve", P1, harness.world.ca.issue(SITE)))
    harness.env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"] = str(harness.world.ca.path)
    harness.same(f"python3 {program} {scenario}", [*client, f"['again'] OK '' {TRAILERS}"], server)
