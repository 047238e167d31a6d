"""Real package managers work under --isolate with no further option, by the user's own settings."""

import hashlib
import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from isolated import Project
from world import P1, World
from world.registries import NpmRegistry, PipRegistry, tarball


@pytest.fixture
def project(world: World, anyone: None) -> Project:
    del world.env["PIP_CONFIG_FILE"]
    return Project(world)


def test_npm(project: Project) -> None:
    registry = NpmRegistry(project.world)
    registry.add("wanted", scripts={"postinstall": "touch built"})
    project.write("../.npmrc", f"registry=https://{registry.name}/\naudit=false\n")
    project.write("package.json", json.dumps({"dependencies": {"wanted": "1.0.0"}}))
    project.run("npm install", allow=[registry.name], options=["--fail-on-block"]).ok()
    assert (project.dir / "node_modules/wanted/built").exists() and not (project.home / ".npm").exists()


def test_pip(project: Project) -> None:
    registry = PipRegistry(project.world)
    registry.add("wanted", "ANSWER = 42")
    project.write("../.config/pip/pip.conf", f"[global]\nindex-url = https://{registry.name}/simple/\n")
    project.run("python3 -m pip install --target=site wanted", allow=[registry.name, registry.files],
                options=["--fail-on-block"]).ok()
    assert (project.dir / "site/wanted.py").read_text() == "ANSWER = 42"


def test_cargo(project: Project) -> None:
    cargo = Path(shutil.which("cargo") or pytest.skip("cargo is not installed"))
    if cargo.with_name("rustup").exists():
        project.mount(subprocess.check_output(["rustup", "show", "home"], text=True).strip(), project.home / ".rustup")
        project.mount(cargo.parent, project.home / ".cargo/bin")
        project.world.env["PATH"] += f":{project.home}/.cargo/bin"
    index = project.world.site("crates.example.test", P1)
    crate = tarball({"pads-1.0.0/Cargo.toml": 'package = {name = "pads", version = "1.0.0"}',
                     "pads-1.0.0/src/lib.rs": "pub const ANSWER: u8 = 42;"})
    (index / "pads").write_bytes(crate)
    (index / "config.json").write_text(json.dumps({"dl": "https://crates.example.test/{crate}"}))
    (index / "pa/ds").mkdir(parents=True)
    (index / "pa/ds/pads").write_text(json.dumps(
        {"name": "pads", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}))
    project.write("../.cargo/config.toml", """
        [source]
        crates-io.replace-with = "mirror"
        mirror.registry = "sparse+https://crates.example.test/"
        """)
    project.write("Cargo.toml", 'package = {name = "mine", version = "1.0.0"}\ndependencies.pads = "1"')
    project.write("src/lib.rs", "extern crate pads; pub const ANSWER: u8 = pads::ANSWER;")
    project.run("cargo build", allow=["crates.example.test"], options=["--fail-on-block"]).ok()
    assert (project.dir / "target/debug/libmine.rlib").exists()


def test_go(project: Project) -> None:
    go = Path(shutil.which("go") or pytest.skip("go is not installed")).resolve()
    module = project.world.site("go.example.test", P1) / "example.test/pads/@v"
    module.mkdir(parents=True)
    (module / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    (module / "v1.0.0.mod").write_text("module example.test/pads\n")
    with zipfile.ZipFile(module / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.test/pads@v1.0.0/pads.go", "package pads\nconst Answer = 42\n")
    project.write("../.config/go/env", "GOPROXY=https://go.example.test\nGONOSUMDB=example.test\nGOFLAGS=-mod=mod\n")
    project.write("go.mod", "module mine\ngo 1.19\nrequire example.test/pads v1.0.0\n")
    project.write("mine.go", 'package mine\nimport "example.test/pads"\nconst Answer = pads.Answer\n')
    project.run("go build -o mine.a", allow=["go.example.test"], options=["--fail-on-block"],
                env={"PATH": f"{go.parent}:{project.world.env['PATH']}"}).ok()
    assert (project.dir / "mine.a").exists() and not (project.home / "go").exists()
