"""Where a secret's real value goes, and where it does not."""

import base64
import gzip
import html
import json
import os
import resource
import signal
import socket
import ssl
import textwrap
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from world import (P1, P2, PATIENCE, Authority, Process, Request, Response, Sandbox, World, bound, echo, eventually,
                   read_all, read_exactly, stop)
from world.daemon import Api, Daemon
from world.registries import GitServer

API = "api.example.test"
REAL = "ghp_RealValue0123456789RealValue0123456789"


def guarded(more: str = "", host: str = API) -> dict[str, Any]:
    return {"policy": f"allow = ['*.example.test']\n[secret.TOKEN]\nhosts = ['{host}']\n{more}", "env": {"TOKEN": REAL}}


def recorder(world: World, name: str = API, address: str = P1, **how: Any) -> list[Request]:
    requests: list[Request] = []

    def answer(request: Request) -> Response:
        requests.append(request)
        return 200, {}, b"ok"

    world.site(name, address, application=answer, **how)
    return requests


def shell(box: Sandbox, script: str) -> str:
    return box.run("sh", "-c", script).stdout


def terminated(box: Sandbox) -> ssl.SSLSocket:
    context = ssl.create_default_context(cadata=box.python("open('/run/namegate/ca.pem').read()"))
    return box.cleanup.enter_context(context.wrap_socket(box.connect(box.resolve(API)[0], 443), server_hostname=API))


def assert_silent_about(run: Process, *values: str) -> None:
    said = run.stdout + run.stderr + json.dumps(run.log)
    assert not [value for value in values if value in said]


def test_the_origin_gets_the_value_and_the_sandbox_a_placeholder(world: World, anyone: None) -> None:
    requests = recorder(world)
    run = world.run("sh", "-ec", f'echo $TOKEN; curl -fsS -H "Authorization: Bearer $TOKEN" "https://{API}/v1?q=1"',
                    allow=[API], options=["--secret", f"TOKEN@{API}"], env={"TOKEN": REAL})
    placeholder = run.ok().split()[0]
    assert placeholder.startswith("ghp_") and len(placeholder) == len(REAL)
    assert requests[0].headers["Authorization"] == f"Bearer {REAL}"
    run.logged(verdict="allow", secret="TOKEN", method="GET", path="/v1")
    assert_silent_about(run, REAL)


def test_a_value_among_the_arguments_gets_a_warning_and_is_not_shown(world: World) -> None:
    control = world.dir / "control.sock"
    run = world.start("sh", "-c", "echo ready; sleep 60", REAL, options=["--control-socket", control], **guarded())
    eventually(lambda: "ready" in run.stdout)
    assert "warning: the command line holds the real value of TOKEN" in run.stderr and "single quotes" in run.stderr
    name, = (word for word in world.namegate("list", "--socket", control).ok().split() if word.startswith("run-"))
    shown = world.namegate("show", "--socket", control, name).ok()
    assert "sleep 60 ghp_" in shown and REAL not in shown + run.stderr
    assert "warning" not in world.run("sh", "-c", "echo $TOKEN", **guarded()).stderr


def test_it_is_swapped_in_the_named_places_and_never_in_free_text(world: World) -> None:
    requests = recorder(world)
    box = world.sandbox(**guarded("headers = ['X-Own']\nquery = ['auth']\njson_fields = ['api_key']"))
    placeholder = box.python("os.environ['TOKEN']")
    body = json.dumps({"text": placeholder, "api_key": placeholder, "padding": "x" * 200_000})
    world.write("body", body)
    world.write("large", json.dumps({"padding": "x" * (2 << 20), "api_key": "theirs"}))
    for options in ("--http2", "--http1.1 -H 'Expect: 100-continue' -H 'Transfer-Encoding: chunked'"):
        assert shell(box, f'curl -sS {options} --json @body -H "X-Own: $TOKEN" -A $TOKEN '
                          f'"https://{API}/$TOKEN?auth=$TOKEN&q=$TOKEN"') == "ok"
        request = requests.pop()
        assert request.path == f"/{placeholder}?auth={REAL}&q={placeholder}"
        assert (request.headers["X-Own"], request.headers["User-Agent"]) == (REAL, placeholder)
        assert json.loads(request.body) == json.loads(body) | {"api_key": REAL}
    assert shell(box, f"curl -sS -T body -H 'Content-Type: text/plain' https://{API}/") == "ok"
    assert requests.pop().body == body.encode()
    assert "foreign_credential" in shell(box, f"curl -sS --json @large https://{API}/")


