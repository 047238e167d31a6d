"""Mocks of the agents' services, under their real host names. A model asks for one tool call, then ends the turn."""

import base64
import gzip
import hashlib
import json
import secrets
import subprocess
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from world import World
from world.servers import serve_tcp

Json = dict[str, Any]
Reply = tuple[int, str, bytes]

REAL = "ReAlToKeN"  # in every credential
COMMAND, TOOL_OUTPUT = "sh look.sh", "LOOKEDAROUND"
LAST_WORD = "\N{CYRILLIC CAPITAL LETTER ZHE}"  # one character, since a screen may be drawn in pieces
HOUR = 3600


def reply(value: object, status: int = 200) -> Reply:
    return status, "application/json", json.dumps(value).encode()


def stream(events: list[Json]) -> Reply:
    lines = [(f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
             for event in events]
    return 200, "text/event-stream", "".join(lines).encode()


class Service:
    hosts: tuple[str, ...]
    key_prefix = access_prefix = refresh_prefix = ""
    token_url = ""

    def __init__(self, world: World) -> None:
        self.valid: set[str] = set()
        self.refresh_token = ""
        self.refreshes = 0
        self.revoke_at_tool_call = False
        self.seen: list[tuple[str, int]] = []  # "METHOD HOST/PATH", and the status
        self.strangers: list[str] = []  # credentials that it never issued
        self._lock = threading.Lock()
        server: Any = self
        port = serve_tcp(world.hosts, "127.0.0.1", 0, lambda connection: Handler(connection, ("", 0), server))
        for host in self.hosts:
            world.site(host, config=f"""location / {{
                proxy_pass http://127.0.0.1:{port}; proxy_http_version 1.1; proxy_set_header Host $host;
                proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection; }}""")

    def _token(self, prefix: str) -> str:
        return prefix + secrets.token_hex(12) + REAL + secrets.token_hex(12)

    def key(self) -> str:
        self.valid.add(key := self._token(self.key_prefix))
        return key

    def tokens(self, lifetime: int = HOUR) -> Json:
        """Each refresh token works once, and a refresh ends the access token."""
        access, self.refresh_token = self._token(self.access_prefix), self._token(self.refresh_prefix)
        self.valid = {access} if lifetime > 0 else set()
        return dict(access_token=access, refresh_token=self.refresh_token, expires_in=lifetime, token_type="Bearer")

    def login(self, lifetime: int) -> tuple[str, Json]:
        """The file that logging in leaves, below the home folder."""
        raise NotImplementedError

    def answer(self, request: str, body: Json) -> Reply | None:
        """For a request with a valid credential."""
        raise NotImplementedError

    def handle(self, request: str, token: str, body: Json) -> Reply:
        with self._lock:
            made = self._handle(request, token, body) or reply({}, 404)
            self.seen.append((request, made[0]))
            return made

    def _handle(self, request: str, token: str, body: Json) -> Reply | None:
        if token and REAL not in token:
            self.strangers.append(f"{request}: {token}")
        if request == f"POST {self.token_url}":
            if (body.get("grant_type"), body.get("refresh_token")) != ("refresh_token", self.refresh_token):
                return reply({"error": "invalid_grant"}, 400)
            self.refreshes += 1
            return reply(self.tokens())
        if request.endswith("/hello"):
            return reply({"message": "hello"})
        if token not in self.valid:
            return reply({"type": "error", "error": {"type": "authentication_error", "code": 401,
                                                     "message": "OAuth token has expired"}}, 401)
        return self.answer(request, body)

    def next_step(self, conversation: object, has_tool: bool) -> str | None:
        """What the model says, or None for the tool call."""
        if TOOL_OUTPUT in json.dumps(conversation):
            return LAST_WORD
        if not has_tool:
            return "{}"  # a title, or the like
        if self.revoke_at_tool_call:
            self.valid, self.revoke_at_tool_call = set(), False
        return None

    def message(self, body: Json, tool: str) -> Reply:
        """In Anthropic's format."""
        text = self.next_step(body["messages"], any(each.get("name") == tool for each in body.get("tools", [])))
        arguments = {"command": COMMAND, "description": "Look around"}
        block: Json = {"type": "text", "text": ""} if text else {
            "type": "tool_use", "id": f"toolu_{secrets.token_hex(8)}", "name": tool, "input": {}}
        usage, stop = {"input_tokens": 1, "output_tokens": 1}, "end_turn" if text else "tool_use"
        message = dict(id=f"msg_{secrets.token_hex(8)}", type="message", role="assistant", model=body["model"],
                       content=[], usage=usage)
        if not body.get("stream"):
            whole: Json = {"text": text} if text else {"input": arguments}
            return reply({**message, "content": [{**block, **whole}], "stop_reason": stop})
        delta = {"type": "text_delta", "text": text} if text else {
            "type": "input_json_delta", "partial_json": json.dumps(arguments)}
        return stream([dict(type="message_start", message=message),
                       dict(type="content_block_start", index=0, content_block=block),
                       dict(type="content_block_delta", index=0, delta=delta),
                       dict(type="content_block_stop", index=0),
                       dict(type="message_delta", delta={"stop_reason": stop}, usage=usage), dict(type="message_stop")])


class Handler(BaseHTTPRequestHandler):
    server: Any  # the Service

    def log_message(self, *_: Any) -> None:
        pass

    def answer(self) -> None:
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Content-Encoding"] == "zstd":
            data = subprocess.run(["zstd", "-d"], input=data, capture_output=True, check=True).stdout
        if self.headers["Content-Encoding"] == "gzip":
            data = gzip.decompress(data)
        body = json.loads(data) if data.startswith(b"{") else dict(parse_qsl(data.decode()))
        fields = (self.headers[name] for name in ("Authorization", "X-Api-Key", "X-Goog-Api-Key"))
        token = next(filter(None, fields), "").split(" ")[-1]
        request = f"{self.command} {self.headers['Host']}{self.path.split('?')[0]}"
        status, kind, content = self.server.handle(request, token, body)
        if status == 101:
            return self.websocket(request.replace("GET", "POST"), token)
        self.send_response_only(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def websocket(self, request: str, token: str) -> None:
        """Each message is answered as a POST would be, with a message for each event."""
        digest = hashlib.sha1(f"{self.headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"
                         b"Sec-WebSocket-Accept: " + base64.b64encode(digest.digest()) + b"\r\n\r\n")
        for message in self.messages():
            if token not in self.server.valid:
                return
            for line in self.server.handle(request, token, json.loads(message))[2].splitlines():
                if line.startswith(b"data: "):
                    data = line[6:].ljust(126)
                    self.wfile.write(b"\x81\x7e" + len(data).to_bytes(2) + data)

    def messages(self) -> Iterator[bytes]:
        while len(head := self.rfile.read(2)) == 2 and head[0] != 0x88:
            size = head[1] & 127
            size = size if size < 126 else int.from_bytes(self.rfile.read(2 if size == 126 else 8))
            mask = self.rfile.read(4)
            data = bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(size)))
            if head[0] == 0x81:
                yield data


