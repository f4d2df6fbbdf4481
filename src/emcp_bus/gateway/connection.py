"""uvicorn's HTTP connection, with the limits that it lacks and a cheap notice of disconnection."""

import asyncio
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal, Protocol

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)
from uvicorn.server import ServerState

from emcp_bus.config.bus import RequestLimits
from emcp_bus.wire.json import encode
from emcp_bus.wire.jsonrpc import REFUSED, RpcError

_JSON_REPLY = STATUS_LINE[200] + b"%bcontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
# uvicorn reads on after each response, and each request that it queues takes kilobytes.
_MAX_UNANSWERED = 100


@lru_cache(maxsize=1)
def _lines(*headers: tuple[bytes, bytes]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])


class Limited(Protocol):
    @property
    def limits(self) -> RequestLimits: ...


class Connection(HttpToolsProtocol):
    """The app finds it at `scope["state"]["connection"]`.

    A timer runs only while part of a request is outstanding, so one that arrives whole costs none.
    """

    # Past 30 attributes, Python would give each connection a dictionary of its own, and slow it.
    __slots__ = (
        "_ahead",
        "_awaiting",
        "_chunk_size",
        "_idle_since",
        "_idle_timer",
        "_owner",
        "_read_timer",
        "_received",
        "_write_timer",
        "from_peer",
        "is_lost",
        "on_lost",
    )

    def __init__(
        self, config: Config, server_state: ServerState, owner: Limited, *, from_peer: bool = False
    ) -> None:
        super().__init__(config, server_state, {"connection": self})
        self.from_peer = from_peer
        self.is_lost = False
        self.on_lost: Callable[[], None] | None = None
        """Plain ASGI would need a second task for each call to learn this."""
        self._owner = owner
        self._awaiting: Literal["head", "body"] | None = "head"
        self._received = 0
        """The bytes so far of the part that is awaited."""
        self._chunk_size = 0
        self._read_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None
        self._idle_since: float | None = None
        self._ahead: Sequence[RequestResponseCycle] = ()
        """The requests that a pipelined one had to wait for."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._close_if_idle()
        self._time_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for cycle in self._ahead:  # uvicorn tells only the last request, not the one being served.
            cycle.disconnected = True
        self._idle_timer.cancel()
        self._await(None)
        self._stop_timing_writes()
        self.app_state = {}
        self.is_lost = True
        if self.on_lost is not None:
            self.on_lost()

    def data_received(self, data: bytes) -> None:
        self._idle_since = None
        self._chunk_size = len(data)
        if self._awaiting is None:
            self._awaiting = "head"
        try:
            while data:
                data = self._feed(data)
        except HttpParserError:
            self._refuse(400, "The request is not valid HTTP")
        if self._awaiting is None or self.transport.is_closing():
            return
        self._received += self._chunk_size
        limits = self._owner.limits
        if self._awaiting == "head" and self._received > limits.header_size:
            self._refuse_large_head()
        elif self._received > limits.header_size + 4 * limits.request_size:
            # The app has sent its 413. The rest was read so far only so that the client gets it.
            self.transport.close()
        elif not self.pipeline:  # Else it is we who have stopped reading.
            self._time_reading()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._awaiting = "head"
        self._idle_since = None

    def on_headers_complete(self) -> None:
        limit = self._owner.limits.header_size
        may_be_large = self._received + self._chunk_size > limit or not self._chunk_size
        if may_be_large and self._head_size() > limit:
            self._refuse_large_head()
            raise ValueError("the head is too large")  # The only way to stop the parser.
        if not self.parser.should_upgrade():
            if self.cycle is not None and not self.cycle.response_complete:
                self._queue_behind(self.cycle)
            self._await("body")
            super().on_headers_complete()
            self.headers = []  # Trailers must not pass for headers.

    def on_message_complete(self) -> None:
        self._await(None)
        self._chunk_size = 0  # Whatever else the chunk holds is of the next request.
        if not self.parser.should_upgrade():
            super().on_message_complete()
            if self.cycle.response_complete:  # It was refused before its body had arrived.
                self._idle_since = self.loop.time()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
            if self._awaiting is not None and not self.pipeline:
                self._time_reading()
        else:
            # uvicorn would set a timer here and cancel it at the next request, for every call.
            self.flow.resume_reading()
            self._idle_since = self.loop.time()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._time_writing()

    def resume_writing(self) -> None:
        super().resume_writing()
        if not self.transport.is_closing():
            self._stop_timing_writes()

    def body_at_once(self, receive: Any, limit: int) -> bytes | None:
        """A small body that has arrived whole, without ASGI's wait and message."""
        cycle = receive.__self__
        if cycle.more_body or cycle.disconnected or len(cycle.body) > limit:
            return None
        return bytes(cycle.body)

    def reply_at_once(self, send: Any, body: bytes) -> bool:
        """Writes a 200 with a JSON body in one system call, where ASGI's `send` makes two.

        False if the connection is in any but the ordinary state.
        """
        cycle = send.__self__
        is_ordinary = cycle.keep_alive and not cycle.disconnected and not self.flow.write_paused
        if not is_ordinary or cycle.scope["method"] != "POST":
            return False
        self.transport.write(_JSON_REPLY % (_lines(*cycle.default_headers), len(body), body))
        cycle.response_started = cycle.response_complete = True
        cycle.on_response()
        return True

    def _feed(self, data: bytes) -> bytes:
        """Returns what must be fed again."""
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as offer:
            # Java's client offers HTTP/2 by default, and the parser then skips the body.
            verb, version = self.parser.get_method(), self.parser.get_http_version().encode()
            if verb == b"CONNECT":
                raise HttpParserError from None
            fields = [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
            self.parser = HttpRequestParser(self)
            first = b"%b %b HTTP/%b" % (verb, self.url, version)
            return b"\r\n".join([first, *fields, b"", data[offer.args[0] :]])
        return b""

    def _queue_behind(self, last: RequestResponseCycle) -> None:
        self._ahead = [cycle for cycle in (*self._ahead, last) if not cycle.response_complete]
        if len(self._ahead) >= _MAX_UNANSWERED:
            raise ValueError("too many requests are pipelined")

    def _head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def _await(self, part: Literal["body"] | None) -> None:
        self._awaiting = part
        self._received = 0
        if self._read_timer is not None:
            self._read_timer.cancel()
            self._read_timer = None

    def _close_if_idle(self) -> None:
        idle = 0.0 if self._idle_since is None else self.loop.time() - self._idle_since
        if idle >= self.timeout_keep_alive or self.transport.is_closing():
            if self._write_timer is None:  # Closing waits until the client has read everything.
                self._time_writing()
            self.transport.close()
        else:
            left = self.timeout_keep_alive - idle
            self._idle_timer = self.loop.call_later(left, self._close_if_idle)

    def _time_reading(self) -> None:
        if self._read_timer is None:
            limits = self._owner.limits
            seconds = limits.header_timeout if self._awaiting == "head" else limits.body_timeout
            self._read_timer = self.loop.call_later(seconds, self._refuse_slow_request, seconds)

    def _time_writing(self) -> None:
        self._write_timer = self.loop.call_later(
            self._owner.limits.body_timeout,
            self._drop_if_stalled,
            self.transport.get_write_buffer_size(),
        )

    def _stop_timing_writes(self) -> None:
        if self._write_timer is not None:
            self._write_timer.cancel()
            self._write_timer = None

    def _drop_if_stalled(self, unsent: int) -> None:
        if self.transport.get_write_buffer_size() < unsent:
            self._time_writing()
        else:
            self.transport.abort()

    def _refuse_large_head(self) -> None:
        limit = self._owner.limits.header_size
        self._refuse(431, f"The headers are larger than the limit of {limit} bytes")

    def _refuse_slow_request(self, seconds: float) -> None:
        if self._received and (self._awaiting == "head" or not self.cycle.response_started):
            part = "headers" if self._awaiting == "head" else "body"
            self._refuse(408, f"The request's {part} did not arrive within {seconds:g} s")
        self.transport.close()

    def _refuse(self, status: int, message: str) -> None:
        if self.transport.is_closing():
            return
        cycle = self.cycle
        # While an earlier request is being served, a refusal would pass for its answer.
        is_served = self._awaiting == "body" and not self.pipeline
        if cycle is None or cycle.response_complete or (is_served and not cycle.response_started):
            body = encode(RpcError(REFUSED, message).answering(None))
            head = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d"
            self.transport.write(STATUS_LINE[status] + head % len(body) + b"\r\n\r\n" + body)
        self.transport.close()
