import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import Mock

import pytest

from emcp_bus.agent_runtime import (
    AgentCredentialError,
    ChannelRegistry,
    ChatChannelAdapter,
    DeliveryError,
    DispatchResult,
    GatewayError,
    UnsupportedChannelError,
    models,
)
from emcp_bus.errors import BusError
from emcp_bus.orchestrator import RuleBasedNBADecisionModel, build_orchestrator, run_journeys
from emcp_bus.orchestrator.storage import in_memory
from tests.support.journeys import (
    BILL,
    CLIENTS,
    HELD,
    ORDER,
    PAY,
    QUOTE,
    SETTINGS,
    SUBJECTS,
    StandInGateway,
    decision,
    denied,
    example_profiles,
)

ORDERED = {
    "status": "allowed",
    "structured_content": {
        "order_id": "O-1",
        "invoice_id": "INV-1",
        "amount": Decimal("3000.10"),
        "region": "BR-SP",
        "margin": 40,
    },
}


class Crash(Exception):
    pass


@pytest.fixture
def gateway():
    return StandInGateway()


@pytest.fixture
def start(gateway):
    """Each call stands for a new process over the same storage."""
    shared = in_memory()

    def start(channels=None, storage=shared, subjects=SUBJECTS):
        profiles = example_profiles(subjects)
        return build_orchestrator(SETTINGS, profiles, gateway.dispatcher, storage, channels)

    return start


@pytest.fixture
def a_day_passes(monkeypatch):
    class Tomorrow(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(days=1)

    return lambda: monkeypatch.setattr(models, "datetime", Tomorrow)


def kinds(gateway):
    return [event["event_type"] for event in gateway.events]


def test_finance_comes_before_sales_and_deciding_dispatches_nothing(start, gateway):
    choice = start().decide(subject_id="C-1001", channel="chat")
    assert choice.chosen.action == PAY
    assert [nba.action for nba in choice.considered] == [QUOTE, PAY]
    assert not gateway.calls


def test_a_decision_that_no_id_could_pick_up_is_not_kept(start):
    storage = in_memory()
    assert start(storage=storage).decide("C-1001", "chat")
    assert not list(storage.checkpointer.list(None))


async def test_decide_also_works_inside_a_running_loop(start):
    assert start().decide(subject_id="C-1001", channel="chat").chosen.action == PAY


def test_one_orchestrator_serves_one_event_loop_after_another(start):
    orchestrator = start()
    for _ in range(2):
        assert asyncio.run(orchestrator.decide_and_dispatch("C-1001", "chat")).status == "allowed"


async def test_a_client_with_no_offer_contributes_none(start, gateway):
    gateway.menus["finance_agent"] = []
    assert [nba.action for nba in start().decide("C-1001", "chat").considered] == [QUOTE]
    assert start().decide("C-1006", "chat") is None
    assert await start().decide_and_dispatch("C-1006", "chat") is None


def test_the_combination_rule_can_be_replaced_but_cannot_invent_a_decision(start):
    orchestrator = start()
    orchestrator._combine = lambda decisions: decisions[0]
    assert orchestrator.decide("C-1001", "chat").chosen.action == QUOTE
    orchestrator._combine = lambda decisions: decision("finance.ledger.wipe")
    with pytest.raises(BusError, match="no candidate"):
        orchestrator.decide("C-1001", "chat")


async def test_given_arguments_never_go_to_another_action_after_a_denial(start, gateway):
    gateway.answers[PAY] = [denied()]
    for _ in range(2):
        result = await start().decide_and_dispatch("C-1001", "chat", {"amount": 1}, "j")
        assert (result.action, result.status) == (PAY, "denied")
    assert [call["arguments"] for call in gateway.calls] == [{"amount": 1}]


async def test_given_arguments_are_checkpointed_and_cannot_change(start, gateway):
    gateway.answers[PAY] = [HELD]
    await start().decide_and_dispatch("C-1001", "chat", {"amount": Decimal("0.10")}, "j")
    assert (await start().run("C-1001", "chat", "j")).status == "completed"
    assert [call["arguments"] for call in gateway.calls] == [{"amount": Decimal("0.10")}] * 2
    with pytest.raises(BusError, match="with other arguments"):
        await start().decide_and_dispatch("C-1001", "chat", {"amount": 2}, "j")


async def test_a_denial_leads_to_the_other_agents_offer(start, gateway):
    gateway.answers[PAY] = [denied()]
    outcome = await start().run("C-1004", "chat")
    assert (outcome.status, gateway.actions) == ("completed", [PAY, QUOTE])
    assert kinds(gateway) == [
        "profile_resolved",
        "nba_decided",
        "profile_resolved",
        "nba_recalculated",
    ]
    assert gateway.events[-1]["payload"]["denied_decision_id"] == outcome.results[0].decision_id


async def test_what_one_agent_is_denied_is_not_tried_with_anothers_credential(start, gateway):
    gateway.menus = {"sales_agent": [PAY], "finance_agent": [PAY, QUOTE]}
    gateway.answers[PAY] = [denied("APPROVAL_DENIED")]
    outcome = await start().run("C-1004", "chat")
    assert (outcome.status, gateway.actions) == ("completed", [PAY, QUOTE])


async def test_a_journey_ends_once_when_all_is_denied(start, gateway):
    gateway.answers = {PAY: [denied()], QUOTE: [denied()]}
    first, again = [await start().run("C-1004", "chat", "j") for _ in range(2)]
    assert (first.status, first.earlier, again.earlier) == ("denied", False, True)
    assert kinds(gateway).count("journey_ended_after_denial") == 1
    assert gateway.events[-1]["decision_id"] == again.results[-1].decision_id


async def test_the_end_is_reported_by_the_agent_that_was_denied(start, gateway):
    gateway.menus["sales_agent"], gateway.answers[PAY] = [], [denied()]
    await start().run("C-1004", "chat")
    assert {event["reported_by"] for event in gateway.events} == {"finance_agent"}


async def test_events_hold_no_subject_id_or_attribute_value(start, gateway):
    gateway.answers[ORDER] = [ORDERED]
    await start().run("C-1005", "chat")
    assert "agent_handoff" in kinds(gateway)
    assert not any(text in str(gateway.events) for text in ("C-1005", "business", "3000.10"))


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (HELD, "awaiting_approval"),
        (denied("PDP_UNAVAILABLE"), "deferred"),
        (denied("RATE_LIMITED", retry_after=3600), "deferred"),
        ({"status": "failed", "reason_code": "OUTCOME_UNKNOWN"}, "failed"),
    ],
)
async def test_what_is_no_verdict_on_the_action_keeps_the_decision(start, gateway, answer, status):
    gateway.answers[PAY] = [answer, answer]
    statuses = [(await start().run("C-1001", "chat", "j")).status for _ in range(4)]
    assert statuses == [status, status, "completed", "completed"]
    assert gateway.calls == [gateway.calls[0]] * 3
    assert kinds(gateway) == ["profile_resolved", "nba_decided"]


