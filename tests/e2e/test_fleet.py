"""`namegate serve`: attaching, detaching, the API and the metrics."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from world import GATE, HOST, NOBODY, P1, P1_V6, P2, Namespace, World, eventually, ip, read_all
from world.daemon import Daemon

DB = 'allow = ["db.example.test:5432"]'


@pytest.fixture
def daemon(world: World) -> Daemon:
    world.dns.set("db.example.test", P1, P1_V6)
    world.tcp("0.0.0.0", 5432)
    world.tcp("::", 5432)
    return Daemon(world)


def reaches_db(box: Namespace) -> bool:
    connection = box.connect(box.resolve("db.example.test")[0], 5432)
    connection.sendall(b"hi")
    return connection.recv(2) == b"hi"


def devices(box: Namespace) -> list[str]:
    with box.entered():
        return [name for _, name in socket.if_nameindex() if name in ("eth0", "net1", "tap0")]


def test_a_sandbox_from_attach_to_detach(world: World, daemon: Daemon) -> None:
    box, policy = daemon.namespace(), world.write("db.toml", DB)
    assert "192.0.0.2/30 via 192.0.0.1" in daemon.cli("attach", "a", "--policy", policy, "--netns", box.path).ok()
    assert reaches_db(box)
    assert box.resolve("db.example.test", "AAAA") == [P1_V6]
    assert box.resolve("other.example.test") == []
    with pytest.raises(ConnectionRefusedError):
        box.connect(P2, 5432)
    daemon.logged(sandbox="a", reason="not_pinned", address=P2)

    shown = json.loads(daemon.cli("show", "a", "--json").ok())
    assert [(pin["name"], pin["address"]) for pin in shown["pins"]] == [("db.example.test", P1),
                                                                        ("db.example.test", P1_V6)]
    [flow] = shown["flows"]
    assert (flow["destination"], flow["sent"], flow["source"].split(":")[0]) == (f"{P1}:5432", 2, HOST)
    assert flow["source"] in daemon.cli("show", "a").ok()
    assert "db.toml" in daemon.cli("list").ok()
    assert [each["id"] for each in json.loads(daemon.cli("list", "--json").ok())["sandboxes"]] == ["a"]

    for _ in range(2):
        daemon.cli("detach", "a").ok()
    assert devices(box) == [] and daemon.ids() == []
    daemon.logged(sandbox="a", reason="allowed", port=5432, bytes_sent=2)
    assert "there is no sandbox a" in daemon.cli("show", "a").stderr
    daemon.ok("PUT", "sandboxes/a", {"netns": box.path, "policy": DB})
    assert daemon.show("a")["pins"] == [] and reaches_db(box)


def test_pins_are_private_and_no_policy_is_offline(daemon: Daemon) -> None:
    first, second, third, offline = (daemon.attach(name, DB * (name != "d")) for name in "abcd")
    assert reaches_db(first)
    for other in (second, third, offline):
        with pytest.raises(ConnectionRefusedError):
            other.connect(P1, 5432)
    assert offline.resolve("db.example.test") == []


def test_attaching_again_changes_nothing_and_another_way_is_refused(daemon: Daemon) -> None:
    box = daemon.namespace()
    request = {"netns": box.path, "policy": DB, "device": "net1"}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: daemon.ok("PUT", "sandboxes/a", request), range(4)))
    assert replies == [replies[0]] * 4 and devices(box) == ["net1"]
    for change in ({"policy": ""}, {"netns": daemon.namespace().path}, {"device": "eth0"}):
        assert daemon.refusal("PUT", "sandboxes/a", request | change).startswith("409 a is attached in another way")
    assert "would lead round the gate" in daemon.refusal("PUT", "sandboxes/b", request)
    assert reaches_db(box) and daemon.ids() == ["a"]


def test_a_device_that_is_down_is_a_way_out_too(daemon: Daemon) -> None:
    if not os.access("/dev/net/tun", os.W_OK):
        pytest.skip("/dev/net/tun is not open to this user")
    box = daemon.namespace()
    with box.entered():
        ip("tuntap add uplink mode tap")
    assert "uplink would lead round the gate" in daemon.refusal("PUT", "sandboxes/a", {"netns": box.path})


def test_a_bad_request_names_its_fault_and_leaves_nothing(world: World, daemon: Daemon) -> None:
    box, wired = daemon.namespace(), daemon.namespace()
    with wired.entered():
        ip("link add one type veth peer name two", "link set one up")
    mounts = daemon.mounts()
    for body, expected in [
        (b"{", "400 this is not a JSON object"),
        (b"[" * 100000, "400 this is not a JSON object"),
        ({}, "400 give either --netns"),
        ({"netns": box.path, "tap": "tap0"}, "400 give either --netns"),
        ({"netns": box.path, "polcy": DB}, "400 there is no field `polcy`"),
        ({"netns": box.path, "policy": 7}, "400 `policy` must be a string"),
        ({"netns": box.path, "policy": "alow = []", "policy_name": "x.toml"}, "400 x.toml:1"),
        ({"netns": box.path, "phase": "build"}, "400 no rule names the phase"),
        ({"netns": box.path, "device": "a/b"}, '400 "a/b" cannot name a device'),
        ({"netns": box.path, "egress_ips": [P1]}, "400 --egress-ip: this host does not hold"),
        ({"netns": box.path, "secrets": {"TOKEN": "12345678"}}, "400 the policy has no secret TOKEN"),
        ({"netns": "net"}, '400 "net" is not an absolute path'),
        ({"netns": "/nowhere"}, "400 cannot open /nowhere"),
        ({"netns": "/dev/null"}, "400 /dev/null is no network namespace"),
        ({"netns": "/proc/self/ns/net"}, "400 /proc/self/ns/net is the daemon's own"),
        ({"netns": wired.path}, "409 the sandbox's device one would lead round the gate"),
    ]:
        assert daemon.refusal("PUT", "sandboxes/a", body).startswith(expected)
    for name in ("..", ".hidden", "a%2fb", "x" * 129):
        assert "cannot be a sandbox's id" in daemon.refusal("DELETE", f"sandboxes/{name}")
    assert daemon.call("GET", "/v2/sandboxes")[0] == 404 and daemon.call("POST", "/v1/sandboxes")[0] == 405
    assert daemon.ids() == [] and daemon.mounts() == mounts and not list((daemon.state / "sandboxes").iterdir())
    assert daemon.metrics()['sandboxes{gate="open"}'] == 0


def test_clients_that_stall_or_talk_nonsense_hold_nobody_up(daemon: Daemon) -> None:
    daemon.connect().sendall(b"PUT /v1/sandboxes/a HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
    nonsense = daemon.connect()
    nonsense.sendall(b"\x16\x03\x01 hello\r\n\r\n")
    assert read_all(nonsense).startswith(b"HTTP/1.1 400")
    greedy = daemon.connect()
    with pytest.raises(ConnectionError):
        greedy.sendall(b"PUT /v1/sandboxes/a HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n\r\n" + bytes(40 << 20))
    assert greedy.recv(12) == b"HTTP/1.1 413"
    crowd = [daemon.connect() for _ in range(400)]
    for each in crowd:
        each.sendall(b"GET /v1/sandboxes HTTP/1.1\r\nHost: x\r\n\r\n")
    assert all(read_all(each).endswith(b'{"sandboxes":[]}\n') for each in crowd)


def test_a_sandbox_that_vanishes_is_cleaned_up(daemon: Daemon) -> None:
    mounts = daemon.mounts()
    stays = daemon.attach("stays", DB)
    daemon.attach("goes", DB).close()
    eventually(lambda: daemon.ids() == ["stays"])
    assert reaches_db(stays)
    daemon.ok("DELETE", "sandboxes/stays")
    eventually(lambda: daemon.mounts() == mounts)


def test_cycles_leave_no_descriptor_or_mapping(world: World) -> None:
    daemon = Daemon(world, workers=1)
    box = daemon.namespace()

    def cycle() -> list[int]:
        daemon.ok("PUT", "sandboxes/a", {"netns": box.path, "policy": DB})
        daemon.ok("DELETE", "sandboxes/a")
        daemon.ids()
        [worker] = daemon.workers()
        return [len(os.listdir(f"/proc/{worker}/fd")), Path(f"/proc/{worker}/maps").read_text().count(".pins"),
                len(daemon.mounts()), len(os.listdir(f"/proc/{daemon.process.pid}/fd"))]

    first = cycle()
    for _ in range(4):
        cycle()
    last = cycle()
    assert last[:3] == first[:3] and last[3] <= first[3] + 1  # the last connection may be closing


def test_a_full_worker_refuses_another_gate_and_serves_those_it_has(world: World, daemon: Daemon) -> None:
    daemon.kill()
    daemon.options = ["--workers", "1"]
    daemon.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)))
    boxes = [daemon.namespace() for _ in range(10)]
    replies = [daemon.call("PUT", f"/v1/sandboxes/{n}", {"netns": box.path, "policy": DB})
               for n, box in enumerate(boxes)]
    assert replies[-1][0] == 500 and "raise `ulimit -Hn`" in replies[-1][1]["error"]
    assert reaches_db(boxes[0])
    daemon.ok("DELETE", "sandboxes/0")
    daemon.ok("PUT", "sandboxes/last", {"netns": boxes[-1].path, "policy": DB})


def test_a_tap_gets_a_namespace_and_the_reply_has_the_guests_settings(daemon: Daemon) -> None:
    if not os.access("/dev/net/tun", os.W_OK):
        pytest.skip("/dev/net/tun is not open to this user")
    network = json.loads(daemon.cli("attach", "vm", "--tap", "tap0", "--json").ok())["network"]
    assert network["addresses"][0] == {"address": "192.0.0.2/30", "gateway": GATE} and network["mtu"] == 1500
    home = Namespace(network["netns"])
    assert devices(home) == ["tap0"]
    home.close()
    daemon.ok("DELETE", "sandboxes/vm")
    assert not os.path.exists(network["netns"])


@pytest.mark.parametrize("group", [False, True])
def test_only_root_and_the_group_may_call(world: World, group: bool) -> None:
    daemon = Daemon(world, *["--group", str(NOBODY)] * group)
    listed = daemon.cli("list", user=True)
    assert listed.status == (0 if group else 2) and (group or "Permission denied" in listed.stderr)
    stranger = world.spawn("setpriv", "--reuid=77", "--regid=77", "--clear-groups", "namegate", "list", "--socket",
                           daemon.path).wait()
    assert "Permission denied" in stranger.stderr


def test_workers_are_confined_and_not_root(daemon: Daemon) -> None:
    assert len(daemon.workers()) == 2
    for worker in daemon.workers():
        status = dict(line.split(":", 1) for line in Path(f"/proc/{worker}/status").read_text().splitlines())
        assert "0" not in status["Uid"].split() + status["Gid"].split() and not status["Groups"].strip()
        assert int(status["CapPrm"], 16) == 0 and int(status["Seccomp"]) == 2


def test_a_start_that_cannot_work_says_why(world: World, daemon: Daemon) -> None:
    box = daemon.attach("a", DB)
    elsewhere, state = daemon.dir / "other.sock", daemon.dir / "other"
    for options, expected in [
        (["--socket", daemon.path, "--state-dir", state], "another process listens"),
        (["--socket", daemon.log, "--state-dir", state], "is not a socket"),
        (["--socket", elsewhere, "--state-dir", daemon.state], "another `namegate serve` is using"),
        (["--socket", elsewhere, "--state-dir", world.dir], "others than root can write"),
        (["--socket", elsewhere, "--state-dir", state, "--worker-user", "root"], "cannot be root"),
        (["--socket", elsewhere, "--state-dir", state, "--workers", "0"], "--workers takes"),
        (["--socket", elsewhere, "--state-dir", state, "--egress-ip", P1], "does not hold"),
    ]:
        failed = world.namegate("serve", *map(str, options))
        assert failed.status == 2 and expected in failed.stderr
    assert "needs root" in world.namegate("serve", user=True).stderr
    assert "start `namegate serve`" in world.namegate("list", "--socket", elsewhere).stderr
    assert reaches_db(box) and daemon.ids() == ["a"]


def test_systemd_is_told_and_a_stop_completes_the_log(world: World, daemon: Daemon) -> None:
    daemon.kill()
    manager = world.host.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind(str(world.dir / "notify"))
    daemon.start(env={"NOTIFY_SOCKET": str(world.dir / "notify")})
    assert manager.recv(100) == b"READY=1"
    assert reaches_db(daemon.attach("a", DB))
    daemon.process.popen.send_signal(signal.SIGTERM)
    daemon.process.ok()
    assert manager.recv(100) == b"STOPPING=1" and not daemon.path.exists()
    assert daemon.records(sandbox="a", reason="allowed", bytes_sent=2)


def test_metrics_count_and_have_the_same_series_whatever_happens(daemon: Daemon) -> None:
    before = daemon.metrics()
    boxes = [daemon.attach(name, DB) for name in "ab"]
    for n, box in enumerate(boxes):
        assert reaches_db(box) and box.resolve(f"no{n}.example.test") == []
    daemon.ok("DELETE", "sandboxes/a")
    daemon.metrics()
    after = daemon.metrics()
    assert after.keys() == before.keys()
    assert {name: value for name, value in after.items() if value} == {
        'sandboxes{gate="open"}': 1, "workers": 2, "pins": 1, "open_flows": 1, "flows_total": 1, "sent_bytes_total": 2,
        "received_bytes_total": 2, 'blocks_total{reason="not_allowed"}': 2}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool, of the package prometheus, is not installed")
def test_promtool_accepts_the_metrics(daemon: Daemon) -> None:
    subprocess.run(["promtool", "check", "metrics"], input=daemon.ok("GET", "metrics"), text=True, check=True)
