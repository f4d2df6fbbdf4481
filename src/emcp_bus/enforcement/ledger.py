"""The shared commit: whatever arrives while one transaction runs goes into the next."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from typing import Any

from msgspec import Struct

from emcp_bus.audit.events import Event, event
from emcp_bus.enforcement.admission import Admission, Ending, Ruling
from emcp_bus.enforcement.entries import Aside, Belated, Closing, Entry, Proof, Toll, needs_settling
from emcp_bus.enforcement.outage import Outage, audit_unavailable
from emcp_bus.enforcement.records import ending_event
from emcp_bus.enforcement.writer import Batch, Writer
from emcp_bus.limits.tally import HEARTBEAT_SECONDS
from emcp_bus.pdp.decision import ALLOW, Decision
from emcp_bus.store.database import Store, StoreUnavailable
from emcp_bus.telemetry.metrics import metrics

logger = logging.getLogger(__name__)

COMMIT_TIMEOUT = 5.0
MAX_BUFFERED = 50_000
_MAX_BATCH = 256
_BUSY_CALLS = 4
_TURNS_TO_GATHER = 6
_RIDE_ALONG_SECONDS = 0.1
_RETRY_SECONDS = 0.25


class _Waiting(Struct):
    entry: Entry
    answer: "asyncio.Future[Any] | None"


class Ledger:
    def __init__(self, store: Store) -> None:
        self._writer = Writer(store)
        self._queue: deque[_Waiting] = deque()
        self._due = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._open_calls: dict[Admission, None] = {}
        """Oldest first: those that may be allowed and have no recorded outcome."""
        self._unrecorded: dict[Admission, Belated] = {}
        """Decided in an outage, though the transaction that they were in may yet land."""
        self._last_commit = self._last_report = time.monotonic()
        self._stopping = False
        self.outage: Outage | None = None
        self._under_way: tuple[list[_Waiting], float] | None = None
        """The running transaction's entries, and when it is overdue."""
        self._task = self._loop.create_task(self._run())

    @property
    def buffered(self) -> int:
        return len(self._queue)

    def admit(self, admission: Admission) -> "asyncio.Future[Ruling | None]":
        """The answer is None if the admission's snapshot no longer holds."""
        self._open_calls[admission] = None
        return self.ask(admission)

    def close_call(
        self, admission: Admission, ending: Ending
    ) -> "asyncio.Future[Decision | None] | None":
        """Gives a future if the caller's next call must find this one settled."""
        outcome = ending_event(admission, ending)
        if needs_settling(admission, ending):
            return self.ask(Closing(admission, ending, outcome, settles=True))
        self._enqueue(Closing(admission, Ending(ending.status), outcome, settles=False))
        return None

    def record(self, entry: Event | Belated) -> None:
        if self.outage and len(self._queue) >= MAX_BUFFERED:
            self.outage.records_dropped += 1
            metrics.records_dropped += 1
        else:
            self._enqueue(entry)

    def ask(self, entry: Entry) -> "asyncio.Future[Any]":
        """Commit it now. The future never fails: without a store, it gives the safe answer."""
        answer = self._loop.create_future()
        if self.outage is None:
            self._queue.append(_Waiting(entry, answer))
            self._due.set()
        else:
            self._divert(_Waiting(entry, answer))
        return answer

    async def close(self) -> None:
        self._stopping = True
        self._due.set()
        try:
            await asyncio.wait_for(self._task, COMMIT_TIMEOUT)
        except TimeoutError:
            logger.error("Stopping with %d audit records that the store never took", self.buffered)
        self._writer.stop()

    def _enqueue(self, entry: Entry) -> None:
        self._queue.append(_Waiting(entry, None))

    async def _run(self) -> None:
        heartbeat = self._loop.create_task(self._beat())
        try:
            while True:
                await self._due.wait()
                if len(self._open_calls) >= _BUSY_CALLS:
                    await self._gather()
                taken = self._take()
                last = self._stopping and not self._queue
                await self._write(taken, last=last)
                if last and not self._due.is_set() and not self._queue and self.outage is None:
                    return
                if self._queue and (self._stopping or self.outage):
                    self._due.set()
        finally:
            heartbeat.cancel()

    async def _gather(self) -> None:
        """Lets the calls that are a few turns of the loop behind share this commit.

        A commit costs as much as a whole call, and a turn with nothing to do takes microseconds.
        """
        for _ in range(_TURNS_TO_GATHER):
            if len(self._queue) >= _MAX_BATCH // 2:
                return
            await asyncio.sleep(0)

    async def _beat(self) -> None:
        """One clock for all that is due, since a timer for each commit would slow each call."""
        while True:
            await asyncio.sleep(_RIDE_ALONG_SECONDS)
            now = time.monotonic()
            if self._under_way is None:
                if self._queue or now - self._last_report > HEARTBEAT_SECONDS:
                    self._due.set()
            elif now > self._under_way[1]:
                taken, self._under_way = self._under_way[0], None
                self._give_up(taken, "it does not answer")

    def _take(self) -> list[_Waiting]:
        queue = self._queue
        if len(queue) > _MAX_BATCH:
            return [queue.popleft() for _ in range(_MAX_BATCH)]
        taken = list(queue)
        queue.clear()
        self._due.clear()
        return taken

    async def _write(self, taken: list[_Waiting], *, last: bool = False) -> None:
        batch = Batch([waiting.entry for waiting in taken], is_last=last)
        if last or not taken or time.monotonic() - self._last_report > HEARTBEAT_SECONDS:
            oldest = next(iter(self._open_calls), None)
            batch.settled_before = oldest.started_at if oldest else time.time()
            batch.closing = last and set(self._open_calls) <= _closed_by(batch)
            self._last_report = time.monotonic()
        self._under_way = taken, time.monotonic() + COMMIT_TIMEOUT
        try:
            try:
                await self._writer.write(batch)
            finally:
                self._under_way = None
        except StoreUnavailable as error:
            self._give_up(taken, error.message)
            await self._recover(taken, batch)
        except Exception:
            logger.exception("A commit failed")
            await self._isolate(taken)
        else:
            self._deliver(taken, batch)
            self._last_commit = time.monotonic()
            self._end_outage()
            if batch.needs_sequel:
                self._due.set()

    def _deliver(self, taken: list[_Waiting], batch: Batch) -> None:
        for waiting, answer in zip(taken, batch.answers, strict=True):
            entry, future = waiting.entry, waiting.answer
            if future is not None and future.done():
                future = None
            if type(entry) is Admission:
                if future is None:
                    self._reconcile(entry, answer)
                    continue
                if answer is not None:
                    entry.ruling = answer
                if not _is_forwarded(answer):
                    del self._open_calls[entry]
            elif type(entry) is Closing:
                self._open_calls.pop(entry.admission, None)
            if future is not None:
                future.set_result(answer)

    def _reconcile(self, admission: Admission, recorded: Ruling | None) -> None:
        """Make the record agree with what the caller was told, or never heard, before it landed."""
        served = self._unrecorded.pop(admission, None)
        went_ahead = served is not None and served.counts
        if recorded is not None and _is_forwarded(recorded):
            if not went_ahead:
                admission.ruling = recorded
                self._open_calls[admission] = None
                self.close_call(admission, Ending("not_sent", detail="the commit came too late"))
            return
        if served is not None and (recorded is None or went_ahead):
            self._queue.appendleft(_Waiting(served, None))
            self._due.set()
        if not went_ahead:
            self._open_calls.pop(admission, None)

    def _give_up(self, taken: list[_Waiting], cause: str) -> None:
        """Answer all who wait, without the store."""
        if self.outage is None:
            logger.error("Calls cannot be recorded: %s", cause)
            metrics.store_outages += 1
            writer = self._writer
            self.outage = Outage(self._last_commit, writer.last_seen.copy(), writer.generation)
        for waiting in taken:
            if belated := self._answer_without_store(waiting):
                self._unrecorded[belated.admission] = belated
        queued, self._queue = self._queue, deque()
        for waiting in queued:
            self._divert(waiting)

    def _divert(self, waiting: _Waiting) -> None:
        if belated := self._answer_without_store(waiting):
            if belated.counts:
                self._enqueue(belated)
            else:
                self.record(belated)
        elif isinstance(waiting.entry, Admission):
            self._open_calls.pop(waiting.entry, None)
        elif _outlives_its_caller(waiting):
            self._enqueue(waiting.entry)

    def _answer_without_store(self, waiting: _Waiting) -> Belated | None:
        entry, future = waiting.entry, waiting.answer
        if future is None or future.done():
            return None
        if not isinstance(entry, Admission):
            future.set_result(_safe_answer(entry))
            return None
        outage = self.outage or Outage(float("-inf"), {}, 0)
        belated = outage.decide(entry, can_record=len(self._queue) < MAX_BUFFERED)
        if not belated.counts:
            self._open_calls.pop(entry, None)
        future.set_result(entry.ruling)
        return belated

    async def _recover(self, taken: list[_Waiting], batch: Batch) -> None:
        if await self._took_effect():
            self._deliver(taken, batch)
        else:
            for waiting in reversed(taken):
                if isinstance(waiting.entry, Admission):
                    self._reconcile(waiting.entry, None)
                elif _outlives_its_caller(waiting):
                    self._queue.appendleft(_Waiting(waiting.entry, None))
        assert self.outage is not None
        if time.time() - self.outage.began > _RETRY_SECONDS:
            await asyncio.sleep(_RETRY_SECONDS)
        self._due.set()

    async def _took_effect(self) -> bool:
        while True:
            with suppress(StoreUnavailable):
                return await self._writer.took_effect()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _isolate(self, taken: list[_Waiting]) -> None:
        """One entry that cannot be written must not fail the others."""
        await self._took_effect()
        if len(taken) != 1:
            for waiting in taken:
                await self._write([waiting])
            return
        entry = taken[0].entry
        self._answer_without_store(taken[0])
        if isinstance(entry, Closing):
            self._open_calls.pop(entry.admission, None)

    def _end_outage(self) -> None:
        # A full disk still takes an empty transaction, so the buffer has to go in first.
        if self.outage is None or len(self._queue) > _MAX_BATCH:
            return
        outage, self.outage = self.outage, None
        seconds = round(time.time() - outage.began, 1)
        logger.warning("Calls are recorded again, after %s s", seconds)
        payload = {"seconds": seconds, "refusals_not_recorded": outage.records_dropped}
        self.record(event("store_recovered", payload=payload))


def _is_forwarded(ruling: Ruling | None) -> bool:
    if ruling is None:
        return False
    return ruling.decision.outcome is ALLOW and ruling.stored_result is None


def _closed_by(batch: Batch) -> set[Admission]:
    return {entry.admission for entry in batch.entries if isinstance(entry, Closing)}


def _outlives_its_caller(waiting: _Waiting) -> bool:
    """Whoever waited for an event and was told that it failed will send it again."""
    entry = waiting.entry
    return isinstance(entry, Closing | Belated) or (isinstance(entry, Event) and not waiting.answer)


def _safe_answer(entry: Entry) -> object:
    match entry:
        case Proof() | Event():
            return False
        case Closing(admission=admission) if admission.account.may_withhold_result:
            return audit_unavailable(admission.decision)
        case Closing():
            return None
        case Aside():
            return audit_unavailable(entry.decision)
        case Toll():
            return 1
    raise AssertionError(entry)
