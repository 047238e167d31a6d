"""What the launcher makes of a web proxy in its flags, in variables and in tools' settings."""

from pathlib import Path

import pytest

from world import HOST, INTERNAL, World

PROXY = f"http://builder:hunter2-hunter2@{INTERNAL}:3128"


@pytest.mark.parametrize("options, complaint", [
    ("--upstream-proxy socks5h://builder:hunter2@proxy.test", "SOCKS"),
    ("--upstream-proxy http://builder:hunter2@wpad.test/proxy.pac", "PAC file"),
    ("--upstream-proxy http://builder:hunter2", "not a URL"),
    ("--upstream-proxy builder:hunter2%@proxy.test", "%25"),
    ("--upstream-proxy env:http://builder:hunter2@proxy.test", "without a $"),
    ("--upstream-proxy env:https_proxy", "$https_proxy is not set"),
    (f"--upstream-proxy proxy.test {PROXY}", f'"http://{INTERNAL}:3128" belongs to no option'),
    (f"--upstream-proxy proxy.test --no-proxy {PROXY}", "names no hosts"),
    ("--upstream-proxy proxy.test --no-proxy a.test,10.*", '"10.*" names no hosts'),
    ("--no-proxy a.test", "add --upstream-proxy"),
    ("--invented-range 247.0.0.0/25", "smaller than a /24"),
    ("--invented-range 127.8.0.0/16", "a meaning of their own"),
    ("--invented-range 64:ff9b::/112", "a meaning of their own"),
    ("--invented-range fd6e:6761:7465::/64", "the link between"),
    ("--invented-range 198.19.254.0/23", f"own {HOST}"),
    (f"--invented-range 198.19.0.0/24 --upstream-proxy {PROXY}", "holds the web proxy"),
    ("--invented-range 247.0.0.0/16 --invented-range 247.1.0.0/16", "second range"),
])
def test_a_bad_flag_is_refused_without_the_password(world: World, options: str, complaint: str) -> None:
    run = world.run("echo", "ran", options=options.split())
    assert (run.status, run.stdout) == (125, "") and complaint in run.stderr and "hunter2" not in run.stderr


def test_the_password_leaves_the_arguments_of_every_process(world: World) -> None:
    box = world.sandbox(options=[f"--upstream-proxy={PROXY}"])
    lines = [path.read_text() for path in Path("/proc").glob("[0-9]*/cmdline")]
    assert f"@{INTERNAL}:3128" in Path(f"/proc/{box.process.pid}/cmdline").read_text()
    assert not any("hunter2" in line for line in lines)


def test_an_address_that_the_host_gains_in_the_invented_range_ends_no_run(world: World) -> None:
    world.site("a.example.test")
    box = world.sandbox(allow=["a.example.test"], options=["--invented-range", "198.19.128.0/24"])
    world.spawn("ip", "address", "add", "198.19.128.1/32", "dev", "uplink").ok()
    world.dns.set("a.example.test", "198.18.7.7", ttl=1)
    assert box.run("sleep", "0.3").returncode == 0 and box.resolve("a.example.test") == ["198.18.7.7"]
    assert box.finish().status == 0
