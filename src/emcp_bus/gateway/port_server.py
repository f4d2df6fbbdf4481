"""Serves an ASGI app on a port that is already open, until SIGTERM."""

import asyncio
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn

from emcp_bus.gateway.connection import Connection, Limited
from emcp_bus.gateway.listening import BACKLOG, Port, close_port

# Longer than load balancers keep an idle connection, so that they never reuse a closing one.
_IDLE_TIMEOUT = 75
_LAST_USE = 1.0
_LAST_HANDSHAKE = 2.0


class PortServer(uvicorn.Server):
    """uvicorn's main loop and graceful stop, around a listener and a signal handler of our own."""

    def __init__(self, app: Any, owner: Limited, port: Port, grace: int) -> None:
        """`grace` is the seconds that requests get to finish when it stops."""
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_TIMEOUT,
            timeout_graceful_shutdown=grace,
        )
        super().__init__(config)
        self.servers = []
        self._owner, self._port = owner, port

    def stop(self) -> None:
        self.should_exit = True

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.stop)
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        tls = self._tls(self._owner.limits.header_timeout)
        self._listener = await asyncio.get_running_loop().create_server(
            self._connect, sock=self._port.socket.dup(), backlog=BACKLOG, **tls
        )
        self.servers.append(self._listener)
        self.started = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A request that meets a closing connection cannot safely be sent again by anyone.

        So the connections that wait to be accepted are served too, and all get a moment in which
        to be used a last time and told to close.
        """
        loop = asyncio.get_running_loop()
        self._listener.close()
        self.server_state.lame_duck = True  # Retires those whose handshake has yet to end.
        accept = partial(loop.connect_accepted_socket, self._connect, **self._tls(_LAST_HANDSHAKE))
        await asyncio.gather(*map(accept, close_port(self._port)), return_exceptions=True)
        for connection in self.server_state.connections:
            connection.retire(within=_LAST_USE)
        deadline = loop.time() + _LAST_USE
        while self.server_state.connections and loop.time() < deadline:
            await asyncio.sleep(0.05)
        await super().shutdown(sockets)

    def _connect(self, *, from_peer: bool = False) -> Connection:
        return Connection(self.config, self.server_state, self._owner, from_peer=from_peer)

    def _tls(self, timeout: float) -> dict[str, Any]:
        return {"ssl": self._port.tls, "ssl_handshake_timeout": timeout} if self._port.tls else {}
