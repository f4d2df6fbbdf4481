"""A client can report events of a megabyte each, and thousands of them."""

import time
import tracemalloc

from emcp_bus.audit.browse import every_page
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
