"""Finds events. They come back as the very text that was written, so numbers stay exact."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, or_, select

from emcp_bus.audit.batches import take_batch
from emcp_bus.audit.chain import searchable
from emcp_bus.store.database import Store
from emcp_bus.store.tables import audit_events
from emcp_bus.wire.json import encode

_PAGE = 2000
_LIKE_ESCAPES = str.maketrans({"%": "/%", "_": "/_", "/": "//"})
_column = audit_events.c


class Found(NamedTuple):
    at: float
    id: int
    body: str


class _Payload(msgspec.Struct):
    facts: Any = None


class _Body(msgspec.Struct):
    payload: _Payload | None = None


_read_facts = msgspec.json.Decoder(_Body, float_hook=Decimal).decode


@dataclass(frozen=True)
class Filter:
    """An event must meet all that is set."""

    since: float | None = None
    until: float | None = None
    """Not included."""
    client: str | None = None
    subject: str | None = None
    tool: str | None = None
    """A name, or a pattern with `*`."""
    types: Sequence[str] = ()
    reason: str | None = None
    decision: str | None = None
    """A `decision_id` or a `policy_decision_id`."""
    facts: Sequence[tuple[str, str]] = ()

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        """All but the facts, for which they only narrow the search: see `accepts`."""
        if self.since is not None:
            yield _column.at >= self.since
        if self.until is not None:
            yield _column.at < self.until
        if self.types:
            yield _column.event_type.in_(self.types)
        if self.decision is not None:
            wanted = searchable(self.decision)
            yield or_(_column.decision_id == wanted, _column.policy_decision_id == wanted)
        yield from _equal(_column.client_id, self.client)
        yield from _equal(_column.subject, self.subject)
        yield from _equal(_column.reason, self.reason)
        if self.tool and "*" in self.tool:
            escaped = (searchable(self.tool) or "").translate(_LIKE_ESCAPES)
            yield _column.tool.like(escaped.replace("*", "%"), escape="/")
        else:
            yield from _equal(_column.tool, self.tool)
        for name, value in self.facts:
            yield _mentions(name)
            if _number(value) is None and value not in ("true", "false", "null"):
                yield _mentions(value)

    def accepts(self, body: str) -> bool:
        if not self.facts:
            return True
        try:
            payload = _read_facts(body).payload
        except (msgspec.DecodeError, ArithmeticError):  # Edited: `emcp audit verify` reports it.
            return False
        facts = payload.facts if payload else None
        return isinstance(facts, dict) and all(
            name in facts and _holds(facts[name], value) for name, value in self.facts
        )


def search(
    store: Store, wanted: Filter, *, newest_first: bool = False, page_size: int = _PAGE
) -> Iterator[Found]:
    """In order of time. No query stays open while the reader is busy."""
    for page in pages(store, wanted, newest_first=newest_first, size=page_size):
        yield from page


def latest(store: Store, wanted: Filter, count: int) -> list[Found]:
    """The last `count` events, the oldest first."""
    size = _PAGE if wanted.facts else min(count, _PAGE) or 1
    return list(islice(search(store, wanted, newest_first=True, page_size=size), count))[::-1]


def pages(
    store: Store,
    wanted: Filter,
    *,
    newest_first: bool = False,
    size: int = _PAGE,
) -> Iterator[list[Found]]:
    after = None
    order = (_column.at.desc(), _column.id.desc()) if newest_first else (_column.at, _column.id)
    query = select(_column.at, _column.id, _column.body).order_by(*order).limit(size)
    while True:
        with store.read() as db:
            rows, is_cut = take_batch(db, query.where(*_beyond(after, wanted, newest_first)))
        if page := [Found._make(row) for row in rows if wanted.accepts(row[2])]:
            yield page
        if len(rows) < size and not is_cut:
            return
        after = rows[-1].at, rows[-1].id


def _beyond(
    last: tuple[float, int] | None, wanted: Filter, backwards: bool
) -> list[ColumnElement[bool]]:
    """One bound on the time, not two: SQLite might start each page's scan at the wrong one."""
    if last is None:
        return list(wanted.conditions())
    at, row_id = last
    if backwards:
        until = min(math.nextafter(at, math.inf), wanted.until or math.inf)
        return [
            or_(_column.at < at, _column.id < row_id),
            *replace(wanted, until=until).conditions(),
        ]
    since = max(at, wanted.since or at)
    return [or_(_column.at > at, _column.id > row_id), *replace(wanted, since=since).conditions()]


def _equal(column: ColumnElement[Any], value: str | None) -> Iterator[ColumnElement[bool]]:
    if value is not None:
        yield column == searchable(value)
        if searchable(value) != value:
            yield _mentions(value)


def _mentions(text: str) -> ColumnElement[bool]:
    return _column.body.contains(encode(text).decode(), autoescape=True)


def _holds(fact: Any, wanted: str) -> bool:
    """Numbers compare by value. A list or an amount holds what any of its parts does."""
    if isinstance(fact, dict | list):
        parts = fact.values() if isinstance(fact, dict) else fact
        return any(_holds(part, wanted) for part in parts)
    if isinstance(fact, str):
        return fact == wanted
    if fact is None or isinstance(fact, bool):
        return encode(fact).decode() == wanted
    return bool(fact == _number(wanted))


def _number(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None
