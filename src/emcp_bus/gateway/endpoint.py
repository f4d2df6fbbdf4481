"""/mcp: one URL for every revision."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import aiohttp

from emcp_bus.config.bus import RequestLimits
from emcp_bus.fabric.backend import BackendError
from emcp_bus.fabric.messages import as_object
from emcp_bus.gateway.denials import failure_error
from emcp_bus.gateway.exchange import Exchange, refusal
from emcp_bus.gateway.handlers import Handlers
from emcp_bus.gateway.homes import Homes
from emcp_bus.gateway.legacy.endpoint import LegacyEndpoint
from emcp_bus.gateway.legacy.sessions import Sessions
from emcp_bus.gateway.lists import LISTS
from emcp_bus.gateway.modern import check_version_header, is_modern, read_envelope
from emcp_bus.gateway.params import KINDS
from emcp_bus.gateway.peers import Peers
from emcp_bus.gateway.request import Cancelled, Interruption, Request
from emcp_bus.gateway.results import signed
from emcp_bus.gateway.rounds import HeldElsewhere
from emcp_bus.identity.caller import Caller
from emcp_bus.wire.json import Result
from emcp_bus.wire.jsonrpc import RequestId, RpcError, check_message, id_of, parse

METHODS = b"GET, POST, DELETE"

_CACHEABLE = frozenset({*LISTS, "server/discover", "resources/read"})


class Endpoint:
    def __init__(self, handlers: Handlers, sessions: Sessions, peers: Peers) -> None:
        self._handlers = handlers
        self._legacy = LegacyEndpoint(handlers, sessions)
        self._peers = peers
        self._homes = Homes(handlers.enforcer, peers) if peers.count > 1 else None

    async def post(
        self, exchange: Exchange, caller: Caller, proof: str | None, limits: RequestLimits
    ) -> None:
        body = await exchange.json_body(limits.request_size)
        message = parse(body, limits.json_depth)
        if self._homes is not None and await self._served_at_home(exchange, caller, body, message):
            return
        modern = is_modern(message, exchange)
        if type(message) is list and not modern:
            await self._handlers.authentication.spend(proof)
            await self._legacy.serve_batch(message, exchange, caller)
            return
        try:
            check_message(message)
        except RpcError as error:
            await exchange.refuse(error, id_of(message))
            return
        if "id" not in message or "method" not in message:
            await self._accept(message, exchange, caller, proof, modern)
            return
        request = Request(message, caller, proof, exchange)
        request.may_move = modern
        try:
            await self._answer(request, modern)
        except HeldElsewhere as held:
            if not await self._hand_over(held.worker, exchange, body, request.id):
                # Its call is gone with that worker. The ordinary way says so, and records it.
                request.may_move = False
                await self._answer(request, modern)

    async def other_verb(self, exchange: Exchange, caller: Caller, proof: str | None) -> None:
        if exchange.scope["method"] == "GET" and await self._served_at_home(exchange, caller):
            return
        await self._handlers.authentication.spend(proof)
        match exchange.scope["method"]:
            case "GET":
                await self._legacy.stream(exchange, caller)
            case "DELETE":
                await self._legacy.end_session(exchange, caller)
            case _:
                exchange.added += ((b"allow", METHODS),)
                raise refusal(405, "This HTTP method is not served")

    async def _answer(self, request: Request, modern: bool) -> None:
        reply = request.reply
        try:
            try:
                if modern:
                    result = signed(await self._modern(request), request.method in _CACHEABLE)
                else:
                    result = await self._legacy.serve(request)
            finally:
                request.conclude()
        except RpcError as error:
            await reply.error(request.id, error)
        except Cancelled:
            await reply.end()  # A cancelled request gets no response.
        except asyncio.CancelledError:  # The bus is stopping, and the time to finish has run out.
            await reply.error(request.id, _stopped("the bus"))
        else:
            await reply.result(request.id, result)

    def _modern(self, request: Request) -> Awaitable[Result]:
        is_call = request.method in KINDS
        try:
            read_envelope(request)
        except RpcError as error:
            if not is_call:
                raise
            return self._handlers.calls.refuse_malformed(request, error)
        request.interruption.follow(request.exchange.connection)
        return self._handlers.calls.serve(request) if is_call else self._other_than_call(request)

    async def _other_than_call(self, request: Request) -> Result:
        handler = self._handlers.of_modern_era(request)
        await self._handlers.spend_proof(request)
        return await handler(request)

    async def _accept(
        self,
        message: dict[str, Any],
        exchange: Exchange,
        caller: Caller,
        proof: str | None,
        modern: bool,
    ) -> None:
        """A notification or a response. Over HTTP, none has a meaning in the modern revision."""
        check_version_header(exchange)
        await self._handlers.authentication.spend(proof)
        if not modern:
            await self._legacy.accept(message, exchange, caller)
        await exchange.respond(202)

    async def _served_at_home(
        self, exchange: Exchange, caller: Caller, body: bytes | None = None, message: Any = None
    ) -> bool:
        if self._homes is None or exchange.connection.from_peer:
            return False
        if body is not None and as_object(message).get("method") != "subscriptions/listen":
            home = self._homes.for_message(caller, message)
            return home is not None and await self._hand_over(home, exchange, body, id_of(message))
        if (home := self._homes.for_stream(caller)) is None:
            return False
        capacity = self._handlers.enforcer.snapshot.configuration.bus.limits.in_flight
        with self._handlers.streams.room_to_listen(caller, capacity):
            return await self._hand_over(home, exchange, body, id_of(message))

    async def _hand_over(
        self, worker: int, exchange: Exchange, body: bytes | None, request_id: RequestId | None
    ) -> bool:
        """False only if that worker never got the request, which may then be served here."""
        interruption = Interruption()
        interruption.follow(exchange.connection)  # That worker sees the caller leave, too.
        try:
            with suppress(Cancelled), interruption:
                await self._peers.hand_over(worker, exchange, body)
        except aiohttp.ClientConnectorError:
            return False
        except aiohttp.ClientError:
            if exchange.has_begun:
                exchange.connection.transport.close()
            else:
                await exchange.refuse(_stopped("a worker of the bus"), request_id)
        return True


def _stopped(who: str) -> RpcError:
    return failure_error(BackendError(f"{who} stopped before an answer came", may_have_run=True))
