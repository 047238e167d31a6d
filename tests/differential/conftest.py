import pytest

pytest.register_assert_rewrite("harness")

from harness import Harness  # noqa: E402
from world import World  # noqa: E402


@pytest.fixture
def harness(world: World) -> Harness:
    return Harness(world)