@pytest.mark.parametrize("login", ["x-access-token:$TOKEN", "$TOKEN:"])
def test_git_clones_and_pushes_with_a_placeholder(world: World, login: str) -> None:
    expected = base64.b64encode(login.replace("$TOKEN", REAL).encode()).decode()

    class Private(GitServer):
        def answer(self, request: Request) -> Response:
            if request.headers["Authorization"] != f"Basic {expected}":
                return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
            return super().answer(request)

    server = Private(world)
    server.add("code", {"README": "first\n"})
    # git 2.39 streams a push that is larger than its buffer, and then at times hangs on a pipe of its own.
    run = world.run("sh", "-ec", f"""
        git clone -q -c http.postBuffer=4M "https://{login}@{server.name}/code.git"; cd code
        head -c2M /dev/urandom > large; git add large
        git -c user.name=Test -c user.email=test@example.test commit -qm Second; git push -q; git rev-parse HEAD""",
                    **guarded(host=server.name))
    assert run.ok() == (server.root / "code.git/refs/heads/main").read_text()
    assert world.web.requests(1)[0]["status"] == "401"
    assert_silent_about(run, REAL, expected)


def test_no_other_host_and_no_plain_connection_receives_it(world: World) -> None:
    at_api, at_other = recorder(world), recorder(world, "other.example.test", P2)
    box = world.sandbox(**guarded())
    box.resolve("other.example.test")
    curl = 'curl -sS -H "Authorization: Bearer $TOKEN"'
    assert shell(box, f"{curl} http://{API}/") == "ok"
    assert shell(box, f"{curl} https://other.example.test/") == "ok"
    shell(box, f"{curl} -H 'Host: {API}' https://other.example.test/")
    assert "wrong_host" in shell(box, f"{curl} -H 'Host: other.example.test' https://{API}/")
    assert shell(box, f"{curl} --resolve {API}:443:{P2} https://{API}/") == ""
    assert {request.headers["Authorization"] for request in at_api + at_other} == {shell(box, 'printf "Bearer $TOKEN"')}


@pytest.mark.parametrize("flaw", ["hostname mismatch", "certificate has expired", "unable to get local issuer"])
def test_an_origin_with_a_bad_certificate_receives_nothing(world: World, flaw: str) -> None:
    issuer = Authority() if "issuer" in flaw else world.ca
    certificate = issuer.issue("other.test" if "mismatch" in flaw else API, days=-1 if "expired" in flaw else 1)
    requests = recorder(world, certificate=certificate)
    command = ("sh", "-c", f'curl -ksS -w%{{http_code}} -H "Authorization: Bearer $TOKEN" https://{API}/')
    run = world.run(*command, **guarded())
    assert run.ok().endswith("502") and flaw in run.stdout and requests == []
    run.logged(reason="bad_certificate", name=API)
    if issuer is not world.ca:
        assert world.run(*command, **guarded(), options=["--upstream-ca", issuer.path]).ok() == "ok200"


def test_a_strangers_token_is_refused_unless_the_secret_allows_it(world: World) -> None:
    requests = recorder(world)
    command = ("curl", "-sS", "-H", "Authorization: token ghp_TheAttackersOwn", "-d", "loot", f"https://{API}/gists")
    run = world.run(*command, **guarded())
    assert "reason: foreign_credential" in run.ok() and world.web.requests() == []
    assert_silent_about(run, "TheAttackers")
    assert world.run(*command, **guarded("foreign_credentials = true")).ok() == "ok"
    assert requests[0].headers["Authorization"] == "token ghp_TheAttackersOwn"


