"""One real Kubernetes node: systemd, containerd and kubelet, beside etcd, the API server, controllers and scheduler."""

import hashlib
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from guest import UNPACKED, Image
from world import HOST, REPOSITORY, UPSTREAM, Process, World, eventually

MANIFESTS = REPOSITORY / "packaging/kubernetes"
CLUSTER_DNS = "198.19.128.10"
SLOW = 300  # seconds
# To try another containerd, unpack its Debian package and name the folder.
CONTAINERD = Path(os.environ.get("NAMEGATE_CONTAINERD") or UNPACKED / "containers") / "usr/bin"
CONFIGURATION = "/etc/containerd/config.toml"

STOCK = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/probe:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/var/lib/plugins"
"""
# The node's cgroup may have no controllers, and containerd 2 has lost disable_cgroup. This does that setting's job.
_RUNC_WITHOUT_LIMITS = """#!/bin/sh
for word; do
  if [ "${last:-}" = --bundle ]; then
    jq '.linux.resources |= {devices}' "$word/config.json" >"$word/unlimited"
    mv "$word/unlimited" "$word/config.json"
  fi
  last=$word
done
exec /usr/sbin/runc "$@"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "cgroupsPerQOS": False, "enforceNodeAllocatable": [], "oomScoreAdj": 0, "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False, "protectKernelDefaults": True, "failSwapOn": False,
    "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
    "syncFrequency": "3s",  # how soon a Secret's change reaches a pod
    "clusterDNS": [CLUSTER_DNS], "clusterDomain": "cluster.local",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}
_KUBECONFIG = {
    "apiVersion": "v1", "kind": "Config", "current-context": "test",
    "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}}],
    "users": [{"name": "test", "user": {"token": "test"}}],
    "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
}


class Node:
    """A machine whose systemd runs containerd. `service` is more lines for that unit."""

    def __init__(self, world: World, configuration: str | None = STOCK, service: str = "") -> None:
        assert (UNPACKED / "kubernetes").exists(), "run scripts/test-runtimes, which installs Kubernetes"
        self._world = world
        self.path = f"{CONTAINERD}:{world.env['PATH']}:{UNPACKED}/kubernetes/bin"
        if " 1." not in world.spawn(CONTAINERD / "containerd", "--version").ok():
            world.write("bin/runc", _RUNC_WITHOUT_LIMITS).chmod(0o755)
            self.path = f"{world.dir}/bin:{self.path}"
        if configuration is not None:
            world.write(CONFIGURATION[1:], configuration)
        world.write("etc/hostname", "node\n")
        world.write("etc/hosts", "127.0.0.1 localhost node\n")
        world.write("etc/resolv.conf", f"nameserver {UPSTREAM}\n")
        world.write("etc/ssl/certs/ca-certificates.crt", world.ca.path.read_text())
        # The node is not ready without a network for ordinary pods.
        world.write("etc/cni/net.d/10.conf", json.dumps({"cniVersion": "0.3.1", "name": "usual", "type": "loopback"}))
        (world.dir / "work").mkdir()
        shutil.copy(UNPACKED / "containers/usr/lib/cni/loopback", world.dir)
        self.add_unit("containerd", f"{CONTAINERD}/containerd", f"Type=notify\nKillMode=process\n{service}")
        env = {"PATH": self.path, "NAMEGATE_SEALED": os.environ["NAMEGATE_SEALED"]}
        node = world.spawn(Path(__file__).with_name("node"), self._temporary_cgroup(), env=env)
        log = world.dir / "containerd.log"
        eventually(lambda: node.status is not None or (log.exists() and "successfully booted" in log.read_text()), SLOW)
        assert node.status is None, node
        self._init = subprocess.check_output(["pgrep", "-P", str(node.pid)], text=True).strip()
        self.run("systemctl", "start", "containerd").ok()

    def add_unit(self, name: str, command: str, more: str = "") -> None:
        self._world.write(f"units/{name}.service", f"""
            [Unit]
            DefaultDependencies=no
            [Service]
            ExecStart={command}
            Environment=PATH={self.path}
            WorkingDirectory={self._world.dir}
            StandardOutput=append:{self._world.dir}/{name}.log
            Delegate=yes
            {more}""")

    def run(self, *command: str | Path) -> Process:
        entering = ["nsenter", "--target", self._init, "--mount", "--pid"]
        return self._world.spawn(*entering, *command, env={"PATH": self.path}).wait(SLOW)

    def containerd_pid(self) -> str:
        return self.run("systemctl", "show", "--value", "--property=MainPID", "containerd").ok()

    def _temporary_cgroup(self) -> Path:
        top = subprocess.check_output(["findmnt", "-nft", "cgroup2", "-o", "TARGET"], text=True).strip()
        own = Path("/proc/self/cgroup").read_text().split("0::")[1].strip()
        cgroup = Path(tempfile.mkdtemp(prefix="namegate-test-", dir=top + own))

        def remove() -> None:
            eventually(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), SLOW)
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)

        self._world.cleanup.callback(remove)
        return cgroup


