"""Go's own resolver, and Node with glibc and with c-ares, find the same names through the gate as on the host."""

import os
import shutil
from pathlib import Path

import pytest

from world import P1, P2, UPSTREAM, World

GO = """
package main

import (
    "fmt"
    "net"
)

func main() {
    for _, name := range []string{"api", "db.eu", "api.example.test", "alias", "listed.test", "gone.example.test"} {
        addresses, err := net.LookupHost(name)
        fmt.Println(name, addresses, err == nil)
    }
    fmt.Println(net.LookupCNAME("alias.example.test"))
    _, servers, err := net.LookupSRV("mongodb", "tcp", "api.example.test")
    fmt.Println(*servers[0], err)
    fmt.Println(net.LookupTXT("api.example.test"))
}
"""

NODE = """
const dns = require("dns").promises;
(async () => {
  for (const name of ["api", "db.eu", "api.example.test", "alias", "listed.test", "gone.example.test"]) {
    console.log(name, await dns.lookup(name, {all: true}).catch(error => error.code));
  }
  console.log(await dns.resolve4("alias.example.test"), await dns.resolve4("gone.example.test").catch(e => e.code));
  console.log(await dns.resolveSrv("_mongodb._tcp.api.example.test"), await dns.resolveTxt("api.example.test"));
  console.log(await dns.resolveMx("api.example.test"));
})();
"""

POLICY = """
allow = ["db.eu.example.test", "alias.example.test", "listed.test", "gone.example.test"]
[[rule]]
allow = ["api.example.test"]
records = ["SRV", "TXT", "MX"]
"""


@pytest.mark.parametrize("client", ["go", "node"])
def test_a_client_finds_what_it_finds_on_the_host(world: World, client: str) -> None:
    program = shutil.which(client, path=os.defpath)
    if not program:
        pytest.skip(f"{client} is not installed")
    command = [program, str(world.write("client.js", NODE))]
    if client == "go":
        world.spawn(program, "build", "-o", "client", world.write("client.go", GO), env={"CGO_ENABLED": "0"}
                    ).wait(300).ok()
        command = ["./client"]
    world.dns.set("api.example.test", P1)
    world.dns.set("db.eu.example.test", P2)
    world.dns.set("alias.example.test", "api.example.test")
    # A target that the server cannot compress, which older versions of Go would refuse.
    world.dns.set_records("_mongodb._tcp.api.example.test", "SRV", "1 2 27017 db.elsewhere.")
    world.dns.set_records("api.example.test", "TXT", '"replicaSet=" "one"')
    world.dns.set_records("api.example.test", "MX", "10 api.example.test.")
    hosts = Path("/etc/hosts")
    world.cleanup.callback(hosts.write_text, hosts.read_text())
    hosts.write_text(f"{P2} listed.test\n")
    for ndots in (1, 5):
        Path("/etc/resolv.conf").write_text(
            f"nameserver {UPSTREAM}\nsearch first.test example.test last.test\noptions ndots:{ndots}\n")
        direct = world.spawn(*command).ok()
        assert P1 in direct and "27017" in direct
        assert world.run(*command, policy=POLICY, options=["--fail-on-block"]).ok() == direct
