"""One worker process: an enforcer, the gateway on uvicorn, and their chores."""

import asyncio
import gc
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
import uvloop

from emcp_bus.config.bus import Bus
from emcp_bus.enforcement.chores import run_chores
from emcp_bus.enforcement.enforcer import Enforcer
from emcp_bus.enforcement.pinning import watch_definitions
from emcp_bus.enforcement.vitals import publish_vitals
from emcp_bus.gateway.app import Gateway
from emcp_bus.gateway.connection import Connection, server_config
from emcp_bus.gateway.listening import BACKLOG, Port, close_port
from emcp_bus.gateway.peers import Peers
from emcp_bus.gateway.supervisor import GRACE
from emcp_bus.identity.authenticator import Authenticator
from emcp_bus.store.database import Store, open_store
from emcp_bus.telemetry.tracing import BUS_SERVICE, stop_tracing

_LAST_USE = 1.0
_LAST_HANDSHAKE = 2.0


class _Server(uvicorn.Server):
    """uvicorn's main loop and graceful stop, around listeners and signal handlers of our own."""

    def __init__(self, gateway: Gateway, port: Port, peers: Peers, ready: Callable[[], None]):
        super().__init__(server_config(gateway, GRACE))
        self._gateway, self._port, self._peers, self._ready = gateway, port, peers, ready

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        def stop() -> None:
            self.should_exit = True
            self._gateway.streams.stop()

        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop)
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        loop = asyncio.get_running_loop()
        self.servers = []
        if self._peers.count > 1:
            path = self._peers.socket_of(self._peers.own)
            path.unlink(missing_ok=True)
            from_peer = partial(self._connect, from_peer=True)
            self.servers.append(
                await loop.create_unix_server(from_peer, str(path), backlog=BACKLOG)
            )
            await self._gateway.sessions.catch_up()
        tls = self._tls(self._gateway.limits.header_timeout)
        self._listener = await loop.create_server(
            self._connect, sock=self._port.socket.dup(), backlog=BACKLOG, **tls
        )
        self.servers.append(self._listener)
        self.started = True
        self._ready()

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
        return Connection(self.config, self.server_state, self._gateway, from_peer=from_peer)

    def _tls(self, timeout: float) -> dict[str, Any]:
        return {"ssl": self._port.tls, "ssl_handshake_timeout": timeout} if self._port.tls else {}


@dataclass(frozen=True)
class Worker:
    folder: Path
    bus: Bus
    """Only says where the store is. All else comes from the revision in force."""
    port: Port
    peers: Peers

    def run(self, ready: Callable[[], None]) -> None:
        with open_store(self.folder, self.bus) as store:
            uvloop.run(self._serve(store, ready))
        stop_tracing(BUS_SERVICE)

    async def _serve(self, store: Store, ready: Callable[[], None]) -> None:
        async with Enforcer(store) as enforcer:
            authenticator = Authenticator(enforcer.snapshot.configuration.bus, store.keyring)
            authenticator.start()
            try:
                gateway = Gateway(enforcer, authenticator, self.port.address, self.peers)
                await self._serve_with_chores(enforcer, gateway, ready)
            finally:
                await authenticator.close()

    async def _serve_with_chores(
        self, enforcer: Enforcer, gateway: Gateway, ready: Callable[[], None]
    ) -> None:
        """A chore that fails takes the worker down, to be replaced by a whole one."""
        pinned = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            chores = [
                group.create_task(chore)
                for chore in (
                    gateway.follow_snapshots(),
                    watch_definitions(enforcer, first_pass=pinned),
                    run_chores(enforcer),
                    publish_vitals(enforcer),
                )
            ]
            await pinned.wait()
            _spare_the_collector()
            server = _Server(gateway, self.port, self.peers, ready)
            await server.serve()
            if cut_off := server.server_state.tasks:
                await asyncio.wait(cut_off, timeout=2)  # They record how they ended.
            for chore in chores:
                chore.cancel()


def _spare_the_collector() -> None:
    """What start-up made lives for ever, and nearly all that a call makes is freed by counting."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
