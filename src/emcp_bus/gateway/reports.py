"""POST /events: what registered clients report, for the audit log."""

import asyncio
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from emcp_bus.audit.events import Event
from emcp_bus.enforcement.enforcer import Enforcer
from emcp_bus.gateway.authentication import Authentication, event_of
from emcp_bus.gateway.denials import denial_error
from emcp_bus.gateway.exchange import Exchange, refusal
from emcp_bus.gateway.reach import refuse_if_waiting
from emcp_bus.identity.caller import Caller
from emcp_bus.pdp.decision import Decision, Outcome, Reason
from emcp_bus.wire.jsonrpc import parse

MAX_SIZE = 1024 * 1024
PER_MINUTE = 12_000

_Label = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"\A[^\x00-\x1f\x7f]*\Z")]


class Report(Struct, forbid_unknown_fields=True):
    event_type: Literal[
        "agent_handoff",
        "agent_turn_completed",
        "bypass_attempt_detected",
        "journey_ended_after_denial",
        "nba_decided",
        "nba_recalculated",
        "profile_resolved",
    ]
    decision_id: _Label | None = None
    tool: _Label | None = None
    reason_code: _Label | None = None
    subject: _Label | None = None
    payload: dict[str, Any] | None = None


_Reports = Report | Annotated[list[Report], Meta(max_length=500)]


class Reports:
    def __init__(self, enforcer: Enforcer, authentication: Authentication) -> None:
        self._enforcer = enforcer
        self._authentication = authentication

    async def post(self, exchange: Exchange, caller: Caller, proof: str | None) -> None:
        enforcer = self._enforcer
        if reason := self._authentication.bar_on(caller):
            raise denial_error(Decision(Outcome.DENY, reason), status=403)
        await self._authentication.spend(proof)
        refuse_if_waiting(await enforcer.admit_request(caller, "events", PER_MINUTE, 60))
        limits = enforcer.snapshot.configuration.bus.limits
        body = await exchange.json_body(min(MAX_SIZE, limits.request_size))
        events = [self._event(report, caller) for report in _read(parse(body, limits.json_depth))]
        if not all(await asyncio.gather(*map(enforcer.record_durably, events))):
            raise denial_error(Decision(Outcome.DENY, Reason.AUDIT_UNAVAILABLE), status=503)
        await exchange.respond_json(202, {"accepted": len(events)})

    def _event(self, report: Report, caller: Caller) -> Event:
        return event_of(
            self._enforcer.snapshot,
            caller,
            report.event_type,
            subject=report.subject or caller.subject,
            tool=report.tool,
            reason_code=report.reason_code,
            decision_id=report.decision_id,
            payload={**(report.payload or {}), "reported_by": caller.client_id},
        )


def _read(value: Any) -> list[Report]:
    try:
        reports: Report | list[Report] = msgspec.convert(value, _Reports)
    except msgspec.ValidationError as error:
        raise refusal(400, f"This is not an event: {str(error)[:200]}") from None
    return reports if isinstance(reports, list) else [reports]
