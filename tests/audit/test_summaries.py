"""The index and the figures must say what reading every event would."""

import random
import time
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from sqlalchemy import func, select

from emcp_bus.audit import blocks, cursor
from emcp_bus.audit.browse import TextFilter, browse
from emcp_bus.audit.chain import record
from emcp_bus.audit.events import event
from emcp_bus.audit.figures import DAY, GRAINS, MINUTE, spender, total
from emcp_bus.audit.pruning import prune_steps
from emcp_bus.audit.search import Filter, search
from emcp_bus.audit.summaries import Summariser, read_summary
from emcp_bus.store.tables import audit_blocks
from tests.support import wait_until

CLIENTS = ("a", "b", "c" * 300, "nul\0", "100%", "two\nlines", "\nb")
TOOLS = ("sales.get", "sales.put", "sales_x.get", "pay.send")
TYPES = ("tool_call_allowed", "tool_call_denied", "tool_call_completed")
REASONS = ("ALLOWED", "RATE_LIMITED", "NOT_IN_ENTITLEMENT")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "SIZE", 8)
    monkeypatch.setattr(cursor, "_GRACE_SECONDS", 0)


def traffic(count, seed=1):
    chance, now = random.Random(seed), time.time()
    for number in range(count):
        facts = {"amount": Decimal("0.1"), "amount_currency": "BRL", "region": chance.choice("NS")}
        yield event(
            chance.choice(TYPES),
            timestamp=datetime.fromtimestamp(
                now - (count - number) * 5 - chance.random() * 90, UTC
            ),
            issuer="local",
            client_id=chance.choice(CLIENTS),
            subject=f"person{chance.randrange(40)}",
            tool=chance.choice(TOOLS),
            reason_code=chance.choice(REASONS),
            payload={"facts": facts, "status": "completed", "duration_ms": 1 + number % 100},
        )


def catch_up(summariser):
    while summariser.step():
        pass


def figures(site, grain=DAY):
    summary = read_summary(site.store, {grain: 0})
    assert summary.is_whole
    return total(summary.slots[grain].values())


def browsed(site, wanted, **options):
    page = browse(site.store, wanted, 9, **options)
    found = page.events
    while page.before:
        page = browse(site.store, wanted, 9, page.before, **options)
        found += page.events
    return found


@pytest.mark.timeout(900)  # Its thousands of queries each wait for a core, if those are crowded.
def test_a_search_finds_what_a_scan_does(site):
    site.record(*traffic(300))
    catch_up(Summariser(site.store))
    site.record(*traffic(21, seed=2))
    chance, now = random.Random(3), time.time()
    choices = {
        "client": CLIENTS,
        "subject": ("person1", "person22", "nobody"),
        "tool": (*TOOLS, "sales.*", "sales*", "*.get", "sales.g*", "Sales.*"),
        "types": (TYPES[:1], TYPES[1:]),
        "reason": REASONS,
        "since": (now - 400, now - 1000),
        "until": (now - 300, now - 900),
        "facts": ([("region", "N")],),
        "text": ("PERSON3", "100%", "s_x"),
    }
    matches = 0
    for number in range(60):
        names = chance.sample(sorted(choices), chance.randint(0, 3))
        wanted = TextFilter(**{name: chance.choice(choices[name]) for name in names})
        expected = sorted(search(site.store, wanted), key=lambda found: -found.id)
        assert browsed(site, wanted, patience=60 if number % 6 else 0) == expected, wanted
        matches += len(expected)
    assert matches > 1000


def test_a_pattern_finds_the_same_before_and_after_a_block_is_summarised(site):
    site.record(*(event("tool_call_denied", tool=t) for t in ["Sales.get"] * 8 + ["sales.get"] * 8))
    searches = [Filter(tool="sales.*"), Filter(tool="Sales.*")]
    before = [browsed(site, wanted) for wanted in searches]
    catch_up(Summariser(site.store))
    assert all(before) and [browsed(site, wanted) for wanted in searches] == before


def test_text_is_found_as_a_page_or_an_export_spells_it(site):
    site.record(event("nba_decided", payload={"note": 'a "b"\u202e\0', "seats": 7}), *traffic(3))
    for text in ('a "b"', r"a \"b\"\u202e", "\u202e\0", '"seats":7', '"seats": 7', r"\u202e"):
        assert len(browsed(site, TextFilter(text=text))) == 1, text


