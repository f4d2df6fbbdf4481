import json
from decimal import Decimal

import pytest

from emcp_bus.control.preview.blast_radius import blast_radius
from tests.support import write_files
from tests.support.commands import emcp
from tests.support.policies import AGENT, capability, files_of, profile, resource, snapshot_of

PROFILE = """\
name: Main
owner: team
risk_ceiling: R2
allowed_tools: ["shop.*"]
groups: {staff: ["*"]}
restrictions:
  max_transaction_value: 100
  denied_customer_classifications: [vip]
rules:
  - name: needs-mfa
    require: claims.acr == "mfa"
"""
LOOKUP = {"lookup": "other.customer", "take": "class"}
STAFF = ("--claims", '{"groups": ["staff"], "acr": "mfa"}')


@pytest.fixture
def explain(tmp_path):
    facts = {"amount": "amount", "customer_classification": None}
    tools = [
        capability(facts=facts, expose_as="act"),
        capability("shop.risky", "R3", facts=facts),
        capability("shop.unpinned", facts=facts, definition=None),
        capability("shop.customer", "R1", facts={"customer_classification": LOOKUP}),
        capability("other.customer", "R1"),
        resource("shop.doc", "docs://a/{name}", facts={"customer_classification": None}),
    ]
    write_files(tmp_path, files_of(tools) | {"profiles/all.yaml": PROFILE})

    def run(*options, client="agent", exit_code=0):
        output = emcp("explain", "--client", client, *options, folder=tmp_path, status=exit_code)
        return json.loads(output) if "--json" in options else output

    yield run
    assert not (tmp_path / ".state").exists()


@pytest.mark.parametrize(
    ("tool", "amount", "options", "step", "line", "words"),
    [
        ("act", 101, STAFF, "max_transaction_value", 7, "at most 100"),
        ("shop.act", 1, ("--group", "staff"), "needs-mfa", 10, "claims.acr"),
        ("shop.act", 1, (), "entitlement", 5, "groups"),
        ("shop.risky", 1, STAFF, "entitlement", 3, "above the ceiling of R2"),
        ("other.customer", 1, STAFF, "entitlement", 4, "does not allow"),
    ],
)
def test_the_deciding_rule_is_named_with_its_file_and_line(
    explain, tool, amount, options, step, line, words
):
    call = ("--tool", tool, "--args", json.dumps({"amount": amount}), *options)
    decided_by = explain(*call, "--json")["decided_by"]
    assert (decided_by["name"], decided_by["source"]) == (step, f"profiles/all.yaml:{line}")
    assert words in decided_by["detail"]
    assert f"Decided by {step}  (profiles/all.yaml:{line})" in explain(*call)


def test_a_lookup_is_not_made_and_its_answer_can_be_supposed(explain):
    call = ("--tool", "shop.customer", *STAFF)
    assert "must also pass: fact customer_classification, denied_customer" in explain(*call)
    for given, outcome in (("vip", "DENY"), ("plain", "ALLOW")):
        answer = explain(*call, "--facts", json.dumps({"customer_classification": given}), "--json")
        assert (answer["outcome"], answer["not_checked"]) == (outcome, [])


def test_a_schema_that_is_yet_to_be_pinned_is_named_as_unchecked(explain):
    answer = explain("--tool", "shop.unpinned", "--args", '{"amount": 1}', *STAFF, "--json")
    assert (answer["outcome"], answer["not_checked"]) == ("ALLOW", ["arguments"])


def test_a_resource_is_explained_by_its_uri(explain):
    assert explain("--tool", "docs://a/x", *STAFF, "--json")["outcome"] == "ALLOW"
    assert explain("--tool", "docs://a/..%2Fx", *STAFF, "--json")["outcome"] == "DENY"


def test_unknown_names_are_decisions_and_bad_options_are_usage_errors(explain):
    assert "Did you mean shop.risky?" in explain("--tool", "shop.riski")
    assert "UNKNOWN_CLIENT" in explain("--tool", "act", client="nobody")
    assert "Did you mean agent?" in explain(client="agnt", exit_code=1)
    assert "\x1b" not in explain("--tool", "a\x1b[2J")
    for bad in ("{", "[]", '{"a": 1, "a": 2}'):
        assert "--args" in explain("--tool", "act", "--args", bad, exit_code=2)


def test_the_blast_radius_covers_every_group(explain):
    radius = explain("--json")
    assert radius["by_tier"] == {"R2": 2, "R1": 2}
    assert radius["by_data_class"] == {"internal": 4}
    assert explain("--group", "guests", "--json")["capabilities"] == []
    assert "864,000,000, through shop.act, shop.unpinned" in explain()


def summed(most, per="24h", **more):
    return {"sum": "amount", "max": most, "per": per} | more


def most_money(tools, limits=(), **restrictions):
    snapshot = snapshot_of(tools, [profile(restrictions=restrictions, limits=limits)])
    return {each.currency: each.most for each in blast_radius(snapshot, AGENT).money}


PAY, REFUND = (capability(f"shop.{n}", facts={"amount": "a"}) for n in ("pay", "refund"))


@pytest.mark.parametrize(
    ("limits", "restrictions", "most"),
    [
        ([], {}, None),
        ([], {"approval_threshold": 10.5}, Decimal("10.5")),
        ([], {"approval_threshold": 10, "approval_window": "1h"}, 240),
        ([], {"approval_threshold": 10, "approval_window": "7h"}, 40),
        ([], {"approval_threshold": 10, "approval_window": "7d"}, 10),
        (
            [{"calls": 3, "per": "1d"}],
            {"approval_threshold": 10, "approval_window": "per_call"},
            30,
        ),
        ([summed(7)], {"approval_threshold": 10}, 7),
        ([summed(7, by="subject")], {}, None),
        ([summed(7, tools=["shop.pay"])], {}, None),
        ([summed(7, tools=["shop.pay"]), summed(5, tools=["shop.refund"])], {}, 12),
        ([summed(7, tools=["shop.pay"]), summed(5, tools=["shop.refund"]), summed(9)], {}, 9),
    ],
)
def test_the_most_money_in_a_day_without_a_person(limits, restrictions, most):
    assert most_money([PAY, REFUND], limits, **restrictions) == {None: most}


def test_money_is_bounded_in_each_currency_and_held_tools_move_none():
    priced = capability(facts={"amount": {"value": "a", "currency": "c"}})
    assert most_money([priced], approval_threshold={"BRL": 5, "USD": 1}) == {"BRL": 5, "USD": 1}
    assert most_money([priced], approval_threshold=5) == {"*": 5}
    assert most_money([capability(tier="R4", facts={"amount": "a"})], approval_threshold=5) == {}
