"""HTTP/2 as the RFCs have it. nghttpd is the origin, so with no gate it is the cases themselves that are checked."""

import pytest

from harness import PROGRAMS, SITE, Harness
from origins import digest, start
from programs.wire import pattern
from world import P1

SIZE = 300_000


def nghttpd(harness: Harness, *options: str) -> None:
    certificate = harness.world.ca.issue(SITE)
    (harness.home / "file").write_bytes(pattern(SIZE))
    start(harness, P1, 443, "nghttpd", f"--address={P1}", f"--htdocs={harness.home}", *options, "443", certificate,
          certificate)


def test_frames_get_the_answers_that_the_rfcs_prescribe(harness: Harness) -> None:
    nghttpd(harness)
    harness.same(f"python3 {PROGRAMS}/frames.py", ["85 of 85 cases conform"], blocks=["bad_request"])


@pytest.mark.parametrize("client, server", [
    ("--padding=255", "--padding=255"),
    ("--continuation", ""),
    ("--window-bits=8 --connection-window-bits=16", ""),
    ("--header-table-size=0 --header-table-size=4096", "--header-table-size=0"),
    ("--no-content-length --trailer=x-sum:1", "--no-content-length --trailer=x-sum:2"),
    ("--expect-continue", ""),
], ids=["padding", "continuation", "small windows", "header tables", "trailers", "continue"])
def test_nghttp(harness: Harness, client: str, server: str) -> None:
    """nghttp is strict: it fails a stream or a connection on any frame that breaks a rule."""
    nghttpd(harness, "--echo-upload", *server.split())
    harness.same(f"""
        ask() {{ nghttp --timeout=20 {client} -H "authorization: Bearer $TOKEN" --data=file "$@" https://$SITE/file; }}
        ask | sha256sum | cut -c-16
        ask --multiply=5 --null-out --stat | awk '$NF == "/file" {{ print $(NF - 2), $(NF - 1) }}' | uniq -c""",
                 [digest(SIZE), f"5 200 {SIZE // 1024}K"])
