"""`check` repeats what a preset says is refused only if the whole policy refuses it."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from world import World

GIT = 'presets = ["github-git"]\n'
CLAIM = "a push is a POST to git-receive-pack, which is refused"
PRESETS = {path.stem: tomllib.loads(path.read_text())
           for path in sorted((Path(__file__).parents[2] / "policies/presets").glob("*.toml"))}


def on_writes(world: World, policy: str) -> str:
    path = world.write("p.toml", policy).name
    ways = [way["how"] for way in json.loads(world.namegate("check", "--json", path).ok())["ways_out"]]
    said = "\n".join(how for how in ways if how.startswith("Anyone with an account"))
    assert ("is refused" in world.namegate("check", path).ok()) == ("is refused" in said)
    return said


def rule(host: str, *requests: str) -> str:
    return f'[[rule]]\nallow = ["{host}"]\nrequests = {json.dumps(requests)}\n'


@pytest.mark.parametrize("other, named", [
    (rule("github.com:443", "POST /a/b.git/git-receive-pack"), "p.toml:3 allows POST /a/b.git/git-receive-pack"),
    (rule("github.com", "* /acme/**"), "allows * /acme/** on github.com:80,443"),
    (rule("github.com:443", "POST /*/*/git-*"), "allows POST /*/*/git-* on github.com:443"),
    ('allow = ["github.com:22"]', "p.toml:2 allows any request on github.com:22"),
    ("[[rule]]\nany_public_name = true", "allows any request on github.com:80"),
    (rule("github.com:443", "POST /**") + 'phases = ["publish"]', "allows POST /** on github.com:443 in phase publish"),
])
def test_a_rule_that_lets_the_write_pass_is_named_instead(world: World, other: str, named: str) -> None:
    said = on_writes(world, GIT + other)
    assert named in said and "is refused" not in said


@pytest.mark.parametrize("other", [
    "", rule("github.com:443", "POST /login/*/token", "PUT /**"), rule("other.example.test", "POST /**"),
    'allow = ["github.com:22"]\ndeny = ["github.com:22"]', 'allow = ["198.18.0.0/24:5432"]',
    'allow = ["github.com:443"]', 'allow = ["*.github.com:443"]',
])
def test_the_claim_stays_where_explain_agrees(world: World, other: str) -> None:
    assert on_writes(world, GIT + other).endswith(CLAIM)
    push = "POST https://github.com/acme/app.git/git-receive-pack"
    assert world.namegate("explain", "--policy", "p.toml", push).status == 1


def test_a_rule_that_opens_addresses_limits_the_claim(world: World) -> None:
    said = on_writes(world, GIT + 'allow = ["198.18.0.0/24:443"]')
    assert said.endswith(CLAIM + ", unless the host is at an address allowed by p.toml:2")


def test_a_mirror_is_judged_like_the_host_that_it_replaces(world: World) -> None:
    mirror = 'presets = ["npm=https://mirror.example.test/npm/"]\n'
    assert "is refused" in on_writes(world, mirror)
    assert "allows PUT /npm/mine" in on_writes(world, mirror + rule("mirror.example.test:443", "PUT /npm/mine"))


def test_every_preset_refuses_what_it_claims_to(world: World) -> None:
    for name, preset in PRESETS.items():
        assert not [risk for risk in preset["risks"] if re.search("refused|left out|only .* pass", risk)], name
        hosts = [host for each in preset.get("rule", []) for host in each["allow"]]
        policy = world.write("p.toml", f'presets = ["{name}{"" if hosts else "=mirror.example.test"}"]')
        for request in preset.get("writes", {}).get("requests", []):
            method, path = request.replace("**", "v2/a").split()
            for host in hosts or ["mirror.example.test"]:
                question = f"{method} https://{host.replace('*', 'a')}{path}"
                assert world.namegate("explain", "--policy", policy, question).status == 1, question
