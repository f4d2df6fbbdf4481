"""A call's `params`: what is read from them, and what of them goes on to the backend."""

from typing import Any

from emcp_bus.config.capabilities import Kind
from emcp_bus.enforcement.call import Call, Continuation
from emcp_bus.fabric.backend import BackendError
from emcp_bus.gateway.request import Request, invalid_params
from emcp_bus.gateway.results import OUR_PREFIX
from emcp_bus.gateway.rounds import RoundState
from emcp_bus.registry.capability import Capability
from emcp_bus.wire.mirrored_headers import NAME_PARAM
from emcp_bus.wire.revisions import META_CAPABILITIES, META_CLIENT_INFO, META_PREFIX, META_VERSION
from emcp_bus.wire.trace_context import traceparent_in

KINDS: dict[str, Kind] = {
    "tools/call": "tool",
    "prompts/get": "prompt",
    "resources/read": "resource",
}

_KNOWN = frozenset({"name", "uri", "arguments", "_meta", "requestState", "inputResponses", "task"})
_KNOWN_IN_ANY_CASE = {key.casefold(): key for key in (*_KNOWN, "ref", "argument")}
_ENVELOPE = frozenset({META_VERSION, META_CAPABILITIES, META_CLIENT_INFO})
_NOT_PASSED_ON = (OUR_PREFIX, META_PREFIX, "baggage")
_LONGEST_LABEL = 256
LONGEST_URI = 8192


def target_of(request: Request) -> tuple[Kind, str, dict[str, Any]]:
    """The kind, the name or URI, and the arguments."""
    if not _KNOWN.issuperset(request.params):
        refuse_look_alikes(request.params)
    kind = KINDS[request.method]
    if kind == "resource":
        return kind, uri_in(request.params.get("uri")), {}
    return kind, request.text_param("name"), request.object_param("arguments")


def uri_in(value: Any) -> str:
    if type(value) is not str or len(value) > LONGEST_URI:
        raise invalid_params(f"A URI is a string of at most {LONGEST_URI} characters")
    return value


def call_of(
    request: Request,
    kind: Kind,
    name: str,
    arguments: dict[str, Any],
    continuation: Continuation | None,
) -> Call:
    meta = request.meta
    if "inputResponses" in request.params:
        _check_answers(request.params["inputResponses"])
    if continuation is None and _ENVELOPE.issuperset(meta):
        return Call(kind, name, arguments, request.id, proof=request.proof)
    trace = traceparent_in(meta)
    return Call(
        kind,
        name,
        arguments,
        request_id=request.id,
        decision_id=_label(meta, "emcp/decision-id"),
        trace_id=trace[1] if trace else None,
        idempotency_key=_label(meta, "emcp/idempotency-key"),
        continuation=continuation,
        proof=request.proof,
    )


def malformed_call(request: Request, fault: str) -> Call:
    name = request.params.get(NAME_PARAM[request.method])
    name = name[:LONGEST_URI] if type(name) is str else ""
    return Call(KINDS[request.method], name, {}, request.id, proof=request.proof, fault=fault)


def for_backend(
    request: Request, capability: Capability, uri: str | None, state: RoundState | None
) -> dict[str, Any]:
    """The members that were checked, in the backend's terms, and all that we do not know."""
    given, outgoing = request.params, unknown_in(request)
    if uri is not None:
        outgoing["uri"] = uri
    else:
        outgoing["name"] = capability.backend_name
        if (arguments := given.get("arguments")) is not None:
            outgoing["arguments"] = arguments
    if (answers := given.get("inputResponses")) is not None:
        outgoing["inputResponses"] = answers
    if state is not None:
        if not state.is_for(capability):
            raise BackendError(
                "a new version replaced the capability between rounds", may_have_run=False
            )
        if state.backend_state is not None:
            outgoing["requestState"] = state.backend_state
    return outgoing


def unknown_in(request: Request) -> dict[str, Any]:
    """What goes on untouched: the members that we do not know, and the caller's own `_meta`."""
    given, meta = request.params, request.meta
    unknown = {} if _KNOWN.issuperset(given) else {k: given[k] for k in given if k not in _KNOWN}
    if not _ENVELOPE.issuperset(meta) and (
        kept := {key: meta[key] for key in meta if not key.casefold().startswith(_NOT_PASSED_ON)}
    ):
        unknown["_meta"] = kept
    return unknown


def refuse_look_alikes(given: dict[str, Any]) -> None:
    """Some JSON libraries ignore case, and would take "Name" for the name that was checked."""
    for key in given:
        if (known := _KNOWN_IN_ANY_CASE.get(key.casefold(), key)) != key:
            raise invalid_params(f"params has a key that differs from {known} only in case")


def _check_answers(answers: Any) -> None:
    if answers is not None and not (
        type(answers) is dict and all(type(answer) is dict for answer in answers.values())
    ):
        raise invalid_params("params.inputResponses must be an object of objects")


def _label(meta: dict[str, Any], key: str) -> str | None:
    label = meta.get(key)
    if label is None or (
        type(label) is str and 0 < len(label) <= _LONGEST_LABEL and label.isprintable()
    ):
        return label
    raise invalid_params(f'_meta["{key}"] must be 1 to {_LONGEST_LABEL} printable characters')
