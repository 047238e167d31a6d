"""Many transfers at once: slow downloads, and nghttp2's load generator."""

import pytest

from harness import PROGRAMS, Harness
from origins import digest, nginx
from programs.wire import pattern

DOWNLOADS, SIZE, RATE = 300, 4 << 20, 1_000_000
WORKER_MIB = 100


def serve_file(harness: Harness) -> None:
    (nginx(harness, config="send_timeout 180s;") / "file").write_bytes(pattern(SIZE))


def worker_stayed_small(harness: Harness) -> None:
    print("the worker's peak, in MiB:", harness.peaks)
    assert all(0 < peak < WORKER_MIB for peak in harness.peaks.values()), harness.peaks


@pytest.mark.parametrize("flag, protocol", [("--http2", "HTTP/2.0"), ("--http1.1", "HTTP/1.1")], ids=["http2", "http1"])
def test_slow_downloads_on_a_connection_each(harness: Harness, flag: str, protocol: str) -> None:
    serve_file(harness)
    (harness.home / "file").write_bytes(pattern(SIZE))
    harness.same(f"""
        for _ in {{1..{DOWNLOADS}}}; do
            {{ curl -sS {flag} --limit-rate {RATE} -H "Authorization: Bearer $TOKEN" https://$SITE/file |
                cmp - file >&2 && echo whole || echo cut; }} &
        done | sort | uniq -c""", [f"{DOWNLOADS} whole"], [f"{DOWNLOADS} GET /file {protocol} 200 token"])
    worker_stayed_small(harness)


@pytest.mark.parametrize("window", [65535, 1 << 20], ids=["small windows", "large windows"])
def test_slow_downloads_as_streams_of_three_connections(harness: Harness, window: int) -> None:
    serve_file(harness)
    harness.same(f"node {PROGRAMS}/client.js downloads 3 {DOWNLOADS // 3} {RATE} {window}",
                 [f"{DOWNLOADS} 200 {SIZE} {digest(SIZE)} code 0"], [f"{DOWNLOADS} GET /file HTTP/2.0 200 token"])
    worker_stayed_small(harness)


@pytest.mark.parametrize("requests, size, options", [
    (20_000, 100, "--clients 10 --max-concurrent-streams 100"),
    (2000, 100, "--clients 200"),
    (1000, 100_000, "--clients 4 --max-concurrent-streams 128 --window-bits 12 --connection-window-bits 16"),
    (1000, 100, "--clients 4 --max-concurrent-streams 50 --data body"),
    (2000, 100, "--clients 2 --max-concurrent-streams 20 --header-table-size 0 --encoder-header-table-size 0"),
    (10_000, 100, "--h1 --clients 10 --max-concurrent-streams 10"),
], ids=["streams", "connections", "small windows", "uploads", "no header table", "pipelined http1"])
def test_h2load(harness: Harness, requests: int, size: int, options: str) -> None:
    root = nginx(harness, config="keepalive_requests 100000;",
                 application=(lambda request: (200, {}, request.body[:size])) if "--data" in options else None)
    (root / "file").write_bytes(pattern(size))
    (harness.home / "body").write_bytes(pattern(100_000))
    harness.same(f"""
        h2load --requests {requests} {options} -N 30 -H "Authorization: Bearer $TOKEN" https://$SITE/file |
            sed -nE '/^(Application protocol|requests|status codes):/p; s/.*\\(([0-9]+)\\) data/\\1 bytes/p'""",
                 [f"Application protocol: {'http/1.1' if '--h1' in options else 'h2'}",
                  f"requests: {requests} total, * {requests} succeeded, 0 failed, 0 errored, 0 timeout",
                  f"status codes: {requests} 2xx, 0 3xx, 0 4xx, 0 5xx", f"{requests * size} bytes"],
                 [f"{requests} * /file HTTP/* 200 token"])
