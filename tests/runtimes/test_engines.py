"""`namegate container`, with a real dockerd and a real podman."""

import base64
import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pytest

from engines import IMAGE, KINDS, PROGRAMS, SLOW, Engine, Word
from guest import UNPACKED, Image
from pages import blocks
from proof import API, OTHER, PROBE, assert_gated, probe_image, serve_everything
from terminal import Terminal
from world import P1, P2, REPOSITORY, Authority, Process, Request, Response, World, eventually, read_all, serve_tcp
from world.registries import PipRegistry
from world.squid import Squid

VALUE = "ghp_theRealValueOfTheToken0123456789"
SECRET: list[Word] = ["--allow", API, "--secret", f"TOKEN@{API}"]
WITH_TOKEN = f'curl -fsS -H "Authorization: Bearer $TOKEN" https://{API}/'
WAIT = "echo ready; while :; do sleep 0.1; done"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

# For what does not depend on who runs the engine.
one_of_each = pytest.mark.parametrize("engine", ["docker-group", "podman-rootless"], indirect=True)


@pytest.fixture(params=KINDS)
def engine(request: pytest.FixtureRequest, world: World) -> Engine:
    return Engine(world, request.param)


@pytest.fixture
def probe(world: World, engine: Engine) -> None:
    engine.load(probe_image(world))


def logins(world: World) -> list[str]:
    """Serves API, and lists the Authorization of each request."""
    seen: list[str] = []

    def answer(request: Request) -> Response:
        seen.append(request.headers.get("Authorization", ""))
        return 200, {}, b"ok\n"

    world.site(API, application=answer)
    return seen


def ready(run: Process) -> Process:
    eventually(lambda: "ready" in run.stdout or run.status is not None, SLOW)
    assert run.status is None, run
    return run


def project(world: World) -> Path:
    folder = world.dir / "project"
    (folder / "out").mkdir(parents=True)
    for each in (folder, folder / "out"):
        each.chmod(0o777)
    return folder


def python_image(world: World) -> Image:
    library, = Path("/usr/lib").glob("python3.*")
    standard = [path for path in library.iterdir() if not path.name.startswith(("config-", "test", "lib2to3"))]
    return probe_image(world).add_programs("python3").add(*standard, Path("/usr/lib/python3/dist-packages/pip"))


def test_only_what_is_allowed_is_reached_and_nothing_stays(world: World, engine: Engine) -> None:
    serve_everything(world)
    engine.load(probe_image(world), "VOLUME /data")
    images = engine.call("images", "--all", "--quiet")
    run = engine.run(IMAGE, "sh", "-c", PROBE + "nslookup leak.example.test 127.0.0.11; hostname -i",
                     options=["--allow", API])
    assert_gated(world, run.ok())
    assert set(world.dns.asked()) == {API} and run.stdout.endswith("127.0.1.1\n")
    assert run.records(name=OTHER) and "summary: " in run.stderr
    assert engine.leftovers() == [] and engine.call("images", "--all", "--quiet") == images


def test_it_installs_through_a_preset_and_uses_a_secret_that_it_cannot_read(world: World, engine: Engine) -> None:
    PipRegistry(world, "pypi.org", "files.pythonhosted.org").add("plain", "print('installed')")
    seen = logins(world)
    engine.load(python_image(world))
    run = engine.run("-e", "TOKEN", "-w", "/opt", IMAGE, "sh", "-ec", f"""
        python3 -m pip install --quiet --disable-pip-version-check --no-compile --target . plain
        python3 -c 'import plain'
        {WITH_TOKEN}
        curl -s -o /dev/null -w '%{{http_code}}\\n' -d loot https://pypi.org/legacy/
        echo $TOKEN; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /run/namegate/*.pem /run/.containerenv || :""",
                     options=["--preset", "pypi", *SECRET], env={"TOKEN": VALUE})
    assert run.ok().startswith("installed\nok\n403\nghp_") and seen == [f"Bearer {VALUE}"]
    assert VALUE not in run.stdout + run.stderr and engine.leftovers() == []


@one_of_each
def test_a_lock_binds(world: World, engine: Engine) -> None:
    registry = PipRegistry(world, "pypi.org", "files.pythonhosted.org")
    registry.add("other")
    engine.load(probe_image(world))
    lock = world.write("requirements.txt", f"plain==1.0 --hash=sha256:{hashlib.sha256().hexdigest()}\n")
    status = "curl -s -o /dev/null -w %{http_code} https://pypi.org/simple/other/".split()
    assert engine.run(IMAGE, *status, options=["--preset", "pypi"]).ok() == "200"
    assert engine.run(IMAGE, *status, options=["--preset", "pypi", "--lock", lock]).ok() == "403"


