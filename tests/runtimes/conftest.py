import pytest

from world import Process, World, eventually


@pytest.fixture
def daemon(world: World) -> Process:
    serve = world.spawn("namegate", "serve", "--state-dir", world.dir / "state", *world.host_options)
    eventually(lambda: serve.status is not None or world.namegate("list").status == 0)
    assert serve.status is None, serve
    return serve
