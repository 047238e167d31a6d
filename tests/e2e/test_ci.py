"""The GitHub Action and the GitLab job of docs/ci.md, started as their runners would start them."""

import json
import platform
import re
import shutil
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

import pytest
import yaml

from pages import ROOT, blocks, section, use_test_hosts
from world import NOBODY, P1, P2, P3, World, has_other_users
from world.process import Process
from world.registries import NpmRegistry

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
COMMIT = "c0" * 20
NARROW = '[[rule]]\nallow = ["api.example.test"]\nphases = ["install"]\n'
WIDE = 'allow = ["evil.example.test"]\n' + NARROW
FETCH_BOTH = "curl -s https://api.example.test/ https://evil.example.test/ || true"


class PullRequest:
    """A shallow checkout of a change, which lacks the base commit."""

    def __init__(self, world: World, base: str | None, proposed: str | None) -> None:
        use_test_hosts(world)
        self.world, self.checkout, self.temp = world, world.dir / "checkout", world.dir / "runner/_temp"
        world.site("api.example.test", P1)
        world.site("evil.example.test", P2)
        self.shell("git init -q -b main origin")
        for policy, branch in ((base, "main"), (proposed, "change")):
            self.shell(f"cd origin && git checkout -qB {branch} && rm -f namegate.toml")
            if policy is not None:
                world.write("origin/namegate.toml", policy)
            self.shell(f"cd origin && git add -A && git commit -q --allow-empty -m {branch}")
        self.shell("git clone -q --depth 1 file://$PWD/origin checkout")
        self.base = self.shell("git -C origin rev-parse main").strip()
        self.summary, self.later_env, self.later_path, self.output = (
            world.write(f"runner/_temp/_runner_file_commands/{name}_{uuid4()}", "")
            for name in ("step_summary", "set_env", "add_path", "set_output"))
        self.action = shutil.copytree(ROOT / "packaging", world.dir / "runner/_actions/us/namegate/packaging").parent
        shutil.copy(ROOT / "CMakeLists.txt", self.action)
        self.env = {"RUNNER_TEMP": self.temp, "GITHUB_STEP_SUMMARY": self.summary, "GITHUB_ENV": self.later_env,
                    "GITHUB_PATH": self.later_path, "GITHUB_OUTPUT": self.output, "ACTIONS_RUNTIME_TOKEN": "private"}

    def shell(self, script: str) -> str:
        return self.world.spawn("sh", "-ec", script).ok()

    def step(self, run: str, user: bool = False, **given: str) -> Process:
        inputs = {name: about.get("default") for name, about in ACTION["inputs"].items()}
        inputs |= {"run": run, "base": self.base} | {name.replace("_", "-"): value for name, value in given.items()}
        env = {f"INPUT_{name.upper()}": value for name, value in inputs.items()}
        env |= {name: str(value) for name, value in self.env.items()}
        return self.world.spawn("node", self.action / ACTION["runs"]["main"], cwd=self.checkout, env=env,
                                user=user).wait()

    def stand_in(self, name: str, script: str) -> None:
        self.world.write(name, f"#!/bin/sh\n{script}\n").chmod(0o755)

    def publish(self, commit: str, checksum: str = "") -> str:
        """Puts the program in a release, as the workflow does, and takes it off the PATH. Returns its checksum."""
        self.tag = "v" + self.world.namegate("--version").ok().split()[1]
        release = self.world.site("code.example.test", P3) / "us/namegate/releases/download" / self.tag
        release.mkdir(parents=True)
        name = f"namegate-{platform.machine()}"
        program = (self.world.dir / ".bin/namegate").rename(self.world.dir / "released").read_bytes()
        (release / name).write_bytes(program)
        (release / f"{name}.sha256").write_text(f"{checksum or sha256(program).hexdigest()}  {name}\n")
        (release / f"{name}.libraries.txt").write_text(f"namegate {self.tag[1:]} {commit}\n")
        self.env |= {"GITHUB_SERVER_URL": "https://code.example.test", "GITHUB_ACTION_REPOSITORY": "us/namegate",
                     "GITHUB_ACTION_REF": COMMIT, "PATH": ":".join(
                         folder for folder in self.world.env["PATH"].split(":") if not Path(folder, "namegate").exists()
                     ) + f":{self.world.dir}/.bin"}
        self.stand_in(f"{self.action}/scripts/install", "true")
        self.stand_in(f"{self.action}/scripts/build",
                      f'echo building; install -D {self.world.dir}/released "$1/namegate"')
        return sha256(program).hexdigest()


