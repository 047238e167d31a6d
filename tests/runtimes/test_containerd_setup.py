"""configure-containerd, on nodes with a real systemd and containerd."""

import re
import time

import pytest

from cluster import CONFIGURATION, CONTAINERD, MANIFESTS, STOCK, Node
from world import Process, World

RUNTIMES = '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes'
WITH_RUNC = f'{STOCK}{RUNTIMES}.runc]\nruntime_type = "io.containerd.runc.v2"\n'
WRAPPER = "/opt/cni/bin/namegate.d/namegate-runc"


def configure(node: Node) -> Process:
    node.run("mkdir", "-p", "/opt/cni/bin/namegate.d").ok()
    return node.run(MANIFESTS / "configure-containerd", "/opt/cni/bin")


def runtimes(node: Node) -> dict[str, str]:
    """The settings of each, as containerd reads them."""
    dump = node.run("containerd", "config", "dump").ok().replace("'", '"')
    found: dict[str, str] = {}
    for name, settings in re.findall(r"\.runtimes\.(\w+)(?:\.options)?\]\n((?: *\w+ = .*\n)*)", dump):
        found[name] = found.get(name, "") + settings
    return found


def assert_untouched(node: Node, configuration: str, cause: str, restarted: bool = False,
                     fix: str = "by hand") -> None:
    pid = node.containerd_pid()
    done = configure(node)
    assert done.status == 1 and cause in done.stderr and fix in done.stderr, done
    assert node.run("cat", CONFIGURATION).ok() == configuration
    assert "namegate" not in node.run("ls", "/etc/containerd").ok()
    assert (node.containerd_pid() != pid) == restarted and node.run("ctr", "version").status == 0


@pytest.mark.parametrize("configuration", [None, STOCK, "default"], ids=["no file", "no runtime", "default"])
def test_the_handler_is_added_once_and_the_default_runtime_stays(world: World, configuration: str | None) -> None:
    if configuration == "default":
        configuration = world.spawn(CONTAINERD / "containerd", "config", "default").ok()
    node = Node(world, configuration)
    # Debian's default bin_dir is /usr/lib/cni, and the node's /usr/lib would be this machine's.
    node.run("sh", "-c", "mkdir /opt/upper /opt/work && mount -t overlay none /usr/lib "
             "-o lowerdir=/usr/lib,upperdir=/opt/upper,workdir=/opt/work && rm -rf /usr/lib/cni").ok()
    pid = node.containerd_pid()
    configure(node).ok()
    after, restarted = runtimes(node), node.containerd_pid()
    assert restarted != pid and 'runtime_type = "io.containerd.runc.v2"' in after["runc"]
    assert WRAPPER in after["namegate"] and 'cni_conf_dir = "/etc/namegate/net.d"' in after["namegate"]
    assert configure(node).ok() == "" and node.containerd_pid() == restarted


def test_the_handler_takes_after_the_default_runtime_and_the_file_stays_private(world: World) -> None:
    node = Node(world, f'{WITH_RUNC}options.SystemdCgroup = true\noptions.BinaryName = "/usr/bin/crun"\n')
    node.run("chmod", "600", CONFIGURATION).ok()
    configure(node).ok()
    assert "SystemdCgroup = true" in runtimes(node)["namegate"]
    assert node.run("readlink", "/opt/cni/bin/namegate.d/runc").ok() == "/usr/bin/crun\n"
    assert node.run("stat", "-c%a", CONFIGURATION).ok() == "600\n"


def test_the_operators_own_handler_is_left_alone(world: World) -> None:
    configuration = f'{WITH_RUNC}{RUNTIMES}.namegate]\nruntime_type = "io.containerd.runsc.v1"\n'
    node = Node(world, configuration)
    done = configure(node)
    assert done.status == 0 and "get no CA" in done.stderr and node.run("cat", CONFIGURATION).ok() == configuration


def test_the_shipped_handler_needs_no_change(world: World) -> None:
    node = Node(world, WITH_RUNC + (MANIFESTS / "containerd.toml").read_text().split("# version = 3")[0])
    done = configure(node)
    assert done.ok() + done.stderr == "" and WRAPPER in runtimes(node)["namegate"]


def test_a_containerd_that_does_not_come_back_gets_its_old_file(world: World) -> None:
    node = Node(world, service=f"ExecStartPre=/bin/sh -c '! grep -q namegate {CONFIGURATION}'")
    assert_untouched(node, STOCK, "did not start", restarted=True)


