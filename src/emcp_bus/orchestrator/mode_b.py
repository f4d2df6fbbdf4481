"""Mode B: the orchestrator is the only brain. It has no path of its own to a backend."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from string import Template
from typing import Any, NamedTuple
from uuid import uuid4

from emcp_bus.agent_runtime import (
    AgentCredentialError,
    AgentDispatcher,
    ChannelMessage,
    ChannelRegistry,
    DispatchResult,
    HandoffPayload,
    IdentityResolver,
    NBADecision,
    build_handoff_payload,
    execute_handoff,
)
from emcp_bus.agent_runtime.errors import needs_extra
from emcp_bus.agent_runtime.reporting import Event
from emcp_bus.config.patterns import matches
from emcp_bus.errors import BusError
from emcp_bus.orchestrator.state import JourneyState

with needs_extra("orchestrator"):
    from emcp_bus.orchestrator.events import closing_events, decision_events
    from emcp_bus.orchestrator.graph import JourneyGraph
    from emcp_bus.orchestrator.leg import Leg

CombineFn = Callable[[list[NBADecision]], NBADecision | None]

MAX_HANDOFFS = 3
_RATE_RETRIES = 3
_LONGEST_WAIT = 120


class ModeBDecision(NamedTuple):
    """The winner, and the decision of each client that had one."""

    chosen: NBADecision
    considered: list[NBADecision]


@dataclass
class JourneyOutcome:
    """How far one subject's journey got."""

    subject_id: str
    journey_id: str
    status: str = "no_offer"
    results: list[DispatchResult] = field(default_factory=list)
    """The gateway's latest answer to each decision, in order."""
    pending: NBADecision | None = None
    """The decision that the journey would dispatch next."""
    segments: tuple[str, ...] = ()
    earlier: bool = True
    """The journey had already ended, so nothing was done this time."""
    error: str | None = None


def by_priority(*patterns: str) -> CombineFn:
    """The rule that prefers the action matching the earliest pattern, then the earliest client."""

    def rank(nba: NBADecision) -> int:
        ranks = (n for n, pattern in enumerate(patterns) if matches((pattern,), nba.action))
        return next(ranks, len(patterns))

    return lambda decisions: min(decisions, key=rank, default=None)


FINANCE_FIRST = by_priority("finance.*")


