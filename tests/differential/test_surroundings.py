"""Browsers, Java and the package of the system's CAs trust a terminated host, and leave the host's stores alone."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from world import NOBODY, P1, P2, P3, REPOSITORY, Authority, Process, World, has_other_users

TERMINATED, PASSED, FORGED = "terminated.example.test", "passed.example.test", "forged.example.test"
POLICY = f"allow = ['{TERMINATED}', '{PASSED}', '{FORGED}']\n[secret.TOKEN]\nhosts = ['{TERMINATED}']"
SECRET = {"TOKEN": "the-real-value"}

# Tells its own server which of the other two hosts the browser would talk to.
PAGE = f"""<script>
const reaches = name => {{
  const request = new XMLHttpRequest;
  request.open("GET", `https://${{name}}/`, false);
  try {{ request.send(); return 1; }} catch {{ return 0; }}
}};
reaches(`{TERMINATED}/?passed=${{reaches("{PASSED}")}}&forged=${{reaches("{FORGED}")}}#`);
</script>"""
URL = f"https://{TERMINATED}/page.html"
CHROMIUM = f"chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom {URL}"


def installed(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def gated(world: World, script: str, *options: str, **env: str) -> Process:
    return world.start("sh", "-ec", script, policy=POLICY, env=SECRET | env, options=options).wait(120)


@pytest.fixture
def own(world: World) -> Authority:
    """The sites. Only the user trusts the CA of the one that is passed through, and no one that of the forged one."""
    installed("certutil")
    authority, cors = Authority("The user's own CA"), "add_header Access-Control-Allow-Origin *;"
    (world.site(TERMINATED, P1) / "page.html").write_text(PAGE)
    world.site(PASSED, P2, certificate=authority.issue(PASSED), config=cors)
    world.site(FORGED, P3, certificate=Authority("A stranger").issue(FORGED), config=cors)
    if world.user and has_other_users():
        os.chown(world.dir, NOBODY, NOBODY)
    return authority


def trust(world: World, folder: str, authority: Authority) -> None:
    world.spawn("sh", "-ec", f"mkdir -p {folder}; certutil -N -d sql:{folder} --empty-password;"
                f"certutil -A -d sql:{folder} -n own -t C,, -i {authority.path}").ok()


def check(world: World, run: Process, passed: int) -> None:
    assert run.status == 0 and f"?passed={passed}&forged=0" in str(world.web.requests(2)), run
    stores = [path for name in ("cert9.db", "key4.db", "pkcs11.txt", "prefs.js", "*.jsc")
              for path in world.dir.rglob(name)]
    assert [path for path in stores if b"namegate" in path.read_bytes()] == []
    assert not list(Path("/etc").rglob("*namegate.*"))


@pytest.fixture
def no_policies(world: World) -> list[str]:
    """As for Playwright's and Electron's builds, which read none."""
    installed("chromium")
    return ["--hide=/etc/chromium"]


@pytest.mark.parametrize("database", [".pki/nssdb", ".local/share/pki/nssdb"])
def test_chromium_with_the_users_database(world: World, anyone: None, own: Authority, no_policies: list[str],
                                          database: str) -> None:
    trust(world, database, own)
    check(world, gated(world, CHROMIUM, *no_policies), passed=1)


def test_chromium_with_a_database_that_the_command_makes(world: World, own: Authority, no_policies: list[str]) -> None:
    add = f"certutil -N -d .pki/nssdb --empty-password; certutil -A -d .pki/nssdb -n own -t C,, -i {own.path}"
    check(world, gated(world, f"{add}; {CHROMIUM}", *no_policies), passed=1)
    assert "own " in world.spawn("certutil", "-L", "-d", ".pki/nssdb").ok()


def test_chromium_with_its_home_hidden(world: World, own: Authority, no_policies: list[str]) -> None:
    trust(world, "home/.pki/nssdb", own)
    check(world, gated(world, CHROMIUM, *no_policies, "--hide=home", HOME=f"{world.dir}/home"), passed=0)


def test_chromium_with_another_home(world: World, anyone: None, own: Authority) -> None:
    installed("chromium")
    check(world, gated(world, f"mkdir other; HOME=$PWD/other {CHROMIUM}"), passed=0)


def test_chromium_under_the_browsing_example(world: World, anyone: None, own: Authority) -> None:
    installed("chromium")
    policy = Path(shutil.copy(REPOSITORY / "policies/examples/browsing-agent.toml", world.dir))
    run = world.start(*CHROMIUM.split(), policy=policy, env={"ANTHROPIC_API_KEY": "the-real-value"}).wait(120)
    assert "reaches" in run.ok()


@pytest.fixture
def firefox() -> Path:
    """$FIREFOX names another build to try."""
    name = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    return Path(name or pytest.skip("firefox is not installed")).resolve()


def browse(firefox: Path | str, profile: str) -> str:
    return f"mkdir -p {profile}; timeout 100 {firefox} --headless --profile {profile} --screenshot $PWD/page.png {URL}"


@pytest.mark.parametrize("fresh", [True, False], ids=["fresh", "used"])
def test_firefox(world: World, anyone: None, own: Authority, firefox: Path, fresh: bool) -> None:
    if not fresh:
        trust(world, "profile", own)
    check(world, gated(world, browse(firefox, "profile")), passed=int(not fresh))


def test_a_downloaded_firefox_still_runs_its_own_configuration(world: World, own: Authority, firefox: Path) -> None:
    """Playwright's has one."""
    world.write("extra/defaults/pref/00-own.js", """// A comment
        pref("general.config.filename", "own.cfg");
        pref("general.config.obscure_value", 0);""")
    world.write("extra/own.cfg", 'Not a comment\npref("own.configuration", "ran");')
    download = f"cp -rL {firefox.parent} fetched; cp -r extra/* fetched"
    check(world, gated(world, f"{download}; {browse(f'fetched/{firefox.name}', 'profile')}"), passed=0)
    assert '"own.configuration", "ran"' in (world.dir / "profile/prefs.js").read_text()


