"""Runs the operator's table of calls and expected decisions, offline."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from emcp_bus.config.configuration import Configuration
from emcp_bus.config.documents import read_objects
from emcp_bus.config.expectations import Expectation, SupposedCall
from emcp_bus.config.folder import files_under
from emcp_bus.config.problems import ConfigurationError, Problem, did_you_mean
from emcp_bus.control.preview.rehearsal import (
    NoLookups,
    Rehearsal,
    draft_snapshot,
    supposed_caller,
    wire_call,
)
from emcp_bus.enforcement.call import Step
from emcp_bus.enforcement.evaluate import Supposed, evaluate
from emcp_bus.enforcement.settle import settle
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.entitlement.ceiling import wire_name
from emcp_bus.errors import BusError
from emcp_bus.identity.caller import Caller
from emcp_bus.limits.standing import Standing
from emcp_bus.pdp.decision import Outcome, Reason

_ANSWERS = {*Outcome, *Reason, *(f"{Outcome.REQUIRE_APPROVAL}:{reason}" for reason in Reason)}
_OFFLINE = frozenset({"opa"})


@dataclass(frozen=True)
class Trial:
    name: str
    source: str
    expected: str
    got: str | None
    failure: str | None
    steps: list[Step]
    not_checked: list[str]


def read_expectations(folder: Path, paths: Sequence[Path] = ()) -> list[tuple[Expectation, str]]:
    """From those files and folders, or else from tests/. Each comes with its "file:line"."""
    if paths:
        files = (
            file for path in paths for file in (files_under(path) if path.is_dir() else [path])
        )
        named = [(file, str(file)) for file in files]
    else:
        named = [(file, str(file.relative_to(folder))) for file in files_under(folder / "tests")]
    found, problems = [], []
    for file, name in named:
        try:
            found += read_objects(file, Expectation, name)
        except ConfigurationError as error:
            problems += error.problems
    problems += [
        Problem(
            f"{each.expect} is no outcome or reason code",
            source,
            did_you_mean(each.expect, _ANSWERS),
        )
        for each, source in found
        if each.expect not in _ANSWERS
    ]
    if problems:
        raise ConfigurationError(problems)
    if not found:
        example = "- {client: my-agent, tool: crm.contact.get, args: {id: 7}, expect: ALLOW}"
        raise BusError(
            "There are no tests.", f"Write some in {folder / 'tests'}/*.yaml:\n{example}"
        )
    return found


async def run_expectations(
    configuration: Configuration, expectations: Iterable[tuple[Expectation, str]]
) -> list[Trial]:
    # Sunsets are left to each call's own time.
    snapshot = draft_snapshot(configuration, now=0)
    return [await _try(snapshot, expectation, source) for expectation, source in expectations]


async def _try(snapshot: Snapshot, case: Expectation, source: str) -> Trial:
    name = case.name or f"{case.client} calls {case.tool}"
    at = case.at and case.at.replace(tzinfo=case.at.tzinfo or UTC)
    standing = Standing(at.timestamp() if at else time.time())
    try:
        identity = case.client, case.issuer, case.subject, case.groups, case.claims
        caller = supposed_caller(snapshot.configuration, *identity)
        for earlier in case.after:
            for _ in range(earlier.times):
                _require_allowed(await _rehearse(snapshot, caller, earlier, standing))
        rehearsal = await _rehearse(snapshot, caller, case, standing)
    except BusError as error:
        return Trial(name, source, case.expect, None, error.message, [], [])
    got, failure = rehearsal.decision.reason_code, _failure(snapshot, case, rehearsal)
    skipped = [step.name for step in rehearsal.skipped]
    return Trial(name, source, case.expect, got, failure, rehearsal.steps, skipped)


async def _rehearse(
    snapshot: Snapshot, caller: Caller, wanted: SupposedCall, standing: Standing
) -> Rehearsal:
    call = wire_call(snapshot, caller, wanted)
    steps: list[Step] = []
    supposed = Supposed(wanted.facts, _OFFLINE, standing.now)
    evaluation = await evaluate(snapshot, caller, call, NoLookups(), steps, supposed)
    decision = settle(evaluation, caller, standing, steps, snapshot.configuration)
    rehearsal = Rehearsal(call, decision, steps, evaluation.facts)
    for step in rehearsal.skipped:
        if step.name.startswith("fact "):
            fact = step.name.removeprefix("fact ")
            raise BusError(f"{wanted.tool} looks up {fact}: give it, as in facts: {{{fact}: ...}}")
    return rehearsal


def _require_allowed(earlier: Rehearsal) -> None:
    if earlier.decision.outcome is not Outcome.ALLOW:
        code = earlier.decision.reason_code
        raise BusError(f"the earlier call of {earlier.call.name} is not allowed: {code}")


def _failure(snapshot: Snapshot, case: Expectation, rehearsal: Rehearsal) -> str | None:
    decision, step = rehearsal.decision, rehearsal.deciding_step
    if case.expect not in (decision.outcome, decision.reason, decision.reason_code):
        return f"expected {case.expect}, got {decision.reason_code}"
    if case.by is not None and case.by != (step and step.name):
        return f"expected {case.by} to decide, but {step.name if step else 'nothing'} did"
    # A misspelt name is denied as well, and the test would then pass whatever the policy says.
    if case.expect == Outcome.DENY and _is_misspelt(snapshot, rehearsal):
        return f"it is denied only for an unknown name; if that is meant, expect {decision.reason}"
    return None


def _is_misspelt(snapshot: Snapshot, rehearsal: Rehearsal) -> bool:
    reason, call = rehearsal.decision.reason, rehearsal.call
    if reason is Reason.NOT_IN_ENTITLEMENT and call.kind != "resource":
        return not any(
            call.name in (wire_name(manifest, "dotted"), wire_name(manifest, "underscore"))
            for manifest in snapshot.configuration.capabilities.values()
        )
    return reason is Reason.UNKNOWN_CLIENT
