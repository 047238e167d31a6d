"""Allowed names resolve as they do on the host: /etc/hosts, the search list, other records, canonical names."""

import re
import socket
import ssl
import time
from collections.abc import Iterator
from pathlib import Path

import dns.flags
import dns.reversename
import dns.rrset
import pytest
from dns.message import Message
from dns.rcode import NOERROR, NXDOMAIN, SERVFAIL

from world import (INTERNAL, INTERNAL_V6, P1, P1_V6, P2, P3, PRIVATE, UPSTREAM, Process, Question, Sandbox, World, echo,
                   eventually, serve_tcp)
from world.daemon import Api, Daemon

API, DB, PORT = "api.example.test", "db.example.test", 7000
HOSTS = Path("/etc/hosts")
POD_SEARCH = ["jobs.svc.cluster.local", "svc.cluster.local", "cluster.local"]


@pytest.fixture(autouse=True)
def own_hosts_file() -> Iterator[None]:
    before = HOSTS.read_text()
    yield
    HOSTS.write_text(before)


def search(lines: str) -> None:
    Path("/etc/resolv.conf").write_text(f"nameserver {UPSTREAM}\n{lines}\n")


def blocked(run: Process) -> set[str]:
    return {str(record["name"]) for record in run.records(verdict="deny")}


def data(reply: Message) -> list[str]:
    return sorted(record.to_text() for each in reply.answer for record in each)


def looked_up(box: Sandbox, name: str) -> tuple[str, set[str]]:
    """The canonical name and the addresses, as glibc gives them."""
    found = box.python(f"socket.getaddrinfo({name!r}, 1, flags=socket.AI_CANONNAME)")
    return found[0][3], {each[4][0] for each in found}


def with_own_etc(world: World, script: str) -> Process:
    """Runs a script for which /etc is ./etc."""
    world.write("etc/resolv.conf", "")
    script = script.replace("RUN", f"namegate run {' '.join(world.host_options)}")
    return world.spawn("unshare", "--mount", "sh", "-ec", f"mount --bind etc /etc; {script}")


# /etc/hosts


def test_the_hosts_file_answers_for_allowed_names_only(world: World) -> None:
    HOSTS.write_bytes(f"# {P3} {DB}\r\n  {P1}\tDB.Example.Test.  alias.example.test # {API}\r\nnonsense {DB}\r\n"
                      f"{P1_V6} {DB}\r\n{P2} {DB}\r\n{P3} unlisted.test\r\n{P2} four.example.test".encode())
    world.dns.set("*.example.test", P3, P1_V6)
    world.tcp("0.0.0.0", PORT)
    box = world.sandbox(allow=[f"*.example.test:{PORT}"])
    assert "example" not in box.run("cat", HOSTS).stdout and box.refused(P1, PORT)
    assert looked_up(box, DB) == (DB, {P1, P2, P1_V6}) and box.echoes(P1, PORT)
    assert looked_up(box, "alias.example.test") == (DB, {P1})
    assert looked_up(box, "four.example.test")[1] == {P2}
    assert box.ask("unlisted.test").rcode() == NXDOMAIN and box.refused(P3, PORT)
    assert world.dns.asked() == [] and box.resolve(API) == [P3]


def test_what_the_hosts_file_says_is_vetted(world: World) -> None:
    HOSTS.write_text(f"{INTERNAL} {DB} {API}\n{P2} denied.example.test\n0.0.0.0 ads.example.test\n")
    world.dns.set("*", P1)
    world.tcp(INTERNAL, PORT)
    box = world.sandbox(policy=f'allow = ["*.example.test"]\ndeny = ["{P2}"]\n'
                               f'[[rule]]\nallow = ["{API}:{PORT}"]\nprivate = ["{PRIVATE}"]')
    for name, reason in ((DB, "private_address"), ("denied.example.test", "denied"),
                         ("ads.example.test", "forbidden_address")):
        assert box.resolve(name) == [] and "/etc/hosts" in box.logged(name=name, reason=reason)["detail"]
    assert box.pins() == {}
    assert looked_up(box, API) == (API, {INTERNAL}) and box.echoes(INTERNAL, PORT)


