"""One client's part in a journey, as a LangGraph graph. It decides, and never dispatches.

    resolve_profile -> resolve_entitlement -> filter_offerings -> decide_nba -> approval_gate

Whoever dispatches comes back on the same thread with a `report`, before the call and after it. A
held call leads to approval_gate, which interrupts; a denial to handle_denial, and on to decide_nba.
"""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Literal
from uuid import NAMESPACE_OID, uuid4, uuid5

from emcp_bus.agent_runtime.errors import needs_extra
from emcp_bus.agent_runtime.models import DispatchResult, NBADecision
from emcp_bus.offering_filter import ConsentContext, FrequencyCap, Offering, OfferingFilter
from emcp_bus.orchestrator.fallback import assess, drop_barred, handle_denial
from emcp_bus.orchestrator.menus import MenuSource
from emcp_bus.orchestrator.nba_model import DecisionContext, NBADecisionModel
from emcp_bus.orchestrator.state import JourneyState
from emcp_bus.profile_intelligence import ProfileIntelligenceProvider
from emcp_bus.wire.json import encode

with needs_extra("orchestrator"):
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.graph import START, StateGraph
    from langgraph.graph.state import CompiledStateGraph
    from langgraph.types import Command, interrupt

    from emcp_bus.orchestrator.contacts import ContactLog
    from emcp_bus.orchestrator.storage import in_memory

logger = logging.getLogger(__name__)

JourneyGraph = CompiledStateGraph[JourneyState, None, JourneyState, JourneyState]

# The gateway forgets an idempotency key after 24 hours. A decision must expire before that.
_LONGEST_LIFE = timedelta(hours=23)


def build_journey_graph(
    profile_provider: ProfileIntelligenceProvider,
    menus: MenuSource,
    offering_filter: OfferingFilter,
    decision_model: NBADecisionModel,
    checkpointer: BaseCheckpointSaver[Any] | None = None,
    contacts: ContactLog | None = None,
    max_recalculations: int = 3,
) -> JourneyGraph:
    """`open_storage` gives a `checkpointer` and `contacts`. Without them all is kept in memory."""
    memory = in_memory()
    contacts = contacts or memory.contacts
    nodes = _Nodes(profile_provider, menus, offering_filter, decision_model, contacts)
    graph = StateGraph(JourneyState)
    graph.add_sequence(
        [
            nodes.resolve_profile,
            nodes.resolve_entitlement,
            nodes.filter_offerings,
            nodes.decide_nba,
            approval_gate,
        ]
    )
    graph.add_node(nodes.take_report)
    graph.add_node("handle_denial", partial(handle_denial, max_recalculations=max_recalculations))
    graph.add_node(drop_barred)
    graph.add_conditional_edges(START, _entry, ["resolve_profile", "take_report", "drop_barred"])
    graph.add_edge("handle_denial", "decide_nba")
    graph.add_edge("drop_barred", "decide_nba")
    return graph.compile(checkpointer or memory.checkpointer, name="journey")


def _entry(state: JourneyState) -> str:
    if (report := state.get("report")) is None:
        return "resolve_profile"
    return "drop_barred" if report == "barred" else "take_report"


def first_decision(graph: JourneyGraph, state: JourneyState) -> JourneyState:
    """The state after a new thread's nodes, with the profile that is given, if one is.

    The graph's scheduler costs several times what these nodes do, and has no part to play before
    the first decision: nothing branches, pauses or is checkpointed. So they are called directly.
    """
    names = ("resolve_profile", "resolve_entitlement", "filter_offerings", "decide_nba")
    for name in names[1:] if "profile" in state else names:
        state = state | graph.nodes[name].invoke(state)
    return state


def approval_gate(state: JourneyState) -> JourneyState:
    """Waits, with no time limit, while the gateway holds the call.

    The value that resumes it is ignored: the call is only made again, for the gateway to decide.
    """
    if (held := state["result"]) is None or state["status"] != "awaiting_approval":
        return {}
    interrupt(held.model_dump(include={"decision_id", "action", "approval_id"}))
    return {"status": "resumed"}


