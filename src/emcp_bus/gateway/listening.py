"""The port, opened once and shared by all workers."""

import resource
import socket
import ssl
from contextlib import suppress
from typing import NamedTuple

from yarl import URL

from emcp_bus.config.bus import Tls
from emcp_bus.errors import BusError

BACKLOG = 4096
_OPEN_FILES = 65536


class Address(NamedTuple):
    """What the bus listens on."""

    scheme: str
    host: str
    port: int

    @property
    def url(self) -> str:
        host = "localhost" if self.host in ("0.0.0.0", "::", "") else self.host
        return str(URL.build(scheme=self.scheme, host=host, port=self.port, path="/mcp"))


class Port(NamedTuple):
    socket: socket.socket
    address: Address
    tls: ssl.SSLContext | None


def open_port(host: str, port: int, tls: Tls | None, options: str) -> Port:
    context = None if tls is None else _tls_context(tls)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise BusError(
            f"Cannot listen on {host}, port {port}: {cause}.", f"Choose another with {options}."
        ) from None
    scheme = "http" if context is None else "https"
    return Port(listener, Address(scheme, host, listener.getsockname()[1]), context)


def close_port(port: Port) -> list[socket.socket]:
    """Gives the connections that waited to be accepted, which closing alone would reset."""
    waiting = []
    with port.socket, suppress(OSError):
        port.socket.setblocking(False)
        while True:
            waiting.append(port.socket.accept()[0])
    return waiting


def allow_many_connections() -> None:
    """A call in flight holds two sockets, and a shell's usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        raise BusError(
            f"Cannot serve TLS with {tls.cert_file} and {tls.key_file}: {error.strerror}.",
            "They must be a PEM certificate chain and its key, without a passphrase.",
        ) from None
    return context
