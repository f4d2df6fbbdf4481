"""Decisions while the store is away."""

import time
from collections.abc import Mapping

from emcp_bus.enforcement.admission import Admission, Ruling
from emcp_bus.enforcement.entries import Belated
from emcp_bus.enforcement.records import decision_events
from emcp_bus.enforcement.settle import amend
from emcp_bus.limits.standing import Standing
from emcp_bus.pdp.decision import ALLOW, DENY, Decision, Reason

GRACE_SECONDS = 30.0


def audit_unavailable(decision: Decision) -> Decision:
    detail = "The bus cannot record calls just now, so nothing was changed. Try again shortly."
    return amend(decision, DENY, Reason.AUDIT_UNAVAILABLE, detail)


class Outage:
    """Lets plain reads go on for a short time, at the rates that this worker last saw."""

    def __init__(self, last_commit: float, last_seen: Mapping[str, bytes], generation: int) -> None:
        self._generation = generation
        self.began = time.time()
        self.records_dropped = 0
        self._reads_until = last_commit + GRACE_SECONDS
        self._standing = Standing(self.began, last_seen)

    def decide(self, admission: Admission, *, can_record: bool) -> Belated:
        """Sets the admission's ruling, and gives the record to write later."""
        decision = admission.proposed
        in_grace = can_record and time.monotonic() < self._reads_until
        if decision.outcome is not DENY:
            # A snapshot that is known to be old may lack a revocation.
            is_current = admission.snapshot.generation >= self._generation
            if in_grace and is_current and admission.is_plain_read:
                self._standing.now = time.time()
                decision = admission.account.count_call(self._standing, decision) or decision
            else:
                decision = audit_unavailable(decision)
        admission.ruling = Ruling(decision)
        allowed = decision.outcome is ALLOW
        return Belated(admission, decision_events(admission, decision), counts=allowed)
