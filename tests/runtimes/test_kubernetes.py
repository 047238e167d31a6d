"""The shipped manifests, on a real node. Each test is a long story, since a cluster is slow to start."""

import base64
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import yaml  # type: ignore[import]

from cluster import MANIFESTS, SLOW, STOCK, Cluster
from guest import Image
from proof import (API, EXPECTED, NO_SUCH_NAME, OTHER, POLICY, PROBE, assert_gated, fetches, outcomes, probe_image,
                   serve_everything)
from world import P2, P3, World, eventually
from world.authority import Authority
from world.hosting import Hosting
from world.registries import NpmRegistry, PipRegistry
from world.squid import USER, Squid

FETCH = f"https://{API}/"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
VALUE, NEXT_VALUE = "ghp_first0123456789abcdefghijklmnopqrs", "ghp_second123456789abcdefghijklmnopqrs"
WITH_SECRET = f'{POLICY}\n[secret.TOKEN]\nhosts = ["{API}"]\n'
EXAMPLE = yaml.safe_load((MANIFESTS / "pod.yaml").read_text())
RESTRICTED = {"runAsUser": 1000, "runAsGroup": 1000, "readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False,
              "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}


def machine_settings() -> dict[Path, str]:
    patterns = ("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic*", "kernel/keys/root_*", "kernel/hostname")
    return {file: file.read_text() for pattern in patterns for file in Path("/proc/sys").glob(pattern)}


@pytest.fixture(autouse=True)
def the_machine_is_as_it_was() -> Iterator[None]:
    before = machine_settings()
    yield
    assert machine_settings() == before


def container(script: str, name: str = "job", **fields: object) -> dict[str, object]:
    return {"name": name, "image": "localhost/probe:1", "command": ["sh", "-c", script], **fields}


class Installation:
    """A cluster to which a manifest has been applied. Its daemon runs between start_daemon() and stop_daemon()."""

    def __init__(self, world: World, policies: dict[str, str], images: dict[str, Image] = {},
                 manifest: Path = MANIFESTS / "namegate.yaml", containerd: str = STOCK) -> None:
        own = Image().add_programs("namegate")
        own.files |= {f"/usr/bin/{name}": MANIFESTS / name for name in ("install-cni", "configure-containerd")}
        own.files[BUNDLE] = world.ca.path
        images = {"localhost/probe:1": probe_image(world), "localhost/namegate:0.1.0": own, **images}
        self.world, self.cluster = world, Cluster(world, images, containerd)
        self.kubectl, self.node = self.cluster.kubectl, self.cluster.node
        self.kubectl("apply", "-f", manifest)
        self.kubectl("create", "configmap", "-n", "namegate", "policies",
                     *(f"--from-literal={name}.toml={text}" for name, text in policies.items()))
        self.kubectl("create", "namespace", "jobs")
        self.kubectl("label", "namespace", "jobs", "namegate/enforce=true",
                     "pod-security.kubernetes.io/enforce=baseline")
        self.stop_daemon()
        self.cluster.join()

    def _patch_daemon(self, **spec: object) -> None:
        self.kubectl("patch", "-n", "namegate", "daemonset/namegate", "-p",
                     json.dumps({"spec": {"template": {"spec": spec}}}))

    def start_daemon(self, *options: str) -> None:
        daemon = {"name": "daemon", "args": [*self.world.host_options, *options]}
        self._patch_daemon(nodeSelector=None, containers=[daemon])
        waited = self.cluster.try_kubectl("rollout", "status", "-n", "namegate", "daemonset/namegate", "--timeout=120s")
        name = eventually(lambda: self.cluster.read("get", "-n", "namegate", "pods")["items"], SLOW)[0]["metadata"]
        assert waited.status == 0, self.cluster.account_of("namegate", name["name"])
        self.cluster.await_pod("namegate", name["name"], "condition=Ready")

    def stop_daemon(self) -> None:
        self._patch_daemon(nodeSelector={"no": "node"})
        eventually(lambda: not self.cluster.read("get", "-n", "namegate", "pods")["items"], SLOW)

    def daemon_log(self) -> str:
        return self.kubectl("logs", "-n", "namegate", "daemonset/namegate", "--all-containers")

    def set_secrets(self, values: dict[str, str], name: str = "secrets") -> None:
        self.kubectl("apply", "--server-side", "-f-", manifest={
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "namegate"},
            "data": {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}})

    def pod(self, name: str, policy: str | None, script: str = "sleep 3600", namespace: str = "jobs",
            **spec: object) -> dict[str, object]:
        metadata = {"name": name, "namespace": namespace, "annotations": {"namegate/policy": policy} if policy else {}}
        spec = {"containers": [container(script)], "terminationGracePeriodSeconds": 0, **spec}
        return {**EXAMPLE, "metadata": metadata, "spec": EXAMPLE["spec"] | spec}

    def create(self, *arguments: Any, **spec: Any) -> None:
        self.kubectl("create", "-f-", manifest=self.pod(*arguments, **spec))

    def output_of(self, name: str, *options: str, namespace: str = "jobs") -> str:
        def phase() -> str:
            return str(self.cluster.read("get", "-n", namespace, f"pod/{name}")["status"]["phase"])

        eventually(lambda: phase() in ("Succeeded", "Failed"), SLOW)
        assert phase() == "Succeeded", self.cluster.account_of(namespace, name)
        return self.kubectl("logs", "-n", namespace, name, *options)

    def await_event(self, name: str, words: str, namespace: str = "jobs") -> None:
        eventually(lambda: words in self.kubectl("describe", "-n", namespace, f"pod/{name}"), SLOW)

    def exec(self, name: str, script: str) -> str:
        self.cluster.await_pod("jobs", name, "condition=Ready")
        return self.kubectl("exec", "-n", "jobs", name, "--", "sh", "-c", script)

    def attached(self) -> list[Any]:
        return list(json.loads(self.world.namegate("list", "--json").ok())["sandboxes"])


