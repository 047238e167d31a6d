"""curl against nginx and Node, in each version of HTTP."""

import gzip
import hashlib
from dataclasses import dataclass

import pytest

from harness import HTTP, HTTPS, REQUESTS, SITE, SPLICED, Harness, Route
from origins import digest, nginx, node
from programs.wire import pattern
from world.delay import FAR, ROUND_TRIP_MS, lay_delay_line

SIZE = 5_000_000
BODY = f"{SIZE} {digest(SIZE)}"
HASH = "sha256sum | cut -c-16"


@dataclass
class Way:
    flag: str
    version: str  # that comes of it
    origin_has_http2: bool = True
    scheme: str = "https"

    @property
    def protocol(self) -> str:
        return {"1.1": "HTTP/1.1", "2": "HTTP/2.0"}[self.version]

    @property
    def routes(self) -> tuple[Route, ...]:
        return HTTPS if self.scheme == "https" else HTTP

    def same(self, harness: Harness, script: str, client: list[str], server: list[str] | None = None,
             routes: tuple[Route, ...] = ()) -> None:
        """In the script, `get PATH...` prints the bodies, and `show` the status, version and exit code too."""
        (harness.home / "body").write_bytes(pattern(SIZE))
        harness.same(f"""
            get() {{
                curl -sS -m 30 {self.flag} -H "Authorization: Bearer $TOKEN" "${{@/#\\//{self.scheme}://$SITE/}}"
            }}
            show() {{ get -w '%{{http_code}} %{{http_version}} %{{exitcode}}\\n' "$@" || true; }}
            {script}""", client, server, routes=routes or self.routes, port=443 if self.scheme == "https" else 80)


