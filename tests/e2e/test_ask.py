"""--ask: a connection to an unlisted name waits, and nothing about it leaves until someone says so."""

import json
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dns.reversename
import pytest
from dns.rcode import NOERROR, NXDOMAIN

from test_lock import CDN, CONTENT, PAD, Host, locked, status
from world import INTERNAL, P1, P1_V6, P2, UPSTREAM, Sandbox, World, echoed, eventually, in_background
from world.daemon import Api

NEW, PORT = "new.test", 7000


@dataclass
class Asking:
    box: Sandbox
    api: Api

    def waiting(self) -> dict[str, int]:
        return {each["target"]: each["connections"] for each in self.api.show("a")["waiting"]}

    def hold(self, name: str = NEW, port: int = PORT, kind: str = "A") -> socket.socket:
        before = self.waiting().get(f"{name}:{port}", 0)
        connection = self.box.connect(self.box.resolve(name, kind)[0], port)
        eventually(lambda: self.waiting().get(f"{name}:{port}") == before + 1)
        return connection

    def answer(self, word: str, target: str = f"{NEW}:{PORT}") -> int:
        return self.api.call("POST", "/v1/sandboxes/a/answers", {"target": target, "answer": word})[0]

    def address(self, name: str) -> str:
        """As glibc finds it, by way of the search list."""
        return str(self.box.python(f"socket.getaddrinfo({name!r}, 1, socket.AF_INET)[0][4][0]"))

    def name_at(self, address: str) -> str:
        return self.box.ask(str(dns.reversename.from_address(address)), "PTR").answer[0][0].to_text().rstrip(".")


def asking(world: World, policy: str = "", **how: Any) -> Asking:
    api = Api(world, world.dir / "control.sock")
    return Asking(world.sandbox(policy=policy, options=["--ask", "--control-socket", api.path], **how), api)


@pytest.fixture
def echoing(world: World) -> None:
    world.dns.set(NEW, P1)
    world.tcp("0.0.0.0", PORT)


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_curls_first_attempt_succeeds_and_nothing_left_before_the_answer(world: World, scheme: str) -> None:
    world.site(NEW, P1)
    run = world.start("curl", "-sS", f"{scheme}://{NEW}/", options=["--ask", "--fail-on-block"])
    asked = run.logged(reason="asked", layer="packet", name=NEW, program="curl")
    shown = world.namegate("show", str(asked["sandbox"])).ok()
    assert re.search(rf"{NEW}:{asked['port']} +curl +1 ", shown)
    assert world.dns.asked() == [] and not world.witness.reached()
    world.namegate("allow", str(asked["sandbox"]), NEW, "--for", "1m").ok()
    assert run.wait().ok() == f"hello from {NEW}\n" and f"asked about {NEW}:" in run.stderr
    assert run.logged(reason="allowed", name=NEW, address=P1, port=asked["port"])


