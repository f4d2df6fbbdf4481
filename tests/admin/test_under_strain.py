"""The parts behind the admin port, in this process, where a test can hold them up."""

import asyncio
import threading
import tracemalloc

import httpx2
import pytest
from sqlalchemy import update

from emcp_bus.admin import plane as plane_module
from emcp_bus.admin.front import build_front
from emcp_bus.admin.plane import Plane
from emcp_bus.audit.browse import browse
from emcp_bus.audit.events import event
from emcp_bus.audit.search import Filter
from emcp_bus.console.formats import hides_characters, json_markup
from emcp_bus.console.rendering import _templates
from emcp_bus.control.actor import os_user
from emcp_bus.control.insight.export import export
from emcp_bus.control.insight.timeline import timeline
from emcp_bus.control.operators import Doorkeeper, Forbidden
from emcp_bus.enforcement.follower import SnapshotReader
from emcp_bus.store.keyring import Keyring
from emcp_bus.store.tables import audit_events
from emcp_bus.wire.json import decode, encode
from tests.support.operating import eventually
from tests.support.operators import OPERATORS
from tests.support.policies import capability, profile, snapshot_of

on_sqlite = pytest.mark.parametrize("store_address", ["sqlite"], indirect=True)


async def test_a_token_that_works_for_an_agent_is_never_an_operators(idp):
    bus = {
        "issuers": [{"name": "corp", "issuer": idp.url, "audience": "emcp-gateway"}],
        "operators": OPERATORS | {"issuer": "corp"},
    }
    profiles = [profile(groups={"emcp-admins": ["*"]})]
    snapshot = snapshot_of([capability()], profiles, [{"client_id": "*", "profile": "Main"}], bus)
    doorkeeper = Doorkeeper(Keyring("k" * 32))

    def token(*audiences):
        return idp.token(aud=audiences, azp="emcp-console", groups=["emcp-admins"])

    assert (await doorkeeper.admit(token("emcp-admin", "account"), snapshot)).role == "admin"
    with pytest.raises(Forbidden, match="also an agent's"):
        await doorkeeper.admit(token("emcp-admin", "emcp-gateway"), snapshot)


@on_sqlite
async def test_metrics_answer_while_every_page_waits_for_the_store(site):
    await asyncio.to_thread(site.apply, [capability()])
    snapshot, thawed, stuck = site.snapshot(), threading.Event(), []
    plane = Plane(site.store, snapshot.configuration.bus, on_loopback=True)
    plane.snapshot = lambda: (stuck.append(1), thawed.wait(30), snapshot)[-1]
    transport = httpx2.ASGITransport(build_front(plane))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
        pages = asyncio.gather(*(client.get("/api/me") for _ in range(50)))
        try:
            await eventually(lambda: len(stuck) >= 40)
            async with asyncio.timeout(10):
                assert "emcp_store_available" in (await client.get("/metrics")).text
        finally:
            thawed.set()
            await pages


@pytest.mark.parametrize("longest", [4000, None])
def test_showing_deep_arguments_takes_memory_in_proportion(longest):
    value = [0] * 100_000
    for _ in range(60):
        value = [value]
    tracemalloc.start()
    try:
        json_markup(value, longest)
        assert tracemalloc.get_traced_memory()[1] < 20 * len(encode(value))
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("padding", ["", "x" * 150_000], ids=["short", "long"])
def test_no_padding_silences_the_warning_of_hidden_characters(padding):
    assert hides_characters(json_markup([padding, "\\\u202e"]))
    assert not hides_characters(json_markup([padding, "\\u202e C:\\bin\n\t"]))


@on_sqlite
def test_a_timeline_stops_when_a_clients_reports_fill_it(site):
    calls = [f"call {number}" for number in range(12)]
    site.record(
        *(event("tool_call_denied", decision_id="journey", policy_decision_id=c) for c in calls),
        *(event("nba_decided", decision_id=c, payload={"x": "x" * 10**6}) for c in calls),
    )
    story = timeline(site.store, "journey", 60)
    assert not story.is_whole and len(encode(story.events)) < 9 * 10**6


@on_sqlite
async def test_requests_are_refused_while_the_store_hangs(site, monkeypatch):
    await asyncio.to_thread(site.apply, [capability()])
    snapshot, thawed = site.snapshot(), threading.Event()
    monkeypatch.setattr(SnapshotReader, "read", lambda _: thawed.wait(30) and snapshot)
    plane = Plane(site.store, snapshot.configuration.bus, on_loopback=True)
    transport = httpx2.ASGITransport(build_front(plane))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
        with monkeypatch.context() as hurried:
            hurried.setattr(plane_module, "PATIENCE", 0.1)
            answers = [await client.get(path) for path in ("/api/me", "/audit", "/sign-in")]
        thawed.set()
        assert [answer.status_code for answer in answers] == [503] * 3
        await asyncio.to_thread(plane.snapshot)
        assert (await client.get("/api/me")).status_code == 401


@pytest.mark.parametrize("text", ['{"region": <b>', "[]", '{"event_type":"x"}'])
def test_a_row_that_is_no_event_is_shown_as_such_among_the_others(site, text):
    payload = {"facts": {"region": "south"}}
    site.record(*(event("tool_call_denied", decision_id=name, payload=payload) for name in "abc"))
    site.execute(update(audit_events).filter_by(decision_id="b").values(body=text))
    found = browse(site.store, Filter(), 10).events
    newest, edited, oldest = (decode(each.body.encode()) for each in found)
    assert (newest["decision_id"], edited["payload"]["text"], oldest["decision_id"]) == (
        "c",
        text,
        "a",
    )
    assert "Unreadable event" in _templates.get_template("parts.html").module.events(found)
    assert len(browse(site.store, Filter(facts=[("region", "1")]), 10).events) == 0
    assert timeline(site.store, "b", 60).events == [edited]
    table = "".join(export(site.store, Filter(), "csv", os_user()))
    assert (table.count("tool_call_denied"), table.count("unreadable_event")) == (2, 1)


@on_sqlite
async def test_metrics_follow_the_admin_url_without_a_snapshot(site, monkeypatch):
    await asyncio.to_thread(site.apply, [capability()])
    plane = Plane(site.store, site.snapshot().configuration.bus, on_loopback=True)
    await asyncio.to_thread(site.apply, [capability()], bus={"admin_url": "https://ops.example"})
    monkeypatch.delattr(SnapshotReader, "read")
    transport = httpx2.ASGITransport(build_front(plane))
    async with httpx2.AsyncClient(transport=transport, base_url="http://ops.example") as client:
        assert (await client.get("/metrics")).status_code == 403
        plane.follow()
        assert (await client.get("/metrics")).headers["cache-control"] == "no-store"
        assert (await client.get("/metrics")).status_code == 200
        assert (await client.get("/metrics", headers={"Origin": "null"})).status_code == 403
        assert (await client.post("/metrics")).status_code == 405
