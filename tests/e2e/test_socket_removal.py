"""At its exit namegate removes its own socket, and nothing that has come to lie at that socket's path."""

from collections.abc import Callable
from pathlib import Path

import pytest

from world import World
from world.daemon import Daemon


@pytest.fixture
def path(world: World) -> Path:
    (world.dir / "folder").mkdir()
    return world.dir / "folder/api.sock"


@pytest.fixture(params=["run", "serve"])
def end(request: pytest.FixtureRequest, world: World, path: Path) -> Callable[[], object]:
    """Starts something that listens at the path."""
    if request.param == "run":
        box = world.sandbox(options=["--control-socket", path])
        return lambda: box.finish().ok()
    daemon = Daemon(world)
    daemon.kill()
    daemon.path = path
    daemon.start()
    return lambda: (daemon.process.popen.terminate(), daemon.process.ok())


def test_a_moved_folder_does_not_redirect_the_removal(world: World, path: Path, end: Callable[[], object]) -> None:
    victim = world.write("elsewhere/api.sock", "precious")
    path.parent.rename(world.dir / "moved")
    path.parent.symlink_to(victim.parent)
    end()
    assert victim.read_text() == "precious" and not list((world.dir / "moved").iterdir())


def test_a_file_in_the_sockets_place_stays(path: Path, end: Callable[[], object]) -> None:
    path.unlink()
    path.write_text("precious")
    end()
    assert path.read_text() == "precious"
