"""Parts of large call allowances that one worker has reserved, and so counts without the store.

In the store a reservation counts as calls that were made, until its worker puts the real calls in
its place. So no window holds more than its limit, even if that worker dies.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, takewhile
from secrets import token_hex

from msgspec import Struct
from sqlalchemy import Connection

from emcp_bus.limits.meters import Meter
from emcp_bus.limits.standing import Standing
from emcp_bus.limits.tally import Tally

SECONDS = 10.0
_LEASES_A_WINDOW = 6
_LEAST = 16
_SHARES = 100
"""A lease is at most this fraction of its limit."""


class Lease(Struct):
    name: str
    key: str
    owner: object
    """Whose lock guards the counter."""
    keep: float
    size: int
    until: float
    generation: int
    calls: Tally


class Leases:
    ENDED_AT_ONCE = 256

    def __init__(self) -> None:
        self._held: dict[str, Lease] = {}
        """By counter, the oldest first."""

    def expired(self, now: float) -> list[Lease]:
        """A short lease may wait behind a longer one, which only delays its release."""
        lapsed = takewhile(lambda lease: lease.until <= now, self._held.values())
        return list(islice(lapsed, self.ENDED_AT_ONCE))

    def load(
        self,
        db: Connection,
        wanted: Mapping[str, int],
        ending: Iterable[Lease],
        generation: int,
        now: float,
        *,
        outdated: bool = False,
    ) -> Standing:
        """`wanted` has the most calls that may be charged to each counter.

        The leases in `ending`, and those that fall short, are over even if the transaction fails.
        """
        ended = [self._held.pop(lease.key) for lease in ending]
        leased = {}
        for key, count in wanted.items():
            if (lease := self._held.get(key)) is None:
                continue
            is_live = now < lease.until and lease.generation == generation
            if is_live and lease.calls.total + count <= lease.size:
                leased[key] = lease.calls
            else:
                ended.append(self._held.pop(key))
        stored = (wanted.keys() - leased.keys()).union(lease.key for lease in ended)
        outdated = outdated or any(lease.generation != generation for lease in ended)
        standing = Standing.load(db, stored, now, leased, outdated=outdated)
        for lease in ended:
            standing.changing(lease.key, lease.keep).release(lease.name, lease.calls)
        return standing

    def hold(self, granted: Iterable[Lease]) -> None:
        """Only once their reservations are committed."""
        for lease in granted:
            self._held[lease.key] = lease


def reserve(
    standing: Standing, key: str, meters: Sequence[Meter], owner: object, generation: int
) -> Lease | None:
    """None unless the counter is in busy use, and far from each of its limits."""
    totals = [
        (int(standing.used(key, meter)), int(meter.ceiling_in(None) or 0)) for meter in meters
    ]
    size = min(min(used, ceiling // _SHARES, ceiling // 2 - used) for used, ceiling in totals)
    if size < _LEAST:
        return None
    keep = meters[0].keep
    until = standing.now + min(SECONDS, *(meter.window / _LEASES_A_WINDOW for meter in meters))
    lease = Lease(token_hex(8), key, owner, keep, size, until, generation, Tally())
    standing.changing(key, keep).reserve(lease.name, size, until)
    return lease
