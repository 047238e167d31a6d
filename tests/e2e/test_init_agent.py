"""`init --agent` writes a policy from git's remotes, and git and gh work under it in an isolated sandbox."""

import json
import shutil
import tomllib
from typing import Any

import pytest

from isolated import Project
from world import P2, REPOSITORY, Process, Request, Response, World
from world.github import TOKEN, GitHub

AGENT_REFS = "refs/heads/agent/**"
PUSH = "git switch -qc agent/x && git commit -q --allow-empty -m Work && git push -qu origin agent/x"
needs_gh = pytest.mark.skipif(not shutil.which("gh"), reason="gh is not installed")


def checkout(world: World, **remotes: str) -> Project:
    project = Project(world)
    project.write(".git/config", "".join(
        f'[remote "{name}"]\nurl = {url}\nfetch = +refs/heads/*:refs/remotes/{name}/*\n'
        for name, url in remotes.items()))
    return project


def init(project: Project, *words: str, **env: str) -> tuple[dict[str, Any], str]:
    """The policy, which must have no warning, and what init says."""
    run = project.world.namegate("init", "--agent", "claude", *words, cwd=project.dir, env=env)
    run.ok()
    project.world.namegate("check", "--strict", project.dir / "namegate.toml").ok()
    return tomllib.loads((project.dir / "namegate.toml").read_text()), run.stderr


def under(policy: dict[str, Any], key: str) -> dict[str, list[str]]:
    return {rule["allow"][0]: rule[key] for rule in policy.get("rule", []) if key in rule}


def inside(project: Project, script: str, **env: str) -> Process:
    return project.run(script, policy=project.dir / "namegate.toml", env={"GH_TOKEN": TOKEN, **env})


@needs_gh
def test_git_and_gh_work_with_no_set_up_and_stay_within_the_rules(world: World) -> None:
    github = GitHub(world)
    github.add("acme/app", {"README": "first\n"})
    before = github.refs("acme/app")
    project = checkout(world, origin="git@github.com:acme/app.git").commit()
    said = world.namegate("init", "--agent", "copilot", cwd=project.dir)
    (command,) = [line for line in said.stderr.splitlines() if "namegate agent copilot" in line]
    project.write("../.config/gh/config.yml", 'version: "1"\n')
    project.write("../.config/gh/hosts.yml", f"github.com:\n  oauth_token: {TOKEN}\n")
    # Copilot's token goes to the same API. Some agents keep tokens and credential helpers from their commands.
    copilot = project.write("../bin/copilot", f"""#!/bin/sh -e
        curl -so /dev/null -H "Authorization: Bearer $COPILOT_GITHUB_TOKEN" https://api.github.com/copilot_internal/user
        env; cat $GH_CONFIG_DIR/*; git config --list
        unset GH_TOKEN; export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=credential.helper GIT_CONFIG_VALUE_0=
        git fetch -q && {PUSH}
        gh pr create --title Work --body Done
        git push -qf origin agent/x:main || echo refused""", 0o755)
    log = world.dir / "run.log"
    env = {"COPILOT_GITHUB_TOKEN": "github_pat_of0copilot0123456789", "PATH": f"{copilot.parent}:{world.env['PATH']}"}
    run = world.spawn("sh", "-c", f'{command} "$@"', "sh", *world.host_options, "--log", log, cwd=project.dir, log=log,
                      env=env)
    assert run.ok().endswith("https://github.com/acme/app/pull/1\nrefused\n") and TOKEN not in run.stdout
    assert github.requests[0].headers["Authorization"] == "Bearer github_pat_of0copilot0123456789"
    assert github.mutations == ["createPullRequest"]
    assert github.refs("acme/app") == before | {"refs/heads/agent/x": project.shell("git rev-parse HEAD").strip()}
    assert [record["reason"] for record in run.records(verdict="deny")] == ["push_not_allowed"]
    assert project.shell("git remote get-url origin; git config branch.agent/x.remote").split() == [
        "git@github.com:acme/app.git", "origin"]