class ModeBOrchestrator:
    """Has the graph decide for each client, combines the decisions and dispatches the winner.

    Each method takes a `journey_id`. With the same id and subject it picks up that journey, with
    the same decisions, also in another process. Without one it starts a new journey.
    """

    def __init__(
        self,
        graph: JourneyGraph,
        dispatcher: AgentDispatcher,
        client_ids: Sequence[str],
        *,
        combine: CombineFn = FINANCE_FIRST,
        channels: ChannelRegistry | None = None,
        resolver: IdentityResolver | None = None,
    ) -> None:
        if not client_ids:
            raise ValueError("client_ids is empty")
        self._graph = graph
        self._dispatcher = dispatcher
        self._client_ids = tuple(client_ids)
        self._rule = combine
        self._channels = channels
        self._resolver = resolver or IdentityResolver()

    def decide(
        self, subject_id: str, channel: str, journey_id: str | None = None
    ) -> ModeBDecision | None:
        """Blocks while it asks for menus. Dispatches nothing, and without an id keeps nothing."""
        leg = self._open(self._start(subject_id, channel, journey_id), dry_run=not journey_id)
        chosen = self._choose(leg)
        return ModeBDecision(chosen, leg.candidates) if chosen else None

    async def decide_and_dispatch(
        self,
        subject_id: str,
        channel: str,
        arguments: dict[str, Any] | None = None,
        journey_id: str | None = None,
    ) -> DispatchResult | None:
        """One decision and its result, or None if nothing is on offer.

        A denial is returned and nothing is tried in its place, since the arguments were meant
        for that action. `run` recalculates.
        """
        leg = await asyncio.to_thread(self._open, self._start(subject_id, channel, journey_id))
        if denials := leg.denials:
            return denials[-1]
        if (nba := self._choose(leg)) is None:
            await self._close(leg)
            return None
        if arguments is not None and arguments != nba.arguments:
            if leg.committed:
                raise BusError(
                    f"the journey {journey_id} has dispatched {nba.action} with other arguments",
                    "Repeat those, or start a new journey with another id.",
                )
            nba = nba.model_copy(update={"arguments": arguments})
        if not leg.has_ended:
            await self._carry_out(leg, nba)
        return leg.state_of(nba)["result"] or leg.denials[-1]

    async def run(
        self, subject_id: str, channel: str, journey_id: str | None = None, *, dry_run: bool = False
    ) -> JourneyOutcome:
        """Takes the journey as far as it goes now: through denials and handoffs, up to a pause.

        A dry run stops at the next decision, and neither dispatches, records nor reports it.
        """
        start = self._start(subject_id, channel, journey_id)
        outcome = JourneyOutcome(subject_id, start["journey_id"])
        for _ in range(MAX_HANDOFFS + 1):
            leg = await asyncio.to_thread(self._open, start, dry_run)
            if not (dry_run or leg.has_ended):
                outcome.earlier = False
                await self._advance(leg)
            self._sum_up(leg, outcome)
            if (handoff := self._handoff_from(leg)) is None:
                return outcome
            start = start | {"handoff": handoff}
        outcome.status = "handoff_declined"
        outcome.error = f"a journey is handed off at most {MAX_HANDOFFS} times"
        return outcome

    def _combine(self, decisions: list[NBADecision]) -> NBADecision | None:
        """Replace it by passing `combine`, or in a subclass."""
        return self._rule(decisions)

    def _require_channel(self, channel: str) -> None:
        if self._channels is not None:
            self._channels.adapter_for(channel)

    def _start(self, subject_id: str, channel: str, journey_id: str | None) -> JourneyState:
        self._require_channel(channel)
        journey_id = journey_id or str(uuid4())
        return {"subject_id": subject_id, "channel": channel, "journey_id": journey_id}

    def _open(self, start: JourneyState, dry_run: bool = False) -> Leg:
        return Leg(self._graph, self._client_ids, start, dry_run)

    def _choose(self, leg: Leg) -> NBADecision | None:
        if state := leg.committed:
            return state["nba"]
        if leg.closed or not (candidates := leg.candidates):
            return None
        chosen = self._combine(list(candidates))
        if chosen is not None and chosen not in candidates:
            raise BusError(f"the combination rule chose {chosen.action}, which was no candidate")
        return chosen

    async def _advance(self, leg: Leg) -> None:
        while (nba := self._choose(leg)) is not None:
            await self._carry_out(leg, nba)
            if leg.committed:
                return
            await asyncio.to_thread(leg.replace_barred)
        await self._close(leg)

    async def _carry_out(self, leg: Leg, nba: NBADecision) -> None:
        self._require_channel(nba.channel)
        # Each step is safe to repeat, and only the last one marks the decision as answered.
        if leg.state_of(nba)["status"] == "decided":
            await self._report(leg, decision_events(leg, nba), nba.agent)
        await asyncio.to_thread(leg.begin_dispatch, nba)
        if (state := leg.state_of(nba))["status"] != "dispatching":
            return
        result = await self._dispatch(leg.handoff, nba)
        if result.status == "allowed" and nba.message and self._channels is not None:
            text = Template(nba.message).safe_substitute(self._known(state, result))
            await self._channels.deliver(
                ChannelMessage(nba.channel, nba.decision_id, state["subject_id"], nba.action, text)
            )
        await asyncio.to_thread(leg.report, state, result)

    async def _dispatch(self, handoff: HandoffPayload | None, nba: NBADecision) -> DispatchResult:
        """Waits as long as a rate limit asks, a few times, and then makes the same call."""
        retries = _RATE_RETRIES
        while True:
            if handoff:
                result = await execute_handoff(self._dispatcher, handoff, nba, nba.arguments)
            else:
                result = await self._dispatcher.dispatch(nba, nba.arguments)
            wait = result.retry_after or 1
            if result.reason_code != "RATE_LIMITED" or wait > _LONGEST_WAIT or not retries:
                return result
            retries -= 1
            await asyncio.sleep(wait)

    async def _close(self, leg: Leg) -> None:
        if not leg.closed:
            await self._report(leg, closing_events(leg), leg.last_agent)
            await asyncio.to_thread(leg.close)

    async def _report(self, leg: Leg, events: list[Event], own: str) -> None:
        """As their own agent; if that is revoked, as another, so that it does not stop all."""
        *others, last = dict.fromkeys([own, *leg.agents])
        for agent in others:
            with suppress(AgentCredentialError):
                return await self._dispatcher.gateway.report(agent, events)
        return await self._dispatcher.gateway.report(last, events)

    def _handoff_from(self, leg: Leg) -> HandoffPayload | None:
        state = leg.committed
        if state is None or state["status"] != "completed":
            return None
        nba, result = state["nba"], state["result"]
        if nba is None or nba.handoff is None or result is None:
            return None
        known = self._known(state, result)
        return build_handoff_payload(
            nba.agent, nba.handoff.to, known, nba.handoff.carry_keys, nba.decision_id
        )

    def _known(self, state: JourneyState, result: DispatchResult) -> dict[str, Any]:
        """All that the agent knows once its call has run."""
        nba, content = state["nba"], result.structured_content
        return self._resolver.resolve(
            dict(state["profile"].attributes)
            | (nba.arguments if nba else {})
            | (content if isinstance(content, dict) else {})
        )

    def _sum_up(self, leg: Leg, outcome: JourneyOutcome) -> None:
        outcome.segments = tuple(leg.first["profile"].segments)
        outcome.results += leg.denials
        outcome.pending = None if leg.has_ended else self._choose(leg)
        if state := leg.committed:
            outcome.status = state["status"]
            outcome.results += filter(None, [state["result"]])
        elif outcome.pending:
            outcome.status = "decided"
        elif any(state["status"] == "refused" for state in leg.states.values()):
            outcome.status = "refused"
        elif leg.denials:
            outcome.status = "denied"
        elif leg.handoff:
            outcome.status = "handoff_declined"
        outcome.earlier = outcome.earlier and leg.has_ended
