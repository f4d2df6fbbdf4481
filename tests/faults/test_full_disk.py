"""Two replicas on one SQLite file that cannot grow."""

import time
from contextlib import ExitStack, contextmanager

import psutil

from emcp_bus.enforcement.outage import GRACE_SECONDS
from tests.support import wait_until

ON_SQLITE = True


@contextmanager
def full_disk(workers):
    """A limit on the size of files needs no root. It leaves room for the small ones: the log and
    the metrics. Writes beyond it fail with EFBIG, where a full disk gives ENOSPC."""
    with ExitStack() as stack:
        for worker in workers:
            before = worker.rlimit(psutil.RLIMIT_FSIZE)
            worker.rlimit(psutil.RLIMIT_FSIZE, (64 * 1024, before[1]))
            stack.callback(worker.rlimit, psutil.RLIMIT_FSIZE, before)
        yield


def test_a_full_disk_stops_side_effects_until_there_is_room_again(deployment, trial):
    workers = deployment.workers()
    with trial() as load, full_disk(workers):
        load.wait_for(pay="AUDIT_UNAVAILABLE", read="OK", count=10)
        assert deployment.pay_at_each_worker() == ["AUDIT_UNAVAILABLE"] * 3
        full_at = time.time()
        wait_until(lambda: deployment.metric("emcp_store_available") == [0, 0], "the alarm")
        load.wait_for(pay="AUDIT_UNAVAILABLE", count=10)
        assert not any(replica.is_ready() for replica in deployment.replicas)
        if trial.is_full:
            load.wait_for(read="AUDIT_UNAVAILABLE", count=50)
            assert set(load.verdicts("read", full_at + GRACE_SECONDS)) <= {"AUDIT_UNAVAILABLE"}
        assert set(load.verdicts("pay", full_at)) == {"AUDIT_UNAVAILABLE"}
    assert deployment.workers() == workers
    assert trial.count("store_recovered") >= len(workers)
    deployment.emcp("audit", "verify")
