"""A login stays outside the sandbox, and its single-use refresh token is never lost."""

import base64
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import pytest

from world import P1, P2, P3, Authority, World, eventually
from world.sandbox import Sandbox
from world.servers import Request, Response, in_background

API, AUTH = "api.example.test", "auth.example.test"
PROFILE = f"""
    command = "env"
    [env]
    STATE = "${{state}}"
    [[rule]]
    allow = ["{API}:443", "{AUTH}:443"]
    [[credential]]
    name = "LOGIN"
    hosts = ["{API}", "{AUTH}"]
    [credential.login]
    path = "~/.tool/login.json"
    inside = "login.json"
    access_token = "/accounts/*/access"
    refresh_token = "/accounts/*/refresh"
    id_token = "/accounts/*/id"
    expires_at_ms = "/expires"
    refreshed_at = "/refreshed"
    keep = ["/plan"]
    id_token_claims = ["email"]
    token_url = "https://{AUTH}/oauth/token"
"""


def jwt(claims: dict[str, object], signature: str) -> str:
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims)]
    return ".".join([*(part.decode().rstrip("=") for part in parts), signature])


class Service:
    """Each refresh ends the tokens before it. Every real token has REAL in it."""

    def __init__(self, world: World, **auth_site: Any) -> None:
        self.world, self.number = world, 0
        self.asked: list[Request] = []
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.instead: Response | None = None
        world.site(API, P1, application=self.api)
        world.site(AUTH, P2, application=self.token, **auth_site)
        self.profile, self.project = world.write("tool.toml", PROFILE), world.write("project/README", "").parent
        self.file = world.write(".tool/login.json", "")
        self.file.chmod(0o600)
        self.save()

    def tokens(self) -> dict[str, str]:
        return {"access": f"REAL-access-{self.number:032}", "refresh": f"REAL-refresh-{self.number:032}",
                "id": jwt({"email": "me@example.test", "private": "REAL"}, f"REAL{self.number:040}")}

    def save(self) -> None:
        """As the program does outside."""
        accounts = {"a/b": {}, "1234567890": self.tokens()}
        self.file.write_text(json.dumps({"plan": "pro", "accounts": accounts, "other": "REAL-é",
                                         "expires": int(time.time() + 3600) * 1000, "refreshed": "long ago"}))

    def is_saved(self) -> bool:
        return bool(json.loads(self.file.read_text())["accounts"]["1234567890"] == self.tokens())

    def api(self, request: Request) -> Response:
        given = request.headers["Authorization"]
        return 200 if given == f"Bearer {self.tokens()['access']}" else 401, {}, given.encode()

    def token(self, request: Request) -> Response:
        body = request.body.decode()
        fields = json.loads(body) if "json" in request.headers["Content-Type"] else dict(parse_qsl(body))
        is_good = fields["refresh_token"] == self.tokens()["refresh"] and not self.instead
        self.number += is_good
        answer = {f"{kind}_token": token for kind, token in self.tokens().items()}
        self.asked.append(request)
        assert self.may_answer.wait(30)
        if not is_good:
            error = {"error": "invalid_grant", "error_description": f"{fields['refresh_token']} is spent"}
            return self.instead or (400, {}, json.dumps(error).encode())
        return 200, {}, json.dumps({**answer, "expires_in": 7200, "scope": "chat", "session": "REAL"}).encode()

    def words(self, *options: str | Path) -> list[str | Path]:
        return ["namegate", "agent", self.profile, *self.world.host_options, *options]

    def start(self, *options: str | Path, **how: Any) -> "Tool":
        log = self.world.dir / f"log-{len(self.world.processes)}.jsonl"
        box = Sandbox(lambda command, channel: self.world.spawn(
            *self.words("--log", log, *options), "--", *command, stdin=channel, log=log, cwd=self.project, **how))
        self.world.cleanup.callback(box.finish)
        return Tool(box)


