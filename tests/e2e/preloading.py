"""For tests that put a library between namegate and the C library."""

from pathlib import Path

import pytest

from world import BINARY


def preload(library: Path) -> str:
    """The value for LD_PRELOAD. It skips the test if the program would ignore that."""
    with BINARY.open("rb") as program:
        if b"/ld-linux" not in program.read(4096):
            pytest.skip("needs LD_PRELOAD, which the self-contained program has no loader for")
    return str(library)
