"""Open connections to one backend. aiohttp resolves, connects and parses."""

import asyncio
import logging
import select
import ssl
from collections import deque
from functools import partial
from time import monotonic

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.helpers import DEFAULT_CHUNK_SIZE
from yarl import URL

from emcp_bus.config.backends import Backend
from emcp_bus.fabric.backend import BackendError
from emcp_bus.fabric.tls import files_version, tls_context

# uvicorn and Node close an idle connection after 5 s. A request sent on one just then could be
# neither answered nor safely repeated, so the bus lets go first.
_KEEP_IDLE = 4.0
_CONNECT_TIMEOUT = 5.0
_LARGEST_READ = 1 << 20

logger = logging.getLogger(__name__)


class _Handler(ResponseHandler):
    """Unlike TCP, TLS reports a close while reading is paused, ahead of what came before it."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if transport.get_extra_info("sslcontext"):
            # uvloop would read on, and at the close drop what it had yet to decrypt.
            transport.set_read_buffer_limits(high=1, low=0)  # type: ignore[attr-defined]

    def connection_lost(self, exc: BaseException | None) -> None:
        body = self._payload
        if body is not None and not body.is_eof():
            # The parser may be holding back the rest of the last read.
            body._high_water = body._size + _LARGEST_READ
            body._high_water_chunks += _LARGEST_READ
            self.resume_reading()
            if not self._reading_paused:
                self.resume_reading()  # It may have stopped for a pause that was lifted already.
        super().connection_lost(exc)
        if body is not None and not body.is_eof() and body.exception() is None:
            # After a chunk that it cannot parse, aiohttp leaves the reader waiting.
            body.set_exception(aiohttp.ClientPayloadError("The reply was cut short"))


class _StrictHandler(_Handler):
    """For REST. Its replies bear no id and may be any bytes, so only the framing can be checked."""

    _ended_exactly = False
    """Whether the last byte received was the one that completed a reply."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._unread = select.poll()
        self._unread.register(transport.get_extra_info("socket"), select.POLLIN)

    def data_received(self, data: bytes) -> None:
        # The parser does not tell where a reply ended, so it is given the last byte apart.
        super().data_received(data[:-1])
        if data:
            # While paused, it may be holding back earlier bytes.
            was_unfinished = not (self._reading_paused or self._has_ended())
            super().data_received(data[-1:])
            self._ended_exactly = was_unfinished and self._has_ended()

    def connection_lost(self, exc: BaseException | None) -> None:
        # aiohttp would take a reset for the end of a reply that states no length.
        if exc is not None and self._payload is not None and not self._payload.is_eof():
            self._payload.set_exception(exc)
        super().connection_lost(exc)

    @property
    def should_close(self) -> bool:
        # The kernel may have bytes that the event loop has not come round to.
        return super().should_close or not self._ended_exactly or bool(self._unread.poll(0))

    def _has_ended(self) -> bool:
        return self._payload is not None and self._payload.is_eof()


class Socket:
    __slots__ = ("_connection", "idle_until", "parser", "protocol", "transport")

    def __init__(self, connection: Connection, buffer_size: int, *, inflates: bool) -> None:
        if connection.protocol is None or connection.transport is None or connection.closed:
            connection.close()
            raise ConnectionResetError("The connection was closed as soon as it was opened")
        self._connection = connection
        self.protocol: ResponseHandler = connection.protocol
        self.transport: asyncio.Transport = connection.transport
        self.idle_until = 0.0
        self.protocol.set_response_params(
            read_until_eof=True, read_bufsize=buffer_size, auto_decompress=inflates
        )
        self.parser = self.protocol._parser

    def abort(self) -> None:
        # A plain close would first send whatever is still buffered.
        self.protocol.abort()
        self._connection.close()


class Sockets:
    """Idle ones wait here with their parser, which is far cheaper than the connector's pool."""

    def __init__(self, backend: Backend, url: URL, result_size: int) -> None:
        self._backend = backend
        self._url = url
        # Sooner than the call's own timeout, which could not tell that nothing was sent.
        self._timeout = aiohttp.ClientTimeout(connect=min(_CONNECT_TIMEOUT, backend.timeout * 0.8))
        self._connector = aiohttp.TCPConnector(limit=0)
        self.inflates = backend.type != "rest"
        """aiohttp takes half a gzip stream for all of it, which only MCP's JSON would show up."""
        handler: type[ResponseHandler] = _StrictHandler if backend.type == "rest" else _Handler
        self._connector._factory = partial(handler, asyncio.get_running_loop())
        self._origin = aiohttp.ClientRequest("GET", url)
        # Reading pauses at twice this size. A TLS close during a pause would lose what is yet to be
        # inflated, so over TLS there is none before a reply is too large anyway.
        self._buffer_size = max(
            DEFAULT_CHUNK_SIZE, result_size // 2 + 1 if url.scheme == "https" else 0
        )
        self._tls_version: tuple[int, ...] = ()
        self._idle: deque[Socket] = deque()
        self._sweep: asyncio.TimerHandle | None = None
        self._reuses = True

    def reuse(self) -> Socket | None:
        while self._idle:
            socket = self._idle.pop()
            if socket.idle_until > monotonic() and not (
                socket.protocol.should_close or socket.transport.is_closing()
            ):
                socket.protocol._parser, socket.protocol._payload = socket.parser, None
                return socket
            self._drop(socket)
        return None

    async def connect(self) -> Socket:
        if (version := files_version(self._backend)) != self._tls_version:
            self._origin = aiohttp.ClientRequest("GET", self._url, ssl=tls_context(self._backend))
            self._tls_version = version
        try:
            connection = await self._connector.connect(self._origin, [], self._timeout)
            return Socket(connection, self._buffer_size, inflates=self.inflates)
        except (aiohttp.ClientError, OSError) as error:
            raise _unreachable(error) from error

    def give_back(self, socket: Socket) -> None:
        if not self._reuses:
            socket.abort()
            return
        # With no parser, aiohttp sets aside whatever arrives, up to a limit, and `should_close`.
        socket.protocol._parser = None
        socket.idle_until = monotonic() + _KEEP_IDLE
        self._idle.append(socket)
        if self._sweep is None:
            self._close_stale()

    async def close(self) -> None:
        self._stop_reusing()
        await self._connector.close()

    def _drop(self, socket: Socket) -> None:
        protocol = socket.protocol
        # A server may say 408 as it hangs up, which is no fault.
        spoke_unasked = (protocol._buffer or protocol._tail) and protocol.is_connected()
        socket.abort()
        if spoke_unasked and isinstance(protocol, _StrictHandler):
            # Had that come just after the next request, nothing could have told it from the reply.
            message = "Backend %s: it sent more than it was asked for. Connections are not reused."
            logger.warning(message, self._backend.name)
            self._stop_reusing()

    def _stop_reusing(self) -> None:
        self._reuses = False
        while self._idle:
            self._idle.pop().abort()

    def _close_stale(self) -> None:
        while self._idle and self._idle[0].idle_until <= monotonic():
            self._drop(self._idle.popleft())
        loop = asyncio.get_running_loop()
        self._sweep = loop.call_later(_KEEP_IDLE / 4, self._close_stale) if self._idle else None


def _unreachable(error: Exception) -> BackendError:
    if isinstance(error, ssl.CertificateError):
        message = "the backend's TLS certificate is not trusted"
        advice = f"{error}. For a private authority, set the backend's ca_file."
    else:
        message = "the backend cannot be reached"
        advice = f"{str(error) or 'Connecting timed out'}. Check its url, and that it is running."
    return BackendError(message, advice, may_have_run=False)