async def test_a_short_rate_limit_is_waited_out(start, gateway):
    gateway.answers[PAY] = [denied("RATE_LIMITED", retry_after=1)]
    assert (await start().run("C-1001", "chat")).status == "completed"
    assert gateway.actions == [PAY, PAY]


async def test_a_pause_never_times_out_into_a_call(start, gateway, a_day_passes):
    gateway.answers[PAY] = [HELD]
    await start().run("C-1001", "chat", "j")
    a_day_passes()
    assert (await start().run("C-1001", "chat", "j")).status == "expired"
    assert gateway.actions == [PAY]


async def crash_while_paying(start, gateway):
    gateway.answers[PAY] = [Crash()]
    with pytest.raises(Crash):
        await start().run("C-1001", "chat", "j")


async def test_after_a_crash_the_same_call_is_made_whatever_has_changed(start, gateway):
    await crash_while_paying(start, gateway)
    orchestrator = start(subjects={"C-1001": SUBJECTS["C-1001"] | {"amount_due": Decimal(9)}})
    orchestrator._combine = lambda decisions: decisions[0]
    assert (await orchestrator.run("C-1001", "chat", "j")).status == "completed"
    assert gateway.calls[0] == gateway.calls[1]


async def test_a_crash_after_taking_a_place_under_the_cap_does_not_lose_the_offer(
    start, gateway, monkeypatch
):
    def add_and_lose_the_disk(*arguments, **options):
        patch.setattr(storage.checkpointer, "put", Mock(side_effect=Crash))
        patch.setattr(storage.checkpointer, "put_writes", Mock(side_effect=Crash))
        return add(*arguments, **options)

    storage = in_memory()
    add = storage.contacts.add
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(storage.contacts, "add", add_and_lose_the_disk)
        await start(storage=storage).run("C-1003", "chat", "j")
    assert (await start(storage=storage).run("C-1003", "chat", "j")).status == "completed"
    assert gateway.actions == [QUOTE]


