"""What an audit event holds, and what it never holds."""

import os
import random
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from msgspec import Raw, Struct, ValidationError, convert, field

from emcp_bus.store.keyring import Keyring
from emcp_bus.wire.json import decode, encode

Category = Literal["ic", "noc", "grl"]

_AVAILABILITY = frozenset(
    {
        "backend_credential_unavailable",
        "capability_unpinned",
        "fact_lookup_failed",
        "pdp_unavailable",
        "store_recovered",
        "tool_call_failed",
        "tool_call_unknown",
    }
)
_GUARDRAILS = frozenset(
    {
        "approval_denied",
        "bypass_attempt_detected",
        "definition_changed",
        "journey_ended_after_denial",
        "requests_refused",
        "tool_call_denied",
        "tool_call_require_approval",
        "tools_list_filtered",
    }
)


_chance = random.Random()
os.register_at_fork(after_in_child=_chance.seed)


def new_id() -> str:
    """Unique but no secret, and ordered by time so that an index of them grows at one end."""
    return (time.time_ns() // 1_000_000 << 80 | _chance.getrandbits(80)).to_bytes(16).hex()


class Event(Struct, kw_only=True, gc=False):
    event_id: str = field(default_factory=new_id)
    event_type: str
    category: Category
    timestamp: datetime = field(default_factory=partial(datetime.now, UTC))
    issuer: str | None = None
    client_id: str | None = None
    subject: str | None = None
    profile_name: str | None = None
    tool: str | None = None
    reason_code: str | None = None
    decision_id: str | None = None
    policy_decision_id: str | None = None
    entitlement_version: str | None = None
    policy_version: str | None = None
    mcp_request_id: str | int | None = None
    trace_id: str | None = None
    payload: Any = {}


def category_of(event_type: str) -> Category:
    if event_type in _GUARDRAILS:
        return "grl"
    return "noc" if event_type in _AVAILABILITY else "ic"


def event(event_type: str, *, category: Category | None = None, **fields: Any) -> Event:
    return Event(event_type=event_type, category=category or category_of(event_type), **fields)


def fields_in(body: str) -> dict[str, Any] | None:
    """Those of a stored event; None for a row that was edited until it is no event."""
    with suppress(ValueError, ValidationError):
        fields: dict[str, Any] = decode(body.encode())
        is_event = isinstance(convert(fields, Event).payload, dict)
        if is_event and fields.keys() >= set(Event.__struct_fields__):
            return fields
    return None


def without_secrets(value: Any, keyring: Keyring) -> Raw:
    """`value` as JSON, with a keyed hash in place of whatever stands under a secret's name."""
    encoded = encode(value)
    if names_a_secret(encoded.decode()):
        encoded = encode(_hashed(value, keyring))
    return Raw(encoded)


def keyed_hash(value: Any, keyring: Keyring) -> str:
    return "keyed:" + keyring.digest("audit value", encode(value))


def names_a_secret(text: str) -> bool:
    name = text.casefold()
    return (
        "token" in name
        or "secret" in name
        or "password" in name
        or "authorization" in name
        or "credential" in name
        or ("api" in name and ("api_key" in name or "api-key" in name or "apikey" in name))
    )


def _hashed(value: Any, keyring: Keyring) -> Any:
    if isinstance(value, dict):
        return {
            key: keyed_hash(member, keyring) if names_a_secret(key) else _hashed(member, keyring)
            for key, member in value.items()
        }
    if isinstance(value, list | tuple):
        return [_hashed(member, keyring) for member in value]
    return value