def test_one_manifest_gates_pods(world: World) -> None:
    serve_everything(world)
    site = Installation(world, {"api": POLICY})
    ordinary: dict[str, Any] = {"namespace": "default", "runtimeClassName": None, "hostNetwork": True}
    site.create("bystander", None, **ordinary)
    site.cluster.await_pod("default", "bystander", "condition=Ready")
    first_containerd = site.node.containerd_pid()

    # A pod that comes before the installer waits for it, and does not take the node's usual network.
    site.create("gated", "api", PROBE)
    site.await_event("gated", 'no runtime for "namegate"')
    site.start_daemon()
    site.create("cluster-dns", "api", PROBE, dnsPolicy="ClusterFirst", dnsConfig=None)
    site.create("missing", None, fetches(FETCH))
    site.create("unknown", "nonesuch", fetches(FETCH))
    site.create("lasting", "api")
    assert_gated(world, site.output_of("gated"))
    assert outcomes(site.output_of("cluster-dns")) == EXPECTED
    assert outcomes(site.output_of("missing")) == outcomes(site.output_of("unknown")) == {FETCH: NO_SUCH_NAME}
    assert f'"name":"{OTHER}"' in site.daemon_log()
    assert "namegate" not in site.exec("lasting", f"env; ls /run; cat {BUNDLE}")  # nothing is terminated

    # Other pods, old and new, do not notice that containerd was restarted.
    containerd = site.node.containerd_pid()
    assert containerd != first_containerd
    site.create("newcomer", None, "echo hello", **ordinary)
    assert site.output_of("newcomer", namespace="default") == "hello\n"
    assert site.kubectl("exec", "bystander", "--", "echo", "hello") == "hello\n"

    ways_round: list[dict[str, Any]] = [{"runtimeClassName": None}, {"hostNetwork": True}]
    site.kubectl("label", "namespace", "jobs", "pod-security.kubernetes.io/enforce-")
    for spec in ways_round:
        refused = site.cluster.try_kubectl("create", "-f-", manifest=site.pod("ungated", "api", "true", **spec))
        assert refused.status != 0 and "pods here must be gated" in refused.stderr
    site.create("no-gate", "api", "true", namespace="default", hostNetwork=True)
    site.await_event("no-gate", "has no gate", "default")

    # A pod has no way out while the daemon's pod is being replaced, and has it back afterwards.
    eventually(lambda: len(site.attached()) == 1, SLOW)
    assert outcomes(site.exec("lasting", fetches(FETCH))) == {FETCH: f"hello from {API}"}
    site.stop_daemon()
    assert site.exec("lasting", f"curl -sm 3 {FETCH} || echo failed") == "failed\n"
    site.kubectl("delete", "-n", "namegate", "configmap/policies")
    site.start_daemon()
    assert outcomes(site.exec("lasting", fetches(FETCH))) == {FETCH: f"hello from {API}"}
    assert site.node.containerd_pid() == containerd

    # But a policy that was withdrawn meanwhile is gone for new pods.
    site.create("late", "api", fetches(FETCH))
    assert outcomes(site.output_of("late")) == {FETCH: NO_SUCH_NAME}

    site.kubectl("delete", "-n", "jobs", "pod/lasting")
    eventually(lambda: not site.attached(), SLOW)


