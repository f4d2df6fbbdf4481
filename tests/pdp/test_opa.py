import asyncio
import shutil
import time

import pytest
from starlette.responses import Response
from typer.testing import CliRunner

from emcp_bus.cli import app
from emcp_bus.config.bus import Opa
from emcp_bus.control.opa_bundle import build_bundle
from emcp_bus.enforcement.evaluate import evaluate
from emcp_bus.fabric import http
from emcp_bus.pdp.opa import OpaClient
from tests.support import NOWHERE, write_files
from tests.support.http_stub import http_stub
from tests.support.opa import MODEL, running_opa
from tests.support.policies import (
    AGENT,
    call_of,
    capability,
    files_of,
    problems_of,
    profile,
    snapshot_of,
)
from tests.support.processes import frozen

ECHO = """package echo

decision := input.args.answer

exact := {"outcome": "ALLOW"} if {
	input.args.n == 9007199254740993
	input.facts.amount == 0.1
	[input.client.issuer, input.client.id, input.client.profile] == ["local", "agent", "Main"]
	input.tool.name == "shop.act"
	time.parse_rfc3339_ns(input.now) > 0
} else := {"outcome": "DENY"}

careless := {"outcome": "DENY"} if to_number(input.args.n) > 5
else := {"outcome": "ALLOW"}
"""
ALLOW = {"answer": {"outcome": "ALLOW"}}


@pytest.fixture(scope="module")
def opa(tmp_path_factory):
    policy = tmp_path_factory.mktemp("opa") / "echo.rego"
    policy.write_text(ECHO)
    with running_opa(policy) as running:
        yield running


async def ask(url, arguments, tool=None, **settings):
    bus = {"opa": {"url": url, "decision": "echo/decision", "timeout": "20s"} | settings}
    snapshot, client = snapshot_of([tool or capability()], bus=bus), OpaClient()
    try:
        return await evaluate(snapshot, AGENT, call_of(arguments), client)
    finally:
        await client.close()


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"outcome": "ALLOW"}, "ALLOWED"),
        ({"outcome": "DENY", "reason": "Not today."}, "TRANSACTION_POLICY_DENIED"),
        ({"outcome": "REQUIRE_APPROVAL"}, "REQUIRE_APPROVAL:OPA_REQUIRES_APPROVAL"),
    ],
)
async def test_opas_answer_is_followed(opa, answer, expected):
    decision = (await ask(opa[0], {"answer": answer})).decision
    assert (decision.reason_code, decision.detail) == (expected, answer.get("reason"))


async def test_opa_cannot_lift_a_hold_or_a_denial(opa):
    assert (await ask(opa[0], ALLOW, capability(tier="R3"))).decision.outcome == "REQUIRE_APPROVAL"
    assert (await ask(opa[0], ALLOW, capability(entitlements=[]))).decision.outcome == "DENY"
    denial = {"answer": {"outcome": "DENY"}}
    assert (await ask(opa[0], denial, capability(tier="R3"))).decision.outcome == "DENY"


async def test_opa_gets_the_documented_input_with_exact_numbers(opa):
    tool = capability(facts={"amount": "a"})
    for n, outcome in [(9007199254740993, "ALLOW"), (9007199254740992, "DENY")]:
        evaluation = await ask(opa[0], f'{{"n": {n}, "a": 0.1}}', tool, decision="echo/exact")
        assert evaluation.decision.outcome == outcome


@pytest.mark.parametrize(
    "answer",
    [
        True,
        None,
        "ALLOW",
        {},
        {"outcome": "allow"},
        {"outcome": "ALLOW", "deny": True},
        "x" * 10**5,
    ],
    ids=range(7),
)
async def test_a_malformed_answer_fails_closed(opa, answer):
    assert (await ask(opa[0], {"answer": answer})).decision.reason_code == "PDP_UNAVAILABLE"


async def test_an_undefined_answer_fails_closed(opa):
    evaluation = await ask(opa[0], {})
    assert evaluation.decision.reason_code == "PDP_UNAVAILABLE"
    assert evaluation.finding == "OPA has no value for echo/decision"


async def test_a_failing_built_in_does_not_pass_for_consent(opa):
    evaluation = await ask(opa[0], {"n": "many"}, decision="echo/careless")
    assert evaluation.decision.reason_code == "PDP_UNAVAILABLE"


