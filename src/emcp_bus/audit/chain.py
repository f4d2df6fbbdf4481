"""Writes events so that none can be edited, removed or moved without the secret key."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, exists, insert, select, update

from emcp_bus.audit.events import Event, names_a_secret, new_id, without_secrets
from emcp_bus.store.keyring import Key, Keyring
from emcp_bus.store.sql import insert_into
from emcp_bus.store.tables import audit_chains, audit_events
from emcp_bus.wire.json import encode

_MAX_COLUMN = 256
_insert_events = insert_into(audit_events)


def link(key: Key, chain_id: str, sequence: int, previous_mac: bytes, body: bytes) -> bytes:
    """The MAC of event number `sequence`, counted from 1. The first follows an empty MAC."""
    return key.mac("audit chain", b"%b %d %b%b" % (chain_id.encode(), sequence, previous_mac, body))


def searchable(text: str | None) -> str | None:
    """Text as a search column holds it: PostgreSQL takes no NUL, and no long index entry."""
    return text and text[:_MAX_COLUMN].replace("\0", "\ufffd")


_searchable_name = lru_cache(maxsize=4096)(searchable)


def search_columns(event: Event) -> tuple[Any, ...]:
    """The values of the columns from `at` onward."""
    reason = event.reason_code
    if reason and reason.startswith("REQUIRE_APPROVAL:"):
        reason = reason.split(":")[1]
    return (
        event.timestamp.timestamp(),
        event.event_type,
        _searchable_name(event.client_id),
        searchable(event.subject),
        _searchable_name(event.tool),
        reason,
        event.decision_id and searchable(event.decision_id),
        event.policy_decision_id,
    )


class Chain:
    """One writer's events, in order. Each writer has its own, so writers share no lock."""

    def __init__(self, keyring: Keyring) -> None:
        self.id = new_id()
        self._keyring = keyring
        self._registered = False
        self.length = 0
        self._head = b""

    def append(self, db: Connection, events: Sequence[Event]) -> None:
        """If the transaction then fails, `restore` the position from before it."""
        if not self._registered:
            self._register(db)
        key = self._keyring.current
        rows = []
        for event in events:
            body = encode(event)
            text = body.decode()
            if names_a_secret(text.partition('"payload":')[2]):  # It is the last member.
                body = encode(replace(event, payload=without_secrets(event.payload, self._keyring)))
                text = body.decode()
            self.length += 1
            self._head = link(key, self.id, self.length, self._head, body)
            rows.append((self.id, self.length, self._head, text, *search_columns(event)))
        _insert_events(db, rows)

    def position(self) -> tuple[bool, int, bytes]:
        return self._registered, self.length, self._head

    def restore(self, position: tuple[bool, int, bytes]) -> None:
        self._registered, self.length, self._head = position

    def has_written(self, db: Connection, last: Event) -> bool:
        """Whether a commit that ended in an error took effect after all."""
        written = exists().where(
            audit_events.c.at == last.timestamp.timestamp(),
            audit_events.c.chain == self.id,
            audit_events.c.sequence == self.length,
        )
        return bool(db.scalar(select(written)))

    def report(self, db: Connection, settled_before: float, *, closing: bool = False) -> None:
        """Says that the writer lives, and that its calls from before that time have outcomes."""
        now = time.time()
        db.execute(
            update(audit_chains)
            .where(audit_chains.c.id == self.id)
            .values(
                seen_at=now,
                length=self.length,
                settled_before=settled_before,
                closed_at=now if closing else None,
            )
        )

    def _register(self, db: Connection) -> None:
        now = time.time()
        db.execute(
            insert(audit_chains).values(
                id=self.id,
                key_id=self._keyring.current.id,
                started_at=now,
                seen_at=now,
                length=0,
                settled_before=0,
            )
        )
        self._registered = True


def record(db: Connection, keyring: Keyring, events: Sequence[Event]) -> None:
    """Write a command's events in the transaction of its change, as a chain of their own."""
    if events:
        chain = Chain(keyring)
        chain.append(db, events)
        chain.report(db, time.time(), closing=True)
