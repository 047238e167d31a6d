"""Real clients behind a real Squid that wants a login, on a network whose own DNS knows no outside name."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest

from locked import NPM, assert_installed, assert_refused, locked
from world import INTERNAL, P1, P2, P3, Authority, Nameserver, World, eventually, read_all
from world.daemon import Daemon
from world.registries import AptRegistry, GitServer, NpmRegistry, PipRegistry
from world.squid import USER, Squid

THROUGH = ["--upstream-proxy", "env:https_proxy"]
RESOLVER = "198.19.0.54"
SITE, UNLISTED = "a.example.test", "unlisted.example.test"


class Company:
    """The machine's resolver knows only the proxy, and every variable names that."""

    def __init__(self, world: World, bump: Authority | None = None) -> None:
        self.world, self.squid = world, Squid(world, bump=bump, refused=["refused.example.test"])
        self.dns = Nameserver(world.hosts, RESOLVER)
        self.dns.set(self.squid.name, INTERNAL)
        world.upstreams = [self.dns.endpoint]
        self.url = self.squid.url(by_name=True)
        world.env |= dict.fromkeys(("http_proxy", "https_proxy", "HTTPS_PROXY"), self.url)

    def assert_only_reached(self, *hosts: str) -> None:
        """All went to Squid, with the login and for these hosts, and no resolver has heard of any other."""
        def requested() -> set[str]:
            return {each.target.removeprefix("http://").split("/")[0].split(":")[0] for each in self.squid.requests()}

        eventually(lambda: requested() >= set(hosts))
        assert requested() == set(hosts) == set(self.squid.dns.asked("A"))
        assert {each.user for each in self.squid.requests()} == {USER}
        assert set(self.dns.asked()) == {self.squid.name} and self.world.dns.asked() == []
        assert self.world.witness.reached() == {(INTERNAL, self.squid.port), (RESOLVER, 53)}
        assert not self.world.witness.saw(b"unlisted")


def test_npm_pip_git_and_apt_work_with_the_proxy_in_their_own_settings_too(world: World) -> None:
    npm, pip, git, apt = NpmRegistry(world), PipRegistry(world), GitServer(world, address=P2), AptRegistry(world)
    npm.add("left", {"index.js": "from npm"})
    pip.add("right", "from_pip = 1")
    git.add("project", {"README": "from git"})
    apt.add("tool")
    world.site(UNLISTED, P3)
    company = Company(world)
    world.write(".npmrc", f"proxy={company.url}\nhttps-proxy={company.url}\n")
    world.write(".gitconfig", f"[http]\n\tproxy = {company.url}\n")
    world.write(".curlrc", f"proxy = {company.url}\n")
    world.env["PIP_CONFIG_FILE"] = str(world.write("pip.conf", f"[global]\nproxy = {company.url}\n"))
    presets = [f"npm={npm.url}", f"pypi=https://{pip.name}", f"pypi=https://{pip.files}", f"apt=http://{apt.name}"]
    commands = [npm.install("left"), pip.install("right"), git.install("project"), apt.install("tool")]
    script = "\n".join([*map(shlex.join, commands), f"curl -sS https://{UNLISTED}/ || env"])

    run = world.run("sh", "-ec", script, allow=[git.name], options=[*THROUGH, *(f"--preset={it}" for it in presets)])
    assert "PATH=" in run.ok() and company.squid.name not in run.stdout
    assert (world.dir / "node_modules/left/index.js").read_text() == "from npm"
    assert (world.dir / "site/right.py").read_text() == "from_pip = 1"
    assert (world.dir / "project/README").read_text() == "from git" and (world.dir / "tool_1.0_all.deb").exists()
    assert {record["name"] for record in run.records(verdict="deny")} == {UNLISTED}
    company.assert_only_reached(npm.name, pip.name, pip.files, git.name, apt.name)


