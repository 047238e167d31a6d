"""A flow whose address is dead goes to another of its name, and never to one that its client could not have chosen."""

import ssl
import subprocess
import time
from socket import socket as Socket

import pytest

from world import INTERNAL, P1, P1_V6, P2, P2_V6, P3, Sandbox, World, bound, echoed, eventually, read_all
from world.daemon import Api

DB, OTHER = "db.example.test", "other.example.test"
PORT = 7000


def silence(world: World, *addresses: str) -> None:
    rules = "".join(f"{'ip6' if ':' in address else 'ip'} daddr {address} drop\n" for address in addresses)
    with world.hosts.entered():
        subprocess.run(["nft", "-f", "-"], text=True, check=True,
                       input=f"table inet dead {{ chain in {{ type filter hook input priority 0\n{rules} }}\n }}")


def introduce(connection: Socket) -> None:
    connection.sendall(connection.getsockname()[0].encode())


def who_answers(box: Sandbox, address: str) -> str | None:
    try:
        return read_all(box.connect(address, PORT)).decode()
    except ConnectionResetError:
        return None


def syns(world: World) -> list[str]:
    return list(dict.fromkeys(packet.address for packet in world.witness.packets() if packet.opens))


@pytest.mark.parametrize("silent", [False, True])
def test_the_families_take_turns_until_one_address_answers(world: World, silent: bool) -> None:
    world.dns.set(DB, P1, P2, P3, P1_V6, P2_V6)
    world.tcp(P3, PORT, introduce)
    if silent:
        silence(world, P1, P2, P1_V6, P2_V6)
    box = world.sandbox(allow=[f"{DB}:{PORT}"])
    assert box.resolve(DB) and box.resolve(DB, "AAAA")
    assert who_answers(box, P1) == P3
    assert [":" in address for address in syns(world)][:4] == [False, True, False, True]
    run = box.finish()
    assert [record["address"] for record in run.records(port=PORT)] == [P3] and run.stderr == ""


@pytest.mark.parametrize("url, policy", [("http", ""), ("https", ""), ("https", 'requests = ["GET /"]')])
def test_curl_gets_past_a_silent_address(world: World, url: str, policy: str) -> None:
    world.site(DB, P2)
    world.dns.set(DB, P1, P2)
    silence(world, P1)
    run = world.run("sh", "-c", f"getent ahostsv4 {DB} >/dev/null && curl -sS --resolve '{DB}:80:{P1}' "
                    f"--resolve '{DB}:443:{P1}' {url}://{DB}/", policy=f'[[rule]]\nallow = ["{DB}"]\n{policy}')
    assert run.ok() == f"hello from {DB}\n"


def test_an_address_that_was_withheld_or_never_asked_for_is_not_tried(world: World) -> None:
    world.dns.set(DB, P1, P2, INTERNAL, P1_V6)
    for address in (P2, INTERNAL, P1_V6):
        world.tcp(address, PORT, introduce)
    box = world.sandbox(policy=f'allow = ["{DB}:{PORT}"]\ndeny = ["{P2}"]')
    assert box.resolve(DB) == [P1]
    assert who_answers(box, P1) is None and syns(world) == [P1]
    box.logged(reason="dial_failed", address=P1)


def test_a_flow_with_no_name_goes_only_where_every_name_at_its_address_leads(world: World) -> None:
    world.dns.set(DB, P1, P2, P3)
    world.dns.set(OTHER, P1, P3)
    world.dns.set("web.example.test", P1)  # not allowed on this port, so not what the client wants
    world.tcp("0.0.0.0", PORT, introduce)
    silence(world, P1)
    box = world.sandbox(allow=[f"{DB}:{PORT}", f"{OTHER}:{PORT}", "web.example.test"])
    assert box.resolve(DB) and box.resolve(OTHER) and box.resolve("web.example.test")
    assert who_answers(box, P1) == P3 and P2 not in syns(world)


def test_a_name_whose_pin_has_lapsed_still_counts_among_those(world: World) -> None:
    world.dns.set(DB, P1, ttl=0)
    world.dns.set(OTHER, P1, P2)
    world.tcp(P2, PORT, introduce)
    box = world.sandbox(policy=f'allow = ["{DB}:{PORT}", "{OTHER}:{PORT}"]\ndns.grace = "1s"')
    assert box.resolve(DB) and box.resolve(OTHER)
    time.sleep(1.2)
    assert who_answers(box, P1) is None


@pytest.mark.parametrize("late", [False, True])
def test_a_dead_address_is_no_way_round_the_rules_of_a_host_at_the_next(world: World, late: bool) -> None:
    world.dns.set(DB, P1, P2)
    world.dns.set(OTHER, P2)
    listener = bound(world.hosts, P2, PORT)
    silence(world, P1)
    box = world.sandbox(policy=f"""allow = ["{DB}:{PORT}"]
                                   rule = [{{allow = ["{OTHER}:{PORT}"], requests = ["GET /ok"]}}]""")
    assert box.resolve(DB) and box.resolve(OTHER)
    client = box.connect(P1, PORT)
    if late:
        server = listener.accept()[0]
        server.sendall(b"?")
        assert client.recv(1) == b"?"
        client.sendall(f"DELETE /loot HTTP/1.1\r\nHost: {OTHER}\r\n\r\n".encode())
        assert client.recv(12) == b"HTTP/1.1 403"
        server.close()
    else:
        client.settimeout(0.8)
        with pytest.raises(OSError):
            ssl.create_default_context().wrap_socket(client, server_hostname=OTHER)
    assert not world.witness.saw(OTHER.encode())
    box.process.close()  # or it would wait for the dead address


def test_a_flow_that_has_moved_ends_when_its_new_address_is_denied(world: World) -> None:
    world.dns.set(DB, P1, P2)
    world.tcp(P2, PORT)
    policy, control = f'allow = ["{DB}:{PORT}"]\n', world.dir / "control"
    box = world.sandbox(policy=policy, options=["--control-socket", control])
    assert box.resolve(DB)
    client = box.connect(P1, PORT)
    assert echoed(client)
    Api(world, control).update("run", policy=policy + f'deny = ["{P2}"]')
    assert not echoed(client)


def test_attempts_count_against_the_limits_and_still_get_there(world: World) -> None:
    dead = [f"198.18.1.{n}" for n in range(1, 6)]
    world.dns.set(DB, *dead)
    silence(world, *dead)
    box = world.sandbox(policy=f'allow = ["{DB}:{PORT}"]\nlimits.connections = 1')
    assert box.resolve(DB)
    box.connect(dead[0], PORT)
    eventually(lambda: len(syns(world)) == len(dead))
    assert subprocess.check_output(["ss", "-Htn", "state", "syn-sent"], text=True).count("\n") <= 1
