"""Plays one end of a connection step by step, and says what it saw: `wire.py HOST PORT tls|plain STEP...`.

    send TEXT      `|` ends a line, and $TOKEN is the variable's value
    fill N         sends N bytes of a body
    head           reads up to an empty line, and tells the first one
    read N [RATE]  reads N bytes of a body, at RATE bytes a second
    rest [RATE]    reads to the end, and tells how that came: close_notify, fin, reset or silence
    pause SECONDS
    finish         stops sending: close_notify under TLS, and then a FIN
    fin            only the FIN
    reset          once the peer's kernel has taken everything
"""

import fcntl
import os
import socket
import ssl
import struct
import sys
import termios
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

PATIENCE = 20


def pattern(size: int) -> bytes:
    """Its period is prime, so no piece of a usual size can be lost, repeated or moved unnoticed."""
    return (bytes(range(251)) * (size // 251 + 1))[:size]


class Wire:
    """TLS runs in memory, as only then can it stop in one direction, and tell the ways to end apart."""

    def __init__(self, connection: socket.socket, context: ssl.SSLContext | None, name: str | None = None) -> None:
        connection.settimeout(PATIENCE)
        self._socket, self._in, self._out = connection, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context and context.wrap_bio(self._in, self._out, server_side=not name, server_hostname=name)
        self._unread, self._end = bytearray(), ""
        while self._tls and not self._end:
            try:
                self._tls.do_handshake()
                self._flush()
                self._decrypt()
                break
            except ssl.SSLWantReadError:
                self._flush()
                self._in.write(self._receive())

    def play(self, steps: Iterable[str]) -> Iterator[str]:
        for step in steps:
            verb, _, argument = step.partition(" ")
            try:
                if seen := getattr(self, verb)(argument):
                    yield seen
            except OSError:
                yield f"could not {verb}"

    def send(self, text: str) -> None:
        self._write(text.replace("|", "\r\n").replace("$TOKEN", os.environ.get("TOKEN", "")).encode())

    def fill(self, size: str) -> None:
        self._write(pattern(int(size)))

    def head(self, _: str) -> str:
        while b"\r\n\r\n" not in self._unread and not self._end:
            self._more()
        head, whole, self._unread = self._unread.partition(b"\r\n\r\n")
        return head.decode().splitlines()[0] if whole else f"no head, {self._end}"

    def read(self, argument: str) -> str:
        size, _, rate = argument.partition(" ")
        return self._body(int(size), rate)

    def rest(self, rate: str) -> str:
        return f"{self._body(sys.maxsize, rate)}, {self._end}"

    def pause(self, seconds: str) -> None:
        time.sleep(float(seconds))

    def finish(self, _: str) -> None:
        with suppress(ssl.SSLWantReadError):
            if self._tls:
                self._tls.unwrap()
        with suppress(OSError):  # the peer need not wait for this
            self._flush()
            self._socket.shutdown(socket.SHUT_WR)

    def fin(self, _: str) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def reset(self, _: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while any(fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4))) and time.monotonic() < deadline:
            time.sleep(0.005)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._socket.close()

    def _body(self, size: int, rate: str) -> str:
        began = time.monotonic()
        while len(self._unread) < size and not self._end:
            self._more()
            if rate:
                time.sleep(max(0, began + len(self._unread) / int(rate) - time.monotonic()))
        body, self._unread = self._unread[:size], self._unread[size:]
        return f"{len(body)} bytes" if body == pattern(len(body)) else f"{len(body)} other bytes"

    def _write(self, data: bytes) -> None:
        for at in range(0, len(data), 1 << 16):
            (self._tls or self._out).write(data[at:at + (1 << 16)])
            self._flush()

    def _flush(self) -> None:
        if self._out.pending:
            self._socket.sendall(self._out.read())

    def _receive(self) -> bytes:
        try:
            data = self._socket.recv(1 << 16)
            self._end = "" if data else "fin"
            return data
        except (ConnectionError, TimeoutError) as error:
            self._end = "silence" if isinstance(error, TimeoutError) else "reset"
            return b""

    def _more(self) -> None:
        if self._tls:
            self._in.write(self._receive())
            self._decrypt()
        else:
            self._unread += self._receive()

    def _decrypt(self) -> None:
        with suppress(ssl.SSLWantReadError):
            with suppress(ssl.SSLZeroReturnError):
                while self._tls and (data := self._tls.read(1 << 16)):
                    self._unread += data
            self._end = "close_notify"


def main(host: str, port: str, security: str, *steps: str) -> None:
    with socket.create_connection((host, int(port)), timeout=3) as connection:
        for seen in Wire(connection, ssl.create_default_context() if security == "tls" else None, host).play(steps):
            print(seen, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
