"""What a block offers is the least that would do, and works when it is pasted. `quiet` keeps a block to the log."""

import json
import re
import textwrap
import tomllib
from pathlib import Path

import pytest

from world import INTERNAL, P1, P2, P3, Process, World
from world.daemon import Api, Daemon

API, OTHER = "api.example.test", "other.example.test"
READS = f"""
[[rule]]
allow = ["*.example.test:443"]
requests = ["GET /**"]
private = ["{INTERNAL}"]
max_upload = "1 MiB"
"""


def offered(text: str) -> str:
    return textwrap.dedent("".join(re.findall(r"^ +(?:\[\[rule\]\]|\w+ = .*)\n", text, re.MULTILINE)))


def send(world: World, policy: str, *requests: str) -> Process:
    """Prints the status of each request, which is a method and a URL."""
    words = [word for request in requests for word in (
        "--next", "-sgo", "/dev/null", "--path-as-is", "-w", "%{http_code} ", "-X", *request.split(" ", 1))]
    return world.run("curl", *words[1:], policy=policy)


@pytest.fixture
def sites(world: World) -> None:
    world.site(API, INTERNAL, config="location / { return 200; }")
    world.dns.set(OTHER, INTERNAL)


def test_the_offered_rule_allows_that_request_and_nothing_else(world: World, sites: None) -> None:
    paths = ["/x", "/a%20b/%22%5d/%C3%A9/a%2fb", '/"]`$(x)<b>', "/long/" + "a" * 600]
    wanted = [f"POST https://{API}{path}" for path in paths]
    refused = send(world, READS, *wanted)
    assert refused.stdout == "403 " * len(paths) and "--allow" not in refused.stderr
    assert 'add "POST /x" to `requests`' in refused.stderr
    rules = offered(refused.stderr)
    assert {rule["max_upload"] for rule in tomllib.loads(rules)["rule"]} == {1 << 20}
    others = [f"POST https://{API}/x/y", f"PUT https://{API}/x", f"POST https://{OTHER}/x", wanted[-1] + "b"]
    pasted = send(world, READS + rules, f"GET https://{API}/", *wanted, *others)
    assert pasted.stdout == "200 " * (1 + len(paths)) + "403 " * len(others)

    policy, log = world.write("p.toml", READS), world.write("run.log", "\n".join(map(json.dumps, refused.log)))
    report = json.loads(world.namegate("report", "--json", "--policy", policy, log).ok())
    explained = offered(world.namegate("explain", "--policy", policy, "POST", f"https://{API}{paths[1]}").stdout)
    assert "POST /a%20b/" in explained and explained in rules
    assert sorted(map(str, tomllib.loads(report["rules"])["rule"])) == sorted(map(str, tomllib.loads(rules)["rule"]))
    blind = json.loads(world.namegate("report", "--json", log).ok())
    assert blind["rules"] == "" and 'of "*.example.test:443"' in blind["blocks"][0]["fix"]
    fixed = world.namegate("report", "--policy", world.write("q.toml", READS + rules), log).ok()
    assert fixed.count("the policy allows it now") == len(paths) and "[[rule]]" not in fixed


def test_no_rule_is_offered_that_would_allow_more(world: World, sites: None) -> None:
    paths = ["/*", "/**", "/a%2Ab", "/a" * 40, "/" + "a" * 2000]
    requests = [*(f"POST https://{API}{path}" for path in paths), f"* https://{API}/", f"post https://{API}/"]
    run = send(world, READS, *requests)
    assert run.stderr.count("no pattern matches this request alone") == len(requests)
    assert "[[rule]]" not in run.stderr and "--allow" not in run.stderr


def test_another_port_keeps_the_hosts_conditions(world: World, sites: None) -> None:
    run = world.run("bash", "-c", f"curl -s http://{API}/; echo >/dev/udp/{API}/443", policy=READS)
    assert "--allow" not in run.stderr and "must use TCP" in run.stderr
    assert send(world, READS + offered(run.stderr), f"GET http://{API}/", f"PUT http://{API}/").stdout == "200 403 "


def test_no_flag_is_offered_that_would_change_nothing(world: World) -> None:
    world.dns.set("checked.test", P1)
    box = world.sandbox(policy="""
        deny = ["web.test:80,443"]
        rule = [{allow = "late.test", phases = "deploy"}, {allow = "checked.test", requests = "GET /"}]""")
    for name in ("web.test", "late.test", "1.2.3.4", "checked.test"):
        box.ask(name)
    client = box.connect(P1, 443)
    client.sendall(b"\0no TLS\n")
    box.logged(reason="not_tls")
    said = box.finish().stderr
    assert "--allow" not in said and "verify" not in said
    assert "`deny` covers its ports 80 and 443" in said and "--phase deploy" in said
    assert "must name checked.test" in said


