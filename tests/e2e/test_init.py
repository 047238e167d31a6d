"""Where init and a bare --preset find registries."""

import json
import os
import shutil
import tomllib
from typing import Any

import pytest
from world import World
from world.process import Process
from world.registries import NpmRegistry

NPM = {"bin/npm-cli.js": "", "lib/utils/config/definitions.js": "define('registry', {\n default: 'https://npm.test/',"}
YARN_1 = {"bin/yarn.js": "", "lib/cli.js": "var YARN_REGISTRY = exports.YARN_REGISTRY = 'https://yarn.test';"}
YARN_4 = 'a={npmRegistryServer:{description:"URL (of it)",type:"STRING",default:"https://yarn.test"}}'


def init(world: World, files: dict[str, str], **env: str) -> tuple[dict[str, Any], str]:
    """In a project with these files, on a machine whose own settings are out of sight."""
    for name, text in files.items():
        world.write(name, text)
    script = """mount -t tmpfs none /etc/apt && cp -r apt/* /etc/apt/ 2> /dev/null
                for file in /etc/pip.conf /etc/npmrc; do [ ! -e $file ] || mount --bind /dev/null $file; done
                PATH="$HOME/bin" exec "$0" init project"""
    run = world.spawn("unshare", "-rm", "sh", "-c", script,
                      shutil.which("namegate", path=world.env["PATH"]) or "", env=env)
    run.ok()
    world.namegate("check", "project/namegate.toml").ok()
    return tomllib.loads((world.dir / "project/namegate.toml").read_text()), run.stderr


def fetches(world: World, *request: str) -> bool:
    return world.namegate("explain", "--policy", "project/namegate.toml", *request).status == 0


def install(world: World, program: str, files: dict[str, str]) -> None:
    """Puts a stand-in for a tool on the PATH of init(), with these files in its installation."""
    for name, text in files.items():
        world.write(f"tools/{program}/{name}", text)
    (world.dir / "bin").mkdir(exist_ok=True)
    (world.dir / "bin" / program).symlink_to(world.dir / "tools" / program / next(iter(files)))


def test_init_takes_registries_from_the_users_configuration(world: World) -> None:
    policy, said = init(world, {
        "project/web/package.json": "{}", "project/requirements.txt": "six", "project/go.mod": "",
        "project/Cargo.toml": "", "project/environment.yml": "", "project/Aptfile": "",
        "project/node_modules/x/pom.xml": "",
        ".npmrc": "; registry=https://old.test/\nregistry = https://npm.test/repo/\n//npm.test/:_authToken=hunter2",
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:hunter2@pip.test:8443/hunter2hunter2hunter2/simple",
        ".condarc": "channels:\n  - https://conda.test/t/hunter2/main\nproxy_servers:\n  https: https://proxy.test",
        "apt/sources.list": "# deb http://old.test/ x main\ndeb [arch=amd64] http://apt.test/debian x main",
    }, GOPROXY="https://go.test,direct")
    assert policy["presets"] == ["npm=https://npm.test/repo", "pypi=https://pip.test:8443", "cargo",
                                 "go=https://go.test", "conda=https://conda.test", "apt=http://apt.test"]
    written = (world.dir / "project/namegate.toml").read_text()
    assert "hunter2" not in written + said and "inside the repository" not in said
    again = world.namegate("init", "project")
    assert again.status == 2 and "exists" in again.stderr
    assert (world.dir / "project/namegate.toml").read_text() == written


def test_init_names_the_hosts_that_the_repository_chose_and_runs_none_of_it(world: World) -> None:
    world.write("elsewhere.txt", "-i https://linked.test/")
    (world.dir / "project").mkdir()
    (world.dir / "project/requirements-link.txt").symlink_to("../elsewhere.txt")
    os.mkfifo(world.dir / "project/yarn.lock")
    policy, said = init(world, {
        "project/setup.py": "open('ran', 'w')", "project/package.json": '{"scripts": {"prepare": "touch ran"}}',
        "project/.npmrc": "registry=https://chosen.test/\n@a:registry=http://10.0.0.1/\n@b:registry=https://*.test/",
        "project/package-lock.json": '{\n"resolved": "https://locked.test/a.tgz",\n"url": "https://funding.test"}',
        'project/requirements"\n.txt': "--extra-index-url https://extra.test/simple\ngit+https://github.com/a/b",
    })
    assert policy["allow"] == [] and policy["presets"] == [
        "npm=https://chosen.test", "npm=https://locked.test", "pypi", "pypi=https://extra.test/simple"]
    assert fetches(world, "POST", "https://github.com/a/b/git-upload-pack")
    assert "chosen.test:443 (.npmrc)" in said and "locked.test:443 (package-lock.json)" in said
    assert "10.0.0.1:80 is not a project's to choose" in said
    assert not list(world.dir.rglob("ran"))


