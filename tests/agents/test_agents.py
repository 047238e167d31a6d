"""Each real agent takes a turn with a tool call. User.turn() holds what must be so every time."""

import dataclasses
import json
import shutil
import subprocess
import time

import pytest

from agents import AGENTS, LOOK, PATIENCE, TOOLS, User
from services import HOUR, LAST_WORD, OpenAi
from world import Request, Response, World, github

each_agent = pytest.mark.parametrize("name", AGENTS)
each_way = pytest.mark.parametrize("on_terminal", [False, True], ids=["headless", "terminal"])
REFRESHING = [name for name, agent in AGENTS.items() if agent.service.token_url]


@each_way
@each_agent
def test_by_key(world: World, name: str, on_terminal: bool) -> None:
    user = User(world, name)
    user.set_key()
    user.turn(on_terminal)
    if on_terminal:
        user.turn(on_terminal, may_ask_for_trust=False)


@each_way
@each_agent
def test_by_login(world: World, name: str, on_terminal: bool) -> None:
    user = User(world, name)
    user.log_in()
    user.turn(on_terminal)
    if on_terminal:
        user.turn(on_terminal, may_ask_for_trust=False)
    assert user.service.refreshes == 0


@each_way
@pytest.mark.parametrize("when", ["expired", "revoked"])
@pytest.mark.parametrize("name", REFRESHING)
def test_through_a_refresh(world: World, name: str, when: str, on_terminal: bool) -> None:
    user = User(world, name)
    user.service.revoke_at_tool_call = when == "revoked"
    user.log_in(-HOUR if when == "expired" else HOUR)
    user.turn(on_terminal)
    assert user.service.refreshes == 1
    assert user.login_file and user.service.refresh_token in user.login_file.read_text()


@pytest.mark.parametrize("name, variable", [("claude", "ANTHROPIC_AUTH_TOKEN"), ("claude", "CLAUDE_CODE_OAUTH_TOKEN"),
                                            ("codex", "OPENAI_API_KEY"), ("copilot", "GH_TOKEN")])
def test_by_another_variable(world: World, name: str, variable: str) -> None:
    user = User(world, name)
    user.set_key(variable)
    user.turn(on_terminal=True)


@pytest.mark.parametrize("name, file, field", [("claude", ".claude.json", "primaryApiKey"),
                                               ("codex", ".codex/auth.json", "OPENAI_API_KEY")])
def test_by_a_stored_key(world: World, name: str, file: str, field: str) -> None:
    user = User(world, name)
    user.write(file, json.dumps({field: user.service.key()}))
    user.turn(on_terminal=True)


@pytest.mark.parametrize("name", REFRESHING)
def test_a_login_and_a_key_take_turns_in_one_state_folder(world: World, name: str) -> None:
    user = User(world, name)
    user.log_in()
    user.turn(on_terminal=False)
    user.set_key()
    user.turn(on_terminal=False)
    del user.env[user.agent.key]
    user.turn(on_terminal=False)


@pytest.mark.parametrize("name, program, installed, shown", [
    ("claude", "**/claude.exe", ".local/share/claude/versions/2.1.358", ""),
    ("codex", "**/vendor/*", ".codex/packages/standalone/releases/1", "bin/codex"),
    ("copilot", "**/copilot-linux-*/copilot", ".local/bin/copilot", ""),
    ("gemini", "lib", ".nvm/versions/node/v24/lib", "node_modules/@google/gemini-cli/bundle/gemini.js"),
])
def test_as_other_installers_lay_it_out(world: World, name: str, program: str, installed: str, shown: str) -> None:
    user = User(world, name)
    place = user.write(f"{installed}.lock", "").with_suffix("")
    subprocess.run(["cp", "-a", next((TOOLS / name).glob(program)), place], check=True)
    folder = place.parent / "bin" if ".nvm" in installed else user.home / ".local/bin"
    folder.mkdir(parents=True, exist_ok=True)
    if place != folder / name:
        (folder / name).symlink_to(place / shown)
    user.env["PATH"] = user.env["PATH"].replace(f"{user.home}/.npm-global/bin", str(folder))
    user.set_key()
    user.turn(on_terminal=False)


