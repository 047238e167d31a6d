"""A rule cannot hide in a comment, behind a line ending that a diff does not show."""

import json

import pytest

from world import P1, World
from world.daemon import Daemon

HIDDEN = '# Nothing is allowed.\n# comment\rallow = ["one.test:7"]\n'


@pytest.mark.parametrize("command", [
    ("check", "FILE"), ("run", "--policy", "FILE", "--", "true"), ("import", "--from", "list", "FILE"),
], ids=["check", "run", "import"])
def test_a_file_with_mixed_line_endings_is_refused(world: World, command: tuple[str, ...]) -> None:
    path = world.dir / "mixed"
    path.write_bytes(b"a.test\n# comment\rb.test\n" if command[0] == "import" else HIDDEN.encode())
    result = world.namegate(*(path if word == "FILE" else word for word in command))
    assert result.status != 0
    assert "line 1 ends in LF and line 2 in CR" in result.stderr and "save the file with one kind" in result.stderr


def test_a_daemon_refuses_mixed_line_endings_but_keeps_a_stored_policy_that_has_them(world: World) -> None:
    world.dns.set("one.test", P1)
    daemon = Daemon(world)
    box = daemon.attach("a", "")
    daemon.kill()
    path = daemon.state / "sandboxes/a/state.json"
    state = json.loads(path.read_text())
    state["request"] |= {"policy": HIDDEN, "policy_name": "policy"}
    path.write_text(json.dumps(state))
    daemon.start()
    assert box.resolve("one.test") == [P1]
    assert "mixed line endings" in daemon.refusal("PATCH", "sandboxes/a", {"policy": HIDDEN})


def test_init_reads_another_tools_file_whatever_its_line_endings(world: World) -> None:
    (world.dir / "requirements.txt").write_bytes(b"requests\r\n--extra-index-url https://extra.test/simple\n")
    world.namegate("init").ok()
    written = (world.dir / "namegate.toml").read_text()
    assert "extra.test" in written and "was not read" not in written
