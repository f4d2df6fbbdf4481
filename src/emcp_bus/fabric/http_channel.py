"""The Streamable HTTP transport, for both eras."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from emcp_bus.fabric.backend import BackendError, BackendRpcError, too_large
from emcp_bus.fabric.changes import CHANGES
from emcp_bus.fabric.exchange import Exchange, Receiver, Refused, SessionLost
from emcp_bus.fabric.http import SLICE, HttpClient, Response, status_error
from emcp_bus.fabric.messages import Message, malformed, outcome, parse, rpc_error
from emcp_bus.registry.capability import mirrors_for
from emcp_bus.wire import mirrored_headers
from emcp_bus.wire.json import Result
from emcp_bus.wire.revisions import HEADER_MISMATCH, INVALID_REQUEST, MODERN, UNSUPPORTED_VERSION
from emcp_bus.wire.sse import EventParser, EventTooLarge

_SSE = "text/event-stream"
_POST_HEADERS = {"Content-Type": "application/json", "Accept": f"application/json, {_SSE}"}
_TRANSPORT_CODES = (INVALID_REQUEST, HEADER_MISMATCH, UNSUPPORTED_VERSION)
_TRANSPORT_WORDS = re.compile(
    r"(?i)(?:(?:bad request|not found|no|valid|invalid|unknown|expired|missing|or|mcp)\W+)*"
    r"(?:session|server not initialized|unsupported protocol)"
)
_SAYS_NOTHING_OF_ERA = (401, 403, 407, 408, 413, 429)
_RECONNECT_AFTER = 0.5
_WAIT_FOR_STREAM = 1.0
_WAIT_FOR_GOODBYE = 2.0
_name_header = lru_cache(maxsize=1024)(mirrored_headers.encode_value)


class HttpChannel:
    def __init__(self, client: HttpClient, receiver: Receiver) -> None:
        self.revision = MODERN
        self.is_closed = False
        self._client = client
        self._receiver = receiver
        self._target = client.url.raw_path_qs
        self._session_id: str | None = None
        self._credential: Mapping[str, str] = {}
        """The latest one, for the requests that no caller prompts."""
        self._watcher: asyncio.Task[None] | None = None
        self._is_watching = asyncio.Event()
        self._offers_stream = True

    @property
    def has_memory(self) -> bool:
        return self._session_id is not None

    async def exchange(self, exchange: Exchange, body: bytes) -> Result:
        headers = self._headers(exchange.forwarding.headers)
        if self.revision == MODERN:
            _add_mirrored(headers, exchange)
        exchange.is_sent = True
        response = await self._client.send("POST", self._target, headers, body)
        if response.status != 200:
            raise await self._failure(response, exchange.id)
        if exchange.method == "initialize":
            self._session_id = response.headers.get("Mcp-Session-Id")
        if response.content_type == _SSE:
            return outcome(await self._await_reply(response, exchange))
        reply = parse(await response.read())
        if not _answers(reply, exchange):
            raise malformed("it does not bear the id of the request")
        return outcome(reply)

    async def send(self, body: bytes, credential: Mapping[str, str]) -> None:
        response = await self._client.send("POST", self._target, self._headers(credential), body)
        if response.status >= 300:
            raise await self._failure(response, None)
        response.release()

    async def watch(self, credential: Mapping[str, str]) -> None:
        self._credential = credential
        if self._offers_stream and (self._watcher is None or self._watcher.done()):
            self._is_watching.clear()
            self._watcher = asyncio.create_task(self._keep_watching())
        if not self._is_watching.is_set():
            # Some servers hold back the headers of a stream until its first event.
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_FOR_STREAM):
                    await self._is_watching.wait()
            self._is_watching.set()

    async def close(self) -> None:
        was_lost, self.is_closed = self.is_closed, True
        if self._watcher is not None:
            self._watcher.cancel()
        if self._session_id is not None and not was_lost:
            with suppress(BackendError, TimeoutError):
                async with asyncio.timeout(_WAIT_FOR_GOODBYE):
                    headers = self._headers(self._credential)
                    (await self._client.send("DELETE", self._target, headers)).abort()

    def _headers(self, credential: Mapping[str, str]) -> dict[str, str]:
        headers = {**_POST_HEADERS, **credential, "MCP-Protocol-Version": self.revision}
        if self._session_id is not None:
            headers["Mcp-Session-Id"] = self._session_id
        self._credential = credential
        return headers

    async def _await_reply(self, response: Response, exchange: Exchange) -> Message:
        events = EventParser(self._client.result_size)
        while (reply := await self._read_events(response, events, exchange)) is None:
            last_id = events.last_id
            if last_id is None or self.revision == MODERN:
                raise BackendError("the backend ended its stream with no result", may_have_run=True)
            # A handshake-era server may hang up on a long call and expect to be polled.
            await asyncio.sleep(events.retry or _RECONNECT_AFTER)
            try:
                response, events = await self._open_stream(events, exchange.forwarding.headers)
            except (BackendError, BackendRpcError) as error:
                message = "the backend's stream broke off and could not be resumed"
                raise BackendError(message, may_have_run=True) from error
        return reply

    async def _read_events(
        self, response: Response, events: EventParser, exchange: Exchange | None
    ) -> Message | None:
        """Pass messages on until the reply to `exchange` comes, or the stream ends."""
        try:
            while chunk := await response.read_some():
                for data in (found := events.feed(chunk)):
                    message = parse(data)
                    if message.method in CHANGES and not self._may_tell_changes(exchange):
                        continue
                    if message.method is not None:
                        self._receiver.receive(message, exchange)
                    elif exchange is not None and _answers(message, exchange):
                        response.release()
                        return message
                if found and len(chunk) == SLICE:
                    await asyncio.sleep(0)  # Megabytes more may be waiting, and so may other calls.
        except BaseException as error:
            response.abort()
            if isinstance(error, EventTooLarge):
                raise too_large(self._client.result_size) from None
            raise
        response.release()
        return None

    def _may_tell_changes(self, on: Exchange | None) -> bool:
        """All callers share a modern channel, so a change told on a call would reach them all."""
        return self.revision != MODERN or (on is not None and on.method == "subscriptions/listen")

    async def _open_stream(
        self, earlier: EventParser, credential: Mapping[str, str]
    ) -> tuple[Response, EventParser]:
        headers = self._headers(credential) | {"Accept": _SSE}
        del headers["Content-Type"]
        if earlier.last_id:
            headers["Last-Event-ID"] = earlier.last_id
        response = await self._client.send("GET", self._target, headers)
        if response.status != 200 or response.content_type != _SSE:
            response.abort()
            # Not `_failure`: a server that has no route for GET answers 404 to a live session.
            is_absent = response.status in (200, 400, 404, 405)
            no_stream = Refused("the backend offers no stream", may_have_run=False)
            raise no_stream if is_absent else status_error(response.status)
        events = EventParser(self._client.result_size)
        events.last_id, events.retry = earlier.last_id, earlier.retry
        return response, events

    async def _keep_watching(self) -> None:
        events = EventParser(self._client.result_size)
        has_streamed = False
        try:
            while True:
                response, events = await self._open_stream(events, self._credential)
                has_streamed = True
                self._is_watching.set()
                await self._read_events(response, events, None)
                await asyncio.sleep(max(events.retry or 0, _RECONNECT_AFTER))
        except BackendError as error:
            self._is_watching.set()
            self._offers_stream = has_streamed or not isinstance(error, Refused)
            if self._offers_stream:
                self._receiver.interrupted(error)

    async def _failure(self, response: Response, request_id: int | None) -> Exception:
        status = response.status
        if status < 400 or status in _SAYS_NOTHING_OF_ERA:
            response.abort()
            return status_error(status)
        try:
            reply = parse(await response.read())
            error = rpc_error(reply)
        except BackendError:
            reply, error = Message(), BackendRpcError({"code": None, "message": ""})
        is_answer = reply.id is not None and reply.id == request_id
        is_answer &= status >= 500 or not _is_about_transport(error)
        # The specification says 404, but servers modelled on the SDKs' examples say 400.
        blames_session = status == 404 or (status == 400 and "session" in str(error).lower())
        if is_answer:
            return error
        if blames_session and self._session_id is not None:
            self.is_closed = True
            return SessionLost("the backend has ended the session", may_have_run=False)
        if status >= 500:
            return status_error(status)
        advice = f"It said: {str(error)[:200]!r}." if str(error) else "Check the path of its url."
        return Refused(f"the backend answered HTTP {status}", advice, may_have_run=False)


def _is_about_transport(error: BackendRpcError) -> bool:
    """Any other error that bears the request's id may come from a tool that has run."""
    return error.error["code"] in _TRANSPORT_CODES or _TRANSPORT_WORDS.match(str(error)) is not None


def _answers(reply: Message, exchange: Exchange) -> bool:
    # A server that could not read a request reports that under a null id.
    return reply.id == exchange.id or (reply.id is None and reply.result is None)


def _add_mirrored(headers: dict[str, str], exchange: Exchange) -> None:
    headers["Mcp-Method"] = exchange.method
    param = mirrored_headers.NAME_PARAM.get(exchange.method, "")
    if isinstance(name := exchange.params.get(param), str):
        # A URI is not kept: it is the caller's, and may be personal or large.
        encode = _name_header if param == "name" else mirrored_headers.encode_value
        headers["Mcp-Name"] = encode(name)
    capability = exchange.forwarding.capability
    if capability is not None and (mirrors := mirrors_for(capability)):
        headers |= mirrored_headers.param_headers(mirrors, exchange.params.get("arguments"))