@one_of_each
def test_no_variable_brings_a_secret_or_a_proxy_in(world: World, engine: Engine) -> None:
    proxy = "http://user:proxy-password@proxy.example.test:3128"
    engine.load(probe_image(world), f"ENV BAKED={VALUE}", "ENV OWN=image", "ENV CHANGED=image")
    world.write("engine/.docker/config.json", json.dumps({"proxies": {"default": {"httpsProxy": proxy}}}))
    file = world.write("a.env", f"\ufeff# a comment\r\n  FILED=a b \r\nPASSED\nSOURCE\nHELD=x{VALUE}\nLATER=file\n")
    own = {"SOURCE": VALUE, "COPY": VALUE, "PASSED": "1", "LINES": "a\nb", "UNNAMED": "1", "https_proxy": proxy}
    run = engine.start("--name=box", "--env-file", file, "-eSOURCE", "-e", "COPY", "-e", f"TOKEN={VALUE}",
                       "--env=LINES", "-e", "LATER=flag", "-e", "CHANGED=c\nd", "-e", "HOME=/opt", IMAGE, "sh", "-c",
                       f"cat /proc/1/environ; {WAIT}", options=[*SECRET, "--secret-from", "TOKEN=env:SOURCE"], env=own)
    inside = dict(entry.split("=", 1) for entry in ready(run).stdout.split("\0")[:-1])
    assert {"FILED": "a b ", "PASSED": "1", "LINES": "a\nb", "LATER": "flag", "OWN": "image", "CHANGED": "c\nd",
            "HOME": "/opt"}.items() <= inside.items()
    assert not {"SOURCE", "COPY", "HELD", "BAKED", "UNNAMED"} & set(inside) and inside["TOKEN"].startswith("ghp_")
    assert VALUE not in run.stdout and "proxy" not in run.stdout.lower()
    assert "proxy-password" not in engine.call("container", "inspect", *engine.call("ps", "--quiet").split())


@one_of_each
def test_variables_are_as_with_the_engine_alone(world: World, engine: Engine) -> None:
    engine.load(probe_image(world), "ENV GONE=image", "ENV FILED=image", "ENV no_proxy=image")
    script = [IMAGE, "sh", "-c", "echo ${GONE-unset} $FILED $no_proxy $ftp_proxy ${#LONG}"]
    options: list[Word] = ["-eGONE", "--env-file", world.write("a.env", "FILED\n"), "-eftp_proxy=flag",
                           "-eLONG=" + "x" * 70_000]
    alone = engine.call("run", "--rm", "--network=none", *options, *script)
    assert alone.endswith(" image image flag 70000\n")
    injected = {"noProxy": "config", "ftpProxy": "config"}
    world.write("engine/.docker/config.json", json.dumps({"proxies": {"default": injected}}))
    assert engine.run(*options, *script).ok() == alone
    run = engine.run("--env-file", world.write("b.env", "LONG=" + "x" * 140_000), *script)
    assert run.status == 125 and "LONG is longer than Linux allows" in run.stderr


@one_of_each
def test_a_mounted_env_file_shows_no_secret_and_no_proxy(world: World, engine: Engine, probe: None) -> None:
    url = Squid(world).url()
    folder = project(world)
    encoded = base64.b64encode(VALUE.encode()).decode()
    text = f"# was {VALUE}\nTOKEN={VALUE}\r\nCODED={encoded}\nhttps_proxy={url}\n# {url}/?a=b\nWAY={url}\nA=b"
    file = world.write("project/.env", text)
    plain = world.write("project/plain.env", "B=c\n")
    plain.chmod(0o666)
    (world.dir / "link").symlink_to(file)
    how: dict[str, Any] = {"env": {"TOKEN": VALUE, "https_proxy": url}}
    for mount, more in ((f"-v{folder}:/src", []), (f"-v{file}:/src/.env", []),
                        (f"-v{folder}:/src", ["--read-only", str(file)])):
        run = engine.run("--env-file=link", "--env-file", plain, mount, IMAGE, "sh", "-c",
                         "echo $TOKEN; echo >>/src/plain.env; tr -d '\\r' </src/.env",
                         options=[*SECRET, "--upstream-proxy=env:https_proxy", *more], **how)
        placeholder = run.ok().split()[0]
        assert run.stdout == f"{placeholder}\n# was {placeholder}\nTOKEN={placeholder}\nA=b" and placeholder != VALUE
        assert "read-only copy of link" in run.stderr
    assert file.read_bytes() == text.encode() and plain.read_text() == "B=c\n\n\n"


