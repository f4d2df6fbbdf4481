"""Approvals, revocation, apply, rollback and drift, on a real bus with two workers."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
from standardwebhooks.webhooks import Webhook

from tests.support import RunningBus, wait_until
from tests.support.commands import emcp, run_commands_in_process
from tests.support.http_stub import http_stub
from tests.support.operating import rewrite
from tests.support.policies import profile
from tests.support.shop import open_shop, tool, unpinned
from tests.support.workers import SECRET

HELD = "REQUIRE_APPROVAL:APPROVAL_REQUIRED"
HOOK_SECRET = "whsec_" + "c2VjcmV0" * 4
CLIENTS = [{"client_id": name, "profile": "Main"} for name in ("agent", "other")]
UNLIMITED = profile(limits=[{"calls": 1_000_000, "per": "1m"}])


class Governed(RunningBus):
    def __init__(self, folder, address, shop, receiver, **options):
        super().__init__(folder, {"EMCP_SECRET_KEY": SECRET, "HOOK": HOOK_SECRET}, **options)
        self.address, self.shop, self.receiver = address, shop, receiver
        self.versions = {"shop.pay": "1.0.0", "shop.read": "1.0.0", "shop.drifting": "1.0.0"}
        self.write()
        run_commands_in_process(self)

    def write(self, *added):
        capabilities = [
            unpinned(name, "R3" if name == "shop.pay" else "R1", version=version)
            for name, version in (self.versions | dict.fromkeys(added, "1.0.0")).items()
        ]
        bus = {"approvals": {"webhook": {"url": self.receiver.url, "secret_env_var": "HOOK"}}}
        rewrite(
            self.folder, self.address, capabilities, [UNLIMITED], CLIENTS, bus, url=self.shop.url
        )

    def operate(self, *arguments, **expected):
        return emcp(*arguments, folder=self.folder, **expected)

    def pay(self, n, client="agent", **options):
        return self.call(client, "shop.pay", {"n": n}, **options)

    def payments(self, n):
        return self.shop.ran.count(("shop.pay", {"n": n}))

    def granted(self, n):
        held = self.pay(n)
        assert held.verdict == HELD
        self.operate("approvals", "grant", held.approval_id)
        return held.approval_id


@pytest.fixture(scope="module")
def shop():
    names = ("shop.pay", "shop.read", "shop.drifting", "shop.added")
    with open_shop(*map(tool, names)) as running:
        yield running


@pytest.fixture(scope="module")
def receiver():
    with http_stub(lambda _: {}) as stub:
        yield stub


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def running(request, tmp_path_factory, shop, receiver):
    on_postgres = request.param == "postgresql"
    address = request.getfixturevalue("postgres").create_database() if on_postgres else None
    shop.ran.clear()
    shop.offer(tool("shop.drifting"))
    with Governed(tmp_path_factory.mktemp("governed"), address, shop, receiver, workers=2) as bus:
        wait_until(lambda: bus.tools("agent"), "the definitions to be pinned")
        yield bus


@pytest.fixture
def bus(running, monkeypatch):
    monkeypatch.setenv("EMCP_SECRET_KEY", SECRET)
    return running


def race(count, call):
    gate = threading.Barrier(count)

    def run(_):
        gate.wait()
        return call().verdict

    with ThreadPoolExecutor(count) as pool:
        return Counter(pool.map(run, range(count)))


@contextmanager
def load(bus, phase=lambda: None):
    """Reads without pause; yields the phase in which each call began, with its verdict."""
    seen, stop = [], threading.Event()

    def verdict():
        try:
            return bus.call("agent", "shop.read").verdict
        except httpx2.TransportError as error:
            return repr(error)

    def read():
        while not stop.is_set():
            seen.append((phase(), verdict()))

    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(read) for _ in range(6)]
        try:
            more(seen)
            yield seen
        finally:
            stop.set()
    for reader in readers:
        reader.result()


def more(seen):
    enough = len(seen) + 24
    wait_until(lambda: len(seen) >= enough, "more calls")


def test_32_callers_race_for_one_grant_and_the_backend_runs_once(bus):
    bus.granted(1)
    assert race(32, lambda: bus.pay(1)) == {"OK": 1, HELD: 31}
    assert bus.payments(1) == 1


def test_a_request_is_announced_and_once_denied_stays_denied(bus):
    def announced():
        messages = (Webhook(HOOK_SECRET).verify(m.body, m.headers) for m in bus.receiver.received)
        return [message for message in messages if message["data"]["approval_id"] == request]

    request = bus.pay(6).approval_id
    wait_until(announced, "the webhook")
    bus.operate("approvals", "deny", request)
    assert race(8, lambda: bus.pay(6)) == {"APPROVAL_DENIED": 8}
    assert (len(announced()), bus.payments(6)) == (1, 0)


def test_another_argument_client_or_subject_does_not_spend_a_grant(bus):
    request = bus.granted(2)
    others = (
        bus.pay(3),
        bus.pay(2, "other"),
        bus.pay(2, token=bus.token("agent", "--subject", "eve")),
    )
    assert [reply.verdict for reply in others] == [HELD] * 3
    assert len({request, *(reply.approval_id for reply in others)}) == 4
    assert bus.payments(2) == bus.payments(3) == 0
    assert bus.pay(2).ok


def test_a_grant_is_spent_once_across_a_crash_and_the_lost_call_is_reported(bus):
    request, unspent = bus.granted(4), bus.granted(5)
    # The crash would lose the outcomes of earlier calls too, if they were still on their way.
    bus.wait_for_events("tool_call_completed", len(bus.events("tool_call_allowed")))
    bus.shop.may_finish.clear()
    with ThreadPoolExecutor(32) as pool:
        for _ in range(32):
            pool.submit(bus.pay, 4)
        wait_until(lambda: bus.payments(4), "the payment to reach the backend")
        bus.process.kill()
    bus.shop.may_finish.set()
    bus.start()
    assert race(32, lambda: bus.pay(4)) == {HELD: 32}
    assert race(32, lambda: bus.pay(5)) == {"OK": 1, HELD: 31}
    assert bus.payments(4) == bus.payments(5) == 1

    spent = {e["payload"].get("approval_id"): e for e in bus.events("tool_call_allowed")}
    (lost,) = bus.wait_for_events("tool_call_unknown")
    assert lost["policy_decision_id"] == spent[request]["policy_decision_id"]
    assert unspent in spent
    bus.operate("audit", "verify")


@pytest.mark.parametrize(
    ("target", "denial"),
    [(("client", "agent"), "CLIENT_REVOKED"), (("tool", "shop.read"), "NOT_IN_ENTITLEMENT")],
)
def test_under_load_no_call_that_starts_after_a_revocation_gets_through(bus, target, denial):
    phases = ["before"]
    with load(bus, lambda: phases[-1]) as seen:
        bus.operate("revoke", *target)
        phases.append("revoked")
        more(seen)
        wait_until(lambda: "shop.read" not in bus.tools("agent"), "the list to follow")
    bus.operate("restore", *target)
    assert {verdict for phase, verdict in seen if phase == "revoked"} == {denial}
    assert {verdict for _, verdict in seen} == {"OK", denial}
    assert race(8, lambda: bus.call("agent", "shop.read")) == {"OK": 8}


def test_apply_and_rollback_bind_every_worker_at_once_and_drop_no_call(bus):
    with load(bus) as seen:
        bus.versions["shop.read"] = "1.1.0"
        bus.write("shop.added")
        bus.operate("apply")
        assert race(8, lambda: bus.call("agent", "shop.added")) == {"OK": 8}
        (bus.folder / "profiles/all.yaml").write_text("name: [")
        bus.operate("apply", status=1)
        more(seen)
        bus.operate("rollback")
        assert race(8, lambda: bus.call("agent", "shop.added")) == {"NOT_IN_ENTITLEMENT": 8}
        more(seen)
    bus.write()
    assert {verdict for _, verdict in seen} == {"OK"}


def test_a_changed_schema_stops_calls_until_a_new_version_is_published(bus):
    def call():
        return bus.call("agent", "shop.drifting", {"n": 1})

    def listed():
        tools = bus.request("agent", "tools/list").result["tools"]
        return next(each for each in tools if each["name"] == "shop.drifting")["description"]

    assert call().ok
    bus.shop.offer(tool("shop.drifting", "New words.", n={"type": "integer"}, cc={}))
    bus.shop.announce_change()
    wait_until(lambda: not call().ok, "the change to be noticed")
    assert race(8, call) == {"DEFINITION_CHANGED": 8}
    assert listed() == "Does something."

    bus.versions["shop.drifting"] = "2.0.0"
    bus.write()
    bus.operate("apply")
    assert race(8, call) == {"OK": 8}
    wait_until(lambda: listed() == "New words.", "the list to follow")
    assert len(bus.events("definition_changed")) == 1


def test_watch_applies_each_good_save_and_keeps_serving_through_a_bad_one(tmp_path, shop, receiver):
    with Governed(tmp_path, None, shop, receiver, options=("--watch",)) as bus:
        bus.write("shop.added")
        wait_until(lambda: "shop.added" in bus.tools("agent"), "the save to be applied")
        (tmp_path / "profiles/all.yaml").write_text("name: [")
        wait_until(lambda: "last good revision" in bus.process.output, "the save to be refused")
        assert bus.call("agent", "shop.added").ok