async def test_a_client_with_no_offer_has_no_thread_and_is_not_asked_again(start, gateway):
    storage = in_memory()
    gateway.answers[PAY] = [HELD, denied("CLIENT_REVOKED")]
    gateway.menus["sales_agent"] = []
    await start(storage=storage).run("C-1001", "chat", "j")
    assert (
        len({c.config["configurable"]["thread_id"] for c in storage.checkpointer.list(None)}) == 1
    )

    async def report_unless_revoked(agent, events):
        if agent == "finance_agent":
            raise AgentCredentialError("revoked")
        await report(agent, events)

    report, gateway.report, gateway.menus = gateway.report, report_unless_revoked, {}
    assert (await start(storage=storage).run("C-1001", "chat", "j")).status == "denied"
    assert gateway.events[-1]["reported_by"] == "sales_agent"


def test_all_clients_decide_on_one_profile(start):
    choice = start(subjects=Mock(get=Mock(side_effect=[SUBJECTS["C-1001"]]))).decide("C-1", "chat")
    assert [nba.action for nba in choice.considered] == [QUOTE, PAY]


async def test_a_journey_stored_with_a_thread_for_every_client_resumes(start, gateway):
    orchestrator = start()
    for client_id in CLIENTS.values():
        thread = {"configurable": {"thread_id": f'["j","C-1002","{client_id}",null]'}}
        given = {"journey_id": "j", "subject_id": "C-1002", "channel": "chat"}
        nba = orchestrator._graph.invoke(given | {"client_id": client_id}, thread)["nba"]
    held = DispatchResult(decision_id=nba.decision_id, action=PAY, **HELD)
    orchestrator._graph.invoke({"report": held}, thread)

    gateway.menus = {}
    assert (await start().run("C-1002", "chat", "j")).status == "completed"
    assert ([call["key"] for call in gateway.calls], gateway.events) == ([nba.decision_id], [])


async def test_the_key_is_the_same_even_if_the_checkpoints_are_lost(start, gateway):
    await crash_while_paying(start, gateway)
    await start(storage=in_memory()).run("C-1001", "chat", "j")
    await start().run("C-1001", "chat", "another")
    keys = [call["key"] for call in gateway.calls]
    assert keys[0] == keys[1] != keys[2]


async def test_a_call_that_may_have_run_is_not_replaced_when_its_repeat_is_denied(start, gateway):
    await crash_while_paying(start, gateway)
    gateway.answers[PAY] = [denied("NOT_IN_ENTITLEMENT")]
    outcome = await start().run("C-1001", "chat", "j")
    assert (outcome.status, outcome.results[-1].reason_code) == ("failed", "OUTCOME_UNKNOWN")
    assert QUOTE not in gateway.actions


async def test_a_call_that_may_have_run_is_not_reported_as_expired(start, gateway, a_day_passes):
    await crash_while_paying(start, gateway)
    a_day_passes()
    assert (await start().run("C-1001", "chat", "j")).status == "failed"
    assert gateway.actions == [PAY]


async def test_a_handoff_goes_to_the_other_agent_with_only_the_carried_keys(start, gateway):
    gateway.answers = {ORDER: [ORDERED], BILL: [HELD]}
    assert (await start().run("C-1005", "chat", "j")).status == "awaiting_approval"
    assert (await start().run("C-1005", "chat", "j")).status == "completed"
    assert gateway.actions == [ORDER, BILL, BILL]
    assert gateway.calls[-1]["agent"] == "finance_agent"
    assert gateway.calls[-1]["arguments"]["amount"] == Decimal("3000.10")
    (handoff,) = [event for event in gateway.events if event["event_type"] == "agent_handoff"]
    assert handoff["payload"]["carried"] == ["amount", "invoice_id", "order_id", "region"]


async def test_a_handoff_lends_the_target_nothing(start, gateway):
    gateway.menus = {"sales_agent": [ORDER, BILL], "finance_agent": [PAY]}
    gateway.answers[ORDER] = [ORDERED]
    assert (await start().run("C-1005", "chat")).status == "handoff_declined"
    assert gateway.actions == [ORDER]


async def test_decisions_made_before_either_is_dispatched_share_one_cap(start, gateway):
    for journey in "ab":
        assert start().decide("C-1003", "chat", journey).chosen.action == QUOTE
    first, second = [await start().run("C-1003", "chat", journey) for journey in "ab"]
    assert (first.status, second.status, gateway.actions) == ("completed", "denied", [QUOTE])
    assert second.results[0].reason_code == "FREQUENCY_CAP_REACHED"