@pytest.mark.parametrize("engine", ["docker-group"], indirect=True)
def test_a_value_on_the_command_line_is_refused_or_not_shown(world: World, engine: Engine, probe: None) -> None:
    for words in ([IMAGE, "echo", f"Bearer {VALUE}"], [f"--entrypoint={VALUE}", IMAGE], ["-h", VALUE, IMAGE, "true"]):
        run = engine.run(*words, options=SECRET, env={"TOKEN": VALUE})
        assert (run.status, run.stdout) == (125, "") and "single quotes" in run.stderr and VALUE not in run.stderr
    control = world.dir / "control.sock"
    run = ready(engine.start("-e", f"TOKEN={VALUE}", "-eOTHER=private", IMAGE, "sh", "-c", WAIT,
                             options=[*SECRET, "--control-socket", control], env={"TOKEN": VALUE}))
    name = engine.spawn("namegate", "list", "--socket", control).ok().split()[-1]
    assert f" docker run {IMAGE} sh -c echo" in engine.spawn("namegate", "show", "--socket", control, name).ok()


@one_of_each
def test_the_images_own_store_has_the_ca_and_can_be_rebuilt(world: World, engine: Engine) -> None:
    logins(world)
    private = Authority()
    world.site(OTHER, P2, certificate=private.issue(OTHER))
    image = probe_image(world).add_programs("update-ca-certificates", "openssl", "sed", "find", "sort")
    image.files |= {BUNDLE: private.path, "/usr/local/share/ca-certificates/own.crt": private.path}
    engine.load(image, group_writable=BUNDLE)
    both = f"curl -fsS https://{API}/ https://{OTHER}/"
    script = f"{both}; env -i {both}; update-ca-certificates --fresh >/dev/null; {both}; env -i {both}"
    how: dict[str, Any] = {"options": [*SECRET, "--allow", OTHER], "env": {"TOKEN": VALUE}}
    assert engine.run(IMAGE, "sh", "-ec", script, **how).ok() == f"ok\nhello from {OTHER}\n" * 4
    for options in (["--read-only"], ["--user=65534", "--cap-drop=ALL"]):
        run = engine.run(*options, IMAGE, "sh", "-ec", f"{both}; env -i {both}", **how)
        assert run.ok() == f"ok\nhello from {OTHER}\n" * 2
    assert engine.run("--user=65534", IMAGE, "stat", "-c", "%u %a", BUNDLE, "/etc", **how).ok() == "0 664\n0 755\n"


@one_of_each
def test_an_image_with_no_libraries_and_no_bundle_runs_with_this_machines_roots(world: World, engine: Engine) -> None:
    image = Image()
    del image.files[BUNDLE]
    engine.load(image)
    bundle = engine.run(IMAGE, "sh", "-c", 'cat "$SSL_CERT_FILE"', options=SECRET, env={"TOKEN": VALUE}).ok()
    assert bundle.startswith(world.ca.path.read_text()) and bundle.count("BEGIN CERTIFICATE") == 2


@one_of_each
def test_a_mounted_bundle_is_extended_and_the_hosts_file_stays(world: World, engine: Engine, probe: None) -> None:
    logins(world)
    private = Authority()
    world.site(OTHER, P2, certificate=private.issue(OTHER))
    folder = project(world)
    bundle = Path(shutil.copy(private.path, folder / "ca-certificates.crt"))
    bundle.chmod(0o666)
    both = f"curl -fsS https://{API}/ https://{OTHER}/"
    how: dict[str, Any] = {"options": [*SECRET, "--allow", OTHER], "env": {"TOKEN": VALUE}}
    for options, script in (([f"-v{folder}:/etc/ssl/certs"], f"env -i {both}"), ([f"-v{bundle}:{BUNDLE}"], both),
                            ([f"-v{bundle}:{BUNDLE}:ro"], f"env -i {both}"),
                            ([f"-v{bundle}:/own.pem", "-eCURL_CA_BUNDLE=/own.pem"], both)):
        assert engine.run(*options, IMAGE, "sh", "-c", script, **how).ok() == f"ok\nhello from {OTHER}\n"
    assert bundle.read_bytes() == private.path.read_bytes() and set(folder.iterdir()) == {bundle, folder / "out"}


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_an_image_cannot_have_namegate_read_or_run_anything_for_it(world: World, engine: Engine) -> None:
    folder = project(world)
    (folder / "key.pem").write_bytes(Authority().with_key())
    (folder / "key.pem").chmod(0o600)
    (folder / "keys.p12").write_bytes(b"\x30\x82 a PRIVATE KEY")
    (folder / "keys.p12").chmod(0o600)
    outside = world.write("outside", "of the host")
    engine.load(probe_image(world), "USER 65534", "ENV PIP_CERT=/src/key.pem", f"ENV DENO_CERT=/../../../..{outside}",
                "ENV GIT_SSL_CAINFO=/src/keys.p12", "ENV AWS_CA_BUNDLE=/proc/version",
                "HEALTHCHECK --interval=10ms CMD touch /src/checked")
    run = engine.run(f"-v{folder}:/src", "--no-healthcheck", IMAGE, "sh", "-c", "cat /run/namegate/*.pem; sleep 1",
                     options=SECRET, env={"TOKEN": VALUE})
    assert "BEGIN CERTIFICATE" in run.ok() and not (folder / "checked").exists()
    assert not [text for text in ("PRIVATE KEY", "of the host", "Linux version") if text in run.stdout]