class Anthropic(Service):
    hosts = ("api.anthropic.com", "platform.claude.com")
    key_prefix, access_prefix, refresh_prefix = "sk-ant-api03-", "sk-ant-oat01-", "sk-ant-ort01-"
    token_url = "platform.claude.com/v1/oauth/token"
    SCOPES = ["user:inference", "user:profile", "user:sessions:claude_code", "user:mcp_servers", "user:file_upload"]

    def tokens(self, lifetime: int = HOUR) -> Json:
        return {**super().tokens(lifetime), "scope": " ".join(self.SCOPES)}

    def login(self, lifetime: int) -> tuple[str, Json]:
        tokens = self.tokens(lifetime)
        return ".claude/.credentials.json", {"claudeAiOauth": dict(
            accessToken=tokens["access_token"], refreshToken=tokens["refresh_token"], scopes=self.SCOPES,
            expiresAt=int(time.time() + lifetime) * 1000, subscriptionType="max")}

    def answer(self, request: str, body: Json) -> Reply | None:
        if request == "GET api.anthropic.com/api/oauth/profile":
            return reply({"account": {"uuid": "1", "email": "ada@example.test"},
                          "organization": {"uuid": "2", "organization_type": "claude_max"}})
        return self.message(body, "Bash") if request == "POST api.anthropic.com/v1/messages" else None


class OpenAi(Service):
    hosts = ("api.openai.com", "chatgpt.com", "auth.openai.com")
    key_prefix, refresh_prefix = "sk-proj-", "rt_"
    token_url = "auth.openai.com/oauth/token"
    has_websockets = True

    def tokens(self, lifetime: int = HOUR) -> Json:
        claims = {"exp": int(time.time() + lifetime), "email": "ada@example.test", "https://api.openai.com/auth": {
            "chatgpt_plan_type": "plus", "chatgpt_account_id": "account-1", "chatgpt_user_id": "user-1"}}
        self.access_prefix = "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "."
                                     for part in ({"alg": "RS256", "typ": "JWT"}, claims)) + "AAA"
        return {**super().tokens(lifetime), "id_token": self._token(self.access_prefix)}

    def login(self, lifetime: int) -> tuple[str, Json]:
        tokens = {name: value for name, value in self.tokens(lifetime).items() if name.endswith("_token")}
        refreshed = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - (lifetime < 0) * 10 * 24 * HOUR))
        return ".codex/auth.json", {"auth_mode": "chatgpt", "OPENAI_API_KEY": None, "last_refresh": refreshed,
                                    "tokens": {**tokens, "account_id": "account-1"}}

    def answer(self, request: str, body: Json) -> Reply | None:
        if request.endswith("/accounts/check"):
            return reply({"accounts": [{"id": "account-1", "plan_type": "plus", "structure": "personal",
                                        "workspace_backend_origin": "https://chatgpt.com",
                                        "account_routing_override": "NO_CONSTRAINT"}],
                          "account_ordering": ["account-1"], "default_account_id": "account-1"})
        if request.endswith("/models"):
            return reply({"models": []})
        if not request.endswith("/responses"):
            return None
        if request.startswith("GET"):
            return reply({}, 101 if self.has_websockets else 426)
        response = {"id": f"resp_{secrets.token_hex(8)}"}
        events: list[Json] = [dict(type="response.created", response=response)]
        if body.get("generate") is not False:
            text = self.next_step(body["input"], not body.get("text", {}).get("format"))
            words = dict(type="message", role="assistant", content=[dict(type="output_text", text=text)])
            call = dict(type="function_call", name="exec_command", call_id="call_1",
                        arguments=json.dumps({"cmd": COMMAND, "yield_time_ms": 30000}))
            events.append(dict(type="response.output_item.done", item=words if text else call))
        return stream([*events, dict(type="response.completed", response=response)])


