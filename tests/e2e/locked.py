"""Projects whose lock file a real package manager writes, and then installs from under --lock.

Every registry has the package `plain` in the locked version and a later one, and `stranger`, which no project needs.
"""

import itertools
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import pytest

from world import Process, World
from world.hosting import Hosting, Registry
from world.registries import CargoRegistry, GoProxy, NpmRegistry, PythonIndex

# A registry on a host of its own; a company's, under a path, with a token and a storage host; or the preset's own.
Place = Literal["own", "mirror", "public"]
TOKEN = "the-real-token-of-the-mirror"
MIRROR = Hosting("/repository/all", TOKEN, "https://storage.example.test/blobs")
PATIENCE = 180


@dataclass(frozen=True)
class Installer:
    """Each command is a shell script."""

    project: type["Project"]
    lock: str
    write_lock: str
    install: str
    add: str  # fetches $NAME in $VERSION, whatever the lock file says
    hashed: bool = True  # whether the lock file has hashes of the bytes on the wire
    path: Sequence[Path] = ()
    env: dict[str, str] = field(default_factory=dict)


class Project:
    preset: str
    registry: Registry
    needed: set[str]  # the package URLs of the files that every installer fetches
    plain: str  # one of those
    check: str  # a script that fails unless all is installed

    def __init__(self, world: World, installer: Installer, place: Place = "own") -> None:
        self.world, self.installer, self.place = world, installer, place
        self.hosting = MIRROR if place == "mirror" else Hosting()
        self.files: dict[str, str] = {}  # of the project
        self.settings: dict[str, str] = {}  # in the home folder
        self.env = {"TOKEN": TOKEN, **installer.env}
        self.path = [*installer.path]
        self._numbers = itertools.count()
        for silencer in ("PIP_DISABLE_PIP_VERSION_CHECK", "npm_config_update_notifier"):
            del world.env[silencer]
        self.publish()

    def publish(self) -> None:
        """Fills the registry, and describes the project."""
        raise NotImplementedError

    def write_lock(self) -> None:
        """With no gate. `home` is then a home folder with whatever that left in its caches."""
        folder, self.home = self._checkout(), self._home()
        self.without_gate(self.installer.write_lock, folder, self.home)
        self.files = {name: (folder / name).read_text() for name in (*self.files, self.installer.lock)}

    def without_gate(self, script: str, folder: Path | None = None, home: Path | None = None) -> None:
        trust = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"), str(self.world.ca.path))
        self.world.spawn(*self._shell(script), cwd=folder or self._checkout(),
                         env=self._env(home) | trust).wait(PATIENCE).ok()

    def run(self, script: str, *options: str, home: Path | None = None) -> Process:
        """Under --lock, in a new checkout and, unless told, with empty caches."""
        self.registry.requests.clear()
        self.registry.downloaded.clear()
        words = [*self._policy(), "--lock", self.installer.lock, *options]
        return self.world.start(*self._shell(script), options=words, cwd=self._checkout(),
                                env=self._env(home)).wait(PATIENCE)

    def install(self, *options: str, home: Path | None = None) -> Process:
        return self.run(f"{self.installer.install}\n{self.check}", "--fail-on-block", *options, home=home)

    def add(self, name: str, major: int) -> Process:
        return self.run(f"NAME={name} VERSION={major}.0.0\n{self.installer.add}")

    def _policy(self) -> list[str]:
        if self.place == "public":
            return ["--preset", self.preset]
        urls = {self.registry.url, self.registry.files_url, self.hosting.storage} - {""}
        secret = ["--secret", f"TOKEN@{self.registry.name}"] if self.hosting.token else []
        return [*(word for url in sorted(urls) for word in ("--preset", f"{self.preset}={url}")), *secret]

    def _shell(self, script: str) -> list[str]:
        login = f'echo "machine {self.registry.name} login ci password $TOKEN" > ~/.netrc\n'
        return ["sh", "-ec", login * bool(self.hosting.token) + script]

    def _env(self, home: Path | None) -> dict[str, str]:
        path = os.pathsep.join([*map(str, self.path), self.world.env["PATH"]])
        home = home or self._home()
        # As root, Yarn 1 would keep its cache in /usr/local.
        return {**self.env, "HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache"), "PATH": path}

    def _checkout(self) -> Path:
        return self._folder("project", self.files)

    def _home(self) -> Path:
        return self._folder("home", self.settings)

    def _folder(self, kind: str, files: dict[str, str]) -> Path:
        folder = self.world.dir / f"{kind}-{next(self._numbers)}"
        folder.mkdir()
        for name, text in files.items():
            self.world.write(str(folder / name), text)
        return folder


