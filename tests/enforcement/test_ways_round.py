"""What a caller might use to get round the commit, or to turn it against another."""

import time
import tracemalloc

import pytest

from emcp_bus.control.actor import os_user
from emcp_bus.control.preview.replay import replay
from emcp_bus.control.revoke import revoke
from emcp_bus.enforcement.call import Call, Continuation
from emcp_bus.enforcement.lookups import LiveSources
from emcp_bus.identity.caller import Caller
from emcp_bus.limits import meters
from emcp_bus.registry.revocations import Target
from tests.support.policies import AGENT, capability, one_tool, profile, resource


async def test_a_flood_with_a_revoked_token_leaves_the_clients_other_tokens_alone(
    workers, monkeypatch
):
    monkeypatch.setattr(meters, "WITHOUT_PROFILE", meters.Meters([meters.Meter("calls", 2, 60.0)]))
    stolen, fresh = (Caller(*AGENT.key, token_id=name) for name in ("stolen", "fresh"))
    await workers.start([capability()], count=1)
    revoke(workers.store, Target("token", "stolen"), os_user())
    answers = [await workers.call(caller=stolen) for _ in range(4)]
    assert answers == ["CLIENT_REVOKED"] * 2 + ["RATE_LIMITED"] * 2
    assert await workers.call(caller=fresh) == "ALLOWED"


@pytest.mark.parametrize("change", [{"amount": 99_000}, {"currency": "USD"}, {"payee": "another"}])
async def test_an_approval_does_not_cover_a_fact_that_has_changed_since(
    workers, monkeypatch, change
):
    seen = {"amount": 100, "currency": "BRL", "payee": "acme"}
    stored = dict(seen)

    async def look_up(*_):
        return stored

    monkeypatch.setattr(LiveSources, "look_up", look_up)
    facts = {
        "amount": {"lookup": "shop.find", "take": "amount", "currency": "currency"},
        "payee": {"lookup": "shop.find", "take": "payee"},
    }
    await workers.start(
        [capability(tier="R3", facts=facts), capability("shop.find", "R1")], count=1
    )
    workers.answer(await workers.admit(), "granted")
    stored |= change
    assert await workers.call() == "APPROVAL_REQUIRED"
    stored |= seen
    assert await workers.call(idempotency_key="once") == "APPROVED"
    stored |= change
    assert await workers.call(idempotency_key="once") == "IDEMPOTENT_REPLAY"


async def test_a_flood_of_changing_names_is_counted_and_not_recorded(workers, monkeypatch):
    monkeypatch.setattr(meters, "DEFAULT_RATE", meters.Meter("calls", 1, 60.0))
    limits = [{"calls": 1, "per": "1h", "tools": [name]} for name in ("shop.act", "shop.page")]
    offered = [capability(), resource("shop.page", "x://{id}")]
    await workers.start(offered, [profile(limits=limits)], count=1)
    for n in range(20):
        await workers.call(name=f"unknown{n}")
        await workers.call(name=f"x://{n}", kind="resource")
    assert await workers.call() == "ALLOWED"
    await workers.stop()
    denied = [event["tool"] for event in workers.events("tool_call_denied")]
    assert denied == ["unknown0", "unknown1", "shop.page"]
    assert sum(event["payload"]["count"] for event in workers.events("requests_refused")) == 36


@pytest.mark.parametrize(
    ("uri", "is_recorded"),
    [
        ("x://open/hunter2", True),
        ("x://restricted/hunter2", False),
        ("x://keyed?api_key=hunter2", False),
        ("x://unknown?access_token=hunter2", False),
    ],
)
async def test_a_uri_is_recorded_no_more_than_arguments_would_be(workers, uri, is_recorded):
    resources = [
        resource("shop.open", "x://open/{id}"),
        resource("shop.restricted", "x://restricted/{id}", data_classification=["restricted"]),
        resource("shop.keyed", "x://keyed{?api_key}"),
    ]
    await workers.start(resources, count=1)
    admission = await workers.enforcers[0].admit(AGENT, Call("resource", uri, {}))
    (event,) = workers.events("tool_call")
    assert ("hunter2" in str(event)) == is_recorded
    if admission.decision.outcome == "ALLOW":
        await workers.finish(admission)


async def test_a_later_round_that_its_first_has_paid_for_is_good_once(workers):
    export = capability(tier="R1", facts={"rows": "rows"})
    limits = [{"sum": "rows", "max": 100, "per": "1h"}]
    await workers.start([export], [profile(limits=limits)], count=1)
    first = await workers.admit({"rows": 100})
    await workers.finish(first, "input_required")
    later = Continuation("round", time.time() + 600, first.decision.policy_decision_id)
    answers = [await workers.call({"rows": 100}, continuation=later) for _ in range(2)]
    assert answers == ["ALLOWED", "INVALID_REQUEST_STATE"]


async def test_a_read_whose_uri_was_hashed_is_replayed_by_its_facts(workers):
    report = resource(
        "shop.report",
        "x://{region}{?year}",
        data_classification=["restricted"],
        facts={"region": "region"},
    )
    await workers.start([report], count=1)
    call = Call("resource", "x://south?year=1", {})
    await workers.finish(await workers.enforcers[0].admit(AGENT, call))
    before = workers.enforcers[0].snapshot
    for region, differences in (("south", 0), ("north", 1)):
        after = one_tool(report, restrictions={"allowed_regions": [region]})
        found = await replay(before, after, workers.events("tool_call_allowed"))
        assert (found.replayed, len(found.differences)) == (1, differences)


async def test_a_flood_of_huge_names_is_refused_without_keeping_them(workers, monkeypatch):
    monkeypatch.setattr(meters, "DEFAULT_RATE", meters.Meter("calls", 1, 60.0))
    limits = [{"calls": 5, "per": "1h", "tools": ["shop.act"]}]
    await workers.start([capability()], [profile(limits=limits)], count=1)
    await workers.call(name="unknown")
    tracemalloc.start()
    answers = {await workers.call(name=f"{n}" + "x" * 2**20) for n in range(20)}
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert answers == {"RATE_LIMITED"}
    assert kept < 10 * 2**20