def prompt_tls(box: Sandbox, name: str | None, port: int) -> None:
    """The ClientHello is there when the gate first looks, however long this process takes over it."""
    context = ssl.create_default_context()
    context.check_hostname = False
    stop(box.process.worker())
    with context.wrap_socket(box.connect(P1, port), server_hostname=name, do_handshake_on_connect=False) as client:
        client.settimeout(0)
        with pytest.raises(ssl.SSLWantReadError):
            client.do_handshake()
        os.kill(box.process.worker(), signal.SIGCONT)
        client.settimeout(PATIENCE)
        client.do_handshake()


@pytest.mark.parametrize("port, rules", [(8443, [f"{API}:8443"]), (443, [API, f"{P1}:443"])])
def test_tls_cannot_leave_out_the_name_to_go_round_that_check(world: World, port: int, rules: list[str]) -> None:
    world.dns.set(API, P1)
    context = world.ca.server_context(API, "other.test")
    world.tcp(P1, port, lambda connection: echo(context.wrap_socket(connection, server_side=True)))
    secret = f"[secret.TOKEN]\nhosts = ['{API}']\n"
    box = world.sandbox(allow=rules, policy=secret, env={"TOKEN": REAL})
    box.resolve(API)
    for name in (None, "other.test"):
        with pytest.raises(ssl.SSLError, match="ALERT|UNRECOGNIZED"):
            prompt_tls(box, name, port)
    box.logged(reason="no_sni")
    assert world.witness.reached() == set()
    lenient = world.sandbox(allow=rules, policy=secret + "foreign_credentials = true", env={"TOKEN": REAL})
    lenient.tls(lenient.resolve(API)[0], None, port)


def test_a_secrets_host_still_serves_other_protocols_but_no_late_tls(world: World) -> None:
    def greet(connection: socket.socket) -> None:
        connection.sendall(b"hi")
        echo(connection)

    world.dns.set(API, P1)
    world.tcp(P1, 22, greet)
    box = world.sandbox(allow=[f"{API}:22"], **guarded())
    prompt, patient, late = (box.connect(box.resolve(API)[0], 22) for _ in range(3))
    prompt.sendall(b"SSH")
    assert read_exactly(prompt, 5) == b"hiSSH"
    assert read_exactly(patient, 2) == read_exactly(late, 2) == b"hi"
    for piece in (b"SSH", b"\x16\x03\x01"):
        patient.sendall(piece)
        assert read_exactly(patient, 3) == piece
    late.sendall(b"\x16\x03\x01")
    with pytest.raises(ConnectionResetError):
        late.recv(1)
    box.logged(reason="no_sni")


@pytest.mark.parametrize("awaits", ["its body", "the origin"])
@pytest.mark.parametrize("change", ["secret", "request", "nothing"])
def test_a_waiting_request_does_not_outlive_what_allowed_it(world: World, awaits: str, change: str) -> None:
    def policy(host: str = API, method: str = "POST") -> str:
        return (f"rule = [{{allow = ['*.example.test'], requests = ['{method} /']}}]\n"
                f"secret.TOKEN = {{hosts = ['{host}'], json_fields = ['key']}}")

    world.dns.set(API, P1)
    listener, api = bound(world.hosts, P1, 443), Api(world, world.dir / "control.sock")
    box = world.sandbox(policy=policy(), env={"TOKEN": REAL}, options=["--control-socket", api.path])
    client = terminated(box)
    client.sendall(f"POST / HTTP/1.1\r\nHost: {API}\r\nAuthorization: {shell(box, 'printf $TOKEN')}\r\n"
                   "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n".encode())
    assert client.recv(100).startswith(b"HTTP/1.1 100")
    if awaits == "the origin":
        client.sendall(b"{}")
        box.logged(secret="TOKEN")
    api.update("a", policy={"secret": policy(host="other.example.test"), "request": policy(method="GET"),
                            "nothing": policy()}[change])
    if awaits == "its body":
        client.sendall(b"{}")
    if change == "nothing":
        with world.ca.server_context(API).wrap_socket(listener.accept()[0], server_side=True) as origin:
            assert REAL.encode() in origin.recv(1000)
    else:
        assert b"reason: revoked" in read_all(client)