class JavaScript(Project):
    preset, plain = "npm", "pkg:npm/plain@1.0.0"
    needed = {f"pkg:npm/{each}" for each in (
        "plain@1.0.0", "@scope/wanted@1.0.0", "@scope/real@1.0.0", "Upper.Case@1.0.0-rc.1", "twice@1.0.0",
        "twice@2.0.0", "@native/linux@1.0.0", "bundler@1.0.0")}
    check = """node -e 'for (const name of ["plain", "@scope/wanted", "alias", "Upper.Case", "bundler"]) require(name)'
            """

    def publish(self) -> None:
        registry = self.registry = NpmRegistry(self.world, hosting=self.hosting)
        for name, version in itertools.product(("plain", "twice"), ("1.0.0", "2.0.0")):
            registry.add(name, version=version)
        for name in ("stranger", "bundled", "@scope/real"):
            registry.add(name)
        for system in ("linux", "darwin"):
            registry.add(f"@native/{system}", os=[system])
        registry.add("Upper.Case", version="1.0.0-rc.1", peerDependencies={"plain": "1"})
        registry.add("@scope/wanted", {"index.js": "require('twice'); require('@native/linux')"},
                     dependencies={"twice": "1"}, optionalDependencies={"@native/linux": "1", "@native/darwin": "1"})
        bundle = {"index.js": "require('bundled')", "node_modules/bundled/index.js": "",
                  "node_modules/bundled/package.json": '{"name": "bundled", "version": "1.0.0"}'}
        registry.add("bundler", bundle, dependencies={"bundled": "1"}, bundleDependencies=["bundled"])
        self.files["package.json"] = json.dumps({
            "name": "mine", "version": "1.0.0", "license": "MIT", "devDependencies": {"twice": "2"},
            "dependencies": {"plain": "^1.0.0", "@scope/wanted": "1", "alias": "npm:@scope/real@1.0.0",
                             "Upper.Case": "1.0.0-rc.1", "bundler": "1"}})
        self.settings[".npmrc"] = f"registry={registry.url}/\nfetch-retries=0\n"
        self.settings[".yarnrc"] = f'registry "{registry.url}/"\n'
        self.settings[".yarnrc.yml"] = f"npmRegistryServer: {registry.url}\nnodeLinker: node-modules\nhttpRetry: 0\n"
        if self.hosting.token:
            self.settings[".npmrc"] += f"{registry.url[len('https:'):]}/:_authToken=${{TOKEN}}\nalways-auth=true\n"
            self.settings[".yarnrc.yml"] += "npmAuthToken: ${TOKEN}\nnpmAlwaysAuth: true\n"


