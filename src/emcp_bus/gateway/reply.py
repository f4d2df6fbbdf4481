"""The reply to one POST: plain JSON, unless something must be said before the result."""

from collections.abc import Awaitable, Iterator
from typing import Any

from msgspec import Raw

from emcp_bus.gateway.exchange import JSON_TYPE, Buffer, Exchange
from emcp_bus.wire import sse
from emcp_bus.wire.json import Result, encode
from emcp_bus.wire.jsonrpc import RequestId, RpcError

_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)
_LARGE = 256 * 1024
"""From this size a result is written in slices of the backend's own bytes."""
_LINE_BREAKS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")
_USUAL_ACCEPT = b"application/json, text/event-stream"


class Reply:
    __slots__ = ("_can_be_json", "_exchange", "can_stream", "is_streaming")

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.is_streaming = False
        accept = exchange.headers.get(b"accept", b"*/*")
        if accept == _USUAL_ACCEPT:
            self.can_stream = self._can_be_json = True
        else:
            accept = accept.lower()
            self.can_stream = any(t in accept for t in (b"text/event-stream", b"text/*", b"*/*"))
            self._can_be_json = not self.can_stream or b"json" in accept or b"/*" in accept

    async def open_stream(self) -> None:
        if not self.is_streaming:
            self.is_streaming = True
            await self._exchange.begin(200, _STREAM_HEADERS)

    async def send(self, message: dict[str, Any]) -> None:
        """A notification or request, ahead of the result."""
        await self.open_stream()
        await self._exchange.write(sse.frame(encode({"jsonrpc": "2.0", **message})))

    async def keep_alive(self) -> None:
        await self._exchange.write(sse.KEEP_ALIVE)

    def result(self, request_id: RequestId, result: Result) -> Awaitable[None]:
        as_event = self.is_streaming or not self._can_be_json
        if sum(map(len, result.values())) >= _LARGE:
            return self._write_large(_parts(request_id, result), as_event)
        body = encode({"jsonrpc": "2.0", "id": request_id, "result": result})
        return self.end(sse.frame(body)) if as_event else self._exchange.respond(200, body)

    async def error(self, request_id: RequestId | None, error: RpcError) -> None:
        if self.is_streaming:
            await self.end(sse.frame(encode(error.answering(request_id))))
        else:
            await self._exchange.refuse(error, request_id)

    async def end(self, last_event: bytes = b"") -> None:
        await self.open_stream()
        await self._exchange.write(last_event, last=True)

    async def _write_large(self, parts: list[bytes | Raw], as_event: bool) -> None:
        exchange = self._exchange
        if not as_event:
            length = (b"content-length", b"%d" % sum(map(len, parts)))
            await exchange.begin(200, (JSON_TYPE, length))
            for piece in _slices(parts):
                await exchange.write(piece)
            await exchange.write(b"", last=True)
            return
        await self.open_stream()
        await exchange.write(b"data: ")
        for piece in _slices(parts):
            # In JSON a bare line break is only white space, but it would end the event.
            await exchange.write(bytes(piece).translate(_LINE_BREAKS_TO_SPACES))
        await self.end(b"\n\n")


def _parts(request_id: RequestId, result: Result) -> list[bytes | Raw]:
    parts: list[bytes | Raw] = [b'{"jsonrpc":"2.0","id":%b,"result":{' % encode(request_id)]
    for key, member in result.items():
        parts += (encode(key) + b":", member, b",")
    parts[-1] = b"}}"
    return parts


def _slices(parts: list[bytes | Raw]) -> Iterator[Buffer]:
    for part in parts:
        view = memoryview(part)
        for start in range(0, len(view), _LARGE):
            yield view[start : start + _LARGE]