def test_ports_lead_in_and_out(world: World, engine: Engine, probe: None) -> None:
    serve_tcp(world.host, "127.0.0.1", 5000, lambda connection: connection.sendall(b"from the host\n"))
    script = "nc db 500 </dev/null; echo served >/opt/index.html; httpd -h /opt -p 80; httpd -h /opt -p 81"
    run = ready(engine.start("-p", "8080-8082:80-82", "--expose=80", "--add-host=db:127.0.0.1", IMAGE, "sh", "-c",
                             f"{script}; httpd -h /opt -p $(hostname -i):82; {WAIT}",
                             options=["--publish", "9000:80", "--host-port", "500:5000"]))
    urls = ["127.0.0.1:8080", "[::1]:8081", "127.0.0.1:8082", "127.0.0.1:9000"]
    assert world.spawn("curl", "-gsS", *urls).ok() == "served\n" * 4 and run.stdout.startswith("from the host\n")


def test_input_output_and_the_exit_status_pass(world: World, engine: Engine, probe: None) -> None:
    run = engine.run("-i", IMAGE, "sh", "-c", "cat; echo complaint >&2; exit 7", input="typed\n")
    assert (run.status, run.stdout) == (7, "typed\n") and "complaint" in run.stderr
    cases = {"false": 1, "missing": 127, "/etc": 126}
    assert engine.run(IMAGE, "sh", "-c", "exit 125").status == 125
    assert {program: engine.run(IMAGE, program).status for program in cases} == cases
    assert engine.run("--user=stranger", IMAGE, "true").status == 125
    assert engine.run("--pull=never", "localhost/absent", "true").status == 125
    assert engine.run(IMAGE, "sh", "-c", f"curl {OTHER}; true", options=["--fail-on-block"]).status == 77
    assert engine.leftovers() == []


@one_of_each
@pytest.mark.parametrize("script, output", [("for i in $(seq 300); do echo y; sleep 0.1; done", "| head -1"),
                                            ("echo y; sleep 1; echo y", "| head -1"),
                                            ("echo y; sleep 30", ">/dev/full")])
def test_output_that_is_lost_is_no_failure_to_start(engine: Engine, probe: None, script: str, output: str) -> None:
    line = f"namegate container -- {engine.name} run {IMAGE} sh -c '{script}' {output}"
    assert engine.spawn("bash", "-o", "pipefail", "-c", line).wait(SLOW).status == 1 and engine.leftovers() == []


@one_of_each
@pytest.mark.parametrize("terminal", [[], ["-t"]])
def test_a_signal_reaches_the_container(engine: Engine, probe: None, terminal: list[str]) -> None:
    run = ready(engine.start(*terminal, IMAGE, "sh", "-c", f"trap 'echo one' USR1; trap 'exit 9' TERM; {WAIT}"))
    os.kill(run.pid, signal.SIGUSR1)
    eventually(lambda: "one" in run.stdout)
    os.kill(run.pid, signal.SIGTERM)
    assert run.wait(SLOW).status == 9 and run.stdout.count("one") == 1 and engine.leftovers() == []


@one_of_each
def test_a_signal_just_before_the_container_runs_is_not_lost(world: World, engine: Engine, probe: None) -> None:
    slow = world.write(f"slow/{engine.name}", f"""\
        #!/bin/sh
        [ "$1" != start ] || {{ echo ready; sleep 5; }}
        exec {engine.name} "$@"
        """)
    slow.chmod(0o755)
    run = ready(engine.spawn("namegate", "container", "--", slow, "run", IMAGE, "sleep", "600"))
    os.kill(run.pid, signal.SIGTERM)
    assert run.wait(SLOW).status == 143 and engine.leftovers() == []