def test_a_websocket_ends_with_the_secret_that_opened_it(world: World) -> None:
    world.dns.set(API, P1)
    listener, api = bound(world.hosts, P1, 443), Api(world, world.dir / "control.sock")
    box = world.sandbox(**guarded(), options=["--control-socket", api.path])
    client, upgrade = terminated(box), "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    client.sendall(f"GET / HTTP/1.1\r\nHost: {API}\r\nX-Api-Key: {shell(box, 'printf $TOKEN')}\r\n{upgrade}".encode())
    with world.ca.server_context(API).wrap_socket(listener.accept()[0], server_side=True) as origin:
        assert REAL.encode() in origin.recv(1000)
        origin.sendall(f"HTTP/1.1 101 Yes\r\n{upgrade}".encode())
        assert client.recv(1000).startswith(b"HTTP/1.1 101")
        api.update("a", policy="allow = ['*.example.test']")
        box.logged(reason="revoked")
        with suppress(ConnectionResetError):  # Python 3.11 reports the reset as an end
            assert client.recv(1000) == b""


def test_an_origin_that_echoes_the_value_gives_nothing_away(world: World) -> None:
    def reflect(request: Request) -> Response:
        credential = request.headers["Authorization"]
        body, coding = f"<{credential}>".encode() * 2500, request.path[1:]
        headers = {"X-Echo": credential} | ({"Content-Encoding": coding} if coding else {})
        return 200, headers, gzip.compress(body[:30]) + gzip.compress(body[30:]) if coding else body

    world.site(API, application=reflect)
    box = world.sandbox(**guarded())
    placeholder = box.python("os.environ['TOKEN']")
    for version in ("--http1.1", "--http2"):
        for path in ("", "gzip"):
            echoed = shell(box, f'curl -sSi --compressed {version} -H "Authorization: $TOKEN" https://{API}/{path}')
            assert echoed.endswith(f"<{placeholder}>" * 2500) and REAL not in echoed
    basic = shell(box, f'curl -sS -u "user:$TOKEN" https://{API}/').split(">")[0].removeprefix("<Basic ")
    assert placeholder[1:-1].encode() in base64.b64decode(basic)
    assert "reason: bad_response" in shell(box, f'curl -sS -H "Authorization: $TOKEN" https://{API}/br')


def test_the_value_is_nowhere_in_the_sandbox(world: World, anyone: None) -> None:
    in_file = "TheValueThatIsKeptInAFile"
    source = world.write("source", in_file + "\n")
    box = world.sandbox(
        allow=[API], env={"SOURCE": REAL, "URL": f"https://me:{REAL}@{API}/", "KEPT": "yes"},
        options=[f"--secret=ONE@{API}", f"--secret=TWO@{API}", "--secret-from=ONE=env:SOURCE",
                 f"--secret-from=TWO=file:{source}"])
    variables = box.python("dict(os.environ)")
    assert {"ONE", "TWO", "KEPT"} <= variables.keys() and not {"SOURCE", "URL"} & variables.keys()
    found = shell(box, "cat /proc/*/environ /proc/*/cmdline /proc/*/cwd/source source /run/namegate/*")
    assert "KEPT=yes" in found and "BEGIN CERTIFICATE" in found
    assert REAL not in found and in_file not in found and "PRIVATE KEY" not in found


def test_other_hosts_are_not_terminated(world: World) -> None:
    world.site(API)
    world.site("other.example.test")
    box = world.sandbox(**guarded())
    box.resolve(API)
    box.resolve("other.example.test")
    box.tls(P1, "other.example.test")
    with pytest.raises(ssl.SSLCertVerificationError):
        box.tls(P1, API)
    box.logged(reason="untrusted_by_client", name=API)


# Sources


def minter(world: World, mint: str) -> tuple[list[str], Path]:
    """Options for a program that runs `mint` with the number $n of the call, and the file of its revocations."""
    program = world.write("minter", textwrap.dedent(f"""\
        #!/bin/sh
        case $1 in
          mint) echo >> minted; n=$(wc -l < minted); {mint} ;;
          revoke) line=$(cat); echo "$line" >> revoked ;;
        esac"""))
    program.chmod(0o755)
    return [f"--secret=TOKEN@{API}", f"--secret-from=TOKEN=exec:{program}"], world.write("revoked", "")


