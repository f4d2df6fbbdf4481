"""The totals and labels that a decision looks at, and how they are stored."""

import math
from collections.abc import Iterable, Mapping
from typing import Self

import msgspec
from sqlalchemy import Connection

from emcp_bus.limits.flow import Exposure
from emcp_bus.limits.meters import Meter
from emcp_bus.limits.tally import Amount, Bucket, Tally
from emcp_bus.store.sql import insert_into, select_by
from emcp_bus.store.tables import standings

_select = select_by(standings.c.key, standings.c.value, standings.c.expires_at)
_replace = insert_into(standings, replace=True)
_encode = msgspec.msgpack.Encoder().encode
_decode_buckets = msgspec.msgpack.Decoder(list[Bucket]).decode
_decode_exposure = msgspec.msgpack.Decoder(Exposure).decode


class Charge(msgspec.Struct, frozen=True, gc=False):
    key: str
    meter: Meter
    amount: Amount
    at: float


class Standing:
    """Works in memory. A commit loads it and saves it; a replay starts empty and moves `now`."""

    def __init__(
        self,
        now: float,
        stored: Mapping[str, bytes] | None = None,
        leased: Mapping[str, Tally] | None = None,
    ) -> None:
        self.now = now
        self.stored = dict(stored or {})
        self.leased = leased or {}
        """Stand in for counters that are neither loaded nor saved."""
        self._tallies = dict(self.leased)
        self._exposures: dict[str, Exposure] = {}
        self._keep: dict[str, float] = {}
        self._outdated = False
        self._expiries: dict[str, float] = {}

    @classmethod
    def load(
        cls,
        db: Connection,
        keys: Iterable[str],
        now: float,
        leased: Mapping[str, Tally] | None = None,
        *,
        outdated: bool = False,
    ) -> Self:
        """With changes to come under `outdated` limits, no row is kept for less than it was."""
        rows = _select(db, keys)
        standing = cls(now, {row[0]: row[1] for row in rows}, leased)
        if outdated:
            standing._outdated, standing._expiries = True, {row[0]: row[2] for row in rows}
        return standing

    def save(self, db: Connection) -> None:
        rows = []
        for key, keep in self._keep.items():
            if key in self.leased:
                continue
            newest = self.now
            if (tally := self._tallies.get(key)) is None:
                self.stored[key] = _encode(self._exposures[key])
            else:
                tally.trim(self.now, keep)
                if buckets := tally.to_store():
                    newest = max(newest, buckets[-1].last)
                self.stored[key] = _encode(buckets)
            rows.append((key, self.stored[key], newest + keep))
        _replace(db, rows)

    def tally(self, key: str) -> Tally:
        tally = self._tallies.get(key)
        if tally is None:
            stored = self.stored.get(key)
            tally = self._tallies[key] = Tally(_decode_buckets(stored) if stored else None)
        return tally

    def changing(self, key: str, keep: float) -> Tally:
        """The tally, which will be saved."""
        self._keep[key] = self._no_shorter(key, keep) if self._outdated else keep
        return self.tally(key)

    def used(self, key: str, meter: Meter) -> Amount:
        return self.tally(key).total_since(self.now - meter.window)

    def charge(self, key: str, meter: Meter, amount: Amount, lasting: float = 0.0) -> Charge:
        """`lasting` books it in the future, so that it lapses by itself only after that time."""
        tally = self.changing(key, meter.keep)
        if tally.buckets and tally.buckets[0].last <= self.now - meter.keep:
            tally.trim(self.now, self._keep[key])
        return Charge(key, meter, amount, tally.add(amount, self.now + lasting, meter.grain))

    def pay(self, key: str, meter: Meter) -> int | None:
        """Count one request; or, if its rate is used up, give the seconds to wait."""
        if self.used(key, meter) >= (meter.ceiling_in(None) or 0):
            return math.ceil(self.tally(key).frees(1, self.now, meter.window) or 1)
        self.charge(key, meter, 1)
        return None

    def refund(self, charge: Charge) -> None:
        self.changing(charge.key, charge.meter.keep).take_back(charge.amount, charge.at)

    def exposure(self, key: str, *, keep: float | None = None) -> Exposure:
        """Give `keep` in order to change it."""
        if key not in self._exposures:
            stored = self.stored.get(key)
            self._exposures[key] = _decode_exposure(stored) if stored else Exposure()
        if keep is not None:
            self._keep[key] = self._no_shorter(key, keep) if self._outdated else keep
        return self._exposures[key]

    def _no_shorter(self, key: str, keep: float) -> float:
        """A row was to be kept from its newest charge or read until its expiry."""
        if key in self._keep:
            return max(keep, self._keep[key])
        if key in self.leased:
            return math.inf
        if key in self._exposures:
            times = [read.at for read in self._exposures[key].reads.values()]
        else:
            times = [bucket.last for bucket in self.tally(key).to_store()[-1:]]
        return max(keep, self._expiries[key] - max(times)) if times else keep