def test_a_name_for_the_hosts_loopback_points_to_host_port_and_that_works(world: World) -> None:
    HOSTS.write_text(f"127.0.0.1 localhost {DB}\n")
    port = serve_tcp(world.host, "127.0.0.1", 0, echo)
    command = ("bash", "-c", f"echo >/dev/tcp/{DB}/{port}")
    failed = world.run(*command, allow=[f"{DB}:{port}"])
    assert failed.status != 0 and f"--host-port {port}" in failed.stderr
    world.run(*command, options=["--host-port", str(port), "--fail-on-block"]).ok()


@pytest.mark.parametrize("serve", [False, True], ids=["run", "serve"])
def test_a_changed_hosts_file_is_followed_however_large(world: World, serve: bool) -> None:
    world.dns.set(API, P1)
    policy = 'allow = ["*.example.test"]'
    box = Daemon(world, workers=1).attach("a", policy) if serve else world.sandbox(policy=policy)
    assert box.resolve(API) == [P1]
    HOSTS.write_text("".join(f"0.0.0.0 ad{n}.example.test\n" for n in range(40000)) + f"{P2} {API}\n")
    eventually(lambda: box.resolve(API) == [P2])
    assert box.resolve("ad39999.example.test") == [] and set(world.dns.asked()) == {API}


def test_a_container_with_a_copy_of_the_hosts_file_need_not_ask(world: World) -> None:
    HOSTS.write_text(f"{P1} {DB}\n{P2} unlisted.test\n{P3} {API}\n{INTERNAL} inner.example.test\n")
    world.tcp("0.0.0.0", PORT)
    daemon = Daemon(world, workers=1)
    box = daemon.attach("a", f'allow = ["{DB}:{PORT}", "inner.example.test:{PORT}"]')
    assert box.echoes(P1, PORT) and box.refused(P1, PORT + 1)
    assert all(box.refused(address, PORT) for address in (P2, P3, INTERNAL))
    daemon.allow("a", f"{API}:{PORT}", 60)
    eventually(lambda: not box.refused(P3, PORT))
    assert box.echoes(P3, PORT)


@pytest.mark.parametrize("order, listed_twice, listed_once", [
    ("files dns", P2, P3), ("dns files", P1, P3), ("dns", P1, None)])
def test_the_hosts_file_counts_where_nsswitch_puts_it(world: World, order: str, listed_twice: str,
                                                      listed_once: str | None) -> None:
    world.dns.set(API, P1)
    world.write("etc/nsswitch.conf", f"hosts: {order}")
    world.write("etc/hosts", f"{P2} {API}\n{P3} {DB}")
    done = with_own_etc(world, f"RUN --allow {API} --allow {DB} -- getent ahostsv4 {API} {DB}").wait()
    assert re.findall(r"(\S+) +STREAM", done.stdout) == [listed_twice, *filter(None, [listed_once])]


def test_the_machines_name_is_the_sandboxs_unless_a_rule_lists_it(world: World) -> None:
    world.write("etc/hosts", f"{P1} {DB}")
    lookups = "; ".join(f"RUN --allow {name} -- getent ahostsv4 {DB}" for name in (API, DB))
    found = with_own_etc(world, f'unshare --uts sh -ec "hostname {DB}; {lookups}"').ok()
    assert re.findall(r"(\S+) +STREAM", found) == ["127.0.1.1", P1]


def test_the_command_cannot_write_the_hosts_file_that_the_gate_reads(world: World) -> None:
    real = world.write("real-hosts", "")
    (world.dir / "etc").mkdir()
    (world.dir / "etc/hosts").symlink_to(real)
    assert with_own_etc(world, f"RUN -- sh -c 'echo {P2} {API} >{real}'").wait().status == 2
    assert real.read_text() == ""