@one_of_each
@pytest.mark.parametrize("options", ["-it", "-i"])
def test_a_terminal_works(world: World, engine: Engine, probe: None, options: str) -> None:
    script = "trap 'echo interrupted; sleep 0.5; exit 3' INT; echo ready; read line; echo got $line; " + WAIT
    with closing(Terminal()) as terminal:
        run = engine.spawn("setsid", "--ctty", "--wait", "namegate", "container", "--", engine.name, "run", options,
                           IMAGE, "sh", "-c", script, **terminal.streams)
        terminal.expect("ready")
        terminal.type("a line\n")
        terminal.expect("got a line")
        terminal.expect("ready")
        terminal.type("\x03")
        terminal.expect("interrupted")
        assert run.wait(SLOW).status == 3
        terminal.read(0)
        assert terminal.shown.count("interrupted") == 1


@one_of_each
def test_what_was_sent_last_arrives(world: World, engine: Engine) -> None:
    received: list[int] = []

    def read_late(connection: socket.socket) -> None:
        time.sleep(1)
        received.append(len(read_all(connection)))

    world.tcp(P1, 7000, read_late)
    engine.load(python_image(world))
    script = f"import socket; socket.create_connection(('{P1}', 7000)).sendall(bytes(2_000_000))"
    engine.run(IMAGE, "python3", "-c", script, options=["--allow", f"{P1}:7000"]).ok()
    assert eventually(lambda: received) == [2_000_000]


@one_of_each
def test_a_connection_is_held_until_it_is_allowed(world: World, engine: Engine, probe: None) -> None:
    world.site(API)
    control = world.dir / "control.sock"
    run = engine.start(IMAGE, "curl", "-sS", f"https://{API}/", options=["--ask", "--control-socket", control])
    name = eventually(lambda: re.search(r"run-\w{8}", run.stderr), SLOW)[0]
    eventually(lambda: API in engine.spawn("namegate", "show", "--socket", control, name).wait().stdout)
    assert API not in world.dns.asked()
    engine.spawn("namegate", "allow", "--socket", control, name, API, "--for=1m").ok()
    assert run.ok() == f"hello from {API}\n"


@pytest.mark.parametrize("victim", ["launcher", "group", "worker", "anchor", "client"])
def test_a_kill_ends_the_container_and_leaves_nothing(world: World, engine: Engine, victim: str) -> None:
    engine.load(probe_image(world), "VOLUME /data")
    run = ready(engine.start(IMAGE, "sh", "-c", WAIT, options=SECRET, env={"TOKEN": VALUE}))
    if victim == "anchor":
        engine.call("kill", engine.anchor())
    else:
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        os.kill({"launcher": run.pid, "group": -run.pid, "worker": run.worker(), "client": int(children[-1])}[victim],
                signal.SIGKILL)
    assert run.wait(SLOW).status == {"worker": 125, "anchor": 125, "client": 137}.get(victim, -signal.SIGKILL)
    eventually(lambda: engine.leftovers() == [], SLOW)


@one_of_each
def test_a_kill_at_any_moment_of_the_start_leaves_nothing(world: World, engine: Engine) -> None:
    serve_everything(world)
    engine.load(probe_image(world), "VOLUME /data")
    for delay in (0.02 * 1.25 ** step for step in range(30)):
        run = engine.start(IMAGE, "sh", "-c", f"echo ready; while :; do curl -s {P2}; done", options=SECRET,
                           env={"TOKEN": VALUE})
        with suppress(subprocess.TimeoutExpired):
            run.wait(delay)
        os.kill(run.pid, signal.SIGKILL)
        eventually(lambda: not list(engine.temporary.glob("namegate*")), SLOW)
        assert engine.leftovers() == [], delay
        if "ready" in run.stdout:
            break
    assert "ready" in run.stdout and world.witness.reached() == set()


@one_of_each
def test_if_the_sweeper_dies_too_the_gate_is_shut_and_the_next_run_cleans_up(world: World, engine: Engine,
                                                                             probe: None) -> None:
    world.site(API)
    neighbour = ready(engine.start("--name=neighbour", IMAGE, "sh", "-c", WAIT))
    run = ready(engine.start("--name=box", IMAGE, "sh", "-c", WAIT, options=["--allow", API]))
    fetch = ["exec", "box", "curl", "-sm5", "--resolve", f"{API}:443:{P1}", f"https://{API}/"]
    assert engine.call("exec", "box", "curl", "-sS", f"https://{API}/") == engine.call(*fetch)
    for process in reversed([each for each in run.own_processes() if each.name != str(run.worker())]):
        os.kill(int(process.name), signal.SIGKILL)
    eventually(lambda: engine.spawn(engine.name, *fetch).wait(SLOW).status in (7, 28), SLOW)
    other: list[Word] = [f"--root={engine.home}/other", f"--runroot={engine.home}/run/other"]
    if engine.name == "docker":  # one that has no containers
        other = ["-H", f"unix://{world.dir}/other"]
    stand_in = world.write("other-engine/docker", '#!/bin/sh\n[ "$2" != context ] || echo "${1#*=}"\n[ "$2" != run ]\n')
    stand_in.chmod(0o755)
    engine.spawn("namegate", "container", "--", stand_in if engine.name == "docker" else "podman", *other, "run",
                 "--pull=never", IMAGE, "true").wait(SLOW)
    assert len(list(engine.temporary.glob("namegate*"))) == 2
    engine.run(IMAGE, "true").ok()
    assert "box" not in engine.call("ps", "--all", "--format={{.Names}}") and neighbour.status is None
    assert len(list(engine.temporary.glob("namegate*"))) == 1


