"""A change of rules ends the flows that it must, and no others, and refills no budget."""

import ssl
from contextlib import suppress

import pytest

from world import P1, P2, Sandbox, World, echo, echoed, eventually
from world.daemon import Api, Daemon

ONE, TWIN = "one.test", "twin.test"


@pytest.fixture(autouse=True)
def hosts(world: World) -> None:
    world.dns.set(ONE, P1)
    world.dns.set(TWIN, P1)
    world.tcp("0.0.0.0", 7)


def controlled(world: World, policy: str) -> tuple[Api, Sandbox]:
    api = Api(world, world.dir / "control.sock")
    return api, world.sandbox(policy=policy, options=["--control-socket", api.path])


@pytest.mark.parametrize("order", [(ONE, TWIN), (TWIN, ONE)], ids=["granted last", "granted first"])
def test_a_nameless_flow_lasts_until_the_last_rule_that_admits_it_ends(world: World, order: tuple[str, str]) -> None:
    api, box = controlled(world, f"allow = ['{ONE}:7']")
    api.allow("a", f"{TWIN}:7", 2)
    assert [box.resolve(name) for name in order] == [[P1], [P1]]
    flow = box.connect(P1, 7)
    assert echoed(flow)
    eventually(lambda: not box.resolve(TWIN))
    assert echoed(flow)
    api.update("a", policy="")
    assert not echoed(flow)


def test_a_tls_flow_on_any_port_ends_when_its_host_gets_a_secret(world: World) -> None:
    context = world.ca.server_context(ONE)
    world.tcp(P1, 8443, lambda connection: echo(context.wrap_socket(connection, server_side=True)))
    daemon = Daemon(world, workers=1)
    allow = f"allow = ['{ONE}:443,8443']\n[secret.TOKEN]\n"
    box = daemon.attach("a", allow + f"hosts = ['{ONE}:443']", secrets={"TOKEN": "the-real-value-of-the-token"})
    flow = box.tls(box.resolve(ONE)[0], ONE, 8443)
    assert echoed(flow)
    daemon.update("a", policy=allow + f"hosts = ['{ONE}']")
    with suppress(ssl.SSLError):
        assert not echoed(flow)
    daemon.logged(reason="revoked", address=P1)


def test_max_upload_ends_a_udp_flow(world: World) -> None:
    world.udp(P1, 7)
    api, box = controlled(world, f"[[rule]]\nallow = ['{P1}:7/udp']\nmax_upload = 100")
    flow = box.connect(P1, 7, udp=True)
    assert echoed(flow) and len(api.show("a")["flows"]) == 1
    flow.send(bytes(200))
    box.logged(reason="upload_limit")
    eventually(lambda: not api.show("a")["flows"])


@pytest.mark.parametrize("rules", [[[P2, P1]], [[P1, P2, "198.18.0.9"]], [[P1], [P2]], [["198.18.0.9"], [P2, P1, P1]]],
                         ids=["reordered", "grown", "split", "moved down"])
def test_rewriting_a_rule_does_not_refill_its_max_upload(world: World, rules: list[list[str]]) -> None:
    def policy(targets: list[list[str]]) -> str:
        return "".join(f"[[rule]]\nallow = {[f'{host}:7' for host in hosts]}\nmax_upload = 8\n" for hosts in targets)

    api, box = controlled(world, policy([[P1, P2]]))
    assert box.echoes(P1, 7)
    api.update("a", policy=policy(rules))
    assert [box.echoes(P1, 7), box.echoes(P1, 7)] == [True, False]
