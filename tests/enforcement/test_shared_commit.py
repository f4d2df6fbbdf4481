"""Two workers on one store, on SQLite and on PostgreSQL."""

import asyncio
import itertools
import time
from collections import Counter
from decimal import Decimal
from functools import partial

import pytest
from sqlalchemy import select

from emcp_bus.audit.events import event
from emcp_bus.control.actor import os_user
from emcp_bus.control.apply import apply_folder
from emcp_bus.enforcement.call import Continuation
from emcp_bus.identity.caller import Caller
from emcp_bus.store.tables import approvals, idempotency_keys
from tests.support import write_files
from tests.support.operating import rewrite
from tests.support.policies import capability, profile
from tests.support.workers import RESULT

READ = capability("shop.read", "R1")
PAY = capability(tier="R3", facts={"amount": "amount"})
ALICE, BOB = Caller("local", "agent", "alice"), Caller("local", "agent", "bob")


def limited(*limits, **restrictions):
    return [profile(limits=list(limits), restrictions=restrictions)]


def reasons(admissions):
    return Counter(admission.decision.reason for admission in admissions)


async def test_a_decision_is_stored_before_the_call_may_leave(workers):
    await workers.start([READ])
    arguments = '{"n": 9007199254740993, "deep": [{"API_Key": "hunter2"}]}'
    admission = await workers.admit(arguments, "shop.read", decision_id="journey-1")
    (allowed,) = workers.events("tool_call")
    assert allowed["event_type"] == "tool_call_allowed"
    assert allowed["policy_decision_id"] == admission.decision.policy_decision_id
    assert allowed["decision_id"] == "journey-1"
    assert allowed["policy_version"] and allowed["entitlement_version"]
    assert allowed["payload"]["arguments"]["n"] == 9007199254740993
    assert allowed["payload"]["arguments"]["deep"][0]["API_Key"].startswith("keyed:")


async def test_outcomes_reach_the_store_by_the_time_a_worker_stops(workers):
    await workers.start([capability()])
    for status in ("completed", "tool_error", "unknown", "cancelled"):
        await workers.finish(await workers.admit(), status)
    await workers.stop()
    kinds = [event["event_type"] for event in workers.events("tool_call")]
    assert [kind for kind in kinds if kind != "tool_call_allowed"] == [
        "tool_call_completed",
        "tool_call_failed",
        "tool_call_unknown",
        "tool_call_unknown",
    ]


async def test_restricted_and_large_arguments_are_recorded_as_a_hash(workers):
    await workers.start([READ, capability(data_classification=["restricted"])])
    await workers.admit({"card": "4111"})
    await workers.admit({"card": "4111"}, "shop_act")
    await workers.admit({"card": "4111" * 2000}, "shop.read")
    payloads = [event["payload"] for event in workers.events("tool_call")]
    assert len(payloads) == 3
    assert all("arguments_hash" in payload and "arguments" not in payload for payload in payloads)


async def test_a_hostile_name_is_recorded_like_any_other(workers):
    await workers.start([READ])
    caller = Caller("local", "agent", "nul\0" + "x" * 9000)
    assert await workers.call({}, "\0" * 100_000, caller, decision_id="\0") == "NOT_IN_ENTITLEMENT"
    assert len(workers.events("tool_call_denied")) == 1


async def test_an_event_that_cannot_be_written_fails_no_call(workers):
    await workers.start([capability()], count=1)
    workers.enforcers[0].record(event("odd", payload={"lone": "\ud800"}))
    assert reasons(await workers.race(4)) == {"ALLOWED": 4}
    assert len(workers.events("tool_call_allowed")) == 4


async def test_the_rate_holds_over_workers_and_restarts(workers):
    await workers.start([READ], limited({"calls": 10, "per": "1h"}))
    assert reasons(await workers.race(40, {}, "shop.read")) == {"ALLOWED": 10, "RATE_LIMITED": 30}
    await workers.restart()
    refused = (await workers.admit({}, "shop.read")).decision
    assert refused.reason == "RATE_LIMITED" and 3500 < refused.retry_after <= 3600


