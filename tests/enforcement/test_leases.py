"""A busy client's rate, which each worker counts by itself within a reserved part."""

import asyncio
import random
import time
from collections import Counter

import msgspec
import pytest
from sqlalchemy import select

from emcp_bus.control.actor import os_user
from emcp_bus.control.apply import apply_folder
from emcp_bus.enforcement.settle import read_standing
from emcp_bus.limits import leases
from emcp_bus.limits.meters import Meter, timed
from emcp_bus.limits.standing import Standing
from emcp_bus.store.sweep import sweep
from emcp_bus.store.tables import standings
from tests.support.operating import eventually, rewrite
from tests.support.policies import AGENT, capability, profile

LIMIT = 2000
LIMITED = [profile(limits=[{"calls": LIMIT, "per": "1h"}])]


@pytest.fixture
def no_lease_runs_out(monkeypatch):
    """Thousands of calls can outlast one on a busy machine."""
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)


async def allowed(workers, count, **named):
    admissions = await workers.race(count, **named)
    return Counter(admission.decision.reason for admission in admissions)["ALLOWED"]


async def busy(workers, calls=40):
    """Leaves the first worker with a lease, and gives a way to look at the stored counter."""
    for _ in range(calls - 1):
        await workers.admit()
    admission = await workers.admit()

    def counted():
        with workers.store.read() as db:
            standing = read_standing(db, admission.evaluation, AGENT)
        tally = standing.tally(admission.account.rates[0].key)
        return tally.total, tally.reserved_since(0)

    return counted


async def apply(workers, tool, limit):
    rewrite(workers.folder, workers.address, [tool], [profile(limits=[limit])])
    await asyncio.to_thread(apply_folder, workers.folder, workers.store, os_user())


def longest_kept(workers):
    with workers.store.read() as db:
        return max(db.scalars(select(standings.c.expires_at))) - time.time()


async def test_calls_within_a_lease_leave_the_counter_alone(workers):
    await workers.start([capability()], LIMITED, count=1)
    counted = await busy(workers, calls=16)
    assert counted() == (16, 16)
    assert await allowed(workers, 16) == 16
    assert counted() == (16, 16)
    assert await allowed(workers, 1) == 1
    assert counted() == (33, 20)


async def test_two_busy_workers_pass_exactly_the_limit(workers, no_lease_runs_out):
    await workers.start([capability()], LIMITED)
    assert sum([await allowed(workers, 22) for _ in range(100)]) == LIMIT


async def test_a_stopped_worker_leaves_its_calls_and_no_reservation(workers):
    await workers.start([capability()], LIMITED)
    counted = await busy(workers)
    assert counted() == (33, 20)
    await workers.stop()
    assert counted() == (40, 0)


async def test_an_idle_worker_gives_back_what_it_did_not_use(workers, monkeypatch):
    monkeypatch.setattr(leases, "SECONDS", 1.0)
    await workers.start([capability()], LIMITED)
    counted = await busy(workers, calls=17)
    await eventually(lambda: counted() == (17, 0))


async def test_what_a_dead_worker_reserved_counts_as_used(workers, no_lease_runs_out):
    await workers.start([capability()], LIMITED, count=1)
    counted = await busy(workers)
    workers.enforcers[0].ledger._writer._leases = leases.Leases()  # As a new process has none.
    assert sum([await allowed(workers, 200) for _ in range(11)]) == LIMIT - 33 - 20
    assert counted() == (LIMIT - 20, 20)


async def test_a_lower_limit_binds_at_once(workers):
    await workers.start([capability()], LIMITED, count=1)
    await busy(workers)
    await apply(workers, capability(), {"calls": 43, "per": "1h"})
    assert await allowed(workers, 10) == 3


async def test_a_lease_from_before_a_longer_window_does_not_shorten_it(workers):
    await workers.start([capability()], [profile(limits=[{"calls": LIMIT, "per": "1m"}])])
    await busy(workers)
    await apply(workers, capability(), {"calls": 100, "per": "1h"})
    assert await workers.call(on=1) == "ALLOWED"
    await workers.stop()
    assert longest_kept(workers) > 3500


@pytest.mark.parametrize(
    ("limit", "status"),
    [({"sum": "amount", "max": 10}, "not_sent"), ({"result_bytes": 1000}, "completed")],
)
async def test_nor_does_a_call_from_before_it(workers, limit, status):
    tool = capability(facts={"amount": "amount"})
    await workers.start([tool], [profile(limits=[limit | {"per": "1s"}])], count=1)
    slow = await workers.admit({"amount": 1})
    await apply(workers, tool, limit | {"per": "1h"})
    assert await workers.call({"amount": 9}) == "ALLOWED"
    await asyncio.sleep(1.1)
    await workers.finish(slow, status)
    with workers.store.read() as db:
        standing = read_standing(db, slow.evaluation, AGENT)
    line = slow.account.budgets[0]
    assert standing.tally(line.key).total == (9 if status == "not_sent" else 28)
    assert longest_kept(workers) > 3500


