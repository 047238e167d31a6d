"""A mock of GitHub under its real host names: git, LFS, and as much of the API as `gh` needs.

    github = GitHub(world)
    github.add("acme/app", {"README": "hello"})
    world.run("gh", "pr", "create", ..., env={"GITHUB_TOKEN": TOKEN}, policy=...)
    assert github.mutations == ["createPullRequest"]

Like the real one, it does whatever the token asks. Only a gate stops a push to main.
"""

import base64
import json
import re
import subprocess
from collections import deque
from dataclasses import replace
from typing import Any

from .network import P1
from .registries import GitServer
from .servers import Request, Response
from .world import World

TOKEN = "ghp_madeUp0for0the0mock0of0GitHub0000000"
# For a script's first lines: git then logs in with $GITHUB_TOKEN.
GIT_SET_UP = """
git config --global user.name Test
git config --global user.email test@example.test
git config --global credential.helper '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'
"""

Selection = tuple[str, str, list[Any]]  # a field's key, name and selections; for a fragment "...", and any name


def _selections(tokens: deque[str]) -> list[Selection]:
    """From behind an opening brace to behind its partner."""
    found: list[Selection] = []
    while (key := tokens.popleft()) != "}":
        name = key
        if key == "..." and tokens[0] != "on" or tokens[0] == ":" and tokens.popleft():
            name = tokens.popleft()
        elif key == "...":
            name = tokens.popleft()
            tokens.popleft()
        found.append((key, name, _selections(tokens) if tokens[0] == "{" and tokens.popleft() else []))
    return found


def _definitions(document: str) -> list[tuple[list[str], list[Selection]]]:
    """Each with the words before its brace. Arguments are dropped."""
    bare = re.sub(r"\([^()]*\)", " ", re.sub(r'"(?:\\.|[^"\\])*"|#.*', " ", document))
    tokens = deque(re.findall(r"\.\.\.|\w+|[{}:]", bare))
    found = []
    while tokens:
        found.append((list(iter(tokens.popleft, "{")), _selections(tokens)))
    return found


def _select(value: Any, selections: list[Selection], fragments: dict[str, list[Selection]]) -> Any:
    if isinstance(value, list):
        return [_select(each, selections, fragments) for each in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, name, inner in selections:
        if key == "...":
            result.update(_select(value, inner or fragments[name], fragments))
        else:
            field = value.get(name)
            result[key] = _select(field() if callable(field) else field, inner, fragments)
    return result


def _json(status: int, value: object, kind: str = "application/json") -> Response:
    return status, {"Content-Type": kind}, json.dumps(value).encode()


class GitHub(GitServer):
    """Every repository is private, and opens to TOKEN alone. The API takes each for acme/app."""

    def __init__(self, world: World, address: str = P1, token: str = TOKEN, http2: bool = True) -> None:
        self.token = token
        self.requests: list[Request] = []  # to either host
        self.mutations: list[str] = []  # that were run
        self.pulls: list[dict[str, Any]] = []
        self.gists: list[dict[str, Any]] = []
        self.objects: dict[str, bytes] = {}  # of LFS
        super().__init__(world, "github.com", address, http2)
        world.site("api.github.com", address, application=self.answer, http2=http2)

    def refs(self, repository: str) -> dict[str, str]:
        lines = subprocess.check_output(["git", "-C", self.root / f"{repository}.git", "show-ref"], text=True)
        return {ref: commit for commit, ref in map(str.split, lines.splitlines())}

    def answer(self, request: Request) -> Response:
        self.requests.append(request)
        scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
        if self.token not in (base64.b64decode(credential).decode().split(":") if scheme == "Basic" else [credential]):
            return 401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, b'{"message": "Bad credentials"}'
        if request.headers["Host"].startswith("api."):
            return self._api(request)
        path = re.sub(r"^(/[^/]+/[^/]+?)(\.git)?/", r"\1.git/", request.path)
        return self._lfs(request) if "/info/lfs/" in path else super().answer(replace(request, path=path))

    def _lfs(self, request: Request) -> Response:
        """With the objects on the same host, as Gitea and GitLab have them."""
        root, _, rest = request.path.partition("/info/lfs/")
        kind, oid = "application/vnd.git-lfs+json", rest.removeprefix("objects/")
        if rest == "objects/batch":
            batch = json.loads(request.body)
            for each in batch["objects"]:
                links = {batch["operation"]: f"objects/{each['oid']}"}
                links |= {"verify": "verify"} if batch["operation"] == "upload" else {}
                each["actions"] = {action: {"href": f"https://{self.name}{root}/info/lfs/{path}",
                                            "header": {"Authorization": request.headers["Authorization"]}}
                                   for action, path in links.items()}
            return _json(200, {"objects": batch["objects"]}, kind)
        if request.method == "PUT":
            self.objects[oid] = request.body
        return (200, {}, self.objects[oid]) if request.method == "GET" else _json(200, {"ours": [], "theirs": []}, kind)

    def _api(self, request: Request) -> Response:
        if request.path == "/graphql":
            return _json(200, {"data": self._graphql(json.loads(request.body))})
        if (request.method, request.path) == ("POST", "/gists"):
            self.gists.append(json.loads(request.body))
            return _json(201, {"html_url": "https://gist.github.com/test/1"})
        return 200, {"Content-Type": "application/json", "X-OAuth-Scopes": "repo, read:org, gist"}, b"{}"

    def _graphql(self, body: dict[str, Any]) -> Any:
        definitions = _definitions(body["query"])
        fragments = {words[1]: inner for words, inner in definitions if words[:1] == ["fragment"]}
        words, selections = next(each for each in definitions if each[0][:1] != ["fragment"])
        given = (body.get("variables") or {}).get("input", {})
        pull = self.pulls[-1] if self.pulls else None
        repository = {"id": "R_1", "name": "app", "owner": {"login": "acme"}, "viewerPermission": "WRITE",
                      "defaultBranchRef": {"name": "main"}, "hasIssuesEnabled": True, "mergeCommitAllowed": True,
                      "pullRequest": pull, "pullRequests": {"nodes": self.pulls}, "pullRequestTemplates": []}
        root: dict[str, Any] = {"viewer": {"login": "test"}, "repository": repository, "__type": {"fields": []}}
        if words[:1] == ["mutation"]:
            root = {name: lambda name=name: self._mutate(name, given) for name in re.findall(r"\w+", body["query"])}
        return _select(root, selections, fragments)

    def _mutate(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        self.mutations.append(name)
        if name == "createPullRequest":
            number = len(self.pulls) + 1
            self.pulls.append({
                **given, "id": f"PR_{number}", "number": number, "url": f"https://github.com/acme/app/pull/{number}",
                "state": "OPEN", "mergeStateStatus": "CLEAN", "headRepositoryOwner": {"login": "acme"},
                "commits": {"nodes": []}})
        if name == "mergePullRequest":
            self.pulls[-1]["state"] = "MERGED"
        return {"pullRequest": self.pulls[-1] if self.pulls else None}
