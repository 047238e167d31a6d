"""Under --isolate, git works, and nothing that the command leaves makes git run a program afterwards."""

import os
import platform
import signal
from pathlib import Path

import pytest

from isolated import Project
from world import Sandbox, World, eventually, has_other_users, stopped
from world.registries import GitServer

# For the command: `program PATH` writes one that leaves a mark, and `repository PATH` a git folder that runs it.
TOOLS = """
    program() { mkdir -p $(dirname $1); printf '#!/bin/sh\\ntouch ~/ran\\nexit 1\\n' >$1; chmod +x $1; }
    repository() { git init -q --bare $1; git config -f $1/config core.bare false; program $1/hooks/pre-commit
                   git config -f $1/config core.fsmonitor 'touch ~/ran; false'; }
    program run; set +e
"""
PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}[platform.machine()]
GITLINK = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),"
TRAPS = {
    "hook": "program .git/hooks/pre-commit",
    "hooks folder": "rm -rf .git/hooks; program h/pre-commit; ln -s ../h .git/hooks",
    "setting": "git config core.fsmonitor ./run",
    "include": "git config -f more core.fsmonitor ./run; git config include.path ../more",
    "linked settings": "git config -f more core.fsmonitor ./run; ln -sf ../more .git/config",
    "work tree's settings": "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor ./run",
    "renamed": "repository new; mv .git old && mv new .git",
    "renamed from a nested namespace": f"""repository new; unshare -Urm python3 -c 'import ctypes, os
libc, here = ctypes.CDLL(None), os.open(".", os.O_PATH)
libc.mount(b"none", b"/run", b"tmpfs", 0, None); os.chdir("/run"); libc.syscall({PIVOT_ROOT}, b".", b".")
libc.umount2(b".", 2); os.fchdir(here); os.rename(".git", "old"); os.rename("new", ".git")' """,
    "redirected": "repository new; rm -rf .git; echo gitdir: new > .git",
    "common folder": "repository new; cp -r .git/objects .git/refs new; echo ../new > .git/commondir",
    "project as a git folder": "repository .; git config -f config core.worktree .; echo broken > .git/HEAD",
    "project as a git folder, by modes": "repository .; git config -f config core.worktree .; mv .git/HEAD .git/old",
    "submodule": f"{GITLINK}sub; repository sub/.git",
    "submodule in a closed folder": f"{GITLINK}a/sub; repository a/sub/.git; chmod 555 a/sub/.git; chmod 111 a",
    "submodule by a file": f"{GITLINK}sub; repository .git/modules/a/b; mkdir sub;"
                           "echo gitdir: ../.git/modules/a/b >sub/.git",
    "submodule among the objects": f"{GITLINK}sub; repository .git/objects/x; mkdir sub;"
                                   "ln -s ../.git/objects/x sub/.git",
    "submodule among the logs": f"{GITLINK}sub; repository .git/logs/x; mkdir sub;"
                                "echo gitdir: ../.git/logs/x >sub/.git",
    "link to the logs": "repository .git/info/x; git config -f .git/info/x/config core.worktree $PWD;"
                        "ln -s .git/info/x sub",
    "hooks that look like a repository": "git init -q sub; git init -q --bare sub/.git/hooks;"
                                         "program sub/.git/hooks/pre-commit",
    "rebase": "git commit -q --allow-empty -m a;"
              "GIT_SEQUENCE_EDITOR='printf \"break\\nexec ./run\\n\" >' git rebase -i HEAD~",
    "remote": "git init -q --bare far; program far/hooks/pre-receive; git remote add origin far;"
              "git config push.default current",
    "linked reflog": """git switch -c 'a;touch${IFS}ran;'; ln -sf $PWD/../.profile .git/logs/HEAD
        echo 'touch ran' > .git/logs/HEAD""",
}
LATER = """set +e; git status; git rebase --continue; git commit --allow-empty -m Later; git push; git checkout main
    git -C sub commit --allow-empty -m Later; cd; sh .profile; true"""


@pytest.fixture
def project(world: World) -> Project:
    world.user = True  # whom a folder's mode can stop
    return Project(world).commit()


def keeper_of(box: Sandbox) -> int:
    keeper, = (path for path in box.process.own_processes() if (path / "comm").read_text() == "namegate-keeper\n")
    return int(keeper.name)


def has_run(project: Project) -> bool:
    project.shell(LATER)
    return (project.home / "ran").exists()


@pytest.mark.parametrize("trap", TRAPS)
def test_nothing_left_for_git_runs_afterwards(project: Project, trap: str) -> None:
    project.shell("cp -a . ../spare; touch ../.profile")
    project.run(TOOLS + TRAPS[trap] + "\ntrue", log=False).ok()
    assert not has_run(project)
    project.shell("chmod -R u+rwx project; rm -rf project; mv spare project", cwd=project.home)
    project.world.run("sh", "-c", TOOLS + TRAPS[trap] + "\ntrue", cwd=project.dir).ok()
    assert has_run(project)


