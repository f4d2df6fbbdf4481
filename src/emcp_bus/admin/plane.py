"""What every request on the admin port works with. What the metrics do not need loads late."""

import asyncio
import math
import threading
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING

from emcp_bus.config.bus import Bus
from emcp_bus.config.codec import bus_in
from emcp_bus.registry.revisions import content_of, current_number
from emcp_bus.store.database import Store, StoreUnavailable
from emcp_bus.store.threads import in_thread

if TYPE_CHECKING:
    from emcp_bus.control.operators import Doorkeeper
    from emcp_bus.enforcement.follower import SnapshotReader
    from emcp_bus.enforcement.snapshot import Snapshot

PATIENCE = 3.0


class Plane:
    def __init__(self, store: Store, bus: Bus, *, on_loopback: bool) -> None:
        self.store = store
        self.bus = bus
        """As last seen, for what must work while the store is down."""
        self.on_loopback = on_loopback
        self._revision = 0
        self._reader: SnapshotReader | None = None
        self._reading = threading.Lock()
        self._overdue_at = math.inf

    @cached_property
    def doorkeeper(self) -> "Doorkeeper":
        from emcp_bus.control.operators import Doorkeeper

        return Doorkeeper(self.store.keyring)

    def follow(self) -> None:
        """Keeps `bus` up to date, and the snapshot too once somebody has wanted one. Blocks."""
        if self._reader is not None:
            self.snapshot()
            return
        with self.store.read() as db:
            if (revision := current_number(db)) != self._revision:
                self.bus, self._revision = bus_in(content_of(db, revision)), revision

    def snapshot(self) -> "Snapshot":
        """What is in force at this moment. Blocks."""
        from emcp_bus.enforcement.follower import SnapshotReader

        with self._reading:
            self._reader = self._reader or SnapshotReader(self.store)
            self._overdue_at = monotonic() + PATIENCE
            try:
                snapshot = self._reader.read()
            finally:
                self._overdue_at = math.inf
        self.bus = snapshot.configuration.bus
        return snapshot

    async def snapshot_in_time(self) -> "Snapshot":
        """Once a read is overdue, no request waits behind it."""
        if (left := min(self._overdue_at - monotonic(), PATIENCE)) > 0:
            with suppress(TimeoutError):
                return await asyncio.wait_for(in_thread(self.snapshot), left)
        raise StoreUnavailable("The store does not answer.")
