"""Sends an HTTP/2 server the frames for which RFC 9113 and RFC 7541 prescribe an answer, each case on a connection of
its own. Prints the cases that got another answer, and how many got the right one. The server must have a /file."""

import os
import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import suppress

from hpack import Decoder, Encoder

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
END_STREAM, ACK, END_HEADERS, PADDED, HAS_PRIORITY = 1, 1, 4, 8, 32
PROTOCOL_ERROR, FLOW_CONTROL_ERROR, STREAM_CLOSED, FRAME_SIZE_ERROR, COMPRESSION_ERROR = 1, 3, 5, 6, 9
ENABLE_PUSH, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 2, 4, 5
SITE = os.environ["SITE"]
GET = [(":method", "GET"), (":scheme", "https"), (":authority", SITE), (":path", "/file"),
       ("authorization", f"Bearer {os.environ['TOKEN']}")]
POST = [(":method", "POST"), *GET[1:]]
Fields = list[tuple[str, str]]


def frame(kind: int, stream: int, payload: bytes = b"", flags: int = 0) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def block(fields: Fields, huffman: bool = True) -> bytes:
    """Refers to no earlier block."""
    return b"".join(Encoder().encode([(name, value, True)], huffman=huffman) for name, value in fields)


def head(fields: Fields = GET, stream: int = 1, flags: int = END_STREAM | END_HEADERS) -> bytes:
    return frame(HEADERS, stream, block(fields), flags)


def raw_head(payload: bytes, flags: int = 0) -> bytes:
    return frame(HEADERS, 1, payload, END_STREAM | END_HEADERS | flags)


def setting(key: int, value: int) -> bytes:
    return frame(SETTINGS, 0, struct.pack(">HI", key, value))


def word(value: int) -> bytes:
    return value.to_bytes(4, "big")


def of_connection(*codes: int) -> set[str]:
    return {f"GOAWAY {code}" for code in codes}


def of_stream(*codes: int) -> set[str]:
    """5.4.1: a stream error may be treated as one of the connection."""
    return {f"RST_STREAM {code}" for code in codes} | of_connection(*codes)


ANSWERED, ALIVE = {"status 200"}, {"PING"}
MALFORMED = of_stream(PROTOCOL_ERROR) | {"status 400", "status 403"}  # 8.1.1: a response may come first
BROKEN, MISSIZED = of_connection(PROTOCOL_ERROR), of_connection(FRAME_SIZE_ERROR)
UNDECODABLE = of_connection(COMPRESSION_ERROR)
OPEN, UNFINISHED, PROBE = head(POST, flags=END_HEADERS), head(flags=END_STREAM), frame(PING, 0, b"12345678")
LAST = frame(DATA, 1, b"body", END_STREAM)
STALL = setting(INITIAL_WINDOW_SIZE, 0)
EXTRA = block([("x-more", "1")])

