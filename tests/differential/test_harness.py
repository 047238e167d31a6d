"""The harness notices each thing that it is there to notice."""

import dataclasses

import pytest

from harness import REQUESTS, SECRET, SITE, SPLICED, Harness, Route
from origins import nginx
from world import GATE

GET, HELLO = 'curl -sS -H "Authorization: Bearer $TOKEN" https://$SITE/', [f"hello from {SITE}"]
GATED = f"grep -q {GATE} /etc/resolv.conf"


@pytest.mark.parametrize("script, complaint", [
    (f"{GET}; echo more", "with no gate, expected"),
    (f"{GET}; if {GATED}; then echo more; fi", r"\+ client: more"),
    (f"{GET}; if {GATED}; then exit 3; fi", r"\+ status: 3"),
    (f"{GET}; if {GATED}; then {GET} -o again; fi", r"\+ server: 2 GET /"),
    (f"{GET}; getent hosts other.example.test || true", "blocked: not_allowed other.example.test"),
], ids=["a wrong scenario", "the output", "the status", "the server", "a block"])
def test_a_difference_fails(harness: Harness, script: str, complaint: str) -> None:
    nginx(harness)
    with pytest.raises(AssertionError, match=complaint):
        harness.same(script, HELLO, routes=[SPLICED])


@pytest.mark.parametrize("meant, taken", [(SPLICED, REQUESTS), (REQUESTS, SPLICED), (SECRET, REQUESTS)],
                         ids=lambda route: route.name)
def test_another_route_fails(harness: Harness, meant: Route, taken: Route) -> None:
    nginx(harness)
    with pytest.raises(AssertionError, match="the log does not show this route"):
        harness.same(GET, HELLO, routes=[dataclasses.replace(meant, policy=taken.policy)])
