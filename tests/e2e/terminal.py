"""A program on a terminal of its own, and what the terminal was sent."""

import os
import pty
import select
from contextlib import suppress
from typing import Any

from world import PATIENCE


class Terminal:
    def __init__(self) -> None:
        self.ours, self.theirs = pty.openpty()
        self.streams: dict[str, Any] = {"stdin": self.theirs, "stdout": self.theirs, "stderr": self.theirs}
        self.shown = ""
        self.matched = 0

    def read(self, patience: float) -> bool:
        if select.select([self.ours], [], [], patience)[0]:
            with suppress(OSError):
                self.shown += os.read(self.ours, 1 << 16).decode("latin-1")
                assert "Sanitizer" not in self.shown
                return True
        return False

    def expect(self, text: str) -> str:
        """Waits for the text, after what was expected last, and returns all from there to its end."""
        while text not in self.shown[self.matched:]:
            assert self.read(PATIENCE), f"{text!r} is not in {self.shown!r}"
        start, self.matched = self.matched, self.shown.index(text, self.matched) + len(text)
        return self.shown[start:self.matched]

    def type(self, keys: str) -> None:
        os.write(self.ours, keys.encode())

    def close(self) -> None:
        os.close(self.ours)
        os.close(self.theirs)
