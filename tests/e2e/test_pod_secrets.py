"""What a pod gets from the CNI plugin and the wrapper of runc. tests/runtimes has both under a real kubelet."""

import hashlib
import json
import os
import ssl
import struct
from pathlib import Path
from typing import Any

import pytest

from test_cni import API, Pod
from world import P1, Process, World, eventually
from world.daemon import Daemon

POLICY = f'allow = ["{API}"]\n[secret.TOKEN]\nhosts = ["{API}"]\n'
BUNDLE = "etc/ssl/certs/ca-certificates.crt"
JOBS = {"CNI_ARGS": "K8S_POD_NAMESPACE=jobs"}
CACERTS = "etc/ssl/certs/java/cacerts"
NAMES_STORE = "-Djavax.net.ssl.trustStore="
THEIRS = b"a root of its own"
JKS = struct.pack(">IIIIH1sQH5sI", 0xfeedfeed, 2, 1, 2, 1, b"a", 0, 5, b"X.509", len(THEIRS)) + THEIRS + bytes(20)


@pytest.fixture
def daemon(world: World) -> Daemon:
    world.write("policies/api.toml", POLICY)
    world.write("secrets/jobs.api.TOKEN", "value-for-jobs\n")
    return Daemon(world, "--secrets-dir", world.dir / "secrets", workers=1)


@pytest.fixture
def pod(daemon: Daemon) -> Pod:
    pod = Pod(daemon)
    pod.env["CNI_IFNAME"] = "eth0"
    return pod


def test_a_secret_follows_its_file(world: World, daemon: Daemon, pod: Pod) -> None:
    received: list[str] = []
    world.site(API, application=lambda request: received.append(request.headers["Authorization"]) or (200, {}, b""))
    world.write("secrets/_.api.TOKEN", "value-for-all")
    pod.add(env=JOBS)
    shown = daemon.show("c0ffee.eth0")
    ca = world.write("ca.pem", shown["ca_certificate"])

    def sent() -> str:
        assert pod.network.resolve(API) == [P1]
        with pod.network.entered():
            curl = world.spawn("curl", "-s", "--cacert", ca, "--resolve", f"{API}:443:{P1}", "-o/dev/null",
                               "-w%{http_code}", f"-HAuthorization: {shown['placeholders']['TOKEN']}", f"https://{API}")
        return received.pop() if curl.ok() == "200" else curl.stdout

    assert sent() == "value-for-jobs"
    (world.dir / "secrets/jobs.api.TOKEN").unlink()
    eventually(lambda: sent() == "value-for-all")
    world.write("secrets/_.api.TOKEN", "two\nlines of it")
    eventually(lambda: sent() == "502")
    assert "c0ffee.eth0: the secret _.api.TOKEN" in daemon.process.stderr and "lines of it" not in daemon.process.stderr
    daemon.kill()
    world.write("secrets/jobs.api.TOKEN", "changed-meanwhile")
    daemon.start()
    assert sent() == "changed-meanwhile"
    assert "value-for" not in (daemon.state / "sandboxes/c0ffee.eth0/state.json").read_text()


def test_a_value_is_for_one_policy_in_one_namespace(world: World, daemon: Daemon, pod: Pod) -> None:
    world.write("policies/other.toml", POLICY)
    for policy, namespace in (("api", "default"), ("other", "jobs")):
        error = pod.add(policy, env={"CNI_ARGS": f"K8S_POD_NAMESPACE={namespace}"})
        assert error["code"] == 100 and f"add {namespace}.{policy}.TOKEN" in error["msg"]
    assert daemon.ids() == []


def test_a_policy_can_be_kept_for_some_namespaces(pod: Pod) -> None:
    for namespaces, code, said in (({"api": ["ops"]}, 100, 'not for the namespace "jobs"'), ({"api": []}, 100, "api"),
                                   ({"api": "jobs"}, 7, "namespaces"), (["api"], 7, "namespaces"),
                                   ({"api.toml": ["ops"]}, 7, "api.toml"), ({"policies/api": []}, 7, "policies/api")):
        error = pod.add(env=JOBS, namespaces=namespaces)
        assert error["code"] == code and said in error["msg"]
    for namespaces in ({"api": ["ops", "jobs"]}, {"other": ["ops"]}):
        assert "ips" in pod.add(env=JOBS, namespaces=namespaces)