async def test_a_lifted_limit_frees_the_very_next_call(workers, monkeypatch):
    monkeypatch.setattr("emcp_bus.enforcement.follower._POLL_SECONDS", 3600)
    monkeypatch.setattr("emcp_bus.enforcement.enforcer._FRESH_SECONDS", 0)
    await workers.start([capability()], limited({"calls": 1, "per": "1h"}), count=1)
    assert [await workers.call() for _ in range(3)] == ["ALLOWED", "RATE_LIMITED", "RATE_LIMITED"]
    rewrite(workers.folder, workers.address, [capability()])
    await asyncio.to_thread(apply_folder, workers.folder, workers.store, os_user())
    assert await workers.call() == "ALLOWED"


async def test_denied_calls_count_toward_the_rate(workers):
    await workers.start([READ], limited({"calls": 2, "per": "1h"}))
    answers = [await workers.call({}, name) for name in ("nothing", "nothing", "shop.read")]
    assert answers == ["NOT_IN_ENTITLEMENT", "NOT_IN_ENTITLEMENT", "RATE_LIMITED"]


async def test_a_flood_is_counted_and_leaves_other_subjects_and_tools_alone(workers):
    limit = {"calls": 1, "per": "1h", "by": "subject", "tools": ["shop.act"]}
    await workers.start([READ, capability()], limited(limit))
    for _ in range(50):
        await workers.call(caller=ALICE)
    assert await workers.call(caller=BOB) == "ALLOWED"
    assert await workers.call({}, "shop.read", ALICE) == "ALLOWED"
    await workers.stop()
    assert len(workers.events("tool_call_denied")) == 1
    assert sum(event["payload"]["count"] for event in workers.events("requests_refused")) == 48


async def test_racing_payments_never_pass_a_sum(workers):
    spend = capability(facts={"amount": "amount"})
    await workers.start([spend], limited({"sum": "amount", "max": 1, "per": "24h"}))
    raced = await workers.race(32, '{"amount": 0.1}')
    assert reasons(raced) == {"ALLOWED": 10, "BUDGET_EXCEEDED": 22}


async def test_a_charge_comes_back_only_if_the_call_never_left(workers):
    spend = capability(facts={"amount": "amount"})
    await workers.start([spend], limited({"sum": "amount", "max": 100, "per": "24h"}))
    await workers.finish(await workers.admit({"amount": 100}), "not_sent", None)
    second = await workers.admit({"amount": 100})
    assert second.decision.reason == "ALLOWED"
    await workers.finish(second, "unknown", None)
    assert await workers.call({"amount": Decimal("1e-20")}, on=1) == "BUDGET_EXCEEDED"


async def test_a_split_payment_meets_the_approver(workers):
    await workers.start([PAY], limited(approval_threshold=100))
    raced = await workers.race(12, {"amount": 30})
    assert reasons(raced) == {"ALLOWED": 3, "APPROVAL_THRESHOLD_EXCEEDED": 9}
    assert len({each.decision.approval_id for each in raced} - {None}) == 1


async def test_totals_survive_a_new_threshold_and_window(workers):
    await workers.start([PAY], limited(approval_threshold=100))
    assert await workers.call({"amount": 90}) == "ALLOWED"
    changed = limited(approval_threshold=120, approval_window="12h")
    write_files(workers.folder, {"profiles/all.yaml": changed})
    apply_folder(workers.folder, workers.store, os_user())
    assert await workers.call({"amount": 31}) == "APPROVAL_THRESHOLD_EXCEEDED"
    assert await workers.call({"amount": 30}, on=1) == "ALLOWED"


async def test_a_grant_releases_one_exact_call_and_spares_the_threshold(workers):
    await workers.start([PAY], limited(approval_threshold=100))
    workers.answer(await workers.admit({"amount": 500, "to": "a"}), "granted")
    assert await workers.call({"amount": 500, "to": "b"}) == "APPROVAL_THRESHOLD_EXCEEDED"
    assert await workers.call({"amount": 500, "to": "a"}, caller=BOB) != "APPROVED"
    raced = await workers.race(32, '{"to": "a", "amount": 500.0}')
    assert reasons(raced) == {"APPROVED": 1, "APPROVAL_THRESHOLD_EXCEEDED": 31}
    assert await workers.call({"amount": 100}) == "ALLOWED"


