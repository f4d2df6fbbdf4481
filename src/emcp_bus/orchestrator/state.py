"""What the checkpointer keeps of one client's part in a journey."""

from datetime import datetime
from typing import Literal, NamedTuple, Self, TypedDict

import msgspec

from emcp_bus.agent_runtime.models import DispatchResult, HandoffPayload, NBADecision
from emcp_bus.config.base import Model
from emcp_bus.offering_filter import Menu, Offering
from emcp_bus.profile_intelligence import ProfileView
from emcp_bus.wire.json import encode

Status = Literal[
    "no_offer",
    "refused",  # the model picked something that it was not offered
    "decided",
    "dispatching",
    "awaiting_approval",
    "resumed",
    "deferred",  # the gateway could not take the call just now
    "failed",
    "denied",
    "expired",
    "completed",
]


class Denial(Model):
    result: DispatchResult
    at: datetime


class JourneyState(TypedDict, total=False):
    """A journey starts from `subject_id`, `client_id` and `channel`, and goes on by `report`."""

    subject_id: str
    client_id: str
    channel: str
    journey_id: str
    """If given, the ids of decisions follow from it, so that even a lost checkpoint, or the
    same journey started twice, cannot run an action twice."""
    handoff: HandoffPayload | None
    report: DispatchResult | Literal["dispatching", "barred"] | None
    """News from whoever dispatches: it has this result, it is about to call, or another client
    was denied this action."""

    profile: ProfileView
    menu: Menu
    offerings: list[Offering]
    nba: NBADecision | None
    status: Status
    result: DispatchResult | None
    denials: list[Denial]
    in_doubt: bool
    """An earlier attempt at this decision may have run."""
    closed: bool
    """Nothing was left to dispatch, and the audit log has been told."""
    passed: dict[str, str]
    """The clients that had no offer, with their agents. Mode B stores no thread for them."""


class ThreadName(NamedTuple):
    """Mode B's `thread_id`, which is these as a JSON array."""

    journey_id: str
    subject_id: str
    client_id: str
    after: str | None
    """The decision that handed the journey off."""

    def __str__(self) -> str:
        return encode(list(self)).decode()

    @classmethod
    def parse(cls, thread_id: str) -> Self | None:
        """None for a thread that another program keeps in the same database."""
        try:
            return msgspec.json.decode(thread_id, type=cls)
        except msgspec.DecodeError:
            return None


STORED_MODELS = (Denial, DispatchResult, HandoffPayload, Menu, NBADecision, Offering, ProfileView)