class Google(Service):
    hosts = ("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com",
             "www.googleapis.com")
    key_prefix, access_prefix, refresh_prefix = "AIza", "ya29.", "1//"
    token_url = "oauth2.googleapis.com/token"

    def login(self, lifetime: int) -> tuple[str, Json]:
        tokens = self.tokens(lifetime)
        expiry = int(time.time() + tokens.pop("expires_in")) * 1000
        # Google's library takes a 401 as a reason to refresh only if it knows no expiry.
        times = {} if self.revoke_at_tool_call else {"expiry_date": expiry}
        return ".gemini/oauth_creds.json", {**tokens, "id_token": self._token(""), **times}

    def answer(self, request: str, body: Json) -> Reply | None:
        method = request.replace(":", "/").split("/")[-1]
        if method.lower().endswith("generatecontent"):
            asked = body.get("request", body)
            text = self.next_step(asked["contents"], "run_shell_command" in json.dumps(asked.get("tools")))
            if "responseJsonSchema" in asked.get("generationConfig", {}):
                text = json.dumps({"complexity_reasoning": "", "complexity_score": 1, "reasoning": "",
                                   "next_speaker": "user", "model_choice": "flash"})
            call = {"name": "run_shell_command", "args": {"command": COMMAND}}
            part: Json = {"text": text} if text else {"functionCall": call}
            made: Json = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
            made = {"response": made, "traceId": "1"} if "request" in body else made
            return stream([made]) if method.startswith("stream") else reply(made)
        known = {"tokeninfo": {"expires_in": HOUR, "scope": "email"}, "userinfo": {"email": "ada@example.test"},
                 "loadCodeAssist": {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "project-1"},
                 "listExperiments": {}, "retrieveUserQuota": {}, "fetchAdminControls": {},
                 "countTokens": {"totalTokens": 1}}
        return reply(known[method]) if method in known else None


class GitHub(Service):
    hosts = ("api.github.com", "api.individual.githubcopilot.com")
    key_prefix, access_prefix = "github_pat_", "gho_"

    def login(self, lifetime: int) -> tuple[str, Json]:
        user = {"host": "https://github.com", "login": "ada"}
        tokens = {"https://github.com:ada": {"token": self.tokens()["access_token"]}}
        return ".copilot/config.json", {"authTokens": tokens, "lastLoggedInUser": user, "loggedInUsers": [user]}

    def answer(self, request: str, body: Json) -> Reply | None:
        if request in ("GET api.github.com/copilot_internal/user", "GET api.github.com/user"):
            hosts = {"api": f"https://{self.hosts[1]}", "telemetry": "https://telemetry.individual.githubcopilot.com"}
            switches = "chat_enabled is_mcp_enabled copilotignore_enabled cli_enabled cli_remote_control_enabled"
            return reply({"login": "ada", "id": 1, "copilot_plan": "business", "endpoints": hosts,
                          **dict.fromkeys(switches.split(), True)})
        if request == f"GET {self.hosts[1]}/models":
            return reply({"data": [{
                "id": "claude-sonnet-5.5", "name": "Sonnet", "vendor": "Anthropic", "version": "1", "object": "model",
                "model_picker_enabled": True, "is_chat_default": True, "policy": {"state": "enabled"},
                "supported_endpoints": ["/v1/messages"], "capabilities": {
                    "type": "chat", "family": "claude-sonnet-5.5", "supports": {"tool_calls": True, "streaming": True},
                    "limits": {"max_context_window_tokens": 200000, "max_prompt_tokens": 160000,
                               "max_output_tokens": 16000}}}]})
        return self.message(body, "bash") if request == f"POST {self.hosts[1]}/v1/messages" else None
