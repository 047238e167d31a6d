"""Each installer writes its lock file with no gate, and then installs from it under --lock."""

import pytest

from installers import INSTALLERS, installed
from locked import TOKEN, JavaScript, Place, Python, Rust, assert_installed, assert_refused, files_fetched, locked
from world import World

PYTHON = [name for name, installer in INSTALLERS.items() if installer.project is Python]
# The npm preset has no host of its own.
PLACES = [(name, place) for name, installer in INSTALLERS.items() for place in ("own", "mirror", "public")
          if place != "public" or installer.project is not JavaScript]
BACKEND = """
import zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/unbuilt-1.0-py3-none-any.whl", "w") as wheel:
        wheel.write("unbuilt.py")
        wheel.write("PKG-INFO", "unbuilt-1.0.dist-info/METADATA")
        wheel.writestr("unbuilt-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
        wheel.writestr("unbuilt-1.0.dist-info/RECORD", "")
    return "unbuilt-1.0-py3-none-any.whl"
"""


@pytest.mark.parametrize("name, place", PLACES)
def test_a_frozen_install_shows_no_block_and_logs_each_file(world: World, name: str, place: Place) -> None:
    project = locked(world, installed(name), place)
    assert_installed(project, project.install())


@pytest.mark.parametrize("name", INSTALLERS)
def test_neither_one_package_more_nor_another_version_can_be_fetched(world: World, name: str) -> None:
    project = locked(world, installed(name))
    assert_refused(project, project.add("stranger", 1), "stranger")
    assert_refused(project, project.add("plain", 2), "plain")


@pytest.mark.parametrize("name", INSTALLERS)
def test_a_tampered_file_fails_the_run(world: World, name: str) -> None:
    project = locked(world, installed(name))
    project.registry.tamper(project.plain)
    if project.installer.hashed:
        run = project.run(f"{project.installer.install} || true")
        assert run.status == 77 and run.records(reason="hash_mismatch", package=project.plain)
        assert any("namegate:" in line and "plain" in line for line in run.stderr.splitlines())
        assert project.plain not in files_fetched(run)
    else:
        # Only the installer can tell, from the files in the archive.
        run = project.install()
        assert run.status == 1 and "checksum" in run.stdout + run.stderr
        assert files_fetched(run)[project.plain] is False


@pytest.mark.parametrize("name", ["npm-lock3-unresolved", "pnpm11", "pip-requirements", "uv-requirements", "poetry",
                                  "cargo", "go-latest"])
def test_an_install_works_with_caches_from_before_the_gate(world: World, name: str) -> None:
    project = locked(world, installed(name))
    project.without_gate(project.installer.install, home=project.home)
    run = project.install(home=project.home)
    run.ok()
    assert "namegate:" not in run.stderr


def test_cargo_renews_a_cached_index_that_lacks_the_locked_version(world: World) -> None:
    project = Rust(world, installed("cargo"), "public")
    project.write_lock()
    stale = project.home
    project.registry.add("plain", "1.1.0")
    project.write_lock()
    project.needed = project.needed - {project.plain} | {"pkg:cargo/plain@1.1.0"}
    assert_installed(project, project.install(home=stale))


@pytest.mark.parametrize("place", ["own", "mirror"])
@pytest.mark.parametrize("name", ["npm-lock1", "npm-lock3"])
def test_a_lock_file_from_the_default_registry_installs_from_a_mirror(world: World, name: str, place: Place) -> None:
    project = locked(world, installed(name), place)
    default = world.spawn("npm", "config", "get", "registry").ok().strip()
    lock = project.files["package-lock.json"]
    assert project.registry.url in lock
    project.files["package-lock.json"] = lock.replace(f"{project.registry.url}/", default)
    assert_installed(project, project.install(), notice=f"are on {default.split('/')[2]}, which the policy does not")


def test_the_installer_never_holds_the_token_that_the_mirror_gets(world: World) -> None:
    project = locked(world, installed("npm-lock3"), "mirror")
    run = project.run("npm ci; printenv TOKEN")
    assert TOKEN not in run.ok()
    assert {(request.headers["Host"], request.headers["Authorization"]) for request in project.registry.requests} == {
        (project.registry.name, f"Bearer {TOKEN}"), ("storage.example.test", None)}


@pytest.mark.parametrize("name", [name for name in PYTHON if name != "pip-system"])
def test_a_source_package_builds_once_its_backend_is_an_extra(world: World, name: str) -> None:
    project = Python(world, installed(name), "public")
    project.registry.add("backend", source=BACKEND)
    project.registry.add_source("unbuilt", backend="backend")
    project.require("unbuilt")
    project.check += " && " + project.check.replace("wanted_one", "unbuilt")
    project.write_lock()
    refused = project.install()
    assert_refused(project, refused, "backend")
    assert "--lock-extra backend" in refused.stderr
    run = project.install("--lock-extra", "backend")
    run.ok()
    assert "namegate:" not in run.stderr
    assert files_fetched(run).items() >= {"pkg:pypi/unbuilt@1.0": True, "pkg:pypi/backend@1.0": False}.items()
