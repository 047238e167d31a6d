"""One real Kubernetes node: etcd, the API server, containerd and kubelet. No scheduler or controller runs."""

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

_CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/probe:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "cgroupsPerQOS": False, "enforceNodeAllocatable": [], "oomScoreAdj": 0, "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False, "protectKernelDefaults": True, "failSwapOn": False,
    "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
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


class Cluster:
    def __init__(self, world: World, images: dict[str, Image]) -> None:
        assert (UNPACKED / "kubernetes").exists(), "run scripts/test-runtimes, which installs Kubernetes"
        self._world = world
        path = f"{world.env['PATH']}:{UNPACKED}/containers/usr/bin:{UNPACKED}/kubernetes/bin"
        self._env = {"PATH": path, "KUBECONFIG": str(world.write("kubeconfig", json.dumps(_KUBECONFIG)))}
        self._start_api_server()
        for number, (tag, image) in enumerate(images.items()):
            _save(image.copy_to(world.dir / f"image-{number}"), tag)
        self._start_node()

    def try_kubectl(self, *arguments: str | Path, manifest: object = None) -> Process:
        return self._world.spawn("kubectl", *arguments, env=self._env, input=json.dumps(manifest)).wait(2 * SLOW)

    def kubectl(self, *arguments: str | Path, manifest: object = None) -> str:
        return self.try_kubectl(*arguments, manifest=manifest).ok()

    def read(self, *arguments: str | Path) -> Any:
        return json.loads(self.kubectl(*arguments, "--output=json"))

    def await_pod(self, namespace: str, name: str, condition: str) -> None:
        waited = self.try_kubectl("wait", "-n", namespace, f"pod/{name}", f"--for={condition}", f"--timeout={SLOW}s")
        assert waited.status == 0, (self.kubectl("describe", "-n", namespace, f"pod/{name}") +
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

    def _start_node(self) -> None:
        world = self._world
        runtime = (MANIFESTS / "containerd.toml").read_text().replace("SystemdCgroup = true", "SystemdCgroup = false")
        world.write("containerd.toml", _CONTAINERD + runtime)  # this node has no systemd
        world.write("kubelet.json", json.dumps(_KUBELET))
        world.write("etc/hosts", "127.0.0.1 localhost node\n")
        world.write("etc/resolv.conf", f"nameserver {UPSTREAM}\n")
        # The node is not ready without a network for ordinary pods.
        world.write("etc/cni/net.d/10.conf", json.dumps({"cniVersion": "0.3.1", "name": "usual", "type": "loopback"}))
        (world.dir / "work").mkdir()
        shutil.copy(UNPACKED / "containers/usr/lib/cni/loopback", world.dir)
        env = {**self._env, "NODE_IP": HOST, "NAMEGATE_SEALED": os.environ["NAMEGATE_SEALED"]}
        node = world.spawn(Path(__file__).with_name("node"), self._temporary_cgroup(), env=env)
        log = world.dir / "kubelet.log"
        eventually(lambda: node.status is not None or (log.exists() and "registered node" in log.read_text()), SLOW)
        assert node.status is None, [node, *(each.read_text()[-3000:] for each in world.dir.glob("*.log"))]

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