def test_scopes_lead_to_no_other_file_and_are_for_root(world: World, daemon: Daemon) -> None:
    world.write("outside.TOKEN", "not-for-any-pod")
    request = {"netns": daemon.namespace().path, "policy": POLICY, "secret_scopes": ["jobs.api"]}
    wrong: list[tuple[dict[str, Any], str]] = [({"secret_scopes": ["../outside"]}, "cannot be a scope"),
                                               ({"secret_scopes": ["jobs.api"] * 9}, "at most"),
                                               ({"secrets": {"TOKEN": "another-value"}}, "leave out")]
    for fields, said in wrong:
        assert said in daemon.refusal("PUT", "sandboxes/a", request | fields)
    daemon.path.chmod(0o666)
    curl = ["curl", "-s", "--unix-socket", str(daemon.path), "-XPUT", "-d", json.dumps(request), "a/v1/sandboxes/a"]
    assert "only root" in world.spawn(*curl, user=True).ok() and daemon.ids() == []


class Container:
    """A bundle as containerd makes it. `echo` stands where runc would."""

    def __init__(self, daemon: Daemon, pod: Pod) -> None:
        pod.add(env=JOBS)
        self.daemon, self.world, self.shown = daemon, daemon.world, daemon.show("c0ffee.eth0")
        self.bundle, self.root = self.world.dir / "bundle", self.world.dir / "bundle/rootfs"
        self.root.mkdir(parents=True)
        self.ca = self.shown.get("ca_certificate", "").encode()

    def put(self, path: str, content: bytes = b"") -> Path:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content)
        return self.root / path

    def read(self, path: str) -> bytes:
        return Path(f"{self.root}/{path}").read_bytes()

    def trusts_both(self, store: bytes) -> bool:
        return THEIRS in store and ssl.PEM_cert_to_DER_cert(self.shown["ca_certificate"]) in store

    def link(self, path: str, target: str | Path) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(target)

    def runc(self, *words: str | Path) -> Process:
        return self.world.namegate("--as-runc", self.daemon.state, "echo", "--root", "create", "--log",
                                   self.bundle / "log.json", *words)

    def try_create(self, env: list[str] = [], uid: int = 0, volumes: dict[str, Path] = {},
                   pod: str = "c0ffee", access: str = "ro", capability: str = "CAP_KILL", **more: Any) -> Process:
        self.world.write("bundle/config.json", json.dumps({
            "root": {"path": "rootfs"}, "annotations": {"io.kubernetes.cri.sandbox-id": pod},
            "process": {"env": env, "cwd": "/", "user": {"uid": uid, "gid": uid},
                        "capabilities": {"effective": [capability]}},
            "mounts": [{"destination": to, "type": "bind", "source": str(source), "options": ["rbind", access]}
                       for to, source in volumes.items()], **more}))
        return self.runc("create", "--bundle", self.bundle, "id")

    def create(self, *env: str, **how: Any) -> dict[str, str]:
        """Its variables."""
        assert self.try_create(list(env), **how).ok().endswith(f"create --bundle {self.bundle} id\n")
        self.spec = json.loads((self.bundle / "config.json").read_text())
        variables = dict(entry.split("=", 1) for entry in self.spec["process"]["env"])
        assert len(variables) == len(self.spec["process"]["env"])
        return variables

    def everything(self) -> bytes:
        files = [file for file in self.bundle.rglob("*") if not file.is_symlink() and file.is_file()]
        return b"".join(map(Path.read_bytes, files))


@pytest.fixture
def container(daemon: Daemon, pod: Pod) -> Container:
    return Container(daemon, pod)


