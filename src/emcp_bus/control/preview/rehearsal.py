"""Runs the gateway's own decision code on a call that is not made."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from emcp_bus.config.capabilities import Kind
from emcp_bus.config.configuration import Configuration
from emcp_bus.config.expectations import SupposedCall
from emcp_bus.config.problems import did_you_mean
from emcp_bus.enforcement.call import Call, Step
from emcp_bus.enforcement.evaluate import UNPINNED
from emcp_bus.enforcement.snapshot import Snapshot, compile_snapshot
from emcp_bus.entitlement.ceiling import served_until, wire_name
from emcp_bus.errors import BusError
from emcp_bus.identity.caller import Caller
from emcp_bus.identity.claims import TokenRules, claim_at
from emcp_bus.pdp.decision import Decision, Outcome
from emcp_bus.pdp.opa import OpaClient
from emcp_bus.registry.capability import Capability, Pins
from emcp_bus.registry.catalogue import build_catalogue, in_service
from emcp_bus.registry.revocations import Revocations


class NoLookups(OpaClient):
    """The sources of a rehearsal. Asking OPA changes nothing, but a lookup would call a backend."""

    async def look_up(self, *_: Any) -> Any:
        raise BusError("a rehearsal calls no backend")


def deciding_step(decision: Decision, steps: list[Step]) -> Step | None:
    if decision.outcome is Outcome.DENY:
        # A rate limit is counted last, and yet overrules any other refusal.
        return next((step for step in reversed(steps) if step.result == "deny"), None)
    return next((step for step in steps if step.result == "hold"), None)


@dataclass(frozen=True)
class Rehearsal:
    call: Call
    decision: Decision
    steps: list[Step]
    facts: dict[str, Any]

    @property
    def deciding_step(self) -> Step | None:
        return deciding_step(self.decision, self.steps)

    @property
    def skipped(self) -> list[Step]:
        """The steps that could still make the decision stricter."""
        is_final = self.decision.outcome is Outcome.DENY
        return [] if is_final else [step for step in self.steps if step.result == "skip"]

    def as_json(self) -> dict[str, Any]:
        decision = self.decision
        return {
            "outcome": decision.outcome,
            "reason_code": decision.reason_code,
            "detail": decision.detail,
            "decided_by": self.deciding_step,
            "not_checked": [step.name for step in self.skipped],
            "kind": self.call.kind,
            "wire_name": self.call.name,
            "facts": self.facts,
            "policy_version": decision.policy_version,
            "entitlement_version": decision.entitlement_version,
            "steps": self.steps,
        }


def draft_snapshot(
    configuration: Configuration,
    pins: Pins | None = None,
    revocations: Revocations | None = None,
    now: float | None = None,
) -> Snapshot:
    """As it would be served at `now`, once each backend has shown the definitions that are due."""
    catalogue = build_catalogue(configuration, pins or {})
    now = time.time() if now is None else now
    served = {
        manifest.name: catalogue.get(manifest.name) or Capability(manifest, UNPINNED)
        for manifest in in_service(configuration)
        if now < served_until(manifest)
    }
    return compile_snapshot(configuration, served, revocations or Revocations())


def supposed_caller(
    configuration: Configuration,
    client_id: str,
    issuer: str | None = None,
    subject: str | None = None,
    groups: Iterable[str] = (),
    claims: Mapping[str, Any] | None = None,
) -> Caller:
    """The caller that a valid token with these claims would be."""
    issuers = {each.name: each for each in configuration.bus.issuers}
    name = issuer or _issuer_of(configuration, client_id)
    if name not in issuers:
        raise BusError(f"There is no issuer {name}.", did_you_mean(name, issuers))
    claims = claims or {}
    subject = subject or str(claim_at(claims, issuers[name].subject_claim) or client_id)
    held = TokenRules(issuers[name], ()).groups(claims).union(groups)
    return Caller(name, client_id, subject, held, claims)


def _issuer_of(configuration: Configuration, client_id: str) -> str:
    names = [issuer.name for issuer in configuration.bus.issuers]
    for registered_as in (client_id, "*"):
        found = [name for name in names if (name, registered_as) in configuration.clients]
        if len(found) > 1:
            raise BusError(
                f"{' and '.join(found)} each have a client {client_id}.", "Name the issuer."
            )
        if found:
            return found[0]
    return names[0]


def wire_call(snapshot: Snapshot, caller: Caller, wanted: SupposedCall) -> Call:
    """The call as this caller would send it. People may also use a capability's own name."""
    menu = snapshot.menu_for(caller)
    kinds: tuple[Kind, ...] = (wanted.kind,) if wanted.kind else ("tool", "prompt")
    for kind in kinds:
        if menu.find(kind, wanted.tool):
            return Call(kind, wanted.tool, wanted.args)
    manifest = snapshot.configuration.capabilities.get(wanted.tool)
    if manifest is None:
        kind = wanted.kind or ("resource" if ":" in wanted.tool else "tool")
        return Call(kind, wanted.tool, wanted.args)
    registered = snapshot.registration(caller)
    name = wire_name(manifest, registered[0].tool_names if registered else "dotted")
    return Call(wanted.kind or manifest.kind, name, wanted.args)
