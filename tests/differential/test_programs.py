"""What people run in a build: git, ssh, package managers, Go, Java, a browser and psql."""

import hashlib
import os

import pytest

from harness import HTTP, HTTPS, NOT_HTTP, PROGRAMS, SITE, Harness
from origins import POSTGRES_PORT, SSH_PORT, digest, node, postgres, sshd, watch_nginx
from programs.wire import pattern
from world import P1
from world.delay import FAR, lay_delay_line
from world.registries import AptRegistry, GitServer, NpmRegistry, PipRegistry

SIZE = 5_000_000
BODY = f"{SIZE} {digest(SIZE)}"
HASH = "sha256sum | cut -c-16"
# Does not compress to less than git's buffer of 1 MiB, so a push is sent in chunks.
NOISE = hashlib.shake_128().hexdigest(1_200_000)
NOISE_DIGEST = hashlib.sha256(NOISE.encode()).hexdigest()[:16]
CLONE_AND_PUSH = f"""
    git clone -q "$URL" first; cd first; <noise {HASH}
    tr a-f A-F <noise >more; git add more; git -c user.name=Test -c user.email=test@example.test commit -qm More
    git push -q origin HEAD:refs/heads/more
    git clone -q --depth 1 --branch more "$URL" ../second; tr A-F a-f <../second/more | {HASH}
    git push -q origin :more"""


@pytest.mark.parametrize("version", ["HTTP/2", "HTTP/1.1"])
def test_git(harness: Harness, version: str) -> None:
    server = GitServer(harness.world, SITE)
    server.add("project", {"noise": NOISE})
    watch_nginx(harness)
    harness.same(f"""
        git config --global http.version {version}; git config --global http.extraHeader "Authorization: Bearer $TOKEN"
        URL=https://$SITE/project.git {CLONE_AND_PUSH}""", [NOISE_DIGEST] * 2)


def test_git_by_ssh(harness: Harness, anyone: None) -> None:
    home = sshd(harness)
    (home / "noise").write_text(NOISE)
    harness.world.spawn("sh", "-ec", """
        git init -q -b main tree; cd tree; cp ../noise .; git add .
        git -c user.name=Test -c user.email=test@example.test commit -qm First
        git clone -q --bare . ../project.git""", cwd=home, user=True).ok()
    harness.same(f"URL=$SITE:project.git {CLONE_AND_PUSH}", [NOISE_DIGEST] * 2, routes=NOT_HTTP, port=SSH_PORT)


@pytest.mark.parametrize("address", [P1, FAR], ids=["near", "far"])
def test_ssh(harness: Harness, address: str) -> None:
    lay_delay_line(harness.world.hosts, harness.world.spawn)
    sshd(harness, address)
    (harness.home / "body").write_bytes(pattern(SIZE))
    harness.same(f"""
        $SSH $SITE cat <body | {{ sleep 1; {HASH}; }}
        $SSH $SITE 'echo last words; exit 3'""", [digest(SIZE), "last words"], status=3, routes=NOT_HTTP, port=SSH_PORT)


@pytest.mark.parametrize("mode, encrypted", [("verify-full", "t"), ("disable", "f")])
def test_psql(harness: Harness, mode: str, encrypted: str) -> None:
    postgres(harness)
    harness.env["PGSSLMODE"] = mode
    rows = hashlib.sha256("".join(f"{number}\n" for number in range(1, 500_001)).encode()).hexdigest()[:16]
    harness.same(f"""
        $PSQL -c 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'
        seq 500000 | $PSQL -c 'create temp table t (n int)' -c 'copy t from stdin' -c 'copy t to stdout' | {HASH}
        # The request to cancel comes on a connection of its own.
        $PSQL -c 'select pg_sleep(30)' 2>said &
        until [ "$($PSQL -c "select 1 from pg_stat_activity where wait_event = 'PgSleep'")" ]; do kill -0 $!; done
        kill -INT $!; wait $! || grep ERROR said
        $PSQL -c 'select pg_terminate_backend(pg_backend_pid())' 2>&1 | grep FATAL""",
                 [encrypted, rows, "ERROR:  canceling statement due to user request",
                  "FATAL:  terminating connection due to administrator command"],
                 status=2, routes=NOT_HTTP, port=POSTGRES_PORT)


def test_pip(harness: Harness) -> None:
    registry = PipRegistry(harness.world, SITE, SITE)
    registry.add("wanted", "ANSWER = 42", requires=["large"])
    registry.add("large", NOISE)
    watch_nginx(harness)
    harness.env["PIP_CERT"] = str(harness.world.ca.path)
    harness.same(f"""
        echo "machine $SITE login __token__ password $TOKEN" >.netrc
        {' '.join(registry.install('wanted'))} >&2; cat site/wanted.py; echo; <site/large.py {HASH}""",
                 ["ANSWER = 42", NOISE_DIGEST], ["1 GET /* HTTP/1.1 200 Basic *"] * 4)