async def test_consent_withdrawn_during_a_pause_stops_the_call(start, gateway):
    gateway.answers[QUOTE] = [HELD]
    await start().run("C-1003", "chat", "j")
    withdrawn = {"C-1003": SUBJECTS["C-1003"] | {"marketing_opt_in": False}}
    result = await start(subjects=withdrawn).decide_and_dispatch("C-1003", "chat", journey_id="j")
    assert (result.status, result.reason_code) == ("denied", "NO_LONGER_OFFERED")
    assert gateway.actions == [QUOTE]
    assert start().decide("C-1003", "chat").chosen.action == QUOTE


async def test_a_call_that_may_have_run_is_not_replaced_when_consent_is_withdrawn(start, gateway):
    await crash_while_paying(start, gateway)
    withdrawn = {"C-1001": SUBJECTS["C-1001"] | {"allow_restricted_data": False}}
    assert (await start(subjects=withdrawn).run("C-1001", "chat", "j")).status == "failed"
    assert gateway.actions == [PAY]


async def test_a_dry_run_leaves_no_trace_and_knows_what_is_done(start, gateway):
    storage = in_memory()
    outcome = await start(storage=storage).run("C-1001", "chat", "j", dry_run=True)
    assert (outcome.status, outcome.pending.action) == ("decided", PAY)
    assert not (gateway.calls or gateway.events or list(storage.checkpointer.list(None)))
    await start().run("C-1001", "chat", "j")
    assert (await start().run("C-1001", "chat", "j", dry_run=True)).status == "completed"


async def test_nothing_is_dispatched_while_its_events_cannot_be_stored(start, gateway):
    async def refuse(agent, events):
        raise GatewayError("down")

    gateway.report = refuse
    with pytest.raises(GatewayError):
        await run_journeys(start(), SUBJECTS, "chat", "j", print)
    assert not gateway.calls


async def test_a_journey_that_could_not_get_its_menu_starts_again(start, gateway, monkeypatch):
    async def refuse(agent):
        raise GatewayError("down")

    with monkeypatch.context() as patch, pytest.raises(GatewayError):
        patch.setattr(gateway, "list_tools", refuse)
        await start().run("C-1001", "chat", "j")
    assert (await start().run("C-1001", "chat", "j")).status == "completed"


async def test_a_model_that_raised_while_recalculating_is_asked_again(start, gateway, monkeypatch):
    def crash_second_time(self, context):
        if gateway.calls:
            raise Crash
        return decide(self, context)

    decide = RuleBasedNBADecisionModel.decide
    subjects = {"C-1005": SUBJECTS["C-1005"] | {"marketing_opt_in": True}}
    gateway.answers[ORDER] = [denied()]
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(RuleBasedNBADecisionModel, "decide", crash_second_time)
        await start(subjects=subjects).run("C-1005", "chat", "j")
    assert (await start(subjects=subjects).run("C-1005", "chat", "j")).status == "completed"
    assert gateway.actions == [ORDER, QUOTE]


async def test_an_unknown_channel_is_refused_before_anything_runs(start, gateway):
    with pytest.raises(UnsupportedChannelError):
        await start(ChannelRegistry({})).run("C-1001", "fax")
    assert not gateway.calls


async def test_a_journey_resumed_without_its_channel_is_refused_before_its_call(start, gateway):
    gateway.answers[PAY] = [HELD]
    await start().run("C-1001", "crm", "j")
    with pytest.raises(UnsupportedChannelError, match="crm"):
        await start(ChannelRegistry({"chat": ChatChannelAdapter(print)})).run("C-1001", "chat", "j")
    assert gateway.actions == [PAY]


async def test_a_message_that_was_not_delivered_is_delivered_by_the_next_run(start, gateway):
    def unreachable(subject_id, text):
        raise DeliveryError("no answer")

    sent, outcomes = {}, []
    for send in (unreachable, sent.__setitem__):
        orchestrator = start(ChannelRegistry({"chat": ChatChannelAdapter(send)}))
        await run_journeys(orchestrator, ["C-1001"], "chat", "j", outcomes.append)
    assert [outcome.status for outcome in outcomes] == ["error", "completed"]
    assert sent == {"C-1001": "Payment PAY-3001 has gone through."}
    assert gateway.calls[0] == gateway.calls[1]


async def test_concurrency_is_bounded():
    running = most = 0

    class Counting:
        async def run(self, *arguments, dry_run):
            nonlocal running, most
            running += 1
            most = max(most, running)
            await asyncio.sleep(0)
            running -= 1

    outcomes = []
    await run_journeys(Counting(), map(str, range(50)), "chat", "j", outcomes.append, concurrency=4)
    assert (most, len(outcomes)) == (4, 50)
