"""Recorded calls, decided again under what is in force and under new files.

Both replays start from the same empty totals and know the same, so a difference between them
is the doing of the change.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from msgspec.structs import replace

from emcp_bus.control.preview.recorded import DecisionEvent, Record
from emcp_bus.control.preview.rehearsal import NoLookups, deciding_step
from emcp_bus.control.preview.touched import Touched
from emcp_bus.enforcement.call import Evaluation, Step
from emcp_bus.enforcement.evaluate import Supposed, evaluate
from emcp_bus.enforcement.settle import amend, settle
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.limits.standing import Standing
from emcp_bus.pdp.decision import Decision, Outcome, Reason
from emcp_bus.registry.capability import Capability
from emcp_bus.wire.json import canonical

_EXAMPLES = 3
_MILDEST_FIRST = list(Outcome)


@dataclass
class Difference:
    """Calls of one client and tool that change in the same way."""

    client_id: str
    tool: str
    before: str
    after: str
    widens: bool
    by: str | None
    source: str | None
    calls: int = 0
    examples: list[str] = field(default_factory=list)
    """Their `policy_decision_id`s, for `emcp audit export --decision`."""


@dataclass
class Replay:
    since: str | None = None
    """The time of the first call."""
    replayed: int = 0
    not_replayed: Counter[str] = field(default_factory=Counter)
    """By the reason."""
    differences: list[Difference] = field(default_factory=list)


class _World:
    """One of the two configurations, with the totals that the calls so far would have left."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._standing = Standing(0)
        self._ran_unasked: set[str] = set()

    def settle(self, record: Record, evaluation: Evaluation, steps: list[Step]) -> Decision:
        approval, decision = record.payload.get("approval_id"), evaluation.decision
        standing = self._standing
        # A call that needs no approval here would not have been repeated to collect it.
        if approval not in self._ran_unasked:
            standing.now = max(standing.now, record.at)
            approved = record.event["reason_code"] == Reason.APPROVED
            files = self.snapshot.configuration
            decision = settle(
                evaluation, record.caller, standing, steps, files, approved=approved, terse=True
            )
        if approval is not None and decision.outcome is Outcome.ALLOW:
            self._ran_unasked.add(approval)
        return decision


async def replay(before: Snapshot, after: Snapshot, events: Iterable[DecisionEvent]) -> Replay:
    replayer = _Replayer(before, after)
    for event in events:
        await replayer.decide_twice(Record(event))
    return replayer.report()


class _Replayer:
    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self._old, self._new = _World(before), _World(after)
        self._touched = Touched(before, after)
        self._sources = NoLookups()
        self._report = Replay()
        self._differences: dict[tuple[Any, ...], Difference] = {}
        self._changed_steps = cache(_changed_steps)

    def report(self) -> Replay:
        found = self._differences.values()
        self._report.differences = sorted(found, key=lambda each: (not each.widens, -each.calls))
        return self._report

    async def decide_twice(self, record: Record) -> None:
        old, new, report, sources = self._old, self._new, self._report, self._sources
        report.since = report.since or record.event["timestamp"]
        if record.is_repeat:
            report.not_replayed["a repeat or a later round of another call"] += 1
            return
        if record.caller not in self._touched:
            report.replayed += 1
            return
        caller, call, supposed = record.caller, record.call(old.snapshot), record.supposed()
        old_steps: list[Step] = []
        new_steps: list[Step] = []
        before = await evaluate(old.snapshot, caller, call, sources, old_steps, supposed)
        known = record.results_of(old_steps)
        lacking = _fill_in(before, old_steps, known)

        after = await evaluate(new.snapshot, caller, call, sources, new_steps, supposed)
        # Only now is it known to which capability the name leads, which may be another one.
        if changed := self._changed_steps(before.capability, after.capability):
            new_steps, supposed = [], _without(supposed, changed)
            known = {key: outcome for key, outcome in known.items() if key[0] not in changed}
            after = await evaluate(new.snapshot, caller, call, sources, new_steps, supposed)
        lacking = _fill_in(after, new_steps, known) or lacking

        # Settled either way, so that the totals hold for the calls that follow.
        was, now = old.settle(record, before, old_steps), new.settle(record, after, new_steps)
        if lacking is not None:
            report.not_replayed[_why_not(record, lacking)] += 1
            return
        report.replayed += 1
        if was.outcome is not now.outcome:
            widens = _MILDEST_FIRST.index(now.outcome) < _MILDEST_FIRST.index(was.outcome)
            step = deciding_step(was, old_steps) if widens else deciding_step(now, new_steps)
            by = (step.name, step.source) if step else (None, None)
            self._count(record.event, was.reason_code, now.reason_code, widens, *by)

    def _count(self, event: DecisionEvent, *how: Any) -> None:
        key: tuple[Any, ...] = (event["client_id"], event["tool"], *how)
        difference = self._differences.setdefault(key, Difference(*key))
        difference.calls += 1
        if len(difference.examples) < _EXAMPLES:
            difference.examples.append(event["policy_decision_id"])


def _changed_steps(old: Capability | None, new: Capability | None) -> set[str]:
    """The steps that keep their name but no longer do what they did."""
    if old is None or new is None:
        return set()
    facts = old.manifest.facts.items()
    changed = {f"fact {name}" for name, source in facts if new.manifest.facts.get(name) != source}
    same_schema = all(
        canonical(old.definition.get(key)) == canonical(new.definition.get(key))
        for key in ("inputSchema", "arguments")
    )
    return changed if same_schema else changed | {"arguments"}


def _without(supposed: Supposed, steps: set[str]) -> Supposed:
    facts = {name: fact for name, fact in supposed.facts.items() if f"fact {name}" not in steps}
    return replace(supposed, facts=facts)


def _fill_in(
    evaluation: Evaluation, steps: list[Step], known: dict[tuple[str, str], Outcome]
) -> Step | None:
    """Applies what the real call showed. Returns a step that matters and is still unknown."""
    lacking = None
    for at, step in enumerate(steps):
        if step.result != "skip" or evaluation.decision.outcome is Outcome.DENY:
            continue
        outcome = known.get((step.name, step.detail))
        if outcome is None:
            lacking = lacking or step
        elif outcome is not Outcome.ALLOW:
            evaluation.decision = amend(evaluation.decision, outcome, _reason(step, outcome), None)
            steps[at] = replace(step, result="deny" if outcome is Outcome.DENY else "hold")
    return None if evaluation.decision.outcome is Outcome.DENY else lacking


def _reason(step: Step, outcome: Outcome) -> Reason:
    if outcome is Outcome.DENY:
        is_schema = step.name == "arguments"
        return Reason.INVALID_ARGUMENTS if is_schema else Reason.TRANSACTION_POLICY_DENIED
    return Reason.OPA_REQUIRES_APPROVAL if step.name == "opa" else Reason.RULE_REQUIRES_APPROVAL


def _why_not(record: Record, step: Step) -> str:
    if step.name == "opa":
        return "OPA was never asked about them"
    if step.name.startswith("fact "):
        return f"the {step.name}, as now declared, was not recorded"
    if record.arguments is None and (step.name == "arguments" or "args" in step.detail):
        return "their arguments were not recorded in full"
    if step.name == "arguments":
        return "the schema is not pinned yet"
    return f"{step.name} reads what was not recorded, such as the token's claims"
