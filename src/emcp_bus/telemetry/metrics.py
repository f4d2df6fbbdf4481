"""One worker's counts and timings.

They are plain lists and dictionaries, which cost a call far less than the Prometheus client's
locked, memory-mapped values. A worker publishes them as a file; see `readings`.
"""

from bisect import bisect_right
from collections import defaultdict
from itertools import pairwise
from time import perf_counter

from msgspec import Struct, field

BUCKETS = (
    *(0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0),
)


class Timing(Struct):
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    seconds: float = 0.0


class Stopwatch:
    """Sorts its times into buckets only when it is read, which a worker does twice a second."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._timing = Timing()

    def since(self, start: float) -> float:
        """Notes the time from `start`, by `perf_counter`. Gives the start of what comes next."""
        now = perf_counter()
        self._times.append(now - start)
        return now

    def read(self) -> Timing:
        times, self._times = sorted(self._times), []
        edges = [0, *(bisect_right(times, bound) for bound in BUCKETS), len(times)]
        for bucket, (first, end) in enumerate(pairwise(edges)):
            self._timing.counts[bucket] += end - first
        self._timing.seconds += sum(times)
        return self._timing


class Metrics:
    """Every label comes from the code or the configuration, never from a caller."""

    def __init__(self) -> None:
        self.decisions: dict[tuple[str, str], int] = defaultdict(int)
        """By outcome and reason."""
        self.endings: dict[tuple[str, str], int] = defaultdict(int)
        """By backend and status."""
        self.refusals: dict[str, int] = defaultdict(int)
        self.spans_dropped = {"queue_full": 0, "export_failed": 0}
        self.records_dropped = 0
        self.store_outages = 0
        self.failing_chores: dict[str, bool] = {}
        self.authentication = Stopwatch()
        self.decision = Stopwatch()
        self.credential = Stopwatch()
        self.commit = Stopwatch()
        self.backend: dict[str, Stopwatch] = defaultdict(Stopwatch)


metrics = Metrics()
