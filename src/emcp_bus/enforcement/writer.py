"""The thread that runs a worker's transactions, so that its event loop never waits on a disk."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from emcp_bus.audit.chain import Chain
from emcp_bus.audit.events import Event
from emcp_bus.enforcement.commit import Commit
from emcp_bus.enforcement.entries import Entry
from emcp_bus.limits.leases import Leases
from emcp_bus.store.database import Store
from emcp_bus.store.sql import lock, run
from emcp_bus.store.threads import JobThread

_MAX_REMEMBERED = 50_000
# A machine that freezes inside a transaction must not keep its clients' locks from the others.
_RELEASE_LOCKS = "SET idle_in_transaction_session_timeout = '3s'"


class Batch:
    """The entries of one transaction, and what it made of them."""

    def __init__(self, entries: Sequence[Entry], *, is_last: bool) -> None:
        self.entries = entries
        self.is_last = is_last
        self.settled_before: float | None = None
        """If set, the transaction also reports that this writer lives."""
        self.closing = False
        self.answers: list[Any] = []
        self.needs_sequel = False
        """Whether more leases may be due to end than this transaction took."""


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._chain = Chain(store.keyring)
        self._before = self._chain.position()
        self._leases = Leases()
        self._in_doubt: Event | None = None
        self._db: Connection | None = None
        self.last_seen: dict[str, bytes] = {}
        """Totals as they last stood, for rates while the store is away."""
        self.generation = 0
        self._thread = JobThread("ledger")

    def write(self, batch: Batch) -> "asyncio.Future[None]":
        """After a failure, nothing more may be written until `took_effect` has answered."""
        return self._thread.run(self._write, batch)

    def took_effect(self) -> "asyncio.Future[bool]":
        """Whether the failed transaction was committed all the same."""
        return self._thread.run(self._took_effect)

    def stop(self) -> None:
        self._thread.run(self._disconnect)
        self._thread.stop()

    def _write(self, batch: Batch) -> None:
        self._before, self._in_doubt = self._chain.position(), None
        db = self._connection()
        commit = self._store.write_on(db, partial(self._enter, db, batch))
        self._leases.hold(commit.leases)
        batch.needs_sequel = commit.may_leave_leases
        if len(self.last_seen) > _MAX_REMEMBERED:
            self.last_seen = {}
        self.last_seen.update(commit.standing.stored)

    def _enter(self, db: Connection, batch: Batch) -> Commit:
        keyring, writer = self._store.keyring, self._chain.id
        commit = Commit(db, keyring, writer, batch.entries, self._leases, is_last=batch.is_last)
        batch.answers = list(map(commit.enter, batch.entries))
        self.generation = commit.generation
        commit.save()
        if commit.events:
            self._chain.append(db, commit.events)
            self._in_doubt = commit.events[-1]
        if batch.settled_before is not None:
            self._chain.report(db, batch.settled_before, closing=batch.closing)
        return commit

    def _took_effect(self) -> bool:
        self._disconnect()
        db = self._connection()
        landed = self._store.write_on(db, partial(self._has_landed, db))
        if not landed:
            self._chain.restore(self._before)
        return landed

    def _has_landed(self, db: Connection) -> bool:
        # The server may still be finishing the old transaction, which holds this lock.
        lock(db, [self._chain.id])
        return self._in_doubt is not None and self._chain.has_written(db, self._in_doubt)

    def _connection(self) -> Connection:
        if self._db is None:
            self._db = self._store.connect()
            if not self._store.is_sqlite:
                self._store.write_on(self._db, partial(run, self._db, _RELEASE_LOCKS))
        return self._db

    def _disconnect(self) -> None:
        if self._db is not None:
            with suppress(SQLAlchemyError):
                self._db.invalidate()
                self._db.close()
            self._db = None
