"""The part of a decision that depends on totals and flow labels. It touches no database."""

import math
import time
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import astuple, replace
from sqlalchemy import Connection

from emcp_bus.config.configuration import Configuration
from emcp_bus.enforcement.call import Evaluation, Step
from emcp_bus.identity.caller import Caller
from emcp_bus.limits.flow import Label, Read, labels_of
from emcp_bus.limits.meters import Meter, Meters, meters_for
from emcp_bus.limits.standing import Charge, Standing
from emcp_bus.limits.tally import Amount, minus, plus
from emcp_bus.pdp.decision import ALLOW, DENY, REQUIRE_APPROVAL, Decision, Outcome, Reason
from emcp_bus.store.sql import key_of

_KEYS_KEPT = 32768
_cached_key = lru_cache(maxsize=_KEYS_KEPT)(key_of)
_REFUSED = (Reason.UNKNOWN_CLIENT, Reason.CLIENT_REVOKED)
_NEEDS_A_PERSON = "A person must approve this call. Repeat it unchanged once they have."


def counter_key(
    owner: tuple[str, ...], meter: Meter, subject: str = "", currency: str | None = None
) -> str:
    """`owner` is the issuer and the client as its file names it."""
    return _cached_key(owner, meter.counter, subject if meter.by_subject else "", currency)


def amend(
    decision: Decision, outcome: Outcome, reason: Reason, detail: str | None, **more: object
) -> Decision:
    return replace(decision, outcome=outcome, reason=reason, detail=detail, **more)


class Line(Struct, frozen=True, gc=False):
    """What a call would add to one counter."""

    meter: Meter
    key: str
    amount: Amount
    ceiling: Amount | None


def _each_counter(lines: Sequence[Line]) -> Sequence[Line]:
    """Limits over different windows share one counter, which is charged once."""
    return lines if len(lines) < 2 else list({line.key: line for line in lines}.values())


@lru_cache(maxsize=_KEYS_KEPT)
def _rates(meters: Meters, owner: tuple[str, ...], subject: str) -> tuple[Line, ...]:
    return tuple(
        Line(meter, counter_key(owner, meter, subject), 1, meter.ceiling_in(None))
        for meter in meters.rates
    )