class Tool:
    """The program inside."""

    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.login = json.loads(box.python("open(os.environ['STATE'] + '/login.json').read()"))
        self.tokens = self.login["accounts"]["1234567890"]

    def curl(self, *arguments: str) -> tuple[int, str]:
        body, _, status = self.box.run("curl", "-sS", "-w", "\n%{http_code}", *arguments).stdout.rpartition("\n")
        assert "REAL" not in body
        return int(status), body

    def call(self) -> int:
        return self.curl("-H", f"Authorization: Bearer {self.tokens['access']}", f"https://{API}/")[0]

    def request(self, form: bool = False, **more: str) -> list[str]:
        fields = {"grant_type": "refresh_token", "refresh_token": self.tokens["refresh"], "client_id": "a b", **more}
        return [*(["-d", urlencode(fields)] if form else ["--json", json.dumps(fields)]), f"https://{AUTH}/oauth/token"]

    def refresh(self, *options: str, form: bool = False, **more: str) -> tuple[int, str]:
        return self.curl(*options, *self.request(form, **more))

    def begin_refresh(self) -> None:
        self.box.python(f"import subprocess; curl = subprocess.Popen({['curl', '-s', *self.request()]!r})")


@pytest.fixture
def service(world: World) -> Service:
    return Service(world)


def test_the_sandbox_has_placeholders_which_last_and_only_the_listed_fields(service: Service) -> None:
    tool = service.start("--env", "COPY", env={"COPY": service.tokens()["refresh"]})
    assert tool.call() == 200
    assert tool.login.keys() == {"plan", "accounts", "expires", "refreshed"}
    claims = tool.tokens["id"].split(".")[1]
    assert json.loads(base64.urlsafe_b64decode(claims + "==")) == {"email": "me@example.test"}
    seen = tool.box.run("sh", "-c", 'env; cat /proc/*/environ; grep -r "" "$HOME" "$STATE" /run /tmp').stdout
    assert tool.tokens["refresh"] in seen and "REAL" not in seen
    assert tool.refresh()[0] == 200
    assert service.start().tokens == tool.tokens


@pytest.mark.parametrize("version, form", [("--http2", False), ("--http1.1", True)])
def test_a_refresh_is_saved_outside_and_answered_with_placeholders(service: Service, version: str, form: bool) -> None:
    tool = service.start()
    inode = service.file.stat().st_ino
    status, body = tool.refresh(version, "-A", "tool/1", "-H", "Accept: text/xml", "-H", "DPoP: mine", form=form,
                                scope="chat admin", client_secret="s&t")
    answer = json.loads(body)
    assert status == 200 and 7100 < answer.pop("expires_in") <= 7200
    assert answer == {**{f"{kind}_token": token for kind, token in tool.tokens.items()},
                      "token_type": "Bearer", "scope": "chat"}
    assert service.number == 1 and tool.call() == 200

    saved = json.loads(service.file.read_text())
    assert service.is_saved() and saved["other"] == "REAL-é" and saved["refreshed"].endswith("Z")
    assert 7000 < saved["expires"] / 1000 - time.time() <= 7200
    assert service.file.stat().st_ino != inode and service.file.stat().st_mode & 0o777 == 0o600
    assert os.listdir(service.file.parent) == ["login.json"]

    sent, = service.asked
    assert (dict(parse_qsl(sent.body.decode())) if form else json.loads(sent.body)) == {
        "grant_type": "refresh_token", "refresh_token": f"REAL-refresh-{0:032}", "client_id": "a b",
        "client_secret": "s&t"}
    assert [sent.headers[name] for name in ("User-Agent", "Accept", "DPoP")] == ["tool/1", "application/json", None]
    assert tool.box.finish().stderr == ""


def test_nothing_but_a_refresh_of_this_login_reaches_the_token_url(service: Service) -> None:
    tool = service.start()
    for more in ({"refresh_token": "a-strangers-token"}, {"grant_type": "authorization_code"}, {"pad": "x" * 40000}):
        status, body = tool.refresh(form=False, **more)
        assert status == 403 and "log in outside" in body
    assert tool.curl("-d", "grant_type=password", f"https://{AUTH}/oauth/./t%6fken?x")[0] == 403
    assert service.asked == []
    tool.box.logged(reason="not_a_refresh")


@pytest.mark.parametrize("victim", ["client", "launcher", "worker", "group", "all by SIGTERM"])
def test_a_kill_during_a_refresh_loses_nothing(service: Service, victim: str) -> None:
    tool = service.start()
    run = tool.box.process
    service.may_answer.clear()
    tool.begin_refresh()
    eventually(lambda: service.asked)
    worker = Path(f"/proc/{run.worker()}")
    if victim == "client":
        tool.box.python("curl.kill(); curl.wait()")
    elif victim == "all by SIGTERM":
        for each in run.own_processes():
            os.kill(int(each.name), signal.SIGTERM)
    else:
        os.kill({"launcher": run.pid, "worker": run.worker(), "group": -run.pid}[victim], signal.SIGKILL)
    if victim in ("launcher", "group"):
        eventually(lambda: run.status is not None and not worker.exists())
    service.may_answer.set()
    eventually(service.is_saved)
    again = service.start()
    assert again.call() == 200 and again.refresh()[0] == 200 and service.number == 2


