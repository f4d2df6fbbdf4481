"""The same behaviour from the official SDK's server, in both eras and over both transports."""

import asyncio
import sys
from contextlib import aclosing

import pytest

from emcp_bus.config.capabilities import Manifest
from emcp_bus.fabric.backend import HELD_PREFIX, BackendError, BackendRpcError
from emcp_bus.registry.capability import Capability
from tests.support import sdk_backend, serve_asgi
from tests.support.fabrics import ANA, ANA_ELSEWHERE, BRUNO, CAN_ANSWER, Through, answering

pytestmark = pytest.mark.filterwarnings("ignore:The .* capability is deprecated")

STDIO = {"command": (sys.executable, sdk_backend.__file__)}
PROGRESS = {"_meta": {"progressToken": "mine"}}
ACCEPT = {"action": "accept", "content": {"name": "Ana"}}


@pytest.fixture(scope="module")
def url():
    with serve_asgi(sdk_backend.build().streamable_http_app()) as base:
        yield f"{base}/mcp"


@pytest.fixture(scope="module", params=["http-auto", "http-legacy", "stdio-auto", "stdio-legacy"])
async def server(request, url):
    transport, protocol = request.param.split("-")
    way = {"url": url} if transport == "http" else STDIO
    backend = Through(protocol=protocol, timeout="60s", **way)
    backend.is_modern = protocol == "auto"
    yield backend
    await backend.fabric.close()


async def test_a_server_of_both_eras_is_spoken_to_in_the_newer(server):
    revision = (await server.call("whoami"))["structuredContent"]["revision"]
    assert revision == ("2026-07-28" if server.is_modern else "2025-11-25")


async def test_every_kind_of_definition_is_listed(server):
    definitions = await server.definitions()
    assert definitions["tool"]["add"]["inputSchema"]["required"] == ["a", "b"]
    assert list(definitions["resource"]) == ["notes://today", "notes://day/{day}"]
    assert list(definitions["prompt"]) == ["review"]


async def test_tools_resources_and_prompts_answer(server):
    assert await server.text("add", {"a": 2**53, "b": 1}) == "9007199254740993"
    read = await server.request("resources/read", {"uri": "notes://day/monday"})
    assert read["contents"][0]["text"] == "Notes of monday"
    prompt = await server.request("prompts/get", {"name": "review", "arguments": {"topic": "it"}})
    assert prompt["messages"][0]["content"]["text"] == "Review it"


async def test_a_missing_resource_has_the_modern_code(server):
    with pytest.raises(BackendRpcError) as caught:
        await server.request("resources/read", {"uri": "notes://nowhere"})
    assert caught.value.error["code"] == -32602


async def test_mirrored_headers_pass_the_servers_check(server):
    route = {"service": "it", "tool": "região"}
    manifest = Manifest(
        name="it.region",
        version="1.0.0",
        owner="team",
        risk_tier="R1",
        side_effects=False,
        backend=route,
    )
    capability = Capability(manifest, (await server.definitions())["tool"]["região"])
    region = " São Paulo\r\nX: y"
    assert await server.text("região", {"region": region}, capability=capability) == region


async def test_progress_comes_under_the_callers_token_and_logs_by_level(server, heard):
    await server.call("chatty", params=PROGRESS, notify=heard.notify, log_level="warning")
    assert heard.all() == [
        ("progress", {"progressToken": "mine", "progress": 1, "total": 2, "message": "half"}),
        ("message", {"level": "error", "data": "trouble"}),
        ("progress", {"progressToken": "mine", "progress": 2, "total": 2}),
    ]


async def test_nothing_is_relayed_that_was_not_asked_for(server, heard):
    await server.call("chatty", notify=heard.notify)
    assert heard.all() == []


async def test_cancelling_the_task_cancels_the_call_at_the_server(server, heard):
    label = {"label": str(id(server))}
    call = asyncio.create_task(server.call("wait", label, PROGRESS, notify=heard.notify))
    await heard.get()
    call.cancel()
    assert await server.text("await_cancellation", label) == "cancelled"


