"""Real git, git-lfs and gh under `git_fetch`, `git_push` and `graphql_mutations`, against a mock of GitHub."""

import json
import shutil
from http.client import HTTPResponse
from socket import socket as Socket
from typing import Any

import pytest

from pages import blocks, section
from world import Process, Request, Response, World, eventually
from world.daemon import Daemon
from world.github import GIT_SET_UP, TOKEN, GitHub

POLICY = blocks(section("docs/git.md", "Push branches and open pull requests"), "toml")[0]
CLONE = "git clone -q https://github.com/acme/app.git && cd app && echo a >work && git add . && git commit -qm Work\n"
LARGE = "head -c 3000000 /dev/urandom >large && git add . && git -c core.compression=0 commit -qm Large\n"
UNLISTED = "namegate: the policy's git_push does not list this ref"


def needs(program: str) -> pytest.MarkDecorator:
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def hub(world: World, http2: bool = True, object_format: str = "sha1") -> GitHub:
    github = GitHub(world, http2=http2)
    github.add("acme/app", {"README": "hello\n"}, object_format)
    return github


def run(world: World, script: str, policy: str = POLICY, **how: Any) -> Process:
    """Each line must succeed, or fail if it is given to `fails`."""
    start = f'fails() {{ if "$@"; then echo "it passed: $*" >&2; exit 1; fi; }}\n{GIT_SET_UP}'
    done = world.run("sh", "-ec", start + script, policy=policy, env={"GITHUB_TOKEN": TOKEN}, **how)
    assert TOKEN not in done.ok() + done.stderr
    return done


def blocked(done: Process) -> list[tuple[str, str]]:
    found = [(record["reason"], record.get("entry", record.get("detail"))) for record in done.records(verdict="deny")]
    return list(dict.fromkeys(found))


def pushes(github: GitHub) -> list[bytes]:
    """What reached the server, but for git's probe."""
    return [each.body for each in github.requests if each.path.endswith("/git-receive-pack") and each.body != b"0000"]


@needs("gh")
def test_an_agent_pushes_a_branch_and_opens_a_pull_request_but_cannot_merge_or_publish(world: World) -> None:
    github = hub(world)
    main = github.refs("acme/app")["refs/heads/main"]
    done = run(world, CLONE + """
        git switch -qc agent/fix && git push -qu origin agent/fix
        gh pr create --title Fix --body 'It is { "fixed" }'
        fails git push origin HEAD:main
        fails gh pr merge 1 --merge 2>../merge
        fails gh gist create README 2>../gist
        fails gh api 'graphql?query=mutation{deleteRef}' -X POST 2>../url >/dev/null
        fails gh pr close 1 2>/dev/null
    """)
    assert done.stdout == "https://github.com/acme/app/pull/1\n"
    assert github.refs("acme/app").keys() == {"refs/heads/main", "refs/heads/agent/fix"}
    assert github.refs("acme/app")["refs/heads/main"] == main and len(pushes(github)) == 1
    assert github.mutations == ["createPullRequest"] and not github.gists
    assert f"[remote rejected] HEAD -> main ({UNLISTED})" in done.stderr
    assert "does not allow this GraphQL mutation: mergePullRequest" in (world.dir / "merge").read_text()
    assert "Forbidden by namegate: the host is allowed, but not this method" in (world.dir / "gist").read_text()
    assert "with no query in the URL" in (world.dir / "url").read_text()
    assert blocked(done)[:2] == [("push_not_allowed", "acme/app:refs/heads/main"),
                                 ("mutation_not_allowed", "mergePullRequest")]
    assert 'git_push = ["acme/app:refs/heads/main"]' in done.stderr
    assert 'graphql_mutations = ["mergePullRequest"]' in done.stderr
    assert 'graphql_mutations = ["closePullRequest"]' in done.stderr


def test_one_bad_ref_refuses_the_whole_push_and_git_says_why(world: World) -> None:
    github = hub(world)
    done = run(world, CLONE + """
        git tag v1 && git push -q origin HEAD:agent/old
        fails git push origin HEAD:agent/new v1
        fails git push origin :agent/old
        ssh-keygen -q -t ed25519 -N '' -f ../key
        fails git -c gpg.format=ssh -c user.signingKey=$HOME/key push --signed origin HEAD:agent/signed
    """)
    assert "HEAD -> agent/new (namegate: another ref of this push is refused)" in done.stderr
    assert f"v1 -> v1 ({UNLISTED})" in done.stderr
    assert "agent/old (namegate: git_push allows no deletes)" in done.stderr
    assert "HEAD -> agent/signed (namegate: a signed push is not read; use --no-signed)" in done.stderr
    assert len(pushes(github)) == 1 and github.refs("acme/app").keys() == {"refs/heads/main", "refs/heads/agent/old"}