def test_no_kind_of_lookup_takes_the_name_out(world: World) -> None:
    Path("/etc/resolv.conf").write_text(f"nameserver {UPSTREAM}\nsearch corp.test\n")
    run = asking(world, 'allow = ["*.corp.test"]')
    for family in ("AF_INET", "AF_INET6", "AF_UNSPEC"):
        assert run.name_at(run.box.python(f"socket.getaddrinfo({NEW!r}, 1, socket.{family})[0][4][0]")) == NEW
    for name, kind in [(NEW, "HTTPS"), (NEW, "CNAME"), (f"_http._tcp.{NEW}", "SRV")]:
        reply = run.box.ask(name, kind)
        assert reply.rcode() == NOERROR and not reply.answer
    assert run.box.ask("text.test", "TXT").rcode() == NXDOMAIN
    run.hold(port=80).sendall(b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n")
    done = run.box.finish()
    assert world.dns.asked() == [] and not world.witness.reached() and done.status == 0
    assert {each["name"] for each in done.records(verdict="deny")} == {"text.test", NEW}
    assert f"--allow {NEW}:80" in done.stderr


@pytest.mark.parametrize("ndots", [1, 5])
def test_a_search_ends_at_the_name_that_was_meant(world: World, ndots: int) -> None:
    Path("/etc/resolv.conf").write_text(f"nameserver {UPSTREAM}\nsearch a.test b.test\noptions ndots:{ndots}\n")
    for name in ("api.b.test", "db.prod.b.test", "ok.example"):
        world.dns.set(name, P1)
    run = asking(world, 'allow = ["api.b.test", "db.prod.b.test", "ok.example", "gone.example"]\n'
                 'deny = ["bad.example", "secret.a.test"]\nquiet = ["noise.example", "chatter"]')
    assert {run.address(name) for name in ("api", "db.prod", "ok.example")} == {P1}
    meant = {"new.example": "new.example", "short": "short.a.test", "x.y.b.test": "x.y.b.test"}
    assert {name: run.name_at(run.address(name)) for name in meant} == meant
    for name in ("bad.example", "noise.example", "gone.example", "secret", "chatter", "metadata"):
        with pytest.raises(OSError):
            run.address(name)


def test_a_short_name_with_a_dot_is_found_in_its_domain_once_it_is_allowed(world: World, echoing: None) -> None:
    Path("/etc/resolv.conf").write_text(f"nameserver {UPSTREAM}\nsearch corp.test\n")
    world.dns.set("db.prod.corp.test", P1)
    run = asking(world, f'allow = ["*.corp.test:{PORT}"]')
    held = run.hold("db.prod")
    assert run.answer("once", f"db.prod:{PORT}") == 200 and echoed(held)


@pytest.mark.parametrize("kind, real", [("A", P1_V6), ("AAAA", P1)])
def test_an_update_releases_a_server_that_speaks_first_and_the_address_goes_on_working(world: World, kind: str,
                                                                                       real: str) -> None:
    world.dns.set(NEW, real)
    world.tcp(real, 25, lambda connection: connection.sendall(b"220 ready\r\n"))
    world.udp(real, PORT)
    deny = 'deny = ["240.0.0.0/4", "fc00::/7"]\n'
    run = asking(world, f'{deny}allow = ["{P2}"]')
    held = run.hold(port=25, kind=kind)
    invented = held.getpeername()[0]
    assert run.box.refused(invented, 443, udp=True) and run.box.refused(invented, PORT, udp=True)
    run.box.logged(reason="not_allowed", name=NEW, protocol="udp")
    run.api.update("a", policy=f'{deny}allow = ["{P2}", "{NEW}:25", "{NEW}:{PORT}/udp"]')
    assert held.recv(99) == run.box.connect(invented, 25).recv(99) == b"220 ready\r\n"
    assert run.box.echoes(invented, PORT, udp=True) and run.box.refused(invented, 443, udp=True)
    assert run.box.resolve(NEW, "AAAA" if kind == "A" else "A") == [real]


def test_the_real_address_is_vetted_and_its_rules_bind(world: World, echoing: None) -> None:
    world.site("checked.test", P1)
    for name, address in [("inside.test", INTERNAL), ("loop.test", "127.0.0.1"), ("ranged.test", P2)]:
        world.dns.set(name, address)
    run = asking(world, f'deny = ["{P2}"]\n[[rule]]\nallow = ["checked.test:443,{PORT}"]\nrequests = ["GET /ok"]')
    for name, reason in [("inside.test", "private_address"), ("loop.test", "forbidden_address"),
                         ("ranged.test", "denied"), ("none.test", "dial_failed")]:
        held = run.hold(name)
        assert run.answer("once", f"{name}:{PORT}") == 200 and not echoed(held)
        run.box.logged(reason=reason, name=name)
    assert not world.witness.reached()
    assert run.box.resolve("checked.test") == [P1]
    held = run.hold()
    held.sendall(b"POST /loot HTTP/1.1\r\nHost: checked.test\r\n\r\n")
    assert run.answer("run") == 200 and held.recv(12) == b"HTTP/1.1 403" and not world.witness.saw(b"loot")


def test_once_is_for_the_connections_that_wait_for_as_long_as_they_last(world: World, echoing: None) -> None:
    run = asking(world)
    first, second = run.hold(), run.hold()
    assert run.answer("once") == 200 and echoed(first) and echoed(second)
    third = run.hold()
    assert not run.box.echoes(P1, PORT)
    run.api.allow("a", "other.test", 60)
    assert run.answer("no") == 200 and not echoed(third) and echoed(first)
    assert not run.box.echoes(run.address(NEW), PORT) and run.waiting() == {}
    run.api.update("a", policy=f'deny = ["{NEW}"]')
    assert not echoed(first)


@pytest.mark.parametrize("scheme, port", [("https", 443), ("http", 80)])
def test_once_is_kept_for_the_retry_of_a_client_that_gave_up(world: World, scheme: str, port: int) -> None:
    world.site(NEW, P1)
    run = asking(world)
    assert run.box.run("curl", "-m0.3", f"{scheme}://{NEW}/").returncode == 28
    run.box.logged(reason="not_allowed", name=NEW, port=port)
    notice, = run.api.call("GET", "/v1/sandboxes/a/notices")[1]["notices"]
    assert notice["once"] and run.waiting() == {} and run.answer("once", notice["target"]) == 200
    assert run.box.run("curl", "-sS", f"{scheme}://{NEW}/").stdout == f"hello from {NEW}\n"
    assert len(world.web.requests(1)) == 1
    run.hold(port=port)


def test_once_is_not_spent_on_a_connection_that_may_have_given_up(world: World, echoing: None) -> None:
    run = asking(world)
    half = run.hold()
    half.sendall(b"last words")
    half.shutdown(socket.SHUT_WR)
    run.waiting()
    assert run.answer("once") == 200 and half.recv(99) == b"last words"
    assert run.box.echoes(run.address(NEW), PORT)
    run.hold()


def test_an_answer_for_the_run_lifts_no_rule_that_comes_later(world: World) -> None:
    world.site("git.corp.test", P1)
    run = asking(world, 'rule = [{allow = ["*.corp.test"], phases = ["work"], requests = ["GET /open"]}]')
    assert run.answer("run", "git.corp.test") == 200 and run.answer("run", "*.corp.test") == 400
    for phase, code in (("", "200"), ("work", "403"), ("", "200")):
        run.api.update("a", phase=phase)
        assert run.box.run("curl", "-so/dev/null", "-w%{http_code}", "http://git.corp.test/").stdout == code


def test_another_port_of_a_secrets_host_is_not_offered(world: World) -> None:
    world.dns.set(NEW, P1)
    run = asking(world, f'allow = ["{NEW}:443"]\nsecret.TOKEN.hosts = ["{NEW}"]', env={"TOKEN": "not-for-the-sandbox"})
    assert run.box.refused(run.address(NEW), 8443) and run.box.logged(reason="wrong_port")
    notice, = run.api.call("GET", "/v1/sandboxes/a/notices")[1]["notices"]
    assert not notice.get("target")


def test_what_the_policy_has_settled_is_never_asked_about(world: World) -> None:
    world.dns.set("web.test", P1)
    run = asking(world, 'allow = ["web.test"]\ndeny = ["bad.test", "half.test:7000"]\nquiet = ["noise.test"]')
    for name in ("bad.test", "noise.test", "metadata.google.internal"):
        assert run.box.ask(name).rcode() == NXDOMAIN and run.answer("once", f"{name}:443") == 409
    assert not run.box.echoes(run.address("half.test"), PORT) and run.answer("once", f"half.test:{PORT}") == 409
    assert run.box.refused(run.address("web.test"), 22) and run.box.refused(P2, PORT)
    assert not run.box.echoes("247.0.9.9", PORT) and run.waiting() == {}
    assert [run.answer("maybe"), run.answer("once", "half.test"), run.answer("no", "*.test:1")] == [400] * 3


def test_a_flood_of_questions_is_bounded_and_leaves_room_for_allowed_traffic(world: World, echoing: None) -> None:
    run = asking(world, f'allow = ["{NEW}:{PORT}"]\nlimits = {{ connections = 80 }}')
    address = run.address("flood.test")
    for port in range(1000, 1050):
        with suppress(ConnectionResetError):
            run.box.connect(address, port)
    run.box.logged(reason="not_allowed", port=1049, detail="too many wait for an answer")
    assert len(run.waiting()) == 32
    for _ in range(8):
        run.hold("flood.test", 1000)
    assert not run.box.echoes(address, 1000) and run.box.echoes(run.address(NEW), PORT)


def test_no_sandbox_reaches_the_socket(world: World, echoing: None) -> None:
    box = world.sandbox(options=["--ask"])
    held = box.connect(box.resolve(NEW)[0], PORT)
    name = box.logged(reason="asked", port=PORT)["sandbox"]
    address = f"\0namegate/{name}"
    isolated = world.sandbox(options=["--isolate"], env={"HOME": "/nonexistent"})
    for each in (box, world.sandbox(options=["--ask", "--expose", "/run"]), isolated):
        with pytest.raises(ConnectionRefusedError):
            each.python(f"socket.socket(socket.AF_UNIX).connect({address!r})")
    assert json.loads(world.namegate("show", str(name), "--json").ok())["waiting"]
    world.namegate("allow", str(name), f"{NEW}:{PORT}", "--for", "1m").ok()
    assert echoed(held)


@pytest.mark.parametrize("content, result", [(CONTENT[PAD], "fetched"), (b"other bytes", "hash_mismatch")])
def test_a_locked_download_is_checked_at_a_host_that_is_allowed_only_when_asked(world: World, content: bytes,
                                                                                result: str) -> None:
    host, cdn = Host(world), Host(world, CDN, P2)
    host.answers[PAD] = 302, {"Location": f"https://{CDN}/x.tgz"}, b""
    cdn.answers["/x.tgz"] = 200, {}, content
    api = Api(world, world.dir / "control.sock")
    run = Asking(locked(world, "--ask", "--control-socket", api.path), api)
    in_background(lambda: eventually(run.waiting) and run.answer("once", f"{CDN}:443"))
    assert (status(run.box, PAD, "-L") == "200") == (result == "fetched")
    assert run.box.logged(reason=result, name=CDN, package="pkg:npm/pad@1.0.0")
    host.answers[PAD] = 302, {"Location": "https://later.test:8443/x.tgz"}, b""
    assert status(run.box, PAD) == ("502 bad_response" if result == "fetched" else "403 hash_mismatch")