def serve_echo(world: World) -> None:
    world.site(API, config="location / { return 200 '$http_authorization\\n'; }")


USE = f'echo "$TOKEN"; curl -sS -H "Authorization: Bearer $TOKEN" {FETCH}'


def value_sent(world: World, output: str) -> str:
    """Of the last request. The pod has shown its variable and the host's echo, and has seen a placeholder in both."""
    placeholder = output.split("\n")[0]
    assert output == f"{placeholder}\nBearer {placeholder}\n" and re.fullmatch(r"ghp_\w{34}", placeholder), output
    assert placeholder not in (VALUE, NEXT_VALUE)
    return world.web.requests(1)[-1]["authorization"].removeprefix("Bearer ")


def test_a_pod_uses_a_secret_that_it_cannot_read(world: World) -> None:
    serve_echo(world)
    site = Installation(world, {"api": WITH_SECRET, "other": WITH_SECRET})
    site.start_daemon()

    # Without a value the pod waits. It is not given another namespace's, or another policy's.
    volume = {"volumeMounts": [{"name": "shared", "mountPath": "/run", "readOnly": True}]}
    site.create("many", "api", volumes=[{"name": "shared", "emptyDir": {}}], initContainers=[container(USE, "first")],
                containers=[container(USE, "strict", securityContext=RESTRICTED, **volume),
                            container(USE, "own", env=[{"name": "TOKEN", "value": "its own"}])])
    site.await_event("many", "add jobs.api.TOKEN to")
    site.set_secrets({"jobs.api.TOKEN": VALUE + "\n"})
    outputs = {site.output_of("many", "-c", name) for name in ("first", "strict", "own")}
    assert [value_sent(world, output) for output in outputs] == [VALUE]
    assert {request["authorization"] for request in world.web.requests(3)} == {f"Bearer {VALUE}"}
    site.create("stranger", "api", USE, namespace="default")
    site.create("other-policy", "other", USE)
    site.await_event("stranger", "add default.api.TOKEN to", "default")
    site.await_event("other-policy", "add jobs.other.TOKEN to")
    site.kubectl("delete", "pod/stranger")
    site.kubectl("delete", "-n", "jobs", "pod/other-policy")

    site.create("lasting", "api")
    first = site.exec("lasting", USE)
    assert value_sent(world, first) == VALUE and first not in outputs
    search = "grep -rlE 'ghp_(firs[t]|secon[d])' "
    assert site.exec("lasting", search + "/etc /run /usr /tmp /proc/[0-9]*/environ || :") == ""

    # A new value reaches it, behind the same placeholder.
    site.set_secrets({"jobs.api.TOKEN": NEXT_VALUE})
    eventually(lambda: value_sent(world, site.exec("lasting", USE)) == NEXT_VALUE, SLOW)
    assert site.exec("lasting", USE) == first

    # While the daemon is away, containers still start with what they need.
    site.stop_daemon()
    site.kubectl("debug", "-n", "jobs", "lasting", "-c", "late", "--image=localhost/probe:1", "--profile=baseline",
                 "--", "sh", "-c", f"for _ in $(seq 300); do curl -sm 2 {FETCH} && break; sleep 1; done >/tmp/0; {USE}")
    site.cluster.await_pod("jobs", "lasting", "jsonpath={.status.ephemeralContainerStatuses[0].state.running}")
    site.start_daemon()
    assert site.kubectl("logs", "-n", "jobs", "lasting", "-c", "late", "--follow") == first
    assert value_sent(world, first) == NEXT_VALUE

    # The value is in the daemon's own volume, in memory, and in no other file of the node's.
    places = f"/var/lib /var/log /run /opt /etc/namegate /etc/containerd {world.dir}/*.log"
    found = site.node.run("sh", "-c", f"{search} -D skip --exclude-dir=rootfs {places}").stdout.split()
    assert len(found) == 1 and "projected/secrets/" in found[0], found
    assert site.node.run("findmnt", "-no", "TARGET", "-T", found[0]).ok().endswith("projected/secrets\n")
    told = site.daemon_log() + site.kubectl("describe", "pods", "-A") + site.kubectl("get", "pods,events", "-Aojson")
    assert '"secret":"TOKEN"' in told and "ghp_" not in told

    # A value that is withdrawn is no longer sent.
    site.kubectl("delete", "-n", "namegate", "secret/secrets")
    eventually(lambda: "the secret TOKEN has no value" in site.daemon_log(), SLOW)
    assert "no_secret" in site.exec("lasting", USE) + site.daemon_log()

    # Nothing stays on the node.
    def traces() -> str:
        return site.node.run("sh", "-c", f"grep -rl -D skip --exclude-dir=log {first.split()[0]} /run /var/lib /etc; "
                             "find /run/containerd /run/namegate/state/sandboxes /var/lib/containerd "
                             "-path '*/run/namegate/ca*' -o -name 'namegate.*' -o -name state.json -path '*.eth0/*'"
                             ).stdout

    assert traces()
    site.kubectl("delete", "-n", "jobs", "pods", "--all")
    eventually(lambda: not traces() and not site.attached(), SLOW)


