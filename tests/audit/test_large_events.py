"""A client can report events of a megabyte each, and thousands of them."""

import json
import time
import tracemalloc

import pytest

from emcp_bus.audit import cursor
from emcp_bus.audit.batches import MOST_CHARACTERS
from emcp_bus.audit.browse import every_page
from emcp_bus.audit.chain import record
from emcp_bus.audit.events import event
from emcp_bus.audit.feed import feed_once
from emcp_bus.audit.pruning import prune_steps
from emcp_bus.audit.search import Filter, search
from emcp_bus.audit.verification import verify_log

COUNT, SIZE = 400, 200_000


def test_no_reader_holds_them_all_and_none_skips_one(site, tmp_path):
    store, feed, reports = site.store, tmp_path / "feed.jsonl", Filter(types=["agent_handoff"])
    site.record(*(event("agent_handoff", payload={"note": "x" * SIZE}) for _ in range(COUNT)))
    readers = {
        "export": lambda: sum(1 for _ in search(store, reports)),
        "console": lambda: sum(map(len, every_page(store, reports))),
        "verify": lambda: verify_log(store).events,
        "feed": lambda: feed_once(store, feed),
        "prune": lambda: sum(step.removed for step in prune_steps(store, time.time(), "test")),
    }
    peaks = {}
    for name, read in readers.items():
        tracemalloc.start()
        try:
            assert read() == COUNT, name
            peaks[name] = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert {name: peak for name, peak in peaks.items() if peak > COUNT * SIZE / 2} == {}
    with feed.open() as lines:
        assert len({line[:60] for line in lines}) == COUNT


@pytest.mark.parametrize("store_address", ["postgresql"], indirect=True)
@pytest.mark.parametrize(("size", "batch"), [(SIZE, cursor.BATCH), (1, 7)])
def test_those_that_commit_late_come_in_bounded_batches_too(site, monkeypatch, size, batch):
    def read_on(place):
        with site.store.read() as db:
            return cursor.read_on(db, place)

    monkeypatch.setattr(cursor, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(cursor, "BATCH", batch)
    large = [event("agent_handoff", payload={"note": "x" * size}) for _ in range(60)]
    with site.store.write() as slow:
        for part in (large[:30], large[30:]):
            record(slow, site.store.keyring, part)
            site.record(event("agent_handoff"))
        _, place = read_on(cursor.Cursor())
    (last,) = site.record(event("agent_handoff"))
    read = []
    while (found := read_on(place))[0]:
        bodies, place = found
        assert len(bodies) <= batch
        assert sum(map(len, bodies[:-1])) < MOST_CHARACTERS
        read += [json.loads(body)["event_id"] for body in bodies]
    assert read == [each.event_id for each in (*large, last)]
