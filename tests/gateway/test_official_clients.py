"""The official clients, through two workers, to an official server: each pairing of eras."""

import json
import os
import subprocess
from pathlib import Path

import anyio
import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from tests.conformance import offerings
from tests.conformance.backend import Backend
from tests.gateway.rig import Bus, Legacy, Modern, verdict
from tests.support import counterparts, serve_asgi, wait_until, write_files
from tests.support.sdk import ERAS, sdk_client

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|removed)")

WATCHED = "test://watched-resource"
ANSWER = {"action": "accept", "content": {"name": "Ana"}}
each_client = pytest.mark.parametrize("mode", ERAS)


@pytest.fixture(scope="module", params=["modern", "legacy"])
def bus(request, tmp_path_factory):
    backend = Backend()
    with serve_asgi(backend.app) as url:
        files = offerings.files(url, request.param)
        with Bus(write_files(tmp_path_factory.mktemp("sdk"), files), workers=2) as running:
            running.backend = backend
            wait_until(lambda: running.tools("agent"), "the definitions to be pinned")
            yield running
            assert "Traceback" not in running.process.output, running.process.output


async def elicit(context, params):
    return types.ElicitResult(**ANSWER)


async def sample(context, params):
    content = types.TextContent(text="Hello")
    return types.CreateMessageResult(role="assistant", content=content, model="scripted")


async def list_roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///work")])


@each_client
async def test_tools_resources_prompts_and_completions_arrive(bus, mode):
    async with sdk_client(bus.url, bus.mint(), mode) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        mixed = await client.call_tool("test_multiple_content_types")
        mirrored = await client.call_tool("with_mirrored_argument", {"region": "São Paulo"})
        read = await client.read_resource("test://template/7/data")
        prompt = await client.get_prompt("test_prompt_with_arguments", {"arg1": "a", "arg2": "b"})
        template = types.ResourceTemplateReference(uri="test://template/{id}/data")
        completed = await client.complete(template, {"name": "id", "value": "par"})
        with pytest.raises(MCPError, match="NOT_IN_ENTITLEMENT"):
            await client.read_resource("test://template/7/data/../../../elsewhere")

    assert listed.keys() == offerings.SCHEMAS.keys()
    assert [block.type for block in mixed.content] == ["text", "image", "resource"]
    assert json.loads(mirrored.content[0].text) == {"region": "São Paulo"}
    assert read.contents[0].text == "The content of test://template/7/data"
    assert "'arg2': 'b'" in prompt.messages[0].content.text
    assert completed.completion.values == ["paris", "park"]


@each_client
async def test_a_schema_with_references_is_listed_whole_and_enforced(bus, mode):
    name, valid = "json_schema_2020_12_tool", {"email": "a", "address": {"city": "Recife"}}
    async with sdk_client(bus.url, bus.mint(), mode) as client:
        (tool,) = (each for each in (await client.list_tools()).tools if each.name == name)
        accepted = await client.call_tool(name, valid)
        refused = await client.call_tool(name, valid | {"address": {"city": 7}})

    assert tool.input_schema == {"type": "object", **offerings.CONTACT}
    assert not accepted.is_error
    assert refused.content[0].text.startswith("Access denied: INVALID_ARGUMENTS\n")


@each_client
async def test_elicitation_sampling_and_roots_cross_the_bus(bus, mode):
    callbacks = {
        "elicitation_callback": elicit,
        "sampling_callback": sample,
        "list_roots_callback": list_roots,
    }
    async with sdk_client(bus.url, bus.mint(), mode, **callbacks) as client:
        together = await client.call_tool("test_input_required_result_multiple_inputs")
        in_turn = await client.call_tool("test_input_required_result_multi_round")
        prompt = await client.get_prompt(offerings.ASKING_PROMPT)

    assert all(word in together.content[0].text for word in ("Ana", "Hello", "file:///work"))
    assert "step2" in in_turn.content[0].text
    assert "Ana" in prompt.messages[0].content.text


def test_the_next_round_may_land_on_another_worker(bus):
    caller, tool = (
        Modern(bus, capabilities={"elicitation": {}}),
        "test_input_required_result_multi_round",
    )
    result = caller.call(tool, worker=0).last()["result"]
    for worker in (1, 1):
        answers = dict.fromkeys(result["inputRequests"], ANSWER)
        resumed = {"requestState": result["requestState"], "inputResponses": answers}
        result = caller.call(tool, worker=worker, **resumed).last()["result"]
    assert result["content"][0]["text"].startswith("state-ok")


@each_client
async def test_progress_and_logs_arrive_and_cancelling_reaches_the_backend(bus, mode):
    logs, started, cancelled_before = [], anyio.Event(), bus.backend.cancelled

    async def log(params):
        logs.append(params.data)

    async def progress(*_):
        started.set()

    async with sdk_client(
        bus.url, bus.mint(), mode, logging_callback=log, log_level="info"
    ) as client:
        await client.call_tool("test_tool_with_logging")
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: client.call_tool("wait_for_ever", progress_callback=progress))
            await started.wait()
            group.cancel_scope.cancel()
        await anyio.to_thread.run_sync(wait_until, lambda: bus.backend.cancelled > cancelled_before)

    assert len(logs) == 3


async def test_a_modern_client_hears_of_the_resource_that_it_listens_to(bus):
    async with (
        sdk_client(bus.url, bus.mint(), "2026-07-28") as client,
        client.listen(resource_subscriptions=[WATCHED]) as changes,
    ):
        await client.call_tool("touch_resource", {"uri": "test://static-text"})
        await client.call_tool("touch_resource", {"uri": WATCHED})
        assert (await anext(aiter(changes))).uri == WATCHED


def test_a_legacy_subscription_made_at_one_worker_feeds_the_stream_at_another(bus):
    caller, other = Legacy(bus), "test://static-text"
    stream = caller.listen(worker=0)

    def touch(uri):
        assert verdict(caller.call("touch_resource", {"uri": uri}).last()) == "OK"

    for uri in (WATCHED, other):
        caller.result("resources/subscribe", {"uri": uri}, worker=1)
    touch(WATCHED)
    assert stream.next()["params"] == {"uri": WATCHED}

    caller.result("resources/unsubscribe", {"uri": WATCHED}, worker=1)
    touch(WATCHED)
    touch(other)
    assert stream.next()["params"] == {"uri": other}
    stream.drop()


def test_the_typescript_client_works(bus):
    script = Path(__file__).with_name("npm_client.mjs")
    command = [counterparts.node(), script, counterparts.npm("@modelcontextprotocol/sdk"), bus.url]

    run = subprocess.run(
        command, env=os.environ | {"TOKEN": bus.mint()}, capture_output=True, text=True, timeout=120
    )

    assert run.returncode == 0, run.stderr
    seen = json.loads(run.stdout)
    assert set(seen.pop("tools")) == offerings.SCHEMAS.keys()
    assert "Ana" in seen.pop("elicited")
    assert seen == {
        "denied": "Access denied: NOT_IN_ENTITLEMENT",
        "progress": [0, 50, 100],
        "read": "The content of test://template/7/data",
        "updated": WATCHED,
        "errors": [],
    }
