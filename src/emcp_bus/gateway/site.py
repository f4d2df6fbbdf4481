"""Where the bus is reached, from which pages, and what it says there about signing in."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from yarl import URL

from emcp_bus.config.bus import Bus
from emcp_bus.config.exposure import is_loopback
from emcp_bus.gateway.exchange import Exchange, Receive, Scope, Send, refusal
from emcp_bus.gateway.listening import Address
from emcp_bus.identity import embedded
from emcp_bus.identity.metadata import ProtectedResource, origin_of
from emcp_bus.store.database import Store
from emcp_bus.wire.oauth_http import SERVER_METADATA_PATH

Asgi = Callable[[Scope, Receive, Send], Awaitable[None]]

_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
_EXPOSED = (b"access-control-expose-headers", b"mcp-session-id, retry-after, www-authenticate")

logger = logging.getLogger(__name__)


class Site:
    def __init__(self, bus: Bus, address: Address, store: Store) -> None:
        self.mcp_url = bus.public_url or address.url
        public = URL(self.mcp_url)
        self.events_url = str(public.with_path(public.path.rstrip("/")).parent / "events")
        self.mcp_paths = {"/mcp", "/mcp/", public.path}
        self.events_paths = {"/events", URL(self.events_url).path}
        self.resource = ProtectedResource(bus, self.mcp_url)
        self.issuer_routes = _issuer_routes(bus, store, self.mcp_url)
        own = [self.mcp_url]
        if is_loopback(public.host):
            own += [str(public.with_host(name)) for name in _LOCAL_NAMES]
        self._origins = set(_origins_of([*own, *bus.allowed_origins]))
        self._public_host = public.raw_host
        self._checks_host = is_loopback(address.host)
        self._usual_host: bytes | None = None

    def check_origin(self, exchange: Exchange) -> None:
        """Keeps out the pages of other sites, also one whose name was rebound to this machine."""
        host = exchange.headers.get(b"host")
        if self._checks_host and host != self._usual_host:
            if host is not None and not self._is_our_name(host):
                raise refusal(403, "The Host header names neither this machine nor public_url")
            self._usual_host = host
        origin = exchange.headers.get(b"origin")
        if origin is not None:
            if origin not in self._origins:
                raise refusal(403, "This Origin is not among allowed_origins")
            exchange.added = (
                (b"access-control-allow-origin", origin),
                (b"vary", b"origin"),
                _EXPOSED,
            )

    def _is_our_name(self, host: bytes) -> bool:
        try:
            name = URL(f"http://{host.decode('ascii')}").raw_host
        except ValueError:
            return False
        return name == self._public_host or is_loopback(name)


def _origins_of(urls: list[str]) -> Iterator[bytes]:
    for url in urls:
        try:
            yield origin_of(url).encode()
        except ValueError:
            logger.warning("%r is not an origin, such as https://app.example.com", url)


def _issuer_routes(bus: Bus, store: Store, public_url: str) -> dict[str, Asgi]:
    if embedded.settings_of(bus) is None:
        return {SERVER_METADATA_PATH: partial(_refer_to_issuer, str(bus.issuers[0].issuer))}
    from emcp_bus.identity import embedded_app  # Heavy, and of no use in production.

    issuer = embedded.EmbeddedIssuer(bus, store.keyring, store.state_dir)
    return dict.fromkeys(embedded_app.PATHS, embedded_app.issuer_app(issuer, public_url))


async def _refer_to_issuer(issuer: str, scope: Scope, receive: Receive, send: Send) -> None:
    """Clients of 2025-03-26 know no resource metadata, and look for the issuer on our host."""
    location = str(URL(issuer.rstrip("/") + "/.well-known/openid-configuration")).encode()
    headers = (b"location", location), (b"content-length", b"0")
    await send({"type": "http.response.start", "status": 307, "headers": headers})
    await send({"type": "http.response.body"})
