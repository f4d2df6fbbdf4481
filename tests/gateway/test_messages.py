"""The framing of each era: envelopes, headers against the body, sessions and batches."""

import random

import pytest

from emcp_bus.demo.client import build_request
from emcp_bus.wire.json import encode
from tests.gateway.rig import Answer, Legacy, Modern, verdict
from tests.support import wait_until

VERSION = "io.modelcontextprotocol/protocolVersion"


def message(method, params=None, **members):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}} | members


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","method":"ping"}', -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":NaN}}', -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":"\xff"}}', -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":"\\ud800"}}', -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":1e9999999999999999999}}', -32700),
        (b"7", -32600),
        (b"[]", -32600),
        (b'{"id":1,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":true,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', -32600),
    ],
)
def test_a_malformed_message_gets_a_400(modern, body, code):
    answer = modern.post(body)
    assert (answer.status, verdict(answer.last())) == (400, code)


@pytest.mark.parametrize(
    "headers",
    [
        {"Mcp-Name": "shop.write"},
        {"Mcp-Name": None},
        {"Mcp-Name": "=?base64?c2hvcC5yZWFk=?="},
        {"Mcp-Method": "tools/list"},
        {"MCP-Protocol-Version": "2025-11-25"},
        {"MCP-Protocol-Version": None},
    ],
)
def test_headers_must_repeat_the_body(bus, modern, headers):
    before = len(bus.puppet.received)
    answer = modern.call("shop.read", headers=headers)
    assert (answer.status, verdict(answer.last())) == (400, -32020)
    assert len(bus.puppet.received) == before


def test_a_mirrored_argument_is_checked_and_sent_on_for_either_era(bus, modern, legacy):
    arguments = {"region": "south"}
    assert verdict(modern.call("shop.routed", arguments).last()) == -32020
    assert (
        verdict(modern.call("shop.routed", arguments, {"Mcp-Param-Region": "x"}).last()) == -32020
    )

    for caller, claimed in ((modern, "south"), (legacy, "north")):
        caller.call("shop.routed", arguments, {"Mcp-Param-Region": claimed}).last()
        assert bus.puppet.received[-1]["headers"]["mcp-param-region"] == "south"


def test_a_mirrored_argument_does_not_give_a_hidden_tool_away(bus):
    answer = Modern(bus, "narrow").call("shop_routed", {"region": "south"})
    assert verdict(answer.last()) == "NOT_IN_ENTITLEMENT"


def test_an_unknown_revision_is_told_the_known_ones(modern):
    future = {"MCP-Protocol-Version": "2031-01-01"}
    for answer in (
        modern.request("tools/list", {"_meta": {VERSION: "2031-01-01"}}, future),
        modern.post(message("tools/list"), future),
    ):
        assert answer.status == 400
        assert "2026-07-28" in answer.last()["error"]["data"]["supported"]


def test_an_unknown_method_is_a_404_only_for_modern_callers(modern, legacy):
    answers = modern.request("tasks/get"), legacy.request("tasks/get")
    assert [(each.status, verdict(each.last())) for each in answers] == [
        (404, -32601),
        (200, -32601),
    ]


@pytest.mark.parametrize(
    ("asked", "given"),
    [("2025-03-26",) * 2, ("2025-06-18",) * 2, ("2024-11-05", "2025-11-25"), ("x", "2025-11-25")],
)
def test_the_handshake_agrees_on_a_revision(bus, asked, given):
    assert Legacy(bus, revision=asked).greeting["protocolVersion"] == given


def test_a_legacy_call_needs_no_session(modern):
    assert verdict(modern.post(message("tools/call", {"name": "shop.read"})).last()) == "OK"
    assert modern.post(None, verb="GET").status == 405


def test_a_session_works_on_every_worker_and_only_for_its_caller(bus, legacy):
    assert [verdict(legacy.call("shop.read", worker=n).last()) for n in (0, 1)] == ["OK", "OK"]
    renewed = {"Authorization": f"Bearer {bus.mint()}"}
    assert legacy.request("ping", headers=renewed).status == 200

    for stranger in (bus.mint("second"), bus.mint(subject="another")):
        assert legacy.request("ping", headers={"Authorization": f"Bearer {stranger}"}).status == 404
    for forged in ("x", legacy.headers["Mcp-Session-Id"] + "!", "\xe9"):
        assert legacy.request("ping", headers={"Mcp-Session-Id": forged}).status == 404


