"""A block names the program that tried: the right one, or none."""

import json
import re
import shutil
import textwrap

from world import GATE, P1, P1_V6, P2, Process, World, stopped
from world.daemon import Daemon

API = "api.example.test"
POLICY = f'[[rule]]\nallow = ["{API}"]\nrequests = ["GET /"]'
ASK = f"""
    import ctypes, os, socket
    def rename(name): ctypes.CDLL(None).prctl(15, name)
    def ask(name, client=None):
        client = client or socket.socket(type=socket.SOCK_DGRAM)
        query = b"id\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0" + bytes([len(name)]) + name + b"\\0\\0\\1\\0\\1"
        client.sendto(query, ("{GATE}", 53))
        return client.recv(512)
"""
# A machine that is busy enough loses a name now and then, so these tests try again. None may ever be wrong.
TRIES = range(4)


def programs(process: Process) -> dict[str, set[str]]:
    """By layer and host."""
    found: dict[str, set[str]] = {}
    for record in process.records(verdict="deny"):
        found.setdefault(f"{record['layer']} {record.get('name', record.get('address'))}", set()).add(
            record.get("program", ""))
    return found


def test_everyday_blocks_name_their_program(world: World, anyone: None) -> None:
    world.site(API, P1, P1_V6)
    world.write("udp.py", f"""
        import socket, time
        client = socket.socket(type=socket.SOCK_DGRAM)
        client.connect(("{P2}", 7))
        count = lambda: open("run.log").read().count('"{P2}"')
        before = count()
        client.send(b"x")
        for _ in range(1000):
            if count() == before:
                time.sleep(0.01)""")
    tries = {
        ("dns curl.test", "curl"): "curl -s https://curl.test/",
        ("dns python.test", "python3"): "python3 -Ic 'import socket; socket.gethostbyname(\"python.test\")'",
        ("dns node.test", "node"): "node -e 'require(\"dns\").lookup(\"node.test\", () => 0)'",
        ("dns tcp.test", "getent"): "RES_OPTIONS=use-vc getent ahostsv4 tcp.test",
        (f"http {API}", "curl"): f"curl -s -XPUT https://{API}/",
        ("tls six.test", "curl"): f"getent ahostsv6 {API}; curl -s --resolve six.test:443:{P1_V6} https://six.test/",
        ("http host.test", "curl"): f"getent ahostsv4 {API}; curl -s --resolve host.test:80:{P1} http://host.test/",
        (f"packet {P2}", "python3"): "python3 -I udp.py",
    }
    named: set[tuple[str, str]] = set()
    for _ in TRIES:
        if left := [command for block, command in tries.items() if block not in named]:
            run = world.run("sh", "-c", "\n".join(left), policy=POLICY, log=world.dir / "run.log")
            named |= {(block, name) for block, names in programs(run).items() for name in names if name}
    assert named == set(tries)
    blocks = json.loads(world.namegate("report", "--json", "run.log").ok())["blocks"]
    assert ("python.test", "python3") in {(each["host"], each["program"]) for each in blocks}


def test_programs_that_run_side_by_side_are_told_apart(world: World) -> None:
    names = [f"program-with-a-long-name-{n}" for n in range(6)]
    for name in names:
        shutil.copy(shutil.which("getent") or "", world.dir / name)
    script = "".join(f"./{name} ahostsv4 {name}.test & " for name in names) + "wait"
    said = "".join(world.run("sh", "-c", script, log=False).stderr for _ in TRIES)
    sentence = r"blocked (\S+)\.test \(dns\): no rule allows it; tried by (\S+); to allow it: --allow \1\.test\n"
    assert set(re.findall(sentence, said)) == set(zip(names, names))


def test_a_shared_socket_gets_no_name_and_a_hostile_name_stays_text(world: World) -> None:
    box = world.sandbox()
    box.python(ASK)
    for _ in TRIES:
        box.python("""
            import subprocess
            rename(b"parent")
            shared = socket.socket(type=socket.SOCK_DGRAM)
            other = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[shared.fileno()])
            ask(b"shared", shared)
            other.communicate()
            ask(b"alone", shared)
            rename(b'\\033[2J\\n";--allow x')
            ask(b"hostile%d" % other.pid)""")
    run = box.finish()
    found = programs(run)
    assert found.pop("dns shared") == {""} and found.pop("dns alone") - {""} == {"parent"}
    assert set().union(*found.values()) - {""} == {'\\x1b[2J\\x0a";--allow '}
    assert re.fullmatch(r"[ -~\n]*", run.stderr) and r'tried by "\\x1b[2J\\x0a\";--allow ";' in run.stderr


def test_a_flood_is_named_only_at_first_and_a_stopped_launcher_holds_nothing_up(world: World) -> None:
    box = world.sandbox()
    box.python(ASK)
    with stopped(box.process.pid):
        box.python('[ask(b"stopped%d" % n) for n in range(8)]')
    box.logged(name="stopped7")
    box.python('[ask(b"flood%d" % n) for n in range(2000)]')
    found = programs(box.finish())
    assert len(found) == 2008 and all(found[f"dns stopped{n}"] == {""} for n in range(8))
    assert 0 < list(found.values()).count({"python3"}) < 500


def test_under_serve_each_sandbox_has_its_own_programs(world: World) -> None:
    daemon = Daemon(world, workers=1)
    script = textwrap.dedent(ASK) + textwrap.dedent("""
        import sys
        rename(sys.argv[1].encode())
        client = socket.socket(type=socket.SOCK_DGRAM)
        client.bind(("", 5000))
        for name in [b"a", b"b", b"c", b"last"]:
            ask(name, client)
        socket.socket(type=socket.SOCK_DGRAM).recv(1)""")
    for name in ("first", "second"):
        with daemon.attach(name).entered():
            world.spawn("python3", "-Ic", script, name)
        daemon.logged(sandbox=name, name="last")
        assert {record.get("program") for record in daemon.records(sandbox=name)} - {None} == {name}