@one_of_each
@pytest.mark.parametrize("which", ["container", "anchor"])
def test_a_restart_by_the_engine_opens_nothing(world: World, engine: Engine, probe: None, which: str) -> None:
    serve_everything(world)
    run = ready(engine.start("--name=box", IMAGE, "sh", "-c", f"echo ready; while :; do curl -s {P2}; done"))
    engine.spawn(engine.name, "restart", "--time=0", "box" if which == "container" else engine.anchor()).wait(SLOW)
    refused = len(run.records(address=P2))
    eventually(lambda: run.status is not None or len(run.records(address=P2)) > refused)
    engine.spawn(engine.name, "kill", "box").wait(SLOW)
    assert run.wait(SLOW).status != 0 and engine.leftovers() == [] and world.witness.reached() == set()


def test_a_mounted_log_and_policy_cannot_be_changed(world: World, engine: Engine, probe: None) -> None:
    folder = project(world)
    policy = world.write("project/namegate.toml", "allow = []\n")
    policy.chmod(0o666)
    script = f"""
        curl -s {OTHER}; echo new >out/new
        for attempt in 'echo forged >>out/log' 'rm out/log' 'mv out old' 'echo >>namegate.toml' 'rm namegate.toml'
        do sh -c "$attempt" && echo "$attempt"; done; true"""
    run = engine.spawn("namegate", "container", "--policy", policy.name, "--log", "out/log", "--", engine.name, "run",
                       "-v", "./:/src", "-w", "/src", IMAGE, "sh", "-c", script, cwd=folder, log=folder / "out/log")
    assert run.wait(SLOW).ok() == "" and run.records(name=OTHER) and (folder / "out/new").read_text() == "new\n"


@one_of_each
def test_a_bind_below_another_kind_of_mount_leaves_the_host_alone(world: World, engine: Engine, probe: None) -> None:
    folder = project(world)
    file = world.write("settings", "mounted\n")
    for outer in ([f"-v{folder}:/src:ro", "--tmpfs=/src/out"], [f"-v{folder}:/src", "-v/src/out"]):
        assert engine.run(*outer, f"-v{file}:/src/out/a:ro", IMAGE, "cat", "/src/out/a").ok() == "mounted\n"
        assert list((folder / "out").iterdir()) == []


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_podmans_own_options(world: World, engine: Engine) -> None:
    image = probe_image(world)
    image.files["/etc/hosts"] = world.write("hosts", "127.0.0.1 own\n")
    engine.load(image)
    shutil.copy(PROGRAMS / "bin/tini-static", world.dir)
    run = engine.run("--log-level=error", "--no-hosts", "--sdnotify=ignore", "--init", "--init-path=./tini-static",
                     IMAGE, "sh", "-c", "cat /etc/hosts; echo $PPID")
    assert run.ok() == "127.0.0.1 own\n1\n"
    engine.call("volume", "create", "--opt=type=bind", f"--opt=device={project(world)}", "bound")
    source = world.write("project/token", VALUE)
    for option in (f"--init-path={source}", "-vbound:/src"):
        run = engine.run(option, IMAGE, "true", options=[*SECRET, f"--secret-from=TOKEN=file:{source}"])
        assert run.status == 125 and "a secret's source" in run.stderr


@one_of_each
def test_a_plain_named_volume_keeps_its_files(engine: Engine, probe: None) -> None:
    engine.run("-vkept:/data", IMAGE, "sh", "-c", "echo kept >/data/file").ok()
    assert engine.run("-vkept:/data", IMAGE, "cat", "/data/file").ok() == "kept\n"


