"""A secret's host serves what it would with no gate: its compressed files, its tokens and cookies, its forms."""

import base64
import gzip
import json
import random
import zlib
from typing import Any
from urllib.parse import parse_qs

import pytest

from test_secrets import API, REAL, assert_silent_about, guarded, minter, recorder, shell, terminated
from world import P1, P2, Request, Response, World, bound, eventually, read_all
from world.daemon import Api, Daemon

CURL = 'curl -sS -H "Authorization: Bearer $TOKEN"'
NOISE = random.Random(1).randbytes(1_100_000)  # too much to be searched before the head is sent


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_stored_gz_arrives_as_stored_unless_it_holds_the_secret(world: World, version: str) -> None:
    root = world.site(API, http2=version == "--http2", config="""
        add_header Content-Encoding gzip; location /br { add_header Content-Encoding br; }""")
    stored = gzip.compress(NOISE) + gzip.compress(b"a second member")
    short = gzip.compress(NOISE[:999])
    for name, content in {"clean": stored, "short": short, "br": b"any",
                          "small": gzip.compress(f"<{REAL}>".encode()),
                          "large": gzip.compress(NOISE + REAL.encode())}.items():
        (root / name).write_bytes(content)
    box = world.sandbox(**guarded())

    def fetch(name: str, options: str = "") -> tuple[str, bytes]:
        written = "'%{exitcode} %{http_code} %header{content-length} %header{content-encoding}'"
        outcome = shell(box, f"{CURL} {version} {options} -o got -w {written} https://{API}/{name}")
        return outcome, (world.dir / "got").read_bytes()

    assert fetch("clean") == (f"0 200 {len(stored)} gzip", stored)
    assert fetch("clean", "-I")[0] == f"0 200 {len(stored)} gzip"
    assert fetch("clean", "-r 100-199") == ("0 206 100 gzip", stored[100:200])
    (world.dir / "got").write_bytes(stored[:700_000])
    assert fetch("clean", "-C -") == (f"0 206 {len(stored) - 700_000} gzip", stored)

    assert fetch("short", "-r 5-9") == ("0 206 5 gzip", short[5:10])
    for name in ("short", "clean"):
        assert fetch(name, "--compressed -r 2000000-")[0].startswith("0 416 0")
    for options in ("", "-r 0-0", "-r 0-", "-r 999-"):
        assert fetch("small", f"--compressed {options}") == ("0 200  gzip", shell(box, 'printf "<$TOKEN>"').encode())
    assert fetch("small", "-I")[0] == fetch("small", "-I -r 0-0")[0] == "0 200  gzip"
    for options in ("", "-r 1090000-"):
        (world.dir / "got").write_bytes(b"")
        outcome, got = fetch("large", options)
        assert not outcome.startswith("0 ") and REAL[4:12].encode() not in got
    assert fetch("br")[0].startswith("0 502")
    said = box.finish().stderr
    assert "holds a secret, too far in to be masked" in said and "Content-Encoding, br" in said
    assert "fetched from its start" in said and "its checksum will differ" in said


@pytest.mark.parametrize("then", ["more", "a cut"])
def test_a_slow_compressed_body_is_not_held_up_and_a_cut_one_never_looks_whole(world: World, then: str) -> None:
    world.dns.set(API, P1)
    listener, packer = bound(world.hosts, P1, 443), zlib.compressobj(wbits=31)
    first = packer.compress(b"first") + packer.flush(zlib.Z_SYNC_FLUSH)
    rest = packer.compress(b"rest") + packer.flush()
    run = world.start("curl", "-sN", "--compressed", f"https://{API}/", **guarded())
    with world.ca.server_context(API).wrap_socket(listener.accept()[0], server_side=True) as origin:
        origin.recv(1000)
        origin.sendall(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b"
                       % (len(first + rest), first))
        if then == "more":
            eventually(lambda: run.stdout == "first")
            origin.sendall(rest)
            assert run.ok() == "firstrest"
    assert (run.wait().status == 0) == (then == "more") and "Bad Gateway" not in run.stdout


