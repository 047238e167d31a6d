"""A second way to the test hosts, on which every packet is late. It needs /dev/net/tun and g++."""

import functools
import subprocess
from collections.abc import Callable
from pathlib import Path

from . import seal
from .network import HOST, Namespace, ip
from .process import Process, eventually

FAR = "198.18.0.80"  # the test host at the end of the line
ROUND_TRIP_MS = 80


@functools.cache
def _program() -> Path:
    program = seal.STATE / "delay_line"
    subprocess.run(["g++", "-std=c++20", "-O2", "-Wall", "-o", program, seal.REPOSITORY / "bench/delay_line.cc"],
                   check=True)
    return program


def lay_delay_line(hosts: Namespace, spawn: Callable[..., Process]) -> None:
    """The line lasts as long as the process that `spawn` starts from the words it is given."""
    line = spawn(_program(), str(ROUND_TRIP_MS // 2), "near", "far")
    eventually(lambda: line.stdout or line.status is not None)
    assert line.status is None, line
    # With a long queue, no packet is lost while the program waits for a core.
    ready = "addrgenmode none txqueuelen 30000 up"
    ip(f"link set far netns {hosts.path}", f"link set near {ready}", f"route add {FAR} dev near src {HOST}")
    with hosts.entered():
        ip(f"link set far {ready}", f"address replace {FAR} dev lo", "route add default dev far table 80",
           f"rule add from {FAR} table 80")
