from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from langgraph.types import Command

from emcp_bus.agent_runtime import DispatchResult
from emcp_bus.offering_filter import OfferingFilter
from emcp_bus.orchestrator import (
    GatewayMenus,
    RuleBasedNBADecisionModel,
    build_journey_graph,
    open_storage,
)
from tests.support.journeys import (
    CLIENTS,
    HELD,
    ORDER,
    PAY,
    QUOTE,
    SETTINGS,
    SUBJECTS,
    StandInGateway,
    denied,
    example_profiles,
)

THREAD = {"configurable": {"thread_id": "t"}}
PAYER = {"subject_id": "C-1002", "client_id": "finance-payments-agent", "channel": "chat"}
BUYER = {"subject_id": "C-1005", "client_id": "sales-write-agent", "channel": "chat"}
OPTED_IN = {"C-1005": SUBJECTS["C-1005"] | {"marketing_opt_in": True}}


def journey_graph(storage=(), model=None, profiles=None, **options):
    menus = GatewayMenus(StandInGateway(), {client: agent for agent, client in CLIENTS.items()})
    model = model or RuleBasedNBADecisionModel(SETTINGS.rules)
    profiles = profiles or example_profiles()
    offers = OfferingFilter(SETTINGS.offers)
    return build_journey_graph(profiles, menus, offers, model, *storage, **options)


def report(graph, state, fields):
    nba = state["nba"]
    result = DispatchResult(decision_id=nba.decision_id, action=nba.action, **fields)
    return graph.invoke({"report": result}, THREAD)


def nodes_run(graph, given):
    return [node for update in graph.stream(given, THREAD) for node in update]


class Picks:
    def __init__(self, **fields):
        self.fields = fields

    def decide(self, context):
        return context.decision_for(context.filtered_offerings[0], **self.fields)


def test_a_journey_runs_the_five_nodes_in_order():
    assert nodes_run(journey_graph(), PAYER) == [
        "resolve_profile",
        "resolve_entitlement",
        "filter_offerings",
        "decide_nba",
        "approval_gate",
    ]


def test_a_decision_carries_exact_arguments_and_the_versions_it_was_made_on():
    state = journey_graph().invoke(PAYER, THREAD)
    nba = state["nba"]
    assert (nba.action, nba.agent, nba.capability_version) == (PAY, "finance_agent", "1.0.0")
    assert nba.arguments == {"payment_id": "PAY-3002", "amount": Decimal("48000.00")}
    assert nba.reason_codes == ("SETTLE_PAYMENT", "PAYMENT_DUE")
    assert nba.policy_context["entitlement_version"] == "e-1"
    assert nba.policy_context["profile_version"] == state["profile"].profile_version


@pytest.mark.parametrize("pick", [{"action": PAY}, {"action": QUOTE}, {"agent": "finance_agent"}])
def test_a_pick_outside_the_offerings_or_for_another_agent_is_refused(pick):
    state = journey_graph(model=Picks(**pick)).invoke(BUYER, THREAD)
    assert [offering.name for offering in state["offerings"]] == [ORDER]
    assert (state["nba"], state["status"]) == (None, "refused")


def test_a_model_chooses_neither_the_id_nor_a_life_longer_than_an_idempotency_key():
    next_year = datetime.now(UTC) + timedelta(days=365)
    model = Picks(decision_id="reused", subject_ref="other", expires_at=next_year)
    state = journey_graph(model=model).invoke(BUYER, THREAD)
    assert state["nba"].decision_id != "reused"
    assert state["nba"].subject_ref == state["profile"].subject_ref
    assert state["nba"].expires_at < datetime.now(UTC) + timedelta(hours=24)


def test_an_expired_profile_gets_no_offer():
    class Stale:
        def profile_for(self, subject_id):
            view = example_profiles().profile_for(subject_id)
            return view.model_copy(update={"expires_at": datetime.now(UTC)})

    assert journey_graph(profiles=Stale()).invoke(PAYER, THREAD)["status"] == "no_offer"


def test_after_a_denial_it_recalculates_over_what_is_left_and_then_ends():
    graph = journey_graph(profiles=example_profiles(OPTED_IN))
    first = graph.invoke(BUYER, THREAD)
    second = report(graph, first, denied())
    assert (first["nba"].action, second["nba"].action) == (ORDER, QUOTE)
    assert first["nba"].decision_id != second["nba"].decision_id
    last = report(graph, second, denied())
    assert (last["nba"], last["status"]) == (None, "denied")


def test_recalculation_is_bounded():
    graph = journey_graph(profiles=example_profiles(OPTED_IN), max_recalculations=0)
    assert report(graph, graph.invoke(BUYER, THREAD), denied())["nba"] is None


def test_the_pause_survives_a_restart_repeats_no_node_and_resuming_grants_nothing(location):
    with open_storage(location) as storage:
        graph = journey_graph(storage)
        decided = graph.invoke(PAYER, THREAD)
        paused = report(graph, decided, HELD)
    assert paused["__interrupt__"][0].value["approval_id"] == "a-1"

    with open_storage(location) as storage:
        graph = journey_graph(storage)
        assert nodes_run(graph, None) == ["__interrupt__"]
        assert nodes_run(graph, Command(resume={"approved": True})) == ["approval_gate"]
        state = graph.get_state(THREAD).values
    assert state["nba"] == decided["nba"]
    assert (state["status"], state["result"].status) == ("resumed", "denied")


def test_numbers_of_any_size_come_back_from_a_checkpoint_exact(location):
    arguments = {"amount": Decimal("0.1000000000000000055"), "ids": [2**70, 9007199254740993]}
    with open_storage(location) as storage:
        journey_graph(storage, Picks(arguments=arguments)).invoke(BUYER, THREAD)
        assert journey_graph(storage).get_state(THREAD).values["nba"].arguments == arguments


def test_a_cap_outlives_the_process_and_a_denied_offer_does_not_count(location):
    def is_offered_again(answer):
        with open_storage(location) as storage:
            graph = journey_graph(storage)
            graph.invoke(BUYER, THREAD)
            report(graph, graph.invoke({"report": "dispatching"}, THREAD), answer)
        with open_storage(location) as storage:
            return journey_graph(storage).invoke(BUYER, THREAD)["nba"] is not None

    assert is_offered_again(denied())
    assert not is_offered_again({"status": "allowed"})


def test_a_call_that_was_not_announced_still_counts_toward_the_cap():
    graph = journey_graph()
    report(graph, graph.invoke(BUYER, THREAD), {"status": "allowed"})
    assert graph.invoke(BUYER, {"configurable": {"thread_id": "next"}})["nba"] is None


def test_of_runs_that_race_for_the_last_place_under_a_cap_one_gets_it(location):
    def announce(graph, thread):
        return graph.invoke({"report": "dispatching"}, thread)["status"]

    threads = [{"configurable": {"thread_id": name}} for name in "abcdef"]
    with ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        graphs = [journey_graph(stack.enter_context(open_storage(location))) for _ in range(3)] * 2
        for graph, thread in zip(graphs, threads, strict=True):
            assert graph.invoke(BUYER, thread)["status"] == "decided"
        assert sorted(pool.map(announce, graphs, threads)) == ["denied"] * 5 + ["dispatching"]