async def test_a_grant_does_not_lift_a_budget(workers):
    budget = {"sum": "amount", "max": 550, "per": "24h"}
    await workers.start([PAY], limited(budget, approval_threshold=100))
    workers.answer(await workers.admit({"amount": 500}), "granted")
    assert await workers.call({"amount": 100}) == "ALLOWED"
    assert await workers.call({"amount": 500}) == "BUDGET_EXCEEDED"


async def test_a_grant_comes_back_if_its_call_never_left(workers):
    await workers.start([capability(tier="R3")])
    workers.answer(await workers.admit(), "granted")
    await workers.finish(await workers.admit(), "not_sent", None)
    assert [await workers.call(), await workers.call()] == ["APPROVED", "APPROVAL_REQUIRED"]


async def test_a_refused_request_stays_refused(workers):
    await workers.start([capability(tier="R3")])
    workers.answer(await workers.admit(), "denied")
    assert reasons(await workers.race(4)) == {"APPROVAL_DENIED": 4}


async def test_pending_requests_are_capped_and_encrypted(workers):
    await workers.start([capability(tier="R3")], bus={"approvals": {"max_pending": 3}})
    calls = (workers.admit({"iban": f"DE89-{n}"}, on=n % 2) for n in range(10))
    asked = reasons(await asyncio.gather(*calls))
    assert asked == {"APPROVAL_REQUIRED": 3, "TOO_MANY_PENDING_APPROVALS": 7}
    with workers.store.read() as db:
        assert "DE89" not in repr(db.execute(select(approvals)).all())


async def test_calls_in_flight_are_bounded_over_workers(workers):
    await workers.start([capability()], limited({"in_flight": 2}))
    first = await workers.admit()
    assert reasons(await workers.race(6)) == {"ALLOWED": 1, "RATE_LIMITED": 5}
    await workers.finish(first)
    assert await workers.call(on=1) == "ALLOWED"


async def test_a_read_past_the_byte_budget_is_withheld(workers):
    await workers.start([READ], limited({"result_bytes": 100, "per": "1h"}))
    first, second = [await workers.admit({}, "shop.read") for _ in range(2)]
    assert await workers.finish(first, result=b"x" * 60) is None
    assert (await workers.finish(second, result=b"x" * 60)).reason == "BUDGET_EXCEEDED"
    assert await workers.call({}, "shop.read", on=1) == "BUDGET_EXCEEDED"


async def test_one_oversized_read_does_not_spend_the_byte_budget(workers):
    await workers.start([READ], limited({"result_bytes": 100, "per": "1h"}))
    for size, is_withheld in ((101, True), (100, False)):
        refusal = await workers.finish(await workers.admit({}, "shop.read"), result=b"x" * size)
        assert (refusal is not None) is is_withheld


async def test_a_call_with_an_idempotency_key_runs_once(workers):
    budget = {"sum": "amount", "max": 10, "per": "1h"}
    await workers.start([capability(facts={"amount": "amount"})], limited(budget))
    raced = await workers.race(16, {"amount": 10}, idempotency_key="k")
    assert reasons(raced) == {"ALLOWED": 1, "OUTCOME_UNKNOWN": 15}
    winner = next(n for n, each in enumerate(raced) if each.decision.reason == "ALLOWED")
    await workers.finish(raced[winner], on=winner % 2)
    await workers.restart()
    repeat = await workers.admit({"amount": 10}, idempotency_key="k")
    assert repeat.ruling.stored_result == RESULT
    assert await workers.call({"amount": 9}, idempotency_key="k") == "IDEMPOTENCY_CONFLICT"
    other = await workers.call({"amount": 10}, caller=BOB, idempotency_key="k")
    assert other == "BUDGET_EXCEEDED"
    with workers.store.read() as db:
        assert RESULT not in db.scalar(select(idempotency_keys.c.sealed_result))


