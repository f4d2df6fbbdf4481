"""A call on its way through the bus: from evaluation, through commit, to its end."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from emcp_bus.audit.events import new_id
from emcp_bus.config.capabilities import LookupFact, Manifest
from emcp_bus.enforcement.call import Call, Evaluation
from emcp_bus.enforcement.settle import Account
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.identity.caller import Caller
from emcp_bus.limits.standing import Charge
from emcp_bus.pdp.decision import DENY, REQUIRE_APPROVAL, Decision
from emcp_bus.store.keyring import Keyring
from emcp_bus.store.sql import key_of
from emcp_bus.wire.json import canonical, encode

Status = Literal[
    "completed", "tool_error", "input_required", "failed", "not_sent", "unknown", "cancelled"
]


class Ending(Struct, frozen=True):
    """What became of an allowed call."""

    status: Status
    result: bytes | None = None
    """Encoded and filtered, as a repeat of the call should get it."""
    detail: str | None = None
    error_size: int = 0
    """Of the backend's JSON-RPC error, as the caller is to get it."""


class Ruling(Struct, gc=False):
    """The final decision, and what was spent on it."""

    decision: Decision
    charges: Sequence[Charge] = ()
    stored_result: bytes | None = None
    claimed_key: bool = False
    spent_approval: str | None = None


class Admission:
    __slots__ = (
        "account",
        "arguments_record",
        "bindings",
        "call",
        "caller",
        "committed_at",
        "evaluation",
        "fingerprints",
        "headers",
        "idempotency_key",
        "may_be_held",
        "proposed",
        "ruling",
        "snapshot",
        "started_at",
    )

    def __init__(
        self,
        snapshot: Snapshot,
        caller: Caller,
        call: Call,
        evaluation: Evaluation,
        headers: Mapping[str, str],
        keyring: Keyring,
    ) -> None:
        self.snapshot = snapshot
        self.caller = caller
        self.call = call
        self.evaluation = evaluation
        self.headers = headers
        self.started_at = time.time()
        self.committed_at = 0.0
        """By `perf_counter`."""
        self.proposed = replace(evaluation.decision, policy_decision_id=new_id())
        self.ruling = Ruling(self.proposed)
        self.account = Account(evaluation, caller, continued=call.continuation is not None)
        self.arguments_record: dict[str, Any] = {}
        self.idempotency_key: str | None = None
        self.fingerprints: Sequence[str] = ()
        """Keyed hashes that name this exact call, under the current key and the previous ones."""
        self.bindings: Sequence[str] = ()
        """What an approval of it is bound to, likewise."""
        self.may_be_held = self.proposed.outcome is not DENY and (
            evaluation.threshold is not None
            or self.account.is_egress
            or self.proposed.outcome is REQUIRE_APPROVAL
        )
        if evaluation.capability is None:
            return
        manifest = evaluation.capability.manifest
        if call.idempotency_key is not None:
            self.idempotency_key = key_of(caller.key, manifest.name, call.idempotency_key)
        if self.idempotency_key or self.may_be_held:
            arguments = Raw(canonical(call.arguments))
            exact = encode((caller.key, manifest.name, evaluation.uri, arguments))
            if self.idempotency_key:
                self.fingerprints = keyring.digests("call", exact)
            if self.may_be_held:
                self.bindings = keyring.digests(
                    "approval", exact + _terms(manifest, evaluation.facts)
                )

    @property
    def decision(self) -> Decision:
        return self.ruling.decision

    @property
    def round_to_spend(self) -> str | None:
        """A later round that does something, was paid for or was released, is good once."""
        continuation, capability = self.call.continuation, self.evaluation.capability
        if continuation is None or capability is None:
            return None
        once = capability.manifest.side_effects or self.evaluation.sums or continuation.approval_id
        return f"round {continuation.round_id}" if once else None

    @property
    def is_plain_read(self) -> bool:
        """Nothing but its rate and its record needs the store."""
        call, capability = self.call, self.evaluation.capability
        return not (
            capability is None
            or capability.manifest.side_effects
            or self.may_be_held
            or self.account.budgets
            or self.account.labels
            or self.idempotency_key
            or call.proof
            or call.continuation
        )


def _terms(manifest: Manifest, facts: dict[str, Any]) -> bytes:
    """What an approver relies on, beside the arguments and the facts that follow from them."""
    looked_up = {
        name: (facts.get(name), facts.get(f"{name}_currency"))
        for name, source in manifest.facts.items()
        if type(source) is LookupFact
    }
    return encode(
        (manifest.version, manifest.approval.group, looked_up and Raw(canonical(looked_up)))
    )
