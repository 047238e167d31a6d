"""explain, report, learn and check on git_fetch, git_push and graphql_mutations."""

import json
import tomllib

import pytest

from world import World
from world.github import GIT_SET_UP, TOKEN, GitHub

POLICY = """
[[rule]]
allow = ["github.com:443"]
git_fetch = ["acme/app"]
git_push = ["acme/app:refs/heads/agent/**"]
[[rule]]
allow = ["api.github.com:443"]
graphql_mutations = ["addComment"]
"""
APP, GRAPHQL = "https://github.com/acme/app.git", "https://api.github.com/graphql"
WANTS_MORE = GIT_SET_UP + f"""
    git clone -q {APP} app && cd app
    git ls-remote https://github.com/acme/lib
    git commit -q --allow-empty -m Work
    git push -q origin HEAD:one; git push -q origin HEAD:two
    curl -s --json '{{"query": "mutation {{ createIssue }}"}}' {GRAPHQL}"""
MISSING = [{"git_fetch": ["acme/lib"]}, {"git_push": ["acme/app:refs/heads/one"]},
           {"git_push": ["acme/app:refs/heads/two"]},
           {"requests": ["POST /graphql"], "graphql_mutations": ["createIssue"]}]


def keys_of(toml: str) -> list[dict[str, list[str]]]:
    rules = tomllib.loads(toml).get("rule", [])
    return sorted(({key: value for key, value in rule.items() if key != "allow"} for rule in rules), key=str)


@pytest.mark.parametrize("question, reason, fix", [
    (f"--git-fetch {APP}", "allowed", None),
    ("--git-fetch https://github.com/acme/lib", "fetch_not_allowed", MISSING[0]),
    (f"{APP}/info/refs?service=git-receive-pack", "allowed", None),
    (f"--git-push agent/x {APP}", "allowed", None),
    (f"--git-push one {APP}", "push_not_allowed", MISSING[1]),
    ("--git-push one https://git.example.test/acme/app", "not_allowed", MISSING[1]),
    (f"--mutation addComment {GRAPHQL}", "allowed", None),
    (f"--mutation createIssue {GRAPHQL}", "mutation_not_allowed", MISSING[3]),
    (f"POST {GRAPHQL}?query=a", "cannot_judge", None),
])
def test_explain_gives_the_proxys_verdict_and_the_narrow_fix(world: World, question: str, reason: str,
                                                             fix: dict[str, list[str]] | None) -> None:
    run = world.namegate("explain", "--json", "--policy", world.write("p.toml", POLICY), *question.split())
    (verdict,) = json.loads(run.stdout)["verdicts"]
    assert (run.status, verdict["reason"]) == (int(reason != "allowed"), reason)
    assert keys_of(verdict["fix_rule"]) == ([fix] if fix else [])


def test_explain_says_when_the_body_has_yet_to_pass(world: World) -> None:
    said = world.namegate("explain", "--policy", world.write("p.toml", POLICY), "POST", GRAPHQL).ok()
    assert "graphql_mutations: addComment\n" in said and "ask about one with --mutation" in said


def test_explain_answers_no_question_that_does_not_fit_its_url(world: World) -> None:
    for question in f"--mutation a {APP}", "--git-fetch github.com", f"--git-push a..b {APP}":
        assert world.namegate("explain", "--allow", "github.com", *question.split()).status == 2


def test_a_fix_that_would_open_all_refs_or_mutations_names_the_narrow_key(world: World) -> None:
    for url, key in (f"{APP}/git-receive-pack", "`git_push`"), (GRAPHQL, "`graphql_mutations`"):
        assert key in world.namegate("explain", "--preset", "github-git", "--preset", "github-api", "POST", url).stdout


def test_report_and_learn_name_each_missing_entry_under_its_key(world: World) -> None:
    GitHub(world).add("acme/app", {"README": "first\n"})
    policy, log, env = world.write("p.toml", POLICY), world.dir / "run.log", {"GITHUB_TOKEN": TOKEN}
    world.run("sh", "-c", WANTS_MORE, policy=policy, log=log, env=env)
    for options in ([], ["--policy", str(policy)]):
        report = json.loads(world.namegate("report", "--json", *options, log).ok())
        assert keys_of(report["rules"]) == sorted(MISSING, key=str)
        assert "acme/app:refs/heads/two" in [block["entry"] for block in report["blocks"]]

    world.namegate("learn", *world.host_options, "--policy", policy, "--", "sh", "-c", "rm -rf app" + WANTS_MORE,
                   env=env)
    assert keys_of(policy.read_text().removeprefix(POLICY)) == sorted(MISSING, key=str)
    report = json.loads(world.namegate("report", "--json", "--policy", policy, log).ok())
    assert {block["fix"] for block in report["blocks"]} == {"the policy allows it now"}


def test_check_lists_what_the_keys_leave_open(world: World) -> None:
    policy = world.write("p.toml", 'presets = ["github-git", "github-api"]\n' + POLICY)
    ways = "\n".join(way["how"] for way in json.loads(world.namegate("check", "--json", policy).ok())["ways_out"])
    assert "Only the token's scope ties a mutation" in ways and "A force push passes too" in ways
    assert "allows a push to acme/app:refs/heads/agent/** on" in ways and "allows the mutations addComment on" in ways
    assert "is refused" not in ways and "another site on its server" not in ways
