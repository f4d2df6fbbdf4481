"""Completion of a prompt's or a resource template's arguments."""

from typing import Any

from emcp_bus.audit.events import new_id
from emcp_bus.config.capabilities import Kind
from emcp_bus.enforcement.call import Evaluation
from emcp_bus.enforcement.enforcer import Enforcer
from emcp_bus.enforcement.result_filters import redactor_for
from emcp_bus.enforcement.settle import Account
from emcp_bus.fabric.backend import BackendError, BackendRpcError
from emcp_bus.gateway import denials, params, results
from emcp_bus.gateway.reach import count_request, record_access, route_to
from emcp_bus.gateway.request import Request, invalid_params
from emcp_bus.pdp.decision import Decision, Outcome, Reason
from emcp_bus.wire.json import Result, encode
from emcp_bus.wire.jsonrpc import RpcError
from emcp_bus.wire.revisions import METHOD_NOT_FOUND

REFERENCES: dict[str, tuple[Kind, str]] = {
    "ref/prompt": ("prompt", "name"),
    "ref/resource": ("resource", "uri"),
}


async def complete(enforcer: Enforcer, request: Request) -> Result:
    reference = request.object_param("ref")
    kind, key = REFERENCES.get(str(reference.get("type")), (None, ""))
    if kind is None or not isinstance(name := reference.get(key), str):
        raise invalid_params("params.ref must name a prompt or a resource template")
    params.refuse_look_alikes(request.params)
    await count_request(enforcer, request.caller)
    snapshot = enforcer.snapshot
    entry = snapshot.menu_for(request.caller).find(kind, name)
    capability = None if entry is None else entry.capability
    registration = snapshot.registration(request.caller)
    decision = Decision(Outcome.ALLOW, Reason.ALLOWED, policy_decision_id=new_id())
    record_access(
        enforcer, request, "completion_requested", name, capability, decision.policy_decision_id
    )
    if capability is None or registration is None:
        raise denials.not_on_menu(kind, name)
    manifest = capability.manifest
    outgoing: dict[str, Any] = {
        **params.unknown_in(request),
        "ref": {"type": reference["type"], key: manifest.backend_name},
        "argument": request.object_param("argument"),
    }
    redactor = redactor_for(registration[1], manifest)
    account = Account(Evaluation(decision, *registration, capability), request.caller)
    try:
        backend = manifest.backend.service
        route = await route_to(enforcer, backend, request.caller, request.capabilities)
        with request.interruption:
            result = await route.connection.request(request.method, outgoing, route.forwarding)
        result.pop("resultType", None)  # A completion cannot ask for input.
        if redactor is not None:
            result = await redactor.result(result, completing=str(outgoing["argument"].get("name")))
        result, encoded = results.neutral(result)
    except BackendRpcError as error:
        if error.error.get("code") == METHOD_NOT_FOUND:
            return results.result_of(completion={"values": []})
        failure = denials.relayed(error, redactor)
    except BackendError as error:
        failure = error
    else:
        await _disclose(enforcer, account, len(encoded))
        return result
    if isinstance(failure, RpcError):
        await _disclose(enforcer, account, len(encode(failure.as_received)))
        raise failure
    raise denials.failure_error(failure)


async def _disclose(enforcer: Enforcer, account: Account, size: int) -> None:
    """Suggestions are the capability's data too, so they carry its labels and are counted."""
    if (account.labels or account.meters.counts_bytes) and (
        refusal := await enforcer.disclose(account, account.evaluation.decision, size)
    ):
        raise denials.denial_error(refusal)
