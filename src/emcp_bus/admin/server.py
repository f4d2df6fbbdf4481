"""The process behind the admin port. Workers import this module, so it imports little itself."""

import logging
import select
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from emcp_bus.audit.summaries import Summariser
from emcp_bus.config.bus import Bus
from emcp_bus.config.exposure import is_loopback
from emcp_bus.errors import BusError
from emcp_bus.gateway.listening import Port
from emcp_bus.store.database import open_store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdminPort:
    folder: Path
    bus: Bus
    port: Port

    @property
    def url(self) -> str:
        return (self.bus.admin_url or self.port.address.url.removesuffix("/mcp")).rstrip("/")

    def run(self, ready: Callable[[], None]) -> None:
        ready()  # The port is open already, and agents need nothing of it.
        with open_store(self.folder, self.bus) as store:
            _repeat("Summarising the audit log", Summariser(store).step)
            # A replica that nobody connects to needs no web server.
            select.select([self.port.socket], [], [])
            from emcp_bus.admin.front import build_front
            from emcp_bus.admin.listener import listen
            from emcp_bus.admin.plane import PATIENCE, Plane

            plane = Plane(store, self.bus, on_loopback=is_loopback(self.port.address.host))
            # The request that waits must meet the admin_url in force, not that of the bus's start.
            _repeat("Following the configuration", plane.follow).wait(PATIENCE)
            listen(build_front(plane), self.port, self.bus)


def _repeat(name: str, chore: Callable[[], bool | None]) -> threading.Event:
    """In a thread, each second; or at once, while the chore says that there is more to do.

    The event is set once it has been tried.
    """
    tried = threading.Event()

    def for_ever() -> None:
        failing = False
        while True:
            try:
                has_more, failing = chore(), False
            except Exception as error:
                if not failing:
                    unforeseen = not isinstance(error, BusError)
                    logger.error("%s fails, and is retried: %s", name, error, exc_info=unforeseen)
                has_more, failing = False, True
            tried.set()
            time.sleep(0 if has_more else 1)

    threading.Thread(target=for_ever, name=name, daemon=True).start()
    return tried
