"""A name has several addresses, and only the last one answers."""

import subprocess

import pytest

from harness import HTTP, HTTPS, NOT_HTTP, PROGRAMS, SITE, Harness
from origins import POSTGRES_PORT, SSH_PORT, nginx, postgres, sshd
from world import P1, P1_V6, P2, P2_V6, P3, P3_V6, World

REFUSING, REFUSING_V6, SILENT, SILENT_V6 = P2, P2_V6, P3, P3_V6
ADDRESSES = {
    "the first refuses": (REFUSING, P1),
    "the first is silent": (SILENT, P1),
    "IPv6 refuses": (REFUSING_V6, P1),
    "IPv6 is silent": (SILENT_V6, P1),
    "IPv4 refuses": (REFUSING, P1_V6),
    "IPv4 is silent": (SILENT, P1_V6),
    "three are dead": (REFUSING_V6, REFUSING, SILENT, P1),
}
every_case = pytest.mark.parametrize("addresses", ADDRESSES.values(), ids=ADDRESSES)
one_family = pytest.mark.parametrize("dead", [REFUSING, SILENT], ids=["refuses", "is silent"])


@pytest.fixture(autouse=True)
def silence(world: World) -> None:
    with world.hosts.entered():
        subprocess.run(["nft", f"""table inet silence {{ chain input {{
            type filter hook input priority 0
            ip daddr {SILENT} drop; ip6 daddr {SILENT_V6} drop; }}; }}"""], check=True)


def tried(world: World, *dead: str) -> None:
    """Which family comes first is up to the client's library, and differs between a sandbox and its host."""
    assert {address for address, _ in world.witness.reached()} >= set(dead)


@every_case
@pytest.mark.parametrize("scheme", ["https", "http"])
def test_curl(harness: Harness, addresses: tuple[str, ...], scheme: str) -> None:
    nginx(harness, addresses[-1])
    harness.world.dns.set(SITE, *addresses)
    harness.same(f'curl -sS --connect-timeout 8 -m 20 -H "Authorization: Bearer $TOKEN" {scheme}://$SITE/',
                 [f"hello from {SITE}"], ["1 GET / HTTP/* 200 token"],
                 routes=HTTPS if scheme == "https" else HTTP, port=443 if scheme == "https" else 80)
    if ":" not in "".join(addresses):
        tried(harness.world, addresses[0])


@every_case
def test_a_server_that_speaks_first(harness: Harness, addresses: tuple[str, ...]) -> None:
    harness.world.tcp(addresses[-1], 25, lambda connection: connection.sendall(b"220 ready\r\n\r\n"))
    harness.world.dns.set(SITE, *addresses)
    harness.same(f"python3 {PROGRAMS}/wire.py $SITE 25 plain head rest", ["220 ready", "0 bytes, fin"],
                 routes=NOT_HTTP, port=25)
    if ":" not in "".join(addresses):
        tried(harness.world, addresses[0])


@one_family
def test_ssh(harness: Harness, dead: str) -> None:
    sshd(harness)
    harness.world.dns.set(SITE, dead, P1)
    harness.same("$SSH -o ConnectTimeout=4 $SITE echo hello", ["hello"], routes=NOT_HTTP, port=SSH_PORT)
    tried(harness.world, dead)


@one_family
def test_psql(harness: Harness, dead: str) -> None:
    postgres(harness)
    harness.world.dns.set(SITE, dead, P1)
    harness.same("PGCONNECT_TIMEOUT=4 $PSQL -c 'select 42'", ["42"], routes=NOT_HTTP, port=POSTGRES_PORT)
    tried(harness.world, dead)


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_when_all_refuse_the_client_fails_and_the_gate_says_why(harness: Harness, scheme: str) -> None:
    """The gate must accept a connection to learn its name, so the failure comes a step later than with no gate."""
    harness.world.dns.set(SITE, REFUSING, REFUSING_V6)
    script = f"curl -sS -m 20 {scheme}://$SITE/"
    assert harness.run(script, None).status == 7
    for route in HTTPS if scheme == "https" else HTTP:
        run = harness.run(script, route, 443 if scheme == "https" else 80)
        assert run.status and not run.stdout, f"{route.name}: {run}"
        assert "refused" in run.logged(reason="dial_failed")["detail"]