def test_a_hosts_file_that_the_command_could_have_made_is_not_believed(world: World) -> None:
    world.dns.set(API, P1)
    script = f"echo {P2} {API} >/etc/hosts; read _; rm /etc/hosts; getent ahostsv4 {API}"
    ours, theirs = socket.socketpair()
    world.write("etc/resolv.conf", "")
    with ours, theirs:
        run = world.spawn("unshare", "--mount", "sh", "-ec", 'mount --bind etc /etc; exec "$@"', "-", "namegate", "run",
                          *world.host_options, "--allow", API, "--", "sh", "-c", script, stdin=theirs)
        eventually(lambda: "the command could have written" in run.stderr)
    assert run.ok().split()[0] == P1


# The search list


CLIENT = r"""
#include <netdb.h>
int main(int count, char** names) {
  struct addrinfo* found;
  int failures = 0;
  while (--count > 0) failures += getaddrinfo(*++names, 0, 0, &found) != 0;
  return failures;
}
"""


@pytest.mark.parametrize("ndots", [1, 5])
def test_misses_along_the_search_list_are_no_blocks_in_any_client(world: World, ndots: int) -> None:
    search(f"domain old.test\nsearch first.test Example.Test. last.test\noptions ndots:{ndots}")
    for name in (API, "db.eu.example.test", "www.other.test"):
        world.dns.set(name, P1)
    world.spawn("musl-gcc", "-static", "-o", "musl", world.write("client.c", CLIENT)).ok()
    box = world.sandbox(allow=[API, "db.eu.example.test", "www.other.test", "gone.other.test"])
    assert looked_up(box, "api") == (API, {P1})
    for client in (["getent", "hosts"], ["getent", "ahosts"], ["./musl"]):
        # With as many dots as ndots, musl does not search.
        names = ["api", API, "www.other.test", *["db.eu"] * (ndots > 1 or client != ["./musl"])]
        assert box.run(*client, *names).returncode == 0
        assert box.run(*client, "gone.other.test").returncode != 0
    run = box.finish()
    assert blocked(run) == set() and "blocked" not in run.stderr and run.records(reason="search_miss")
    assert set(world.dns.asked()) == {API, "db.eu.example.test", "www.other.test", "gone.other.test"}


@pytest.mark.parametrize("ndots", [1, 5])
def test_a_refused_name_is_reported_once_as_it_can_be_allowed(world: World, ndots: int) -> None:
    search(f"search wild.test example.test last.test\noptions ndots:{ndots}")
    HOSTS.write_text(f"{P1} printer\n")
    run = world.run("getent", "ahosts", "evil.test", "db", "a.b.example.test", "printer", "no.wild.test",
                    policy='allow = ["*.wild.test"]\ndeny = ["no.wild.test"]')
    expected = ["a.b.example.test", DB, "evil.test", "no.wild.test", "printer"]
    assert sorted(re.findall(r"blocked (\S+)", run.stderr)) == sorted(blocked(run)) == expected
    assert all(name.endswith(".wild.test") for name in world.dns.asked())


def test_a_search_domain_hides_no_refusal(world: World) -> None:
    search("search example.test corp.test")
    world.dns.set("*", P1)
    box = world.sandbox(policy=f'allow = ["{API}", "db.corp.test"]\ndeny = ["{DB}"]')
    names = ["stolen.evil.test.example.test", "stolen.cluster.local", f"{API}.evil.test",
             "stolen.other.test.x.svc.cluster.local", DB]
    for name in names:
        assert box.ask(name).rcode() == NXDOMAIN
    assert box.resolve(API) == box.resolve("db.corp.test") == [P1]
    box.logged(verdict="deny", name=names[0])
    assert box.ask(f"{API}.corp.test").rcode() == NXDOMAIN
    run = box.finish()
    assert blocked(run) >= set(names) and run.records(name=f"{API}.corp.test")
    assert set(world.dns.asked()) == {API, "db.corp.test"}


