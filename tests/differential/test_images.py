"""containerd pulls from stand-ins for Docker Hub and ghcr.io, under their real names, with a preset and a secret."""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

import pytest

from origins import UNPACKED
from world import P1, P2, P3, Process, Request, Response, World

PASSWORD = "dckr_pat_0123456789+abcdefghijk/XYZ"
STRANGERS = "dckr_pat_of-somebody-else-0123456789"
CONFIG, LAYER = b'{"architecture": "amd64", "os": "linux"}', b"a layer" * 1000
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
PULL = """
    containerd --config /dev/null --root root --state state --address "$PWD/socket" 2> daemon.log &
    trap 'kill $!' EXIT
    for _ in $(seq 300); do [ -S socket ] || sleep 0.1; done
    ctr --address socket content fetch {login} {image} > /dev/null
    ctr --address socket content list --quiet
"""


def digest(blob: bytes) -> str:
    return "sha256:" + hashlib.sha256(blob).hexdigest()


MANIFEST = json.dumps({
    "schemaVersion": 2, "mediaType": MANIFEST_TYPE,
    "config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest(CONFIG), "size": len(CONFIG)},
    "layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": digest(LAYER), "size": len(LAYER)}],
}).encode()
BLOBS = {digest(blob): blob for blob in (MANIFEST, CONFIG, LAYER)}


@dataclass
class Registry:
    preset: str
    host: str
    token_host: str
    storage: str
    takes_forms: bool  # otherwise a POST gets 405, and containerd asks again with GET and Basic
    logins: list[tuple[str, str]] = field(default_factory=list)  # each token request's method and password

    def serve(self, world: World) -> None:
        for host, address in {self.token_host: P2, self.host: P1, self.storage: P3}.items():
            world.site(host, address, application=self.answer)

    def token_for(self, password: str) -> str:
        # ghcr.io's token for a password is that password, encoded.
        made_of = password if password and self.preset == "ghcr" else digest(password.encode())
        return base64.b64encode(made_of.encode()).decode()

    def answer(self, request: Request) -> Response:
        path, login = urlsplit(request.path).path, request.headers.get("Authorization", "")
        blob = BLOBS.get(path.rpartition("/")[2], MANIFEST)
        if request.headers["Host"] == self.storage:
            return 200, {}, blob
        if path == "/token":
            return self.issue(request, login)
        passwords = [PASSWORD, STRANGERS] + [""] * ("/public/" in path)
        if login not in [f"Bearer {self.token_for(each)}" for each in passwords]:
            return 401, {"WWW-Authenticate": f'Bearer realm="https://{self.token_host}/token",service="registry"'}, b""
        if "/blobs/" in path:
            return 307, {"Location": f"https://{self.storage}/data/{digest(blob)}?signature=c2lnbmVk"}, b""
        return 200, {"Content-Type": MANIFEST_TYPE, "Docker-Content-Digest": digest(blob)}, blob

    def issue(self, request: Request, login: str) -> Response:
        form = dict(parse_qsl(request.body.decode()))
        password = form.get("password") or form.get("refresh_token") or (
            base64.b64decode(login.removeprefix("Basic ")).decode().partition(":")[2])
        self.logins.append((request.method, password))
        if request.method == "POST" and not self.takes_forms:
            return 405, {}, b""
        if password not in (PASSWORD, STRANGERS, ""):
            return 403, {}, b""  # after which containerd does not try Basic
        key = "access_token" if request.method == "POST" else "token"
        return 200, {"Content-Type": "application/json"}, json.dumps({key: self.token_for(password)}).encode()


def hub(storage: str = "production.cloudflare.docker.com", takes_forms: bool = True) -> Registry:
    return Registry("dockerhub", "registry-1.docker.io", "auth.docker.io", storage, takes_forms)


def ghcr(takes_forms: bool) -> Registry:
    return Registry("ghcr", "ghcr.io", "ghcr.io", "pkg-containers.githubusercontent.com", takes_forms)


def pull(world: World, registry: Registry, hosts: list[str], login: str = '--user "me:$TOKEN"') -> Process:
    if not (UNPACKED / "usr/bin/ctr").exists():
        pytest.skip("containerd is not unpacked; run scripts/test-differential")
    registry.serve(world)
    image = f"{registry.host.removeprefix('registry-1.')}/{'acme' if login else 'public'}/app:1"
    secrets = [word for host in hosts for word in ("--secret", f"TOKEN@{host}")]
    return world.run("bash", "-ec", PULL.format(login=login, image=image),
                     options=["--preset", registry.preset, *secrets],
                     env={"TOKEN": PASSWORD, "PATH": f"{UNPACKED}/usr/bin:{world.env['PATH']}"})


def pulled(run: Process) -> bool:
    return set(run.ok().split()) == set(BLOBS) and not run.records(verdict="deny") and not run.records(reason="note")


@pytest.mark.parametrize("storage", ["docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com",
                                     "docker-images-prod.s3.dualstack.us-east-1.amazonaws.com"])
def test_layers_come_from_docker_hubs_buckets(world: World, storage: str) -> None:
    assert pulled(pull(world, hub(storage), [], login=""))


@pytest.mark.parametrize("takes_forms", [True, False], ids=["form", "basic"])
@pytest.mark.parametrize("hosts", ["auth.docker.io", "auth.docker.io registry-1.docker.io", "ghcr.io"])
def test_a_private_image_is_pulled_with_the_placeholder(world: World, hosts: str, takes_forms: bool) -> None:
    registry = ghcr(takes_forms) if hosts == "ghcr.io" else hub(takes_forms=takes_forms)
    assert pulled(pull(world, registry, hosts.split()))
    assert set(registry.logins) == {("POST", PASSWORD), ("POST" if takes_forms else "GET", PASSWORD)}


def test_an_identity_token_is_swapped_too(world: World) -> None:
    registry = hub()
    assert pulled(pull(world, registry, ["auth.docker.io"], login='--refresh "$TOKEN"'))
    assert set(registry.logins) == {("POST", PASSWORD)}


def test_a_public_image_needs_no_login_on_a_secrets_host(world: World) -> None:
    assert pulled(pull(world, ghcr(False), ["ghcr.io"], login=""))


def test_a_strangers_password_does_not_leave(world: World) -> None:
    registry = hub()
    run = pull(world, registry, ["auth.docker.io"], login=f"--user them:{STRANGERS}")
    assert run.status != 0 and run.records(reason="foreign_credential") and not registry.logins