async def test_nor_does_its_progress_shorten_a_longer_flow_window(workers):
    both = capability(data_classification=["confidential"], untrusted_output=True)
    tools = [both, capability("shop.mail", egress=True)]
    limits = [{"result_bytes": 1000, "per": "1h"}]
    await workers.start(tools, [profile(limits=limits, flow_window="1ms")], count=1)
    slow = await workers.admit()
    rewrite(workers.folder, workers.address, tools, [profile(limits=limits, flow_window="1h")])
    await asyncio.to_thread(apply_folder, workers.folder, workers.store, os_user())
    assert await workers.call() == "ALLOWED"
    assert await workers.enforcers[0].disclose(slow.account, slow.decision, 10) is None
    await asyncio.sleep(0.01)
    sweep(workers.store)
    assert await workers.call(name="shop.mail") == "EGRESS_AFTER_UNTRUSTED_READ"


async def test_a_shorter_window_lets_a_counter_go_sooner(workers):
    await workers.start([capability()], LIMITED, count=1)
    await busy(workers)
    await apply(workers, capability(), {"calls": 100, "per": "1m"})
    assert [await workers.call() for _ in range(2)] == ["ALLOWED"] * 2
    assert longest_kept(workers) <= 60


async def test_a_refusal_that_a_reservation_caused_lasts_no_longer_than_it(
    workers, no_lease_runs_out
):
    await workers.start([capability()], LIMITED)
    await busy(workers)
    answers = await asyncio.gather(*(workers.admit(on=1) for _ in range(LIMIT - 40)))
    assert answers[-1].decision.reason == "RATE_LIMITED"
    assert answers[-1].decision.retry_after <= 15


async def test_a_stopped_worker_gives_back_more_leases_than_one_commit_ends(workers, monkeypatch):
    monkeypatch.setattr(leases.Leases, "ENDED_AT_ONCE", 1)
    limits = [{"calls": LIMIT, "per": "1h", "by": by} for by in ("subject", "client")]
    await workers.start([capability()], [profile(limits=limits)], count=1)
    await busy(workers)
    await workers.stop()
    with workers.store.read() as db:
        stored = dict(db.execute(select(standings.c.key, standings.c.value)).all())
    assert [Standing(0, stored).tally(key).total for key in stored] == [40, 40]


async def test_a_counter_stays_right_when_a_version_without_leases_rewrites_it(workers):
    await workers.start([capability()], count=0)
    meter, holder = timed(Meter("calls", LIMIT, 60.0)), leases.Leases()
    with workers.store.write() as db:
        standing = Standing(0)
        standing.charge("key", meter, 20)
        holder.hold([leases.reserve(standing, "key", [meter], "", 1)])
        holder.load(db, {"key": 20}, [], 1, 5).charge("key", meter, 20)
        standing.now = 30
        standing.charge("key", meter, 1000)
        standing.save(db)
        nameless = [bucket[:3] for bucket in msgspec.msgpack.decode(standing.stored["key"])]
        rewritten = msgspec.msgpack.encode([*nameless, [40, 40, 1]])
        db.execute(standings.update().values(value=rewritten))
        assert Standing.load(db, ["key"], 75).used("key", meter) == 1001
        assert holder.load(db, {}, holder.expired(41), 1, 41).used("key", meter) == 1041


async def test_a_small_limit_beside_a_leased_one_stays_exact(workers):
    limits = [{"calls": LIMIT, "per": "1h"}, {"calls": 45, "per": "1h", "by": "subject"}]
    await workers.start([capability()], [profile(limits=limits)])
    counted = await busy(workers)
    assert await allowed(workers, 20) == 5
    await workers.stop()
    assert counted() == (45, 0)


@pytest.mark.parametrize("seed", range(4))
async def test_no_window_holds_more_than_its_limit_though_workers_die(workers, seed):
    await workers.start([capability()], count=0)
    chance, now, passed, spared = random.Random(seed), 0.0, [], 0
    meter = timed(Meter("calls", 1700, chance.choice([2.0, 60.0])))
    holders = [leases.Leases() for _ in range(3)]
    with workers.store.write() as db:
        for _ in range(1500):
            now += meter.window * (chance.random() / 150 if chance.random() < 0.998 else 0.9)
            at, count = chance.randrange(3), chance.randrange(1, 20)
            if chance.random() < 0.01:
                holders[at] = leases.Leases()
            standing = holders[at].load(db, {"key": count}, holders[at].expired(now), 1, now)
            passed += [now for _ in range(count) if standing.pay("key", meter) is None]
            spared += "key" in standing.leased
            if not standing.leased and (lease := leases.reserve(standing, "key", [meter], "", 1)):
                holders[at].hold([lease])
            standing.save(db)
        assert len(db.scalar(select(standings.c.value))) < 8000
    spans = [last - first for first, last in zip(passed, passed[meter.ceiling :], strict=False)]
    assert meter.window <= min(spans) < 1.1 * meter.window
    assert spared > 20