CASES: dict[str, tuple[bytes, set[str]]] = {
    "4.1 an unknown type": (frame(99, 0, b"x") + PROBE, ALIVE),
    "4.1 unknown flags": (frame(PING, 0, bytes(8), 0x16), ALIVE),
    "4.1 the reserved bit": (head(stream=1 << 31 | 1), ANSWERED),
    "4.2 DATA of the largest size": (OPEN + frame(DATA, 1, bytes(16384), END_STREAM), ANSWERED),
    "4.2 DATA that is too large": (OPEN + frame(DATA, 1, bytes(16385)), of_stream(FRAME_SIZE_ERROR)),
    "4.2 HEADERS that is too large": (raw_head(block(GET + [("x", "x" * 16400)], huffman=False)), MISSIZED),
    "4.3 a block that stops short": (raw_head(b"\x40"), UNDECODABLE),
    "4.3 PRIORITY inside a block": (UNFINISHED + frame(PRIORITY, 1, bytes(5)), BROKEN),
    "4.3 another stream inside a block": (UNFINISHED + head(stream=3), BROKEN),
    "5.1 DATA on an idle stream": (LAST, of_connection(PROTOCOL_ERROR, STREAM_CLOSED)),
    "5.1 RST_STREAM on an idle stream": (frame(RST_STREAM, 1, word(8)), BROKEN),
    "5.1 WINDOW_UPDATE on an idle stream": (frame(WINDOW_UPDATE, 1, word(1)), BROKEN),
    "5.1 CONTINUATION on an idle stream": (frame(CONTINUATION, 1, block(GET), END_HEADERS), BROKEN),
    "5.1 DATA on a half-closed stream": (STALL + head() + LAST, of_stream(STREAM_CLOSED)),
    "5.1 HEADERS on a half-closed stream": (STALL + head() + head(), of_stream(STREAM_CLOSED)),
    "5.1 WINDOW_UPDATE on a half-closed stream": (head() + frame(WINDOW_UPDATE, 1, word(1)), ANSWERED),
    "5.1.1 an even stream": (head(stream=2), BROKEN),
    "5.1.1 a gap in the streams": (head(stream=101), ANSWERED),
    "5.5 an unknown type inside a block": (UNFINISHED + frame(99, 1, b"x"), BROKEN),
    "6.1 DATA on stream 0": (frame(DATA, 0, b"x"), BROKEN),
    "6.1 padded DATA": (OPEN + frame(DATA, 1, b"\3body\0\0\0", END_STREAM | PADDED), ANSWERED),
    "6.1 empty DATA": (OPEN + frame(DATA, 1) + frame(DATA, 1, b"", END_STREAM), ANSWERED),
    "6.1 DATA with too much padding": (OPEN + frame(DATA, 1, b"\6body", END_STREAM | PADDED), BROKEN),
    "6.2 HEADERS on stream 0": (head(stream=0), BROKEN),
    "6.2 padded HEADERS": (raw_head(b"\2" + block(GET) + b"\0\0", PADDED), ANSWERED),
    "6.2 HEADERS with a priority": (raw_head(bytes(5) + block(GET), HAS_PRIORITY), ANSWERED),
    "6.2 HEADERS with too much padding": (raw_head(b"\xff" + block(GET), PADDED), BROKEN),
    "6.3 PRIORITY on an idle stream": (frame(PRIORITY, 3, bytes(5)) + head(), ANSWERED),
    "6.3 PRIORITY on stream 0": (frame(PRIORITY, 0, word(1) + b"\0"), BROKEN),
    "6.3 PRIORITY of the wrong size": (OPEN + frame(PRIORITY, 1, bytes(4)), of_stream(FRAME_SIZE_ERROR)),
    "6.4 RST_STREAM on stream 0": (frame(RST_STREAM, 0, word(8)), BROKEN),
    "6.4 RST_STREAM of the wrong size": (OPEN + frame(RST_STREAM, 1, bytes(3)), MISSIZED),
    "6.5 an acknowledgement with a payload": (frame(SETTINGS, 0, bytes(6), ACK), MISSIZED),
    "6.5 SETTINGS on a stream": (frame(SETTINGS, 1), BROKEN),
    "6.5 SETTINGS of the wrong size": (frame(SETTINGS, 0, bytes(3)), MISSIZED),
    "6.5.2 ENABLE_PUSH of 2": (setting(ENABLE_PUSH, 2), BROKEN),
    "6.5.2 a window that is too large": (setting(INITIAL_WINDOW_SIZE, 1 << 31), of_connection(FLOW_CONTROL_ERROR)),
    "6.5.2 a frame size that is too small": (setting(MAX_FRAME_SIZE, 16383), BROKEN),
    "6.5.2 a frame size that is too large": (setting(MAX_FRAME_SIZE, 1 << 24), BROKEN),
    "6.5.2 an unknown setting": (setting(255, 1) + head(), ANSWERED),
    "6.7 PING": (PROBE, ALIVE),
    "6.7 PING on a stream": (frame(PING, 1, bytes(8)), BROKEN),
    "6.7 PING of the wrong size": (frame(PING, 0, bytes(6)), MISSIZED),
    "6.8 GOAWAY on a stream": (frame(GOAWAY, 1, bytes(8)), BROKEN),
    "6.8 GOAWAY after a request": (head() + frame(GOAWAY, 0, bytes(8)), ANSWERED),
    "6.9 no increment for the connection": (frame(WINDOW_UPDATE, 0, word(0)), BROKEN),
    "6.9 no increment for a stream": (OPEN + frame(WINDOW_UPDATE, 1, word(0)), of_stream(PROTOCOL_ERROR)),
    "6.9 WINDOW_UPDATE of the wrong size": (frame(WINDOW_UPDATE, 0, bytes(3)), MISSIZED),
    "6.9.1 a window of one byte": (setting(INITIAL_WINDOW_SIZE, 1) + head(), {"DATA 1"}),
    "6.9.1 a window opened by hand": (STALL + head() + frame(WINDOW_UPDATE, 1, word(3)), {"DATA 3"}),
    "6.9.1 the connection's window overflows": (
        frame(WINDOW_UPDATE, 0, word(2 ** 31 - 1)), of_connection(FLOW_CONTROL_ERROR)),
    "6.9.1 a stream's window overflows": (
        OPEN + frame(WINDOW_UPDATE, 1, word(2 ** 31 - 1)), of_stream(FLOW_CONTROL_ERROR)),
    "6.9.2 a window opened by a setting": (STALL + head() + setting(INITIAL_WINDOW_SIZE, 2), {"DATA 2"}),
    "6.10 two CONTINUATIONs": (
        UNFINISHED + frame(CONTINUATION, 1, EXTRA) + frame(CONTINUATION, 1, EXTRA, END_HEADERS), ANSWERED),
    "6.10 CONTINUATION on stream 0": (UNFINISHED + frame(CONTINUATION, 0, EXTRA, END_HEADERS), BROKEN),
    "6.10 CONTINUATION after DATA": (OPEN + frame(DATA, 1, b"x") + frame(CONTINUATION, 1, EXTRA, END_HEADERS), BROKEN),
    "7 an unknown error code": (OPEN + frame(RST_STREAM, 1, word(255)) + head(stream=3), ANSWERED),
    "8.1 trailers": (OPEN + frame(DATA, 1, b"body") + raw_head(EXTRA), ANSWERED),
    "8.1 trailers that do not end the stream": (OPEN + frame(HEADERS, 1, EXTRA, END_HEADERS), MALFORMED),
    "8.1.1 a body that is too long": (head(POST + [("content-length", "1")], flags=END_HEADERS) + LAST, MALFORMED),
    "8.1.1 a body that is too short": (head(POST + [("content-length", "9")], flags=END_HEADERS) + LAST, MALFORMED),
    "8.2.1 a name in capitals": (head(GET + [("X-Big", "1")]), MALFORMED),
    "8.2.2 Connection": (head(GET + [("connection", "keep-alive")]), MALFORMED),
    "8.2.2 TE: trailers": (head(GET + [("te", "trailers")]), ANSWERED),
    "8.2.2 another TE": (head(GET + [("te", "gzip")]), MALFORMED),
    "8.3 an unknown pseudo-header": (head([(":other", "1"), *GET]), MALFORMED),
    "8.3 a response's pseudo-header": (head([(":status", "200"), *GET]), MALFORMED),
    "8.3 a pseudo-header after a field": (head([GET[-1], *GET[:-1]]), MALFORMED),
    "8.3 a pseudo-header in trailers": (OPEN + head(GET[:1]), MALFORMED),
    "8.3.1 an empty path": (head([*GET[:3], (":path", "")]), MALFORMED),
    **{f"8.3.1 no {GET[at][0]}": (head(GET[:at] + GET[at + 1:]), MALFORMED) for at in (0, 1, 3)},
    **{f"8.3.1 a second {GET[at][0]}": (head([GET[at], *GET]), MALFORMED) for at in (0, 1, 3)},
    "8.4 PUSH_PROMISE from a client": (OPEN + frame(PUSH_PROMISE, 1, word(2) + block(GET), END_HEADERS), BROKEN),
    "HPACK 2.3.3 an index past the tables": (raw_head(block(GET) + b"\xc6"), UNDECODABLE),
    "HPACK 4.2 a size update first": (raw_head(b"\x20" + block(GET)), ANSWERED),
    "HPACK 4.2 a size update last": (raw_head(block(GET) + b"\x20"), UNDECODABLE),
    "HPACK 5.2 no Huffman coding": (raw_head(block(GET, huffman=False)), ANSWERED),
    "HPACK 5.2 a whole byte of padding": (raw_head(block(GET) + b"\0\1x\x82\x1f\xff"), UNDECODABLE),
    "HPACK 5.2 padding of zeros": (raw_head(block(GET) + b"\0\1x\x81\x18"), UNDECODABLE),
    "HPACK 6.1 index 0": (raw_head(block(GET) + b"\x80"), UNDECODABLE),
    "HPACK 6.3 a table larger than allowed": (raw_head(b"\x3f\xe1\xff\xff\x07" + block(GET)), UNDECODABLE),
}


