"""Nothing is drawn over a program that has the terminal in raw mode."""

from contextlib import closing

import pytest
from dns.message import make_query

from terminal import Terminal
from world import P1, World


@pytest.mark.parametrize("mode", ["raw", "-icanon"])
def test_blocks_and_notes_wait_until_the_command_has_left_the_screen(world: World, mode: str) -> None:
    world.dns.set("api.test", P1)
    with closing(Terminal()) as terminal:
        box = world.sandbox(allow=["api.test"], stderr=terminal.theirs)
        box.ask("before.test")
        terminal.expect("--allow before.test")
        box.python(f"os.system('stty {mode} <&2')")
        box.ask("during.test")
        box.exchange(make_query("api.test", "TXT"))
        box.logged(reason="note")
        box.python("os.system('stty sane <&2')")
        box.ask("after.test")
        assert "namegate: note" not in terminal.expect("--allow after.test") and "during" not in terminal.shown
        box.finish()
        at_the_end = terminal.expect("summary: 3 attempts refused")
        assert "--allow during.test" in at_the_end and 'records = ["TXT"]' in at_the_end
