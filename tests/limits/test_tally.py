import random
from decimal import Decimal

import pytest

from emcp_bus.config.profiles import Profile
from emcp_bus.limits.flow import Exposure, Read
from emcp_bus.limits.meters import DEFAULT_RATE, Meter, meters_for, timed
from emcp_bus.limits.standing import Standing
from tests.support.policies import profile


@pytest.mark.parametrize("seed", range(20))
def test_no_window_ever_holds_more_than_its_limit(seed):
    chance, standing, passed = random.Random(seed), Standing(0), []
    short = timed(Meter("calls", 20, 10.0), [3600.0])
    long = timed(Meter("calls", 1500, 3600.0), [10.0])
    for _ in range(4000):
        standing.now += chance.choice([0, 0, 0.01, 0.3, 9.9]) * chance.random()
        if all(standing.used("key", meter) < meter.ceiling for meter in (short, long)):
            standing.charge("key", short, 1)
            standing.tally("key").trim(standing.now, short.keep)
            passed.append(standing.now)
    for meter in (short, long):
        spans = zip(passed, passed[meter.ceiling :], strict=False)
        assert all(last - first >= meter.window for first, last in spans)
    assert len(passed) >= long.ceiling
    assert len(standing.tally("key").buckets) < 200


@pytest.mark.parametrize("seed", range(10))
def test_a_total_stays_between_its_window_and_one_grain_more_through_refunds(seed):
    chance, standing, kept = random.Random(seed), Standing(0), []
    meter = timed(Meter("sum", 0, 60.0))
    for _ in range(500):
        standing.now += chance.choice([0, 0.2, 5]) * chance.random()
        amount = Decimal(chance.randrange(1000)) / 100
        kept.append(standing.charge("key", meter, amount))
        if chance.random() < 0.3:
            standing.refund(kept.pop(chance.randrange(len(kept))))
        least, most = (
            sum(charge.amount for charge in kept if charge.at > standing.now - window)
            for window in (60, 61)
        )
        assert least <= standing.used("key", meter) <= most


def test_a_charge_leaves_the_window_at_most_a_sixtieth_late():
    meter, standing = timed(Meter("calls", 2, 60.0)), Standing(0)
    standing.charge("key", meter, 1)
    standing.now = 0.99
    standing.charge("key", meter, 1)
    standing.now = 61
    assert standing.used("key", meter) == 0


def test_the_wait_for_a_reservation_shrinks_as_time_passes():
    meter, standing = timed(Meter("calls", 20, 3600.0)), Standing(0)
    standing.tally("key").reserve("lease", 20, until=10)
    waits = []
    for standing.now in (0, 8, 20):
        waits.append(standing.pay("key", meter))
    assert waits == [13, 5, 3590]


def test_sums_are_exact_past_28_digits():
    meter, standing = timed(Meter("sum", 0, 60.0)), Standing(0)
    standing.charge("key", meter, Decimal("1e29"))
    standing.charge("key", meter, Decimal("1e-29"))
    assert standing.used("key", meter) == Decimal(f"1{'0' * 29}.{'0' * 28}1")


def test_the_default_rate_covers_what_no_calls_limit_does():
    limited = Profile(**profile(limits=[{"calls": 9000, "per": "1m", "tools": ["shop.read"]}]))
    assert [meter.ceiling for meter in meters_for(limited, "shop.read")] == [9000]
    assert [meter.ceiling for meter in meters_for(limited, "shop.act")] == [DEFAULT_RATE.ceiling]


@pytest.mark.parametrize(
    ("second_read", "egress", "is_held"), [(50, 70, True), (50, 111, False), (61, 62, False)]
)
def test_egress_is_held_for_one_window_from_the_read_that_mixed(second_read, egress, is_held):
    exposure = Exposure()
    exposure.note(Read("untrusted", "web.page", 0, "a"), window=60)
    exposure.note(Read("sensitive", "crm.get", second_read, "b"), window=60)
    assert bool(exposure.causes(egress, window=60)) is is_held