def test_only_a_name_that_is_found_makes_a_refusal_a_miss(world: World) -> None:
    search("search wild.test example.test")
    world.dns.script("empty.example.wild.test", lambda question: [question.reply()])
    world.dns.script("db.wild.test", lambda question: [question.reply()])
    world.dns.script("failed.example.wild.test", lambda question: [question.reply(rcode=SERVFAIL)])
    world.dns.set("six.example.wild.test", P1_V6)
    box = world.sandbox(allow=["*.wild.test"])
    for name in ("empty.example", "failed.example", "six.example", "db"):
        for asked in (f"{name}.wild.test", f"{name}.example.test", name):
            box.ask(asked, "AAAA")
            box.ask(asked)
    assert blocked(box.finish()) - {"failed.example.wild.test"} == {"empty.example", "failed.example", DB}


@pytest.mark.parametrize("domains", [POD_SEARCH, ["example.test"]])
def test_a_name_in_a_pods_namespace_hides_no_refusal_in_another(world: World, domains: list[str]) -> None:
    search(f"search {' '.join(domains)}")
    world.dns.set("db.jobs.svc.cluster.local", P1)
    box = world.sandbox(allow=["db.jobs.svc.cluster.local"])
    assert box.resolve("db.jobs.svc.cluster.local") == [P1]
    assert box.ask("db.prod.svc.cluster.local").rcode() == NXDOMAIN
    assert blocked(box.finish()) == {"db.prod.svc.cluster.local"}


def test_a_miss_waits_for_a_slow_answer(world: World) -> None:
    def slowly(question: Question) -> Iterator[Message]:
        time.sleep(1.4)
        yield world.dns.answer(question)

    search("search first.test example.test")
    world.dns.set(API, P1)
    world.dns.script(API, slowly)
    world.run("getent", "ahostsv4", "api", allow=[API], options=["--fail-on-block"]).ok()


def test_a_short_name_reaches_its_site_under_the_full_names_rules(world: World) -> None:
    search("search example.test")
    world.site(API, P1, config="server_name api;")
    world.site("other.example.test", P1)
    box = world.sandbox(policy=f'[[rule]]\nallow = ["{API}:80"]\nrequests = ["GET /"]\n'
                               f'[[rule]]\nallow = ["{API}:443"]')
    assert box.run("curl", "-sk", "http://api/", "https://api/").stdout == f"hello from {API}\n" * 2
    assert "request_not_allowed" in box.run("curl", "-s", "http://api/more").stdout
    assert "not_allowed" in box.run("curl", "-s", "-H", "Host: other", "http://api/").stdout


def test_a_short_name_has_the_full_names_secret_and_its_guards(world: World) -> None:
    real = "ghp_RealValue0123456789RealValue0123456789"
    search("search example.test")
    world.site(API, config=f"return 200 '{real} $http_host';")
    box = world.sandbox(allow=[API], options=[f"--secret=TOKEN@{API}"], env={"TOKEN": real})
    placeholder = box.python("os.environ['TOKEN']")
    assert box.run("curl", "-s", "http://api/").stdout == f"{placeholder} api"
    assert box.run("curl", "-sk", "https://api/").stdout == f"{placeholder} {API}"
    assert "foreign_credential" in box.run("curl", "-s", "-H", "Authorization: Bearer theirs", "http://api/").stdout