def test_a_container_and_its_further_processes_get_placeholders_and_the_ca(world: World, container: Container) -> None:
    world.write(f"bundle/rootfs/{BUNDLE}", "its own roots\n")
    container.daemon.kill()
    variables = container.create("TOKEN=its own", "KEPT=yes")
    assert variables["TOKEN"] == container.shown["placeholders"]["TOKEN"] and variables["KEPT"] == "yes"
    assert variables["SSL_CERT_FILE"] == variables["PIP_CERT"] == f"/{BUNDLE}"
    assert (container.root / BUNDLE).read_text() == "its own roots\n" + container.shown["ca_certificate"]
    assert b"value-for" not in container.everything() and b"PRIVATE KEY" not in container.everything()

    process = world.write("process.json", json.dumps({"env": ["TOKEN=its own", "KEPT=yes"]}))
    container.runc("exec", "--process", process, "id").ok()
    assert json.loads(process.read_text())["env"] == container.spec["process"]["env"]


def test_a_container_without_a_gate_does_not_start(container: Container) -> None:
    for pod, said in (("other", "has no gate"), ("", "has no gate"), ("../sandboxes/c0ffee", "cannot be"),
                      ("\x1b[2J", "cannot be")):
        done = container.try_create(pod=pod)
        error = json.loads((container.bundle / "log.json").read_text().splitlines()[-1])
        assert (done.status, done.stdout, error["level"]) == (1, "", "error")
        assert said in error["msg"] and error["msg"].isprintable()


def test_an_images_links_lead_to_no_file_of_the_nodes(world: World, container: Container) -> None:
    private = world.write("node/private", "the node's own")
    container.link(BUNDLE, private)
    container.link("etc/ssl/cert.pem", "../" * 20 + str(private))
    container.link("run", private.parent)
    container.link("loop", "loop")
    os.mkfifo(container.root / "pipe")
    container.create(f"GIT_SSL_CAINFO=/../..{private}", "PIP_CERT=/loop", "DENO_CERT=/pipe",
                     "AWS_CA_BUNDLE=/run/private")
    assert private.read_text() == "the node's own" and list(private.parent.iterdir()) == [private]
    assert b"the node's own" not in container.everything()
    assert Path(f"{container.root}{private.parent}/namegate/ca.pem").read_text() == container.shown["ca_certificate"]


def test_a_volume_is_covered_and_never_written(world: World, container: Container) -> None:
    roots = world.write("volume/ca-certificates.crt", "the volume's roots\n")
    container.link("etc/ssl", "../usr/ssl")
    variables = container.create(volumes={"/etc/ssl/certs": roots.parent, "/usr/local": roots.parent})
    cover, = container.spec["mounts"][2:]
    assert cover["destination"] == "/usr/ssl/certs/ca-certificates.crt" and "ro" in cover["options"]
    wanted = "the volume's roots\n" + container.shown["ca_certificate"]
    assert Path(cover["source"]).read_text() == Path(f"{container.root}{variables['PIP_CERT']}").read_text() == wanted
    assert roots.read_text() == "the volume's roots\n" and list(roots.parent.iterdir()) == [roots]


def test_a_container_gets_no_copy_of_a_file_that_its_user_cannot_read(world: World, container: Container) -> None:
    world.write("volume/key", "for root only").chmod(0o640)
    world.write("volume/folder/key", "for root only").parent.chmod(0o750)
    world.write("volume/roots", "for everyone")
    container.create("PIP_CERT=/mnt/key", "DENO_CERT=/mnt/folder/key", "AWS_CA_BUNDLE=/mnt/roots", uid=1000,
                     volumes={"/mnt": world.dir / "volume"})
    assert b"for root only" not in container.everything() and b"for everyone" in container.everything()


def test_the_java_in_an_images_path_trusts_the_ca_and_what_it_did(world: World, container: Container) -> None:
    cacerts = container.put("opt/jdk/lib/security/cacerts", JKS)
    world.write("bundle/rootfs/opt/jdk/bin/java", "")
    container.link("usr/bin/java", "/opt/jdk/bin/java")
    named = container.create("PATH=/bin:/usr/bin")["JAVA_TOOL_OPTIONS"].removeprefix(NAMES_STORE)
    assert container.trusts_both(cacerts.read_bytes()) and container.trusts_both(container.read(named))


