"""What calls get while the store is away, and what the record says afterwards."""

import asyncio
import threading
from collections import Counter

import pytest

from emcp_bus.enforcement import ledger, outage
from emcp_bus.enforcement.follower import SnapshotReader
from emcp_bus.store import generation
from emcp_bus.store.database import StoreUnavailable
from tests.support.policies import capability, profile

TOOLS = [capability("shop.read", "R1"), capability(facts={"amount": "amount"})]
BUDGET = {"sum": "amount", "max": 10, "per": "1h", "tools": ["shop.act"]}
PATIENCE = 20.0
"""For a store that is not frozen: long, yet within the grace of plain reads."""


class Fault:
    """Stands between a worker and its real store."""

    def __init__(self, store):
        self.mode, self.thaw, self._write = None, threading.Event(), store.write_on
        store.write_on = self.write_on

    def begin(self, mode):
        self.mode = mode
        if mode == "frozen":
            ledger.COMMIT_TIMEOUT = 0.5

    def write_on(self, db, work):
        mode = self.mode

        def work_or_refuse():
            result = work()
            if mode == "refusing":
                raise StoreUnavailable("the disk is full")
            return result

        if mode == "frozen":
            self.thaw.wait()
        result = self._write(db, work_or_refuse)
        if mode == "reply lost":
            self.mode = None
            raise StoreUnavailable("the connection broke during COMMIT")
        return result

    def end(self):
        self.mode, ledger.COMMIT_TIMEOUT = None, PATIENCE
        self.thaw.set()


@pytest.fixture
async def fault(workers, monkeypatch):
    monkeypatch.setattr(ledger, "COMMIT_TIMEOUT", PATIENCE)
    await workers.start(TOOLS, [profile(limits=[BUDGET, {"calls": 20, "per": "1h"}])], count=1)
    assert await workers.enforcers[0].spend_proof("connects first")
    fault = Fault(workers.enforcers[0].store)
    yield fault
    fault.end()


async def recovered(workers):
    async with asyncio.timeout(30):
        while not workers.events("store_recovered"):
            await asyncio.sleep(0.02)


def trails(workers):
    found = {}
    for event in workers.events("tool_call"):
        found.setdefault(event["policy_decision_id"], []).append(event["event_type"][10:])
    return Counter(" ".join(trail) for trail in found.values())


@pytest.mark.parametrize("mode", ["refusing", "frozen"])
async def test_plain_reads_go_on_and_are_recorded_later(workers, fault, mode):
    fault.begin(mode)
    assert await workers.call({}, "shop.read") == "ALLOWED"
    assert not workers.enforcers[0].healthy
    assert await workers.call({"amount": 10}) == "AUDIT_UNAVAILABLE"
    assert await workers.call({}, "shop.hidden") == "NOT_IN_ENTITLEMENT"
    assert await workers.call({}, "shop.read") == "ALLOWED"
    fault.end()
    await recovered(workers)
    assert await workers.call({"amount": 10}) == "ALLOWED"
    await workers.stop()
    assert trails(workers) == {"allowed completed": 3, "denied": 2}


@pytest.mark.parametrize("mode", ["reply lost", "frozen"])
async def test_a_commit_that_lands_after_its_call_was_refused_is_undone(workers, fault, mode):
    fault.begin(mode)
    assert await workers.call({"amount": 10}, idempotency_key="k") == "AUDIT_UNAVAILABLE"
    fault.end()
    await recovered(workers)
    assert await workers.call({"amount": 10}, idempotency_key="k") == "ALLOWED"
    await workers.stop()
    assert trails(workers) == {"allowed failed": 1, "allowed completed": 1}


async def test_reads_keep_to_their_rate_in_an_outage(workers, fault):
    for _ in range(15):
        await workers.call({}, "shop.read")
    fault.begin("refusing")
    answers = Counter([await workers.call({}, "shop.read") for _ in range(10)])
    assert answers == {"ALLOWED": 5, "RATE_LIMITED": 5}


async def test_reads_stop_when_the_grace_is_over(workers, fault, monkeypatch):
    monkeypatch.setattr(outage, "GRACE_SECONDS", 0)
    fault.begin("refusing")
    assert await workers.call({}, "shop.read") == "AUDIT_UNAVAILABLE"


async def test_reads_stop_when_the_buffer_is_full(workers, fault, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_BUFFERED", 6)
    fault.begin("frozen")
    answers = [await workers.call({}, "shop.read") for _ in range(8)]
    assert answers == ["ALLOWED"] * 4 + ["AUDIT_UNAVAILABLE"] * 4


async def test_reads_stop_if_the_snapshot_is_known_to_lack_a_change(workers, fault, monkeypatch):
    enforcer = workers.enforcers[0]
    monkeypatch.setattr(SnapshotReader, "read", lambda _: enforcer.snapshot)
    with workers.store.write() as db:
        generation.bump(db)
    assert await enforcer.spend_proof("sees the new generation")
    fault.begin("refusing")
    assert await workers.call({}, "shop.read") == "AUDIT_UNAVAILABLE"
