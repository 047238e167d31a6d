"""check, explain, diff, import, presets and report, as a user runs them."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

import jsonschema
from world import World

REPOSITORY = Path(__file__).resolve().parents[2]
EXAMPLES = sorted((REPOSITORY / "policies/examples").glob("*.toml"))
POLICY = """\
    allow = ["*.example.test", "git.other.test:22"]
    deny = ["no.example.test"]

    [[rule]]
    why = "The mirror"
    allow = ["mirror.example.test"]
    private = ["10.20.0.0/16"]
    requests = ["GET /simple/**"]

    [[rule]]
    allow = ["late.test"]
    phases = ["deploy"]

    [secret.TOKEN]
    hosts = ["api.example.test"]
    """
HOSTILE = '<script>alert(1)</script>|`[x](//e.test)`\x1b[2J\u202e\n# x'


def test_check_tells_fine_from_doubtful_from_invalid(world: World) -> None:
    fine = world.write("fine.toml", 'allow = ["a.test"]')
    wide = world.write("wide.toml", '\nallow = ["*.github.io"]')
    bad = world.write("bad.toml", '\nalow = ["a.test"]')
    assert "Ways out that remain" in world.namegate("check", "--strict", fine).ok()
    assert "wide.toml:2: warning: *.github.io covers a public suffix" in world.namegate("check", wide).ok()
    strict = world.namegate("check", "--strict", "--json", wide)
    assert (strict.status, json.loads(strict.stdout)["warnings"][0]["code"]) == (1, "shared_domain")
    invalid = world.namegate("check", "--json", bad)
    assert (invalid.status, json.loads(invalid.stdout)["valid"]) == (2, False)
    assert 'bad.toml:2: unknown key "alow" in the policy; did you mean "allow"?' in invalid.stderr
    assert [world.namegate("check", path).status for path in ("absent.toml", ".", "/dev/zero")] == [2, 2, 2]


def test_examples_and_presets_pass_check_and_the_schema(world: World) -> None:
    schema = jsonschema.Draft7Validator(json.loads((REPOSITORY / "policies/policy.schema.json").read_text()))
    assert len(EXAMPLES) == 3
    for example in EXAMPLES:
        world.namegate("check", "--strict", world.write("example.toml", example.read_text())).ok()
        schema.validate(tomllib.loads(example.read_text()))
    presets = json.loads(world.namegate("presets", "--json").ok())
    uses = [each["name"] + ("=m.test" if each["mirror"] == "required" else "") for each in presets]
    schema.validate({"presets": uses})
    world.namegate("check", "--strict", world.write("all.toml", f"presets = {json.dumps(uses)}")).ok()
    schema.validate(tomllib.loads((REPOSITORY / "fuzz/corpus/policy/every_key").read_text()))
    for wrong in 'alow = []', 'allow = ["*"]', 'presets = ["pipy"]', '[[rule]]\nwhy = "x"', '[limits]\npins = 0':
        assert not schema.is_valid(tomllib.loads(wrong)), wrong


def test_a_preset_prints_as_the_policy_that_it_stands_for(world: World) -> None:
    printed = world.write("a.toml", world.namegate("presets", "go").ok())
    named = world.write("b.toml", 'presets = "go"')
    assert world.namegate("diff", printed, named).ok() == "Nothing is newly allowed.\n"
    assert "namegate init" in world.namegate("presets", "npm").ok()


def test_explain_gives_the_verdict_and_its_rule(world: World) -> None:
    policy = world.write("p.toml", POLICY)
    for words, status, said in [
        (["https://mirror.example.test/simple/a/"], 0, "p.toml:6\n  why      The mirror"),
        (["PUT", "https://mirror.example.test/simple/a"], 1, 'add "PUT /simple/a" to `requests`'),
        (["https://mirror.example.test/simple/%2e%2e/x"], 1, "more than one way"),
        (["mirror.example.test", "--address", "10.20.0.1"], 0, "private: 10.20.0.0/16"),
        (["www.example.test", "--address", "10.20.0.1"], 1, "the address is private"),
        (["API.example.test."], 0, "TOKEN replaces its placeholder"),
        (["no.example.test"], 1, "p.toml:2"),
        (["git.other.test"], 1, "not on this port"),
        (["git.other.test:22"], 0, "verify   address"),
        (["git.other.test:22-23"], 1, "denied git.other.test:23"),
        (["http://www.example.test:443/"], 1, "did not speak TLS"),
        (["late.test"], 1, "--phase deploy"),
        (["late.test", "--phase", "deploy"], 0, "phases: deploy"),
        (["[2001:db8::1]:443"], 1, "no rule allows it"),
        (["*.example.test"], 2, "ask about one"),
        (["a..test"], 2, "not a host name"),
    ]:
        run = world.namegate("explain", "--policy", policy, *words)
        assert run.status == status and said in run.stdout + run.stderr, (words, run.stdout, run.stderr)
    answer = json.loads(world.namegate("explain", "--json", "--policy", policy, "mirror.example.test:443").ok())
    assert answer["allowed"] and answer["verdicts"][0]["rules"][0]["line"] == 6


def test_diff_fails_a_pull_request_that_allows_more(world: World) -> None:
    old = world.write("old.toml", 'allow = ["a.test", "b.test"]')
    new = world.write("new.toml", f'[[rule]]\nallow = ["a.test:22"]\nwhy = {json.dumps(HOSTILE)}')
    run = world.namegate("diff", "--markdown", old, new)
    added, removed = run.stdout.split("### No longer allowed")
    assert run.status == 1 and "| `a.test` | `22` |" in added and "`b.test`" in removed
    assert "<" not in re.sub("`[^`\n]*`", "", run.stdout) and "\x1b" not in run.stdout and "\u202e" not in run.stdout
    assert json.loads(world.namegate("diff", "--json", old, "/dev/null").ok())["newly_allowed"] == []
    assert world.namegate("diff", old, world.write("bad.toml", "allow = 1")).status == 2


def test_import_accounts_for_each_entry_and_overwrites_nothing(world: World) -> None:
    source = world.dir / "hosts.txt"
    source.write_text("Our hosts\r\na.test\r\nhttps://b.test/?q\r\n", encoding="utf-16")
    run = world.namegate("import", "--from", "list", source, "--output", "p.toml")
    assert run.ok() == "" and "1 the same, 0 narrower, 0 wider, 2 skipped" in run.stderr
    assert tomllib.loads((world.dir / "p.toml").read_text()) == {"version": 1, "allow": ["a.test"]}
    assert world.namegate("import", "--from", "list", "--allow-wider", source, "--output", "p.toml").status == 2
    assert "b.test" not in (world.dir / "p.toml").read_text()
    wider = json.loads(world.namegate("import", "--from", "list", "--allow-wider", "--json", source).ok())
    assert [(each["line"], each["fit"]) for each in wider["entries"]] == [(1, "skipped"), (2, "same"), (3, "wider")]
    assert "right --from" in world.namegate("import", "--from", "squid", source).stderr


def test_import_reads_the_files_that_squids_configuration_names(world: World) -> None:
    world.write("squid/hosts.txt", "# ours\r\n.a.test\r\nask Bob about b.test\r\n")
    world.write("squid/ports.txt", "443")
    world.write("squid/conf.d/1.conf", f'acl no dstdomain "{world.write("no.txt", "no.a.test")}"\nhttp_access deny no')
    conf = world.write("squid/squid.conf", """\
        include conf.d/*.conf
        acl ok dstdomain "/etc/absent/hosts.txt" "gone.txt"
        acl tls port "ports.txt"
        http_access allow ok tls""")
    run = world.namegate("import", "--from", "squid", conf)
    assert tomllib.loads(run.ok()) == {"version": 1, "allow": ["a.test:443", "*.a.test:443"], "deny": ["no.a.test"]}
    assert "squid/hosts.txt:2" in run.stderr and "there is no file gone.txt" in run.stderr and "ask Bob" in run.stderr
    (world.dir / "no.txt").unlink()
    assert "cannot be carried over" in world.namegate("import", "--from", "squid", conf).stderr
    loop = world.namegate("import", "--from", "squid", world.write("loop.conf", "include loop.conf"))
    assert loop.status == 2 and "loop" in loop.stderr


def record(second: int, **fields: Any) -> str:
    usual = {"v": 1, "time": f"2026-01-02T03:04:{second:02}.000Z", "layer": "tls", "verdict": "allow",
             "reason": "allowed"}
    return json.dumps({**usual, **fields}) + "\n"


def test_report_adds_up_logs_and_finds_unused_rules(world: World) -> None:
    flow = {"name": "api.example.test", "port": 443, "protocol": "tcp", "bytes_sent": 10, "bytes_received": 2048}
    first = world.write("1.log", record(0, **flow) + record(1, layer="dns", name="late.test") + '{"v": 1, "ti')
    second = world.write("2.log", record(9, **flow) + record(9, reason="records_lost", count=5)
                         + record(3, layer="dns", verdict="deny", reason="not_allowed", name="x.test", count=7))
    policy = world.write("p.toml", POLICY)
    report = json.loads(world.namegate("report", "--json", "--policy", policy, first, second).ok())
    assert report["destinations"] == [
        {"host": "api.example.test", "port": "443", "flows": 2, "sent": 20, "received": 4096}]
    assert [(each["host"], each["count"]) for each in report["blocks"]] == [("x.test", 7)]
    assert [each["target"] for each in report["unused"]] == ["git.other.test:22", "mirror.example.test", "secret TOKEN"]
    assert (report["lost"], report["unreadable"]) == (5, 1)
    text = world.namegate("report", first, second).ok()
    assert "2 flows, 20 B sent, 4.0 KiB received, 7 blocks" in text and "Incomplete: 5 records lost" in text
    assert world.namegate("report", policy).status == 2