async def test_a_held_call_claims_no_key(workers):
    await workers.start([capability(tier="R3")])
    workers.answer(await workers.admit(idempotency_key="k"), "granted")
    answers = [await workers.call(idempotency_key="k") for _ in range(2)]
    assert answers == ["APPROVED", "IDEMPOTENT_REPLAY"]


async def test_a_proof_is_good_once_for_calls_and_other_requests(workers):
    await workers.start([capability()])
    assert reasons(await workers.race(8, proof="p")) == {"ALLOWED": 1, "UNAUTHENTICATED": 7}
    assert not await workers.enforcers[1].spend_proof("p")
    assert await workers.enforcers[1].spend_proof("q")


async def test_a_later_round_is_spent_once_under_its_own_approval(workers):
    await workers.start([capability(tier="R3")])
    workers.answer(await workers.admit(idempotency_key="k"), "granted")
    first = await workers.admit(idempotency_key="k")
    await workers.finish(first, "input_required")
    decision = first.decision
    later = Continuation("r", time.time() + 60, decision.policy_decision_id, decision.approval_id)
    raced = await workers.race(8, continuation=later)
    assert reasons(raced) == {"APPROVED": 1, "INVALID_REQUEST_STATE": 7}
    winner = next(n for n, each in enumerate(raced) if each.decision.reason == "APPROVED")
    await workers.finish(raced[winner], result=b'{"final":1}', on=winner % 2)
    assert (await workers.admit(idempotency_key="k")).ruling.stored_result == b'{"final":1}'


async def test_egress_waits_after_sensitive_and_untrusted_reads(workers):
    tools = [
        capability("shop.customer", "R1", data_classification=["confidential"]),
        capability("shop.page", "R1", untrusted_output=True),
        capability("shop.mail", egress=True),
    ]
    await workers.start(tools)
    await workers.admit({}, "shop.customer", ALICE)
    assert await workers.call({}, "shop.mail", ALICE) == "ALLOWED"
    await workers.admit({}, "shop.page", ALICE, on=1)
    await workers.restart()
    assert await workers.call({}, "shop.mail", ALICE) == "EGRESS_AFTER_UNTRUSTED_READ"
    assert await workers.call({}, "shop.mail", BOB) == "ALLOWED"
    (held,) = workers.events("tool_call_require_approval")
    assert [read["tool"] for read in held["payload"]["causes"]] == ["shop.customer", "shop.page"]


async def test_a_call_is_decided_again_if_the_configuration_changed_meanwhile(workers):
    await workers.start([READ, capability()])
    write_files(workers.folder, {"profiles/all.yaml": [profile(allowed_tools=["shop.read"])]})
    apply_folder(workers.folder, workers.store, os_user())
    assert reasons(await workers.race(4)) == {"NOT_IN_ENTITLEMENT": 4}
    assert len(workers.events("tool_call")) == 4


@pytest.mark.parametrize(("calls", "lists"), [(3, 6000), (7000, 7000)])
async def test_lists_are_bounded_apart_from_calls(workers, calls, lists):
    await workers.start([READ], limited({"calls": calls, "per": "1m"}), count=1)
    waits = [workers.enforcers[0].admit_list(ALICE) for _ in range(lists + 5)]
    assert waits.count(None) == lists and waits[-1] > 0
    assert await workers.call({}, "shop.read") == "ALLOWED"


async def test_lists_are_not_remembered_for_the_longest_window_of_calls(workers, monkeypatch):
    rates = {"calls": 200, "per": "1s"}, {"calls": 1_000_000, "per": "24h"}
    await workers.start([READ], limited(*rates), count=1)
    enforcer = workers.enforcers[0]
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", partial(next, itertools.count(time.time(), 0.02)))
        assert all(enforcer.admit_list(ALICE) is None for _ in range(5000))
    (tally,) = enforcer._floods._lists._tallies.values()
    assert len(tally.buckets) <= 61
