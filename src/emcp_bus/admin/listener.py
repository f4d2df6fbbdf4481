"""The admin port's server, on the gateway's connections, which bound a request's size and time."""

import asyncio
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn
import uvloop

from emcp_bus.config.bus import Bus
from emcp_bus.gateway.connection import Connection, server_config
from emcp_bus.gateway.listening import Port

_GRACE = 2


def listen(app: Any, port: Port, bus: Bus) -> None:
    """Until SIGTERM."""
    uvloop.run(_Server(app, port, bus).serve())


class _Server(uvicorn.Server):
    def __init__(self, app: Any, port: Port, bus: Bus) -> None:
        super().__init__(server_config(app, _GRACE))
        self._port = port
        self.limits = bus.limits

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, self.handle_exit, signal.SIGTERM, None
        )
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        listener = await asyncio.get_running_loop().create_server(
            partial(Connection, self.config, self.server_state, self),
            sock=self._port.socket,
            ssl=self._port.tls,
            ssl_handshake_timeout=self.limits.header_timeout if self._port.tls else None,
        )
        self.servers, self.started = [listener], True