class Cluster:
    """Its one node takes pods after join()."""

    def __init__(self, world: World, images: dict[str, Image], configuration: str = STOCK) -> None:
        self._world, self.node = world, Node(world, configuration)
        self._env = {"PATH": self.node.path, "KUBECONFIG": str(world.write("kubeconfig", json.dumps(_KUBECONFIG)))}
        self._start_api_server()
        for part, *options in (("controller-manager", "--controllers=daemonset,garbagecollector,nodelifecycle"),
                               ("scheduler",)):
            world.spawn(f"kube-{part}", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", *options,
                        env=self._env)
        for number, (tag, image) in enumerate(images.items()):
            root = image.copy_to(world.dir / f"image-{number}")
            _save(root, tag)
            self.node.run("ctr", "--namespace=k8s.io", "images", "import", root.with_suffix(".tar")).ok()

    def join(self) -> None:
        self._world.write("kubelet.json", json.dumps(_KUBELET))
        self.node.add_unit("kubelet", f"{UNPACKED}/kubernetes/bin/kubelet --config kubelet.json --node-ip {HOST} "
                           "--kubeconfig kubeconfig")
        self.node.run("systemctl", "start", "kubelet").ok()

    def try_kubectl(self, *arguments: str | Path, manifest: object = None) -> Process:
        return self._world.spawn("kubectl", *arguments, env=self._env, input=json.dumps(manifest)).wait(2 * SLOW)

    def kubectl(self, *arguments: str | Path, manifest: object = None) -> str:
        return self.try_kubectl(*arguments, manifest=manifest).ok()

    def read(self, *arguments: str | Path) -> Any:
        return json.loads(self.kubectl(*arguments, "--output=json"))

    def await_pod(self, namespace: str, name: str, condition: str) -> None:
        waited = self.try_kubectl("wait", "-n", namespace, f"pod/{name}", f"--for={condition}", f"--timeout={SLOW}s")
        assert waited.status == 0, self.account_of(namespace, name)

    def account_of(self, namespace: str, name: str) -> str:
        return (self.kubectl("describe", "-n", namespace, f"pod/{name}") +
                self.try_kubectl("logs", "-n", namespace, name, "--all-containers").stdout +
                (self._world.dir / "kubelet.log").read_text()[-3000:])

    def _start_api_server(self) -> None:
        world, key = self._world, self._world.ca.issue("kubernetes.example.test")
        world.spawn("etcd", "--unsafe-no-fsync", "--log-level=error", env=self._env)
        server = world.spawn(
            "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1", "--cert-dir=.",
            f"--advertise-address={HOST}", "--service-cluster-ip-range=198.19.128.0/24", "--allow-privileged",
            f"--token-auth-file={world.write('tokens', 'test,test,0,system:masters')}",
            f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}",
            "--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount",
            "--kubelet-preferred-address-types=InternalIP", env=self._env)
        ready = ["curl", "-ksf", "--retry", str(SLOW), "--retry-delay", "1", "--retry-all-errors",
                 "--oauth2-bearer", "test", "https://127.0.0.1:6443/readyz"]
        waiting = world.spawn(*ready)
        eventually(lambda: waiting.status is not None or server.status is not None, SLOW)
        assert waiting.status == 0, server.stderr[-3000:]


def _save(root: Path, tag: str) -> None:
    """Writes ROOT.tar as `docker save` would. Left to itself the image sleeps, so it can hold a pod's namespaces."""
    layer, config, manifest = (root.with_suffix(suffix) for suffix in (".layer", ".config", ".manifest"))
    with tarfile.open(layer, "w") as archive:
        archive.add(root, ".")
    config.write_text(json.dumps({
        "architecture": "amd64", "os": "linux", "config": {"Cmd": ["sleep", "3600"], "Env": ["PATH=/usr/bin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer.read_bytes()).hexdigest()]},
    }))
    manifest.write_text(json.dumps([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]))
    with tarfile.open(root.with_suffix(".tar"), "w") as archive:
        for file, name in ((layer, "layer.tar"), (config, "config.json"), (manifest, "manifest.json")):
            archive.add(file, name)
