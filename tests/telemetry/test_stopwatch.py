import pytest

from emcp_bus.telemetry import metrics


def test_times_add_up_over_readings_each_under_its_upper_bound(monkeypatch):
    monkeypatch.setattr(metrics, "perf_counter", lambda: 0.0)
    watch = metrics.Stopwatch()
    for seconds in (100, 0.001, 0.0011):
        watch.since(-seconds)
    watch.read()
    watch.since(-0.0009)
    timing = watch.read()
    by_bound = zip((*metrics.BUCKETS, "more"), timing.counts, strict=True)
    assert {bound: count for bound, count in by_bound if count} == {0.001: 2, 0.0025: 1, "more": 1}
    assert timing.seconds == pytest.approx(100.003)
