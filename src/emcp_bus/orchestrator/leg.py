"""A leg of a journey: every client's thread for one subject, up to one action carried out."""

from collections.abc import Sequence
from typing import Any, Literal, cast

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from emcp_bus.agent_runtime.models import DispatchResult, NBADecision
from emcp_bus.orchestrator.graph import JourneyGraph, first_decision
from emcp_bus.orchestrator.state import JourneyState, ThreadName

_UNCOMMITTED = ("decided", "no_offer", "refused", "denied")

States = dict[str, JourneyState]
"""By client id."""


class Leg:
    """Loads the threads that exist and starts the others. Every method may block on storage."""

    def __init__(
        self, graph: JourneyGraph, client_ids: Sequence[str], start: JourneyState, dry_run: bool
    ) -> None:
        self._graph = graph
        self._start = start
        self.handoff = start.get("handoff")
        found = {client: state for client in client_ids if (state := self._load(client, dry_run))}
        self._passed = {c: a for s in found.values() for c, a in s.get("passed", {}).items()}
        new = [client for client in client_ids if client not in found | self._passed]
        for client, state in self._decide(new, found).items():
            found[client] = state
            if not dry_run:
                self._store(client, state | {"passed": self._passed})
        self.states = {client: found[client] for client in client_ids if client in found}

    @property
    def first(self) -> JourneyState:
        return next(iter(self.states.values()))

    @property
    def closed(self) -> bool:
        return any(state.get("closed") for state in self.states.values())

    @property
    def committed(self) -> JourneyState | None:
        """The thread whose decision has gone to the gateway and has not been denied."""
        states = self.states.values()
        return next((state for state in states if state["status"] not in _UNCOMMITTED), None)

    @property
    def has_ended(self) -> bool:
        if state := self.committed:
            return state["status"] in ("completed", "expired")
        return self.closed

    @property
    def candidates(self) -> list[NBADecision]:
        states = self.states.values()
        return [nba for state in states if (nba := state["nba"]) and not self._is_barred(state)]

    @property
    def denials(self) -> list[DispatchResult]:
        found = [denial for state in self.states.values() for denial in state["denials"]]
        return [denial.result for denial in sorted(found, key=lambda denial: denial.at)]

    @property
    def agents(self) -> list[str]:
        return [*(state["menu"].agent for state in self.states.values()), *self._passed.values()]

    @property
    def last_agent(self) -> str:
        """The one that was denied last, or else the first."""
        last = max(self.states.values(), key=lambda state: [d.at for d in state["denials"][-1:]])
        return last["menu"].agent

    def state_of(self, nba: NBADecision) -> JourneyState:
        return self.states[nba.policy_context["client_id"]]

    def begin_dispatch(self, nba: NBADecision) -> None:
        """Checkpoints the choice, its id and its arguments, unless the graph now withholds it."""
        state = self.state_of(nba)
        client_id = state["client_id"]
        if state["status"] == "awaiting_approval":
            self._run(client_id, Command(resume=True))
        self.states[client_id] = self._run(client_id, {"report": "dispatching", "nba": nba})

    def report(self, state: JourneyState, news: DispatchResult | Literal["barred"]) -> None:
        client_id = state["client_id"]
        self.states[client_id] = self._run(client_id, {"report": news})

    def close(self) -> None:
        self._store(self.first["client_id"], {"closed": True})
        self.first["closed"] = True

    def replace_barred(self) -> None:
        """Has each client decide again whose action another was denied."""
        for client_id in self.states:
            while self._is_barred(state := self.states[client_id]):
                self.report(state, "barred")

    def _is_barred(self, state: JourneyState) -> bool:
        nba = state["nba"] if state["status"] == "decided" else None
        return nba is not None and any(denial.action == nba.action for denial in self.denials)

    def _load(self, client_id: str, dry_run: bool) -> JourneyState | None:
        snapshot = self._graph.get_state(self._thread(client_id))
        if "status" not in snapshot.values:
            return None
        if snapshot.next == ("decide_nba",) and not dry_run:
            # The model raised while it recalculated.
            return self._run(client_id, None)
        return cast(JourneyState, snapshot.values)

    def _decide(self, client_ids: list[str], found: States) -> States:
        """The new threads that are worth storing. All use the profile and channel of the first."""
        new: States = {}
        for client_id in client_ids:
            given = self._start | {"client_id": client_id}
            if first := next(iter((found | new).values()), None):
                given |= {"profile": first["profile"], "channel": first["channel"]}
            state = new[client_id] = first_decision(self._graph, given)
            if state["status"] == "no_offer":
                self._passed[client_id] = state["menu"].agent
        # A leg needs one thread, even if only to say that there was no offer.
        kept = [client_id for client_id in new if client_id not in self._passed] or client_ids[:1]
        return {client_id: new[client_id] for client_id in kept}

    def _store(self, client_id: str, update: JourneyState) -> None:
        # As the last node, so that nothing is left to run.
        self._graph.update_state(self._thread(client_id), update, as_node="approval_gate")

    def _run(self, client_id: str, given: Any) -> JourneyState:
        # One checkpoint, at the end or the pause: no node has an effect that a rerun would double.
        state = self._graph.invoke(given, self._thread(client_id), durability="exit")
        return cast(JourneyState, state)

    def _thread(self, client_id: str) -> RunnableConfig:
        after = self.handoff.decision_id if self.handoff else None
        name = ThreadName(self._start["journey_id"], self._start["subject_id"], client_id, after)
        return {"configurable": {"thread_id": str(name)}}
