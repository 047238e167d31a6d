"""The help, the mistakes that people make on a command line, completions and man pages."""

import os
import pty
import re
import select
import shlex

import pytest

from pages import ROOT
from world import World, eventually


def commands(world: World) -> list[str]:
    return re.findall(r"^  (\w+)  ", world.namegate("--help").ok(), re.MULTILINE)


def test_every_help_has_an_example_and_a_man_page_that_renders(world: World) -> None:
    world.namegate("generate", "man", "--output", ".").ok()
    names = commands(world)
    assert {"run", "doctor"} <= set(names)
    for name in ["", *names]:
        text = world.namegate(*name.split(), "--help").ok()
        assert re.search(rf"\nExample:\n  .*namegate {name}", text) and text == world.namegate("help", name).ok()
        page = world.spawn("groff", "-man", "-Tascii", "-ww", "-P-cbou", f"namegate-{name}".rstrip("-") + ".1")
        assert all(flag in page.ok() for flag in re.findall(r"^  (--\S+)", text, re.MULTILINE))
        assert "EXAMPLE" in page.ok() and page.stderr == ""


@pytest.mark.parametrize("line, status, advice", [
    ("", 2, "Usage: namegate COMMAND"),
    ("rnu -- touch ran", 2, 'did you mean "run"?'),
    ("--allow a.test -- touch ran", 2, "put one before the options"),
    ("run --alow a.test -- touch ran", 125, 'did you mean "--allow"?'),
    ("run --polcy=a.toml -- touch ran", 125, 'did you mean "--policy"?'),
    ("run -p a.toml -- touch ran", 125, "write it out"),
    ("run --allow a.test touch ran", 125, "put -- before the command, as in `-- touch ...`"),
    ("run touch --help", 125, "put -- before the command"),
    ("run --allow a.test b.test -- touch ran", 125, "such as --policy or --allow"),
    ("run --deny a.test -- touch ran", 125, "no option --deny; use one of"),
    ("run --allow a.test,b.test -- touch ran", 125, "give each target by itself"),
    ("run -- 'touch ./ran'", 127, "sh -c"),
    ("run -- A=1 touch ran", 127, "sh -c"),
    ("run --allow -- touch ran", 125, "--allow needs a value: `--allow TARGET`"),
    ("run --policy --quiet -- touch ran", 125, "--quiet"),
    ("run --policy a --policy b -- touch ran", 125, "--policy can be given only once"),
    ("run --policy '' -- touch ran", 125, "the value is empty"),
    ("run --allow a.test", 125, "put it after --"),
    ("check", 2, "FILE is required"),
    ("check a b", 2, '"b" is one argument too many'),
    ("import --form squid a", 2, 'did you mean "--from"?'),
    ("generate bsh", 2, 'did you mean "bash"?'),
    ("doctor --upstream-dns nowhere", 2, "--upstream-dns: "),
    ("run --\x1b[2J -- touch ran", 125, "--\\x1b[2J"),
])
def test_a_mistake_runs_nothing_and_says_what_to_write(world: World, line: str, status: int, advice: str) -> None:
    done = world.namegate(*shlex.split(line))
    assert (done.status, done.stdout) == (status, "") and advice in done.stderr
    assert not (world.dir / "ran").exists()


def test_a_forgotten_policy_is_pointed_out_and_not_used(world: World) -> None:
    world.site("a.test")
    world.write("namegate.toml", 'allow = ["a.test"]')
    run = world.run("curl", "-s", "a.test")
    assert run.status == 6 and "only if --policy names it" in run.stderr
    assert world.run("true", policy=world.dir / "namegate.toml").stderr == ""


COMPLETED = {"namegate doc": "namegate doctor", "namegate run --fail": "namegate run --fail-on-block",
             "namegate run --preset huggi": "namegate run --preset huggingface",
             "namegate run --policy uniq": "namegate run --policy unique.toml",
             "namegate check uniq": "namegate check unique.toml", "namegate run -- whoam": "namegate run -- whoami"}


@pytest.mark.parametrize("shell, setup", [
    ("bash --norc", "source /usr/share/bash-completion/bash_completion; source _namegate"),
    ("zsh -f", "fpath=($PWD $fpath); autoload compinit; compinit -u -D"),
    ("fish --no-config", "source _namegate"),
], ids=["bash", "zsh", "fish"])
def test_tab_completes_in_a_real_shell(world: World, shell: str, setup: str) -> None:
    world.write("_namegate", world.namegate("generate", shell.split()[0]).ok())
    world.write("unique.toml", "")
    world.write("bin/namegate", '#!/bin/sh\necho namegate "$@" >> typed\n').chmod(0o755)
    typed = world.write("typed", "")
    keyboard, terminal = pty.openpty()
    world.cleanup.callback(os.close, keyboard)
    world.cleanup.callback(os.close, terminal)
    world.spawn("setsid", "--ctty", *shell.split(), stdin=terminal, stdout=terminal, stderr=terminal,
                start_new_session=False, env={"PATH": f"{world.dir}/bin:/usr/bin", "TERM": "xterm"})
    os.write(keyboard, (setup + "\n" + "".join(f"{start}\t\n" for start in COMPLETED)).encode())

    def finished() -> bool:
        while select.select([keyboard], [], [], 0)[0]:
            print(os.read(keyboard, 4096).decode(errors="replace"), end="")
        return typed.read_text().count("\n") == len(COMPLETED)

    eventually(finished)
    assert typed.read_text().splitlines() == list(COMPLETED.values())


def test_the_package_agrees_with_the_build(world: World) -> None:
    needed = re.findall(r"^build +(\S+)", (ROOT / "scripts/packages").read_text(), re.MULTILINE)
    source = (ROOT / "packaging/debian/control").read_text().split("\n\n")[0]
    declared = re.findall(r"^ ([\w.+-]+)", source, re.MULTILINE)
    assert set(declared) - {"debhelper-compat"} == set(needed) - {"g++", "-"}
    version = world.namegate("--version").ok().split()[1]
    assert (ROOT / "packaging/debian/changelog").read_text().startswith(f"namegate ({version})")
