from concurrent.futures import ThreadPoolExecutor

import pytest

from emcp_bus.config.problems import ConfigurationError
from emcp_bus.control.apply import apply_folder
from emcp_bus.registry.lifecycle import steps_of
from tests.support.http_stub import http_stub
from tests.support.operating import ALICE, BOB
from tests.support.policies import capability, profile
from tests.support.shop import open_shop, tool, unpinned


@pytest.fixture(scope="module")
def shop():
    remote = tool("shop.remote", x={"$ref": "other-file.json"})
    with open_shop(tool("shop.act"), tool("shop.other"), remote) as running:
        yield running


def steps(site):
    with site.store.read() as db:
        return [(each.version, each.status, each.actor) for each in steps_of(db, "shop.act")]


def staged(status, **fields):
    sunset = {"sunset": "2999-01-01"} if status == "deprecated" else {}
    return capability(lifecycle={"status": status} | sunset, **fields)


def test_nothing_becomes_active_without_a_recorded_review(site):
    site.apply([capability()])
    stages = ("nominate", "review", "register", "active")
    assert steps(site) == [("1.0.0", stage, "corp:alice") for stage in stages]
    (moved,) = site.events("lifecycle_changed")
    assert (moved["tool"], moved["payload"]["steps"]) == ("shop.act", list(stages))
    assert site.events("configuration_applied")[0]["payload"]["actor"] == "corp:alice"


def test_each_step_names_who_took_it_and_only_two_stages_are_served(site):
    served = []
    for status, actor in (
        ("review", ALICE),
        ("active", BOB),
        ("deprecated", BOB),
        ("retired", ALICE),
    ):
        site.apply([staged(status)], actor=actor)
        served.append("shop.act" in site.snapshot().catalogue)
    assert served == [False, True, True, False]
    assert [(status, actor[5:]) for _, status, actor in steps(site)] == [
        *(("nominate", "alice"), ("review", "alice"), ("register", "bob")),
        *(("active", "bob"), ("deprecated", "bob"), ("retired", "alice")),
    ]


def test_a_removed_capability_is_retired_and_returns_through_review(site):
    site.apply([capability()])
    site.apply([capability("shop.other")])
    site.apply([capability()])
    assert [status for _, status, _ in steps(site)[4:]] == [
        *("retired", "nominate", "review", "register", "active")
    ]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"tier": "R3"}, "its risk_tier from R2 to R3"),
        ({"tier": "R1"}, "its side_effects from true to false"),
        ({"schema": {"type": "object", "required": ["x"]}}, "its definition"),
        ({"backend": {"service": "shop", "tool": "erase"}}, "its backend from shop.act to erase"),
    ],
)
def test_a_change_of_meaning_needs_a_new_version(site, change, named):
    site.apply([capability()])
    before = site.events(), site.snapshot().generation
    with pytest.raises(ConfigurationError, match=named) as refusal:
        site.apply([capability(**change)])
    assert refusal.value.problems[0].source.startswith("capabilities/all.yaml:")
    assert (site.events(), site.snapshot().generation) == before

    site.apply([capability(version="2.0.0", **change)])
    assert site.snapshot().catalogue["shop.act"].manifest.version == "2.0.0"
    assert ("1.0.0", "retired", "corp:alice") in steps(site)


def test_retiring_a_version_does_not_free_its_number(site):
    site.apply([capability()])
    site.apply([staged("retired")])
    with pytest.raises(ConfigurationError, match="already published"):
        site.apply([capability(tier="R1")])


def test_what_is_still_in_review_may_change_and_so_may_an_owner(site):
    site.apply([staged("review")])
    site.apply([capability(tier="R1")])
    site.apply([capability(tier="R1", owner="others")])
    assert site.snapshot().catalogue["shop.act"].manifest.owner == "others"


def test_apply_pins_a_new_version_at_once(site, shop):
    applied = site.apply([unpinned()], url=shop.url)
    assert applied.waiting == []
    assert site.snapshot().catalogue["shop.act"].definition == tool("shop.act")
    assert len(site.events("definition_pinned")) == 1


def test_the_backend_must_have_the_tool_with_a_schema_that_can_be_enforced(site, shop):
    site.write(
        [unpinned("shop.acts"), capability("shop.gone"), unpinned("shop.remote")], url=shop.url
    )
    output = site.emcp("apply", status=1)
    assert "backend shop has no tool shop.acts\n    Did you mean shop.act?" in output
    assert "backend shop has no tool shop.gone" in output
    assert "gives shop.remote a schema that cannot be enforced" in output
    assert site.events() == []


def test_a_reviewed_schema_that_the_backend_does_not_have_yet_is_published_but_stopped(site, shop):
    site.write([capability(schema={"type": "object", "required": ["x"]})], url=shop.url)
    assert "not the reviewed one: shop.act" in site.emcp("apply")
    assert site.snapshot().catalogue["shop.act"].definition_changed


def test_an_unreachable_backend_delays_only_what_has_no_definition(site):
    site.write([unpinned(), capability("shop.other")])
    output = site.emcp("apply")
    assert "Backend shop could not be asked" in output
    assert output.count("Check its url, and that it is running.") == 1
    assert "Unlisted until the bus finds them on their backend: shop.act\n" in output
    assert list(site.snapshot().catalogue) == ["shop.other"]


def test_a_route_that_never_worked_can_be_corrected_in_the_same_version(site, shop):
    site.apply([unpinned(backend={"service": "shop", "tool": "typo"})])
    site.apply([unpinned()], url=shop.url)
    assert list(site.snapshot().catalogue) == ["shop.act"]


def test_a_bad_folder_changes_nothing(site):
    site.apply([capability()])
    site.write([capability()], [profile(allowed_tools=["nothing.*"])])
    assert "matches no capability" in site.emcp("apply", status=1)
    assert site.snapshot().configuration.profiles["Main"].allowed_tools == ("*",)


def test_applying_one_folder_many_times_at_once_makes_one_revision(site):
    with ThreadPoolExecutor(4) as pool:
        done = list(pool.map(lambda _: apply_folder(site.folder, site.store, ALICE), range(4)))
    assert sorted(each.changed for each in done) == [False, False, False, True]
    assert len(steps(site)) == 4


def test_a_backend_that_refuses_to_list_delays_only_its_own_tools(site):
    def answer(received):
        reply = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
        if received.json["method"] == "tools/list":
            reply = {"error": {"code": -32603, "message": "warming up"}}
        return {"jsonrpc": "2.0", "id": received.json["id"], **reply}

    with http_stub(answer) as backend:
        applied = site.apply([capability(), unpinned("shop.new")], url=backend.url)

    assert applied.waiting == ["shop.new"]
    assert "warming up" in applied.unreachable["shop"]
