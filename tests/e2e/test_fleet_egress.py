"""Which address a sandbox's flows leave the host from."""

import pytest

from world import P1, P1_V6, Network, World, ip, read_all, serve_udp
from world.daemon import Daemon

FIRST, SECOND, SPARE, SHARED = (f"198.19.255.{n}" for n in range(11, 15))
FIRST_V6 = "2001:2:0:ffff::11"
POLICY = 'allow = ["who.test:7", "who.test:7/udp"]'


@pytest.fixture(autouse=True)
def addresses(world: World) -> None:
    ip(*(f"address add {address}/32 dev uplink" for address in (FIRST, SECOND, SPARE, SHARED)),
       f"address add {FIRST_V6}/64 dev uplink nodad preferred_lft 0")
    with world.hosts.entered():  # or finding it takes so long that the gate turns to the name's other address
        ip(f"neighbour add {FIRST_V6} lladdr 02:00:00:00:00:01 dev downlink")
    world.dns.set("who.test", P1, P1_V6)
    for address in (P1, P1_V6):
        world.tcp(address, 7, lambda connection: connection.sendall("{} {}".format(*connection.getpeername()).encode()))
    serve_udp(world.hosts, P1, 7, lambda receiver, _, peer: receiver.sendto(peer[0].encode(), peer))


def seen_as(box: Network, kind: str = "A") -> tuple[str, int]:
    with box.connect(box.resolve("who.test", kind)[0], 7) as connection:
        address, port = read_all(connection).decode().split()
    return address, int(port)


def test_a_run_leaves_from_its_addresses_however_the_flow_is_carried(world: World, anyone: None) -> None:
    for name in ("spliced.test", "terminated.test"):
        world.site(name)
    policy = POLICY + '\n[[rule]]\nallow = ["spliced.test"]\n'
    policy += '[[rule]]\nallow = ["terminated.test"]\nrequests = ["GET /"]'
    box = world.sandbox(policy=policy, options=["--egress-ip", FIRST, "--egress-ip", FIRST_V6])
    address, port = seen_as(box)
    assert address == FIRST and seen_as(box, "AAAA")[0] == FIRST_V6
    box.logged(name="who.test", source_address=FIRST, source_port=port)
    datagrams = box.connect(P1, 7, udp=True)
    datagrams.send(b"?")
    assert datagrams.recv(99).decode() == FIRST
    box.run("curl", "https://spliced.test/", "http://spliced.test/", "https://terminated.test/")
    assert [request["client"] for request in world.web.requests(3)] == [FIRST] * 3


def test_there_is_never_a_fallback_to_another_address(world: World) -> None:
    for wrong, expected in [([P1], "does not hold"), ([FIRST, SECOND], "second address"), (["x"], "not an address")]:
        run = world.run("touch", "ran", options=[word for each in wrong for word in ("--egress-ip", each)])
        assert run.status == 125 and expected in run.stderr and not (world.dir / "ran").exists()
    box = world.sandbox(policy=POLICY, options=["--egress-ip", FIRST])
    assert box.resolve("who.test", "AAAA") == [] and box.resolve("who.test") == [P1]
    ip(f"address delete {FIRST}/32 dev uplink")
    with pytest.raises(ConnectionError):
        box.connect(P1, 7).recv(1)
    assert world.witness.reached() == set()


def test_two_tenants_arrive_from_two_addresses_and_neither_gets_the_others(world: World) -> None:
    tenants = [f"acme={FIRST}", f"acme={FIRST_V6}", f"acme={SPARE}", f"bolt={SECOND}"]
    daemon = Daemon(world, *(word for tenant in tenants for word in ("--tenant", tenant)))
    acme, bolt = daemon.attach("a", POLICY, tenant="acme"), daemon.attach("b", POLICY, tenant="bolt")
    address, port = seen_as(bolt)
    assert (seen_as(acme)[0], seen_as(acme, "AAAA")[0], address) == (FIRST, FIRST_V6, SECOND)
    assert daemon.logged(source_address=SECOND, source_port=port)["sandbox"] == "b"
    assert bolt.resolve("who.test", "AAAA") == []
    assert seen_as(daemon.attach("c", POLICY, tenant="acme", egress_ips=[SPARE]))[0] == SPARE
    assert seen_as(daemon.attach("d", POLICY, egress_ips=[SHARED]))[0] == SHARED

    for fields, expected in [
        ({"tenant": "bolt", "egress_ips": [FIRST]}, "is another tenant's"),
        ({"egress_ips": [FIRST]}, "is another tenant's"),
        ({"tenant": "bolt", "egress_ips": [SHARED]}, "is not this tenant's"),
        ({"tenant": "cogs"}, "there is no tenant"),
        ({}, "the kernel could pick a tenant's"),
    ]:
        refusal = daemon.refusal("PUT", "sandboxes/e", {"netns": daemon.namespace().path, **fields})
        assert refusal.startswith("403") and expected in refusal


def test_an_address_that_has_changed_hands_is_not_used_after_a_restart(world: World) -> None:
    daemon = Daemon(world, "--egress-ip", SHARED)
    usual, own = daemon.attach("usual", POLICY), daemon.attach("own", POLICY, egress_ips=[FIRST])
    assert (seen_as(usual)[0], seen_as(own)[0]) == (SHARED, FIRST)
    daemon.kill()
    for tenants, expected in [([f"a={SHARED}"], "belongs to the tenant a"), ([f"a={FIRST}", f"b={FIRST}"], "to both"),
                              ([FIRST], "takes NAME=ADDRESS"), ([f"a={P1}"], "--tenant: this host does not hold")]:
        failed = daemon.launch(*(word for tenant in tenants for word in ("--tenant", tenant))).wait()
        assert failed.status == 2 and expected in failed.stderr
    daemon.start("--tenant", f"acme={FIRST}")
    assert seen_as(usual)[0] == SHARED and "another tenant's" in daemon.show("own")["error"]
    with pytest.raises(ConnectionRefusedError):
        own.resolve("who.test")