@pytest.mark.parametrize("url, name, text", [
    ("https://me:old-token@github.com/acme/app", ".gitconfig",
     '[url "git@github.com:"]\ninsteadOf = https://github.com/\npushInsteadOf = https://github.com/\n'),
    ("work:acme/app.git", ".ssh/config", "Host work\n  HostName ssh.github.com\n  Port 443\n"),
])
def test_the_users_own_ways_to_ssh_lead_over_https_too(world: World, url: str, name: str, text: str) -> None:
    github = GitHub(world)
    github.add("acme/app", {"README": "first\n"})
    project = checkout(world, origin=url).commit()
    project.write(f"../{name}", text + "[user]\nname = Ada\nemail = ada@example.test\n" * (name == ".gitconfig"))
    init(project)
    inside(project, f"git fetch -q && {PUSH}").ok()
    assert "refs/heads/agent/x" in github.refs("acme/app")


def test_no_other_host_is_given_the_placeholder(world: World) -> None:
    asked: list[str | None] = []

    def elsewhere(request: Request) -> Response:
        asked.append(request.headers["Authorization"])
        return 401, {"WWW-Authenticate": "Basic"}, b""

    world.site("other.example.test", P2, application=elsewhere)
    world.site("github.com", config="return 301 https://other.example.test$request_uri;")
    project = checkout(world, origin="git@github.com:acme/app.git", other="git@other.example.test:acme/app").commit()
    init(project)
    assert inside(project, "git fetch origin || git fetch other").status != 0
    assert asked == [None, None]


@needs_gh
def test_gh_knows_an_enterprise_server(world: World) -> None:
    project = checkout(world, origin="ssh://git@code.corp.example:2222/acme/app.git").commit()
    world.site("code.corp.example", application=lambda request: (200, {}, f"{request.path} ".encode() + str(
        request.headers["Authorization"] == f"token {TOKEN}").encode()))
    project.write("../.config/gh/hosts.yml", "code.corp.example:\n  user: ada\n")
    policy, said = init(project)
    assert policy["secret"] == {"GH_ENTERPRISE_TOKEN": {"hosts": ["code.corp.example:443"]}}
    assert "gh auth token --hostname code.corp.example" in said
    run = inside(project, "gh api 'repos/{owner}/{repo}/pulls'", GH_ENTERPRISE_TOKEN=TOKEN)
    assert run.ok() == "/api/v3/repos/acme/app/pulls True"


def test_forks_submodules_and_dependencies_are_fetched_and_only_one_remote_is_pushed(world: World) -> None:
    project = checkout(world, upstream="https://github.com/acme/app", origin=f"https://{TOKEN}@github.com/me/app.git",
                       backup="/srv/git/app")
    project.write(".gitmodules", "".join(f'[submodule "{index}"]\npath = m{index}\nurl = {url}\n' for index, url in
                                         enumerate(["../lib.git", "git@gitlab.com:g/sub/x", "https://github.com/*/*",
                                                    "https://10.0.0.1/a/b", 'https://evil.test/a\\"]\\n[secret.X'])))
    project.write("m0/.gitmodules", '[submodule "n"]\npath = n\nurl = ../nested\n')
    project.write("requirements.txt", "git+https://github.com/them/dep.git@v1\n")
    policy, said = init(project)
    assert under(policy, "git_fetch") == {"github.com:443": ["me/app", "acme/app", "me/lib", "me/nested", "them/dep"],
                                          "gitlab.com:443": ["g/sub/x"]}
    assert under(policy, "git_push") == {"github.com:443": [f"me/app:{AGENT_REFS}"]}
    assert policy["secret"] == {"GH_TOKEN": {"hosts": ["github.com:443", "api.github.com:443"]}}
    assert "  gitlab.com:443/g/sub/x (.gitmodules)\n" in said and "the remote backup was left out" in said
    assert TOKEN not in said + (project.dir / "namegate.toml").read_text()


