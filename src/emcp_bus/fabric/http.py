"""HTTP to one backend, on aiohttp's connections and parser but without its `ClientSession`.

A session costs several times the CPU, and all that it adds is unwanted here: redirects, cookies,
proxies from the environment and silent retries. Going without also shows exactly whether a
request has left.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import aiohttp
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import RequestLimits
from emcp_bus.fabric.backend import BackendError, CredentialRejected, too_large
from emcp_bus.fabric.codings import decoded
from emcp_bus.fabric.secrets import filled, secrets_for
from emcp_bus.fabric.sockets import Socket, Sockets

SLICE = 65_536
_WAIT_FOR_END = 0.25
_BROKEN = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError)


class Response:
    """Must end in `read`, `release` or `abort`."""

    __slots__ = ("_body", "_client", "_socket", "content_type", "headers", "status")

    def __init__(
        self, head: RawResponseMessage, body: aiohttp.StreamReader, on: Socket, of: "HttpClient"
    ) -> None:
        self.status = head.code
        self.headers = head.headers
        self.content_type = _media_type(head.headers.get("Content-Type", ""))
        self._body = body
        self._socket: Socket | None = on
        self._client = of

    async def read_some(self) -> bytes:
        """At most `SLICE` bytes; empty at the end."""
        body = self._body
        try:
            if body is not aiohttp.EMPTY_PAYLOAD and body._buffer:
                return body._read_nowait(SLICE)  # `read` would tell of a later break first.
            return await body.read(SLICE)
        except _BROKEN as error:
            raise _connection_lost(error) from error

    async def read(self) -> bytes | bytearray:
        body, limit = self._body, self._client.result_size
        data: bytes | bytearray
        try:
            if body is not aiohttp.EMPTY_PAYLOAD and body._eof and body._exception is None:
                # The usual reply came whole. Reading it would run the parser a second time.
                data = b"".join(body._buffer)
            else:
                data = bytearray()
                while len(data) <= limit and (chunk := await self.read_some()):
                    data += chunk
            if len(data) > limit:
                raise too_large(limit)
        except BaseException:
            self.abort()
            raise
        self._give_back()
        if not self._client.sockets.inflates and data:
            return decoded(data, self.headers.get("Content-Encoding", "").lower(), limit)
        return data

    def release(self) -> None:
        """Leave the rest unread. The connection is used again if the body ends promptly."""
        if self._body.is_eof():
            self._give_back()
            return
        timer = asyncio.get_running_loop().call_later(_WAIT_FOR_END, self.abort)
        self._body.on_eof(timer.cancel)
        self._body.on_eof(self._give_back)

    def abort(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            socket.abort()

    def _give_back(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            self._client.sockets.give_back(socket)


class HttpClient:
    def __init__(self, backend: Backend, limits: RequestLimits) -> None:
        self._backend = backend
        self.secrets: dict[str, str] = {}
        # A variable that is missing fails this backend's calls, not the whole configuration.
        with suppress(BackendError):
            self.secrets = secrets_for(backend)
        self.url = URL(filled(backend.url or "", self.secrets))
        self.result_size = int(limits.result_size)
        self.sockets = Sockets(backend, self.url, self.result_size)
        self._fixed_headers = (
            f"Host: {self.url.host_port_subcomponent}\r\n"
            "User-Agent: emcp-bus\r\nAccept-Encoding: identity"
        )

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Response:
        """Send a request once. `target` is its path and query, already percent-encoded."""
        request = self._serialise(method, target, headers, body)
        socket = self.sockets.reuse() or await self._connect()
        protocol = socket.protocol
        try:
            if method == "HEAD":
                protocol.set_response_params(skip_payload=True)
                protocol.force_close()
            socket.transport.write(request)
            head, content = await protocol.read()
            while head.code < 200:
                head, content = await protocol.read()
        except BaseException as error:
            socket.abort()
            if isinstance(error, _BROKEN):
                raise _connection_lost(error) from error
            raise
        return Response(head, content, socket, self)

    async def close(self) -> None:
        await self.sockets.close()

    async def _connect(self) -> Socket:
        secrets_for(self._backend)  # Raises, if the url still lacks one.
        return await self.sockets.connect()

    def _serialise(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> bytes:
        lines = [*map(": ".join, headers.items())]
        if not (target + "".join(lines)).isprintable() or " " in target:
            raise BackendError("a header or the path holds a control character", may_have_run=False)
        if body is not None or method in ("POST", "PUT", "PATCH"):
            lines.append(f"Content-Length: {len(body or b'')}")
        head = "\r\n".join([f"{method} {target} HTTP/1.1", self._fixed_headers, *lines, "\r\n"])
        return head.encode() + (body or b"")


def status_error(status: int) -> BackendError:
    """The failure for a status that is no answer. Nothing of that reply may reach the caller."""
    if status in (401, 403):
        kind = CredentialRejected if status == 401 else BackendError
        return kind(
            "the backend did not accept the bus's credential",
            f"It answered HTTP {status}. Check the backend's credential_mode and its secret.",
            may_have_run=False,
        )
    if 300 <= status < 400:
        return BackendError(
            f"the backend answered with a redirect (HTTP {status}), which the bus does not follow",
            "Put the final address in the backend's url.",
            may_have_run=status in (302, 303),
        )
    return BackendError(f"the backend answered HTTP {status}", may_have_run=not 400 <= status < 500)


@lru_cache(maxsize=64)
def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _connection_lost(error: BaseException) -> BackendError:
    return BackendError(
        "the connection to the backend broke before its reply was complete",
        f"The cause was {type(error).__name__}.",
        may_have_run=True,
    )