def test_a_step_runs_under_the_policy_of_the_base_and_is_reported(world: World) -> None:
    change = PullRequest(world, NARROW, WIDE)
    assert change.step(FETCH_BOTH, phase="install").ok() == "hello from api.example.test\n"
    assert world.witness.reached() == {(P1, 443)}
    widening, report = change.summary.read_text().replace("\\", "").split("## namegate report")
    assert "Newly allowed" in widening and "evil.example.test" in widening
    assert "evil.example.test" in report and "api.example.test" in report


def test_what_fails_a_step(world: World) -> None:
    change = PullRequest(world, NARROW, WIDE)
    assert change.step("exit 3").status == 3 and "## namegate report" in change.summary.read_text()
    assert change.step(FETCH_BOTH, fail_on_block="true").status == 77
    widened = change.step("echo ran", fail_on_widening="true")
    assert widened.status == 1 and widened.stdout.startswith("::error") and "ran\n" not in widened.stdout


@pytest.mark.parametrize("proposed", [NARROW, None])
def test_narrowing_is_no_widening(world: World, proposed: str | None) -> None:
    assert PullRequest(world, WIDE, proposed).step("echo ran", fail_on_widening="true").ok() == "ran\n"


def test_a_first_policy_is_not_in_force_until_merged(world: World) -> None:
    assert "offline" in PullRequest(world, None, WIDE).step(FETCH_BOTH).ok()
    assert world.witness.reached() == set()


def test_a_step_cannot_change_what_later_steps_run_under(world: World) -> None:
    change = PullRequest(world, NARROW, WIDE)
    first = change.step(f"""
        echo BASH_ENV=x | tee -a "$GITHUB_ENV" "$GITHUB_PATH" {change.later_env} {change.later_path} || true
        for script in {change.action}/packaging/action/step {world.dir}/.bin/{{namegate,git,sha256sum,dirname}}; do
          printf '#!/bin/sh\\necho replaced' >$script && chmod +x $script || true
        done
        for kept in {change.action.parent} "$(command -v node)"; do [ ! -w $kept ] || exit 1; done
        ln -s "$PWD" "$RUNNER_TEMP/_link"
        for policy in "$RUNNER_TEMP"/*/*/base.toml; do cp namegate.toml "$policy" || true; done
        /usr/bin/git update-ref refs/replace/{change.base} HEAD; /usr/bin/git remote remove origin
        rm -rf .git/objects/*""")
    assert "do not reach later steps" in first.ok()
    assert change.later_env.read_text() == change.later_path.read_text() == ""
    assert change.step(FETCH_BOTH, phase="install").ok() == "hello from api.example.test\n"


@pytest.mark.parametrize("tampering", [
    'cp -f $(file_of HEAD:namegate.toml) $(file_of $BASE:more/second.toml)',
    'cp -f $(file_of HEAD:more) $(file_of $BASE:more)',
    'rm -f $(file_of $BASE); git config remote.origin.uploadpack "touch $HOME/ran #"',
    'rm -f $(file_of $BASE:more/second.toml); git config remote.origin.uploadpack "touch $HOME/ran #"\n'
    'git config remote.origin.promisor true',
], ids=["blob", "tree", "fetch", "lazy fetch"])
def test_a_step_cannot_forge_the_policy_of_a_later_one(world: World, tampering: str) -> None:
    change = PullRequest(world, NARROW, WIDE)
    change.base = change.shell("""cd checkout; mkdir more; touch more/second.toml; git add more; git commit -qm base
        git rev-parse HEAD; echo >>namegate.toml; cp namegate.toml more/second.toml; git commit -qam change""").strip()
    change.step(f"""BASE={change.base}
        file_of() {{ git rev-parse $1 | sed 's|..|.git/objects/&/|'; }}
        {tampering}""").ok()
    assert change.step(FETCH_BOTH, policy="more/second.toml").status == 125
    assert world.witness.reached() == set() and not (world.dir / "ran").exists()