def test_another_forge_gets_git_alone_and_a_token_of_its_own(world: World) -> None:
    project = checkout(world, origin="git@gitlab.com:acme/app", mine="git@gitlab.com:me/group/app.git")
    with (project.dir / ".git/config").open("a") as config:
        config.write("[remote]\npushDefault = mine\n")
    policy, said = init(project)
    assert under(policy, "git_push") == {"gitlab.com:443": [f"me/group/app:{AGENT_REFS}"]}
    assert policy["secret"] == {"GITLAB_TOKEN": {"hosts": ["gitlab.com:443"]}} and not under(policy, "requests")
    assert "First export GITLAB_TOKEN" in said and "gh auth" not in said


def test_a_remote_that_a_sandbox_could_add_does_not_choose_the_tokens_host(world: World) -> None:
    project = checkout(world, origin="git@github.com:acme/app", planted="https://other.ghe.com/acme/app")
    with (project.dir / ".git/config").open("a") as config:
        config.write("[remote]\npushDefault = planted\n")
    assert init(project)[0]["secret"] == {"GH_TOKEN": {"hosts": ["github.com:443", "api.github.com:443"]}}


def test_a_hostile_list_of_submodules_is_neither_followed_out_nor_read_without_end(world: World) -> None:
    project = checkout(world, origin="git@github.com:acme/app")
    project.write("../elsewhere/.gitmodules", '[submodule "a"]\nurl = ../private\n')
    (project.dir / "link").symlink_to("../elsewhere")
    project.write(".gitmodules", "".join(f'[submodule "{index}"]\npath = {path}\nurl = ../m{index}\n' for index, path in
                                         enumerate(["link", "../elsewhere", *["."] * 300])))
    policy, said = init(project)
    assert under(policy, "git_fetch")["github.com:443"] == ["acme/app", *(f"acme/m{index}" for index in range(255))]
    assert "only the first 256" in said
    project.write(".gitmodules", f'[submodule "{"a" * 100000}"]\n' + "b\n" * 1000)
    assert ".gitmodules is not in" in world.namegate("init", "--agent", "claude", "--output", "-", project.dir).stderr


def test_without_a_remote_nothing_is_opened(world: World) -> None:
    policy, said = init(checkout(world))
    assert "rule" not in policy and "secret" not in policy
    assert "no remote to push to" in said and said.endswith("  namegate agent claude --policy namegate.toml\n")


def test_the_command_fits_a_subfolder_and_a_profiles_path(world: World) -> None:
    project = checkout(world, origin="git@git.example.test:app")
    project.write("web app/README")
    project.write("mine.toml", world.namegate("agent", "claude", "--print-profile").ok())
    found = json.loads(world.namegate("init", "--json", "--agent", "./mine.toml", "web app", cwd=project.dir).ok())
    assert found["commands"] == [
        f"(cd 'web app' && namegate agent ../mine.toml --policy namegate.toml --write {project.dir})"]


def test_an_unknown_agent_writes_nothing(world: World) -> None:
    run = world.namegate("init", "--agent", "cluade")
    assert run.status == 2 and "claude" in run.stderr and not (world.dir / "namegate.toml").exists()


@needs_gh
def test_the_example_opens_a_pull_request_and_cannot_push_to_main(world: World) -> None:
    github = GitHub(world)
    github.add("example-org/example-repo", {"README": "first\n"})
    project = checkout(world, origin="https://github.com/example-org/example-repo").commit()
    shutil.copy(REPOSITORY / "policies/examples/coding-agent.toml", project.dir / "namegate.toml")
    run = inside(project, f"{PUSH}; gh pr create --head agent/x --title Work --body Done; git push -f origin HEAD:main")
    assert github.mutations == ["createPullRequest"]
    assert run.status == 1 and "[remote rejected] HEAD -> main (namegate" in run.stderr
