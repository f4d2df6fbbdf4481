"""The ASGI application on the agents' port."""

from functools import partial

from emcp_bus.enforcement.enforcer import Enforcer
from emcp_bus.gateway.authentication import Authentication, NoToken, profile_of
from emcp_bus.gateway.endpoint import METHODS, Endpoint
from emcp_bus.gateway.exchange import ClientLeft, Exchange, NoRoom, Receive, Scope, Send, refusal
from emcp_bus.gateway.handlers import Handlers
from emcp_bus.gateway.legacy.sessions import Sessions
from emcp_bus.gateway.listening import Address
from emcp_bus.gateway.peers import SESSIONS_PATH, Peers
from emcp_bus.gateway.reports import Reports
from emcp_bus.gateway.room import Room
from emcp_bus.gateway.site import Site
from emcp_bus.identity.authenticator import Authenticator
from emcp_bus.identity.errors import Unauthenticated
from emcp_bus.pdp.decision import Reason
from emcp_bus.wire.jsonrpc import RpcError


class Gateway:
    def __init__(
        self, enforcer: Enforcer, authenticator: Authenticator, address: Address, peers: Peers
    ) -> None:
        self._enforcer = enforcer
        self._authenticator = authenticator
        self._address = address
        self._authentication = Authentication(enforcer, authenticator)
        self._handlers = Handlers(enforcer, self._authentication, peers)
        self.streams = self._handlers.streams
        self.sessions = Sessions(enforcer.store.keyring, peers)
        self._endpoint = Endpoint(self._handlers, self.sessions, peers)
        self._reports = Reports(enforcer, self._authentication)
        self._open_requests = 0
        self._bus = enforcer.snapshot.configuration.bus
        self._site = Site(self._bus, address, enforcer.store)
        self.limits = self._bus.limits
        self._room = Room(self.limits.request_memory)

    async def follow_snapshots(self) -> None:
        while True:
            bus = self._enforcer.snapshot.configuration.bus
            if bus != self._bus:
                self._authenticator.configure(bus)
                self._authenticator.start()
                self._site = Site(bus, self._address, self._enforcer.store)
                self._bus, self.limits = bus, bus.limits
                self._room.size = bus.limits.request_memory
            self._handlers.lists.forget()
            self.streams.wake_all()
            await self._enforcer.next_snapshot()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, site = Exchange(scope, receive, send, self._room), self._site
        self._open_requests += 1
        try:
            exchange.check_repeated_headers()
            if scope["path"] in site.mcp_paths and scope["method"] == "POST":
                self._let_in(exchange)
                caller, proof = await self._authentication.identify(exchange, site.mcp_url)
                await self._endpoint.post(exchange, caller, proof, self.limits)
            else:
                await self._route(exchange, site)
        except Unauthenticated as error:
            await self._challenge(exchange, error)
        except NoRoom as error:
            self._enforcer.count_refusal("OVERLOADED")
            await exchange.refuse(error)
        except RpcError as error:
            await exchange.refuse(error)
        except ClientLeft:
            pass
        finally:
            self._open_requests -= 1
            exchange.connection.on_lost = None
            if exchange.held:
                self._room.give_back(exchange.client_id, exchange.held)

    def _let_in(self, exchange: Exchange) -> None:
        self._site.check_origin(exchange)
        if self._open_requests - self.streams.listening > self.limits.in_flight:
            self._enforcer.count_refusal("OVERLOADED")
            raise refusal(
                503, f"This worker is serving its limit of {self.limits.in_flight} requests"
            )

    async def _route(self, exchange: Exchange, site: Site) -> None:
        path, verb = exchange.scope["path"], exchange.scope["method"]
        if path in ("/healthz", "/readyz"):
            await self._report_health(exchange, path)
            return
        if path == SESSIONS_PATH and exchange.connection.from_peer:
            await self._serve_peer(exchange)
            return
        self._let_in(exchange)
        if verb == "OPTIONS":
            await _answer_preflight(exchange)
        elif path in site.mcp_paths:
            caller, proof = await self._authentication.identify(exchange, site.mcp_url)
            await self._endpoint.other_verb(exchange, caller, proof)
        elif path in site.events_paths and verb == "POST":
            caller, proof = await self._authentication.identify(exchange, site.events_url)
            await self._reports.post(exchange, caller, proof)
        elif path in site.resource.paths and verb in ("GET", "HEAD"):
            await exchange.respond_json(200, site.resource.document)
        elif path in site.issuer_routes:
            state = {"profile_of": partial(profile_of, self._enforcer.snapshot)}
            scope = {**exchange.scope, "state": state}
            await site.issuer_routes[path](scope, exchange.receive, exchange.send)
        else:
            raise refusal(404, f"Nothing is served here by {verb}. MCP is at {site.mcp_url}")

    async def _report_health(self, exchange: Exchange, path: str) -> None:
        status = "ok"
        if path == "/readyz" and self.streams.is_stopping:
            status = "stopping"
        elif path == "/readyz" and not self._enforcer.healthy:
            status = "store unavailable"
        await exchange.respond_json(200 if status == "ok" else 503, {"status": status})

    async def _serve_peer(self, exchange: Exchange) -> None:
        if exchange.scope["method"] == "GET":
            await exchange.respond(200, self.sessions.states())
        else:
            await self.sessions.hear(await exchange.json_body(2 * self.limits.request_size))
            await exchange.respond(200)

    async def _challenge(self, exchange: Exchange, error: Unauthenticated) -> None:
        self._enforcer.count_refusal(Reason.UNAUTHENTICATED)
        challenge = self._site.resource.challenge(None if isinstance(error, NoToken) else error)
        body = {
            "error": error.code,
            "error_description": error.message,
            "reason_code": Reason.UNAUTHENTICATED,
        }
        await exchange.respond_json(error.status, body, (b"www-authenticate", challenge.encode()))


async def _answer_preflight(exchange: Exchange) -> None:
    await exchange.respond(
        200,
        b"",
        (b"access-control-allow-methods", METHODS),
        # The names of mirrored arguments are not known in advance.
        (
            b"access-control-allow-headers",
            exchange.headers.get(b"access-control-request-headers", b""),
        ),
        (b"access-control-max-age", b"600"),
    )
