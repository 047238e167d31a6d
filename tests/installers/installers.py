"""Each installer with each lock format that it writes. scripts/test-installers fetches them into TOOLS."""

from dataclasses import replace
from pathlib import Path

import pytest

from locked import CARGO, GO, NPM, PIP, Installer, JavaScript, Python
from world import REPOSITORY

TOOLS = REPOSITORY / "build-installers"


def using(installer: Installer, *folders: str) -> Installer:
    return replace(installer, path=[TOOLS / folder / "bin" for folder in folders])


def npm(version: int, resolved: bool = True) -> Installer:
    flags = f"--lockfile-version={version}" + " --omit-lockfile-registry-resolved" * (not resolved)
    return replace(NPM, write_lock=f"npm install --no-audit {flags}")


PNPM = Installer(JavaScript, "pnpm-lock.yaml", "pnpm install --lockfile-only", "pnpm install --frozen-lockfile",
                 "pnpm add $NAME@$VERSION")
YARN_1 = Installer(JavaScript, "yarn.lock", "yarn install", "yarn install --frozen-lockfile", "yarn add $NAME@$VERSION")
# A person has answered the question that Yarn asks about telemetry, which is on a host of its own.
YARN_2 = replace(YARN_1, install="yarn install --immutable", hashed=False, env={"YARN_ENABLE_TELEMETRY": "0"})
BUN = Installer(JavaScript, "bun.lock", "bun install", "bun install --frozen-lockfile", "bun add $NAME@$VERSION")

COMPILE = "uv pip compile --universal --generate-hashes requirements.in -o"
UV_PIP = Installer(Python, "requirements.txt", f"{COMPILE} requirements.txt",
                   "uv pip install --target site --require-hashes -r requirements.txt",
                   "uv pip install --target site $NAME==$VERSION")
UV = Installer(Python, "uv.lock", "uv lock", "uv sync --frozen", "uv add $NAME==$VERSION")
UV_PYLOCK = replace(UV_PIP, lock="pylock.toml", write_lock=f"{COMPILE} pylock.toml",
                    install="uv pip install --target site -r pylock.toml")
PIP_PYLOCK = replace(PIP, lock="pylock.toml", write_lock="pip lock -r requirements.in",
                     install="pip install --target site -r pylock.toml")
POETRY = Installer(Python, "poetry.lock", "poetry lock", "poetry install", "poetry add $NAME==$VERSION")

INSTALLERS = {
    **{f"npm-lock{version}": npm(version) for version in (1, 2, 3)},
    **{f"npm-lock{version}-unresolved": npm(version, resolved=False) for version in (1, 2, 3)},
    "npm6": using(NPM, "npm-6"),
    "npm10": using(NPM, "npm-10"),
    "npm12": using(NPM, "npm-12", "node"),
    **{f"pnpm{version}": using(PNPM, f"pnpm-{version}") for version in (8, 9, 10, 12)},
    "pnpm11": using(PNPM, "pnpm-11", "node"),
    "yarn1": using(YARN_1, "yarn-1"),
    "yarn4": using(YARN_2, "yarn-4"),
    "bun": using(BUN, "bun"),
    "pip-system": PIP,
    "pip-requirements": using(replace(PIP, write_lock=UV_PIP.write_lock), "python"),
    "pip-pylock": using(PIP_PYLOCK, "python"),
    "uv-requirements": using(UV_PIP, "python"),
    "uv-pylock": using(UV_PYLOCK, "python"),
    "uv-lock": using(UV, "python"),
    "poetry": using(POETRY, "python"),
    "cargo": CARGO,
    "go-system": GO,
    "go-latest": using(GO, "go"),
}


def installed(name: str) -> Installer:
    """Skips the test if the installer could not be had."""
    for folder in INSTALLERS[name].path:
        failure = Path(f"{folder.parent}.missing")
        if failure.exists():
            pytest.skip(f"{folder.parent.name} could not be fetched: {failure.read_text().strip()[-300:]}")
        if not folder.exists():
            pytest.skip(f"{folder.parent.name} is not there; scripts/test-installers fetches it")
    return INSTALLERS[name]
