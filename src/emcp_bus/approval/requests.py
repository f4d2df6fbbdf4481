"""Requests for approval, as the gateway opens and spends them."""

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, func, insert, select, update

from emcp_bus.store.keyring import Keyring
from emcp_bus.store.sql import select_by
from emcp_bus.store.tables import approvals
from emcp_bus.wire.json import decode, encode

Status = Literal["pending", "granted", "denied", "spent", "withdrawn"]

_PURPOSE = "approval details"
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_select = select_by(approvals.c.binding, approvals.c.id, approvals.c.status, approvals.c.expires_at)


class Request(NamedTuple):
    """A row of the table."""

    id: str
    binding: str
    """A keyed hash of caller, capability version and canonical arguments."""
    issuer: str
    client_id: str
    subject: str
    registration: str
    """The client as its file names it, which may be `*`."""
    profile_name: str
    tool: str
    version: str
    risk_tier: str
    approver_group: str | None
    reason: str
    sealed_details: bytes | None
    decision_id: str | None
    policy_decision_id: str
    created_at: float
    expires_at: float
    announce_at: float | None
    announce_attempts: int = 0
    status: Status = "pending"
    answers: str = "[]"

    def details(self, keyring: Keyring, longest: float = math.inf) -> dict[str, Any] | None:
        """The call and why it was held; None once they are erased.

        Arguments of more than `longest` bytes are left out: parsed, they can take 50 times that.
        """
        if self.sealed_details is None:
            return None
        parts = _split(keyring.unseal(_PURPOSE, self.sealed_details, self.binding.encode()))
        return {
            name: decode(bytes(part))
            for name, part in parts.items()
            if name != "arguments" or len(part) <= longest
        }


def seal_details(keyring: Keyring, binding: str, details: dict[str, Any]) -> bytes:
    return keyring.seal(_PURPOSE, encode(details), binding.encode())


class Live(NamedTuple):
    id: str
    status: Status


class Desk:
    """The live requests of one transaction, which must hold the locks of their clients."""

    # A grant comes back when its call never left, so a call can have a newer request beside it.
    _PRECEDENCE = ("pending", "granted", "denied")

    def __init__(self, db: Connection, bindings: Iterable[str], now: float) -> None:
        self._db = db
        self._now = now
        self._live: dict[str, list[Live]] = {}
        for binding, id, status, expires_at in _select(db, bindings):
            if expires_at > now and status in self._PRECEDENCE:
                self._live.setdefault(binding, []).append(Live(id, status))

    def find(self, bindings: Iterable[str]) -> Live | None:
        if not self._live:
            return None
        found = (live for binding in bindings for live in self._live.get(binding, ()))
        return max(found, key=lambda live: self._PRECEDENCE.index(live.status), default=None)

    def count_pending(self, issuer: str, registration: str) -> int:
        pending = select(func.count()).where(
            approvals.c.issuer == issuer,
            approvals.c.registration == registration,
            approvals.c.status == "pending",
            approvals.c.expires_at > self._now,
        )
        return self._db.scalar(pending) or 0

    def open(self, request: Request) -> None:
        self._db.execute(insert(approvals), request._asdict())
        self._live.setdefault(request.binding, []).append(Live(request.id, "pending"))

    def close(self, live: Live, status: Literal["spent", "withdrawn"]) -> bool:
        """False if a person has answered it since it was read."""
        for found in self._live.values():
            if live in found:
                found.remove(live)
        return _move(self._db, live.id, live.status, status)


def return_grant(db: Connection, approval_id: str) -> None:
    """For a call that provably never left."""
    _move(db, approval_id, "spent", "granted")


def _move(db: Connection, approval_id: str, old: Status, new: Status) -> bool:
    change = update(approvals).where(approvals.c.id == approval_id, approvals.c.status == old)
    return db.execute(change.values(status=new)).rowcount == 1