def test_a_terminated_connection_by_a_short_name_outlasts_an_update(world: World) -> None:
    search("search example.test")
    world.site(API, P1)
    api, policy = Api(world, world.dir / "control.sock"), f'[[rule]]\nallow = ["{API}"]\nrequests = ["GET /"]'
    box = world.sandbox(policy=policy, options=["--control-socket", api.path])
    assert box.resolve("api") == [P1]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(box.connect(P1, 443), server_hostname="api") as client:
        api.update("a", policy=f'allow = ["{DB}"]\n{policy}')
        client.sendall(b"GET / HTTP/1.1\r\nHost: api\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"


def test_a_short_name_gets_past_a_dead_address_that_it_shares(world: World) -> None:
    search("search example.test")
    world.site(API, P2, config="server_name api;")
    world.dns.set(API, P1, P2)
    world.dns.set(DB, P1)
    box = world.sandbox(allow=[API, DB])
    assert P1 in box.resolve("api") and box.resolve(DB) == [P1]
    assert box.run("curl", "-sk", "--resolve", f"api:443:{P1}", "https://api/").stdout == f"hello from {API}\n"


def test_only_one_label_stands_for_a_longer_name_and_never_a_denied_one(world: World) -> None:
    search("search example.test")
    world.site("*.example.test", P1)
    box = world.sandbox(policy='allow = ["*.example.test"]\ndeny = ["admin"]')
    for short in ("evil.test", "admin"):
        assert box.resolve(f"{short}.example.test") == [P1]
        assert "Forbidden by namegate" in box.run("curl", "-s", "-H", f"Host: {short}", f"http://{P1}/").stdout


def test_an_attached_sandbox_is_told_the_list_and_may_have_a_pods_or_none(world: World) -> None:
    search("search wild.test example.test\noptions ndots:2 timeout:9")
    world.dns.set(API, P1)
    daemon = Daemon(world, "--dns-search", "k8s.test", workers=1)
    box = daemon.attach("a", f'allow = ["{API}", "*.wild.test"]')
    network = daemon.show("a")["network"]
    assert (network["search"], network["options"]) == (["wild.test", "example.test"], ["ndots:2"])
    assert box.resolve("api") == [P1]
    for name in (API, "evil.test"):
        for domain in (*POD_SEARCH, "jobs.svc.k8s.test"):
            assert box.ask(f"{name}.{domain}").rcode() == NXDOMAIN
        box.ask(name)
    daemon.ok("DELETE", "sandboxes/a")
    eventually(lambda: len(daemon.records(reason="search_miss")) == 8 and blocked(daemon.process))
    assert blocked(daemon.process) == {"evil.test"}


# Other records


SRV = f"_mongodb._tcp.{DB}"


def with_records(allow: str, kinds: str = '"SRV", "TXT"') -> str:
    return f'[[rule]]\nallow = ["{allow}"]\nrecords = [{kinds}]\n'


@pytest.mark.parametrize("allow", [DB, "*.example.test"])
def test_listed_types_are_answered_and_their_targets_judged_by_name(world: World, allow: str) -> None:
    targets = ["0 0 0 .", f"0 5 27017 {DB}.", "1 5 27017 evil.test."]
    world.dns.set_records(SRV, "SRV", *targets)
    world.dns.set_records(DB, "TXT", '"authSource=admin" "\\000\\255"', '""')
    world.dns.set_records(DB, "MX", f"10 {DB}.")
    box = world.sandbox(policy=with_records(allow))
    for _ in range(2):
        assert data(box.ask(SRV, "SRV")) == targets
        assert data(box.ask(DB, "TXT")) == ['""', '"authSource=admin" "\\000\\255"']
        assert data(box.ask(DB, "MX")) == []
    assert box.ask("evil.test").rcode() == box.ask("_mongodb._tcp.evil.test", "SRV").rcode() == NXDOMAIN
    assert world.dns.asked() == [SRV, DB] and box.pins() == {}


def test_without_the_key_there_is_a_hint_but_for_routine_queries(world: World) -> None:
    box = world.sandbox(allow=[DB], options=["--fail-on-block"])
    for name, kind in ((f"_http._tcp.{DB}", "SRV"), (f"_https._tcp.{DB}", "SRV"), (DB, "HTTPS"), (DB, "CNAME"),
                       (f"_8443._https.{DB}", "HTTPS"), (SRV, "SRV"), (DB, "TXT")):
        assert data(box.ask(name, kind)) == []
    run = box.finish()
    assert run.status == 0 and world.witness.packets() == []
    assert [re.findall(r"give (\S+) .*records = (\S+)", line) for line in run.stderr.splitlines()] == [
        [(DB, '["SRV"]')], [(DB, '["TXT"]')]]


def test_an_invented_service_name_is_recorded_whatever_its_type(world: World) -> None:
    box = world.sandbox(allow=[DB])
    queries = {f"_a.{DB}": "HTTPS", f"_b.{DB}": "CNAME", f"_c._https.{DB}": "SVCB", f"_65536._https.{DB}": "HTTPS"}
    assert {box.ask(name, kind).rcode() for name, kind in queries.items()} == {NXDOMAIN}
    assert {record["name"] for record in box.finish().records(reason="note")} == set(queries)


def test_records_follow_aliases_denials_and_updates(world: World) -> None:
    world.dns.set(API, "mail.cdn.test")
    world.dns.set_records("mail.cdn.test", "MX", "10 mx.cdn.test.")
    api = Api(world, world.dir / "control.sock")
    policy = with_records("*.example.test", '"MX", "SRV"')
    box = world.sandbox(policy=policy, options=["--control-socket", api.path])
    assert data(box.ask(API, "MX")) == ["10 mx.cdn.test."]
    api.update("a", policy=f'deny = ["mail.cdn.test", "{DB}"]\n{policy}')
    assert box.ask(API, "MX").rcode() == box.ask(SRV, "SRV").rcode() == NXDOMAIN
    api.update("a", policy=f'allow = ["{API}"]')
    assert data(box.ask(API, "MX")) == [] and world.dns.asked() == [API, API]


def test_large_records_come_by_tcp_whole_or_not_at_all(world: World) -> None:
    def texts(count: int) -> list[str]:
        return [f'"{n:0250}"' for n in range(count)]

    def malformed(question: Question) -> list[bytes]:
        text = dns.rrset.from_text(question.name + ".", 60, "IN", "TXT", "abc")
        return [question.reply([text]).to_wire().replace(b"\3abc", b"\4abc")]

    world.dns.set_records(DB, "TXT", *texts(40))
    world.dns.set_records(API, "TXT", *texts(80))
    world.dns.script("bad.example.test", malformed)
    box = world.sandbox(policy=with_records("*.example.test"))
    assert box.ask(DB, "TXT").flags & dns.flags.TC and data(box.ask(DB, "TXT", tcp=True)) == texts(40)
    assert box.ask(API, "TXT", tcp=True).rcode() == box.ask("bad.example.test", "TXT").rcode() == SERVFAIL
    assert "16" in box.logged(reason="upstream_failed", name=API)["detail"]


# Canonical names, and names of addresses


def test_an_allowed_canonical_name_is_given_and_can_be_connected_by(world: World) -> None:
    world.site(DB, P1)
    world.dns.set(API, "hop.cdn.test")
    world.dns.set("hop.cdn.test", DB)
    box = world.sandbox(policy=f'allow = ["{API}"]\n[[rule]]\nallow = ["{DB}"]\nrequests = ["GET /"]')
    assert box.ask(str(dns.reversename.from_address(P1)), "PTR").rcode() == NXDOMAIN
    assert looked_up(box, API) == (DB, {P1}) and box.python(f"socket.getnameinfo(('{P1}', 1), 0)[0]") == DB
    curl = ["curl", "-s", "--resolve", f"{DB}:443:{P1}"]
    assert box.run(*curl, f"https://{DB}/").stdout == f"hello from {DB}\n"
    assert "request_not_allowed" in box.run(*curl, f"https://{DB}/more").stdout
    assert world.dns.asked("A") == [API]


def test_reverse_lookups_are_answered_from_the_pins_and_hide_nothing(world: World) -> None:
    world.dns.set(API, "edge.cdn.test")
    world.dns.set("edge.cdn.test", P1_V6)
    box = world.sandbox(allow=[API])
    assert looked_up(box, API) == (API, {P1_V6})
    assert data(box.ask(str(dns.reversename.from_address(P1_V6)), "PTR")) == [API + "."]
    for name in (str(dns.reversename.from_address(P2)), "stolen.in-addr.arpa"):
        assert box.ask(name, "PTR").rcode() == NXDOMAIN
    assert blocked(box.finish()) == {"stolen.in-addr.arpa"} and world.dns.asked("PTR") == []


def test_a_name_that_the_host_may_find_another_way_gets_a_note(world: World) -> None:
    search("search example.test")
    run = world.run("getent", "ahostsv4", "printer.local.", "db.eu", allow=["printer.local", "db.eu"])
    assert re.findall(r"note on (\S+):", run.stderr) == ["printer.local", "db.eu"] and blocked(run) == set()


# localhost


def test_allowing_loopback_points_to_host_port(world: World) -> None:
    for host in ("localhost", "LocalHost.", "*.localhost", "app.localhost", "127.0.0.1", "[::1]"):
        run = world.run("true", allow=[f"{host}:5432"])
        assert run.status == 125 and "--host-port 5432" in run.stderr
    api = Api(world, world.dir / "control.sock")
    world.dns.set("*", P1)
    box = world.sandbox(policy='allow = ["localhost:5432", "*.localhost"]', options=["--control-socket", api.path])
    assert "--host-port 5432" in box.process.stderr
    assert "--host-port 80" in api.refusal("POST", "sandboxes/a/grants", {"target": "localhost:80", "seconds": 9})
    assert box.resolve("app.localhost") == ["127.0.0.1"] and box.ask("localhost", "TXT").rcode() == NOERROR
    assert box.pins() == {} and world.dns.asked() == []


# --private


@pytest.mark.parametrize("allow, address", [(f"{DB}:{PORT}", INTERNAL), (f"*.example.test:{PORT}", INTERNAL_V6)])
def test_the_hint_for_a_private_address_can_be_pasted(world: World, allow: str, address: str) -> None:
    world.dns.set(DB, address)
    world.tcp(address, PORT)
    command = ("bash", "-c", f"echo >/dev/tcp/{DB}/{PORT}")
    (hint,) = re.findall(r"--private \S+", world.run(*command, allow=[allow]).stderr)
    assert hint == f"--private {DB}:{PORT}={address}"
    for beside in ([allow], []):
        world.run(*command, allow=beside, options=[*hint.split(), "--fail-on-block"]).ok()


def test_private_lifts_no_limit_of_the_rule_that_allows_the_name(world: World) -> None:
    world.site("*.example.test", INTERNAL)
    box = world.sandbox(policy='[[rule]]\nallow = ["*.example.test"]\nrequests = ["GET /"]',
                        options=["--private", f"{API}={PRIVATE}"])
    assert box.run("curl", "-s", f"https://{API}/").stdout.startswith("hello")
    assert "request_not_allowed" in box.run("curl", "-s", f"https://{API}/more").stdout
    assert box.resolve(DB) == []


def test_private_lasts_through_updates_and_restarts_but_revives_no_rule(world: World) -> None:
    world.dns.set("*", INTERNAL)
    daemon = Daemon(world, workers=1)
    box = daemon.namespace()
    daemon.cli("attach", "a", "--netns", box.path, "--policy", world.write("p.toml", f'allow = ["{API}"]'),
               "--private", f"{API}={PRIVATE}", "--private", f"{DB}:{PORT}={INTERNAL}").ok()
    assert box.resolve(API) == box.resolve(DB) == [INTERNAL]
    daemon.update("a", policy="")
    for restart in (False, True):
        if restart:
            daemon.kill()
            daemon.start()
        assert box.resolve(API) == [] and box.resolve(DB) == [INTERNAL]
    daemon.allow("a", API, 60)
    assert box.resolve(API) == [INTERNAL]
    assert "TARGET=CIDR" in daemon.refusal("PUT", "sandboxes/b", {"netns": box.path, "private": [DB]})


def test_learn_writes_what_private_opened(world: World) -> None:
    world.dns.set(DB, INTERNAL)
    world.tcp(INTERNAL, PORT)
    command = ("bash", "-c", f"echo >/dev/tcp/{DB}/{PORT}")
    world.namegate("learn", *world.host_options, "--output", "learned.toml", "--private", f"{DB}={PRIVATE}", "--",
                   *command).ok()
    world.run(*command, policy=world.dir / "learned.toml", options=["--fail-on-block"]).ok()


def test_hundreds_of_short_names_resolve_under_one_wildcard(world: World) -> None:
    world.dns.set("*.example.test", P1)
    box = world.sandbox(allow=["*.example.test"])
    assert box.python("{socket.gethostbyname(f'shard-{n}.example.test') for n in range(600)}") == {P1}