def test_a_container_has_one_budget_for_its_trust_files(container: Container) -> None:
    names = ["SSL_CERT_FILE", "PIP_CERT", "DENO_CERT", "AWS_CA_BUNDLE"]
    for name in names:
        os.truncate(container.put(name), 3 << 20)
    done = container.try_create([f"{name}=/{name}" for name in names])
    assert (done.status, done.stdout) == (1, "") and "fewer or smaller" in done.stderr
    assert container.ca not in container.everything()
    assert container.ca in container.read(container.create("PIP_CERT=/PIP_CERT")["PIP_CERT"])


@pytest.mark.parametrize("link, target, volume", [
    ("var/run", "../run", "/var/run"), ("run", "/dev/shm", "/dev/shm"), ("run/namegate/ca.pem", "/data/new", "/data"),
    ("run", "/file", "/data"), ("unused", "/", "/run/namegate/ca.pem/below")])
def test_the_cas_files_stay_in_the_layer(world: World, container: Container, link: str, target: str,
                                         volume: str) -> None:
    container.link(link, target)
    container.put("file")
    source = world.write("volume/own", "").parent
    variables = container.create(volumes={volume: source})
    assert variables["NODE_EXTRA_CA_CERTS"] == "/.namegate/ca.pem"
    assert container.read("/.namegate/ca.pem") == container.ca
    assert len(container.spec["mounts"]) == 1 and os.listdir(source) == ["own"]
    assert "leave one of them free" in container.try_create(volumes={volume: source, "/.namegate": source}).stderr


def test_root_reads_anothers_file_only_by_a_capability(world: World, container: Container) -> None:
    key = world.write("volume/key", "for its owner")
    os.chown(key, 999, 999)
    key.chmod(0o600)

    def is_copied(**how: Any) -> bool:
        variables = container.create("DENO_CERT=/mnt/key", volumes={"/mnt": key.parent}, **how)
        return b"for its owner" in container.read(variables["DENO_CERT"])

    mapped = {"uidMappings": [{"containerID": 0, "hostID": 100000, "size": 65536}]}
    assert not is_copied() and not is_copied(uid=1000, capability="CAP_DAC_OVERRIDE")
    assert not is_copied(capability="CAP_DAC_OVERRIDE", linux=mapped) and not is_copied(uid=999, linux=mapped)
    assert is_copied(capability="CAP_DAC_OVERRIDE") and is_copied(capability="CAP_DAC_READ_SEARCH")
    assert is_copied(uid=999)

    # user::rw- user:1000:--- group::r-- mask::r-- other::r--
    entries = ((1, 6, -1), (2, 0, 1000), (4, 4, -1), (16, 4, -1), (32, 4, -1))
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(key, "system.posix_acl_access", acl)
    assert not is_copied(uid=1000) and is_copied(uid=1001)


def test_the_search_of_an_image_is_bounded(world: World, container: Container) -> None:
    container.put("0", THEIRS)
    for number in range(41):
        container.link(str(number + 1), str(number))
    detour = f"/{'a' * 250}/.."
    for path, is_found in (("/40", True), ("/41", False), (detour * 16 + "/0", True), (detour * 17 + "/0", False)):
        assert (THEIRS in container.read(container.create(f"PIP_CERT={path}")["PIP_CERT"])) == is_found
    assert "mount path /41" in container.try_create(volumes={"/41": world.dir}).stderr
    assert "use fewer" in container.try_create(volumes={f"/40/../m{each}": world.dir for each in range(500)}).stderr

    container.put("jdk/bin/java")
    store = container.put("jdk/lib/security/cacerts", JKS)
    for empty, is_found in ((64, False), (63, True)):
        container.create(f"PATH={':' * empty}/jdk/bin")
        assert container.trusts_both(store.read_bytes()) == is_found

    for iterations, is_opened in (("200000", False), ("100000", True)):
        world.spawn("openssl", "pkcs12", "-export", "-nokeys", "-in", world.ca.path, "-iter", iterations, "-out", store,
                    "-passout", "pass:changeit").ok()
        container.create("JAVA_HOME=/jdk")
        assert store.read_bytes().startswith(JKS[:4]) == is_opened


