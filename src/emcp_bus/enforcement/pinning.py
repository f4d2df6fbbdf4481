"""Keeps the pins true to the backends: at start, on their change notices, and on a timer."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress

from emcp_bus.audit.chain import record
from emcp_bus.config.capabilities import Manifest
from emcp_bus.config.configuration import Configuration
from emcp_bus.enforcement.enforcer import Enforcer
from emcp_bus.errors import BusError
from emcp_bus.fabric.backend import BackendRpcError, Forwarding
from emcp_bus.fabric.fabric import Fabric
from emcp_bus.fabric.offers import offer_of
from emcp_bus.registry.drift import Sighting, by_backend, findings, note_sighting
from emcp_bus.store import generation
from emcp_bus.store.database import Store
from emcp_bus.store.threads import in_thread

logger = logging.getLogger(__name__)

FIRST_PASS_SECONDS = 5.0
_FIRST_RETRY, _LAST_RETRY = 0.25, 15.0
_BETWEEN_LOOKS = 0.5
"""So that a backend that never stops sending notices cannot keep a worker busy."""


async def look_at(fabric: Fabric, backend: str, manifests: list[Manifest]) -> Sighting:
    """Raises BusError if the backend cannot be asked."""
    asked_at = time.time()
    return Sighting(manifests, await offer_of(fabric, backend), asked_at)


async def watch_definitions(enforcer: Enforcer, first_pass: asyncio.Event | None = None) -> None:
    """Runs until cancelled. Each backend has a task of its own, so none waits for another."""
    watches: dict[str, _Watch] = {}
    configuration = enforcer.snapshot.configuration
    async with asyncio.TaskGroup() as tasks:
        _follow(enforcer, configuration, watches, tasks)
        if first_pass:
            tasks.create_task(_report_first_pass(list(watches.values()), first_pass))
        while True:
            await enforcer.next_snapshot()
            if enforcer.snapshot.configuration is not configuration:
                configuration = enforcer.snapshot.configuration
                _follow(enforcer, configuration, watches, tasks)


def _follow(
    enforcer: Enforcer,
    configuration: Configuration,
    watches: dict[str, "_Watch"],
    tasks: asyncio.TaskGroup,
) -> None:
    """Restart the watches whose backend or capabilities have changed, and leave the others."""
    wanted = {
        name: _Watch(enforcer, configuration, name, manifests)
        for name, manifests in by_backend(configuration).items()
    }
    for name, watch in list(watches.items()):
        if name not in wanted or wanted[name].subject != watch.subject:
            watches.pop(name).stop()
    for name, watch in wanted.items():
        if watches.setdefault(name, watch) is watch:
            watch.start(tasks)


async def _report_first_pass(watches: list["_Watch"], first_pass: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(FIRST_PASS_SECONDS):
            for watch in watches:
                await watch.has_tried.wait()
    first_pass.set()


class _Watch:
    def __init__(
        self, enforcer: Enforcer, configuration: Configuration, name: str, manifests: list[Manifest]
    ) -> None:
        self._enforcer = enforcer
        self._configuration = configuration
        self._name = name
        self._manifests = manifests
        self._interval = configuration.bus.definition_check_interval
        self.subject = configuration.backends[name], manifests, self._interval
        self.has_tried = asyncio.Event()
        self._has_answered = asyncio.Event()
        self._due = asyncio.Event()
        self._last_trouble = ""

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = [tasks.create_task(job) for job in (self._look(), self._listen())]

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _look(self) -> None:
        retry = _FIRST_RETRY
        while True:
            self._due.clear()
            if await self._look_once():
                pause, retry = self._interval, _FIRST_RETRY
            else:
                pause, retry = min(retry, self._interval), min(retry * 2, _LAST_RETRY)
            self.has_tried.set()
            await asyncio.sleep(min(pause, _BETWEEN_LOOKS))
            with suppress(TimeoutError):
                async with asyncio.timeout(pause - _BETWEEN_LOOKS):
                    await self._due.wait()

    async def _look_once(self) -> bool:
        """Whether every capability of the backend now has a definition."""
        enforcer = self._enforcer
        try:
            sighting = await look_at(enforcer.fabric, self._name, self._manifests)
            self._has_answered.set()
            await in_thread(_note, enforcer.store, sighting)
            await enforcer.refresh()
        except BusError as error:
            self._has_answered.clear()
            self._complain(error.with_advice)
            return False
        except Exception:  # Whatever one backend sends, the others must still be watched.
            logger.exception("The definitions of backend %s could not be checked", self._name)
            return False
        causes = [cause for _, cause in sighting.obstacles(self._configuration)]
        self._complain("; ".join(causes[:10]))
        return not causes

    def _complain(self, trouble: str) -> None:
        if trouble and trouble != self._last_trouble:
            logger.warning("Checking the definitions of backend %s: %s", self._name, trouble)
        self._last_trouble = trouble

    async def _listen(self) -> None:
        wanted = {f"{manifest.kind}sListChanged": True for manifest in self._manifests}
        fabric = self._enforcer.fabric
        pause = 1.0
        while True:
            await self._has_answered.wait()
            was_open = False
            try:
                forwarding = Forwarding(headers=await fabric.credentials(self._name, None))
                notices = fabric.connection(self._name).listen(wanted, forwarding)
                async with aclosing(notices):
                    # The acknowledgement counts too: a change may have come just before it.
                    async for _ in notices:
                        self._due.set()
                        pause, was_open = 1.0, True
            except (BusError, BackendRpcError, KeyError) as error:
                logger.debug("Backend %s sends no change notices: %s", self._name, error)
            if was_open:
                # The backend may be restarting as a new release, of which no notice will tell.
                self._due.set()
            await asyncio.sleep(pause)
            pause = min(pause * 2, self._interval)


def _note(store: Store, sighting: Sighting) -> None:
    with store.read() as db:
        if not any(findings(db, sighting)):
            return
    with store.write() as db:
        generation.bump(db)
        record(db, store.keyring, note_sighting(db, sighting))
