"""The handshake, and the methods and HTTP verbs that the modern revision dropped."""

from contextlib import suppress
from typing import Any

from emcp_bus.fabric.inputs import EVERYTHING
from emcp_bus.gateway.denials import denial_error, not_on_menu
from emcp_bus.gateway.exchange import JSON_TYPE, Exchange, refusal
from emcp_bus.gateway.handlers import Handlers
from emcp_bus.gateway.legacy.inputs import Inputs
from emcp_bus.gateway.legacy.sessions import FRESH, Change, Session, Sessions
from emcp_bus.gateway.legacy.shapes import legacy_error, legacy_result
from emcp_bus.gateway.modern import VERSION_HEADER, check_version_header
from emcp_bus.gateway.params import KINDS, uri_in
from emcp_bus.gateway.reach import count_request
from emcp_bus.gateway.reply import Reply
from emcp_bus.gateway.request import Cancelled, Interruption, Request, invalid_params
from emcp_bus.gateway.results import SERVER_INFO, result_of
from emcp_bus.gateway.subscriptions import ALL_KINDS, MAX_URIS
from emcp_bus.identity.caller import Caller
from emcp_bus.pdp.decision import Decision, Outcome, Reason
from emcp_bus.wire import revisions
from emcp_bus.wire.json import Result, encode
from emcp_bus.wire.jsonrpc import RpcError, check_message, id_of

SESSION_HEADER = b"mcp-session-id"
MAX_BATCH = 100


