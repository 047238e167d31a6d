from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Harness  # noqa: E402
from world import World  # noqa: E402


@pytest.fixture
def world() -> Iterator[World]:
    with World() as made:
        yield made
        for process in made.processes[-8:]:  # pytest shows this if the test has failed
            print(f"$ {' '.join(process.command)[:400]}\n[{process.status}] {process.stderr[-3000:]}")


@pytest.fixture
def tmp_path(world: World) -> Path:
    """Unlike pytest's own, this one is open to the unprivileged user."""
    return world.dir


@pytest.fixture(params=[False, True], ids=["root", "user"])
def anyone(request: pytest.FixtureRequest, world: World) -> None:
    """Runs the test twice: with everything started as root, and as the unprivileged user."""
    world.user = request.param


@pytest.fixture
def harness(world: World) -> Harness:
    return Harness(world)