def test_init_writes_a_valid_policy_for_a_registry_that_is_not_named_in_ascii(world: World) -> None:
    policy, _ = init(world, {"project/package.json": "{}", ".npmrc": "registry=https://b\u00fccher.test/npm/n\u00e9w/"})
    assert policy["presets"] == ["npm=https://xn--bcher-kva.test:443/npm"]


@pytest.mark.parametrize("folder, presets", [("tools", ["npm=https://default.test"]), ("project/node_modules", None)])
def test_init_reads_the_default_of_the_users_npm_only(world: World, folder: str, presets: list[str] | None) -> None:
    (world.dir / "bin").mkdir()
    (world.dir / "bin/npm").symlink_to(world.write(f"{folder}/npm/bin/npm-cli.js", ""))
    policy, _ = init(world, {
        "project/package.json": "{}",
        f"{folder}/npm/lib/utils/config/definitions.js": "define('registry', {\n  default: 'https://default.test/',"})
    assert policy.get("presets") == presets


@pytest.mark.parametrize("other, presets", [("README", []), ("package.json", ["npm=https://user.test"])])
def test_a_folders_own_registry_stands_for_that_folder_only(world: World, other: str, presets: list[str]) -> None:
    policy, _ = init(world, {"project/web/package.json": "{}", "project/web/.npmrc": "registry=https://web.test",
                             f"project/{other}": "{}", ".npmrc": "registry=https://user.test"})
    assert policy["presets"] == ["npm=https://web.test", *presets]


def test_init_allows_or_mentions_each_repository_of_gradle_and_maven(world: World) -> None:
    policy, said = init(world, {
        "project/settings.gradle": """
            pluginManagement { repositories { google(); mavenCentral(); maven { url = 'https://plugins.test/m2' } } }
            repositories.maven { url "https://me:hunter2@groovy.test/r" } // maven { url 'https://comment.test' }
            repositories { maven { url "$rootDir/local" }
                           maven { url = corpUrl } }""",
        "project/app/build.gradle.kts": """
            publishing { repositories { maven { url = uri("https://publish.test") } } }
            repositories
            {
                maven("https://kotlin.test/a")
                maven { setUrl("https://${host}/b") }
            }
            pom { url = "https://home.test" }""",
        "project/gradlew": "",
        "project/gradle/wrapper/gradle-wrapper.properties": r"distributionUrl=https\://dist.test/gradle-9-bin.zip",
        "project/pom.xml": """<project><url>https://home.test</url><properties><r>https://pom.test</r></properties>
            <repositories><repository><releases/><url> ${r}/maven </url></repository>
              <!-- <repository><url>https://comment.test</url></repository> -->
              <repository><url>${env.REPO}</url></repository></repositories>
            <distributionManagement><repository><url>https://publish.test</url></repository></distributionManagement>
            </project>""",
        "project/composer.json": "{}"})
    assert policy["presets"] == [
        "maven", "maven=https://pom.test/maven", "gradle", "gradle=https://dl.google.com/dl/android/maven2",
        "gradle=https://plugins.test/m2", "gradle=https://groovy.test/r", "gradle=https://kotlin.test/a",
        "gradle-wrapper"]
    assert fetches(world, "https://dist.test/gradle-9-bin.zip") and not fetches(world, "https://dist.test/other")
    notes = [line for line in said.splitlines() if line.startswith("Note:")]
    assert len(notes) == 4 and "hunter2" not in said and '"gradle=URL"' in notes[1]
    assert all(word in note for word, note in zip(["${env.REPO}", "corpUrl", "${host}", "composer.json"], notes))


@pytest.mark.parametrize("where", ["setting", "installed", "corepack", "project", "nowhere"])
def test_init_takes_yarns_own_registry_and_not_npms(world: World, where: str) -> None:
    install(world, "npm", NPM)
    if where == "installed":
        install(world, "yarn", YARN_1)
    policy, said = init(world, {
        "project/package.json": '{"packageManager": "yarn@4.9.0"}', ".npmrc": "registry=https://npmrc.test",
        "project/.yarnrc.yml": "npmScopes:\n  a:\n    npmRegistryServer: https://scope.test",
        **{"setting": {".yarnrc.yml": 'npmRegistryServer: "${ABSENT:-https://yarn.test}"'},
           "corepack": {".cache/node/corepack/v1/yarn/4.9.0/yarn.js": YARN_4},
           "project": {"project/.yarn/releases/yarn-4.9.0.cjs": YARN_4}}.get(where, {})})
    assert policy["presets"] == ["npm=https://yarn.test"] * (where != "nowhere") + ["npm=https://scope.test"]
    assert ("yarn config get npmRegistryServer" in said) == (where == "nowhere")
    assert ("yarn.test:443 (.yarn/releases" in said) == (where == "project")