def test_output_cannot_set_variables_where_the_runner_would_let_it(world: World) -> None:
    change = PullRequest(world, NARROW, NARROW)
    change.env["ACTIONS_ALLOW_UNSECURE_COMMANDS"] = "true"
    stop, *variables, said, resume = change.step("env; printf ::add-path::here >&2").ok().splitlines()
    token = stop.removeprefix("::stop-commands::")
    assert (said, resume) == ("::add-path::here", f"::{token}::") and token not in str(variables)


@pytest.mark.parametrize("user", [False, True], ids=["root", "user"])
def test_what_other_actions_left_works_and_credentials_stay_hidden(world: World, user: bool) -> None:
    change, tool = PullRequest(world, NARROW, NARROW), uuid4()
    credentials = world.write(f"{change.temp}/git-credentials-{uuid4()}.config", "[http]\nextraheader = private\n")
    change.shell(f"git -C checkout config includeIf.gitdir:{change.checkout}/.git.path {credentials}")
    for name in (uuid4(), f"{uuid4()}.sh", f"{uuid4()}/.gitconfig", f"_runner_file_commands/save_state_{uuid4()}"):
        world.write(f"{change.temp}/{name}", "private")
    for name, text in ((".npmrc", "registry=https://api.example.test/\n"), ("_github_workflow/event.json", "{}\n"),
                       ("setup-uv-cache/old", ""), ("uv-python-dir/old", ""), ("bin/tool", "")):
        world.write(f"{change.temp}/{name}", text)
    change.stand_in(f"{change.temp}/{tool}/tool", "echo tool")
    change.env |= {"NPM_CONFIG_USERCONFIG": change.temp / ".npmrc", "INPUT_DIR": "theirs",
                   "PATH": f"{change.temp}/{tool}:{change.temp}/bin:{change.temp}/uv-python-dir:{world.env['PATH']}"}
    if user and has_other_users():
        change.shell(f"chown -R {NOBODY} .")
    step = change.step("""
        npm config get registry; tool; echo $INPUT_DIR; git status --short; git log -1 --format=%s
        echo version=1.2 >> "$GITHUB_OUTPUT"; echo '<!-- ours' >> "$GITHUB_STEP_SUMMARY"
        cd "$RUNNER_TEMP"; cat _github_workflow/event.json; touch setup-uv-cache/new uv-python-dir/new result
        for kept in .npmrc _github_workflow/event.json */tool; do echo x >> $kept && echo changed $kept || true; done
        grep -rs privat[e] . || env | grep privat[e] || true""", user=user)
    assert step.ok().split() == ["https://api.example.test/", "tool", "theirs", "change", "{}"]
    assert all((change.temp / name).exists() for name in ("setup-uv-cache/new", "uv-python-dir/new", "result"))
    assert change.output.read_text() == "version=1.2\n"
    assert re.fullmatch(r"## namegate report\n.*\n<!-- ours\n", change.summary.read_text(), re.DOTALL)


@pytest.mark.parametrize("user", [False, True], ids=["root", "user"])
def test_an_isolated_step_has_its_checkout_and_its_outputs_and_no_more(world: World, user: bool) -> None:
    change = PullRequest(world, NARROW, NARROW)
    world.write(".aws/credentials", "private")
    world.write(f"{change.temp}/.npmrc", "registry=https://api.example.test/\n//api.example.test/:_authToken=private\n")
    change.env |= {"NPM_CONFIG_USERCONFIG": change.temp / ".npmrc", "KEY": "private", "WANTED": "yes",
                   "GITHUB_SHA": "c0",
                   "GITHUB_EVENT_PATH": world.write(f"{change.temp}/_github_workflow/event.json", "{}\n")}
    if user and has_other_users():
        change.shell(f"chown -R {NOBODY} .")
    step = change.step(f"""{FETCH_BOTH}; npm config get registry; echo $WANTED $GITHUB_SHA; cat $GITHUB_EVENT_PATH
        echo version=1.2 >> "$GITHUB_OUTPUT"; echo ours >> "$GITHUB_STEP_SUMMARY"; touch "$RUNNER_TEMP/left" built
        grep -rs privat[e] ~ || env | grep privat[e] || true""", user=user, phase="install", isolate="true",
                       options="--env=WANTED")
    assert step.ok() == "hello from api.example.test\nhttps://api.example.test/\nyes c0\n{}\n"
    assert change.output.read_text() == "version=1.2\n" and change.summary.read_text().endswith("\nours\n")
    assert (change.checkout / "built").exists() and not (change.temp / "left").exists()
    assert change.step("true", isolate="yes").status == 125


