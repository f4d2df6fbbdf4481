"""The answer to a call."""

from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct


class Outcome(StrEnum):
    ALLOW = "ALLOW"
    REQUIRE_APPROVAL = "REQUIRE_APPROVAL"
    DENY = "DENY"


# For the call path: in Python 3.11, `Outcome.ALLOW` takes as long as calling a function.
ALLOW, REQUIRE_APPROVAL, DENY = Outcome.ALLOW, Outcome.REQUIRE_APPROVAL, Outcome.DENY


class Reason(StrEnum):
    ALLOWED = "ALLOWED"
    APPROVED = "APPROVED"
    IDEMPOTENT_REPLAY = "IDEMPOTENT_REPLAY"

    APPROVAL_REQUIRED = "APPROVAL_REQUIRED"
    APPROVAL_THRESHOLD_EXCEEDED = "APPROVAL_THRESHOLD_EXCEEDED"
    RULE_REQUIRES_APPROVAL = "RULE_REQUIRES_APPROVAL"
    OPA_REQUIRES_APPROVAL = "OPA_REQUIRES_APPROVAL"
    EGRESS_AFTER_UNTRUSTED_READ = "EGRESS_AFTER_UNTRUSTED_READ"

    UNAUTHENTICATED = "UNAUTHENTICATED"
    UNKNOWN_CLIENT = "UNKNOWN_CLIENT"
    CLIENT_REVOKED = "CLIENT_REVOKED"
    NOT_IN_ENTITLEMENT = "NOT_IN_ENTITLEMENT"
    INVALID_ARGUMENTS = "INVALID_ARGUMENTS"
    TRANSACTION_POLICY_DENIED = "TRANSACTION_POLICY_DENIED"
    APPROVAL_DENIED = "APPROVAL_DENIED"
    TOO_MANY_PENDING_APPROVALS = "TOO_MANY_PENDING_APPROVALS"
    RATE_LIMITED = "RATE_LIMITED"
    BUDGET_EXCEEDED = "BUDGET_EXCEEDED"
    IDEMPOTENCY_CONFLICT = "IDEMPOTENCY_CONFLICT"
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN"
    INVALID_REQUEST_STATE = "INVALID_REQUEST_STATE"
    DEFINITION_CHANGED = "DEFINITION_CHANGED"
    UNROUTABLE_CAPABILITY = "UNROUTABLE_CAPABILITY"
    PDP_UNAVAILABLE = "PDP_UNAVAILABLE"
    AUDIT_UNAVAILABLE = "AUDIT_UNAVAILABLE"
    BACKEND_CREDENTIAL_UNAVAILABLE = "BACKEND_CREDENTIAL_UNAVAILABLE"


class Money(NamedTuple):
    value: Decimal
    currency: str | None = None


class Decision(Struct, frozen=True, gc=False):
    outcome: Outcome
    reason: Reason
    policy_version: str = ""
    entitlement_version: str = ""
    detail: str | None = None
    """A line for the caller on what to do next. It holds no argument's value."""
    policy_decision_id: str = ""
    """Given when the decision is recorded."""
    approval_id: str | None = None
    retry_after: int | None = None

    @property
    def reason_code(self) -> str:
        if self.outcome is REQUIRE_APPROVAL:
            return ":".join(filter(None, (self.outcome, self.reason, self.approval_id)))
        return str(self.reason)

    def for_caller(self) -> dict[str, Any]:
        """The value of `_meta["emcp/decision"]`."""
        shown = {
            "outcome": self.outcome.value,
            "reason_code": self.reason_code,
            "policy_decision_id": self.policy_decision_id,
            "approval_id": self.approval_id,
            "retry_after": self.retry_after,
        }
        return {key: value for key, value in shown.items() if value is not None}