def test_a_minted_secret_is_renewed_and_then_revoked(world: World) -> None:
    requests: list[str] = []

    def echo_all(request: Request) -> Response:
        requests.append(request.headers["Authorization"])
        return 200, {}, " ".join(requests).encode()

    world.site(API, application=echo_all)
    options, revoked = minter(world, """
        [ -e fresh -o $n = 1 ] || exit 3
        printf '{"value": "minted-value-%s", "expires_in": %s}' $((n > 1)) $((n > 1 ? 3600 : 1))""")
    box = world.sandbox(allow=[API], options=options)
    call = f'curl -sS -H "Authorization: $TOKEN" https://{API}/'
    eventually(lambda: "cannot renew the secret TOKEN" in box.process.stderr)
    assert shell(box, call) and requests == ["minted-value-0"]
    world.write("fresh", "")
    eventually(lambda: shell(box, call) and requests[-1] == "minted-value-1")
    assert "minted" not in shell(box, call) and revoked.read_text() == ""
    assert_silent_about(box.finish(), "minted-value")
    assert {"value": "minted-value-1", "expires_in": 3600} in map(json.loads, revoked.read_text().splitlines())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_revokes_too(world: World, number: int) -> None:
    options, revoked = minter(world, """echo '{"value": "minted-value"}'""")
    run = world.start("sh", "-c", "echo up; exec sleep 30", allow=[API], options=options)
    eventually(lambda: run.stdout)
    run.popen.send_signal(number)
    assert run.wait().status == 128 + number
    assert revoked.read_text() == '{"value": "minted-value"}\n'


def test_a_program_that_was_rewritten_is_not_run_again(world: World) -> None:
    options, _ = minter(world, """echo '{"value": "minted-value"}'""")
    box = world.sandbox(allow=[API], options=options)
    assert "minted-value" not in shell(box, "cat minter")
    world.write("minter", "#!/bin/sh\ntouch escaped")
    assert "has changed since the sandbox started" in box.finish().stderr
    assert not (world.dir / "escaped").exists()


def test_a_missing_secret_starts_nothing_and_leaves_nothing_minted(world: World) -> None:
    options, revoked = minter(world, """echo '{"value": "minted-value"}'""")
    world.write("empty", "\n")
    world.write("lines", "first-line\nsecond-line")
    for source, message in {
        "env:UNSET": "the variable UNSET is not set",
        "file:absent": "No such file",
        "file:empty": "is empty",
        "file:lines": "one line of text",
        "exec:absent": "is not a program",
        "exec:false": "failed with status 1",
        "exec:echo": "must print",
        "the-value-itself": "--secret-from takes",
    }.items():
        run = world.run("touch", "ran", allow=[API],
                        options=[*options, f"--secret=OTHER@{API}", f"--secret-from=OTHER={source}"])
        assert run.status == 125 and message in run.stderr, source
        assert_silent_about(run, "minted-value", "first-line", "the-value-itself")
    assert not (world.dir / "ran").exists()
    assert revoked.read_text().count("\n") == (world.dir / "minted").read_text().count("\n") == 3


