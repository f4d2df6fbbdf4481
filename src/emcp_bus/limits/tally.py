"""The one counter behind every limit: exact amounts in a sliding window."""

from bisect import bisect_right
from decimal import Decimal, localcontext
from operator import attrgetter

from msgspec import Struct

from emcp_bus.pdp.money import EXACT

Amount = int | Decimal

HEARTBEAT_SECONDS = 2.0
"""An idle worker commits about this often, and only then gives back a lease that has ended."""
_RELEASE_SECONDS = HEARTBEAT_SECONDS + 1
_MAX_BUCKETS = 128
_last, _amount, _lease = attrgetter("last"), attrgetter("amount"), attrgetter("lease")


def plus(first: Amount, second: Amount) -> Amount:
    if type(first) is int and type(second) is int:
        return first + second
    return EXACT.add(first, second)


def minus(first: Amount, second: Amount) -> Amount:
    return plus(first, -second if isinstance(second, int) else second.copy_negate())


class Bucket(Struct, array_like=True, gc=False):
    first: float
    last: float
    amount: Amount
    lease: str | None = None
    """Set if these are not charges, but the calls that a worker may yet count by itself."""


class Tally:
    """Charges close in time share a bucket, which counts until its last charge leaves the window.

    So a total is never too low, and no window of that length ever holds more than its limit.
    """

    __slots__ = ("buckets", "reserved", "total")

    def __init__(self, stored: list[Bucket] | None = None) -> None:
        self.buckets = stored or []
        """Oldest first."""
        self.reserved: list[Bucket] = []
        if any(map(_lease, self.buckets)):
            self.reserved = list(filter(_lease, self.buckets))
            self.buckets = [bucket for bucket in self.buckets if not bucket.lease]
        self.total = _sum_of(self.buckets)

    def to_store(self) -> list[Bucket]:
        """In order, since a version without leases takes each reservation for charges."""
        return sorted(self.buckets + self.reserved, key=_last) if self.reserved else self.buckets

    def total_since(self, start: float) -> Amount:
        buckets, total = self.buckets, self.total
        if buckets and buckets[0].last <= start:
            total = _sum_of(buckets[bisect_right(buckets, start, key=_last) :])
        return total + self.reserved_since(start) if self.reserved else total

    def reserved_since(self, start: float) -> Amount:
        return _sum_of([bucket for bucket in self.reserved if bucket.last > start])

    def add(self, amount: Amount, at: float, grain: float) -> float:
        """Returns the time under which it was booked, which `take_back` needs."""
        self.total = plus(self.total, amount)
        if self.buckets:
            newest = self.buckets[-1]
            if at < newest.last:
                at = newest.last  # Another machine's clock may be ahead of ours.
            if at - newest.first < grain:
                newest.last, newest.amount = at, plus(newest.amount, amount)
                return at
        self.buckets.append(Bucket(at, at, amount))
        return at

    def take_back(self, amount: Amount, at: float) -> None:
        for bucket in reversed(self.buckets):
            if bucket.first <= at <= bucket.last:
                bucket.amount = max(minus(bucket.amount, amount), 0)
                break
        self._keep([bucket for bucket in self.buckets if bucket.amount])

    def reserve(self, lease: str, amount: int, until: float) -> None:
        self.reserved.append(Bucket(until, until, amount, lease))

    def release(self, lease: str, used: "Tally") -> None:
        """Puts what was used of a reservation in its place, each charge at its own time.

        One that is gone has lapsed, or a version without leases has booked all of it.
        """
        if lease in map(_lease, self.reserved):
            self.reserved = [bucket for bucket in self.reserved if bucket.lease != lease]
            self._keep(sorted(self.buckets + used.buckets, key=_last))

    def frees(self, excess: Amount, now: float, window: float) -> float | None:
        """Seconds until that much has left the window.

        Sooner if leases that are about to end may give that much back.
        """
        lapses = self._lapses(excess, now - window)
        waits = [
            (wait, bucket.amount)
            for bucket in self.reserved
            if (wait := bucket.last + _RELEASE_SECONDS - now) > 0
        ]
        for wait, amount in sorted(waits):
            if (excess := minus(excess, amount)) <= 0:
                return min(wait, lapses or wait)
        return lapses

    def _lapses(self, excess: Amount, start: float) -> float | None:
        for bucket in self.to_store():
            if bucket.last > start:
                excess = minus(excess, bucket.amount)
                if excess <= 0:
                    return bucket.last - start
        return None

    def trim(self, now: float, keep: float) -> None:
        """Forget what no window holds, and keep the rest short by joining old buckets."""
        if self.buckets and self.buckets[0].last <= now - keep:
            self._keep(self.buckets[bisect_right(self.buckets, now - keep, key=_last) :])
        if self.reserved:
            self.reserved = [bucket for bucket in self.reserved if bucket.last > now - keep]
        if len(self.buckets) > _MAX_BUCKETS:
            self.buckets = _coarser(self.buckets, now)

    def _keep(self, buckets: list[Bucket]) -> None:
        self.buckets, self.total = buckets, _sum_of(buckets)


def _sum_of(buckets: list[Bucket]) -> Amount:
    total: Amount = sum(map(_amount, buckets))
    if type(total) is not int:  # It may have been rounded.
        with localcontext(EXACT):
            total = sum(map(_amount, buckets))
    return total


def _coarser(buckets: list[Bucket], now: float) -> list[Bucket]:
    joined = buckets[:1]
    for bucket in buckets[1:]:
        older = joined[-1]
        if bucket.last - older.first <= (now - bucket.last) / 16:
            older.last = bucket.last
            older.amount = plus(older.amount, bucket.amount)
        else:
            joined.append(bucket)
    return joined
