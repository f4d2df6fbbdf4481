"""The desktop host's end: one message a line, on standard input and output."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import Any, BinaryIO

from emcp_bus.wire.json import encode

MAX_LINE = 64 * 1024 * 1024


class Host:
    """Uses threads, which unlike the event loop can read files and terminals as well as pipes."""

    def __init__(self) -> None:
        # Not sys.stdin, whose lock a thread that is still reading would hold at exit.
        self._input = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._writer = ThreadPoolExecutor(1)

    async def lines(self) -> AsyncIterator[bytes]:
        """A line over the limit arrives cut, and still longer than `MAX_LINE`."""
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[bytes]()
        room = threading.Semaphore()

        def read() -> None:
            with suppress(RuntimeError):  # The loop has ended.
                for line in chain(_lines(self._input), [b""]):
                    room.acquire()
                    loop.call_soon_threadsafe(queue.put_nowait, line)

        threading.Thread(target=read, daemon=True).start()
        while line := await queue.get():
            room.release()
            if not line.isspace():
                yield line

    async def send(self, message: bytes | dict[str, Any]) -> None:
        line = message if isinstance(message, bytes) else encode(message)
        # In JSON, a raw line break can only be white space.
        line = line.translate(None, b"\r\n")
        await asyncio.get_running_loop().run_in_executor(self._writer, _write, line)


def _lines(source: BinaryIO) -> Iterator[bytes]:
    while line := source.readline(MAX_LINE + 1):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = source.readline(MAX_LINE)
        yield line


def _write(line: bytes) -> None:
    # A host that has gone closes its other pipe too, which ends the bridge.
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()
