"""Real clients, with no set-up, each reach one host where TLS is terminated and one where it is passed through."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from world import P1, P2, PUBLIC, Authority, World
from world.registries import AptRegistry, GitServer, NpmRegistry, PipRegistry, tarball

TERMINATED, PASSED = "terminated.example.test", "passed.example.test"
URLS = [f"https://{TERMINATED}/", f"https://{PASSED}/"]
POLICY = f"allow = ['{PASSED}']\n[[rule]]\nallow = ['{TERMINATED}']\nrequests = ['GET /**', 'POST /*/git-upload-pack']"

CURL = ["curl", "-fsS"]
PYTHON = ["python3", "-c", """
import ssl, sys, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
for url in sys.argv[1:]:
    urllib.request.urlopen(url, context=context).read()
"""]
NODE = ["node", "-e", "process.argv.slice(1).forEach(url => fetch(url).then(response => response.text()))"]
JAVA = """
import java.net.URI;
import java.net.http.*;

class Fetch {
  public static void main(String[] urls) throws Exception {
    var client = HttpClient.newHttpClient();
    for (String url : urls) {
      // The blocking client goes first: when HttpClient refuses a certificate, it may report only a closed channel.
      URI.create(url).toURL().openStream().close();
      var request = HttpRequest.newBuilder(URI.create(url)).build();
      client.send(request, HttpResponse.BodyHandlers.ofString());
    }
  }
}"""


def reaches_both(world: World, command: Sequence[str | Path], **how: Any) -> None:
    run = world.run(*command, policy=POLICY, **how)
    run.ok()
    assert {record["name"] for record in run.log if "method" in record} == {TERMINATED}
    world.web.served(TERMINATED, PASSED)


def installed(program: str) -> str:
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


@pytest.mark.parametrize("client", [CURL, PYTHON, NODE], ids=["curl", "strict-python", "node"])
def test_a_fetching_client(world: World, client: list[str]) -> None:
    world.site(TERMINATED, P1)
    world.site(PASSED, P2)
    reaches_both(world, [*client, *URLS])


def test_roots_that_the_user_had_named_are_kept(world: World) -> None:
    own = Authority("The user's own CA")
    world.site(TERMINATED, P1)
    world.site(PASSED, P2, certificate=own.issue(PASSED))
    for variable, client in (("SSL_CERT_FILE", CURL), ("SSL_CERT_FILE", PYTHON), ("NODE_EXTRA_CA_CERTS", NODE)):
        reaches_both(world, [*client, *URLS], env={variable: str(own.path)})


def test_chromium_by_its_database_alone(world: World) -> None:
    world.user = True
    world.site(TERMINATED, P1)
    world.spawn("mkdir", "home").ok()
    run = world.run(installed("chromium"), "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom", URLS[0],
                    policy=POLICY, options=["--hide=/etc/chromium"], env={"HOME": str(world.dir / "home")})
    assert f"hello from {TERMINATED}" in run.ok()
    database = world.dir / "home/.pki/nssdb"
    assert sorted(os.listdir(database)) == ["cert9.db", "key4.db"]
    assert b"namegate" not in (database / "cert9.db").read_bytes()


def test_a_sandbox_within_a_sandbox_trusts_both_gates(world: World, anyone: None) -> None:
    world.site(TERMINATED, P1)
    world.site(PASSED, P2)
    inner = world.write("inner.toml", f"allow = ['{TERMINATED}']\n[[rule]]\nallow = ['{PASSED}']\nrequests = ['GET /']")
    reaches_both(world, ["namegate", "run", "--treat-as-public", PUBLIC, "--policy", inner, "--", *CURL, *URLS])


def test_a_run_that_terminates_nothing_is_given_no_trust(world: World, anyone: None) -> None:
    run = world.run("sh", "-c", "ls -A . /run/namegate; env; cat /proc/mounts", allow=[PASSED], log=False)
    assert not re.search(r"ca\.jks|nssdb|\.pki|JAVA_TOOL|/etc/firefox|namegate /etc/ssl", run.ok())


def test_git(world: World) -> None:
    for name in (TERMINATED, PASSED):
        GitServer(world, name).add(name, {"README": ""})
    reaches_both(world, ["sh", "-ec", f"for name in {TERMINATED} {PASSED}; do git clone https://$name/$name.git; done"])


def test_pip(world: World) -> None:
    registry = PipRegistry(world, TERMINATED, files=PASSED)
    registry.add("pad")
    # pip has roots of its own, so it needs telling of the world's CA outside a sandbox too.
    reaches_both(world, registry.install("pad"), env={"REQUESTS_CA_BUNDLE": str(world.ca.path)})


def test_npm(world: World) -> None:
    registry = NpmRegistry(world, TERMINATED)
    NpmRegistry(world, PASSED).add("far")
    registry.add("near")
    reaches_both(world, registry.install("near", f"https://{PASSED}/far/-/far-1.0.0.tgz"))


def test_apt(world: World) -> None:
    registries = [AptRegistry(world, name, scheme="https") for name in (TERMINATED, PASSED)]
    for registry, package in zip(registries, ("near", "far")):
        registry.add(package)
    command = registries[0].install("near", "far")
    command[-1] = command[-1].replace("echo '", f"echo 'deb [trusted=yes] https://{PASSED}/ ./\n")
    command[-1] += f"; curl -sSo /dev/null -w '%{{certs}}' {URLS[0]}"
    run = world.run(*command, allow=[TERMINATED, PASSED], options=[f"--secret=TOKEN@{TERMINATED}"],
                    env={"TOKEN": "never-used"})
    assert "namegate sandbox CA" in run.ok()
    assert {file.name for file in world.dir.glob("*.deb")} == {"near_1.0_all.deb", "far_1.0_all.deb"}


def test_cargo(world: World) -> None:
    cargo = Path(installed("cargo"))
    if cargo.resolve().name == "rustup":  # which finds no toolchain from another home directory
        cargo = Path(subprocess.check_output([cargo.resolve(), "which", "cargo"], text=True).strip())
    index, files = world.site(TERMINATED, P1), world.site(PASSED, P2)
    manifest = 'package = {name = "pads", version = "1.0.0"}'
    crate = tarball({"pads-1.0.0/Cargo.toml": manifest, "pads-1.0.0/src/lib.rs": ""})
    (files / "pads").write_bytes(crate)
    (index / "config.json").write_text(json.dumps({"dl": f"https://{PASSED}/{{crate}}"}))
    (index / "pa/ds").mkdir(parents=True)
    (index / "pa/ds/pads").write_text(json.dumps(
        {"name": "pads", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}))
    world.write("src/lib.rs", "")
    world.write("Cargo.toml", """
        package = {name = "mine", version = "1.0.0"}
        dependencies.pads = {version = "1", registry = "test"}""")
    reaches_both(world, [cargo, "fetch"], env={"CARGO_REGISTRIES_TEST_INDEX": f"sparse+https://{TERMINATED}/",
                                               "RUSTC": str(cargo.with_name("rustc"))})


def test_java(world: World) -> None:
    world.site(TERMINATED, P1)
    world.site(PASSED, P2)
    world.spawn(installed("javac"), "-J-XX:TieredStopAtLevel=1", world.write("Fetch.java", JAVA)).ok()
    java = ["java", "-XX:TieredStopAtLevel=1", "Fetch"]
    # The machine's own store lacks the world's CA. With that store the other host fails, just as it would outside.
    assert "PKIX path building failed" in world.run(*java, *URLS, policy=POLICY).stderr
    world.web.served(TERMINATED)

    world.spawn("keytool", "-importcert", "-noprompt", "-file", world.ca.path, "-keystore", "store",
                "-storetype", "PKCS12", "-storepass", "password").ok()
    options = "-Djavax.net.ssl.trustStore=store -Djavax.net.ssl.trustStorePassword=password"
    reaches_both(world, [*java, *URLS], env={"JAVA_TOOL_OPTIONS": options})


@pytest.mark.parametrize("kind", ["PKCS12", "JKS"])
def test_a_java_store_with_a_key_keeps_it(world: World, kind: str) -> None:
    world.site(TERMINATED, P1)
    world.site(PASSED, P2)
    world.spawn(installed("javac"), "-J-XX:TieredStopAtLevel=1", world.write("Fetch.java", JAVA)).ok()
    store = ["-keystore", "store", "-storetype", kind, "-storepass", "password"]
    world.spawn("keytool", "-importcert", "-noprompt", "-file", world.ca.path, *store).ok()
    world.spawn("keytool", "-genkeypair", "-alias", "own", "-keyalg", "EC", "-dname", "CN=own", "-keypass", "password",
                *store).ok()
    options = "-Djavax.net.ssl.keyStore=store -Djavax.net.ssl.keyStorePassword=password"
    options += " -Djavax.net.ssl.trustStore=store"
    if kind == "PKCS12":  # whose certificates are encrypted
        options += " -Djavax.net.ssl.trustStorePassword=password"
    shutil.copy(world.dir / "store", world.dir / "original")
    script = f"""cmp store original && java -XX:TieredStopAtLevel=1 Fetch {' '.join(URLS)} &&
        keytool -list -keystore /run/namegate/java/cacerts </dev/null >listed"""
    reaches_both(world, ["sh", "-c", script], env={"JAVA_TOOL_OPTIONS": options})
    listed = (world.dir / "listed").read_text()
    assert listed.count("trustedCertEntry") == 3 and "PrivateKeyEntry" not in listed
