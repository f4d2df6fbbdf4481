"""profiles/*.yaml."""

from typing import Literal

from pydantic import field_validator

from emcp_bus.config.base import Ceiling, Duration, Model, Name
from emcp_bus.config.capabilities import RiskTier
from emcp_bus.config.filters import ResultFilter
from emcp_bus.config.limits import Limit


class Restrictions(Model):
    max_transaction_value: Ceiling | None = None
    approval_threshold: Ceiling | None = None
    approval_window: Literal["per_call"] | Duration = 86400.0
    allowed_regions: tuple[str, ...] | None = None
    allowed_paths: tuple[str, ...] | None = None
    denied_customer_classifications: tuple[str, ...] | None = None

    @field_validator("allowed_paths")
    @classmethod
    def _paths_are_absolute(cls, paths: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for path in paths or ():
            if not path.startswith("/") or ".." in path.split("/") or "*" in path:
                raise ValueError(f"{path!r} must be a folder's absolute path, without .. or *")
        return paths


class Rule(Model):
    name: Name
    tools: tuple[str, ...] = ("*",)
    require: str
    """CEL over args, facts, client, claims, tool and now."""
    otherwise: Literal["deny", "require_approval", "observe"] = "deny"


class CredentialPolicy(Model):
    max_token_lifetime: Duration | None = None
    """By default 2h from R3 up, else 24h."""
    sender_constrained: bool = False


class Profile(Model):
    name: Name
    owner: Name
    risk_ceiling: RiskTier
    allowed_tools: tuple[str, ...]
    groups: dict[str, tuple[str, ...]] | None = None
    restrictions: Restrictions = Restrictions()
    rules: tuple[Rule, ...] = ()
    limits: tuple[Limit, ...] = ()
    result_filters: tuple[ResultFilter, ...] = ()
    flow_window: Duration = 3600.0
    credential_policy: CredentialPolicy = CredentialPolicy()

    @property
    def max_token_lifetime(self) -> float:
        default = 2 * 3600.0 if self.risk_ceiling >= "R3" else 24 * 3600.0
        return self.credential_policy.max_token_lifetime or default