WAYS = {
    "http2": Way("--http2", "2"),
    "http1": Way("--http1.1", "1.1"),
    "http2 offered to an http1 origin": Way("--http2", "1.1", origin_has_http2=False),
    "plain": Way("", "1.1", scheme="http"),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
both_versions = pytest.mark.parametrize("way", [WAYS["http2"], WAYS["http1"]], ids=["http2", "http1"])


@every_way
def test_files(harness: Harness, way: Way) -> None:
    root = nginx(harness, http2=way.origin_has_http2, config="dav_methods PUT;")
    (root / "file").write_bytes(pattern(SIZE))
    v, p = way.version, way.protocol
    way.same(harness, f"""
        show /file -o got --etag-save tag; <got {HASH}
        show /file --etag-compare tag
        show /file -I -o head; grep -i ^content-length head | cut -d' ' -f2
        show /file -r 251-1250 -o got; <got {HASH}
        show /missing -o got
        show /put -T body; <{root}/put {HASH}; rm {root}/put""",
             [f"200 {v} 0", digest(SIZE), f"304 {v} 0", f"200 {v} 0", str(SIZE), f"206 {v} 0", digest(1000),
              f"404 {v} 0", f"201 {v} 0", digest(SIZE)],
             [f"1 GET /file {p} 200 token", f"1 GET /file {p} 206 token", f"1 GET /file {p} 304 token",
              f"1 GET /missing {p} 404 token", f"1 HEAD /file {p} 200 token", f"1 PUT /put {p} 201 token"])


@every_way
def test_a_stored_gzip_file_keeps_its_bytes(harness: Harness, way: Way) -> None:
    root = nginx(harness, http2=way.origin_has_http2, config="add_header Content-Encoding gzip;")
    (root / "file.gz").write_bytes(stored := gzip.compress(pattern(SIZE)))
    way.same(harness, f"get /file.gz | {HASH}; get /file.gz --compressed | {HASH}",
             [hashlib.sha256(stored).hexdigest()[:16], digest(SIZE)])


@every_way
def test_streamed_bodies(harness: Harness, way: Way) -> None:
    node(harness, http2=way.origin_has_http2)
    p = way.protocol
    way.same(harness, f"""
        get /stream/{SIZE} | {HASH}
        get /sink -T - <body
        get /sink -X POST -T body -H 'Expect: 100-continue' -D head; grep ^HTTP head | cut -d' ' -f2
        get /hints -D head; grep ^HTTP head | cut -d' ' -f2
        get /trailers -D head; tail -n1 head
        show /status/204""",
             [digest(SIZE), BODY, BODY, "100", "200", "hinted", "103", "200", "body", "x-sum: none",
              f"204 {way.version} 0"],
             [f"1 GET /hints {p} token", f"1 GET /status/204 {p} token", f"1 GET /stream/{SIZE} {p} token",
              f"1 GET /trailers {p} token", f"1 POST /sink {p} token {BODY}", f"1 PUT /sink {p} token {BODY}"])


@every_way
def test_fields_keep_their_spelling_and_order(harness: Harness, way: Way) -> None:
    node(harness, http2=way.origin_has_http2)
    response = ["X-Mixed-Case: a  b", "Set-Cookie: a=1", "Set-Cookie: b=2", "X-Empty:", "Server: origin"]
    request = ["User-Agent: test", "Accept: */*", "X-b: 1", "X-A: 2", "X-b: 3", "X-Empty:", f"X-Long: {'x' * 8000}"]
    if way.version == "2":
        lines = ["HTTP/2 200", *map(str.lower, [*response, "", *request])]
    else:
        lines = ["HTTP/1.1 200 OK", *response, "Connection: keep-alive", "", f"Host: {SITE}", *request]
    # The gate writes the framing itself, and so in a place of its own.
    way.same(harness, f"get /fields -i -A test -H 'X-b: 1' -H 'X-A: 2' -H 'X-b: 3' -H 'X-Empty;' -H '{request[-1]}'"
             " | grep -v ^Transfer-Encoding", lines)


@every_way
def test_one_connection_is_one_connection_to_the_origin(harness: Harness, way: Way) -> None:
    node(harness, http2=way.origin_has_http2)
    way.same(harness, "get /count /count /count; get /count", ["1", "2", "3", "1"])


@every_way
def test_a_response_that_is_cut_does_not_look_whole(harness: Harness, way: Way) -> None:
    node(harness, http2=way.origin_has_http2)
    way.same(harness, "show -N /cut/2 | { read -r line; echo $line; get /release; cat; }",
             ["data: first", "released", "", "200 2 92" if way.version == "2" else "200 1.1 18"])


@every_way
def test_requests_are_answered_beside_an_event_stream(harness: Harness, way: Way) -> None:
    """With -Z, curl shares a connection if that speaks HTTP/2. Without TLS it would wait to find that out."""
    node(harness, http2=way.origin_has_http2)
    flags = "-Z --parallel-max 2" + " --parallel-immediate" * (way.scheme == "http")
    way.same(harness, f"get {flags} /events -o events /bytes/10 -o got /release; grep . events",
             ["released", "data: first", "data: last"])


@every_way
def test_a_refusal_during_an_upload_always_arrives(harness: Harness, way: Way) -> None:
    nginx(harness, http2=way.origin_has_http2, config="client_max_body_size 100k; dav_methods PUT;")
    way.same(harness, "for _ in {1..100}; do show /put -T body -H Expect: -o got; done | sort | uniq -c",
             [f"100 413 {way.version} 0"], [f"100 PUT /put {way.protocol} 413 token"])


@both_versions
def test_over_the_delay_line(harness: Harness, way: Way) -> None:
    lay_delay_line(harness.world.hosts, harness.world.spawn)
    root = nginx(harness, FAR, config="""
        dav_methods PUT; client_body_buffer_size 8m; location /small { client_max_body_size 100k; }""")
    (root / "file").write_bytes(pattern(SIZE))
    way.same(harness, f"""
        get /file -o got -w '%{{time_starttransfer}}' | awk '{{ print ($1 >= {3 * ROUND_TRIP_MS / 1000}) }}'
        <got {HASH}
        show /put -T body; <{root}/put {HASH}; rm {root}/put
        for _ in {{1..5}}; do show /small -T body -H Expect: -o got; done | uniq -c""",
             ["1", digest(SIZE), f"201 {way.version} 0", digest(SIZE), f"5 413 {way.version} 0"])


@pytest.mark.parametrize("flag, protocol", [
    ("--http1.0", "HTTP/1.0"), ("--no-alpn", "HTTP/1.1"), ("--tls-max 1.2", "HTTP/2.0")])
def test_older_clients(harness: Harness, flag: str, protocol: str) -> None:
    node(harness, http2=protocol == "HTTP/2.0")
    Way(flag, "").same(harness, f"get /stream/{SIZE} | {HASH}; get /sink -T body", [digest(SIZE), BODY],
                       [f"1 GET /stream/{SIZE} {protocol} token", f"1 PUT /sink {protocol} token {BODY}"])


@both_versions
def test_cookies_and_codings_pass_where_there_is_no_secret(harness: Harness, way: Way) -> None:
    """A secret's host gets no cookie, which could be someone's login, and no coding that the gate cannot search."""
    node(harness)
    way.same(harness, "get /fields -b 'a=1; b=2' -H 'Accept-Encoding: br, zstd' | grep -iE '^(cookie|accept-enc)'",
             ["*ookie: a=1; b=2", "*ncoding: br, zstd"], routes=(SPLICED, REQUESTS))


@both_versions
@pytest.mark.parametrize("config", ["ssl_ecdh_curve secp384r1:prime256v1;", "ssl_protocols TLSv1.2;"],
                         ids=["another key share", "tls 1.2"])
def test_an_origin_whose_handshake_takes_two_round_trips(harness: Harness, way: Way, config: str) -> None:
    lay_delay_line(harness.world.hosts, harness.world.spawn)
    nginx(harness, FAR, config=config)
    way.same(harness, "get /", [f"hello from {SITE}"], [f"1 GET / {way.protocol} 200 token"])