def test_two_runs_at_once_spend_the_token_once(service: Service) -> None:
    first, second = service.start(), service.start()
    service.may_answer.clear()
    with ThreadPoolExecutor() as pool:
        one = pool.submit(first.refresh)
        eventually(lambda: service.asked)
        other = pool.submit(second.refresh, scope="chat")
        eventually(lambda: any(keeper_has_folder(each, service) for each in second.box.process.own_processes()))
        service.may_answer.set()
        assert one.result()[0] == other.result()[0] == 200
    assert json.loads(other.result()[1])["scope"] == "chat"
    assert len(service.asked) == 1 and service.is_saved() and first.call() == second.call() == 200
    assert second.refresh()[0] == 200 and service.number == 2
    eventually(lambda: first.call() == 200)  # with no refresh of its own


def keeper_has_folder(process: Path, service: Service) -> bool:
    return bytes(service.file.parent) in subprocess.run(["ls", "-l", process / "fd"], capture_output=True).stdout


def test_a_login_that_is_made_outside_during_a_refresh_stands(service: Service) -> None:
    tool = service.start()
    service.may_answer.clear()
    refresh = in_background(tool.refresh)
    eventually(lambda: service.asked)
    service.number = 7
    service.save()
    service.may_answer.set()
    refresh.join()
    assert service.is_saved() and tool.call() == 200


def test_new_tokens_are_saved_although_the_program_outside_has_cleared_the_spent_one(service: Service) -> None:
    tool = service.start()
    service.may_answer.clear()
    refresh = in_background(tool.refresh)
    eventually(lambda: service.asked)
    service.file.write_text(service.file.read_text().replace(f"REAL-refresh-{0:032}", ""))
    service.may_answer.set()
    refresh.join()
    assert service.is_saved() and tool.call() == 200


def test_tokens_are_taken_from_an_answer_that_is_large_or_oddly_encoded(service: Service) -> None:
    tool = service.start()
    service.number = 3
    answer = {"padding": "x" * 100_000, **{f"{kind}_token": token for kind, token in service.tokens().items()}}
    service.instead = (200, {}, json.dumps(answer).encode("utf-8-sig"))
    assert tool.refresh()[0] == 200 and service.is_saved()


def test_another_secret_of_the_token_host_is_swapped_and_masked_as_ever(service: Service) -> None:
    policy = service.world.write("client.toml", f'[secret.CLIENT]\nhosts = ["{AUTH}"]\nform_fields = ["client_secret"]')
    tool = service.start("--policy", policy, env={"CLIENT": "REAL-client-secret"})
    placeholder = tool.box.python("os.environ['CLIENT']")
    service.instead = (401, {}, b'{"error": "REAL-client-secret is wrong"}')
    assert tool.refresh(form=True, client_secret=placeholder)[0] == 401
    assert b"client_secret=REAL-client-secret" in service.asked[0].body
    disguised = f"x&grant_type=refresh_token&refresh_token={tool.tokens['refresh']}&scope="
    assert tool.curl("-F", f"a={disguised}", "-F", f"client_secret={placeholder}",
                     f"https://{AUTH}/oauth/token")[0] == 403


@pytest.mark.parametrize("how", ["--secret", "--policy"])
def test_no_policy_sends_the_login_to_another_host(service: Service, how: str) -> None:
    policy = service.world.write("wide.toml", f'[secret.LOGIN]\nhosts = ["{API}", "other.test"]')
    words = service.words("--allow", "other.test", how, policy if how == "--policy" else "LOGIN@other.test")
    run = service.world.spawn(*words, cwd=service.project).wait()
    assert run.status == 125 and "goes only where its profile says" in run.stderr


def test_a_save_that_a_crash_cut_short_is_finished(service: Service) -> None:
    draft, old = service.file.with_name("login.json.namegate-new"), service.file.read_text()
    service.number = 1
    service.save()
    new = service.file.read_text()
    service.file.write_text(old)
    draft.write_text(new)
    assert service.start().call() == 200 and service.is_saved()
    draft.write_bytes(bytes(100))  # as it is before the host has answered
    assert service.start().call() == 200 and service.is_saved() and not draft.exists()