@one_of_each
def test_a_mount_that_would_undo_a_guard_is_refused(world: World, engine: Engine) -> None:
    image = probe_image(world)
    image.links["/linked"] = "/opt"
    engine.load(image)
    folder = project(world)
    source = world.write("project/out/token", VALUE)
    (folder / "to-token").symlink_to(world.write("token", VALUE))
    (folder / "to-out").symlink_to("out")
    (world.dir / "to-run").symlink_to(world.dir / "engine/run")
    (world.dir / "engine/run/podman").mkdir(exist_ok=True)
    engine.call("volume", "create", "--opt=type=none", "--opt=o=bind", f"--opt=device={folder}", "disguised")
    engine.call("volume", "create", "--opt=type=overlay", "--opt=device=none", f"--opt=o=lowerdir={folder}", "layers")
    mount = f"-v{folder}:/src"
    cases: list[tuple[str, list[Word], str]] = [
        ("-v./to-run:/x", [], "leads to a container engine"),
        ("-v./to-run:/x", ["--expose", world.dir], "leads to a container engine"),
        (f"-v{engine.temporary}:/x", [], "set TMPDIR"),
        (mount, [*SECRET, f"--secret-from=TOKEN=file:{source}"], "a secret's source"),
        (mount + ":ro", [*SECRET, f"--secret-from=TOKEN=file:{source}"], "a secret's source"),
        ("-vdisguised:/src", [*SECRET, f"--secret-from=TOKEN=file:{source}"], "a secret's source"),
        (mount, [*SECRET, f"--secret-from=TOKEN=file:{folder}/to-token"], "a secret's source"),
        ("-vlayers:/src", [], "the volume layers is refused"),
        (mount, ["--control-socket", folder / "control.sock"], "the control socket"),
        (mount, ["--read-only", folder / "to-out/token"], "a path with no link"),
        (f"-v{source}:/file", ["--read-only", source], "add :ro"),
        (f"-v{folder}:/linked/src", ["--read-only", source], "choose another target"),
    ]
    for option, options, reason in cases:
        run = engine.run(option, IMAGE, "echo", "ran", options=options)
        assert (run.status, run.stdout) == (125, "") and reason in run.stderr, (option, options)
    assert sorted(engine.leftovers()) == ["disguised", "layers"]


@one_of_each
def test_a_socket_is_mounted_only_if_exposed(world: World, engine: Engine, probe: None) -> None:
    folder = project(world)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(folder / "agent"))
        server.listen()
        for option in (f"-v{folder}:/src", f"--mount=type=bind,src={folder}/agent,dst=/src/agent"):
            assert f"--expose {folder}/agent" in engine.run(option, IMAGE, "true").stderr
            engine.run(option, IMAGE, "test", "-S", "/src/agent", options=["--expose", folder / "agent"]).ok()


@one_of_each
def test_an_engine_that_leaves_the_hypervisor_open_is_named(world: World, engine: Engine, probe: None) -> None:
    if not Path("/dev/vsock").exists():
        pytest.skip("this machine has no AF_VSOCK")
    rule = {"names": ["socket"], "action": "SCMP_ACT_ERRNO", "args": [{"index": 0, "value": 40, "op": "SCMP_CMP_EQ"}]}
    profile = world.write("filter.json", json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}))
    assert "AF_VSOCK" in engine.run(IMAGE, "true").stderr
    run = engine.run(f"--security-opt=seccomp={profile}", IMAGE, "true")
    assert run.status == 0 and "AF_VSOCK" not in run.stderr


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_an_engine_that_is_down_or_elsewhere_is_named(world: World, engine: Engine) -> None:
    run = engine.run(IMAGE, "true", env={"DOCKER_HOST": f"unix://{world.dir}/nothing"})
    assert run.status == 125 and "daemon" in run.stderr and "confirmed" not in run.stderr and engine.leftovers() == []
    engine.call("context", "create", "far", f"--docker=host=tcp://{P2}:2375")
    del engine.env["DOCKER_HOST"]
    run = engine.run(IMAGE, "true", env={"DOCKER_CONTEXT": "far"})
    assert run.status == 125 and "context names an engine" in run.stderr


def test_podman_is_known_under_dockers_name(world: World) -> None:
    engine = Engine(world, "podman")
    engine.load(probe_image(world))
    shim = world.write("docker", '#!/bin/sh\nexec podman "$@"\n')
    shim.chmod(0o755)
    run = engine.spawn("namegate", "container", "--", shim, "run", IMAGE, "env", env={"http_proxy": "http://proxy"})
    assert "container=podman" in run.wait(SLOW).ok() and "proxy" not in run.stdout


@pytest.mark.parametrize("engine", ["podman-rootless"], indirect=True)
def test_podman_keeps_the_users_id(world: World, engine: Engine, probe: None) -> None:
    seen = logins(world)
    run = engine.run("--userns=keep-id", IMAGE, "sh", "-c", f"id -u; {WITH_TOKEN}",
                     options=SECRET, env={"TOKEN": VALUE})
    assert run.ok() == "65534\nok\n" and seen == [f"Bearer {VALUE}"]