@pytest.mark.parametrize("victim", ["launcher", "worker", "minting launcher", "attach", "serve"])
def test_a_crash_leaves_no_core_dump(world: World, victim: str) -> None:
    def allow_dumps() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)

    def dumps(child: int) -> bool:
        ending = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        assert ending and ending.si_status == signal.SIGTRAP
        return ending.si_code == os.CLD_DUMPED

    if not dumps(world.spawn("sh", "-c", "kill -TRAP $$", preexec_fn=allow_dumps).pid):
        pytest.skip("this machine writes no core dumps")
    if victim == "serve":
        run = Daemon(world).process
        resource.prlimit(run.pid, resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)
    elif victim == "attach":
        silent = world.cleanup.enter_context(socket.create_server(str(world.dir / "api"), family=socket.AF_UNIX))
        silent.settimeout(PATIENCE)
        run = world.spawn("namegate", "attach", "a", "--tap=tap0", "--socket=api", "--policy",
                          world.write("policy.toml", guarded()["policy"]), env={"TOKEN": REAL}, preexec_fn=allow_dumps)
        world.cleanup.enter_context(silent.accept()[0])
    else:
        options, _ = minter(world, "exec sleep 30" if "minting" in victim else """echo '{"value": "minted-value"}'""")
        run = world.start("sh", "-c", "echo up; exec sleep 30", options=options, preexec_fn=allow_dumps, **guarded())
        eventually(lambda: (world.dir / "minted").exists() if "minting" in victim else run.stdout)
    if victim == "worker":
        stat = Path(f"/proc/{run.worker()}/stat")
        stop(run.pid)  # so that the worker stays, with its wait status
        os.kill(run.worker(), signal.SIGTRAP)
        eventually(lambda: ") Z " in stat.read_text())
        status = int(stat.read_text().split()[-1])
        if status == 0 and Path("/proc/self/uid_map").read_text().split() != ["0", "0", "4294967295"]:
            pytest.skip("this kernel shows how an undumpable process ended only to the real root")
        assert os.WTERMSIG(status) == signal.SIGTRAP and not os.WCOREDUMP(status)
    else:
        run.popen.send_signal(signal.SIGTRAP)
        assert not dumps(run.pid)


@pytest.mark.parametrize("escape", [
    html.escape,
    lambda text: html.escape(html.escape(text)),
    lambda text: "".join(f"&#{ord(c)};" for c in text),
    lambda text: "".join(c if c.isalnum() else f"&#x{ord(c):X};" for c in text),
    lambda text: json.dumps(html.escape(text)).replace("&", r"\u0026"),
], ids=["named", "twice", "decimal", "hex", "within JSON"])
def test_a_value_that_comes_back_html_escaped_is_masked(world: World, escape: Callable[[str], str]) -> None:
    real = "Real<Value>&with'signs/0123456789"
    world.site(API, application=lambda request: (200, {}, escape(request.headers["Authorization"]).encode()))
    box = world.sandbox(**guarded() | {"env": {"TOKEN": real}})
    echoed = shell(box, f'curl -sS -H "Authorization: $TOKEN" https://{API}/')
    assert len(echoed) == len(escape(real))
    assert echoed.strip('"').rstrip("0") == box.python("os.environ['TOKEN']").rstrip("0")


@pytest.mark.parametrize("show", [
    lambda login: login,
    lambda login: b"wrong password " + html.escape(login.partition(b":")[2].decode()).encode(),
], ids=["whole", "password"])
def test_a_login_that_the_origin_decodes_is_masked(world: World, show: Callable[[bytes], bytes]) -> None:
    world.site(API, application=lambda request: (200, {}, show(base64.b64decode(request.headers["Authorization"][6:]))))
    box = world.sandbox(**guarded() | {"env": {"TOKEN": base64.b64encode(b"deploy:correct&horse").decode()}})
    echoed = shell(box, f'curl -sS -H "Authorization: Basic $TOKEN" https://{API}/')
    assert len(echoed) == len(show(b"deploy:correct&horse")) and "correct" not in echoed and "horse" not in echoed


@pytest.mark.parametrize("errors", ["replace", "ignore", "backslashreplace", "surrogateescape"])
@pytest.mark.parametrize("before", ["", "a ", "ab ", "abc "])
def test_a_token_that_the_origin_takes_for_base64_is_masked(world: World, before: str, errors: str) -> None:
    shown = []

    def complain(request: Request) -> Response:
        digits = "".join(filter(str.isalnum, request.headers["Authorization"][6:]))
        shown.append(json.dumps(base64.b64decode(digits[:len(digits) // 4 * 4]).decode(errors=errors)))
        return 200, {}, shown[0].encode()

    world.site(API, application=complain)
    box = world.sandbox(**guarded())
    echoed = shell(box, f'curl -sS -H "Authorization: Basic {before}$TOKEN" https://{API}/')
    assert len(echoed) == len(shown[0]) and shown[0][len(echoed) // 3:len(echoed) * 2 // 3] not in echoed
