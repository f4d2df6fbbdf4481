"""What an operator asks, as both doors take it."""

import asyncio
from collections.abc import Mapping
from itertools import islice
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from emcp_bus.audit.browse import TextFilter
from emcp_bus.config.base import Model, Name
from emcp_bus.config.expectations import SupposedCall
from emcp_bus.control.preview.explain import Basis, explain_call
from emcp_bus.control.preview.rehearsal import Rehearsal, supposed_caller
from emcp_bus.control.times import read_time
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.errors import BusError
from emcp_bus.registry.revocations import RevocationKind, Target
from emcp_bus.store.database import Store

_MOST_HINTS = 300

Words = Annotated[str, Field(max_length=1000)]
Label = Annotated[str, Field(max_length=100, pattern=r"^[^\x00]*$")]


class AuditQuery(BaseModel):
    """An event must meet all that is not empty."""

    model_config = ConfigDict(extra="forbid")

    q: Words = Field("", description="Text anywhere in the event.")
    client: Words = ""
    subject: Words = ""
    tool: Words = Field("", description="A name, or a pattern with `*`.")
    type: Label = ""
    reason: Label = ""
    decision: Words = Field("", description="A `decision_id` or a `policy_decision_id`.")
    fact: Words = Field("", description="NAME=VALUE.")
    since: Words = Field("", description="An ISO time, or an age such as 2h.")
    until: Words = ""
    before: int | None = Field(None, ge=1, lt=2**63, description="The `next` of the previous page.")
    limit: Annotated[int, Field(ge=1, le=1000)] = 50

    def as_filter(self) -> TextFilter:
        name, equals, value = self.fact.partition("=")
        if self.fact and not equals:
            raise BusError(f"{self.fact!r} is not like region=BR-SP.")
        return TextFilter(
            since=read_time(self.since.strip()) if self.since else None,
            until=read_time(self.until.strip()) if self.until else None,
            client=self.client or None,
            subject=self.subject or None,
            tool=self.tool or None,
            types=(self.type,) if self.type else (),
            reason=self.reason or None,
            decision=self.decision or None,
            facts=((name, value),) if self.fact else (),
            text=self.q.strip() or None,
        )


class Cutoff(Model):
    kind: RevocationKind
    value: str
    issuer: str = ""
    """Empty for every issuer."""
    reason: Words | None = None

    @property
    def target(self) -> Target:
        return Target(self.kind, self.value, self.issuer)


class Question(SupposedCall):
    """A call to decide, and not to make."""

    client: Name
    issuer: str | None = None
    subject: str | None = None
    groups: tuple[str, ...] = ()
    claims: dict[str, Any] = {}


def explain(store: Store, snapshot: Snapshot, asked: Question) -> Rehearsal:
    """Blocks, so it needs a thread without an event loop."""
    caller = supposed_caller(
        snapshot.configuration,
        asked.client,
        asked.issuer,
        asked.subject,
        asked.groups,
        asked.claims,
    )
    return asyncio.run(explain_call(Basis(snapshot, store), caller, asked))


def hints(snapshot: Snapshot, asked: Mapping[str, str]) -> dict[str, list[str]]:
    """Names to offer as a question is typed: once it has a client, that client's capabilities."""
    clients = snapshot.configuration.clients.values()
    profile = next((c.profile for c in clients if c.client_id == asked.get("client")), "")
    reach = snapshot.menus.ceilings.get(profile) or snapshot.catalogue.values()
    return {
        "client": [client.client_id for client in islice(clients, _MOST_HINTS)],
        "tool": [capability.manifest.name for capability in islice(reach, _MOST_HINTS)],
    }
