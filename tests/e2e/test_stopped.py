"""Neither a launcher nor a worker waits for the other, so one that is stopped holds up only its own work."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from test_control import Start, allowing, dial, hosts, start, under_run  # noqa: F401
from world import P1, P2, P3, World, echoed, eventually, read_all, stopped
from world.daemon import Daemon

POLICY = allowing("one.test:7")


def worker_of(daemon: Daemon, sandbox: str) -> int:
    [pid] = [pid for pid in daemon.workers() if f"/{sandbox}.pins" in Path(f"/proc/{pid}/maps").read_text()]
    return pid


def test_a_grant_ends_on_time_while_the_launcher_is_stopped(world: World, start: Start) -> None:  # noqa: F811
    world.udp(P3, 7)
    live = start(allowing("two.test:7"))
    box, kept = live.box, dial(live.box, "two.test")
    for target in ("one.test:7", f"{P3}:7", f"{P3}:7/udp"):
        live.api.allow("a", target, 3)
    over = time.monotonic() + 3
    flows, datagrams = [dial(box, "one.test"), box.connect(P3, 7)], box.connect(P3, 7, udp=True)
    with stopped(live.process.pid):
        assert all(map(echoed, [*flows, datagrams]))
        time.sleep(over - time.monotonic())
        for flow in (*flows, datagrams):
            with suppress(OSError):
                flow.send(b"too late")
        assert box.resolve("one.test") == [] and box.refused(P1, 7) and box.refused(P3, 7)
        assert not any(map(echoed, flows)) and echoed(kept) and dial(box, "two.test")
    assert not world.witness.saw(b"too late")
    assert live.api.show("a")["grants"] == [] and live.pins() == {("two.test", P2)}
    live.process.logged(reason="revoked", name="one.test")
    assert live.api.refusal("POST", "sandboxes/a/grants", {"target": "one.test:7", "seconds": 0}).startswith("404")


def test_a_worker_goes_on_while_the_daemon_is_stopped_halfway_through_an_order(world: World) -> None:
    daemon = Daemon(world, workers=1)
    box = daemon.attach("a", POLICY)
    large = allowing("two.test:7", *(f"{number}.{'x' * 60}.test" for number in range(20000)))
    with ThreadPoolExecutor() as pool:
        [worker] = daemon.workers()
        with stopped(worker):
            updating = pool.submit(daemon.update, "a", policy=large)
            eventually(lambda: (daemon.state / "sandboxes/a/state.json").stat().st_size > len(large))
            time.sleep(0.2)
            with stopped(daemon.process.pid):
                os.kill(worker, signal.SIGCONT)
                assert all(dial(box, "one.test") for _ in range(20))
        updating.result()
    assert box.resolve("one.test") == [] and dial(box, "two.test")


def test_a_stopped_worker_holds_up_only_the_calls_about_its_own_sandboxes(world: World) -> None:
    daemon = Daemon(world)
    box, other = daemon.attach("a", POLICY), daemon.attach("b", POLICY)
    daemon.attach("c", POLICY)
    daemon.attach("d", POLICY)
    daemon.ok("DELETE", "sandboxes/c")  # so that the stopped worker is the least busy
    with ThreadPoolExecutor() as pool:
        with stopped(worker_of(daemon, "a")):
            calls = [pool.submit(daemon.update, "a", policy=""), pool.submit(daemon.allow, "a", "two.test:7", 60)]
            crowd = [daemon.connect() for _ in range(400)]
            for each in crowd:
                each.sendall(b"GET /v1/sandboxes/a HTTP/1.1\r\nHost: x\r\n\r\n")
            assert daemon.ids() == ["a", "b", "d"] and daemon.metrics()["workers"] == 2
            daemon.allow("b", "two.test:7", 60)
            time.sleep(1.1)
            assert dial(other, "two.test") and dial(daemon.attach("e", POLICY), "one.test")
            assert not any(call.done() for call in calls)
        assert all(call.result() for call in calls) and all(read_all(each)[9:12] == b"200" for each in crowd)
    assert box.resolve("one.test") == [] and dial(box, "two.test")
    assert daemon.metrics()["worker_deaths_total"] == 0


def test_a_run_passes_signals_on_while_a_call_waits_for_its_worker(world: World) -> None:
    path = world.dir / "control.sock"
    run = world.start("sh", "-c", "trap 'echo caught' USR1; echo up; for _ in $(seq 600); do sleep 0.1; done",
                      options=["--control-socket", path])
    eventually(lambda: run.stdout)
    with stopped(run.worker()):
        showing = world.spawn("namegate", "show", "a", "--socket", path)
        time.sleep(0.5)
        run.popen.send_signal(signal.SIGUSR1)
        eventually(lambda: "caught" in run.stdout)
        assert showing.status is None
    showing.ok()


def test_a_worker_that_stays_stopped_is_killed_but_not_one_whose_launcher_was(world: World) -> None:
    """Three at once, since each takes half a minute."""
    daemon = Daemon(world)
    box, run, paused = daemon.attach("a", POLICY), under_run(world, POLICY), world.sandbox(policy=POLICY)
    flow, paused_flow = dial(box, "one.test"), dial(paused, "one.test")
    with stopped(worker_of(daemon, "a")), stopped(run.process.worker()), stopped(paused.process.worker()):
        time.sleep(1.5)  # each has an order to answer by now
        with stopped(paused.process.pid):
            updating = world.spawn("namegate", "update", "a", "--socket", daemon.path, "--policy",
                                   world.write("wider.toml", allowing("one.test:7", "two.test:7")))
            assert updating.wait(60).status == 2 and "the worker did not answer for 30 s" in updating.stderr
            assert run.process.wait().status == 125 and "the worker did not answer" in run.process.stderr
            time.sleep(1.5)
        time.sleep(0.5)
    assert echoed(paused_flow) and paused.process.status is None
    eventually(lambda: {"worker_deaths_total": 1, 'sandboxes{gate="open"}': 1}.items() <= daemon.metrics().items())
    assert not echoed(flow) and box.echoes(P1, 7) and box.resolve("two.test") == []
    assert "two.test" not in (daemon.state / "sandboxes/a/state.json").read_text()


@pytest.mark.parametrize("method", ["PATCH", "DELETE"])
def test_a_call_is_answered_when_the_worker_that_it_waits_for_dies(world: World, method: str) -> None:
    daemon = Daemon(world, workers=1)
    box, [worker] = daemon.attach("a", POLICY), daemon.workers()
    state = daemon.state / "sandboxes/a/state.json"
    with ThreadPoolExecutor() as pool, stopped(worker):
        call = pool.submit(daemon.call, method, "/v1/sandboxes/a", {"policy": allowing("two.test:7")})
        eventually(lambda: "two.test" in state.read_text() if method == "PATCH" else not state.exists())
        os.kill(worker, signal.SIGKILL)
        assert call.result()[0] == {"PATCH": 500, "DELETE": 204}[method]
    eventually(lambda: daemon.metrics()["workers"] == 1)
    if method == "DELETE":
        daemon.ok("PUT", "sandboxes/a", {"netns": box.path, "policy": POLICY})
    eventually(lambda: "error" not in daemon.show("a"))
    assert dial(box, "one.test") and box.resolve("two.test") == [] and "two.test" not in state.read_text()