class Python(Project):
    preset, plain = "pypi", "pkg:pypi/plain@1.0.0"
    needed = {plain, "pkg:pypi/wanted-one@1.0", "pkg:pypi/name-space@1.0+local", "pkg:pypi/native@1.0"}
    check = "PYTHONPATH=$(echo site .venv/lib/*/site-packages | tr ' ' :) python3 -c 'import wanted_one'"
    registry: PythonIndex

    def publish(self) -> None:
        name, files = {"own": ("pypi.example.test", "files.example.test"), "mirror": ("pypi.example.test", ""),
                       "public": ("pypi.org", "files.pythonhosted.org")}[self.place]
        index = self.registry = PythonIndex(self.world, name, self.hosting, files, self.place == "public")
        for name, version in (("plain", "1.0.0"), ("plain", "2.0.0"), ("stranger", "1.0.0"), ("windows", "1.0"),
                              ("name.space", "1.0+local")):
            index.add(name, version)
        index.add_source("plain", "1.0.0")
        for platform in ("win_amd64", f"manylinux2014_{os.uname().machine}"):
            index.add("native", tag=f"py3-none-{platform}")
        index.add("Wanted_One", source="import plain, name_space, native",
                  requires=["plain", "name.space", "native", "windows; sys_platform == 'win32'"])
        if self.place != "public":
            self.env |= dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"{index.url}/simple/")
        self.env |= {"PIP_RETRIES": "0", "UV_HTTP_RETRIES": "0", "POETRY_VIRTUALENVS_IN_PROJECT": "true",
                     "POETRY_VIRTUALENVS_OPTIONS_NO_PIP": "true", "POETRY_KEYRING_ENABLED": "false"}
        self.require()

    def require(self, *more: str) -> None:
        packages = ["Wanted_One", "plain<2", *more]
        source = f'source = [{{name = "ours", url = "{self.registry.url}/simple/"}}]' * (self.place != "public")
        self.files["requirements.in"] = "\n".join(packages)
        self.files["pyproject.toml"] = f"""
            [project]
            name = "mine"
            version = "1.0"
            requires-python = ">=3.9"
            dependencies = {json.dumps(packages)}
            [tool.poetry]
            package-mode = false
            {source}
            """


class Rust(Project):
    preset, plain = "cargo", "pkg:cargo/plain@1.0.0"
    needed = {f"pkg:cargo/{each}" for each in (
        "plain@1.0.0", "a@1.0.0", "ab@1.0.0", "abc@1.0.0+build.1", "Upper_Case@1.0.0", "real-name@1.0.0",
        "windows@1.0.0")}
    check = "cargo metadata --frozen --format-version=1 > /dev/null"
    registry: CargoRegistry

    def publish(self) -> None:
        cargo = Path(shutil.which("cargo") or pytest.skip("cargo is not installed"))
        if cargo.with_name("rustup").exists():
            cargo = Path(subprocess.check_output([cargo.with_name("rustup"), "which", "cargo"], text=True).strip())
        self.path.append(cargo.parent)
        name, files = ("index.crates.io", "static.crates.io") if self.place == "public" else ("crates.example.test", "")
        registry = self.registry = CargoRegistry(self.world, name, self.hosting, files)
        for name in ("plain", "stranger", "a", "ab", "real-name", "windows"):
            registry.add(name)
        registry.add("plain", "2.0.0")
        registry.add("abc", "1.0.0+build.1")
        registry.add("Upper_Case", requires={"a": "1", "ab": "1", "abc": "1"})
        self.files["src/lib.rs"] = ""
        self.files["Cargo.toml"] = """
            package = {name = "mine", version = "1.0.0", edition = "2021"}
            dependencies = {plain = "1", Upper_Case = "1", alias = {package = "real-name", version = "1"}}
            target.'cfg(windows)'.dependencies.windows = "1"
            """
        self.env["CARGO_NET_RETRY"] = "0"
        if self.place != "public":
            self.settings[".cargo/config.toml"] = f"""
                source.crates-io.replace-with = "ours"
                registries.ours.index = "sparse+{registry.index_url}"
                registries.ours.credential-provider = "cargo:token-from-stdout printenv TOKEN"
                """


