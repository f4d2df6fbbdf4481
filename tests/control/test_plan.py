import json

import pytest

from emcp_bus.config.loader import load_files
from emcp_bus.control.preview.plan import plan_between
from tests.support import NOWHERE, write_files
from tests.support.commands import emcp
from tests.support.policies import capability, files_of, profile, resource

FACTS = {"amount": "a", "region": "r", "path": "p", "customer_classification": "c"}
TOOL, OTHER = capability(facts=FACTS), capability("shop.other", facts=FACTS)
RULE = {"name": "r", "require": "args.a < 5"}
CALLS = {"calls": 60, "per": "1m"}


def changes(old, new):
    def loaded(backend=None, **parts):
        files = files_of(**parts)
        return load_files(files | ({"backends/all.yaml": json.dumps(backend)} if backend else {}))

    return plan_between(loaded(**old), loaded(**new), "old").changes


def effects(old, new):
    return {change.effect for change in changes(old, new)} - {"changes"}


def with_profile(fields):
    return {"capabilities": [TOOL, OTHER], "profiles": [profile(**fields)]}


def with_tool(fields):
    return {"capabilities": [TOOL | fields]}


def restrictions(setting, tight, loose):
    return {"restrictions": {setting: tight}}, {"restrictions": {setting: loose}}


def filters(tight, loose):
    return {"result_filters": [tight]}, {"result_filters": [loose]}


@pytest.mark.parametrize(
    ("tight", "loose"),
    [
        ({"allowed_tools": ["shop.act"]}, {}),
        ({"risk_ceiling": "R1"}, {"risk_ceiling": "R2"}),
        ({"groups": {"a": ["*"]}}, {}),
        ({"groups": {"a": ["*"]}}, {"groups": {"a": ["*"], "b": ["shop.act"]}}),
        restrictions("max_transaction_value", 5, 6),
        restrictions("max_transaction_value", 5, None),
        restrictions("max_transaction_value", {"BRL": 5}, 5),
        restrictions("max_transaction_value", {"BRL": 5}, {"BRL": 5, "USD": 1}),
        restrictions("approval_threshold", 5, 6),
        restrictions("approval_window", "24h", "1h"),
        restrictions("approval_window", "1h", "per_call"),
        restrictions("allowed_regions", ["a"], ["a", "b"]),
        restrictions("allowed_regions", [], None),
        restrictions("allowed_paths", ["/a/b"], ["/a"]),
        restrictions("allowed_paths", ["/a"], ["/a", "/ab"]),
        restrictions("denied_customer_classifications", ["a", "b"], ["A"]),
        ({"rules": [RULE]}, {}),
        ({"rules": [RULE]}, {"rules": [RULE | {"otherwise": "require_approval"}]}),
        ({"rules": [RULE]}, {"rules": [RULE | {"tools": ["shop.act"]}]}),
        ({"limits": [CALLS]}, {}),
        ({}, {"limits": [CALLS | {"calls": 6001}]}),
        ({"limits": [CALLS]}, {"limits": [CALLS | {"per": "30s"}]}),
        ({"limits": [CALLS]}, {"limits": [CALLS | {"by": "subject"}]}),
        ({"limits": [CALLS]}, {"limits": [CALLS | {"tools": [t["name"]]} for t in (TOOL, OTHER)]}),
        ({"limits": [{"sum": "amount", "max": 5, "per": "1d"}]}, {}),
        ({"limits": [{"in_flight": 1}]}, {"limits": [{"in_flight": 2}]}),
        ({"result_filters": [{"detect": ["card"]}]}, {}),
        filters({"detect": ["card"]}, {"detect": ["card"], "binary": "pass"}),
        filters({"detect": ["phone"]}, {"detect": ["phone"], "phone_regions": ["BR"]}),
        filters({"drop": ["salary"]}, {"mask": ["salary"]}),
        ({}, {"flow_window": "1m"}),
        ({}, {"credential_policy": {"max_token_lifetime": "3h"}}),
        ({"credential_policy": {"sender_constrained": True}}, {}),
    ],
)
def test_a_looser_profile_widens_and_the_way_back_narrows(tight, loose):
    assert effects(with_profile(tight), with_profile(loose)) == {"widens"}
    assert effects(with_profile(loose), with_profile(tight)) == {"narrows"}


