"""Moves pytest, or each of its xdist workers, into sealed namespaces before any test runs, and gives
every suite the test world.

This file is one level above the tests so that pytest loads it at start-up from whichever directory it is given.
"""

import os
import shlex
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("world")

from world import World, seal  # noqa: E402


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if seal.is_sealed():
        config.option.basetemp = "/tmp/pytest"
        # Under nohup or a script's `&` these are ignored, which programs would inherit. A handler they do not.
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
    elif not config.getoption("tx", None):
        config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
        os.chdir(config.invocation_params.dir)
        os.execv(sys.executable, [*seal.COMMAND, sys.executable, "-m", "pytest", *config.invocation_params.args])


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs: list[Any]) -> None:
    for spec in specs:
        spec.python = shlex.join([*seal.COMMAND, sys.executable])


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
