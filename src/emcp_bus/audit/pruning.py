"""Removes the old start of each chain, and seals the place where the chain now begins.

Only events that verify are removed, so pruning never covers up tampering, and an event cannot be
disposed of by making it look old.
"""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select, update

from emcp_bus.audit.batches import take_batch
from emcp_bus.audit.chain import Chain
from emcp_bus.audit.events import event
from emcp_bus.audit.feed import read_cursor
from emcp_bus.audit.walk import ROWS, Fault, Walk, seal_of
from emcp_bus.store.database import Store
from emcp_bus.store.keyring import Key
from emcp_bus.store.marks import read_mark, write_mark
from emcp_bus.store.sql import lock
from emcp_bus.store.tables import audit_chains, audit_events

_BATCH = 1000
"""Small enough that calls do not notice the wait for SQLite's one writer."""
_LAST_PRUNER = "audit pruner"
_SEALING_KEY = "audit pruning key id"
_id = audit_events.c.id


class Pruned(NamedTuple):
    removed: int
    faults: list[Fault]


def prune_steps(
    store: Store, before: float, actor: str, *, spare_unfed: bool = False
) -> Iterator[Pruned]:
    """Prunes a batch at each step. With `spare_unfed`, keeps what the feed has yet to write."""
    with store.read() as db:
        end = db.scalar(select(func.max(_id + 0)).where(audit_events.c.at < before)) or 0
        if spare_unfed:
            end = min(end, read_cursor(db).complete_through)
    if end:
        yield from _Run(store, before, actor).steps(end)


class _Run:
    def __init__(self, store: Store, before: float, actor: str) -> None:
        self._store = store
        self._before = before
        self._actor = actor
        self._walk = Walk(store.keyring)
        self._chain = Chain(store.keyring)
        self._young: set[str] = set()

    def steps(self, end: int) -> Iterator[Pruned]:
        with self._store.write() as db:
            lock(db, [_LAST_PRUNER])
            write_mark(db, _LAST_PRUNER, self._chain.id)
            self._walk.meet_chains(db)
        start, reported = 0, 0
        while start < end:
            ids, chains, start = self._verify_batch(start, end)
            if not self._remove(ids, chains):
                return
            yield Pruned(len(ids), self._walk.faults[reported:])
            reported = len(self._walk.faults)

    def _verify_batch(self, start: int, end: int) -> tuple[list[int], set[str], int]:
        ids, chains = [], set()
        with self._store.read() as db:
            rows, _ = take_batch(db, ROWS.where(_id > start, _id <= end).limit(_BATCH))
            for row in rows:
                is_young = isinstance(row.at, float) and row.at >= self._before
                if is_young or row.chain in self._young:
                    self._young.add(row.chain)
                elif self._walk.step(db, row):
                    ids.append(row.id)
                    chains.add(row.chain)
        return ids, chains, rows[-1].id if rows else end

    def _remove(self, ids: list[int], chains: set[str]) -> bool:
        """False if another pruner has started since: it carries on, and its gaps are no faults."""
        with self._store.write() as db:
            lock(db, [_LAST_PRUNER])
            if read_mark(db, _LAST_PRUNER) != self._chain.id:
                return False
            if not ids:
                return True
            payload = {
                "events": len(ids),
                "before": datetime.fromtimestamp(self._before, UTC),
                "actor": self._actor,
            }
            # Written first, so that SQLite never hands out the id of a removed row again.
            self._chain.append(db, [event("audit_pruned", payload=payload)])
            self._chain.report(db, time.time(), closing=True)
            db.execute(delete(audit_events).where(_id.in_(ids)))
            for chain in chains:
                position = self._walk.positions[chain]
                _seal(db, self._store.keyring.current, chain, position.sequence, position.mac)
        return True


def reseal(store: Store) -> None:
    """Move the seals to the current key, so that an old key can go once its events have."""
    key = store.keyring.current
    with store.read() as db:
        if read_mark(db, _SEALING_KEY) == key.id:
            return
    with store.write() as db:
        lock(db, [_LAST_PRUNER])
        walk = Walk(store.keyring)
        walk.meet_chains(db)
        for chain, start in walk.positions.items():
            if start.sequence and not start.fault:
                _seal(db, key, chain, start.sequence, start.mac)
        write_mark(db, _SEALING_KEY, key.id)


def _seal(db: Connection, key: Key, chain: str, sequence: int, mac: bytes) -> None:
    seal = seal_of(key, chain, sequence, mac)
    change = update(audit_chains).where(audit_chains.c.id == chain)
    db.execute(change.values(pruned_sequence=sequence, pruned_mac=mac, pruned_seal=seal))