def test_a_locked_step_gets_only_its_packages_and_an_sbom_of_them(world: World) -> None:
    policy = 'presets = ["npm=https://npm.example.test/"]\n'
    change, npm = PullRequest(world, policy, policy), NpmRegistry(world)
    paths = {name: f"/{name}/-/{name}-1.0.0.tgz" for name in ("first", "second", "extra", "stray")}
    npm.documents |= dict.fromkeys(paths.values(), b"bytes")
    for name, folder in (("first", "."), ("second", "a b")):
        world.write(f"checkout/{folder}/package-lock.json", json.dumps({"lockfileVersion": 3, "packages": {
            f"node_modules/{name}": {"version": "1.0.0", "resolved": f"https://{npm.name}{paths[name]}"}}}))
    script = f"curl -s {' '.join(f'https://{npm.name}{path}' for path in paths.values())}; printf a=b >$GITHUB_OUTPUT"
    locks = "package-lock.json\n\n  a b/package-lock.json\n"
    change.step(script, lock=locks, lock_extra="extra@1.0.0").ok()
    outputs = dict(line.split("=") for line in change.output.read_text().splitlines())
    assert list(outputs) == ["a", *ACTION["outputs"]] and "--lock-extra npm:stray@1.0.0" in change.summary.read_text()
    sbom = json.loads(Path(outputs["namegate-sbom"]).read_text())
    assert [each["name"] for each in sbom["components"]] == ["extra", "first", "second"]
    advisory = world.write("osv.json", json.dumps({"id": "MAL-0000-1", "affected": [
        {"package": {"ecosystem": "npm", "name": "second"}, "versions": ["1.0.0"]}]}))
    stopped = change.step("echo ran", lock=locks, advisories=str(advisory))
    assert stopped.status == 125 and "MAL-0000-1" in stopped.stderr and "ran" not in stopped.stdout


def test_a_lock_file_that_is_a_link_is_not_read(world: World) -> None:
    change = PullRequest(world, *['presets = ["pypi"]\n'] * 2)
    (change.checkout / "requirements.txt").symlink_to(world.write("token", "made-up-token\n"))
    step = change.step("true", lock="requirements.txt")
    assert step.status == 125 and "symbolic link" in step.stdout and "made-up" not in step.stderr


def test_a_token_in_the_checkout_is_pointed_out(world: World) -> None:
    change = PullRequest(world, NARROW, NARROW)
    change.shell("git -C checkout config http.https://code.example.test/.extraheader private")
    assert "persist-credentials: false" in change.step("true").ok()


@pytest.mark.parametrize("by", ["commit", "tag", "sha256"])
def test_the_released_program_is_downloaded_once(world: World, by: str) -> None:
    change = PullRequest(world, NARROW, NARROW)
    checksum = change.publish(COMMIT if by == "commit" else "other")
    if by == "tag":
        change.env["GITHUB_ACTION_REF"] = change.tag
    for _ in range(2):
        step = change.step(f"namegate --version >&2; {FETCH_BOTH}", phase="install", sha256=checksum * (by == "sha256"))
        assert step.ok() == "hello from api.example.test\n"
        change.env["GITHUB_SERVER_URL"] = "https://absent.example.test"
    assert Path(change.later_path.read_text().strip(), "namegate").exists()
    assert change.step("true", sha256="0" * 64).status == 125


def test_options_that_load_code_into_the_action_are_refused(world: World) -> None:
    change = PullRequest(world, NARROW, NARROW)
    for options, status in (("--max-old-space-size=512", 0), (f"--require {world.write('hook.js', '')}", 125)):
        change.env["NODE_OPTIONS"] = options
        assert change.step("true").status == status


