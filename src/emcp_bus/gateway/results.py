"""A backend's words on their way to the caller: filtered, and stripped of what is ours to say."""

from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Raw

from emcp_bus.enforcement.result_filters import ResultRedactor
from emcp_bus.fabric.inputs import COMPLETE
from emcp_bus.fabric.messages import malformed, value_in
from emcp_bus.wire.json import Result, encode
from emcp_bus.wire.revisions import META_SERVER_INFO

SERVER_INFO = {"name": "emcp-bus", "version": version("emcp-bus")}
OUR_PREFIX = "emcp/"

members_of = msgspec.json.Decoder(Result).decode

NULL = Raw(b"null")
_PRIVATE = Raw(b'"private"')
_NO_TIME = Raw(b"0")
_SIGNATURE = Raw(encode(SERVER_INFO))
_SIGNED_META = Raw(encode({META_SERVER_INFO: _SIGNATURE}))


def raw(value: Any) -> Raw:
    return Raw(encode(value))


def result_of(**members: Any) -> Result:
    return {key: raw(member) for key, member in members.items()}


def neutral(result: Result) -> tuple[Result, bytes]:
    """The result as it suits either era, and its encoding. It takes `result` apart.

    Only one that asks for input keeps its `resultType`.
    """
    kind = result.get("resultType", COMPLETE)
    if kind == COMPLETE or value_in(kind) != "input_required":
        result.pop("resultType", None)
    if (meta := result.pop("_meta", NULL)) != NULL:
        try:
            members = members_of(meta)
        except ValueError:
            raise malformed("its _meta is not an object") from None
        members.pop(META_SERVER_INFO, None)
        if members:
            result["_meta"] = raw(members)
    encoded = encode(result)
    if _may_hold_our_keys(encoded):
        result = _without_our_members(result)
        encoded = encode(result)
    return result, encoded


def neutral_notice(params: dict[str, Any], redactor: ResultRedactor | None) -> dict[str, Any]:
    shown: dict[str, Any] = without_our_keys(redactor.notification(params) if redactor else params)
    return shown


def signed(result: Result, cacheable: bool) -> Result:
    """With the members that the modern revision asks of every result."""
    shown = {"resultType": COMPLETE, **result}
    meta = result.get("_meta")
    shown["_meta"] = (
        _SIGNED_META if meta is None else raw({**members_of(meta), META_SERVER_INFO: _SIGNATURE})
    )
    if cacheable and "resultType" not in result:
        shown.setdefault("ttlMs", _NO_TIME)
        shown["cacheScope"] = _PRIVATE  # Whatever the backend says, this one passed a policy.
    return shown


def without_our_keys(value: Any) -> Any:
    """So that no backend can pass off a decision as ours."""
    if isinstance(value, dict):
        kept = (pair for pair in value.items() if not pair[0].startswith(OUR_PREFIX))
        return {key: without_our_keys(member) for key, member in kept}
    if isinstance(value, list):
        return [without_our_keys(member) for member in value]
    return value


def _may_hold_our_keys(encoded: bytes) -> bool:
    """The prefix, or one of its letters written as an escape."""
    # Searching backwards is twice as fast for so short a needle.
    return encoded.rfind(b'"emcp') >= 0 or (
        encoded.rfind(b"\\u00") >= 0 and (b"\\u006" in encoded or b"\\u0070" in encoded)
    )


def _without_our_members(result: Result) -> Result:
    # Structured content is the tool's own data, in which no key has a meaning to a client.
    return {
        key: member if key == "structuredContent" else raw(without_our_keys(value_in(member)))
        for key, member in result.items()
        if not key.startswith(OUR_PREFIX)
    }