class Account:
    """One call's dealings with its caller's standing."""

    exceeded: Meter | None = None
    wait = 0.0
    causes: Sequence[Read] = ()
    budgets: Sequence[Line] = ()
    labels: Sequence[Label] = ()
    is_egress = False
    _flow_key = ""

    def __init__(self, evaluation: Evaluation, caller: Caller, *, continued: bool = False) -> None:
        self.evaluation = evaluation
        profile, capability, name = evaluation.profile, evaluation.capability, None
        self.owner: tuple[str, ...]
        self.is_refused = evaluation.decision.reason in _REFUSED
        if evaluation.client is None or self.is_refused:
            # Counted apart, so that a revoked subject cannot use up the rate of the others.
            self.owner, profile = (caller.issuer, caller.client_id, "refused"), None
        else:
            self.owner = (caller.issuer, evaluation.client.client_id)
        if capability is not None:
            manifest = capability.manifest
            name, labels = manifest.name, labels_of(manifest)
            if labels or manifest.egress:
                self.labels, self.is_egress = labels, manifest.egress
                self._flow_key = _cached_key("flow", caller.key)
                self._flow_window = profile.flow_window if profile else 0.0
        meters = self.meters = meters_for(profile, name)
        self.rates = _rates(meters, self.owner, caller.subject if meters.rates_subjects else "")
        if evaluation.sums or meters.needs_the_end:
            self.budgets = self._budgets(caller.subject, continued)

    def _budgets(self, subject: str, continued: bool) -> list[Line]:
        lines, evaluation = [], self.evaluation
        for meter in self.meters.budgets:
            amount: Amount = 1
            currency = None
            if meter.fact is not None:
                # The first round of a call has paid for its later ones.
                if continued or (money := evaluation.sums.get(meter.fact)) is None:
                    continue
                amount, currency = money
            if meter.measure != "unapproved":
                ceiling = meter.ceiling_in(currency)
            elif (ceiling := evaluation.threshold) is None:
                continue
            key = counter_key(self.owner, meter, subject, currency)
            lines.append(Line(meter, key, amount, ceiling))
        return lines

    def note_keys(self, keys: dict[str, int]) -> None:
        """Counts one more use of each counter and label that it will look at."""
        for line in (*self.rates, *self.budgets):
            keys[line.key] = keys.get(line.key, 0) + 1
        if self._flow_key:
            keys[self._flow_key] = 1

    def count_call(self, standing: Standing, decision: Decision) -> Decision | None:
        """Charges the rate, whatever becomes of the call; or gives the refusal."""
        if (refusal := self.judge_rate(standing, decision)) is None:
            self.charge_rate(standing)
        return refusal

    def judge_rate(self, standing: Standing, decision: Decision) -> Decision | None:
        for line in self.rates:
            if refusal := self._refusal(line, standing, decision):
                return refusal
        return None

    @property
    def rate_holds_for_all_tools(self) -> bool:
        """Of the limit that was exceeded. The default gives way to a limit for some tools."""
        meter, profile = self.exceeded, self.evaluation.profile
        if meter is None or meter.tools is not None:
            return False
        limits = profile.limits if profile and meter.position is None else ()
        return not any(limit.calls for limit in limits)

    def charge_rate(self, standing: Standing) -> None:
        for line in _each_counter(self.rates):
            standing.charge(line.key, line.meter, 1)

    def judge(self, standing: Standing, decision: Decision) -> Decision:
        """The stricter of `decision` and what budgets, threshold and labels say."""
        if decision.outcome is DENY:
            return decision
        hold = None
        for line in self.budgets:
            if refusal := self._refusal(line, standing, decision):
                if line.meter.measure != "unapproved":
                    return refusal
                hold = Reason.APPROVAL_THRESHOLD_EXCEEDED
        if self.is_egress:
            self.causes = standing.exposure(self._flow_key).causes(standing.now, self._flow_window)
            hold = Reason.EGRESS_AFTER_UNTRUSTED_READ if self.causes else hold
        if hold is None or decision.outcome is REQUIRE_APPROVAL:
            return decision
        return amend(decision, REQUIRE_APPROVAL, hold, _NEEDS_A_PERSON)

    def charge(
        self, standing: Standing, *, approved: bool = False, run_time: float = 0.0
    ) -> list[Charge]:
        """Books an allowed call. If its worker dies, it stops being in flight after `run_time`."""
        charges = []
        for line in _each_counter(self.budgets):
            meter, key, amount, _ = astuple(line)
            if meter.measure == "in_flight":
                charges.append(standing.charge(key, meter, amount, lasting=run_time))
            elif meter.measure == "sum" or (meter.measure == "unapproved" and not approved):
                charges.append(standing.charge(key, meter, amount))
        return charges

    def label(self, standing: Standing, policy_decision_id: str) -> None:
        capability = self.evaluation.capability
        if capability is None:
            return
        for label in self.labels:
            read = Read(label, capability.name, standing.now, policy_decision_id)
            exposure = standing.exposure(self._flow_key, keep=self._flow_window)
            exposure.note(read, self._flow_window)

    @property
    def may_withhold_result(self) -> bool:
        """The result of a call with side effects is always delivered: they have happened."""
        capability = self.evaluation.capability
        is_read = capability is not None and not capability.manifest.side_effects
        return is_read and self.meters.counts_bytes

    def charge_result(self, standing: Standing, decision: Decision, size: int) -> Decision | None:
        """Books the size of a result; or, if it may be withheld and is too large, refuses it."""
        lines = [
            replace(line, amount=size)
            for line in self.budgets
            if line.meter.measure == "result_bytes"
        ]
        for line in lines if self.may_withhold_result else ():
            if refusal := self._refusal(line, standing, decision):
                # Use up the rest, or each further read would be forwarded only to be withheld.
                if line.ceiling is not None and size <= line.ceiling:
                    rest = minus(line.ceiling, standing.used(line.key, line.meter))
                    standing.charge(line.key, line.meter, max(rest, 0))
                return refusal
        for line in _each_counter(lines):
            standing.charge(line.key, line.meter, size)
        return None

    def _refusal(self, line: Line, standing: Standing, decision: Decision) -> Decision | None:
        meter, key, amount, ceiling = astuple(line)
        if ceiling is None:
            self.exceeded = meter
            detail = f"The limit on {meter.fact} does not list this currency."
            return amend(decision, DENY, Reason.TRANSACTION_POLICY_DENIED, detail)
        total = plus(standing.used(key, meter), amount)
        if total <= ceiling:
            return None
        self.exceeded = meter
        wait = standing.tally(key).frees(minus(total, ceiling), standing.now, meter.window)
        advice = "Try again later." if wait else "This call alone is more than that."
        self.wait = 1.0 if meter.measure == "in_flight" else wait or meter.window
        is_rate = meter.measure in ("calls", "in_flight")
        return amend(
            decision,
            DENY,
            Reason.RATE_LIMITED if is_rate else Reason.BUDGET_EXCEEDED,
            f"The limit is {meter.describe(ceiling)}. {advice}",
            retry_after=math.ceil(self.wait),
        )

    def steps(self, standing: Standing, configuration: Configuration | None) -> list[Step]:
        """What the limits and labels say of the call before it is charged, up to a refusal."""
        steps = [self._step(line, standing, configuration) for line in self.rates]
        if self.evaluation.decision.outcome is not DENY:
            if self.is_egress:  # Its hold outranks the threshold's.
                steps.append(self._flow_step(standing))
            steps += [self._step(line, standing, configuration) for line in self.budgets]
        results = [step.result for step in steps]
        return steps[: results.index("deny") + 1] if "deny" in results else steps

    def _flow_step(self, standing: Standing) -> Step:
        causes = standing.exposure(self._flow_key).causes(standing.now, self._flow_window)
        if not causes:
            return Step("flow", "pass", "no mix of sensitive and untrusted reads")
        reads = ", ".join(f"{read.tool} ({read.label})" for read in causes)
        return Step("flow", "hold", f"egress after {reads}")

    def _step(self, line: Line, standing: Standing, configuration: Configuration | None) -> Step:
        meter, key, amount, ceiling = astuple(line)
        is_threshold = meter.measure == "unapproved"
        source = None
        if configuration and (profile := self.evaluation.profile):
            if is_threshold:
                path = ("restrictions", "approval_threshold")
                source = configuration.where("profiles", profile.name, *path)
            elif meter.position is not None:
                source = configuration.where("profiles", profile.name, "limits", meter.position)
        name = "approval threshold" if is_threshold else "limit"
        if ceiling is None:
            return Step(name, "deny", f"the limit on {meter.fact} lacks this currency", source)
        used = standing.used(key, meter)
        detail = f"{meter.describe(ceiling)}: {used} used"
        if reserved := standing.tally(key).reserved_since(standing.now - meter.window):
            detail += f", of which workers have reserved {reserved}"
        if meter.fact is not None:
            detail += f", and this call adds {amount}"
        if plus(used, amount) <= ceiling:
            return Step(name, "pass", detail, source)
        return Step(name, "hold" if is_threshold else "deny", detail, source)


def settle(
    evaluation: Evaluation,
    caller: Caller,
    standing: Standing,
    steps: list[Step] | None = None,
    configuration: Configuration | None = None,
    *,
    approved: bool = False,
    terse: bool = False,
) -> Decision:
    """Decide and charge a call as its commit would. `approved` releases it if it is held.

    Wording the limits costs more than counting them, so `terse` adds no steps unless one decides.
    """
    account, proposed = Account(evaluation, caller), evaluation.decision
    over_rate = account.judge_rate(standing, proposed)
    decision = over_rate or account.judge(standing, proposed)
    if steps is not None and not (terse and decision is proposed):
        steps += account.steps(standing, configuration)
    if over_rate is None:
        account.charge_rate(standing)
    approved = approved and decision.outcome is REQUIRE_APPROVAL
    if decision.outcome is ALLOW or approved:
        account.charge(standing, approved=approved)
        account.label(standing, decision.policy_decision_id)
    return decision


def read_standing(db: Connection, evaluation: Evaluation, caller: Caller) -> Standing:
    keys: dict[str, int] = {}
    Account(evaluation, caller).note_keys(keys)
    return Standing.load(db, keys, time.time())
