import json
from datetime import UTC, datetime
from decimal import Decimal
from random import Random

import pytest

from emcp_bus.audit.chain import record
from emcp_bus.audit.events import event
from emcp_bus.config.loader import load_files
from emcp_bus.control.preview.recorded import recorded_calls
from emcp_bus.control.preview.rehearsal import draft_snapshot
from emcp_bus.control.preview.replay import replay
from emcp_bus.control.preview.touched import Touched
from emcp_bus.control.stores import store_of
from emcp_bus.errors import BusError
from emcp_bus.identity.caller import Caller
from emcp_bus.wire.json import decode
from tests.support import generated_policies as generated
from tests.support import write_files
from tests.support.policies import AGENT, capability, files_of, profile, resource


def snapshot(*parts, **named):
    return draft_snapshot(load_files(files_of(*parts, **named)))


def called(tool="shop.act", arguments=None, caller=AGENT, second=0):
    arguments = decode(json.dumps(arguments or {}).encode())
    return {
        "event_type": "tool_call_allowed",
        "timestamp": datetime.fromtimestamp(1_900_000_000 + second, UTC).isoformat(),
        "issuer": caller.issuer,
        "client_id": caller.client_id,
        "subject": caller.subject,
        "tool": tool,
        "reason_code": "ALLOWED",
        "policy_decision_id": str(second),
        "payload": {
            "kind": "tool",
            "facts": {},
            "arguments": arguments,
            "groups": sorted(caller.groups),
            "capability_version": "1.0.0",
        },
    }


def edit_of(random, world):
    """The same world, with one capability, profile or client taken from another."""
    other = generated.world_from(random, stateful=True)
    edited = [list(part) for part in world]
    part = random.randrange(3)
    at = random.randrange(min(len(world[part]), len(other[part])))
    edited[part][at] = other[part][at]
    if part == 2 and random.random() < 0.5:
        del edited[2][at]
    return edited


async def test_leaving_out_the_clients_that_an_edit_does_not_touch_changes_no_report(monkeypatch):
    spared = differing = 0
    for seed in range(60):
        random = Random(seed)
        world = generated.world_from(random, stateful=True)
        before, after = snapshot(*world), snapshot(*edit_of(random, world))
        callers = [generated.caller_from(random) for _ in range(80)]
        events = [
            called(random.choice(world[0])["name"], generated.arguments_from(random), caller, n)
            for n, caller in enumerate(callers)
        ]
        touched = Touched(before, after)
        spared += sum(caller not in touched for caller in callers)
        quick = await replay(before, after, events)
        with monkeypatch.context() as patch:
            patch.setattr(Touched, "__contains__", lambda *_: True)
            assert quick == await replay(before, after, events), seed
        differing += bool(quick.differences)
    assert spared > 1000
    assert differing > 20


LOOKUP = {"class": {"lookup": "shop.look", "take": "class"}}
HIDDEN = capability("shop.look", "R1", entitlements=[])


@pytest.mark.parametrize(
    ("old", "new", "is_touched"),
    [
        ([capability(), HIDDEN], [capability(), HIDDEN | {"egress": True}], False),
        (
            [capability(facts=LOOKUP), HIDDEN],
            [capability(facts=LOOKUP), HIDDEN | {"egress": True}],
            True,
        ),
        ([capability()], [capability(), resource("shop.hr", "x://hr", entitlements=[])], True),
        ([capability(schema={"const": 1})], [capability(schema={"const": True})], True),
    ],
)
def test_a_client_is_touched_by_all_that_its_calls_rely_on(old, new, is_touched):
    assert (AGENT in Touched(snapshot(old), snapshot(new))) is is_touched


def test_a_client_that_leaves_the_star_client_touches_those_that_stay():
    star, own = ({"client_id": name, "profile": "Main"} for name in ("*", "agent"))
    parts = [capability()], [profile(groups={"all": ["*"]})]
    touched = Touched(snapshot(*parts, [star]), snapshot(*parts, [star, own]))
    assert Caller("local", "stranger", "someone") in touched


