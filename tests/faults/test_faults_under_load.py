"""Each fault on two replicas under load. `trial` checks the promises after each."""

import json
import signal
import time

from emcp_bus.enforcement.outage import GRACE_SECONDS
from tests.faults import floods
from tests.faults.load import NO_ANSWER
from tests.support import wait_until
from tests.support.idp import SigningKey
from tests.support.processes import frozen

MODES = ("down", "hanging")


def only(load, lane, since):
    """The verdicts of a lane's calls since then."""
    return set(load.verdicts(lane, since))


def test_a_killed_worker_and_a_killed_replica_leave_no_call_unaccounted_for(deployment, trial):
    first, second = deployment.replicas
    with trial() as load:
        victim = first.workers()[0]
        victim.kill()
        wait_until(lambda: len(set(first.workers()) - {victim}) == 2, "a new worker")
        load.wait_for(slow="OK", count=16)
        second.process.kill()
        killed_at = time.time()
        trial.linger()
        load.wait_for(pay="OK", count=10)
        assert only(load, "pay", killed_at + 0.5) == {"OK"}
        second.start()
    unanswered = {each.serial for each in load.answers if each.verdict in NO_ANSWER}
    cut_off = {each["serial"] for each in trial.ran if each["lane"] == "slow"} & unanswered
    unknown = {e["decision_id"] for e in trial.events if e["event_type"] == "tool_call_unknown"}
    assert cut_off and cut_off <= unknown
    assert deployment.metric("emcp_worker_starts_total") == [3, 1]


def test_postgresql_restarted(deployment, trial):
    postgres = deployment.postgres
    with trial() as load:
        for how in (signal.SIGINT, signal.SIGQUIT):  # In order, and as in a crash.
            postgres.process.stop(how)
            try:
                load.wait_for(pay="AUDIT_UNAVAILABLE", read="OK", revoked="CLIENT_REVOKED")
                assert deployment.pay_at_each_worker() == ["AUDIT_UNAVAILABLE"] * 3
                assert not any(replica.is_ready() for replica in deployment.replicas)
                trial.linger()
            finally:
                postgres.start()
            deployment.wait_until_well()
    assert trial.count("store_recovered") >= 3


def test_postgresql_frozen(deployment, trial):
    with trial() as load, frozen(deployment.postgres.process.pid):
        frozen_at = time.time()
        load.wait_for(pay="AUDIT_UNAVAILABLE", read="OK")
        wait_until(lambda: deployment.metric("emcp_store_available") == [0, 0], "the alarm")
        assert min(deployment.metric("emcp_audit_records_buffered")) > 0
        assert only(load, "pay", frozen_at) == {"AUDIT_UNAVAILABLE"}
        if trial.is_full:
            load.wait_for(read="AUDIT_UNAVAILABLE", count=50)
            assert only(load, "read", frozen_at + GRACE_SECONDS) == {"AUDIT_UNAVAILABLE"}


def test_the_identity_provider_down_and_hanging(deployment, trial):
    idp, replica = deployment.idp, deployment.replicas[1]

    def status_with(key):
        return replica.request(None, "tools/list", token=deployment.token("reader", key=key)).status

    with trial() as load:
        began_at, new_key = time.time(), SigningKey()
        for mode in MODES:
            with getattr(idp, mode)():
                fetches = idp.key_fetches
                assert {status_with(new_key) for _ in range(5)} == {401}
                assert idp.key_fetches <= fetches + 1
                trial.linger()
                load.wait_for(spend="OK", count=10)  # Each of its tokens is new.
        assert "HTTP 401" not in only(load, "spend", began_at)
        idp.keys.append(new_key)
        wait_until(lambda: status_with(new_key) == 200, "the new key to be fetched")


def test_opa_down_and_hanging(deployment, trial):
    with deployment.impatient_with("opa"), trial() as load:
        for mode in MODES:
            with getattr(deployment.opa, mode)():
                failed_at = time.time()
                load.wait_for(pay="PDP_UNAVAILABLE", read="PDP_UNAVAILABLE", count=2)
                trial.linger()
                assert only(load, "read", failed_at) == {"PDP_UNAVAILABLE"}
            load.wait_for(pay="OK")
    assert trial.count("pdp_unavailable")


def test_the_collector_down_and_hanging(deployment, trial):
    def dropped():
        return sum(deployment.metric("emcp_spans_dropped_total"))

    with trial() as load:
        began_at = time.time()
        for mode in MODES:
            with getattr(deployment.collector, mode)():
                before = dropped()
                wait_until(lambda before=before: dropped() > before, "spans to be dropped")
                trial.linger()
            taken = len(deployment.collector.entries())
            wait_until(lambda taken=taken: deployment.collector.entries()[taken + 3 :], "spans")
    assert only(load, "pay", began_at) | only(load, "read", began_at) == {"OK"}


def test_a_backend_down_and_hanging(deployment, trial):
    with deployment.impatient_with("side"), trial() as load:
        began_at = time.time()
        for mode, verdict in zip(MODES, ("DID_NOT_RUN", "MAY_HAVE_RUN"), strict=True):
            with getattr(deployment.side, mode)():
                load.wait_for(side=verdict, count=2)
                trial.linger()
                token = deployment.token("payer")
                assert "side.pay" in deployment.replicas[0].tools(None, token=token)
                wait_until(lambda: 0 in deployment.metric("emcp_backend_up", backend="side"))
            load.wait_for(side="OK")
    assert only(load, "pay", began_at) | only(load, "read", began_at) == {"OK"}


def test_slow_and_oversized_requests_under_a_memory_cap(deployment, trial):
    replica = deployment.replicas[1]
    (worker,) = replica.workers()
    with trial() as load, floods.memory_cap(worker, headroom=600 * floods.MIB):
        began_at = time.time()
        told = floods.flood(replica, deployment.token("uploader"))
    assert told["slow headers"] == {408}
    assert told["huge headers"] == {431}
    assert told["declared too large"] == told["endless chunks"] == {413}
    assert told["stalled uploads"] == {408, 503}
    assert told["many small values"] - {408} == {200, 503}
    assert only(load, "pay", began_at) | only(load, "read", began_at) == {"OK"}
    assert replica.workers() == [worker]
    assert "MemoryError" not in replica.process.output


def test_a_rolling_restart_that_rotates_the_key_drops_no_call(deployment, trial):
    """The steps of the operations page. Also how an upgrade goes."""
    old, new = deployment.replicas[0].env["EMCP_SECRET_KEY"], "a-new-key-" + "x" * 32
    with trial() as load:
        began_at = time.time()
        for current, previous in ((old, new), (new, old)):
            for replica in deployment.replicas:
                replica.process.stop()
                replica.env |= {"EMCP_SECRET_KEY": current, "EMCP_PREVIOUS_SECRET_KEYS": previous}
                replica.start()
                load.wait_for(keyed="OK")
    assert only(load, "slow", began_at) == {"OK"}
    assert only(load, "keyed", began_at) <= {"OK", "OUTCOME_UNKNOWN"}
    assert trial.count("tool_call_unknown") == 0


def test_after_it_all_the_audit_log_verifies_and_the_logs_are_json(deployment):
    deployment.emcp("audit", "verify")
    for replica in deployment.replicas:
        for line in replica.process.output.splitlines():
            assert line.startswith(("Serving ", "Console ")) or "exception" not in json.loads(line)
