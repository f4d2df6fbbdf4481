"""What the audit log knows of a call, in the form that a replay needs."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any, NotRequired, TypedDict

import msgspec
from sqlalchemy import select

from emcp_bus.audit.search import Filter, search
from emcp_bus.config.capabilities import Kind
from emcp_bus.enforcement.call import Call, Step
from emcp_bus.enforcement.evaluate import Supposed
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.entitlement.ceiling import wire_name
from emcp_bus.errors import BusError
from emcp_bus.identity.caller import Caller
from emcp_bus.pdp.decision import Outcome, Reason
from emcp_bus.store.database import Store
from emcp_bus.store.tables import audit_events
from emcp_bus.wire.json import encode

MAX_CALLS = 100_000

_OUTCOMES = {
    "tool_call_allowed": Outcome.ALLOW,
    "tool_call_require_approval": Outcome.REQUIRE_APPROVAL,
    "tool_call_denied": Outcome.DENY,
}
_NOT_CALLS_OF_THEIR_OWN = {
    Reason.IDEMPOTENT_REPLAY,
    Reason.IDEMPOTENCY_CONFLICT,
    Reason.OUTCOME_UNKNOWN,
    Reason.INVALID_REQUEST_STATE,
    Reason.UNAUTHENTICATED,
}
_NEVER_KNOWN = frozenset({"claims", "opa"})
_ARGUMENTS_UNKNOWN = _NEVER_KNOWN | {"args"}


class _Payload(TypedDict):
    kind: Kind
    facts: dict[str, Any]
    arguments: NotRequired[dict[str, Any]]
    uri: NotRequired[str]
    uri_hash: NotRequired[str]
    groups: NotRequired[list[str]]
    capability_version: NotRequired[str]
    approval_id: NotRequired[str]
    continues: NotRequired[str]
    decided_by: NotRequired[str | None]


class DecisionEvent(TypedDict):
    """The members that a replay reads. Decoding only those is several times quicker."""

    event_type: str
    timestamp: str
    issuer: str
    client_id: str
    subject: str
    tool: str
    reason_code: str
    policy_decision_id: str
    payload: _Payload


_decode = msgspec.json.Decoder(DecisionEvent, float_hook=Decimal).decode


class Record:
    def __init__(self, event: DecisionEvent) -> None:
        payload = event["payload"]
        self.event, self.payload = event, payload
        groups = frozenset(payload.get("groups", ()))
        self.caller = Caller(event["issuer"], event["client_id"], event["subject"], groups)
        self.at = datetime.fromisoformat(event["timestamp"]).timestamp()
        self.outcome = _OUTCOMES[event["event_type"]]
        self.is_repeat = "continues" in payload or event["reason_code"] in _NOT_CALLS_OF_THEIR_OWN
        arguments = payload.get("arguments")
        self.arguments = None if _is_redacted(arguments) else arguments

    def supposed(self) -> Supposed:
        payload = self.payload
        is_whole = self.arguments is not None or (
            payload["kind"] == "resource" and "uri_hash" not in payload
        )
        facts = {name: fact for name, fact in payload["facts"].items() if not _is_redacted(fact)}
        unknown = _NEVER_KNOWN if is_whole else _ARGUMENTS_UNKNOWN
        return Supposed(facts, unknown, self.at, suggest=False)

    def call(self, in_force: Snapshot) -> Call:
        """As it was sent: the record of an entitled call has the capability's own name."""
        name = self.payload.get("uri") or self.event["tool"]
        manifest = in_force.configuration.capabilities.get(name)
        registered = in_force.registration(self.caller)
        if manifest and registered and "capability_version" in self.payload:
            name = wire_name(manifest, registered[0].tool_names)
        return Call(self.payload["kind"], name, self.arguments or {})

    def results_of(self, steps: list[Step]) -> dict[tuple[str, str], Outcome]:
        """What the real call showed of the steps that a replay has to skip."""
        decided_by, results = self.payload.get("decided_by"), {}
        was_denied = self.outcome is Outcome.DENY and decided_by is not None
        for step in steps:
            if step.result == "skip":
                deciding = step.name == decided_by
                results[step.name, step.detail] = self.outcome if deciding else Outcome.ALLOW
            if was_denied and step.name == decided_by:
                return results
        # It was stopped by something that is gone, and may never have come to these steps.
        return {} if was_denied else results


def _is_redacted(value: Any) -> bool:
    return b'"keyed:' in encode(value)


def recorded_calls(store: Store, since: float, most: int = MAX_CALLS) -> Iterator[DecisionEvent]:
    """The decision events since then, oldest first; of too many, about the latest `most`."""
    types, at = tuple(_OUTCOMES), audit_events.c.at
    times = select(at).where(*Filter(since=since, types=types).conditions()).order_by(at.desc())
    with store.read() as db:
        oldest = db.scalar(times.offset(most - 1).limit(1))
    for found in search(store, Filter(since=oldest or since, types=types)):
        try:
            yield _decode(found.body)
        except (msgspec.DecodeError, ArithmeticError):
            message = f"Row {found.id} of the audit log was edited."
            raise BusError(message, "Run emcp audit verify.") from None