class Go(Project):
    preset, plain = "go", "pkg:golang/example.test/plain@v1.0.0"
    modules = {"example.test/plain": "v1.0.0", "example.test/UpperCase/lib": "v1.0.0",
               "example.test/major/v2": "v2.1.0", "example.test/old": "v3.0.0+incompatible",
               "example.test/untagged": "v0.0.0-20231114221320-0123456789ab"}
    needed = {f"pkg:golang/{module}@{version}" for module, version in modules.items()}
    check = "GOPROXY=off go build"

    def publish(self) -> None:
        self.path.append(Path(shutil.which("go") or pytest.skip("go is not installed")).resolve().parent)
        if self.place == "public":
            storage = Hosting(storage="https://storage.googleapis.com/proxy-golang-org-prod")
            proxy = self.registry = GoProxy(self.world, "proxy.golang.org", storage)
        else:
            proxy = self.registry = GoProxy(self.world, "go.example.test", self.hosting)
            self.env["GOPROXY"] = proxy.url
        # Of v0.9.0, go.sum lists only the go.mod.
        for module, version in self.modules.items():
            proxy.add(module, version, {"example.test/plain": "v0.9.0"} if "Upper" in module else {})
        for name, version in (("plain", "v0.9.0"), ("plain", "v1.2.0"), ("stranger", "v1.1.0")):
            proxy.add(f"example.test/{name}", version)
        self.files["go.mod"] = "module mine\ngo 1.19\n" + "".join(
            f"require {module} {version}\n" for module, version in self.modules.items())
        self.files["mine.go"] = "package mine\n" + "".join(f'import _ "{module}"\n' for module in self.modules)

    def add(self, name: str, major: int) -> Process:
        """Another major version would be another module, so this is a minor one."""
        return self.run(f"NAME=example.test/{name} VERSION=v1.{major}.0\n{self.installer.add}")


NPM = Installer(JavaScript, "package-lock.json", "npm install --no-audit", "npm ci",
                "npm install $NAME@$VERSION")
PIP = Installer(Python, "requirements.txt", """
    python3 -m pip download --dest wheels -r requirements.in
    for wheel in wheels/*; do
      basename $wheel | awk -F- '{ print $1 "==" $2 " \\\\" }'
      echo "    --hash=sha256:$(sha256sum < $wheel | cut -c -64)"
    done > requirements.txt""", "python3 -m pip install --target site --require-hashes -r requirements.txt",
                "python3 -m pip install --target site $NAME==$VERSION")
CARGO = Installer(Rust, "Cargo.lock", "cargo generate-lockfile", "cargo fetch --locked",
                  """sed -i "s/plain = .1./$NAME = '$VERSION'/" Cargo.toml; cargo fetch""")
GO = Installer(Go, "go.sum", "GOSUMDB=off go mod tidy", "go mod download", "go get $NAME@$VERSION", hashed=False)


def locked(world: World, installer: Installer, place: Place = "own") -> Project:
    project = installer.project(world, installer, place)
    project.write_lock()
    return project


def files_fetched(run: Process) -> dict[str, bool]:
    """Whether each was verified, by package URL."""
    return {unquote(record["package"]): record["verified"]
            for record in run.records(reason="fetched", content="file", whole=True)}


def assert_installed(project: Project, run: Process, notice: str = "") -> None:
    """With nothing shown but the notice, and with a log that agrees with the registry's own account."""
    run.ok()
    said = [line for line in run.stderr.splitlines() if "namegate:" in line]
    assert len(said) == bool(notice) and all(notice in line for line in said), run.stderr
    assert project.needed <= project.registry.downloaded, project.registry.downloaded
    expected = dict.fromkeys(project.registry.downloaded, project.installer.hashed)
    assert files_fetched(run) == expected, files_fetched(run)
    assert {request.method for request in project.registry.requests} <= {"GET", "HEAD"}


def assert_refused(project: Project, run: Process, name: str) -> None:
    assert run.status != 0, run
    assert any(name in record.get("package", "") for record in run.records(reason="not_in_lock")), (run, run.log)
    said = [line for line in run.stderr.splitlines() if "namegate: blocked" in line]
    assert any(name in line and "lock file" in line for line in said), run.stderr
    assert not any("stranger" in request.path for request in project.registry.requests)
    assert not {package for package in project.registry.downloaded if name in package} - project.needed