def test_a_lock_binds_through_a_proxy_that_inspects_tls(world: World) -> None:
    project = locked(world, NPM)
    authority = Authority("Company CA")
    company = Company(world, bump=authority)
    options = [*THROUGH, "--upstream-ca", str(authority.path)]
    assert_installed(project, project.install(*options))
    stranger = project.run(f"NAME=stranger VERSION=1.0.0\n{NPM.add}", *options)
    assert_refused(project, stranger, "stranger")
    fetched = [each.target for each in company.squid.requests()]
    assert any(url.endswith("/plain-1.0.0.tgz") for url in fetched) and not any("stranger" in url for url in fetched)


def test_learn_writes_the_hosts_and_not_the_proxy(world: World) -> None:
    world.site(SITE, P1)
    company = Company(world)
    fetch = ["curl", "-sS", f"https://{SITE}/", f"http://{SITE}/"]
    learning = world.namegate("learn", *world.host_options, *THROUGH, "--output", "learned.toml", "--", *fetch)
    assert learning.ok() == f"hello from {SITE}\n" * 2
    assert tomllib.loads((world.dir / "learned.toml").read_text())["allow"] == [f"{SITE}:80,443"]
    assert world.run(*fetch, policy=world.dir / "learned.toml", options=THROUGH).ok() == learning.stdout
    company.assert_only_reached(SITE)


def test_serve_takes_its_sandboxes_through(world: World) -> None:
    world.site(SITE, P1)
    world.site(UNLISTED, P1)
    company = Company(world)
    daemon = Daemon(world, *THROUGH, workers=1)
    box = daemon.attach("a", f'allow = ["{SITE}"]')
    with box.tls(box.resolve(SITE)[0], SITE) as connection:
        connection.sendall(f"GET / HTTP/1.0\r\nHost: {SITE}\r\n\r\n".encode())
        assert read_all(connection).endswith(f"hello from {SITE}\n".encode())
    assert box.resolve(UNLISTED) == []
    company.assert_only_reached(SITE)
    kept = [path.read_bytes() for path in (daemon.log, *daemon.state.rglob("*.json"))]
    assert len(kept) > 1 and not any(b"s3cr" in text for text in kept)


@pytest.mark.parametrize("no_proxy, direct", [("localhost,example.test", True), ("*", False)])
def test_the_variable_of_exceptions_counts_but_cannot_turn_the_flag_off(world: World, no_proxy: str,
                                                                        direct: bool) -> None:
    world.site(SITE, P1)
    squid = Squid(world)
    world.run("curl", "-sSf", f"https://{SITE}/", allow=[SITE], options=["--upstream-proxy", squid.url()],
              env={"no_proxy": no_proxy}).ok()
    assert world.witness.reached() == {(P1, 443) if direct else (INTERNAL, squid.port)}


def doctor(world: World, *options: str | Path) -> tuple[str, str]:
    done = world.namegate("doctor", "--json", *world.host_options, *options)
    found = {each["check"]: (each["status"], each["message"]) for each in json.loads(done.stdout)["checks"]}
    assert found["resolver"][0] == found["sandbox"][0] == "ok" and "s3cr" not in done.stdout + done.stderr
    assert done.status == (found["web-proxy"][0] == "failed")
    return found["web-proxy"]


def test_doctor_tries_the_path_and_names_what_is_wrong(world: World, anyone: None) -> None:
    world.site("example.com", P1)
    company = Company(world)
    assert doctor(world, *THROUGH) == ("ok", "a sandbox reached https://example.com/ through proxy.corp.test:3128")
    company.assert_only_reached("example.com")
    assert doctor(world, "--upstream-proxy", company.squid.url(tls=True))[0] == "ok"
    for options, words in ((["--upstream-proxy", company.squid.url(password="wrong")], "407"),
                           ([*THROUGH, "--lookup", "refused.example.test"], "refused it"),
                           (["--upstream-proxy", f"{INTERNAL}:9"], "proxy could not be reached")):
        status, message = doctor(world, *options)
        assert status == "failed" and words in message


def test_doctor_asks_for_the_ca_of_a_proxy_that_inspects_tls(world: World) -> None:
    world.site("example.com", P1)
    authority = Authority("Company CA")
    Company(world, bump=authority)
    status, message = doctor(world, *THROUGH)
    assert status == "failed" and "--upstream-ca" in message
    assert doctor(world, *THROUGH, "--upstream-ca", authority.path)[0] == "ok"