@pytest.mark.parametrize("as_user", [False, True], ids=["root", "user"])
def test_codex_without_websockets_with_more_settings_and_in_its_own_sandbox(world: World, as_user: bool) -> None:
    user = User(world, "codex")
    world.user = as_user
    assert isinstance(user.service, OpenAi)
    user.service.has_websockets = False
    user.agent = dataclasses.replace(user.agent, headless=[*user.agent.headless, "-c", "model_verbosity=low"])
    user.write("project/look.sh", f"{LOOK}\ntouch ~/outside || echo CONFINED")
    user.log_in()
    user.turn(on_terminal=False)
    assert "CONFINED" in (user.project / "seen").read_text(errors="replace")


def test_a_token_for_git_works_beside_copilots_which_cannot_stand_in_for_it(world: World) -> None:
    user = User(world, "copilot")
    user.log_in()
    user.set_key("GH_TOKEN")
    policy = user.write("policy.toml", 'presets = ["github-api"]\n[secret.GH_TOKEN]\nhosts = ["api.github.com"]')
    run = user.turn(on_terminal=False, options=["--policy", policy])
    assert {record["secret"] for record in run.log if "secret" in record} == {"COPILOT_LOGIN"}

    user.name = str(user.write("shell.toml", world.namegate("agent", "copilot", "--print-profile").ok().replace(
        'command = "copilot"', 'command = "sh"').replace('arguments = [', 'arguments = ["-c", "sh $SCRIPT", ')))
    user.write("project/ask.sh", """for token in $GH_TOKEN $COPILOT_GITHUB_TOKEN; do
        curl -so /dev/null -w '%{http_code} ' -H "Authorization: token $token" https://api.github.com/user; done""")
    assert user.start([], ["--policy", policy, "--env", "SCRIPT=ask.sh"]).ok() == "200 403 "


@pytest.mark.skipif(not shutil.which("gh"), reason="gh is not installed")
@each_agent
def test_under_the_policy_that_init_writes_it_pushes_a_branch_and_opens_a_pull_request(world: World, name: str) -> None:
    user = User(world, name)
    user.log_in()
    forge = github.GitHub(world, token=(token := user.service.key()))
    forge.add("acme/app", {"README": "first\n"})

    def api(request: Request) -> Response:
        if "copilot" not in request.path:
            return forge.answer(request)
        status, kind, body = user.service.handle(f"GET api.github.com{request.path.split('?')[0]}",
                                                 request.headers.get("Authorization", "").split(" ")[-1], {})
        return status, {"Content-Type": kind}, body

    world.site("api.github.com", application=api)
    policy = world.namegate("init", "--agent", name, "--output", "-", cwd=user.project, user=False).ok()
    user.env["GH_TOKEN"] = token
    user.write(".gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n")
    user.write("project/look.sh", f"""git fetch -q && git switch -qc agent/x origin/main &&
        git commit -q --allow-empty -m Work && git push -qu origin agent/x && gh pr create -t Work -b Done\n{LOOK}""")
    if name == "codex":  # its own sandbox has no network
        user.agent = dataclasses.replace(user.agent, headless=["exec", "--sandbox", "danger-full-access", "look"])
    user.turn(on_terminal=False, options=["--policy", user.write("policy.toml", policy)])
    assert "refs/heads/agent/x" in forge.refs("acme/app") and forge.mutations == ["createPullRequest"]


@pytest.mark.parametrize("name", REFRESHING)
def test_two_first_runs_at_once_keep_a_single_use_login(world: World, name: str) -> None:
    user = User(world, name)
    user.log_in(-HOUR)
    runs = [user.start(user.agent.headless)]
    time.sleep(0.2)  # so the second is likely to find the first one's refresh in their state folder
    runs.append(user.start(user.agent.headless))
    print(*[run.wait(PATIENCE) for run in runs], *user.service.seen, sep="\n")
    for run in runs:
        assert LAST_WORD in run.ok() and "namegate:" not in run.stderr
    assert user.login_file and user.service.refresh_token in user.login_file.read_text()
    assert (f"POST {user.service.token_url}", 400) not in user.service.seen


@each_agent
def test_with_a_lock_file_and_asking(world: World, name: str) -> None:
    user = User(world, name)
    user.log_in()
    lock = user.write("project/requirements.txt", f"six==1.16.0 --hash=sha256:{'0' * 64}\n")
    run = user.start(user.agent.headless, ["--preset", "pypi", "--lock", lock, "--ask", "--fail-on-block"])
    assert LAST_WORD in run.wait(PATIENCE).ok() and not run.records(reason="asked")
