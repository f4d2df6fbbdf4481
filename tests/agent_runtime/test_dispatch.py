"""What the dispatcher sends, and how it reads answers that a healthy gateway rarely gives."""

import asyncio
import json
import multiprocessing
from base64 import b64decode
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from starlette.responses import JSONResponse, Response

from emcp_bus.agent_runtime import (
    AgentCredential,
    AgentCredentialError,
    AgentDispatcher,
    GatewayError,
    OIDCAgentTokenProvider,
    UnknownAgentError,
    build_handoff_payload,
    execute_handoff,
)
from emcp_bus.errors import BusError
from tests.support import NOWHERE
from tests.support.http_stub import http_stub
from tests.support.journeys import CLIENTS, PAY, decision

TOOL = {
    "name": "pay_now",
    "inputSchema": {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}},
    "_meta": {"emcp/capability": {"name": PAY}},
}
DONE = {"result": {"content": []}}


@pytest.fixture(scope="module")
def server():
    with http_stub() as stub:
        yield stub


@pytest.fixture
def replies(server):
    """The next replies to calls and to events."""
    queue = []

    def answer(received):
        if received.path == "/token":
            client, secret = b64decode(received.headers["authorization"][6:]).decode().split(":")
            if secret != "right":
                return JSONResponse({"error": "invalid_client"}, 401)
            return {"access_token": f"{client}.{len(server.received)}", "expires_in": 600}
        if received.headers.get("mcp-method") == "tools/list":
            return {"result": {"tools": [TOOL]}}
        return queue.pop(0) if queue else Response(status_code=202)

    server.answer = answer
    server.received.clear()
    return queue


@pytest.fixture
def tokens(server, replies, monkeypatch):
    monkeypatch.setenv("AGENT_SECRET", "right")
    url = f"{server.url}/token"
    return OIDCAgentTokenProvider(
        {
            agent: AgentCredential(
                token_url=url, client_id=id, client_secret_env_var="AGENT_SECRET"
            )
            for agent, id in CLIENTS.items()
        }
    )


@pytest.fixture
def dispatcher(server, tokens):
    return AgentDispatcher(f"{server.url}/mcp", tokens)


def sent_calls(server):
    return [each for each in server.received if each.headers.get("mcp-method") == "tools/call"]


def refusal(outcome, reason_code, **more):
    meta = {"emcp/decision": {"outcome": outcome, "reason_code": reason_code, **more}}
    return {"result": {"isError": True, "content": [{"type": "text", "text": "No"}], "_meta": meta}}


async def test_the_call_has_the_wire_name_exact_numbers_and_the_id(dispatcher, server, replies):
    replies.append(Response('{"result": {"structuredContent": {"left": 0.30000000000000000001}}}'))
    arguments = {"amount": Decimal("90071992547409.93"), "region": "BR-SP"}
    result = await dispatcher.dispatch(decision(), arguments)
    assert result.structured_content == {"left": Decimal("0.30000000000000000001")}
    (call,) = sent_calls(server)
    assert b'"amount":90071992547409.93,' in call.body
    assert (call.headers["mcp-name"], call.headers["mcp-param-region"]) == ("pay_now", "BR-SP")
    meta = call.json["params"]["_meta"]
    assert meta["emcp/decision-id"] == meta["emcp/idempotency-key"] == "d-1"


def test_a_forked_process_can_dispatch_and_so_can_its_parent(dispatcher, server, replies):
    def dispatch():
        assert (
            asyncio.run(asyncio.wait_for(dispatcher.dispatch(decision()), 20)).status == "allowed"
        )

    replies += [DONE] * 3
    dispatch()
    child = multiprocessing.get_context("fork").Process(target=dispatch)
    child.start()
    child.join()
    dispatch()
    assert (child.exitcode, len(sent_calls(server))) == (0, 3)


def backend_error(**details):
    return {"result": {"isError": True, "_meta": {"emcp/backend-error": details}}}


def text_result(text, is_error):
    return {"result": {"isError": is_error, "content": [{"type": "text", "text": text}]}}


@pytest.mark.parametrize(
    ("reply", "status", "reason_code"),
    [
        (refusal("DENY", "NOT_IN_ENTITLEMENT"), "denied", "NOT_IN_ENTITLEMENT"),
        (refusal("DENY", "OUTCOME_UNKNOWN"), "failed", "OUTCOME_UNKNOWN"),
        (refusal("DENY", "IDEMPOTENCY_CONFLICT"), "failed", "IDEMPOTENCY_CONFLICT"),
        (text_result("Access denied: NOT_IN_ENTITLEMENT", True), "failed", "TOOL_ERROR"),
        (backend_error(may_have_run=True), "failed", "OUTCOME_UNKNOWN"),
        (backend_error(may_have_run=False), "failed", "BACKEND_UNREACHABLE"),
        (text_result("Access denied: NOT_IN_ENTITLEMENT", False), "allowed", None),
        ({"result": {"resultType": "input_required"}}, "failed", "INPUT_REQUIRED"),
        ({"error": {"code": -32603, "message": "Oops"}}, "failed", "OUTCOME_UNKNOWN"),
        (Response("<h1>Bad gateway</h1>", 502), "failed", "OUTCOME_UNKNOWN"),
        (Response(": ping\n\n", media_type="text/event-stream"), "failed", "OUTCOME_UNKNOWN"),
        (
            Response(f": ping\n\ndata: {json.dumps(DONE)}\n\n", media_type="text/event-stream"),
            "allowed",
            None,
        ),
    ],
)
async def test_the_status_comes_from_the_structured_decision_and_nothing_is_retried(
    dispatcher, server, replies, reply, status, reason_code
):
    replies.append(reply)
    result = await dispatcher.dispatch(decision(), {})
    assert (result.status, result.reason_code) == (status, reason_code)
    assert len(sent_calls(server)) == 1