@pytest.mark.parametrize("conda, presets", [
    ({"bin/conda": "", "lib/python3.12/site-packages/conda/base/constants.py":
      'DEFAULT_CHANNEL_ALIAS = "https://alias.test"\nDEFAULT_CHANNELS_UNIX = (\n "https://main.test/pkgs/main",'},
     ["conda=https://alias.test/forge", "conda=https://main.test", "conda=https://alias.test/bio"]),
    ({}, [])], ids=["installed", "absent"])
def test_init_finds_conda_channels_by_name(world: World, conda: dict[str, str], presets: list[str]) -> None:
    if conda:
        install(world, "conda", conda)
    policy, said = init(world, {
        ".condarc": "custom_channels:\n  ours: https://ours.test",
        "project/environment.yml": "channels: [forge, defaults, ours]\ndependencies: [bio::a, b, {pip: [c]}]"})
    assert policy["presets"] == ["pypi", "conda=https://ours.test", *presets]
    assert ('add "conda=https://HOST/forge"' in said) == (not conda)


def test_init_gives_each_dependency_outside_a_registry_a_narrow_rule(world: World) -> None:
    policy, said = init(world, {
        "project/package.json": json.dumps({"homepage": "https://home.test", "dependencies": {
            "a": "acme/a#v1", "b": "https://files.test/b.tgz", "c": "^1", "d": "file:../d", "e": "npm:@s/e@1"}}),
        "project/.npmrc": "registry=https://${SECRET}.test/",
        "project/Cargo.toml": '[dependencies]\na = {git = "https://git.test/rust/a.git"}\nb.git = "ssh://git@s.test/b"',
        "project/pyproject.toml": """project.dependencies = ["a @ git+https://git.test/py/a@v1"]
            project.urls.home = "https://home.test"
            tool.uv.index = [{url = "https://index.test/simple"}]""",
        "project/Gemfile": "source 'https://rubygems.org'\ngem 'a', :git => 'https://git.test/ruby/a'",
    }, SECRET="hunter2")
    assert policy["presets"] == ["pypi", "pypi=https://index.test/simple", "cargo", "rubygems"]
    for url in "github.com/acme/a.git", "git.test/rust/a.git", "git.test/py/a", "git.test/ruby/a":
        assert fetches(world, "POST", f"https://{url}/git-upload-pack")
    assert fetches(world, "https://files.test/b.tgz") and fetches(world, "https://codeload.github.com/acme/a/tar.gz/1")
    assert not fetches(world, "POST", "https://git.test/py/a/git-receive-pack")
    assert not fetches(world, "https://github.com/acme/other/info/refs") and len(policy["rule"]) == 6
    assert 'add "s.test:22" to `allow`' in said and "git.test:443 (Cargo.toml)" in said
    assert "${SECRET}" in said and "hunter2" not in said


def test_init_prints_a_command_for_each_lock_file_and_allows_its_hosts(world: World) -> None:
    digest = "sha256:" + "ab" * 32
    policy, said = init(world, {
        "project/uv.lock": f"""version = 1
            requires-python = ">=3"
            [[package]]
            name = "a"
            version = "1"
            source = {{ registry = "https://index.test/simple" }}
            wheels = [{{ url = "https://cdn.test/x/a-1-py3-none-any.whl", hash = "{digest}" }},
                      {{ url = "https://index.test/files/a-1-py2-none-any.whl", hash = "{digest}" }}]
            [[package]]
            name = "b"
            version = "1"
            source = {{ git = "https://git.test/py/b?rev=v1#{'c' * 40}" }}""",
        "project/my web/package-lock.json": json.dumps({"lockfileVersion": 3, "packages": {
            "node_modules/@s/a": {"version": "1.0.0", "resolved": "https://scope.test/npm/@s/a/-/a-1.0.0.tgz"}}}),
        "project/requirements.txt": "six", "project/Cargo.lock": "<<<<<<< HEAD\n",
        ".npmrc": "registry=https://npm.test/"})
    assert policy["presets"] == ["npm=https://npm.test", "npm=https://scope.test/npm", "pypi",
                                 "pypi=https://index.test/simple", "pypi=https://cdn.test", "cargo"]
    assert fetches(world, "POST", "https://git.test/py/b/git-upload-pack") and "cdn.test:443 (uv.lock)" in said
    assert "--lock cannot take Cargo.lock:1" in said
    assert said.endswith("""Next:
  (cd project && namegate run --policy namegate.toml --isolate --lock uv.lock -- uv sync --frozen)
  (cd 'project/my web' && namegate run --policy ../namegate.toml --isolate --lock package-lock.json -- npm ci)
""")


