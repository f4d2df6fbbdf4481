"""The part of a decision that needs no totals: shared by call, explain, plan and test."""

import logging
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, Protocol

from msgspec import Struct

from emcp_bus.config.bus import Opa
from emcp_bus.config.capabilities import LookupFact, Manifest
from emcp_bus.enforcement.call import Call, Evaluation, Step
from emcp_bus.enforcement.refusals import Refusal, not_entitled
from emcp_bus.enforcement.snapshot import Obstacle, Snapshot
from emcp_bus.entitlement.menu import version_of
from emcp_bus.errors import BusError
from emcp_bus.identity.caller import Caller
from emcp_bus.pdp.arguments import validator_for
from emcp_bus.pdp.checks import Check, Key, Request
from emcp_bus.pdp.decision import ALLOW, DENY, REQUIRE_APPROVAL, Decision, Reason
from emcp_bus.pdp.facts import Fact, FactError, lookup_arguments
from emcp_bus.pdp.money import ceiling_in
from emcp_bus.pdp.opa import OpaAnswer, OpaUnavailableError, opa_input
from emcp_bus.pdp.policy import CallPolicy
from emcp_bus.registry.capability import Capability
from emcp_bus.wire.json import encode

log = logging.getLogger(__name__)

UNPINNED: dict[str, Any] = {"inputSchema": {}}
"""Stands for a definition that is yet to be pinned, when a call is only thought about."""

_UNDECIDED = Decision(DENY, Reason.PDP_UNAVAILABLE)
_ALLOWED = Reason.ALLOWED


class Sources(Protocol):
    async def look_up(
        self,
        capability: Capability,
        arguments: dict[str, Any],
        caller: Caller,
        cache_seconds: float,
    ) -> Any:
        """The lookup's structured result. Raises BusError."""

    async def ask_opa(self, settings: Opa, document: dict[str, Any]) -> OpaAnswer:
        """Raises OpaUnavailableError."""


class Supposed(Struct, frozen=True):
    """Stands in for the world when a call is only thought about. Nothing is looked up.

    A step that needs something unknown is skipped, so the answer holds only if it would pass.
    """

    facts: Mapping[str, Any] = {}
    """In place of lookups; and of the arguments, if those are unknown."""
    unknown: frozenset[str] = frozenset()
    """Any of `args`, `claims` and `opa`."""
    now: float | None = None
    suggest: bool = True
    """Look for the name nearest to an unknown one, which is too slow for a replay."""


async def evaluate(
    snapshot: Snapshot,
    caller: Caller,
    call: Call,
    sources: Sources,
    steps: list[Step] | None = None,
    supposed: Supposed | None = None,
) -> Evaluation:
    """Never raises: whatever goes wrong denies."""
    case = _Case(snapshot, steps, supposed)
    try:
        request, policy = case.entitle(caller, call)
        if call.fault is not None:
            raise Refusal(Reason.INVALID_ARGUMENTS, "request", call.fault)
        case.validate(request, policy)
        case.read_facts(request, policy.facts)
        for fact, lookup in policy.lookups:
            await case.look_up(request, fact, lookup, sources)
        case.apply(request, policy.checks)
        if snapshot.opa is not None:
            await case.ask_opa(request, snapshot.opa, sources)
        case.conclude(request, policy)
    except Refusal as refusal:
        case.refuse(refusal)
    except Exception as error:  # noqa: BLE001
        # The error's text might quote an argument.
        log.error("a call could not be evaluated: %s", type(error).__name__)
        case.refuse(Refusal(Reason.PDP_UNAVAILABLE, "evaluation", type(error).__name__))
    return case.evaluation