def answers(sent: bytes) -> Iterator[str]:
    """Sends the frames once both sides' settings are in force."""
    context, decoder = ssl.create_default_context(), Decoder()
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(socket.create_connection((SITE, 443), 10), server_hostname=SITE) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0))
        with connection.makefile("rb") as incoming:
            while len(start := incoming.read(9)) == 9:
                kind, flags, payload = start[3], start[4], incoming.read(int.from_bytes(start[:3], "big"))
                if kind == SETTINGS and not flags & ACK:
                    with suppress(OSError):  # the server need not read it all
                        connection.sendall(frame(SETTINGS, 0, flags=ACK) + sent)
                    sent = b""
                elif kind == HEADERS:
                    yield f"status {dict(decoder.decode(payload)).get(':status')}"
                elif kind == DATA:
                    yield f"DATA {len(payload)}"
                elif kind == PING and flags & ACK:
                    yield "PING"
                elif kind in (RST_STREAM, GOAWAY):
                    code = int.from_bytes(payload[4:8] if kind == GOAWAY else payload, "big")
                    yield f"{'GOAWAY' if kind == GOAWAY else 'RST_STREAM'} {code}"


def conforms(name: str, sent: bytes, right: set[str]) -> bool:
    got = []
    try:
        for answer in answers(sent):
            if answer in right:
                return True
            got.append(answer)
    except OSError as error:
        got.append(type(error).__name__)
    print(f"{name}: {got}, not {' or '.join(sorted(right))}", flush=True)
    return False


print(sum(conforms(name, *case) for name, case in CASES.items()), "of", len(CASES), "cases conform")