@dataclass(frozen=True)
class _Nodes:
    profiles: ProfileIntelligenceProvider
    menus: MenuSource
    offering_filter: OfferingFilter
    model: NBADecisionModel
    contacts: ContactLog

    def resolve_profile(self, state: JourneyState) -> JourneyState:
        return {"profile": self.profiles.profile_for(state["subject_id"])}

    def resolve_entitlement(self, state: JourneyState) -> JourneyState:
        menu = self.menus.menu_for(state["client_id"])
        return {"menu": menu, "result": None, "denials": [], "in_doubt": False}

    def filter_offerings(self, state: JourneyState) -> JourneyState:
        profile, menu, handoff = state["profile"], state["menu"], state.get("handoff")
        offerings: tuple[Offering, ...] = ()
        if profile.expires_at > datetime.now(UTC) and (
            handoff is None or handoff.target_agent == menu.agent
        ):
            consent = ConsentContext.from_attributes(profile.attributes)
            contacts = partial(self.contacts.times, profile.subject_ref)
            offerings = self.offering_filter.filter(menu, consent, state["channel"], contacts)
        # A long menu is not worth a copy in every subject's checkpoint.
        return {"offerings": list(offerings), "menu": menu.model_copy(update={"offerings": {}})}

    def decide_nba(self, state: JourneyState) -> JourneyState:
        offerings, agent = tuple(state["offerings"]), state["menu"].agent
        context = DecisionContext(
            state["profile"], offerings, state["channel"], agent, state.get("handoff")
        )
        pick = self.model.decide(context) if offerings else None
        if pick is None:
            return {"nba": None, "status": "denied" if state["denials"] else "no_offer"}
        offering = next((each for each in offerings if each.name == pick.action), None)
        if offering is None or pick.agent != agent:
            logger.warning("Refused %r for %r: it was not offered", pick.action, pick.agent)
            return {"nba": None, "status": "refused"}
        return {"nba": _stamped(pick, offering, state), "status": "decided"}

    def take_report(
        self, state: JourneyState
    ) -> Command[Literal["approval_gate", "handle_denial"]]:
        update = self._progress(state) | {"report": None}
        if update["status"] == "awaiting_approval":
            return Command(update=update, goto="approval_gate")
        if update["status"] == "denied":
            return Command(update=update, goto="handle_denial")
        return Command(update=update)

    def _progress(self, state: JourneyState) -> JourneyState:
        report, nba = state["report"], state["nba"]
        if nba is None:
            raise ValueError("there is no decision to report on")
        offer = self.offering_filter.catalogue.get(nba.action)
        cap, in_doubt = offer.cap if offer else None, state["in_doubt"]
        if not isinstance(report, DispatchResult):
            in_doubt = in_doubt or state["status"] in ("dispatching", "failed")
            if (report := self._last_check(state, nba, cap)) is None:
                return {"status": "dispatching", "in_doubt": in_doubt}
        update = assess(report, in_doubt)
        if cap and update["status"] in ("denied", "expired"):
            self.contacts.remove(nba)
        elif cap and not self.contacts.holds(nba):  # It was dispatched unannounced.
            self.contacts.add(nba, cap)
        return update

    def _last_check(
        self, state: JourneyState, nba: NBADecision, cap: FrequencyCap | None
    ) -> DispatchResult | None:
        """A refusal if, since the decision, consent has gone or another run has used the cap."""
        attributes = self.profiles.profile_for(state["subject_id"]).attributes
        offerings = {offering.name: offering for offering in state["offerings"]}
        menu = state["menu"].model_copy(update={"offerings": offerings})
        consent = ConsentContext.from_attributes(attributes)
        if offerings[nba.action] not in self.offering_filter.filter(menu, consent, nba.channel):
            return nba.withheld("NO_LONGER_OFFERED", "the offer or the consent to it has ended")
        # Counted before the call, so that a crash cannot hide a contact.
        if cap and not self.contacts.add(nba, cap, if_room=True):
            return nba.withheld("FREQUENCY_CAP_REACHED", "another journey has used up the cap")
        return None


def _stamped(pick: NBADecision, offering: Offering, state: JourneyState) -> NBADecision:
    """The pick, with those fields that are not a model's to choose."""
    profile, menu = state["profile"], state["menu"]
    versions = {
        "client_id": menu.client_id,
        "entitlement_version": menu.entitlement_version,
        "profile_version": profile.profile_version,
    }
    latest = min(profile.expires_at, datetime.now(UTC) + _LONGEST_LIFE)
    return pick.model_copy(
        update={
            "decision_id": _decision_id(state, offering.name),
            "capability_version": offering.version,
            "subject_ref": profile.subject_ref,
            "channel": state["channel"],
            "policy_context": pick.policy_context | versions,
            "expires_at": min(pick.expires_at, latest),
        }
    )


def _decision_id(state: JourneyState, action: str) -> str:
    if "journey_id" not in state:
        return str(uuid4())
    handoff = state.get("handoff")
    parts = [state["journey_id"], state["profile"].subject_ref, state["client_id"], action]
    return str(uuid5(NAMESPACE_OID, encode([*parts, handoff and handoff.decision_id]).decode()))