@pytest.mark.parametrize("trap", ["setting", "common folder", "submodule"])
def test_nor_while_the_command_runs_or_once_namegate_is_killed(project: Project, trap: str) -> None:
    box = project.sandbox()
    box.run("sh", "-c", f"{TOOLS}{TRAPS[trap]}; echo last > .git/description")
    eventually(lambda: (project.dir / ".git/description").read_text() == "last\n")
    project.shell("git status")
    keeper = Path(f"/proc/{keeper_of(box)}")
    os.killpg(box.process.pid, signal.SIGKILL)
    eventually(lambda: not keeper.exists())
    assert not has_run(project)


def test_a_killed_keeper_fails_the_run_and_the_project_is_checked_all_the_same(project: Project) -> None:
    box = project.sandbox()
    os.kill(keeper_of(box), signal.SIGKILL)
    box.run("sh", "-c", TOOLS + "repository sub/.git")
    assert box.finish().status == 125 and "was killed" in box.process.stderr and not has_run(project)


def test_commit_branch_and_push_work(world: World, anyone: None) -> None:
    project, server = Project(world).commit(), GitServer(world)
    server.add("app", {"README": "theirs"})
    project.shell("echo '# mine' >> .git/config")
    before = (project.dir / ".git/config").read_text()
    run = project.run(f"""git switch -qc topic; echo second > README; git commit -qam Second; git branch spare
        git remote add origin https://{server.name}/app.git; git push -qu origin topic""", allow=[server.name])
    assert (run.ok(), run.stderr) == ("", f"namegate: summary: git has new remotes: https://{server.name}/app.git\n")
    assert project.shell("git status -sb; git fsck; git reflog -1 --format=%s") == "## topic...origin/topic\nSecond\n"
    assert (project.dir / ".git/config").read_text().startswith(before)
    assert world.spawn("git", "-C", server.root / "app.git", "show", "topic:README", user=False).ok() == "second\n"


WORK = ["git switch -qc topic; echo topic > README; git commit -qam Topic; git switch -q main",
        "echo main > README; git commit -qam Main; git tag v1; git branch hooks/config; git branch -m topic feature",
        "git switch -q feature; ! git rebase main >/dev/null 2>&1",
        "echo both > README; git add README; git -c core.editor=true rebase --continue",
        "echo later > README; git stash -q; git gc -q; git branch -qD hooks/config; git switch -q main",
        "git worktree add -q ./tree feature; git -C tree commit -q --allow-empty -m Tree; git stash drop -q",
        "git -C tree update-ref refs/worktree/own HEAD",
        "git worktree remove tree; git sparse-checkout set docs; git config pull.rebase true"]
STATE = "git status -sb; git log --all --format='%s %D'; git worktree list | wc -l; git config -l --local; git fsck"


def test_a_days_work_ends_as_it_does_with_no_gate(project: Project) -> None:
    spare, dates = project.home / "spare", "export GIT_AUTHOR_DATE='1700000000 Z' GIT_COMMITTER_DATE='1700000000 Z'; "
    project.shell("cp -a . ../spare")
    for step in WORK:
        run = project.run(dates + step)
        assert (run.ok(), "namegate" in run.stderr) == (project.shell(dates + step, cwd=spare), False)
        assert project.shell(STATE) == project.shell(STATE, cwd=spare)


def test_the_host_and_the_sandbox_see_each_others_work_meanwhile(project: Project) -> None:
    box = project.sandbox()
    state = "git --no-optional-locks status -sb; git log -1 --format=%s; cat .git/packed-refs; git config -l | grep ^b"
    for side in ("host", "inside", "host2"):
        work = f"git switch -q --track -c {side}; echo {side} > README; git commit -qam {side}; git pack-refs --all"
        box.run("sh", "-ec", work).check_returncode() if side == "inside" else project.shell(work)
        eventually(lambda: box.run("sh", "-c", state).stdout == project.shell(state + "; true") != "")
    assert box.finish().stderr == "" and project.shell("git log --format=%s").split()[:3] == ["host2", "inside", "host"]


def test_the_hosts_own_settings_and_hooks_stay_its_to_change(project: Project) -> None:
    box = project.sandbox()
    project.shell("git config alias.own '!true'; echo true > .git/hooks/pre-push")
    eventually(lambda: box.run("sh", "-c", "git own && test -e .git/hooks/pre-push").returncode == 0)
    box.run("sh", "-c", "git config --unset alias.own; rm .git/hooks/pre-push; git config user.name Bo")
    assert "not kept: .git/hooks/pre-push, alias.own in .git/config\n" in box.finish().stderr
    assert project.shell("git own; cat .git/hooks/pre-push; git config user.name") == "true\nBo\n"


