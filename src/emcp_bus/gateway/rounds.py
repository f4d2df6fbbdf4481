"""What ties the rounds of one call together, in the `requestState` that the caller carries."""

import secrets
import time
from typing import Any

from msgspec import Struct

from emcp_bus.enforcement.admission import Admission
from emcp_bus.enforcement.call import Continuation
from emcp_bus.fabric.backend import HELD_PREFIX
from emcp_bus.fabric.messages import malformed, value_in
from emcp_bus.gateway.peers import Peers
from emcp_bus.gateway.request import Request
from emcp_bus.gateway.results import raw
from emcp_bus.gateway.sealing import seal, unseal
from emcp_bus.registry.capability import Capability
from emcp_bus.store.keyring import Keyring
from emcp_bus.wire.json import Result

LIFETIME = 600.0


class RoundState(Struct, frozen=True, array_like=True):
    continuation: Continuation
    capability: tuple[str, str] | None = None
    """Its name and version."""
    backend_state: str | None = None
    worker: str | None = None
    """Set when that worker holds the backend's call open."""

    def is_for(self, capability: Capability | None) -> bool:
        return capability is not None and self.capability == _identity_of(capability)


FORGED = RoundState(Continuation(round_id="", expires_at=0.0, first_decision_id=""))
"""Stands for a state that is not ours. It has expired, so it is denied and recorded as any call."""


class HeldElsewhere(Exception):
    """Another worker of this machine must serve this round."""

    def __init__(self, worker: int) -> None:
        self.worker = worker


class Rounds:
    def __init__(self, keyring: Keyring, peers: Peers) -> None:
        self._keyring = keyring
        self._peers = peers

    def resume(
        self, request: Request, name: str, arguments: dict[str, Any], listed: Capability | None
    ) -> RoundState:
        sealed, context = request.text_param("requestState"), (request.method, name, arguments)
        state = unseal(self._keyring, RoundState, sealed, request.caller, *context)
        if state is None or not state.is_for(listed):
            return FORGED
        holder = self._peers.number_of(state.worker) if state.worker else None
        if holder is not None and request.may_move:
            raise HeldElsewhere(holder)
        return state

    def suspend(self, request: Request, admission: Admission, asked: Result) -> Result:
        """A backend's `input_required`, with its state wrapped in ours."""
        call, decision = admission.call, admission.decision
        capability = admission.evaluation.capability
        assert capability is not None
        backend_state = value_in(asked.get("requestState"))
        if not isinstance(backend_state, str | None):
            raise malformed("its requestState is not a string")
        earlier = call.continuation
        continuation = Continuation(
            round_id=secrets.token_hex(16),
            expires_at=time.time() + LIFETIME,
            first_decision_id=earlier.first_decision_id if earlier else decision.policy_decision_id,
            approval_id=decision.approval_id or (earlier.approval_id if earlier else None),
        )
        worker = None
        if backend_state is not None and backend_state.startswith(HELD_PREFIX):
            request.held_call, worker = backend_state, self._peers.name
        state = RoundState(continuation, _identity_of(capability), backend_state, worker)
        context = request.method, call.name, call.arguments
        return {**asked, "requestState": raw(seal(self._keyring, state, request.caller, *context))}


def _identity_of(capability: Capability) -> tuple[str, str]:
    return capability.name, capability.manifest.version
