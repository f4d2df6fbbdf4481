"""What the log adds up to over time: calls, denials, latency, alarms and money."""

import math
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, delete, or_, select

from emcp_bus.audit.blocks import IN_BLOCK, Group, bounds_of
from emcp_bus.pdp.money import EXACT
from emcp_bus.store.sql import insert
from emcp_bus.store.tables import audit_events, audit_figures

MINUTE, HALF_HOUR, FOUR_HOURS, DAY = GRAINS = 60, 1800, 4 * 3600, 86400
SLOTS_KEPT = 64
OUTCOMES = ("tool_call_completed", "tool_call_failed", "tool_call_unknown")
ALARMS = (
    "bypass_attempt_detected",
    "tool_call_unknown",
    "pdp_unavailable",
    "backend_credential_unavailable",
    "fact_lookup_failed",
    "store_recovered",
)

_DECISIONS = {
    "tool_call_allowed": "allowed",
    "tool_call_require_approval": "held",
    "tool_call_denied": "denied",
}
_MAY_HAVE_MOVED = ("completed", "withheld", "unknown", "cancelled")
_BUSY = 100
"""From this many outcomes a minute, latency is read from a sample of them."""
_STRIDE = 17
_STEPS_A_DOUBLING = 8

_event, _stored = audit_events.c, audit_figures.c
_TELLING = select(_event.id, _event.at, _event.body).where(
    IN_BLOCK,
    or_(
        _event.event_type.in_(OUTCOMES)
        # Of `"amount":`, without the first letters, which are common and would slow LIKE down.
        & or_(_event.id % bindparam("stride") == 0, _event.body.contains('mount":')),
        _event.event_type == "requests_refused",
    ),
)


class Figures(Struct):
    calls: dict[str, int] = {}
    """By decision: allowed, held or denied."""
    denials: dict[str, int] = {}
    alarms: dict[str, int] = {}
    latency: dict[int, int] = {}
    """A histogram, in steps of 9%."""
    spent: dict[str, dict[str, Decimal]] = {}
    """By `spender` and currency, which may be empty. Kept by the day only."""

    def add(self, other: "Figures", *, with_money: bool = True) -> None:
        for name in ("calls", "denials", "alarms", "latency"):
            for key, count in getattr(other, name).items():
                _count(getattr(self, name), key, count)
        for who, amounts in other.spent.items() if with_money else ():
            for currency, amount in amounts.items():
                self.spend(who, currency, amount)

    def spend(self, who: str, currency: str, amount: Decimal) -> None:
        amounts = self.spent.setdefault(who, {})
        amounts[currency] = EXACT.add(amounts.get(currency, 0), amount)

    def percentile(self, share: float) -> float | None:
        """In milliseconds."""
        left = share * sum(self.latency.values())
        for step in sorted(self.latency):
            if (left := left - self.latency[step]) <= 0:
                return float(2 ** (step / _STEPS_A_DOUBLING))
        return None


class _Facts(Struct):
    amount: Any = None
    amount_currency: str | None = None


class _Payload(Struct):
    facts: _Facts = msgspec.field(default_factory=_Facts)
    status: str | None = None
    duration_ms: float = 0
    """Below zero if the clock was set back during the call."""
    count: int = 0


class _Body(Struct):
    issuer: str | None
    client_id: str | None
    reason_code: str | None
    payload: _Payload


_read_body = msgspec.json.Decoder(_Body, float_hook=Decimal).decode
_decode = msgspec.msgpack.Decoder(Figures).decode

Slots = defaultdict[int, Figures]
"""By the time at which each begins."""


def spender(issuer: str | None, client_id: str | None) -> str:
    return f"{issuer}\n{client_id}"


def count_block(db: Connection, block: int, groups: list[Group], minutes: Slots) -> None:
    for minute, event_type, reason, events, *_ in groups:
        if decision := _DECISIONS.get(event_type):
            _decided(minutes[minute * MINUTE], decision, reason, events)
        elif event_type in ALARMS:
            _count(minutes[minute * MINUTE].alarms, event_type, events)
    outcomes = sum(group.events for group in groups if group.event_type in OUTCOMES)
    is_busy = outcomes > _BUSY * len({group.minute for group in groups})
    _read_payloads(db, block, _STRIDE if is_busy else 1, minutes)


def _read_payloads(db: Connection, block: int, stride: int, minutes: Slots) -> None:
    for event_id, at, text in db.execute(_TELLING, {**bounds_of(block), "stride": stride}).all():
        try:
            body = _read_body(text)
        except msgspec.DecodeError:  # Edited in the store, which `emcp audit verify` reports.
            continue
        figures, payload = minutes[int(at // MINUTE) * MINUTE], body.payload
        if payload.count:
            _decided(figures, "denied", body.reason_code, payload.count)
        if payload.duration_ms > 0 and event_id % stride == 0:
            step = round(math.log2(payload.duration_ms) * _STEPS_A_DOUBLING)
            _count(figures.latency, step, stride)
        amount, currency = payload.facts.amount, payload.facts.amount_currency
        if payload.status in _MAY_HAVE_MOVED and isinstance(amount, int | Decimal):
            figures.spend(spender(body.issuer, body.client_id), currency or "", Decimal(amount))


def _decided(figures: Figures, decision: str, reason: str | None, events: int) -> None:
    _count(figures.calls, decision, events)
    if decision == "denied":
        _count(figures.denials, reason or "", events)


def _count(counts: dict[Any, int], key: object, more: int) -> None:
    counts[key] = counts.get(key, 0) + more


def add_minutes(slots: Slots, grain: int, minutes: Slots) -> Slots:
    for start, figures in minutes.items():
        slots[start - start % grain].add(figures, with_money=grain == DAY)
    return slots


def total(figures: Iterable[Figures]) -> Figures:
    whole = Figures()
    for each in figures:
        whole.add(each)
    return whole


def load_slots(db: Connection, grain: int, since: float) -> Slots:
    query = select(_stored.start, _stored.value).filter_by(grain=grain)
    rows = db.execute(query.where(_stored.start > since - grain))
    return defaultdict(Figures, {start: _decode(value) for start, value in rows})


def save_minutes(db: Connection, minutes: Slots, now: float) -> None:
    """Adds them to what is stored. The caller holds a lock."""
    statement = insert(db.dialect.name, audit_figures)
    replacing = statement.on_conflict_do_update(
        index_elements=audit_figures.primary_key, set_={"value": statement.excluded.value}
    )
    for grain in GRAINS:
        oldest = now - SLOTS_KEPT * grain
        db.execute(delete(audit_figures).filter_by(grain=grain).where(_stored.start < oldest))
        touched = {start - start % grain for start in minutes if start >= oldest}
        if touched:
            slots = add_minutes(load_slots(db, grain, min(touched)), grain, minutes)
            values = ((start, msgspec.msgpack.encode(slots[start])) for start in touched)
            db.execute(replacing, [{"grain": grain, "start": s, "value": v} for s, v in values])