async def test_elicitation_is_a_round_in_either_era(server, heard):
    first = await server.call("greet", params=PROGRESS, client_capabilities=CAN_ANSWER)
    (question,) = first["inputRequests"].values()
    assert first["resultType"] == "input_required"
    assert (question["method"], question["params"]["message"]) == ("elicitation/create", "Who?")
    assert first["requestState"].startswith(HELD_PREFIX) != server.is_modern

    params = answering(first, ACCEPT) | {"_meta": {"progressToken": 2}}
    options = {"client_capabilities": CAN_ANSWER, "notify": heard.notify}
    assert await server.text("greet", params=params, **options) == "Hello, Ana"
    assert heard.all() == [("progress", {"progressToken": 2, "progress": 1})]


@pytest.mark.parametrize("protocol", ["modern", "legacy"])
async def test_roots_are_asked_for_only_if_the_file_allows(through, url, protocol):
    allowed = through(url=url, protocol=protocol, allow_roots=True)
    first = await allowed.call("count_roots", client_capabilities=CAN_ANSWER)
    answer = answering(first, {"roots": [{"uri": "file:///a"}]})
    assert await allowed.text("count_roots", params=answer, client_capabilities=CAN_ANSWER) == "1"

    with pytest.raises((BackendError, BackendRpcError), match=r"roots|cannot answer"):
        await through(url=url, protocol=protocol).call(
            "count_roots", client_capabilities=CAN_ANSWER
        )


async def test_changes_reach_a_listener_that_asked_for_them(server):
    wanted = {"toolsListChanged": True, "resourceSubscriptions": ["notes://today"]}
    async with aclosing(server.listen(wanted)) as changes:
        assert (await anext(changes))[0] == "notifications/subscriptions/acknowledged"
        await server.call("touch", {"uri": "notes://other"})
        assert await anext(changes) == ("notifications/tools/list_changed", {})
        if server.is_modern:
            await server.call("touch", {"uri": "notes://today"})
            updated = ("notifications/resources/updated", {"uri": "notes://today"})
            assert await anext(changes) == updated


async def test_json_replies_are_read_too(through):
    app = sdk_backend.build().streamable_http_app(json_response=True, stateless_http=True)
    with serve_asgi(app) as base:
        for protocol in ("modern", "legacy"):
            backend = through(url=f"{base}/mcp", protocol=protocol)
            assert await backend.text("add", {"a": 1, "b": 2}) == "3"


@pytest.mark.parametrize(("stateless", "expected"), [(False, 3), (True, 1)])
async def test_a_session_is_one_callers_unless_stateless(through, url, stateless, expected):
    backend = through(url=url, protocol="legacy", stateless=stateless)
    callers = [ANA, BRUNO, ANA_ELSEWHERE] * 2
    replies = await asyncio.gather(*(backend.call("whoami", caller=each) for each in callers))
    conversations = [reply["structuredContent"]["conversation"] for reply in replies]
    assert len(set(conversations)) == expected
    assert conversations[:3] == conversations[3:]


async def test_a_demand_to_open_a_page_becomes_a_round(through, url):
    backend = through(url=url, protocol="legacy")
    able = {"client_capabilities": {"elicitation": {"url": {}}}}
    first = await backend.call("after_sign_in", {"label": "a"}, **able)
    (question,) = first["inputRequests"].values()
    page = {"mode": "url", "message": "Sign in", "url": "https://example.com/in"}
    assert question == {"method": "elicitation/create", "params": page}

    declined, accepted = (answering(first, {"action": each}) for each in ("decline", "accept"))
    with pytest.raises(BackendError, match="declined"):
        await backend.call("after_sign_in", {"label": "a"}, declined, **able)
    assert await backend.text("after_sign_in", {"label": "a"}, accepted, **able) == "signed in"

    with pytest.raises(BackendRpcError) as caught:
        await backend.call("after_sign_in", {"label": "b"}, client_capabilities=CAN_ANSWER)
    assert caught.value.error["code"] == -32021
