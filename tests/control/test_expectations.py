from importlib.resources import files

import pytest

from tests.support import NOWHERE, write_files
from tests.support.commands import emcp
from tests.support.policies import capability, files_of, profile

TOOLS = [
    capability(facts={"amount": "n"}),
    capability("shop.hidden", entitlements=[]),
    capability("shop.read", "R1", facts={"class": {"lookup": "shop.read", "take": "class"}}),
    capability("shop.old", "R1", lifecycle={"status": "deprecated", "sunset": "2020-01-01"}),
]
PROFILE = profile(restrictions={"approval_threshold": 10, "max_transaction_value": 100})


@pytest.fixture
def run(tmp_path):
    def run(table, bus=None, status=0):
        write_files(tmp_path, files_of(TOOLS, [PROFILE], bus=bus) | {"tests/a.yaml": table})
        return emcp("test", folder=tmp_path, status=status)

    yield run
    assert not (tmp_path / ".state").exists()


@pytest.mark.parametrize(
    "case",
    [
        "tool: shop.act, args: {n: 10}, expect: ALLOW",
        "tool: shop.act, args: {n: 10.000000000000000001}, expect: REQUIRE_APPROVAL",
        "tool: shop.act, args: {n: 101}, expect: DENY, by: max_transaction_value",
        "tool: shop.act, args: {n: 1}, after: [{tool: shop.act, args: {n: 5}, times: 2}], "
        "expect: APPROVAL_THRESHOLD_EXCEEDED",
        "tool: shop.hidden, expect: DENY",
        "tool: shop.nothing, expect: NOT_IN_ENTITLEMENT",
        "tool: shop.read, facts: {class: a}, expect: ALLOW",
        "tool: shop.old, at: 2019-12-31T23:59:59, expect: ALLOW",
        "tool: shop.old, expect: DENY",
    ],
)
def test_a_true_expectation_passes_and_leaves_no_totals_to_the_next(run, case):
    assert run(f"- {{client: agent, {case}}}\n" * 2).splitlines()[-1] == "2 passed, 0 failed"


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("tool: shop.act, args: {n: 101}, expect: ALLOW", "deny max_transaction_value"),
        (
            "tool: shop.act, args: {n: -1}, expect: DENY, by: max_transaction_value",
            "fact amount did",
        ),
        ("tool: shop.hiden, expect: DENY", "unknown name"),
        ("tool: shop.read, expect: ALLOW", "looks up class"),
        ("tool: shop.act, after: [{tool: shop.hidden}], expect: DENY", "earlier call"),
        ("tool: shop.act, expect: ALOW", "Did you mean ALLOW?"),
        ("tool: shop.act, arg: {}, expect: ALLOW", "Did you mean args?"),
    ],
)
def test_a_false_or_empty_expectation_fails_and_says_why(run, case, words):
    output = run(f"# Cases\n- {{client: agent, {case}}}\n", status=1)
    assert words in output
    assert "tests/a.yaml:2" in output


def test_opa_is_not_asked_and_that_is_said(run):
    table = "{client: agent, tool: shop.act, args: {n: 1}, expect: ALLOW}"
    assert "(not checked: opa)" in run(table, {"opa": {"url": NOWHERE}})


def test_no_tests_is_no_success(run):
    assert "There are no tests" in run("# Later.\n", status=1)


def test_the_example_companys_table_passes():
    assert " passed, 0 failed" in emcp("test", folder=files("emcp_bus.demo") / "config")


def test_a_call_that_labels_and_the_threshold_both_hold_is_decided_by_the_labels(tmp_path):
    tools = [
        capability(facts={"amount": "n"}, egress=True),
        capability("shop.mail", "R1", untrusted_output=True, data_classification=["restricted"]),
    ]
    case = (
        "- {client: agent, tool: shop.act, args: {n: 11}, after: [{tool: shop.mail}],"
        " expect: EGRESS_AFTER_UNTRUSTED_READ, by: flow}"
    )
    write_files(tmp_path, files_of(tools, [PROFILE]) | {"tests/a.yaml": case})
    assert emcp("test", folder=tmp_path).splitlines()[-1] == "1 passed, 0 failed"
