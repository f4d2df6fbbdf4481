"""Search for people who are waiting: the newest events first, a page in a bounded time."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, or_, select

from emcp_bus.audit import blocks
from emcp_bus.audit.batches import MOST_CHARACTERS, STREAMED
from emcp_bus.audit.events import event, fields_in
from emcp_bus.audit.search import Filter, Found
from emcp_bus.store.database import Store
from emcp_bus.store.tables import audit_events
from emcp_bus.wire.json import decode, encode

PATIENCE = 0.1
_INDEX_ROWS_AT_ONCE = 256
_event = audit_events.c


@dataclass(frozen=True)
class TextFilter(Filter):
    text: str | None = None
    """Words anywhere in the event, whatever the case of their ASCII letters."""

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        yield from super().conditions()
        if self.text:
            spellings = _spellings(self.text)
            yield or_(*(_event.body.icontains(each, autoescape=True) for each in spellings))


def _spellings(text: str) -> set[str]:
    """As the log may hold it: it is a value, or was copied from JSON that a page showed."""
    values = [text]
    with suppress(ValueError):
        values.append(decode(f'"{text}"'.encode()))
    spellings = {encode(value).decode()[1:-1] for value in values}
    if '"' in text and text.isprintable():
        spellings.add(text.replace('": ', '":'))
    return spellings


class Page(NamedTuple):
    events: list[Found]
    before: int | None
    """Where the search goes on; None if it has reached the start of the log."""


def browse(
    store: Store, wanted: Filter, size: int, before: int | None = None, patience: float = PATIENCE
) -> Page:
    """After `patience` seconds it gives what it has, which may be less than `size`, or nothing."""
    deadline = time.monotonic() + patience
    query = select(_event.at, _event.id, _event.body).where(blocks.IN_BLOCK, *wanted.conditions())
    query = query.order_by(_event.id.desc()).limit(None if wanted.facts else size + 1)
    events: list[Found] = []
    room = MOST_CHARACTERS
    with store.read() as db:
        for low, high in _ranges(db, wanted, before):
            with db.execute(query, {"low": low, "high": high}, execution_options=STREAMED) as rows:
                for found in (Found._make(row) for row in rows if wanted.accepts(row.body)):
                    if len(events) == size or room <= 0:
                        return Page(events, events[-1].id)
                    events.append(_readable(found))
                    room -= len(found.body)
            if low > 1 and time.monotonic() > deadline:
                return Page(events, low)
    return Page(events, None)


def _readable(found: Found) -> Found:
    """A row that was edited until it is no event is shown as one that quotes it."""
    if fields_in(found.body):
        return found
    stand_in = event(
        "unreadable_event",
        category="grl",
        event_id=f"row-{found.id}",
        timestamp=datetime.fromtimestamp(found.at, UTC),
        payload={"detail": "This row was edited. Run `emcp audit verify`.", "text": found.body},
    )
    return found._replace(body=encode(stand_in).decode())


def every_page(store: Store, wanted: Filter) -> Iterator[list[Found]]:
    page = Page([], None)
    while True:
        page = browse(store, wanted, blocks.SIZE, page.before, patience=1.0)
        yield page.events
        if page.before is None:
            return


def _ranges(db: Connection, wanted: Filter, before: int | None) -> Iterator[tuple[int, int]]:
    """The ids that must be read, from the highest down. An empty range only marks progress."""
    high = int(min(blocks.newest_id(db), math.inf if before is None else before - 1))
    if wanted.decision is not None:  # It has an index of its own.
        yield 0, high
        return

    def ids_of(block: int) -> tuple[int, int]:
        return block * blocks.SIZE + 1, min((block + 1) * blocks.SIZE, high)

    top, unsummarised = blocks.block_of(high), blocks.first_unsummarised(db)
    yield from map(ids_of, range(top, unsummarised - 1, -1))
    oldest = blocks.oldest_block(db)
    for last in range(min(top, unsummarised - 1), oldest - 1, -_INDEX_ROWS_AT_ONCE):
        first = max(last - _INDEX_ROWS_AT_ONCE + 1, oldest)
        yield from map(ids_of, blocks.candidates(db, wanted, first, last))
        yield ids_of(first)[0], 0