def test_an_ended_session_is_gone_from_every_worker(legacy):
    stream = legacy.listen(worker=1)
    assert legacy.post(None, verb="DELETE", worker=0).status == 200
    assert [legacy.request("ping", worker=n).status for n in (0, 1)] == [404, 404]
    assert stream.all() == []


def test_each_element_of_a_batch_is_authorised_alone(bus):
    batch = [
        message("tools/call", {"name": "shop.read"}),
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        message("tools/call", {"name": "shop.hidden"}, id=2),
        message("initialize", id=3),
        "nonsense",
    ]
    replies = Legacy(bus, revision="2025-03-26").post(batch).last()
    assert [(reply["id"], verdict(reply)) for reply in replies] == [
        (1, "OK"),
        (2, "NOT_IN_ENTITLEMENT"),
        (3, -32600),
        (None, -32600),
    ]


def test_a_batch_does_not_outlast_its_token(bus):
    calls = [{"name": "shop.read", "arguments": {"wait": "expiry"}}, {"name": "shop.write"}]
    with bus.clock.stopped() as short_lived:
        caller = Legacy(bus, revision="2025-03-26", claims=short_lived)
        batch = caller.send([message("tools/call", params) for params in calls])
        wait_until(lambda: bus.puppet.waiting == 1, "the first call to reach the backend")
    wait_until(lambda: caller.request("ping").status == 401, "the token to expire")
    bus.puppet.released.add("expiry")

    first, second = Answer(batch).last()
    assert (verdict(first), second["error"]["data"]["reason_code"]) == ("OK", "UNAUTHENTICATED")


def test_later_revisions_have_no_batches(modern, legacy):
    assert legacy.post([message("ping")]).status == 400
    assert modern.post([message("ping")], {"MCP-Protocol-Version": "2026-07-28"}).status == 400


def test_the_reply_is_of_a_type_that_the_caller_accepts(either):
    chatty = {"before": [{"progress": 1}]}
    meta = {"progressToken": "t"}
    as_json = either.call("shop.read", chatty, {"Accept": "application/json"}, _meta=meta)
    as_stream = either.call("shop.read", headers={"Accept": "text/event-stream"})
    assert (as_json.is_stream, as_stream.is_stream) == (False, True)
    assert verdict(as_json.last()) == verdict(as_stream.last()) == "OK"


def test_no_shape_of_params_breaks_the_bus(bus, modern, legacy):
    generator = random.Random(4)
    values = [
        None,
        True,
        7,
        10**40,
        "",
        "shop.read",
        "shop://pages/1",
        "\0",
        [],
        [[]],
        {},
        {"a": 1},
    ]
    keys = "name uri arguments _meta requestState inputResponses ref argument context level cursor"
    keys += " notifications resourceSubscriptions protocolVersion capabilities type progressToken"
    keys += " traceparent emcp/idempotency-key emcp/decision-id requestId elicitation"
    methods = "tools/call prompts/get resources/read completion/complete tools/list initialize"
    methods += " logging/setLevel resources/subscribe notifications/cancelled"

    def anything(depth):
        if depth and generator.random() < 0.5:
            return {key: anything(depth - 1) for key in generator.sample(keys.split(), 5)}
        return generator.choice(values)

    for _ in range(300):
        method = generator.choice(methods.split())
        params = {"name": "shop.read", "uri": "shop://pages/1"}
        params |= {key: anything(2) for key in generator.sample(keys.split(), 3)}
        headers, body = build_request(method, {"name": "shop.read"})
        meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        body["params"] = params | {"_meta": meta | body["params"]["_meta"]}
        for answer in (modern.post(encode(body), headers), legacy.request(method, params)):
            assert answer.status in (200, 400, 404), params
            assert answer.last().keys() & {"result", "error"}
