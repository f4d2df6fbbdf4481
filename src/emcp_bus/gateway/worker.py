"""One worker process: an enforcer, the gateway on uvicorn, and their chores."""

import asyncio
import gc
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvloop

from emcp_bus.config.bus import Bus
from emcp_bus.enforcement.chores import run_chores
from emcp_bus.enforcement.enforcer import Enforcer
from emcp_bus.enforcement.pinning import watch_definitions
from emcp_bus.enforcement.vitals import publish_vitals
from emcp_bus.gateway.app import Gateway
from emcp_bus.gateway.listening import BACKLOG, Port
from emcp_bus.gateway.peers import Peers
from emcp_bus.gateway.port_server import PortServer
from emcp_bus.gateway.supervisor import GRACE
from emcp_bus.identity.authenticator import Authenticator
from emcp_bus.store.database import Store, open_store
from emcp_bus.telemetry.tracing import BUS_SERVICE, stop_tracing


class _Server(PortServer):
    """Also serves the other workers, and ends the streams when it stops."""

    def __init__(self, gateway: Gateway, port: Port, peers: Peers, ready: Callable[[], None]):
        super().__init__(gateway, gateway, port, GRACE)
        self._gateway, self._peers, self._ready = gateway, peers, ready

    def stop(self) -> None:
        super().stop()
        self._gateway.streams.stop()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        if self._peers.count > 1:
            path = self._peers.socket_of(self._peers.own)
            path.unlink(missing_ok=True)
            listen = asyncio.get_running_loop().create_unix_server
            from_peer = partial(self._connect, from_peer=True)
            self.servers.append(await listen(from_peer, str(path), backlog=BACKLOG))
            await self._gateway.sessions.catch_up()
        await super().startup(sockets)
        self._ready()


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
    """What start-up made lives for ever."""
    gc.collect()
    gc.freeze()