def installers_image(world: World) -> Image:
    """pip and npm, and no shell."""
    library, = Path("/usr/lib").glob("python3.*")
    npm = Path(shutil.which("npm") or "npm").resolve()
    image = Image().add_programs("python3").add(Path("/usr/lib/python3/dist-packages/pip"), npm.parents[1])
    image.add(*(path for path in library.iterdir() if not path.name.startswith(("config-", "test", "lib2to3"))))
    image.add(node := Path(shutil.which("node") or "node").resolve())
    if npm.is_relative_to("/usr/share"):  # Debian's has its libraries apart
        image.add(Path("/usr/share/nodejs"))
    image.files |= {BUNDLE: world.ca.path, "/usr/bin/node": image.files.pop(str(node)), "/bin/.keep": "",
                    "/usr/bin/npm": f"#!/usr/bin/node\nrequire('{npm}')\n"}
    del image.files["/bin/busybox"]
    return image


@pytest.mark.parametrize("proxied", [False, True], ids=["direct", "proxied"])
def test_pods_install_through_presets(world: World, proxied: bool) -> None:
    pypi = PipRegistry(world, "pypi.org", "files.pythonhosted.org", P2)
    pypi.add("greeting")
    npm = NpmRegistry(world, hosting=Hosting(token=VALUE))
    npm.add("greeting")
    # The operator's own configuration names npm's host, and `init` writes it into the policy.
    world.write(".npmrc", f"registry={npm.url}/\n")
    world.write("project/package.json", "{}")
    world.namegate("init", cwd=world.dir / "project").ok()
    node_policy = (world.dir / "project/namegate.toml").read_text() + f'[secret.NPM_TOKEN]\nhosts = ["{npm.name}"]\n'

    policies = {"python": 'presets = ["pypi"]', "node": node_policy, "hostless": 'presets = ["npm"]'}
    site = Installation(world, policies, {"localhost/installers:1": installers_image(world)})
    site.set_secrets({"_.node.NPM_TOKEN": VALUE})
    site.kubectl("create", "configmap", "-n", "jobs", "npm",
                 f"--from-literal=npmrc=registry={npm.url}/\n//{npm.name}/:_authToken=${{NPM_TOKEN}}")
    squid = Squid(world) if proxied else None
    if squid:
        site.set_secrets({"url": squid.url()}, "upstream-proxy")
    site.start_daemon(*["--upstream-proxy", "env:UPSTREAM_PROXY"] * proxied)
    own_proxy = [{"name": "HTTPS_PROXY", "value": "http://old.example.test:3128"}] * proxied

    def install(name: str, policy: str, *command: str) -> None:
        job = container("", image="localhost/installers:1", command=command, securityContext=RESTRICTED,
                        workingDir="/tmp", env=[{"name": "HOME", "value": "/tmp"}, *own_proxy],
                        volumeMounts=[{"name": "tmp", "mountPath": "/tmp"}, {"name": "npm", "mountPath": "/opt/npm"}])
        site.create(name, policy, containers=[job],
                    volumes=[{"name": "tmp", "emptyDir": {}}, {"name": "npm", "configMap": {"name": "npm"}}])

    install("pip", "python", "python3", "-m", "pip", "install", "--target=site", "greeting")
    install("npm", "node", "npm", "install", "--userconfig=/opt/npm/npmrc", "--no-audit", "greeting")
    site.create("upload", "python", "curl -so /dev/null -w '%{http_code}' -d x https://pypi.org/legacy/")
    site.create("hostless", "hostless")
    assert "Successfully installed greeting-1.0" in site.output_of("pip")
    assert "added 1 package" in site.output_of("npm") and npm.downloaded == {"pkg:npm/greeting@1.0.0"}
    assert site.output_of("upload") == "403"
    site.await_event("hostless", "namegate init")
    if squid:
        assert f"{npm.name}:443" in {each.target for each in squid.requests(3) if each.user == USER}
        assert "s3cr" not in site.daemon_log() + site.kubectl("describe", "pods", "-A")


