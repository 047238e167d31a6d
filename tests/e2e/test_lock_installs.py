"""The usual installer of each ecosystem under --lock. tests/installers has the others, and more kinds of registry."""

import pytest

from locked import CARGO, GO, NPM, PIP, Installer, assert_installed, assert_refused, locked
from world import World


@pytest.mark.parametrize("installer", [NPM, PIP, CARGO, GO], ids=["npm", "pip", "cargo", "go"])
def test_an_installer_gets_what_is_locked_and_not_one_package_more(world: World, installer: Installer) -> None:
    project = locked(world, installer)
    assert_installed(project, project.install())
    assert_refused(project, project.add("stranger", 1), "stranger")
