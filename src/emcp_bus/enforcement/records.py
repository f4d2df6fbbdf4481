"""The audit events of a call."""

import re
import time
from typing import Any

from emcp_bus.audit.events import Event, category_of, keyed_hash, names_a_secret, without_secrets
from emcp_bus.enforcement.admission import Admission, Ending
from emcp_bus.enforcement.call import Call
from emcp_bus.pdp.decision import ALLOW, DENY, REQUIRE_APPROVAL, Decision, Reason
from emcp_bus.store.keyring import Keyring

MAX_RECORDED_ARGUMENTS = 4096
_MAX_NAME = 512
_ALLOWED = Reason.ALLOWED
_VARIABLE_PART = re.compile(r"[?{].*")

_DECISIONS = {
    ALLOW: "tool_call_allowed",
    DENY: "tool_call_denied",
    REQUIRE_APPROVAL: "tool_call_require_approval",
}
_ENDINGS = {
    "completed": "tool_call_completed",
    "input_required": "tool_call_completed",
    "tool_error": "tool_call_failed",
    "failed": "tool_call_failed",
    "not_sent": "tool_call_failed",
    "cancelled": "tool_call_failed",
    "unknown": "tool_call_unknown",
}
_OUTAGES = {
    Reason.PDP_UNAVAILABLE: "pdp_unavailable",
    Reason.BACKEND_CREDENTIAL_UNAVAILABLE: "backend_credential_unavailable",
}


def call_event(
    event_type: str, admission: Admission, decision: Decision, payload: dict[str, Any]
) -> Event:
    caller, call, evaluation = admission.caller, admission.call, admission.evaluation
    request_id = call.request_id
    return Event(
        event_type=event_type,
        category=category_of(event_type),
        issuer=caller.issuer,
        client_id=caller.client_id,
        subject=caller.subject,
        profile_name=evaluation.profile.name if evaluation.profile else None,
        tool=evaluation.capability.name if evaluation.capability else _name_asked(call),
        reason_code=decision.reason_code,
        decision_id=call.decision_id and call.decision_id[:_MAX_NAME],
        policy_decision_id=decision.policy_decision_id,
        entitlement_version=decision.entitlement_version or None,
        policy_version=decision.policy_version or None,
        mcp_request_id=request_id[:_MAX_NAME] if isinstance(request_id, str) else request_id,
        trace_id=call.trace_id,
        payload=payload,
    )


def _name_asked(call: Call) -> str:
    name = call.name[:_MAX_NAME]
    address, _, query = name.partition("?")
    return address if names_a_secret(query) else name


def record_of_arguments(admission: Admission, keyring: Keyring) -> dict[str, Any]:
    """The arguments if the capability's level allows them and they are small, else their hash."""
    call, capability = admission.call, admission.evaluation.capability
    if capability is not None:
        level = capability.audit_level
    else:
        # A name that we cannot place may be another spelling of a restricted capability.
        known = admission.snapshot.configuration.capabilities.get(call.name)
        level = known.audit_level if known else "metadata"
    if capability is not None and (uri := admission.evaluation.uri) is not None:
        # The variables of a template are its arguments.
        variables = _VARIABLE_PART.search(capability.backend_name)
        if variables and (level != "full" or names_a_secret(variables[0])):
            return {"uri_hash": keyed_hash(uri, keyring)}
        return {"uri": uri[:MAX_RECORDED_ARGUMENTS]} | _record_of(call.arguments, level, keyring)
    return _record_of(call.arguments, level, keyring)


def _record_of(arguments: dict[str, Any], level: str, keyring: Keyring) -> dict[str, Any]:
    if level != "full":
        return {"arguments_hash": keyed_hash(arguments, keyring)}
    recorded = without_secrets(arguments, keyring)
    if len(recorded) <= MAX_RECORDED_ARGUMENTS:
        return {"arguments": recorded}
    return {"arguments_hash": keyed_hash(arguments, keyring), "arguments_size": len(recorded)}


def decision_events(admission: Admission, decision: Decision) -> list[Event]:
    call, evaluation, account = admission.call, admission.evaluation, admission.account
    payload = {"kind": call.kind, "facts": evaluation.facts, **admission.arguments_record}
    if evaluation.capability is not None:
        payload["capability_version"] = evaluation.capability.manifest.version
    if admission.caller.groups:
        payload["groups"] = sorted(admission.caller.groups)
    if evaluation.observed:
        payload["observed"] = evaluation.observed
    if decision.approval_id is not None:
        payload["approval_id"] = decision.approval_id
    if call.continuation is not None:
        payload["continues"] = call.continuation.first_decision_id
    if decision.outcome is not ALLOW:
        payload["detail"] = decision.detail
        payload["decided_by"] = evaluation.decided_by
        payload["finding"] = evaluation.finding
        if account.causes:
            payload["causes"] = account.causes
    events = [call_event(_DECISIONS[decision.outcome], admission, decision, payload)]
    if decision.reason is _ALLOWED:
        return events
    if decision.reason in _OUTAGES:
        cause = {"facts": evaluation.facts, "finding": evaluation.finding}
        events.append(call_event(_OUTAGES[decision.reason], admission, decision, cause))
    elif decision.reason is Reason.IDEMPOTENT_REPLAY:
        repeat = {"facts": evaluation.facts, "status": "replayed"}
        events.append(call_event("tool_call_completed", admission, decision, repeat))
    return events


def ending_event(admission: Admission, ending: Ending) -> Event:
    capability = admission.evaluation.capability
    payload: dict[str, Any] = {
        "facts": admission.evaluation.facts,
        "status": ending.status,
        "duration_ms": round((time.time() - admission.started_at) * 100_000) / 100,
    }
    if ending.detail is not None:
        payload["detail"] = ending.detail[:_MAX_NAME]
    event_type = _ENDINGS[ending.status]
    if ending.status == "cancelled" and capability and capability.manifest.side_effects:
        event_type = "tool_call_unknown"
    return call_event(event_type, admission, admission.decision, payload)
