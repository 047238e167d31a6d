"""Both ends of some gRPC calls: `calls.py serve ADDRESS CERTIFICATE`, and `calls.py SCENARIO`."""

import hashlib
import os
import queue
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc

TOKEN = ("authorization", f"Bearer {os.environ['TOKEN']}")
STREAMS = 120


def say(line: str) -> None:
    os.write(1, f"{line}\n".encode())


def serve(address: str, certificate: str) -> None:
    everyone = threading.Barrier(STREAMS, timeout=20)

    def talk(messages: Iterator[bytes], call: Any) -> Iterator[bytes]:
        """Echoes messages, but for those that say what to do."""
        say("open")
        count, ending, over = 0, "ended", threading.Event()
        call.add_callback(over.set)
        token = "token" if TOKEN in call.invocation_metadata() else "no token"
        try:
            call.set_trailing_metadata([("sum-bin", b"\0\xff"), ("note", "done")])
            for count, message in enumerate(messages, 1):
                if message == b"fail":
                    call.abort(grpc.StatusCode.NOT_FOUND, "no such thing: é%")
                if message == b"gather":
                    with suppress(threading.BrokenBarrierError):
                        everyone.wait()
                    message = b"alone" if everyone.broken else b"together"
                if message == b"hang":
                    ending = "abandoned"
                    yield message
                    ending = "abandoned" if over.wait(20) else "never told"
                    return
                yield message
        finally:
            say(f"{token}, {count} messages, {ending}")

    pem, server = Path(certificate).read_bytes(), grpc.server(ThreadPoolExecutor(STREAMS + 10))
    methods = {"Talk": grpc.stream_stream_rpc_method_handler(talk)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", methods)])
    server.add_secure_port(f"{address}:443", grpc.ssl_server_credentials([(pem, pem)]))
    server.start()
    server.wait_for_termination()


def call(scenario: str) -> None:
    channel = grpc.secure_channel(os.environ["SITE"], grpc.ssl_channel_credentials())
    grpc.channel_ready_future(channel).result(20)

    def begin(messages: Iterator[bytes], method: str = "Talk", timeout: float = 30, **how: Any) -> Any:
        return channel.stream_stream(f"/Test/{method}")(messages, metadata=[TOKEN], timeout=timeout, **how)

    def finish(stream: Any) -> str:
        replies = []
        with suppress(grpc.RpcError):
            for reply in stream:
                replies.append(reply.decode() if len(reply) < 20 else hashlib.sha256(reply).hexdigest()[:16])
        if stream.code() in (grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED):
            return f"{replies} {stream.code().name}"  # either end may notice first, and each has its own words
        return f"{replies} {stream.code().name} {stream.details()!r} {dict(stream.trailing_metadata())}"

    if scenario == "turns":
        outbox: queue.Queue[bytes] = queue.Queue()
        stream = begin(iter(outbox.get, b"end"))
        for message in (b"", *(os.urandom(3 ** power) for power in range(14))):
            outbox.put(message)
            assert next(stream) == message
        outbox.put(b"end")
    elif scenario == "gather":
        streams = [begin(iter([b"gather"])) for _ in range(STREAMS)]
        stream = streams.pop()
        print(*set(map(finish, streams)), sep="\n")
    elif scenario == "cancel":
        stream = begin(iter([b"hang"]))
        next(stream)
        stream.cancel()
    elif scenario == "deadline":
        stream = begin(iter([b"hang"]), timeout=3)
    elif scenario == "compressed":
        stream = begin(iter([bytes(100_000)]), compression=grpc.Compression.Gzip)
    else:
        stream = begin(iter([b"one", b"fail"]), "Talk" if scenario == "fail" else "Unknown")
    print(finish(stream))
    print(finish(begin(iter([b"again"]))))


if sys.argv[1] == "serve":
    serve(*sys.argv[2:])
else:
    call(sys.argv[1])
