"""The way to a backend for completions and subscriptions, which the menu alone governs."""

from typing import Any, NamedTuple

from emcp_bus.downstream.errors import CredentialUnavailable
from emcp_bus.enforcement.enforcer import Enforcer
from emcp_bus.fabric.backend import BackendError, Connection, Forwarding
from emcp_bus.gateway.authentication import event_of
from emcp_bus.gateway.denials import denial_error
from emcp_bus.gateway.request import Request
from emcp_bus.identity.caller import Caller
from emcp_bus.pdp.decision import Decision, Outcome, Reason
from emcp_bus.registry.capability import Capability

_PER_MINUTE = 6000


class Route(NamedTuple):
    connection: Connection
    forwarding: Forwarding


def connection_to(enforcer: Enforcer, backend: str) -> Connection:
    try:
        return enforcer.fabric.connection(backend)
    except KeyError:
        raise BackendError("the backend was just removed", may_have_run=False) from None


async def route_to(
    enforcer: Enforcer, backend: str, caller: Caller, client_capabilities: dict[str, Any]
) -> Route:
    connection = connection_to(enforcer, backend)
    try:
        headers = await enforcer.fabric.credentials(backend, caller)
    except CredentialUnavailable:
        raise BackendError("the backend's credential is unavailable", may_have_run=False) from None
    return Route(connection, Forwarding(caller, headers, client_capabilities=client_capabilities))


async def count_request(enforcer: Enforcer, caller: Caller) -> None:
    """Holds what is not a call, and yet reaches a backend or another worker, to a rate."""
    refuse_if_waiting(await enforcer.admit_request(caller, "requests", _PER_MINUTE, 60))


def refuse_if_waiting(wait: int | None) -> None:
    if wait is not None:
        raise denial_error(
            Decision(Outcome.DENY, Reason.RATE_LIMITED, retry_after=wait), status=429
        )


def record_access(
    enforcer: Enforcer,
    request: Request,
    event_type: str,
    name: str,
    found: Capability | None,
    policy_decision_id: str | None = None,
) -> None:
    enforcer.record(
        event_of(
            enforcer.snapshot,
            request.caller,
            event_type,
            tool=found.name if found else name[:256],
            reason_code=(Reason.ALLOWED if found else Reason.NOT_IN_ENTITLEMENT).value,
            policy_decision_id=policy_decision_id,
            mcp_request_id=request.id,
        )
    )