def test_a_pod_goes_on_trusting_what_it_did_and_can_rebuild_its_store(world: World) -> None:
    serve_echo(world)
    private = Authority()
    world.site(OTHER, P2, certificate=private.issue(OTHER))
    world.site(PLAIN := "plain.example.test", P3)
    debian = probe_image(world).add_programs("update-ca-certificates", "openssl")
    debian.files |= {"/etc/ca-certificates.conf": "", "/usr/local/share/ca-certificates/world.crt": world.ca.path,
                     "/etc/ca-certificates/update.d/.keep": ""}
    bare = probe_image(world)
    del bare.files[BUNDLE]
    site = Installation(world, {"api": WITH_SECRET.replace("allow = [", f'allow = ["{OTHER}", "{PLAIN}", ')},
                        {"localhost/debian:1": debian, "localhost/bare:1": bare})
    site.set_secrets({"jobs.api.TOKEN": VALUE})
    site.kubectl("create", "configmap", "-n", "jobs", "roots", f"--from-file=ca-certificates.crt={private.path}")
    site.start_daemon()

    both, plain = f"curl -sSo /dev/null https://{OTHER}/ && {{ {USE}; }}", "unset CURL_CA_BUNDLE SSL_CERT_FILE; "
    containers = [
        container(both, "variable", env=[{"name": "CURL_CA_BUNDLE", "value": "/opt/roots/ca-certificates.crt"}],
                  volumeMounts=[{"name": "roots", "mountPath": "/opt/roots"}]),
        container(plain + both, "volume", volumeMounts=[{"name": "roots", "mountPath": "/etc/ssl/certs"}]),
        container(plain + both, "file",
                  volumeMounts=[{"name": "roots", "mountPath": BUNDLE, "subPath": "ca-certificates.crt"}]),
        container(f"update-ca-certificates --fresh >/tmp/said 2>&1 && {{ {plain}{USE}; }} || cat /tmp/said", "rebuilt",
                  image="localhost/debian:1"),
        container(both.replace(OTHER, PLAIN), "bare", image="localhost/bare:1"),
    ]
    site.create("pod", "api", containers=containers, volumes=[{"name": "roots", "configMap": {"name": "roots"}}])
    outputs = {site.output_of("pod", "-c", str(each["name"])) for each in containers}
    assert len(outputs) == 1 and outputs.pop().startswith("ghp_")
    assert [each["authorization"] for each in world.web.requests(9) if each["site"] == API] == [f"Bearer {VALUE}"] * 5


def test_the_first_releases_manifest_and_handler_work_and_can_be_upgraded(world: World) -> None:
    serve_echo(world)
    handlers = "".join(f'[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]\n'
                       'runtime_type = "io.containerd.runc.v2"\n' for name in ("runc", "namegate"))
    handlers += 'cni_conf_dir = "/etc/namegate/net.d"\noptions.SystemdCgroup = false\n'
    site = Installation(world, {"plain": POLICY, "api": WITH_SECRET},
                        manifest=Path(__file__).with_name("first_release") / "namegate.yaml",
                        containerd=STOCK.replace("/var/lib/plugins", "/opt/cni/bin") + handlers)
    site.start_daemon()
    site.create("old", "plain")
    site.create("new", "api", USE)
    ask = f"curl -sS -H 'Authorization: hello' {FETCH}"
    assert site.exec("old", ask) == "hello\n"
    site.await_event("new", "--secrets-dir")

    site.set_secrets({"jobs.api.TOKEN": VALUE})
    site.stop_daemon()
    site.kubectl("apply", "-f", MANIFESTS / "namegate.yaml")
    site.start_daemon()
    assert value_sent(world, site.output_of("new")) == VALUE
    assert site.exec("old", ask) == "hello\n"

    # A rollback replaces the plugin's files, and not the wrapper's. Ending a container needs neither.
    site.create("lasting", "api")
    before = site.exec("lasting", "echo $TOKEN")
    site.node.run("sh", "-c", "cd /opt/cni/bin/namegate.d && rm namegate *.so*").ok()
    assert site.exec("lasting", "echo $TOKEN") == before != "\n"
    site.node.run("rm", "-r", "/opt/cni/bin/namegate.d/wrapper").ok()
    site.node.run("/opt/cni/bin/namegate.d/namegate-runc", "--root", "/run/containerd/runc/k8s.io", "list").ok()
