"""Runs one client with no gate and then by each route through the gate, and insists that both ends see the same."""

import difflib
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from world import Process, World

SITE = "site.example.test"
TOKEN = "ghp_" + "0123456789abcdefghijklmnopqrstuvwxyz"  # $TOKEN holds it, or on a secret's host its placeholder
PROGRAMS = Path(__file__).with_name("programs")
LONGEST_RUN = 180  # seconds

Server = Callable[[], list[str]]  # what the server has seen since the last call, a line for each thing


@dataclass(frozen=True)
class Route:
    name: str
    policy: str  # what follows the rule's `allow`
    layer: str | None = None  # of the flow's record; none if its requests are logged one by one
    adds_secret: bool = False

    def taken(self, run: Process) -> bool:
        allowed = run.records(reason="allowed", name=SITE)
        requests = [record for record in allowed if "method" in record]
        if self.layer:
            layers = {record["layer"] for record in allowed if record.get("bytes_sent") or record.get("bytes_received")}
            return not requests and layers == {self.layer}
        return bool(requests) and any("secret" in record for record in requests) == self.adds_secret


_SECRET = f'[secret.TOKEN]\nhosts = ["{SITE}"]'
SPLICED = Route("spliced", "", "tls")
BY_ADDRESS = Route("spliced", 'verify = "address"', "packet")
PROXIED = Route("proxied", "", "http")
REQUESTS = Route("requests", 'requests = ["* /**"]')
SECRET = Route("secret", _SECRET, adds_secret=True)
BESIDE_SECRET = Route("spliced on a secret's host", _SECRET, "packet")

HTTPS = (SPLICED, REQUESTS, SECRET)
HTTP = (BY_ADDRESS, PROXIED, REQUESTS)
NOT_HTTP = (BY_ADDRESS, BESIDE_SECRET)


class Harness:
    def __init__(self, world: World) -> None:
        self.world = world
        self.home = world.dir / "home"  # every run starts in a new copy of this, which is also its $HOME
        self.home.mkdir()
        self.env = {"TOKEN": TOKEN, "SITE": SITE, "PYTHONDONTWRITEBYTECODE": "1"}
        self.server: Server = list
        self.peaks: dict[str, float] = {}  # the worker's resident MiB, by route

    def run(self, script: str, route: Route | None, port: int = 443) -> Process:
        """Runs a bash script to its end, or kills it after LONGEST_RUN."""
        directory = self.world.dir / "run"
        shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(self.home, directory)
        if self.world.user:
            subprocess.run(["chown", "-R", "nobody:", directory], check=True)
        command, env = ["bash", "-eo", "pipefail", "-c", script], self.env | {"HOME": str(directory)}
        if route:
            policy = f'[[rule]]\nallow = ["{SITE}:{port}"]\n{route.policy}\n'
            process = self.world.start(*command, policy=policy, env=env, cwd=directory)
        else:
            process = self.world.spawn(*command, env=env, cwd=directory)
        deadline = time.monotonic() + LONGEST_RUN
        while process.status is None and time.monotonic() < deadline:
            if route:
                self.peaks[route.name] = max(self.peaks.get(route.name, 0), _workers_peak(process))
            time.sleep(0.02)
        process.close()
        return process

    def same(self, script: str, client: Sequence[str], server: Sequence[str] | None = None, *, status: int = 0,
             routes: Sequence[Route] = HTTPS, port: int = 443, blocks: Sequence[str] = ()) -> None:
        """With no gate, the script must print the lines `client` and end with `status`, and the server must see the
        lines `server`, if those are given. A `*` in a line stands for any text. By each route, both must then see
        exactly what they saw with no gate, and nothing may be blocked but for the reasons in `blocks`."""
        direct = self.run(script, None, port)
        wanted = self._seen(direct)
        expected = _transcript(status, client, ["*"] * (len(wanted) - len(client) - 1) if server is None else server)
        if len(wanted) != len(expected) or not all(map(_fits, wanted, expected)):
            raise AssertionError(f"with no gate, expected (-) and seen (+):\n{_difference(expected, wanted)}\n"
                                 + direct.stderr[-2000:])
        faults = {}
        for route in routes:
            run = self.run(script, route, port)
            found = [_difference(wanted, self._seen(run))]
            found += {f"blocked: {record['reason']} {record.get('name')} {record.get('detail', '')}"
                      for record in run.records(verdict="deny") if record["reason"] not in blocks}
            if not route.taken(run):
                records = {f"{record['layer']} {record['reason']}" for record in run.log}
                found.append(f"the log does not show this route, only {', '.join(sorted(records))}")
            faults[route.name] = "\n".join(filter(None, found))
        if report := "".join(f"\n== {route}\n{fault}" for route, fault in faults.items() if fault):
            raise AssertionError(f"with no gate (-) and through it (+):{report}")

    def _seen(self, run: Process) -> list[str]:
        return _transcript(run.status, run.stdout.splitlines(), self.server())


def _transcript(status: int | None, client: Sequence[str], server: Sequence[str]) -> list[str]:
    return [f"status: {status}", *(f"client: {line.strip()}" for line in client),
            *(f"server: {line}" for line in server)]


def _fits(line: str, pattern: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), line))


def _difference(before: list[str], after: list[str]) -> str:
    return "\n".join([line[:300] for line in difflib.ndiff(before, after) if line[0] in "+-"][:30])


def _workers_peak(launcher: Process) -> float:
    with suppress(OSError, IndexError):
        worker = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()[0]
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker}/status").read_text())[0]) / 1024
    return 0