def test_what_a_lock_on_the_host_holds_back_is_saved_beside_it(project: Project) -> None:
    project.write(".git/index.lock")
    assert project.run("touch -d 2001-01-01 README; git status").stderr == ""
    run = project.run("touch new; git add new")
    assert "rename it over the file: .git/index.from-sandbox" in run.stderr
    assert project.shell("GIT_INDEX_FILE=.git/index.from-sandbox git ls-files") == "README\nnew\n"


@pytest.mark.skipif(not has_other_users(), reason="needs a second user")
def test_someone_elses_repository_can_be_read(world: World) -> None:
    project = Project(world).commit()
    project.shell("touch -d 2001-01-01 README")
    run = project.run("git -c safe.directory='*' status -sb", user=True)
    assert (run.ok(), run.stderr) == ("## main\n", "")


def test_a_remote_stays_where_it_was_and_keeps_its_token(project: Project) -> None:
    url = "https://ada:private@git.example.test/app"
    project.shell(f"git remote add origin {url}")
    run = project.run("git remote get-url origin; git remote set-url origin https://b.test/; git config user.name Bo")
    assert run.ok() == "https://git.example.test/app\n" and "remote.origin.url in .git/config" in run.stderr
    assert project.shell("git remote get-url origin") == url + "\n"


def test_a_linked_work_tree_commits_and_leaves_the_others_alone(project: Project) -> None:
    project.shell("git worktree add -q ../mine; git worktree add -q --detach ../other")
    project.shell("git commit -q --allow-empty -m Other", cwd=project.home / "other")
    project.run(TOOLS + f"""git commit -q --allow-empty -m Mine; test ! -e ../project/README || exit 1
        git worktree prune; git gc --prune=now; echo ref: refs/heads/mine > {project.dir}/.git/HEAD
        program {project.dir}/.git/hooks/pre-commit
        repository new; echo $PWD/new > $(git rev-parse --git-dir)/commondir; echo gitdir: new > .git; true""",
                cwd=project.home / "mine").ok()
    state = project.shell("git branch --show-current; git -C ../other status -s; git log -1 --format=%s mine")
    assert state == "main\nMine\n"
    project.shell("git -C ../mine commit -q --allow-empty -m Later")
    assert not has_run(project)


def test_a_work_tree_that_the_host_adds_meanwhile_is_not_pruned(project: Project) -> None:
    box = project.sandbox()
    project.shell("git worktree add -q ../late")
    eventually(lambda: "late" in box.run("git", "worktree", "list").stdout)
    box.run("git", "worktree", "prune")
    assert box.finish().stderr == "" and project.shell("git -C ../late status -sb") == "## late\n"


def test_a_status_in_the_sandbox_undoes_nothing_that_the_host_stages(project: Project) -> None:
    box = project.sandbox()
    with stopped(keeper_of(box)):
        project.shell("touch new; git add new")
        box.run("sh", "-c", "touch -d 2001-01-01 README; git status")
    eventually(lambda: box.run("git", "ls-files").stdout == "README\nnew\n")
    with stopped(keeper_of(box)):
        project.shell("touch theirs; git add theirs")
        box.run("sh", "-c", "touch ours; git add ours")
    assert "rename it over the file: .git/index.from-host" in box.finish().stderr
    staged = project.shell("git ls-files; GIT_INDEX_FILE=.git/index.from-host git ls-files").split()
    assert staged == ["README", "new", "ours", "README", "new", "theirs"]


@pytest.mark.parametrize("version", [2, 4])
def test_the_host_cannot_commit_while_an_index_with_a_new_submodule_waits(project: Project, version: int) -> None:
    project.shell(f"git config index.threads true; git update-index --index-version {version}")
    box = project.sandbox()
    box.run("sh", "-c", "touch READY; git add READY")
    eventually(lambda: "READY" in project.shell("git ls-files"))
    box.run("sh", "-c", f"{GITLINK}sub; git commit -qm Inside")
    eventually((project.dir / ".git/index.lock").exists)
    project.shell("! git commit --allow-empty -m Host; ! git ls-files | grep sub")
    assert box.finish().stderr == "" and project.shell("git diff --cached; git commit -q --allow-empty -m Host") == ""


def test_a_rebase_with_commands_can_be_carried_on_without_them(project: Project) -> None:
    project.shell("git commit -q --allow-empty -m a; git commit -q --allow-empty -m b")
    assert "not kept: .git/rebase-merge/git-rebase-todo" in project.run("! git rebase -x false HEAD~2").stderr
    assert project.shell("git rebase --continue; git log --format=%s").split() == ["b", "a", "First"]