@one_of_each
def test_it_leaves_through_a_proxy_that_it_cannot_see(world: World, engine: Engine) -> None:
    engine.load(probe_image(world), "ENV PIP_CERT=/opt/.npmrc")
    seen = logins(world)
    squid = Squid(world)
    url = squid.url()
    settings = world.write("engine/.npmrc", f"https-proxy={url}\nfund=false\n")
    world.write("engine/.curlrc", f"proxy = {url}\nuser = not:mounted\n")
    run = engine.run("-e", "https_proxy", "-e", f"OTHER={url}", f"-v{settings}:/opt/.npmrc", IMAGE, "sh", "-c",
                     f"{WITH_TOKEN}; env; cat $PIP_CERT /opt/.npmrc {engine.home}/.curlrc; curl -s {OTHER}; true",
                     options=[*SECRET, "--upstream-proxy=env:https_proxy"], env={"TOKEN": VALUE, "https_proxy": url})
    assert run.ok().startswith("ok\n") and run.stdout.endswith("fund=false\n") and seen == [f"Bearer {VALUE}"]
    assert squid.address not in run.stdout and world.dns.asked() == []
    assert [each.target for each in squid.requests(1)] == [f"{API}:443"]


def recipe(kind: str, holding: str) -> str:
    """A block of the manual, with the test world's names in it."""
    text, = (block for block in blocks((REPOSITORY / "docs/containers.md").read_text(), kind) if holding in block)
    return re.sub("alpine|postgres|acme/app", IMAGE, text).replace("api.example.com", API)


def follow(engine: Engine, script: str) -> Process:
    script = script.replace("namegate container", shlex.join(["namegate", "container", *engine.world.host_options]))
    return engine.spawn("sh", "-ec", script, env={"TOKEN": VALUE}, cwd=engine.world.dir / "project").wait(2 * SLOW)


def test_the_recipe_for_a_build(world: World, engine: Engine, probe: None) -> None:
    serve_everything(world)
    project(world)
    world.write("project/probe", PROBE)
    world.write("project/Dockerfile", f"FROM {IMAGE}\nCOPY probe /\nRUN sh /probe\n")
    script = recipe("sh", "--fail-on-block")
    if engine.name == "podman":
        script = re.sub(".*docker build.*\n", recipe("sh", "podman build"), script).replace("docker", "podman")
    if engine.kind == "podman":  # crun would raise a limit, which root may not do on every machine
        script = script.replace("podman build", "podman --runtime=runc build")
    run = follow(engine, script)
    assert run.status == 77, run
    assert_gated(world, "\n".join(line for line in run.stdout.splitlines() if "--->" not in line))


@pytest.mark.parametrize("engine", ["docker-group"], indirect=True)
def test_the_recipe_for_a_build_with_a_secret(world: World, engine: Engine, probe: None) -> None:
    seen = logins(world)
    project(world)
    world.write("project/Dockerfile", f"FROM {IMAGE}\n" + recipe("dockerfile", "ARG"))
    script = recipe("sh", "--fail-on-block").replace("--fail-on-block", f"--secret TOKEN@{API}")
    follow(engine, re.sub(".*docker build.*\n", recipe("sh", "--build-arg"), script)).ok()
    assert seen == [f"Bearer {VALUE}"]
    buildkit = follow(engine, "DOCKER_BUILDKIT=1 docker build --network container:gate .")
    assert buildkit.status != 0 and "buildkit" in buildkit.stderr.lower()


@pytest.mark.parametrize("engine", ["docker-group"], indirect=True)
def test_the_recipe_for_compose(world: World, engine: Engine, probe: None) -> None:
    seen = logins(world)
    world.site(OTHER, P2)
    project(world)
    (engine.home / ".docker/cli-plugins").mkdir(parents=True)
    (engine.home / ".docker/cli-plugins/docker-compose").symlink_to(UNPACKED / "compose/bin/docker-compose")
    (engine.home / ".docker").chmod(0o777)
    app = f"curl -s --retry 9 --retry-connrefused localhost/etc/group; {WITH_TOKEN}; curl -s {OTHER} || echo refused"
    commands = {"db": ["httpd", "-f"], "app": ["sh", "-ec", app.replace("$", "$$")]}
    world.write("project/compose.yaml", recipe("yaml", "x-gated"))
    world.write("project/compose.override.yaml", json.dumps(
        {"services": {name: {"command": command, "stop_signal": "KILL"} for name, command in commands.items()}}))
    output = follow(engine, recipe("sh", "compose up")).ok()
    assert "root:x:0:" in output and "refused" in output and seen == [f"Bearer {VALUE}"]
    assert OTHER not in world.dns.asked() and engine.leftovers() == []