@pytest.mark.parametrize(
    ("tight", "loose"),
    [
        ({"entitlements": []}, {}),
        ({"lifecycle": {"status": "review"}}, {}),
        ({"lifecycle": {"status": "deprecated", "sunset": "2100-01-01"}}, {}),
        ({"approval": {"required": True}}, {}),
        ({"egress": True}, {}),
        ({}, {"idempotent": True}),
        ({"untrusted_output": True}, {}),
        ({"data_classification": ["confidential"]}, {}),
        ({"result_filters": [{"drop": ["salary"]}]}, {}),
        ({}, {"facts": FACTS | {"region": None}}),
    ],
)
def test_a_looser_manifest_widens_and_the_way_back_narrows(tight, loose):
    assert effects(with_tool(tight), with_tool(loose)) == {"widens"}
    assert effects(with_tool(loose), with_tool(tight)) == {"narrows"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            with_profile({"rules": [RULE]}),
            with_profile({"rules": [RULE | {"require": "args.a < 4"}]}),
        ),
        (with_tool({}), with_tool({"facts": FACTS | {"amount": "fee"}})),
        (
            with_tool({}),
            with_tool({"version": "2.0.0", "backend": {"service": "shop", "tool": "x"}}),
        ),
        (with_tool({}), with_tool({"version": "2.0.0", "definition": None})),
        (with_tool({}), with_tool({}) | {"url": f"{NOWHERE}/other"}),
        (with_tool({}) | {"bus": {"opa": {"url": NOWHERE}}}, with_tool({})),
    ],
)
def test_what_cannot_be_compared_counts_as_widening(old, new):
    assert "widens" in effects(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"owner": "others"}),
        ({}, {"allowed_tools": ["shop.act", "shop.other"]}),
        ({"rules": [RULE]}, {"rules": [RULE | {"name": "renamed"}]}),
        ({"rules": [RULE | {"otherwise": "observe"}]}, {}),
        restrictions("allowed_regions", ["a", "b"], ["b", "a"]),
        filters({"drop": ["tax_id"]}, {"drop": ["taxId"]}),
    ],
)
def test_rewording_neither_widens_nor_narrows(old, new):
    assert effects(with_profile(old), with_profile(new)) == set()


def test_a_removed_client_that_falls_to_the_star_client_gains_its_menu():
    parts = {
        "capabilities": [TOOL | {"entitlements": ["Staff"]}],
        "profiles": [profile(), profile("Staff", groups={"staff": ["*"]})],
    }
    star, agent = {"client_id": "*", "profile": "Staff"}, {"client_id": "agent", "profile": "Main"}
    assert effects(parts | {"clients": [star, agent]}, parts | {"clients": [star]}) == {"widens"}


def test_a_threshold_that_stands_in_for_the_approver_widens():
    def payments(tier, **restrictions):
        tool = capability(tier=tier, facts=FACTS, approval={"required": True})
        return {"capabilities": [tool], "profiles": [profile(restrictions=restrictions)]}

    new = payments("R3", approval_threshold=10_000)
    assert "widens" in effects(payments("R3"), new)
    assert "widens" in effects(payments("R2", approval_threshold=10_000), new)
    assert "widens" not in effects(payments("R4"), payments("R4", approval_threshold=10_000))


@pytest.mark.parametrize("uri", ["x://docs/hr/{+path}", "x://docs/salaries.txt"])
def test_deleting_the_manifest_that_hid_part_of_a_template_widens(uri):
    broad = [resource("shop.docs", "x://docs/{+path}")]
    hidden = {"capabilities": [*broad, resource("shop.hr", uri, entitlements=[])]}
    assert effects(hidden, {"capabilities": broad}) == {"widens"}
    assert effects({"capabilities": broad}, hidden) == {"narrows"}
    apart = {"capabilities": [*broad, resource("shop.hr", "x://hr/{+path}", entitlements=[])]}
    assert effects(apart, {"capabilities": broad}) == set()


def test_rerouting_a_lookup_widens_though_nobody_may_call_it():
    def asking(tool):
        route = {"service": "shop", "tool": tool}
        target = capability("shop.find", "R1", entitlements=[], backend=route)
        facts = {"region": {"lookup": "shop.find", "take": "region"}}
        return {"capabilities": [capability(facts=facts), target]}

    assert effects(asking("find"), asking("echo")) == {"widens"}


@pytest.mark.parametrize(
    ("require", "fields"),
    [("tool.owner == 'us'", {"owner": "us"}), ("facts.ok", {"facts": FACTS | {"ok": "ok"}})],
)
def test_a_manifest_that_changes_what_a_rule_reads_widens(require, fields):
    def both(require):
        ruled = {"profiles": [profile(rules=[RULE | {"require": require}])]}
        other = capability("shop.other", facts={"ok": "ok"})
        return [ruled | {"capabilities": [tool, other]} for tool in (TOOL, TOOL | fields)]

    assert "widens" in effects(*both(require))
    assert "widens" not in effects(*both(RULE["require"]))