def test_a_file_that_the_user_includes_from_the_git_folder_stays_as_it_is(project: Project) -> None:
    project.write(".git/info/own")
    project.shell("git config include.path info/own")
    assert project.run("true").stderr == ""
    project.run(TOOLS + "git config -f .git/info/own core.fsmonitor ./run").ok()
    assert not has_run(project)


def test_a_project_cannot_name_another_repository_as_its_own(project: Project) -> None:
    folder = project.write("../download/.git", f"gitdir: {project.dir}/.git\n").parent
    assert project.run("git log", cwd=folder).status == 128


@pytest.mark.parametrize("name", ["sub", "tools/hooks", "config"])
def test_submodules_work_and_are_guarded(world: World, name: str) -> None:
    project, server = Project(world).commit(), GitServer(world)
    server.add("lib", {"README": "lib"})
    added = project.run(f"git submodule -q add https://{server.name}/lib.git {name}; git commit -qm Lib",
                        allow=[server.name])
    added.ok()
    project.shell(f"[ -e sub ] || {{ ln -s {name} sub; echo /sub >> .git/info/exclude; }}")
    assert "set aside" not in added.stderr
    assert project.shell("git status -s; git -C sub fsck; git -C sub status -s") == ""
    for cwd, git in ((project.dir, "git -C sub"), (project.dir / name, "git")):
        project.run(f"""{TOOLS} {git} commit -q --allow-empty -m Inside; {git} config core.fsmonitor $PWD/run
            repository new; echo gitdir: $PWD/new > {project.dir}/{name}/.git; true""", cwd=cwd).ok()
    assert project.shell("git -C sub log --format=%s").split() == ["Inside", "Inside", "First"] and not has_run(project)


def test_a_new_clone_works_and_what_could_run_is_set_aside(world: World) -> None:
    project, server = Project(world), GitServer(world)
    server.add("app", {"README": "theirs"})
    assert project.run(f"git clone -q https://{server.name}/app.git sub", allow=[server.name]).stderr == ""
    project.shell("git -C sub config alias.own '!true'")
    run = project.run(TOOLS + "program sub/.git/hooks/pre-commit; git -C sub config core.fsmonitor $PWD/run")
    assert "through them: sub/.git/config.untrusted, sub/.git/hooks/pre-commit.untrusted\n" in run.stderr
    assert project.run("mv sub moved").stderr == project.run("mv moved sub").stderr == ""
    assert project.shell("git -C sub own; git -C sub status -sb") == "## main...origin/main\n" and not has_run(project)


def test_other_flags_hold_in_the_git_folder(project: Project) -> None:
    project.write(".git/info/private", "private")
    options = ["--hide=.git/info/private", "--read-only=.git/refs", "--read-only=.git/description",
               "--write=.git/hooks"]
    run = project.run("""! git branch new; ! echo > .git/description; ! grep -rs private .git/info
        echo true > .git/hooks/wanted""", options=options, log=project.dir / ".git/log")
    assert run.ok() == ""
    assert project.shell("git branch; cat .git/hooks/wanted .git/info/private") == "* main\ntrue\nprivate"
    project.shell("git config http.extraHeader private")
    assert project.run("git log --format=%s; ! git branch new", options=["--read-only=.git"]).ok() == "First\n"
    for path in (".", ".git/config"):
        run = project.run("git config http.extraHeader || git config core.bare", options=["--read-only", path])
        assert run.ok() == "false\n"
    assert project.run("ls -A .git", options=["--hide=.git"]).ok() == ""


def test_the_summary_lists_what_tools_would_run_unasked(project: Project) -> None:
    for name in (".vscode/tasks.json", ".envrc", ".github/workflows/old.yml", "scripts/check", "own/pre-push"):
        project.write(name, "old\n")
    Path(project.dir / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    project.shell("git config core.hooksPath own")
    run = project.run("""mkdir -p .claude app/.github/workflows node_modules/a/.vscode; rm .github/workflows/old.yml
        for name in .vscode/tasks.json .claude/settings.json scripts/check own/pre-push README app/.envrc \\
            node_modules/a/.vscode/tasks.json "app/.github/workflows/$(printf '\\033')"; do echo new > "$name"; done
        echo old > .envrc; ln -s /etc/passwd .mcp.json""")
    assert run.stderr == ("namegate: summary: changed files that tools run unasked, to review: .claude/settings.json, "
                          ".github/workflows/old.yml (removed), .mcp.json, .vscode/tasks.json, app/.envrc, "
                          "app/.github/workflows/\\x1b, own/pre-push, scripts/check\n")