def test_what_the_host_issues_for_the_secret_passes_and_a_strangers_token_does_not(world: World) -> None:
    def login(request: Request) -> Response:
        form = parse_qs(request.body.decode())
        ours = form.get("client_secret") == [REAL] and form.get("refresh_token", ["refresh-0"]) == ["refresh-0"]
        token = {"access_token": "our-token" if ours else "their-token", "refresh_token": "refresh-0"}
        cookie = {"Set-Cookie": f"id={'our' if ours else 'their'}-session; Path=/"} if form else {}
        return 200, {"Content-Encoding": "gzip"} | cookie, gzip.compress(json.dumps(token).encode())

    def policy(*hosts: str) -> str:
        return f"allow = ['*.example.test']\nsecret.TOKEN = {{hosts = {list(hosts)}, form_fields = ['client_secret']}}"

    world.site("login.example.test", P2, application=login)
    requests, api = recorder(world), Api(world, world.dir / "control.sock")
    how: dict[str, Any] = {"policy": policy(API, "login.example.test"), "env": {"TOKEN": REAL}}
    box = world.sandbox(**how, options=["--control-socket", api.path])
    ask = 'curl -sS --compressed -d "client_secret=$TOKEN" https://login.example.test'
    use = f"curl -sS https://{API}/ -b 'id=their-session; id=our-session' -H 'Authorization: Bearer %s'"
    assert "foreign_credential" in shell(box, use % "our-token")
    assert "our-token" in shell(box, f"{ask}/oauth/token -d grant_type=client_credentials")
    assert "their-token" in shell(box, f"{ask}/oauth/token -d grant_type=refresh_token -d refresh_token=theirs")
    assert "their-token" in shell(box, f"{CURL} --compressed https://login.example.test/them/raw/token")
    assert shell(box, use % "our-token") == "ok" and "foreign_credential" in shell(box, use % "their-token")
    assert [(each.headers["Authorization"], each.headers["Cookie"]) for each in requests] == [
        ("Bearer our-token", "id=our-session")]
    assert "foreign_credential" in world.run("sh", "-c", use % "our-token", **how).ok()  # in another sandbox
    api.update("a", policy=policy(API))
    assert "foreign_credential" in shell(box, use % "our-token")
    said = box.finish().stderr
    assert "refresh_token could be another's credential" in said and "a cookie was left out" in said


def test_forms_are_swapped_where_the_policy_says_and_hinted_at_elsewhere(world: World) -> None:
    requests = recorder(world)
    (world.dir / "file").write_bytes(NOISE)
    box = world.sandbox(**guarded("form_fields = ['token']"))
    assert shell(box, f"curl -sS -F token=$TOKEN -F file=@file https://{API}/upload") == "ok"
    assert f'name="token"\r\n\r\n{REAL}\r\n'.encode() in requests[0].body and NOISE in requests[0].body
    assert "ok" not in shell(box, f"curl -sS -F file=@file -F token=theirs https://{API}/upload").split()
    box.logged(reason="foreign_credential", detail="in the form field token")
    assert shell(box, f"curl -sS -d token=$TOKEN -d key=$TOKEN https://{API}/login") == "ok"
    assert [each.body for each in requests[1:]] == [shell(box, f'printf "token={REAL}&key=$TOKEN"').encode()]
    run = box.finish()
    assert 'add form_fields = ["key"] to [secret.TOKEN]' in run.stderr
    assert_silent_about(run, REAL)


def test_an_update_of_form_fields_ends_a_form_that_is_waiting(world: World) -> None:
    world.dns.set(API, P1)
    api = Api(world, world.dir / "control.sock")
    box = world.sandbox(**guarded("form_fields = ['token']"), options=["--control-socket", api.path])
    client = terminated(box)
    client.sendall(f"POST / HTTP/1.1\r\nHost: {API}\r\nContent-Type: application/x-www-form-urlencoded\r\n"
                   "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n".encode())
    assert client.recv(100).startswith(b"HTTP/1.1 100")
    api.update("a", policy=guarded("form_fields = ['other']")["policy"])
    assert b"reason: revoked" in read_all(client)


def jwt(**claims: object) -> str:
    parts = [json.dumps({"alg": "HS256", "typ": "JWT"}).encode(), json.dumps(claims).encode(), NOISE[:32]]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def claims_of(token: str) -> Any:
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def test_a_jwts_placeholder_has_its_expiry_unless_it_is_renewed(world: World) -> None:
    real = jwt(exp=2_000_000_000, email="me@example.test")
    echo = f" {real} {real[-43:]}"
    world.site(API, application=lambda request: (200, {}, f"{real in str(request.headers)}{echo}".encode()))
    script = ("sh", "-c", f"echo $TOKEN; {CURL} https://{API}/")
    placeholder, *echoed = world.run(*script, **guarded() | {"env": {"TOKEN": real}}).ok().split()
    assert claims_of(placeholder) == {"exp": 2_000_000_000} and placeholder[-43:] != real[-43:]
    assert echoed == ["True", placeholder, placeholder[-43:]]

    options, _ = minter(world, f"""echo '{{"value": "{real}", "expires_in": 60}}'""")
    placeholder, swapped, *_ = world.run(*script, allow=[API], options=options).ok().split()
    assert claims_of(placeholder)["exp"] > 2_030_000_000 and swapped == "True"


def test_a_daemon_gives_a_jwt_the_same_kind_of_placeholder(world: World) -> None:
    daemon, real = Daemon(world, workers=1), jwt(exp=2_000_000_000)
    minter(world, f"""echo '{{"value": "{real}", "expires_in": 60}}'""")
    daemon.attach("given", guarded()["policy"], secrets={"TOKEN": real})
    daemon.attach("minted", guarded()["policy"], secret_programs={"TOKEN": str(world.dir / "minter")})
    given, minted = (claims_of(daemon.show(name)["placeholders"]["TOKEN"])["exp"] for name in ("given", "minted"))
    assert given == 2_000_000_000 < minted
