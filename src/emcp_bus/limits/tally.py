"""The one counter behind every limit: exact amounts in a sliding window."""

from decimal import Decimal, localcontext

from msgspec import Struct

from emcp_bus.pdp.money import EXACT

Amount = int | Decimal

_MAX_BUCKETS = 128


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


class Tally:
    """Charges close in time share a bucket, which counts until its last charge leaves the window.

    So a total is never too low, and no window of that length ever holds more than its limit.
    """

    __slots__ = ("_totals", "buckets")

    def __init__(self, buckets: list[Bucket] | None = None) -> None:
        self.buckets = buckets or []
        self._totals: dict[float, Amount] = {}

    def total_since(self, start: float) -> Amount:
        total = self._totals.get(start)
        if total is None:
            if len(self._totals) > 8:
                self._totals.clear()
            with localcontext(EXACT):
                total = sum([bucket.amount for bucket in self.buckets if bucket.last > start])
            self._totals[start] = total
        return total

    def add(self, amount: Amount, at: float, grain: float) -> float:
        """Returns the time under which it was booked, which `take_back` needs."""
        newest = self.buckets[-1] if self.buckets else None
        if newest is not None and at < newest.last:
            at = newest.last  # Another machine's clock may be ahead of ours.
        if newest is not None and at - newest.first < grain:
            newest.last = at
            newest.amount = plus(newest.amount, amount)
        else:
            self.buckets.append(Bucket(at, at, amount))
        for start, total in self._totals.items():
            if at > start:
                self._totals[start] = plus(total, amount)
        return at

    def take_back(self, amount: Amount, at: float) -> None:
        for bucket in reversed(self.buckets):
            if bucket.first <= at <= bucket.last:
                bucket.amount = max(minus(bucket.amount, amount), 0)
                break
        self._totals.clear()

    def frees(self, excess: Amount, start: float) -> float | None:
        """Seconds until that much has left the window that now begins at `start`."""
        for bucket in self.buckets:
            if bucket.last > start:
                excess = minus(excess, bucket.amount)
                if excess <= 0:
                    return bucket.last - start
        return None

    def trim(self, now: float, keep: float) -> None:
        """Forget what no window holds, and keep the rest short by joining old buckets."""
        live = [bucket for bucket in self.buckets if bucket.amount and bucket.last > now - keep]
        self.buckets = live if len(live) <= _MAX_BUCKETS else _coarser(live, now)
        self._totals.clear()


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