@pytest.mark.parametrize("obstacle", ["full", "mounted"])
def test_no_token_is_spent_unless_the_next_can_be_saved(service: Service, obstacle: str) -> None:
    where = service.file.parent if obstacle == "full" else service.file
    subprocess.check_call(["mount", *(["-t", "tmpfs", "-o", "size=8k", "none"] if obstacle == "full" else
                                      ["--bind", where]), where])
    service.world.cleanup.callback(subprocess.check_call, ["umount", "-l", where])
    service.save()
    tool = service.start()
    assert tool.refresh()[0] == 502 and service.asked == [] and service.is_saved()
    assert ("No space left" if obstacle == "full" else "mount its folder") in tool.box.logged(reason="note")["detail"]


def test_no_token_goes_to_a_host_that_cannot_prove_its_name(world: World) -> None:
    service = Service(world, certificate=Authority().issue(AUTH))
    tool = service.start()
    assert tool.refresh("--http1.1")[0] == 502 and service.asked == []
    assert "no TLS connection" in tool.box.logged(reason="note")["detail"]


def test_a_refusal_reaches_the_client_without_the_token_and_changes_nothing(service: Service) -> None:
    tool, before = service.start(), service.file.read_text()
    service.number = 5
    status, body = tool.refresh()
    assert status == 400 and json.loads(body)["error"] == "invalid_grant"
    assert "log in again" in tool.box.logged(reason="note")["detail"]
    service.instead = (200, {}, b"<html>REAL")
    assert tool.refresh()[0] == 502
    assert service.file.read_text() == before and os.listdir(service.file.parent) == ["login.json"]


def test_a_flood_of_refreshes_is_bounded(service: Service) -> None:
    tool = service.start()
    *request, url = tool.request()
    tool.box.run("curl", "-s", *request, *[url] * 30)
    assert 20 <= len(service.asked) <= 22 and service.is_saved() and tool.call() == 200


def test_a_refresh_takes_the_gates_way_out(service: Service) -> None:
    """Past a dead address, and only while the policy allows it."""
    world = service.world
    world.dns.set(AUTH, P3, P2)
    socket = world.dir / "control"
    tool = service.start("--control-socket", socket)
    assert tool.refresh("--http1.1")[0] == 200
    name = tool.box.logged(reason="allowed")["sandbox"]
    world.namegate("update", name, "--socket", socket, "--policy", world.write("next.toml", f'deny = ["{AUTH}"]')).ok()
    assert tool.refresh()[0] == 0 and service.number == 1


@pytest.mark.parametrize("flag", ["--expose", "--write"])
def test_nothing_starts_if_the_logins_folder_would_be_in_sight(service: Service, flag: str) -> None:
    run = service.world.spawn(*service.words(flag, service.file.parent), cwd=service.project).wait()
    assert run.status == 125 and "the folder of your login" in run.stderr and run.stdout == ""


def test_a_linked_login_file_stays_a_link_and_may_not_lead_through_the_project(service: Service) -> None:
    real = service.file.rename(service.world.write("dotfiles/login.json", ""))
    service.file.symlink_to(real)
    assert service.start().refresh()[0] == 200 and service.file.is_symlink() and service.is_saved()
    service.file.unlink()
    (service.project / "link").symlink_to(real)
    service.file.symlink_to(service.project / "link")
    run = service.world.spawn(*service.words(), cwd=service.project).wait()
    assert run.status == 125 and "the folder of your login" in run.stderr


def test_a_bad_login_file_or_profile_is_named_and_never_quoted(service: Service) -> None:
    service.profile.write_text(PROFILE.replace('["/plan"]', '["/accounts"]').replace("id_token = ", "# "))
    service.file.write_text(json.dumps({"accounts": {"a": service.tokens(), "b": service.tokens()}}))
    run = service.world.spawn(*service.words(), cwd=service.project).wait()
    assert run.status == 125 and "would hold a real token" in run.stderr
    for text in ('{"accounts": "REAL', '{"a":' * 100 + "1" + "}" * 100):
        service.file.write_text(text)
        run = service.world.spawn(*service.words(), cwd=service.project).wait()
        assert run.status == 125 and "login.json" in run.stderr and "REAL" not in run.stderr