def test_the_command_that_init_prints_installs_what_is_locked(world: World) -> None:
    npm = NpmRegistry(world)
    npm.add("beta")
    world.write(".npmrc", f"registry=https://{npm.name}/")
    world.write("project/package.json", '{"dependencies": {"beta": "1.0.0"}}')
    project = world.dir / "project"
    world.run("npm", "install", "--package-lock-only", options=["--preset", "npm"], cwd=project).ok()
    [command] = json.loads(world.namegate("init", "--json", cwd=project).ok())["commands"]
    assert command == "namegate run --policy namegate.toml --isolate --lock package-lock.json -- npm ci"
    world.namegate("run", *world.host_options, "--fail-on-block", *command.split()[2:], cwd=project).ok()
    assert (project / "node_modules/beta/index.js").exists()


def bare(world: World, preset: str, *hosts: str, **env: str) -> tuple[list[str], Process]:
    """Which of the hosts a bare --preset allows, in the folder project/web."""
    (world.dir / "project/web").mkdir(parents=True, exist_ok=True)
    (world.dir / "project/.git").mkdir(exist_ok=True)
    program = shutil.which("namegate", path=world.env["PATH"]) or ""
    env = {"PATH": f"{world.dir}/bin", "PREFIX": "/absent", "npm_config_globalconfig": "", **env}
    runs = {host: world.spawn(program, "explain", "--preset", preset, f"https://{host}/a",
                              cwd=world.dir / "project/web", env=env).wait() for host in hosts}
    return [host for host, run in runs.items() if run.status == 0], runs[hosts[0]]


def test_a_bare_preset_takes_the_users_registries_without_their_credentials(world: World) -> None:
    install(world, "npm", NPM)
    install(world, "yarn", YARN_1)
    hosts = "npm.test", "yarn.test", "global.test", "user.test/repo", "user.test", "scope.test", "env.test"
    assert bare(world, "npm", *hosts)[0] == ["npm.test", "yarn.test"]
    world.write("tools/npm/npmrc", f"prefix={world.dir}/global")
    world.write("global/etc/npmrc", "registry=https://global.test")
    assert bare(world, "npm", *hosts)[0] == ["global.test"]
    world.write(".npmrc", "registry=https://npm.test\n"
                "registry=https://me:hunter2/#@user.test/repo/hunter2hunter2hunter2"
                "\n@a:registry=${SCOPE} ; https://env.test\n@b:registry=http://me:hunter2@localhost:4873")
    allowed, run = bare(world, "npm", *hosts[3:], SCOPE="https://scope.test")
    assert allowed == ["user.test/repo", "scope.test"]
    assert "--host-port" in run.stderr and "hunter2" not in run.stdout + run.stderr
    assert bare(world, "npm", *hosts, NPM_CONFIG_REGISTRY="https://env.test")[0] == ["env.test"]
    world.write(".condarc", "channel_alias: https://conda.test")
    assert bare(world, "conda", "conda.test")[0] == ["conda.test"]


@pytest.mark.parametrize("env", [
    {}, {"npm_config_userconfig": "../.npmrc"}, {"npm_config_userconfig": "HOME/link"},
    {"npm_config_globalconfig": "HOME/project/.npmrc"}, {"HOME": "HOME/project"},
    {"PATH": "../npm/bin"}, {"PATH": "HOME/project/npm/bin"}, {"PATH": "HOME/node_modules/.bin"},
    {"npm_config_registry": "https://theirs.test", "npm_lifecycle_event": "test"},
], ids=str)
def test_the_project_has_no_say_in_a_bare_preset(world: World, env: dict[str, str]) -> None:
    for name in "project/.npmrc", "project/web/.npmrc", "project/npm/npmrc", "node_modules/npmrc":
        world.write(name, "registry=https://theirs.test")
    world.write("project/.yarnrc.yml", "npmRegistryServer: https://theirs.test")
    world.write("project/npm/bin/npm", "")
    world.write("node_modules/.bin/npm", "")
    (world.dir / "link").symlink_to("project/.npmrc")
    places = {name: value.replace("HOME", str(world.dir)) for name, value in env.items()}
    _, run = bare(world, "npm", "theirs.test", **places)
    assert run.status == 2 and "write --preset npm=URL" in run.stderr


def test_a_bare_preset_is_the_users_under_npm_run_and_an_error_in_a_policy(world: World) -> None:
    world.write(".npmrc", "registry=https://ours.test/")
    world.write("project/package.json", json.dumps({"scripts": {
        "ask": "! namegate explain --preset npm theirs.test && namegate explain --preset npm ours.test"}}))
    world.write("project/.npmrc", "registry=https://theirs.test/\nupdate-notifier=false")
    world.spawn("npm", "run", "ask", cwd=world.dir / "project").ok()
    assert "1 target allowed" in world.namegate("check", "--preset", "npm").ok()
    assert "npm=HOST" in world.namegate("check", world.write("p.toml", 'presets = ["npm"]')).stderr
