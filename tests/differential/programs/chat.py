"""A WebSocket client for origin.js: `chat.py URL close|vanish|leave|extensions`."""

import asyncio
import os
import sys
from contextlib import suppress

from websockets.client import connect
from websockets.exceptions import ConnectionClosed


async def chat(url: str, ending: str) -> None:
    fields = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    async with connect(url, extra_headers=fields, subprotocols=["chat"], max_size=None) as peer:
        if ending == "extensions":
            print(peer.response_headers.get("Sec-WebSocket-Extensions"))
            return
        print(peer.subprotocol)
        messages: list[str | bytes] = ["", "héllo", *(os.urandom(size) for size in (1, 125, 126, 65536, 3_000_000))]
        for message in messages:
            await peer.send(message)
            assert await peer.recv() == message
        await peer.send(["in ", "three ", "frames"])
        print(await peer.recv())
        await (await peer.ping())
        await (peer.close(1001, "leaving") if ending == "leave" else peer.send(ending))
        with suppress(ConnectionClosed):
            print(await peer.recv())
    print(peer.close_code, peer.close_reason)


asyncio.run(asyncio.wait_for(chat(*sys.argv[1:]), 30))