SERVICE = {"url": NOWHERE, "credential_mode": "service_account"}


@pytest.mark.parametrize(
    ("shared", "key", "old", "new", "expected"),
    [
        (SERVICE, "service_account_token_env_var", "READER", "ADMIN", {"widens"}),
        ({"command": ["server"]}, "env", {"READ_ONLY": "1"}, {}, {"widens"}),
        ({"command": ["server"]}, "env_from", {"KEY": "READER"}, {"KEY": "ADMIN"}, {"widens"}),
        ({"command": ["server"]}, "env_from", ["A", "B"], ["A"], {"narrows"}),
        ({"command": ["server"]}, "cwd", "/srv/docs", "/", {"widens"}),
        ({"command": ["server"]}, "timeout", "1s", "2s", set()),
    ],
)
def test_a_backend_with_other_rights_widens(shared, key, old, new, expected):
    backends = [{"name": "shop", **shared, key: value} for value in (old, new)]
    assert effects(*(with_tool({}) | {"backend": each} for each in backends)) == expected


def test_a_new_backend_widens_before_anyone_may_call_it():
    other = capability("other.act", entitlements=[], backend={"service": "other"})
    assert effects({"capabilities": [TOOL]}, {"capabilities": [TOOL, other]}) == {"widens"}


@pytest.mark.parametrize(
    "bus",
    [
        {"audit": {"retention": "7d"}},
        {"definition_check_interval": "7d"},
        {"approvals": {"webhook": {"url": f"{NOWHERE}/hunter2", "secret_env_var": "KEY"}}},
    ],
)
def test_less_oversight_or_a_new_listener_widens(bus):
    found = changes(with_tool({}), with_tool({}) | {"bus": bus})
    assert found[0].effect == "widens"
    assert "hunter2" not in str(found)


def test_a_client_that_leaves_the_star_client_gains_totals_of_its_own():
    parts = with_profile({"groups": {"staff": ["*"]}})
    star, agent = ({"client_id": name, "profile": "Main"} for name in ("*", "agent"))
    assert effects(parts | {"clients": [star]}, parts | {"clients": [star, agent]}) == {"widens"}


@pytest.fixture
def plan(tmp_path):
    def run(old, new, *options, status=0):
        write_files(tmp_path / "old", files_of(**old))
        write_files(tmp_path / "new", files_of(**new))
        folders = ["-c", tmp_path / "new", "--against", tmp_path / "old"]
        return emcp("plan", *folders, *options, status=status)

    yield run
    assert not list(tmp_path.rglob(".state"))


def test_widening_comes_first_and_fails_a_pull_request_only_if_asked(plan):
    old, new = (with_profile({"allowed_tools": [name]}) for name in ("shop.act", "shop.other"))
    output = plan(old, new)
    assert output.index("gains shop.other (R2") < output.index("loses shop.act (R2")
    assert "for agent" in output
    plan(old, new, "--fail-on-widening", status=1)
    plan(with_profile({}), old, "--fail-on-widening", status=0)
    assert "no changes" in plan(old, old)


def test_a_plan_says_what_apply_would_refuse(plan):
    riskier = with_tool({"risk_tier": "R3", "approval": {"required": True}})
    assert "Give it a new version." in plan(with_tool({}), riskier, status=1)


def test_before_the_first_apply_everything_is_a_gain(tmp_path):
    output = emcp("plan", folder=write_files(tmp_path, files_of([TOOL])))
    assert "gains shop.act" in output
    assert "definitions of shop added  (definitions/shop.json)" in output
    assert not (tmp_path / ".state").exists()


def test_relative_paths_are_no_change_between_two_copies_of_a_folder(tmp_path):
    backend = {"backends/all.yaml": {"name": "shop", "command": ["./bin/server"]}}
    for name in ("old", "new"):
        write_files(tmp_path / name, files_of([TOOL]) | backend)
    assert "no changes" in emcp("plan", "--against", tmp_path / "old", folder=tmp_path / "new")


def test_a_changed_limit_is_shown_with_what_replaces_it(plan):
    old, new = (with_profile({"limits": [CALLS | {"calls": calls}]}) for calls in (60, 90))
    assert "60 calls per 1m no longer holds; now 90 calls per 1m" in plan(old, new)


def test_a_default_duration_is_shown_as_a_duration(plan):
    longer = with_profile({"credential_policy": {"max_token_lifetime": "3h"}})
    assert "max_token_lifetime: 2h -> 3h" in plan(with_profile({}), longer)
