"""The sealed part of scripts/test-install.

Its arguments are a root, the client that it has, and a command that runs a script in there.
"""

import shlex
import shutil
import sys
import time
from pathlib import Path

from world import P1, P2, World
from world.process import Process

# The port that each client uses, its status when a name does not resolve, and its command.
CLIENTS = {
    "curl": (443, 6, "curl -sS https://{0}/"),
    "wget": (80, 1, "wget -qO- http://{0}/"),
    "bash": (80, 1, r"""bash -ec 'exec 3<>/dev/tcp/{0}/80; printf "GET / HTTP/1.0\r\nHost: {0}\r\n\r\n" >&3
        sed "1,/^\r$/d" <&3'"""),
}


def main(world: World, root: Path, client: str, enter: list[str]) -> None:
    port, unresolved, fetch = CLIENTS[client]
    world.site("registry.example.test", P1)
    world.site("evil.example.test", P2)
    if port == 443:
        shutil.copyfile(world.ca.path, root / "etc/ssl/certs/ca-certificates.crt")

    def namegate(command: str, rest: str) -> Process:
        line, start = f"namegate {command} {shlex.join(world.host_options)} {rest}", time.monotonic()
        done = world.spawn(*enter, line).wait()
        print(f"$ {line}\n{done.stdout}{done.stderr}({time.monotonic() - start:.1f} s)\n")
        return done

    origin = "https://registry.example.test/" if port == 443 else "http://registry.example.test/"
    for policy in ("--allow registry.example.test", f"--preset pypi={origin}"):
        allowed = namegate("run", f"{policy} -- {fetch.format('registry.example.test')}")
        assert allowed.ok() == "hello from registry.example.test\n"
        refused = namegate("run", f"{policy} -- {fetch.format('evil.example.test')}")
        assert refused.status == unresolved and "blocked" in refused.stderr
    namegate("doctor", "--lookup registry.example.test").ok()
    assert world.witness.reached() == {(P1, port)}


if __name__ == "__main__":
    with World() as made:
        main(made, Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