class LegacyEndpoint:
    def __init__(self, handlers: Handlers, sessions: Sessions) -> None:
        self._handlers = handlers
        self._sessions = sessions
        self._inputs = Inputs(handlers.calls, sessions, handlers.streams)

    def session_of(self, exchange: Exchange, caller: Caller) -> Session | None:
        header = exchange.headers.get(SESSION_HEADER)
        return None if header is None else self._sessions.find(header, caller)

    async def serve(self, request: Request) -> Result:
        is_opening = request.method == "initialize"
        session = None if is_opening else self.session_of(request.exchange, request.caller)
        self._adapt(request, session)
        if session is not None:
            self._sessions.begin(session, request)
        try:
            result = await self._dispatch(request, session)
            if "resultType" in result:
                result = await self._inputs.see_through(request, session, result)
            return legacy_result(result, request.revision)
        except RpcError as error:
            raise legacy_error(error, request.method) from None
        finally:
            if session is not None:
                self._sessions.finish(session, request)

    async def accept(self, message: dict[str, Any], exchange: Exchange, caller: Caller) -> None:
        """A notification, or the response to a request of ours."""
        session = self.session_of(exchange, caller)
        if session is None:
            return
        if "method" not in message:
            change = Change(session.id, "answer", message)
        elif message["method"] == "notifications/cancelled":
            change = Change(session.id, "cancel", (message.get("params") or {}).get("requestId"))
        else:
            return
        await self._announce(caller, change)

    async def serve_batch(self, messages: list[Any], exchange: Exchange, caller: Caller) -> None:
        """Each element is checked and authorised alone, in turn."""
        revision = _revision(exchange, self.session_of(exchange, caller))
        if revision != revisions.OLDEST_LEGACY or not 0 < len(messages) <= MAX_BATCH:
            rule = f"A batch holds 1 to {MAX_BATCH} messages of revision {revisions.OLDEST_LEGACY}"
            raise RpcError(revisions.INVALID_REQUEST, rule, status=400)
        for message in messages:
            if exchange.connection.is_lost:
                return
            if (response := await self._answer_in_batch(message, exchange, caller)) is not None:
                opening = b"," if exchange.has_begun else b"["
                if not exchange.has_begun:
                    await exchange.begin(200, (JSON_TYPE,))
                await exchange.write(opening + encode(response))
        await (exchange.write(b"]", last=True) if exchange.has_begun else exchange.respond(202))

    async def stream(self, exchange: Exchange, caller: Caller) -> None:
        """GET: changes of the lists and of subscribed resources. It replaces an earlier one."""
        session = self._required_session(exchange, caller)
        reply, interruption = Reply(exchange), Interruption()
        interruption.follow(exchange.connection)
        subscriptions = self._handlers.subscriptions
        with (
            suppress(Cancelled),
            subscriptions.listener(caller, session.capabilities, reply, ALL_KINDS) as listener,
            self._sessions.streaming(session, listener, interruption) as name,
        ):
            await self._announce(caller, Change(session.id, "stream", name))
            with interruption:
                await listener.subscribe_to(self._sessions.state_of(session.id).uris)
                await reply.open_stream()
                await reply.keep_alive()  # Some proxies hold the headers back until a byte follows.
                await self._handlers.streams.watch(caller, reply, listener.review)
        await reply.end()

    async def end_session(self, exchange: Exchange, caller: Caller) -> None:
        await self._announce(caller, Change(self._required_session(exchange, caller).id, "end"))
        await exchange.respond(200)

    def _required_session(self, exchange: Exchange, caller: Caller) -> Session:
        check_version_header(exchange)
        session = self.session_of(exchange, caller)
        if session is None:
            exchange.added += ((b"allow", b"POST"),)
            raise refusal(405, "Without an Mcp-Session-Id header, only POST is served")
        return session

    def _adapt(self, request: Request, session: Session | None) -> None:
        request.revision = _revision(request.exchange, session)
        if session is None:
            request.log_level = FRESH.log_level
        else:
            request.log_level = self._sessions.state_of(session.id).log_level
            request.capabilities = session.capabilities if request.reply.can_stream else {}

    async def _dispatch(self, request: Request, session: Session | None) -> Result:
        if request.method in KINDS:
            return await self._handlers.calls.serve(request)
        await self._handlers.spend_proof(request)
        match request.method:
            case "initialize":
                return self._initialize(request)
            case "ping":
                return {}
            case "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe":
                if session is None:
                    raise invalid_params(f"{request.method} needs a session; initialize first")
                await count_request(self._handlers.enforcer, request.caller)
                await self._sessions.announce(self._change_by(request, session))
                return {}
        return await self._handlers.of_both_eras(request)(request)

    def _initialize(self, request: Request) -> Result:
        wanted = request.text_param("protocolVersion")
        revision = wanted if wanted in revisions.LEGACY else revisions.NEWEST_LEGACY
        declared = request.object_param("capabilities")
        carried: dict[str, Any] = {
            name: {part: {} for part in parts if part in declared[name]}
            for name, parts in EVERYTHING.items()
            if isinstance(declared.get(name), dict)
        }
        session_id = self._sessions.open(request.caller, revision, carried)
        request.exchange.added += ((SESSION_HEADER, session_id),)
        return result_of(
            protocolVersion=revision,
            capabilities=self._handlers.lists.capabilities(request.caller),
            serverInfo=SERVER_INFO,
        )

    def _change_by(self, request: Request, session: Session) -> Change:
        if request.method == "logging/setLevel":
            if (level := request.text_param("level")) not in revisions.LOG_LEVELS:
                raise invalid_params(f"params.level is one of {', '.join(revisions.LOG_LEVELS)}")
            return Change(session.id, "level", level)
        uri = uri_in(request.params.get("uri"))
        if request.method == "resources/unsubscribe":
            return Change(session.id, "unsubscribe", uri)
        if not self._handlers.subscriptions.may_subscribe(request, uri):
            raise not_on_menu("resource", uri)
        if len({uri, *self._sessions.state_of(session.id).uris}) > MAX_URIS:
            raise invalid_params(f"A session subscribes to at most {MAX_URIS} resources")
        return Change(session.id, "subscribe", uri)

    async def _announce(self, caller: Caller, change: Change) -> None:
        await count_request(self._handlers.enforcer, caller)
        await self._sessions.announce(change)

    async def _answer_in_batch(self, message: Any, exchange: Exchange, caller: Caller) -> Any:
        try:
            check_message(message)
            if "method" not in message or "id" not in message:
                await self.accept(message, exchange, caller)
                return None
            if message["method"] == "initialize":
                raise RpcError(revisions.INVALID_REQUEST, "initialize cannot be in a batch")
            # The batch may have outlasted its token.
            if await self._handlers.authentication.lapse_of(caller) is Reason.UNAUTHENTICATED:
                raise denial_error(Decision(Outcome.DENY, Reason.UNAUTHENTICATED))
            request = Request(message, caller, None, exchange)
            request.reply.can_stream = False
            return {"jsonrpc": "2.0", "id": request.id, "result": await self.serve(request)}
        except RpcError as error:
            return error.answering(id_of(message))
        except Cancelled:
            return None


def _revision(exchange: Exchange, session: Session | None) -> str:
    if session is not None:
        return session.revision
    named = exchange.text(VERSION_HEADER)
    return named if named is not None and named in revisions.LEGACY else revisions.OLDEST_LEGACY
