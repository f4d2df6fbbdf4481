"""A place in the log from which every later event will be seen, also one that commits late.

PostgreSQL hands out ids before their transactions commit, so a reader can see 8 while 7 is still
on its way. The cursor remembers such gaps until every transaction that could fill them has ended.
"""

import time
from collections.abc import Iterator, Sequence

from msgspec import Struct
from sqlalchemy import BigInteger, Connection, Text, func, or_, select

from emcp_bus.audit.batches import take_batch
from emcp_bus.audit.search import Filter
from emcp_bus.store.tables import audit_events

BATCH = 2000
_GAPS_IN_A_QUERY = 200
_GRACE_SECONDS = 60.0
"""A transaction draws its first id a moment before it gets a number of its own."""

_id = audit_events.c.id


class Gap(Struct, frozen=True):
    first: int
    last: int
    noticed_at: float
    horizon: int
    """Only a transaction with a lower number can fill it."""


class Cursor(Struct, frozen=True):
    last: int = 0
    gaps: tuple[Gap, ...] = ()

    @property
    def complete_through(self) -> int:
        return min((gap.first - 1 for gap in self.gaps), default=self.last)


def near_end(db: Connection) -> Cursor:
    """A cursor past every event that is visible now."""
    newest = db.scalar(select(func.max(_id))) or 0
    start = max(newest - BATCH, 0)
    seen = db.scalars(select(_id).where(_id > start, _id <= newest).order_by(_id)).all()
    return Cursor(newest, tuple(_new_gaps(db, start, seen)))


def read_on(
    db: Connection, cursor: Cursor, wanted: Filter | None = None
) -> tuple[list[str], Cursor]:
    """The next events, and the cursor to keep once they are safely handed over."""
    # Asked first: whatever had ended by then is visible to the queries below.
    oldest_running = _oldest_running(db) if cursor.gaps else 0
    late = sorted(_ids_in(db, cursor.gaps))
    fresh = db.scalars(select(_id).where(_id > cursor.last).order_by(_id).limit(BATCH)).all()
    bodies, read = _batch(db, [*late, *fresh][:BATCH], wanted or Filter())
    late_read, fresh = read[: len(late)], read[len(late) :]
    gaps = [
        Gap(first, last, gap.noticed_at, gap.horizon)
        for gap in cursor.gaps
        if late_read != late
        or oldest_running <= gap.horizon
        or time.time() < gap.noticed_at + _GRACE_SECONDS
        for first, last in _missing(gap.first, gap.last, late_read)
    ]
    gaps += _new_gaps(db, cursor.last, fresh)
    return bodies, Cursor(fresh[-1] if fresh else cursor.last, tuple(gaps))


def _batch(db: Connection, ids: list[int], wanted: Filter) -> tuple[list[str], list[int]]:
    """The wanted events of as many of the sorted ids as one batch holds, and those ids."""
    if not ids:
        return [], ids
    query = select(_id, audit_events.c.body).where(_id.in_(ids), *wanted.conditions())
    rows, is_cut = take_batch(db, query.order_by(_id))
    bodies = [body for _, body in rows if wanted.accepts(body)]
    return bodies, ids[: ids.index(rows[-1].id) + 1] if is_cut else ids


def _ids_in(db: Connection, gaps: Sequence[Gap]) -> Iterator[int]:
    for at in range(0, len(gaps), _GAPS_IN_A_QUERY):
        ranges = (_id.between(gap.first, gap.last) for gap in gaps[at : at + _GAPS_IN_A_QUERY])
        yield from db.scalars(select(_id).where(or_(*ranges)))


def _new_gaps(db: Connection, after: int, seen: Sequence[int]) -> list[Gap]:
    if db.dialect.name == "sqlite" or not seen:  # SQLite's one writer commits in order.
        return []
    if not (missing := list(_missing(after + 1, seen[-1], seen))):
        return []
    horizon = db.execute(select(func.pg_current_xact_id().cast(Text).cast(BigInteger))).scalar_one()
    return [Gap(first, last, time.time(), horizon) for first, last in missing]


def _oldest_running(db: Connection) -> int:
    oldest = func.pg_snapshot_xmin(func.pg_current_snapshot()).cast(Text).cast(BigInteger)
    return db.execute(select(oldest)).scalar_one()


def _missing(first: int, last: int, present: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The runs from `first` to `last` that are not among the sorted ids."""
    for row_id in present:
        if first <= row_id <= last:
            if row_id > first:
                yield first, row_id - 1
            first = row_id + 1
    if first <= last:
        yield first, last
