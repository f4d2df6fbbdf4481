"""Calls that a worker let through and then took with it when it died."""

import time
from typing import Any

from sqlalchemy import Connection, exists, select, update

from emcp_bus.audit.chain import record
from emcp_bus.audit.events import Event, event, fields_in
from emcp_bus.audit.figures import OUTCOMES
from emcp_bus.store.database import Store
from emcp_bus.store.tables import audit_chains, audit_events

SILENCE_SECONDS = 10.0
_NOT_INHERITED = ("event_id", "event_type", "category", "timestamp", "payload")
_CLOCK_SLACK = 5.0

_chain = audit_chains.c


class Watch:
    """Finds dead workers by their silence, which it times itself.

    So machines' clocks need not agree, and an outage of the store, which silences every worker,
    condemns none: the watch starts anew after one.
    """

    def __init__(self, store: Store, silence: float = SILENCE_SECONDS) -> None:
        self._store = store
        self._silence = silence
        self._silent_since: dict[tuple[str, float], float] = {}
        self._looked_at = time.monotonic()

    def look(self) -> int:
        """Returns how many calls it reported."""
        with self._store.read() as db:
            reports = db.execute(select(_chain.id, _chain.seen_at).filter_by(closed_at=None)).all()
        now = time.monotonic()
        known = self._silent_since if now - self._looked_at < SILENCE_SECONDS / 2 else {}
        self._silent_since = {(id, at): known.get((id, at), now) for id, at in reports}
        self._looked_at = now
        silent = [key for key, since in self._silent_since.items() if now - since >= self._silence]
        return sum(self._bury(*key) for key in silent)

    def _bury(self, chain: str, seen_at: float) -> int:
        with self._store.write() as db:
            closing = update(audit_chains).filter_by(id=chain, seen_at=seen_at, closed_at=None)
            settled = db.scalar(
                closing.values(closed_at=time.time()).returning(_chain.settled_before)
            )
            if settled is None:  # It has spoken after all, or another watch came first.
                return 0
            bodies = _without_outcome(db, chain, settled)
            unknown = [_unknown(allowed) for allowed in filter(None, map(fields_in, bodies))]
            record(db, self._store.keyring, unknown)
        return len(unknown)


def _without_outcome(db: Connection, chain: str, settled_before: float) -> list[str]:
    allowed, outcome = audit_events, audit_events.alias("outcome")
    has_outcome = exists().where(
        outcome.c.policy_decision_id == allowed.c.policy_decision_id,
        outcome.c.event_type.in_(OUTCOMES),
    )
    query = select(allowed.c.body).where(
        allowed.c.at >= settled_before - _CLOCK_SLACK,
        allowed.c.chain == chain,
        allowed.c.event_type == "tool_call_allowed",
        ~has_outcome,
    )
    return list(db.scalars(query.order_by(allowed.c.at)))


def _unknown(allowed: dict[str, Any]) -> Event:
    payload = {
        "facts": allowed["payload"].get("facts", {}),
        "status": "unknown",
        "detail": "The worker stopped before it recorded an outcome. The call may have run.",
    }
    names = set(Event.__struct_fields__).difference(_NOT_INHERITED)
    return event("tool_call_unknown", payload=payload, **{name: allowed[name] for name in names})