@pytest.mark.parametrize("variable", ["JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"])
def test_java_is_pointed_away_from_a_store_in_a_volume(world: World, container: Container, variable: str) -> None:
    store = world.write("volume/cacerts", "")
    store.write_bytes(JKS)
    volumes = {"/etc/ssl/certs/java": store.parent}
    for options in (container.create(volumes=volumes)["JAVA_TOOL_OPTIONS"],
                    container.create(f"{variable}={NAMES_STORE}/{CACERTS}", volumes=volumes)[variable]):
        assert options.endswith(f"{NAMES_STORE}/run/namegate/java/cacerts")
    assert container.trusts_both(container.read("/run/namegate/java/cacerts"))


def test_a_file_that_the_container_could_rename_is_not_covered(world: World, container: Container) -> None:
    roots = world.write("volume/ca-certificates.crt", "the volume's roots\n")
    variables = container.create(volumes={"/etc/ssl/certs": roots.parent}, access="rw")
    assert len(container.spec["mounts"]) == 1
    assert container.read(variables["SSL_CERT_FILE"]) == roots.read_bytes() + container.ca
    roots.chmod(0o640)
    container.create(volumes={f"/{BUNDLE}": roots}, access="rw")
    assert os.stat(container.spec["mounts"][1]["source"]).st_mode & 0o777 == 0o640


def test_a_java_store_has_the_images_password_and_keeps_its_mode(container: Container) -> None:
    container.put("etc/default/cacerts", b"storepass='its own'\n")
    store = container.put(CACERTS, JKS)
    os.chown(store, 1000, 1001)
    store.chmod(0o660)
    container.create(uid=1000)
    after, status = store.read_bytes(), store.stat()
    assert container.trusts_both(after)
    assert (status.st_mode & 0o777, status.st_uid, status.st_gid) == (0o660, 1000, 1001)
    assert hashlib.sha1("its own".encode("utf-16-be") + b"Mighty Aphrodite" + after[:-20]).digest() == after[-20:]


def test_a_file_that_cannot_be_extended_is_left_alone(container: Container) -> None:
    (container.root / "etc/ssl/cert.pem").mkdir(parents=True)
    container.put("usr/local")
    container.put(BUNDLE, THEIRS).chmod(0o600)
    assert container.ca in container.read(container.create(uid=1000)["SSL_CERT_FILE"])
    assert container.read(BUNDLE) == THEIRS


@pytest.mark.parametrize("policy", [POLICY, f'allow = ["{API}"]'], ids=["terminated", "plain"])
def test_behind_a_proxy_a_container_loses_its_own(world: World, daemon: Daemon, pod: Pod, policy: str) -> None:
    world.write("policies/api.toml", policy)
    container = Container(daemon, pod)
    own = ["HTTPS_PROXY=http://old.example.test:3128", "no_proxy=old.example.test", "KEPT=yes",
           "JAVA_TOOL_OPTIONS=-Xss2m -Dhttps.proxyHost=old.example.test", "LONG=" + "-D" * 60000]
    for options, kept in ((["--upstream-proxy", f"http://{P1}:3128"], 0), ([], 3)):
        daemon.kill()
        daemon.start(*options)
        variables = container.create(*own)
        assert str(variables).count("old.example.test") == kept
        assert variables["KEPT"] == "yes" and "-Xss2m" in variables["JAVA_TOOL_OPTIONS"]
        process = world.write("process.json", json.dumps({"env": own}))
        container.runc("exec", "--process", process, "id").ok()
        assert json.loads(process.read_text())["env"] == container.spec["process"]["env"]
