"""A profile's limits, in the form in which they are counted."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, cached_property
from typing import Literal

from emcp_bus.config.base import format_duration
from emcp_bus.config.limits import Limit
from emcp_bus.config.patterns import PatternIndex
from emcp_bus.config.profiles import Profile
from emcp_bus.limits.tally import Amount

Measure = Literal["calls", "sum", "result_bytes", "in_flight", "unapproved"]

_BUCKETS_PER_WINDOW = 60


@dataclass(frozen=True)
class Meter:
    measure: Measure
    ceiling: Amount | dict[str, Decimal]
    window: float
    fact: str | None = None
    tools: tuple[str, ...] | None = None
    by_subject: bool = False
    position: int | None = None
    """Its place in the profile's `limits`."""
    grain: float = 1.0
    keep: float = 60.0

    @cached_property
    def counter(self) -> str:
        """Leaves out ceiling, window and profile, so that a total outlives a change to them."""
        return repr((self.measure, self.fact, self.tools, self.by_subject))

    def ceiling_in(self, currency: str | None) -> Amount | None:
        return self.ceiling.get(currency or "") if isinstance(self.ceiling, dict) else self.ceiling

    def describe(self, ceiling: Amount) -> str:
        unit = {
            "calls": "calls",
            "sum": f"of {self.fact}",
            "result_bytes": "bytes of results",
            "in_flight": "calls in flight",
            "unapproved": "without approval",
        }[self.measure]
        return f"{ceiling} {unit}" + (f" per {format_duration(self.window)}" if self.window else "")


DEFAULT_RATE = Meter("calls", 6000, 60.0)


def timed(meter: Meter, windows: Iterable[float] = ()) -> Meter:
    """Meters that share a counter need it fine enough for each, and kept for the longest."""
    windows = [meter.window, *windows]
    return replace(meter, grain=min(windows) / _BUCKETS_PER_WINDOW or 1.0, keep=max(windows))


def meters_of(profile: Profile) -> tuple[Meter, ...]:
    """All that the profile counts: its limits, then its total without approval."""
    meters = [_meter(limit, position) for position, limit in enumerate(profile.limits)]
    if not any(meter.measure == "calls" and meter.tools is None for meter in meters):
        meters.append(DEFAULT_RATE)
    restrictions = profile.restrictions
    if restrictions.approval_threshold is not None and restrictions.approval_window != "per_call":
        meters.append(
            Meter(
                "unapproved",
                restrictions.approval_threshold,
                restrictions.approval_window,
                fact="amount",
            )
        )
    windows: dict[object, list[float]] = {}
    for meter in meters:
        windows.setdefault(meter.counter, []).append(meter.window)
    return tuple(timed(meter, windows[meter.counter]) for meter in meters)


class Meters(tuple[Meter, ...]):
    """Those that a call of one capability runs through. Made once, they hash by identity."""

    __hash__ = object.__hash__

    def __init__(self, _: Iterable[Meter]) -> None:
        self.rates = [meter for meter in self if meter.measure == "calls"]
        self.budgets = [meter for meter in self if meter.measure != "calls"]
        self.rates_subjects = any(meter.by_subject for meter in self.rates)
        self.counts_bytes = any(meter.measure == "result_bytes" for meter in self)
        self.needs_the_end = self.counts_bytes or any(m.measure == "in_flight" for m in self)
        """Whether a limit needs to know when a call ends, or with what."""


class _Selections(dict[str | None, Meters]):
    """A profile's meters, by capability."""

    def __init__(self, profile: Profile) -> None:
        self._meters = meters_of(profile)
        self._index = PatternIndex(meter.tools for meter in self._meters)
        self._shared = cache(lambda positions: Meters(self._meters[at] for at in positions))

    def __missing__(self, capability: str | None) -> Meters:
        meters = self._meters
        if capability is None:
            chosen = [at for at, meter in enumerate(meters) if meter.tools is None]
        else:
            chosen = list(self._index.positions(capability))
        rates = [at for at in chosen if meters[at].measure == "calls"]
        if len(rates) > 1:  # The default gives way to any rate that the profile sets.
            chosen = [at for at in chosen if at not in rates or meters[at].position is not None]
        return self.setdefault(capability, self._shared(tuple(chosen)))


WITHOUT_PROFILE = Meters([DEFAULT_RATE])
_by_profile: dict[int, _Selections] = {}


def meters_for(profile: Profile | None, capability: str | None) -> Meters:
    """Those that a call of the capability runs through; None stands for one outside the menu."""
    if profile is None:
        return WITHOUT_PROFILE
    # By identity, because hashing a whole profile would cost more than the rest of the check.
    known = _by_profile.get(id(profile))
    if known is None:
        known = _by_profile[id(profile)] = _Selections(profile)
        weakref.finalize(profile, _by_profile.pop, id(profile), None)
    return known[capability]


def _meter(limit: Limit, position: int) -> Meter:
    measure: Measure
    ceiling: Amount | dict[str, Decimal]
    if limit.max is not None:
        measure, ceiling = "sum", limit.max
    elif limit.result_bytes is not None:
        measure, ceiling = "result_bytes", int(limit.result_bytes)
    elif limit.in_flight is not None:
        measure, ceiling = "in_flight", limit.in_flight
    else:
        measure, ceiling = "calls", limit.calls or 0
    tools = None if limit.tools is None or "*" in limit.tools else tuple(sorted(limit.tools))
    return Meter(
        measure, ceiling, limit.per or 0.0, limit.sum, tools, limit.by == "subject", position
    )