def test_a_clock_set_back_during_a_call_stops_no_summary(site):
    site.record(event("tool_call_completed", payload={"duration_ms": -3.5}), *traffic(20))
    catch_up(Summariser(site.store))
    assert figures(site).calls


def test_money_counts_as_spent_though_the_result_was_withheld(site):
    site.record(
        event("tool_call_completed", payload={"facts": {"amount": 7}, "status": "withheld"})
    )
    assert list(figures(site).spent.values()) == [{"": 7}]


def test_a_search_skips_blocks_without_its_names(site):
    site.record(*traffic(100), event("tool_call_denied", client_id="rare"), *traffic(100))
    catch_up(Summariser(site.store))
    with site.store.read() as db:
        assert list(blocks.candidates(db, Filter(client="rare"), 0, 99)) == [12]
        assert not blocks.candidates(db, Filter(client="rare", reason="RATE_LIMITED"), 0, 99)


def test_figures_are_exact_however_many_summarise(site):
    flood = event("requests_refused", reason_code="UNAUTHENTICATED", payload={"count": 500})
    events = site.record(*traffic(403), flood)
    first, second = Summariser(site.store), Summariser(site.store)
    assert not read_summary(site.store, {MINUTE: 0}).is_whole
    save = first._save
    first._save = lambda *found: (second.step(), save(*found))
    catch_up(first)
    counts = Counter(each.event_type for each in events)
    for grain in GRAINS:
        assert figures(site, grain).calls == {
            "allowed": counts["tool_call_allowed"],
            "denied": counts["tool_call_denied"] + 500,
        }
    done = [each for each in events if each.event_type == "tool_call_completed"]
    spent = Decimal("0.1") * sum(each.client_id == "a" for each in done)
    assert figures(site).spent[spender("local", "a")] == {"BRL": spent}
    durations = sorted(each.payload["duration_ms"] for each in done)
    assert figures(site).percentile(0.5) == pytest.approx(durations[len(done) // 2], rel=0.1)


def test_on_a_busy_bus_latency_is_sampled_and_money_is_not(site, monkeypatch):
    monkeypatch.setattr(blocks, "SIZE", 1024)
    endings = (("completed", 7), ("replayed", 1000), ("not_sent", 1000), ("unknown", 3))
    site.record(
        *(
            event("tool_call_completed", payload={"facts": {"amount": n}, "status": status} | took)
            for took in ({"duration_ms": 20}, {"duration_ms": 20}, {"duration_ms": 900}) * 200
            for status, n in endings
        )
    )
    catch_up(Summariser(site.store))
    assert list(figures(site).spent.values()) == [{"": 6000}]
    assert [figures(site).percentile(p) for p in (0.5, 0.99)] == pytest.approx([20, 900], rel=0.05)


def test_pruning_takes_the_index_with_it(site):
    site.record(*traffic(100))
    summariser = Summariser(site.store)
    catch_up(summariser)
    list(prune_steps(site.store, time.time(), "test"))
    kept = site.record(*(event("tool_call_denied", client_id="a") for _ in range(20)))

    def oldest_indexed():
        catch_up(summariser)
        with site.store.read() as db:
            return db.scalar(select(func.min(audit_blocks.c.number)))

    assert wait_until(oldest_indexed) == 12
    assert len(browsed(site, Filter(client="a"))) == len(kept)


@pytest.mark.parametrize("store_address", ["postgresql"], indirect=True)
@pytest.mark.parametrize("commits", [True, False])
def test_a_block_waits_for_a_transaction_that_ends_late(site, commits):
    summariser = Summariser(site.store)

    def summarised():
        catch_up(summariser)
        with site.store.read() as db:
            return blocks.first_unsummarised(db)

    site.record(event("tool_call_allowed"))
    with site.store.connect() as slow:
        slow.begin()
        record(slow, site.store.keyring, [event("tool_call_allowed", client_id="late")])
        site.record(*(event("tool_call_allowed") for _ in range(30)))
        assert summarised() == 0
        slow.commit() if commits else slow.rollback()
    wait_until(lambda: summarised() == 4)
    assert figures(site).calls == {"allowed": 31 + commits}
    assert len(browsed(site, Filter(client="late"))) == commits