@pytest.mark.parametrize("protocol", ["HTTP/1.1", "HTTP/2.0"])
def test_a_large_push_passes_and_one_that_is_refused_while_it_uploads_shows_the_reason(world: World,
                                                                                       protocol: str) -> None:
    github = hub(world, http2=protocol == "HTTP/2.0")
    done = run(world, CLONE + LARGE + """
        git config core.compression 0
        fails git push origin HEAD:main
        git push -q origin HEAD:agent/large
    """)
    assert f"[remote rejected] HEAD -> main ({UNLISTED})" in done.stderr and "fatal" not in done.stderr
    push, = pushes(github)
    assert b"refs/heads/agent/large" in push[:200] and "refs/heads/agent/large" in github.refs("acme/app")
    assert {request["protocol"] for request in world.web.requests()} == {protocol}


def test_a_shallow_push_with_options_in_sha256_passes(world: World) -> None:
    github = hub(world, object_format="sha256")
    done = run(world, CLONE.replace("clone", "clone --depth=1") + """
        git push -q --atomic -o ci.skip origin HEAD:agent/a HEAD:agent/b/c
        fails git push -o ci.skip origin HEAD:main
        fails git push -o ci.skip -o merge_request.auto_merge origin HEAD:agent/d
    """)
    assert "agent/d (namegate: a push option that is not known to be harmless" in done.stderr
    push, = pushes(github)
    assert push[4:].startswith(b"shallow ") and b"ci.skip" in push and b"object-format=sha256" in push
    assert len(github.refs("acme/app")) == 3 and UNLISTED in done.stderr


@pytest.mark.parametrize("phase, verb", [("work", "fails"), ("publish", "")])
def test_a_push_rule_holds_only_in_its_phase(world: World, phase: str, verb: str) -> None:
    github = hub(world)
    more = '[[rule]]\nallow = ["github.com:443"]\nphases = ["publish"]\ngit_push = ["acme/app:refs/tags/v*"]\n'
    other = '[[rule]]\nallow = ["example.test"]\nphases = ["work"]\n'
    run(world, CLONE + f"git tag v1; {verb} git push -q origin v1", POLICY + more + other, options=["--phase", phase])
    assert ("refs/tags/v1" in github.refs("acme/app")) == (phase == "publish")


def test_only_listed_repositories_are_reached_whatever_a_preset_or_requests_allow(world: World) -> None:
    github = hub(world)
    github.add("acme/private", {"README": "private\n"})
    wide = '[[rule]]\nallow = ["github.com:443"]\nrequests = ["* /**"]\n'
    done = run(world, CLONE + """
        git -c protocol.version=0 ls-remote https://github.com/acme/app >/dev/null
        fails git ls-remote https://github.com/acme/private
        fails curl -fs --json '{}' https://github.com/acme/app.git/git-upload-pack
        fails git push https://github.com/acme/private HEAD:agent/x
        fails git push origin HEAD:main
    """, POLICY + wide, options=["--preset", "github-git"])
    assert "remote: Forbidden by namegate: the policy does not allow a fetch from this repository" in done.stderr
    assert 'git_fetch = ["acme/private"]' in done.stderr
    assert blocked(done) == [("fetch_not_allowed", "acme/private"),
                             ("cannot_judge", "a fetch has git's own Content-Type"),
                             ("push_not_allowed", "acme/private"),
                             ("push_not_allowed", "acme/app:refs/heads/main")]
    assert not pushes(github) and not any("private" in each.path for each in github.requests)


@needs("git-lfs")
def test_lfs_objects_go_up_with_a_listed_ref_and_come_down_again(world: World) -> None:
    github = hub(world)
    done = run(world, CLONE + """
        git lfs install >/dev/null && git lfs track '*.bin' >/dev/null
        echo kept >a.bin && git add . && git commit -qm Kept && git push -q origin HEAD:refs/heads/agent/lfs >/dev/null
        echo refused >b.bin && git add . && git commit -qm Refused && fails git push origin HEAD:main >/dev/null
        git clone -qb agent/lfs https://github.com/acme/app.git ../again && cat ../again/a.bin
    """)
    assert done.stdout == "kept\n" and list(github.objects.values()) == [b"kept\n"]
    assert "Forbidden by namegate: the policy does not allow this push: acme/app:refs/heads/main" in done.stderr
    assert blocked(done) == [("push_not_allowed", "acme/app:refs/heads/main")]