async def test_a_held_call_is_denied_and_names_its_approval(dispatcher, replies):
    replies.append(refusal("REQUIRE_APPROVAL", "REQUIRE_APPROVAL:X:a-1", approval_id="a-1"))
    result = await dispatcher.dispatch(decision(), {})
    assert (result.status, result.approval_id, result.error_text) == ("denied", "a-1", "No")


async def test_an_expired_decision_is_not_dispatched(dispatcher, server):
    result = await dispatcher.dispatch(decision(expires_at=datetime.now(UTC)), {})
    assert (result.status, result.reason_code) == ("denied", "DECISION_EXPIRED")
    assert not server.received


async def test_a_gateway_that_is_down_is_a_failure_in_which_nothing_ran(tokens):
    dispatcher = AgentDispatcher(f"{NOWHERE}/mcp", tokens)
    result = await dispatcher.dispatch(decision(), {})
    assert (result.status, result.reason_code) == ("failed", "GATEWAY_UNREACHABLE")


async def test_each_agent_uses_its_own_token_and_keeps_it(dispatcher, server, replies):
    replies += [DONE] * 3
    for agent in ("sales_agent", "finance_agent", "sales_agent"):
        await dispatcher.dispatch(decision(agent=agent), {})
    sales, finance, again = (call.headers["authorization"] for call in sent_calls(server))
    assert sales == again and "sales-write-agent" in sales and "finance-payments-agent" in finance


async def test_a_refused_token_is_renewed_once(dispatcher, server, replies):
    replies += [Response(status_code=401), DONE, *[Response(status_code=401)] * 2]
    assert (await dispatcher.dispatch(decision(), {})).status == "allowed"
    assert len({call.headers["authorization"] for call in sent_calls(server)}) == 2
    with pytest.raises(AgentCredentialError, match="refuses the token of the agent finance_agent"):
        await dispatcher.dispatch(decision(), {})


async def test_an_agent_without_a_credential_borrows_none(dispatcher, server):
    with pytest.raises(UnknownAgentError):
        await dispatcher.dispatch(decision(agent="stranger"), {})
    assert not server.received


async def test_a_secret_that_the_issuer_rejects_is_an_error_that_hides_it(dispatcher, monkeypatch):
    monkeypatch.setenv("AGENT_SECRET", "hunter2")
    with pytest.raises(AgentCredentialError, match="invalid_client") as raised:
        await dispatcher.dispatch(decision(), {})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url", ["http://gateway.example.com/mcp", "gateway:8000", "https://a:b@example.com/mcp"]
)
def test_an_address_unfit_for_tokens_is_refused_before_any_request(tokens, url):
    with pytest.raises(BusError):
        AgentDispatcher(url, tokens)


async def test_a_handoff_carries_only_its_keys_and_only_to_its_target(dispatcher, server, replies):
    context = {"invoice_id": "INV-1", "card": "4111", "token": "the source's"}
    payload = build_handoff_payload(
        "sales_agent", "finance_agent", context, carry_keys=["invoice_id", "absent"]
    )
    with pytest.raises(ValueError, match="the handoff is to finance_agent"):
        await execute_handoff(dispatcher, payload, decision(agent="sales_agent"))
    replies.append(DONE)
    await execute_handoff(dispatcher, payload, decision())
    (call,) = sent_calls(server)
    assert call.json["params"]["arguments"] == {"invoice_id": "INV-1"}
    assert "finance-payments-agent" in call.headers["authorization"]


async def test_events_share_requests_of_at_most_500(dispatcher, server):
    reports = (dispatcher.gateway.report("sales_agent", [{"n": n}] * 6) for n in range(100))
    await asyncio.gather(*reports)
    sizes = [len(each.json) for each in server.received if each.path == "/events"]
    assert sum(sizes) == 600 and max(sizes) <= 500 and len(sizes) < 100


async def test_events_that_are_not_stored_are_an_error(dispatcher, replies):
    replies.append(Response(status_code=429, headers={"Retry-After": "3600"}))
    with pytest.raises(GatewayError, match="did not take the events: HTTP 429"):
        await dispatcher.gateway.report("sales_agent", [{}, {}])
    await dispatcher.gateway.report("sales_agent", [{}])