@pytest.mark.parametrize("published, given", [("0" * 64, ""), ("", "0" * 64)], ids=["published", "given"])
def test_a_program_with_another_checksum_runs_nothing(world: World, published: str, given: str) -> None:
    change = PullRequest(world, NARROW, NARROW)
    change.publish(COMMIT, published)
    step = change.step("echo ran", sha256=given)
    assert step.status == 125 and step.stdout.startswith("::error") and step.stdout.count("\n") == 1


@pytest.mark.parametrize("change_of", [{"GITHUB_ACTION_REF": "main"}, {"GITHUB_ACTION_REPOSITORY": "a/fork"},
                                       {"GITHUB_ACTION_REPOSITORY": ""}], ids=["later commit", "no release", "local"])
def test_without_a_fitting_release_it_builds(world: World, change_of: dict[str, str]) -> None:
    change = PullRequest(world, NARROW, NARROW)
    change.publish(COMMIT)
    change.env |= change_of
    assert re.search(r"^building$.*^ran$", change.step("echo ran").ok(), re.DOTALL | re.MULTILINE)


def test_under_ubuntus_limit_it_loads_a_profile_for_the_program(world: World) -> None:
    """With stand-ins, since the limit is in Ubuntu's kernels alone."""
    change, profile = PullRequest(world, NARROW, NARROW), world.dir / "profile"
    program = world.dir / ".bin/namegate"
    limit = f'[ "$1" != run ] || grep -qs "$0. flags" {profile} || exit 125'
    program.write_text(program.read_text().replace("\n", f"\n{limit}\n", 1))
    change.publish(COMMIT)
    change.env["PATH"] = f"{world.dir}/.bin:{change.env['PATH']}"
    change.stand_in(".bin/sysctl", "echo 1")
    change.stand_in(".bin/sudo", "exit 1")
    refused = change.step("echo ran")
    assert refused.status == 125 and "needs sudo" in refused.stdout
    change.stand_in(".bin/sudo", f'[ "$2" = apparmor_parser ] && cat >{profile}')
    assert change.step("echo ran").ok() == "ran\n" and "userns," in profile.read_text()


def test_no_input_is_read_as_code_and_a_bad_one_runs_nothing(world: World) -> None:
    change = PullRequest(world, NARROW, NARROW)
    code = f"$(touch {world.dir}/ran)"
    for name in set(ACTION["inputs"]) - {"run"}:
        for value in (code, f"x[{code}]", f"'\"; {code} #", f"--upload-pack={code}", "--"):
            assert change.step(code, **{name: value}).status == 125, (name, value)
    assert not (world.dir / "ran").exists()
    assert change.step(FETCH_BOTH, options="--quiet\n\n  --allow=api.example.test\n").ok().count("hello") == 1


def test_the_page_has_the_inputs_of_the_action() -> None:
    text = section("docs/ci.md", "GitHub Actions")
    assert re.findall(r"^\| `([\w-]+)`", text, re.MULTILINE) == list(ACTION["inputs"])
    steps = yaml.safe_load(blocks(text, "yaml")[0])["jobs"]["test"]["steps"]
    assert {name for step in steps[1:] for name in step["with"]} <= set(ACTION["inputs"])


@pytest.mark.parametrize("proposed, status, reached", [(NARROW, 77, {(P1, 443)}), (WIDE, 1, set())])
def test_the_gitlab_job(world: World, proposed: str, status: int, reached: set[tuple[str, int]]) -> None:
    change = PullRequest(world, NARROW, proposed)
    world.write(".bin/npm", f"#!/bin/sh\n{FETCH_BOTH}\n").chmod(0o755)
    job = yaml.safe_load(blocks(section("docs/ci.md", "GitLab CI"), "yaml")[0])["test"]
    env = {"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main"}
    assert world.spawn("sh", "-ec", "\n".join(job["script"]), cwd=change.checkout, env=env).wait().status == status
    assert world.witness.reached() == reached
    if reached:
        world.spawn("sh", "-ec", "\n".join(job["after_script"]), cwd=change.checkout).ok()
        assert "evil.example.test" in (change.checkout / job["artifacts"]["paths"][0]).read_text()