class _Case:
    """One evaluation under way. A step that denies raises Refusal."""

    __slots__ = ("evaluation", "hold", "snapshot", "steps", "supposed", "unknown", "versions")

    def __init__(
        self, snapshot: Snapshot, steps: list[Step] | None, supposed: Supposed | None
    ) -> None:
        self.snapshot, self.steps, self.supposed = snapshot, steps, supposed
        self.unknown = () if supposed is None else supposed.unknown
        self.evaluation = Evaluation(_UNDECIDED)
        self.versions = ("", "")
        self.hold: tuple[Reason, str | None] | None = None

    def entitle(self, caller: Caller, call: Call) -> tuple[Request, CallPolicy]:
        snapshot, evaluation = self.snapshot, self.evaluation
        if (registered := snapshot.registration(caller)) is None:
            finding = f"{caller.client_id} of issuer {caller.issuer} is not registered"
            raise Refusal(Reason.UNKNOWN_CLIENT, "client", finding)
        client, profile = evaluation.client, evaluation.profile = registered
        now = (self.supposed and self.supposed.now) or time.time()
        menu = snapshot.menus.menu(client, profile, caller.groups, snapshot.revocations.tools, now)
        self.versions = menu.policy_version, menu.entitlement_version
        if snapshot.is_revoked(caller, client):
            raise Refusal(
                Reason.CLIENT_REVOKED, "client", "the client, subject or token is revoked"
            )
        if self.steps is not None:
            key = ("clients", caller.issuer, client.client_id, "profile")
            self.note("client", "pass", f"has the profile {profile.name}", key)

        entry, arguments = None, call.arguments
        if call.kind != "resource" or "args" in self.unknown:
            entry = menu.find(call.kind, call.name)
        elif located := menu.locate(call.name):
            entry, arguments = menu.by_name[located.name], located.variables
            evaluation.uri = located.uri
        if entry is None:
            explain, suggest = self.steps is not None, not self.supposed or self.supposed.suggest
            raise not_entitled(snapshot, registered, caller, call, now, explain, suggest)
        capability = evaluation.capability = entry.capability
        manifest = capability.manifest
        if self.steps is not None:
            finding = f"{manifest.name} {manifest.version} ({manifest.risk_tier}) is on the menu"
            self.note("entitlement", "pass", finding, ("profiles", profile.name, "allowed_tools"))
        request = Request(
            caller, client, manifest, arguments, evaluation.facts, evaluation.sums, now
        )
        policy = snapshot.policies[profile.name][capability]
        if isinstance(policy, Obstacle):
            route = ("capabilities", manifest.name, "backend")
            raise Refusal(policy.reason, "definition", policy.finding, route)
        return request, policy

    def validate(self, request: Request, policy: CallPolicy) -> None:
        if "args" in self.unknown:
            self.note("arguments", "skip", "the arguments are not known")
        elif self.supposed and getattr(self.evaluation.capability, "definition", None) is UNPINNED:
            self.note("arguments", "skip", "the schema is not pinned yet")
        elif problem := policy.validator.problem(request.arguments):
            key = ("capabilities", request.manifest.name)
            raise Refusal(Reason.INVALID_ARGUMENTS, "arguments", problem, key, line=problem)
        elif self.steps is not None:
            self.note("arguments", "pass", "they fit the pinned schema")

    def read_facts(self, request: Request, facts: tuple[Fact, ...]) -> None:
        for fact in facts:
            if "args" in self.unknown:
                self._suppose(request, fact, "the arguments are not known")
            else:
                self._read(request, fact, request.arguments)

    def _read(self, request: Request, fact: Fact, document: Any, tell: bool = True) -> None:
        try:
            fact.read(document, request.facts, request.sums)
        except FactError as error:
            raise _untrusted(request.manifest, fact, str(error), tell) from None
        if self.steps is not None:
            currency = request.facts.get(f"{fact.name}_currency", "")
            shown = f"{encode(request.facts[fact.name]).decode()} {currency}".rstrip()
            self.note(f"fact {fact.name}", "pass", shown, _key_of(request.manifest, fact))

    def _suppose(self, request: Request, fact: Fact, otherwise: str) -> None:
        if self.supposed and fact.name in self.supposed.facts:
            self._read(request, fact.as_recorded(), self.supposed.facts)
        else:
            missing = ("facts", f"facts.{fact.name}", f"facts.{fact.name}_currency")
            self.unknown = frozenset((*self.unknown, *missing))
            self.note(f"fact {fact.name}", "skip", otherwise, _key_of(request.manifest, fact))

    async def look_up(
        self, request: Request, fact: Fact, lookup: LookupFact, sources: Sources
    ) -> None:
        """The looked-up capability's own facts are never read, so lookups cannot nest."""
        try:
            arguments = (
                {} if "args" in self.unknown else lookup_arguments(lookup, request.arguments)
            )
        except FactError as error:
            raise _untrusted(request.manifest, fact, str(error), tell=True) from None
        try:
            target = self.snapshot.lookup_target(lookup.lookup, request.now)
            if "args" not in self.unknown and (
                problem := validator_for("tool", target.definition).problem(arguments)
            ):
                raise BusError(problem)
            if self.supposed is not None:
                return self._suppose(request, fact, f"a real call asks {lookup.lookup} for it")
            result = await sources.look_up(target, arguments, request.caller, lookup.cache)
        except BusError as error:
            finding = f"the lookup {lookup.lookup} failed: {error.message}"
            raise _untrusted(request.manifest, fact, finding, tell=False) from None
        return self._read(request, fact, result, tell=False)

    def apply(self, request: Request, checks: tuple[Check, ...]) -> None:
        for check in checks:
            if self.unknown and (lacking := check.needs.intersection(self.unknown)):
                self._skip(check, min(lacking))
            elif (line := check.problem(request)) is not None:
                self._fail(check, line)
            elif self.steps is not None:
                self.note(check.name, "pass", check.demand, check.key)

    def _skip(self, check: Check, lacking: str) -> None:
        if check.otherwise != "observe":
            finding = f"{check.demand}, or else {check.otherwise}; {lacking} is not known"
            self.note(check.name, "skip", finding, check.key)

    def _fail(self, check: Check, line: str) -> None:
        finding = f"requires {check.demand}"
        if check.otherwise == "deny":
            raise Refusal(Reason.TRANSACTION_POLICY_DENIED, check.name, finding, check.key, line)
        self.note(check.name, check.otherwise, finding, check.key)
        if check.otherwise == "observe":
            self.evaluation.observed += (check.name,)
        else:
            self._hold(check.hold_reason, check.name, line)

    async def ask_opa(self, request: Request, settings: Opa, sources: Sources) -> None:
        key = ("bus", "opa")
        if self.unknown and not {"opa", "args", "facts"}.isdisjoint(self.unknown):
            return self.note("opa", "skip", f"a real call asks OPA for {settings.decision}", key)
        try:
            answer = await sources.ask_opa(settings, opa_input(request))
        except OpaUnavailableError as error:
            raise Refusal(Reason.PDP_UNAVAILABLE, "opa", error.message, key) from None
        self.versions = _with_opa(self.versions[0], answer.revision), self.versions[1]
        finding = answer.reason or f"OPA answered {answer.outcome}"
        if answer.outcome is DENY:
            raise Refusal(Reason.TRANSACTION_POLICY_DENIED, "opa", finding, key, answer.reason)
        if answer.outcome is REQUIRE_APPROVAL:
            self._hold(Reason.OPA_REQUIRES_APPROVAL, "opa", answer.reason)
        return self.note("opa", "pass" if answer.outcome is ALLOW else "hold", finding, key)

    def _hold(self, reason: Reason, by: str, line: str | None) -> None:
        if self.hold is None:
            self.hold, self.evaluation.decided_by = (reason, line), by

    def conclude(self, request: Request, policy: CallPolicy) -> None:
        evaluation = self.evaluation
        if self.hold is not None:
            reason, line = self.hold
            evaluation.decision = Decision(REQUIRE_APPROVAL, reason, *self.versions, line)
            return
        if policy.threshold is not None and (amount := request.sums.get("amount")):
            evaluation.threshold = ceiling_in(policy.threshold, amount.currency)
        evaluation.decision = Decision(ALLOW, _ALLOWED, *self.versions)

    def refuse(self, refusal: Refusal) -> None:
        decision = Decision(DENY, refusal.reason, *self.versions, refusal.line)
        self.evaluation.decision, self.evaluation.decided_by = decision, refusal.step
        self.evaluation.finding = refusal.finding
        self.note(refusal.step, "deny", refusal.finding, refusal.key)

    def note(
        self,
        name: str,
        result: Literal["pass", "hold", "deny", "observe", "skip"],
        detail: str,
        key: Key = (),
    ) -> None:
        if self.steps is not None:
            self.steps.append(Step(name, result, detail, self.snapshot.configuration.where(*key)))


@lru_cache(maxsize=1024)
def _with_opa(policy_version: str, revision: str) -> str:
    return version_of([policy_version, revision])


def _key_of(manifest: Manifest, fact: Fact) -> Key:
    return "capabilities", manifest.name, "facts", fact.name


def _untrusted(manifest: Manifest, fact: Fact, finding: str, tell: bool) -> Refusal:
    """The caller is told what is wrong with its own arguments, but nothing of a lookup's result."""
    line = f"{finding}." if tell else f"The bus could not establish {fact.name}."
    key = _key_of(manifest, fact)
    return Refusal(Reason.TRANSACTION_POLICY_DENIED, f"fact {fact.name}", finding, key, line)
