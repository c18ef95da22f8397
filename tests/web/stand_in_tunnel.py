"""Stands in for frpc, the program that Gradio runs for --share. It forwards on loopback only."""

import asyncio
import os
import sys
from contextlib import closing, suppress


def argument(flag):
    return sys.argv[sys.argv.index(flag) + 1]


async def pipe(reader, writer):
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(65_536):
            writer.write(data)
            await writer.drain()


async def forward(reader, writer):
    page_reader, page_writer = await asyncio.open_connection(argument("-i"), argument("-l"))
    await asyncio.gather(pipe(reader, page_writer), pipe(page_reader, writer))


async def main():
    if os.environ.get("STAND_IN_FAILS"):
        print("login to server failed: the stand-in refuses", flush=True)
        return
    server = await asyncio.start_server(forward, "127.0.0.3", 0)
    port = server.sockets[0].getsockname()[1]
    print(f"start proxy success: http://127.0.0.3:{port}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