FETCH = "class Fetch { public static void main(String[] a) throws Exception { new java.net.URL(a[0]).openStream(); } }"


@pytest.fixture
def fetch(world: World) -> None:
    installed("javac", "jlink")
    world.spawn("javac", world.write("Fetch.java", FETCH)).wait(120).ok()


def test_java_keeps_the_roots_of_the_system_and_of_java_home(world: World, fetch: None) -> None:
    own = Authority("The user's own CA")
    world.site(TERMINATED, P1)
    world.site(PASSED, P2, certificate=own.issue(PASSED))
    world.spawn("sh", "-ec", f"mkdir -p jdk/lib/security; keytool -importcert -noprompt -file {own.path}"
                " -keystore jdk/lib/security/cacerts -storepass changeit").wait(120).ok()
    script = f"java Fetch https://{TERMINATED}/; java Fetch https://{PASSED}/; grep -q ISRG /run/namegate/java/cacerts"
    gated(world, script, JAVA_HOME=f"{world.dir}/jdk").ok()


def test_a_jdk_that_arrives_during_the_run(world: World, anyone: None, fetch: None) -> None:
    world.site(TERMINATED, P1)
    world.site(FORGED, P3, certificate=Authority("A stranger").issue(FORGED))
    run = gated(world, f"""
        jlink --add-modules java.base,jdk.crypto.ec --output made; cp -rL made jdk
        jdk/bin/java Fetch https://{TERMINATED}/; ! jdk/bin/java Fetch https://{FORGED}/""")
    assert run.status == 0 and run.stderr.count("SSLHandshakeException") == 1, run
    world.web.served(TERMINATED)


@pytest.fixture
def throwaway_system(world: World) -> None:
    """Whatever dpkg changes goes to memory."""
    installed("dpkg-deb", "update-ca-certificates")
    if not os.access("/var/lib/dpkg", os.W_OK) or not Path("/etc/ca-certificates/update.d/jks-keystore").exists():
        pytest.skip("needs root, and ca-certificates-java")
    for folder in ("/etc", "/usr", "/var"):
        upper, work = (Path(f"/tmp/{kind}-{world.dir.name}-{folder[1:]}") for kind in ("upper", "work"))
        for made in (upper, work):
            made.mkdir()
        layers = f"lowerdir={folder},upperdir={upper},workdir={work}"
        subprocess.run(["mount", "-t", "overlay", "-o", layers, "throwaway", folder], check=True)
        world.cleanup.callback(subprocess.run, ["umount", "-l", folder], check=True)


def host_trust() -> tuple[dict[Path, bytes | Path], list[str]]:
    paths = [*Path("/etc/ssl/certs").iterdir(), *Path("/usr/local/share/ca-certificates").iterdir()]
    listing = subprocess.check_output(["keytool", "-list", "-cacerts", "-storepass", "changeit"], text=True)
    return ({path: path.readlink() if path.is_symlink() else path.read_bytes() for path in paths if not path.is_dir()},
            sorted(line for line in listing.splitlines() if "fingerprint" in line))


def test_an_upgrade_of_ca_certificates(world: World, fetch: None, throwaway_system: None) -> None:
    added = Authority("A root of the next release")
    world.site(TERMINATED, P1)
    world.site(PASSED, P2, certificate=added.issue(PASSED))
    world.spawn("sh", "-ec", f"""
        cp {world.ca.path} /usr/local/share/ca-certificates/world.crt; update-ca-certificates --fresh
        mkdir -p next/DEBIAN; dpkg -L ca-certificates | tail -n +2 | tar -c --no-recursion -T - | tar -xC next
        for file in config postinst postrm templates triggers; do
          cp /var/lib/dpkg/info/ca-certificates.$file next/DEBIAN/$file
        done
        dpkg -s ca-certificates | sed '/^Status/d; s/^Version: /&9:/' > next/DEBIAN/control
        cp {added.path} next/usr/share/ca-certificates/mozilla/Next.crt
        sed -i 's|^CERTS_LIST="|&mozilla/Next.crt, |' next/DEBIAN/config
        dpkg-deb -Znone -b next next.deb""").wait(240).ok()
    urls = f"https://{TERMINATED}/ https://{PASSED}/"
    fetches = f"curl -fsS {urls}; env -i curl -fsS {urls}; java Fetch https://{TERMINATED}/"
    # The package's own script runs no hook for a new root, so Java gets that only from --fresh.
    script = f"dpkg -i next.deb; {fetches}; update-ca-certificates --fresh; {fetches}; java Fetch https://{PASSED}/"
    run = world.start("sh", "-ec", script, policy=POLICY, env=SECRET | {"DEBIAN_FRONTEND": "noninteractive"}).wait(240)
    assert run.status == 0 and "E: " not in run.stdout and "namegate: " not in run.stderr, run

    after = host_trust()
    assert b"namegate" not in Path("/etc/ssl/certs/java/cacerts").read_bytes()
    assert added.path.read_bytes() in Path("/etc/ssl/certs/ca-certificates.crt").read_bytes()
    world.spawn("update-ca-certificates", "--fresh").wait(240).ok()
    assert after == host_trust() and world.spawn("dpkg", "--audit").ok() == ""