def test_learn_adds_the_missing_requests_and_not_the_host(world: World, sites: None) -> None:
    world.site("plain.test", P1)
    tls_only = '[[rule]]\nallow = "plain.test:443"\nrequests = "GET /a"'
    policy = world.write("p.toml", 'quiet = ["noisy.test"]\n' + READS + tls_only)
    world.dns.set("noisy.test", P1)
    script = f"curl -s -XPOST https://{API}/x 'https://{API}/*' https://noisy.test/; curl -s http://plain.test/"
    run = world.namegate("learn", *world.host_options, "--policy", policy, "--", "sh", "-c", script)
    assert f"not learned: POST {API}:443/* (no pattern" in run.stderr and "noisy" not in run.stderr
    assert "allow" not in tomllib.loads(policy.read_text())
    enforced = send(world, policy.read_text(), f"POST https://{API}/x", f"GET https://{API}/",
                    "GET http://plain.test/", f"POST https://{API}/y", f"POST https://{OTHER}/x",
                    "GET http://plain.test/b")
    assert enforced.stdout == "200 200 200 403 403 403 "


# quiet

QUIET = f"""
allow = ["{API}"]
quiet = ["*.noisy.test", "port.test:443", "{API}:22", "{P2}/31:7", "checked.test"]
[[rule]]
allow = ["checked.test"]
requests = ["GET /"]
"""


def test_quiet_blocks_are_refused_and_logged_and_fail_nothing(world: World) -> None:
    world.site(API, P1)
    world.dns.set("checked.test", P1)
    script = f"""getent hosts a.noisy.test port.test; curl -s {API}:22; curl -s {P2}:7; curl -sXPUT checked.test
        curl -s --resolve b.noisy.test:443:{P1} https://b.noisy.test
        curl -s --resolve c.noisy.test:80:{P1} c.noisy.test
        true"""
    run = world.run("sh", "-c", script, policy=QUIET, options=["--fail-on-block"])
    assert (run.status, run.stderr) == (0, "") and world.witness.reached() == set()
    assert run.records(verdict="deny") == run.records(quiet=True)
    assert {(record["layer"], record["reason"]) for record in run.records(quiet=True)} == {
        ("dns", "not_allowed"), ("packet", "wrong_port"), ("packet", "not_pinned"), ("tls", "not_allowed"),
        ("http", "not_allowed"), ("http", "request_not_allowed")}

    script = f"getent ahostsv4 a.noisy.test noisy.test; curl -s {API}:23; curl -s {P2}:8; true"
    loud = world.run("sh", "-c", script, policy=QUIET, options=["--fail-on-block"])
    assert loud.status == 77 and f"3 attempts refused (noisy.test, {API}:23, {P2}:8)" in loud.stderr


@pytest.mark.parametrize("serves", [False, True], ids=["run", "serve"])
def test_quiet_follows_updates_and_outlasts_grants(world: World, serves: bool) -> None:
    first = 'quiet = ["one.test"]'
    if serves:
        api: Api = Daemon(world, workers=1)
        assert isinstance(api, Daemon)
        ask, logged = api.attach("a", first).ask, api.logged
    else:
        api = Api(world, world.dir / "control.sock")
        box = world.sandbox(policy=first, options=["--control-socket", api.path])
        ask, logged = box.ask, box.logged
    api.allow("a", f"{P3}:7", 60)
    ask("one.test")
    api.update("a", policy='quiet = ["*.two.test"]')
    ask("a.two.test")
    ask("two.test")
    assert logged(name="one.test")["quiet"] and logged(name="a.two.test")["quiet"]
    assert "quiet" not in logged(name="two.test")


def test_the_tools_know_quiet_records_and_form_fields(world: World) -> None:
    def policy(name: str, top: str, rule: str, secret: str) -> Path:
        lines = [top, "[[rule]]", 'allow = "*.db.test"', rule, "[secret.KEY]", 'hosts = "a.db.test"', secret]
        return world.write(name, "\n".join(lines))

    old, hushed = policy("old.toml", "", "", ""), policy("hushed.toml", 'quiet = ["t.test", "u.test"]', "", "")
    new = policy("new.toml", 'quiet = ["t.test", "x.db.test"]', 'records = ["SRV"]', 'form_fields = ["key"]')
    assert "Newly quiet" in world.namegate("diff", old, hushed).ok()
    gained = {each["what"] for each in json.loads(world.namegate("diff", "--json", old, new).stdout)["newly_allowed"]}
    assert gained == {"lookups of SRV records", "the secret KEY in other headers or fields"}
    checked = world.namegate("check", new).ok()
    assert "in, as SRV records" in checked and "x.db.test is allowed by *.db.test" in checked and "2 quiet" in checked
    explained = world.namegate("explain", "--policy", new, "a.db.test:443").ok()
    assert "records: SRV" in explained and "form_fields: key" in explained
    assert "quiet    t.test at " in world.namegate("explain", "--policy", new, "t.test").stdout

    usual = {"v": 1, "time": "2026-01-02T03:04:05Z", "layer": "tls", "verdict": "allow", "name": "a.db.test",
             "port": 443}
    log = world.write("x.log", "\n".join(json.dumps(usual | each) for each in [
        {"reason": "note", "detail": "it wants a client certificate"}, {"reason": "cut_short"},
        {"reason": "not_allowed", "verdict": "deny", "name": "t.test", "quiet": True, "program": "npm"}]))
    report = json.loads(world.namegate("report", "--json", "--policy", hushed, log).ok())
    assert report["blocks"] == report["destinations"] == [] and report["quiet_blocks"][0]["program"] == "npm"
    assert [(each["reason"], each["detail"]) for each in report["notes"]] == [
        ("cut_short", ""), ("note", "it wants a client certificate")]
    assert [each["target"] for each in report["unused"] if "quiet" in each["target"]] == ["quiet u.test"]