def test_npm(harness: Harness) -> None:
    registry = NpmRegistry(harness.world, SITE)
    packages = [f"@scope/part-{number}" for number in range(30)]
    for package in packages:
        registry.add(package)
    registry.add("wanted", {"index.js": NOISE}, dependencies=dict.fromkeys(packages, "1.0.0"))
    watch_nginx(harness)
    harness.same(f"""
        {' '.join(registry.install('wanted'))} --//$SITE/:_authToken=$TOKEN >&2
        ls node_modules/@scope | wc -l; <node_modules/wanted/index.js {HASH}""",
                 ["30", NOISE_DIGEST], ["1 GET /* HTTP/1.1 200 token"] * 62)


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_apt_with_a_flat_repository(harness: Harness, scheme: str) -> None:
    """apt pipelines its requests. It asks for /./Packages, which the gate may send as /Packages."""
    registry, packages = AptRegistry(harness.world, SITE, scheme=scheme), [f"part{number}" for number in range(12)]
    for package in packages:
        registry.add(package)
    watch_nginx(harness)
    seen = harness.server
    harness.server = lambda: [line.replace("/./", "/") for line in seen()]
    _, config, _, _, script = registry.install(*packages)
    harness.same(f"""
        export {config}; cd ..; rm -rf apt *.deb; mkdir -p apt/etc/apt
        echo "machine {scheme}://$SITE login test password $TOKEN" >apt/etc/apt/auth.conf
        ({script}) >&2; ls *.deb | wc -l""", ["12"],
                 routes=HTTPS if scheme == "https" else HTTP, port=443 if scheme == "https" else 80)


def tour(harness: Harness, client: str, version: int, origin_has_http2: bool) -> None:
    def text(body: str) -> str:
        return f"200 {spoken} {len(body)} {hashlib.sha256(body.encode()).hexdigest()[:16]}"

    node(harness, http2=origin_has_http2)
    spoken = version if origin_has_http2 else 1
    harness.same(f"{client} https://$SITE {version}", [
        *[f"200 {spoken} {BODY}"] * 2, *[text(f"{BODY}\n")] * 2, f"200 {spoken} 10 {digest(10)}", text("released\n"),
        text("data: first\n\ndata: last\n\n"), f"200 {spoken} cut"])


every_version = pytest.mark.parametrize("version, origin_has_http2", [(2, True), (1, True), (2, False)],
                                        ids=["http2", "http1", "http2 offered to an http1 origin"])


@every_version
def test_go(harness: Harness, version: int, origin_has_http2: bool) -> None:
    harness.world.spawn("go", "build", "-o", "tour", PROGRAMS / "tour.go",
                        env={"GOCACHE": "/tmp/go", "GOPROXY": "off", "PATH": os.environ["PATH"]}).wait(180).ok()
    tour(harness, "../tour", version, origin_has_http2)


@every_version
def test_java(harness: Harness, version: int, origin_has_http2: bool) -> None:
    world, quick = harness.world, "-XX:TieredStopAtLevel=1"
    world.spawn("javac", f"-J{quick}", "-d", ".", PROGRAMS / "Tour.java").ok()
    world.spawn("keytool", f"-J{quick}", "-importcert", "-noprompt", "-file", world.ca.path, "-keystore", "store",
                "-storepass", "password").ok()
    harness.env["JAVA_TOOL_OPTIONS"] = (
        f"-Djavax.net.ssl.trustStore={world.dir}/store -Djavax.net.ssl.trustStorePassword=password")
    tour(harness, f"java {quick} -XX:+UseSerialGC -cp .. Tour", version, origin_has_http2)


@pytest.mark.parametrize("http2", [True, False], ids=["http2 origin", "http1 origin"])
def test_chromium(harness: Harness, http2: bool) -> None:
    node(harness, http2=http2)
    store = harness.home / ".pki/nssdb"
    store.mkdir(parents=True)
    for arguments in (["-N", "--empty-password"], ["-A", "-n", "world", "-t", "C,,", "-i", str(harness.world.ca.path)]):
        harness.world.spawn("certutil", "-d", f"sql:{store}", *arguments).ok()
    harness.same("""
        timeout 60 chromium --headless --no-sandbox --disable-gpu --no-first-run --user-data-dir=profile \
            --host-resolver-rules="MAP * ~NOTFOUND, EXCLUDE $SITE" --enable-logging=stderr --remote-debugging-port=0 \
            "https://$SITE/page#$TOKEN" >said 2>&1 &
        until grep -qE 'saw the end|net_error -20' said || ! kill -0 $!; do sleep 0.1; done
        kill $!; wait; cat said >&2; sed -n 's/.*"saw \\([^"]*\\)".*/\\1/p' said""",
                 ["h2" if http2 else "http/1.1", "first", digest(1_000_000), f"1000000 {digest(1_000_000)}", "last",
                  digest(1_000_000), "4000 true", "the end"])