@pytest.mark.parametrize(
    ("limits", "after", "line"),
    [
        ([{"calls": 2, "per": "1m"}], "RATE_LIMITED", 0),
        ([{"calls": 3, "per": "1m"}, {"sum": "n", "max": 2, "per": "1m"}], "BUDGET_EXCEEDED", 1),
    ],
)
async def test_the_limit_that_would_refuse_a_call_is_named(limits, after, line):
    tools = [capability(facts={"n": "n"})]
    old, new = snapshot(tools), snapshot(tools, [profile(limits=limits)])
    events = [called(arguments={"n": 1}, second=n) for n in range(3)]
    (found,) = (await replay(old, new, events)).differences
    assert (found.after, found.examples) == (after, ["2"])
    assert found.source == new.configuration.where("profiles", "Main", "limits", line)


ONE = capability(schema={"properties": {"n": {"const": 1}}})
TRUE = {"properties": {"n": {"const": True}}}


@pytest.mark.parametrize(
    "successor",
    [capability(schema=TRUE), capability("shop.next", schema=TRUE, expose_as="shop.act")],
)
async def test_a_call_without_arguments_on_record_is_not_taken_to_fit_another_schema(successor):
    call = called()
    del call["payload"]["arguments"]
    report = await replay(snapshot([ONE]), snapshot([successor]), [call])
    assert report.not_replayed == {"their arguments were not recorded in full": 1}


async def test_nor_is_a_recorded_fact_taken_for_that_of_a_successor():
    old = capability(facts={"amount": "net"})
    new = capability("shop.next", facts={"amount": "gross"}, expose_as="shop.act")
    capped, call = [profile(restrictions={"max_transaction_value": 10})], called()
    del call["payload"]["arguments"]
    call["payload"]["facts"] = {"amount": 10}
    report = await replay(snapshot([old], capped), snapshot([new], capped), [call])
    assert report.not_replayed == {"the fact amount, as now declared, was not recorded": 1}


@pytest.fixture
def store(tmp_path):
    with store_of(write_files(tmp_path, files_of([capability()])), create=True) as store:
        yield store


def write(store, *calls):
    events = [
        event(**call | {"timestamp": datetime.fromisoformat(call["timestamp"])}) for call in calls
    ]
    with store.write() as db:
        record(db, store.keyring, events)


def test_of_too_many_calls_the_latest_are_replayed_oldest_first(store):
    write(store, *(called(second=n) for n in range(5)))
    assert [each["policy_decision_id"] for each in recorded_calls(store, 0, 2)] == ["3", "4"]
    assert len(list(recorded_calls(store, 0, 9))) == 5


def test_recorded_numbers_come_back_exactly(store):
    call, numbers = called(), {"long": 10**30 + 1, "fine": Decimal("0.10000000000000000001")}
    call["payload"]["arguments"] = numbers
    write(store, call)
    assert next(recorded_calls(store, 0))["payload"]["arguments"] == numbers


def test_a_row_that_has_lost_a_member_is_reported_as_edited(store):
    write(store, called() | {"payload": {"facts": {}}})
    with pytest.raises(BusError, match="was edited"):
        list(recorded_calls(store, 0))


def summed(most, per):
    return {"sum": "amount", "max": most, "per": per}


@pytest.mark.parametrize(
    ("limits", "reason", "position"),
    [
        ([summed(5, "1h"), summed(6, "24h")], "BUDGET_EXCEEDED", 0),
        ([summed(5, "1h"), {"calls": 1, "per": "1h"}], "RATE_LIMITED", 1),
        ([{"calls": 2, "per": "1h"}, summed(5, "1h")], "BUDGET_EXCEEDED", 1),
    ],
)
async def test_of_several_limits_the_one_that_gave_the_reason_is_named(limits, reason, position):
    tools = [capability(facts={"amount": "n"})]
    lines = "".join(f"  - {json.dumps(limit)}\n" for limit in limits)
    edited = f"limits:\n{lines}" + "".join(f"{k}: {json.dumps(v)}\n" for k, v in profile().items())
    after = draft_snapshot(load_files(files_of(tools) | {"profiles/all.yaml": edited}))
    events = [called(arguments={"n": 4}, second=second) for second in (0, 1)]

    (difference,) = (await replay(snapshot(tools), after, events)).differences

    assert (difference.after, difference.source) == (reason, f"profiles/all.yaml:{2 + position}")