def test_git_rules_alone_bind_in_plain_http_and_leave_nothing_else_open(world: World) -> None:
    github = hub(world)
    policy = '[[rule]]\nallow = ["github.com"]\ngit_fetch = ["acme/app"]\ngit_push = ["acme/app:refs/heads/agent/*"]\n'
    done = world.run("sh", "-c", GIT_SET_UP + CLONE.replace("https", "http") + """
        git push -q origin HEAD:agent/x; git push origin HEAD:main; curl -s https://github.com/acme/app/archive/main.zip
    """, policy=policy, env={"GITHUB_TOKEN": TOKEN})
    assert [reason for reason, _ in blocked(done)] == ["push_not_allowed", "request_not_allowed"], done
    assert len(pushes(github)) == 1 and UNLISTED in done.stderr


def post(client: Socket, host: str, path: str, body: bytes, sent: int | None = None) -> HTTPResponse:
    """Sends that much of the body. The response has yet to begin()."""
    client.sendall(f"POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/json\r\n"
                   f"Content-Length: {len(body)}\r\n\r\n".encode() + body[:sent])
    return HTTPResponse(client)


def push_to(branch: str) -> bytes:
    command = f"{'1' * 40} {'2' * 40} refs/heads/{branch}\0report-status"
    return f"{len(command) + 4:04x}{command}0000PACK".encode() + bytes(1000)


def test_under_serve_an_update_ends_just_the_pushes_that_it_no_longer_allows(world: World) -> None:
    def policy(*branches: str) -> str:
        entries = [f"acme/app:refs/heads/{branch}" for branch in branches]
        return f'[[rule]]\nallow = ["git.test"]\ngit_push = {entries}\n'

    def start(branch: str, sent: int) -> tuple[Socket, HTTPResponse]:
        client = box.connect(box.resolve("git.test")[0], 80)
        return client, post(client, "git.test", "/acme/app/git-receive-pack", push_to(branch), sent)

    world.site("git.test", application=lambda request: (200, {}, b"taken"))
    daemon = Daemon(world, workers=1)
    box = daemon.attach("a", policy("kept", "dropped"))
    daemon.allow("a", "git.test", 600)  # lifts nothing
    waiting, kept, dropped = start("dropped", 50), start("kept", 500), start("dropped", 500)
    eventually(lambda: sum(record["count"] for record in daemon.records(method="POST", verdict="allow")) == 2)
    daemon.update("a", policy=policy("kept"))
    kept[0].sendall(push_to("kept")[500:])
    waiting[0].sendall(push_to("dropped")[50:])
    for (_, response), expected in ((kept, "taken"), (dropped, "reason: revoked"), (waiting, UNLISTED)):
        response.begin()
        assert expected in response.read().decode()


def test_a_judged_body_gets_its_secret_and_counts_as_an_upload(world: World) -> None:
    def answer(request: Request) -> Response:
        bodies.append(request.body)
        return 200, {}, b"{}"

    bodies: list[bytes] = []
    world.site("api.test", application=answer)
    done = run(world, """
        ask() {
          printf '{"query":"%s","token":"%s"}' "$1" "$GITHUB_TOKEN" |
            curl -s -H Content-Type:application/json -H Expect:100-continue -d @- "$2" https://api.test/graphql
        }
        ask 'mutation{a:b}' --http2; ask 'mutation{b:a}' --http1.1; ask "{$(printf %90000s a)}" --http2 || true
    """, """
        rule = [{allow = "api.test", graphql_mutations = "a", max_upload = "64 KiB"}]
        secret.GITHUB_TOKEN = {hosts = "api.test", json_fields = "token"}
    """)
    assert [json.loads(body) for body in bodies] == [{"query": "mutation{b:a}", "token": TOKEN}]
    assert [reason for reason, _ in blocked(done)] == ["mutation_not_allowed", "upload_limit"]


def test_a_locked_host_serves_its_listed_repositories_and_no_others(world: World) -> None:
    hub(world)
    world.write("package-lock.json", '{"lockfileVersion": 3, "packages": {"": {}}}')
    done = run(world, CLONE + """
        git push -q origin HEAD:agent/x
        fails git ls-remote https://github.com/acme/other
        fails curl -fs https://github.com/left-pad
    """, options=["--preset", "npm=https://github.com/", "--lock", "package-lock.json"])
    assert [reason for reason, _ in blocked(done)] == ["fetch_not_allowed", "not_in_lock"]