async def test_an_opa_that_is_down_fails_closed():
    evaluation = await ask(NOWHERE, ALLOW)
    assert evaluation.decision.reason_code == "PDP_UNAVAILABLE"
    assert "cannot be reached" in evaluation.finding


async def test_one_client_follows_the_settings_of_each_revision(opa):
    client, document = OpaClient(), {"args": ALLOW, "facts": {}}
    with http_stub(lambda _: {"result": {"outcome": "REQUIRE_APPROVAL"}}) as behind_a_proxy:
        for url, decision, outcome in [
            (opa[0], "echo/decision", "ALLOW"),
            (opa[0], "echo/exact", "DENY"),
            (f"{behind_a_proxy.url}/opa/", "/a/b", "REQUIRE_APPROVAL"),
        ]:
            settings = Opa(url=url, decision=decision, timeout="20s")
            assert (await client.ask_opa(settings, document)).outcome == outcome
        await client.close()
    assert behind_a_proxy.received[0].path == "/opa/v1/data/a/b"


@pytest.mark.parametrize(
    "reply",
    [
        Response(b'{"result": {"outcome": "ALLOW"}}', 500),
        Response(b'{"result": {"outcome": "ALLOW", "reason": "\xff"}}'),
        Response(b'{"result": {"outcome": "ALLOW"}}' + b" " * 70_000),
    ],
    ids=["status", "encoding", "size"],
)
async def test_consent_in_a_faulty_reply_does_not_count(reply):
    with http_stub(lambda _: reply) as stub:
        assert (await ask(stub.url, {})).decision.reason_code == "PDP_UNAVAILABLE"


@pytest.mark.parametrize(
    ("settings", "is_refused"),
    [
        ({"url": "http://opa.example.com:8181"}, True),
        ({"url": "http://opa.example.com:8181", "allow_plain_http": True}, False),
        ({"url": "https://opa.example.com"}, False),
        ({"url": "http://127.0.0.1:8181"}, False),
    ],
)
def test_in_production_an_opa_off_loopback_needs_https(settings, is_refused):
    bus = {
        "environment": "production",
        "public_url": "https://mcp.example.com/mcp",
        "issuers": [{"name": "corp", "issuer": "https://id.example.com", "audience": "bus"}],
        "opa": settings,
    }
    found = [problem.message for problem in problems_of([capability()], bus=bus)]
    assert found == ["url needs HTTPS in production"] * is_refused


async def test_a_hanging_opa_fails_closed_and_recovers(opa):
    with frozen(opa[1].pid):
        evaluation = await ask(opa[0], ALLOW, timeout="100ms")
    assert evaluation.decision.reason_code == "PDP_UNAVAILABLE"
    assert "no answer in 0.1 s" in evaluation.finding
    assert (await ask(opa[0], ALLOW)).decision.outcome == "ALLOW"


async def test_the_time_to_load_the_client_is_not_held_against_opa(opa, monkeypatch):
    def load_slowly(*arguments):
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: time.monotonic() + 21)
        return client(*arguments)

    client = http.HttpClient
    monkeypatch.setattr(http, "HttpClient", load_slowly)
    assert (await ask(opa[0], ALLOW, timeout="20s")).decision.outcome == "ALLOW"


async def test_a_written_bundle_runs_and_its_revision_is_part_of_the_policy_version(tmp_path):
    write_files(tmp_path, files_of([capability()]))
    shutil.copytree(MODEL, tmp_path / "policies")
    decisions = []
    for limit in (5, 1):
        # As an editor on Windows would save it.
        rule = f'\ufeffpackage emcp\r\ndeny contains "Too many." if input.args.n > {limit}\r\n'
        (tmp_path / "policies" / "ours.rego").write_bytes(rule.encode())
        bundle = tmp_path / "bundle.tar.gz"
        assert CliRunner().invoke(app, ["opa-bundle", str(bundle), "-c", tmp_path]).exit_code == 0
        with running_opa("--bundle", bundle) as (url, _):
            decisions.append((await ask(url, {"n": 3}, decision="emcp/decision")).decision)
    assert [(each.outcome, each.detail) for each in decisions] == [
        ("ALLOW", None),
        ("DENY", "Too many."),
    ]
    assert decisions[0].policy_version != decisions[1].policy_version


def test_a_bundle_changes_only_with_its_content():
    def bundle(**fields):
        return build_bundle(snapshot_of([capability()], [profile(**fields)]).configuration)

    assert bundle() == bundle()
    assert bundle().revision != bundle(risk_ceiling="R1").revision