def test_so_does_one_whose_part_for_kubernetes_does_not(world: World) -> None:
    node = Node(world)
    node.run("touch", "/etc/namegate").ok()  # so that it cannot make the handler's folder
    assert_untouched(node, STOCK, "did not start", restarted=True)


def test_no_restart_may_end_pods(world: World) -> None:
    assert_untouched(Node(world, service="KillMode=control-group"), STOCK, "KillMode")


def test_no_restart_may_end_another_service(world: World) -> None:
    node = Node(world)
    node.add_unit("docker", "/bin/sleep 600", "[Unit]\nBindsTo=containerd.service")
    node.run("systemctl", "start", "docker").ok()
    assert_untouched(node, STOCK, "docker.service")


def test_a_sandboxing_default_runtime_is_not_swapped_for_runc(world: World) -> None:
    configuration = WITH_RUNC.replace("io.containerd.runc.v2", "io.containerd.runsc.v1")
    assert_untouched(Node(world, configuration), configuration, "not of the type")


def test_a_file_whose_change_containerd_would_not_see_is_not_changed(world: World) -> None:
    if " 1." not in world.spawn(CONTAINERD / "containerd", "--version").ok():
        pytest.skip("only containerd 1 lets an import replace a whole plugin's settings")
    configuration = f'version = 2\nimports = ["{world.write("more.toml", STOCK)}"]\n'
    assert_untouched(Node(world, configuration), configuration, "would have no effect")


def edit(node: Node, script: str) -> str:
    """Returns the file."""
    node.run("sed", "-i", script, CONFIGURATION).ok()
    return node.run("cat", CONFIGURATION).ok()


def test_no_setting_of_the_operators_is_lost(world: World) -> None:
    node = Node(world)
    configure(node).ok()
    pid = node.containerd_pid()
    for script, said in (('$a [metrics]\\naddress = "127.0.0.1:1338"', ""),
                         ("/^cni_conf_dir/a options.SystemdCgroup = true", "stay as they are")):
        configuration, done = edit(node, script), configure(node)
        assert done.ok() == "" and said in done.stderr and node.containerd_pid() == pid
        assert node.run("cat", CONFIGURATION).ok() == configuration
    assert_untouched(node, edit(node, "/namegate-runc/d"), "lack the handler", fix="delete them")
    assert_untouched(node, edit(node, "/to here/d"), "once each", fix="mend them")


def test_the_handler_follows_the_default_runtime_where_it_stands(world: World) -> None:
    node = Node(world, f"{WITH_RUNC}options.SystemdCgroup = false\n")
    configure(node).ok()
    edit(node, 's/SystemdCgroup = false/SystemdCgroup = true/; $a [metrics]\\naddress = "127.0.0.1:1338"')
    node.run("systemctl", "restart", "containerd").ok()
    configure(node).ok()
    assert "SystemdCgroup = true" in runtimes(node)["namegate"]
    assert node.run("cat", CONFIGURATION).ok().endswith('1338"\n')


def test_a_missing_folder_of_plugins_is_made(world: World) -> None:
    node = Node(world, STOCK.replace("/var/lib/plugins", "/var/lib/none"))
    configure(node).ok()
    assert node.run("readlink", "/var/lib/none/namegate-cni").ok() == "/opt/cni/bin/namegate-cni\n"


@pytest.mark.parametrize("imported", [False, True], ids=["the file", "an import"])
def test_no_restart_may_apply_an_earlier_edit(world: World, imported: bool) -> None:
    more = world.write("more.toml", "version = 2\n")
    configuration = f'imports = ["{more}"]\n{STOCK}'
    node = Node(world, configuration)
    time.sleep(1.2)
    changed = str(more) if imported else CONFIGURATION
    node.run("touch", changed).ok()
    assert_untouched(node, configuration, f"{changed} has changed", fix="restart containerd yourself")


def test_a_containerd_that_stays_down_is_reported(world: World) -> None:
    node = Node(world, service="ExecStartPre=/bin/test ! -e /opt/broken")
    node.run("touch", "/opt/broken").ok()
    done = configure(node)
    assert done.status == 1 and "containerd is down" in done.stderr and node.run("cat", CONFIGURATION).ok() == STOCK
