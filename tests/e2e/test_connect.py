"""`emcp connect` between a desktop host and a real bus."""

import asyncio
import json
import os
import subprocess
import time
from contextlib import asynccontextmanager

import anyio
import mcp_types as types
import pytest
from starlette.responses import Response

from emcp_bus.demo.client import build_request
from tests.support import NOWHERE, RunningBus, free_port, sdk_backend, serve_asgi, wait_until
from tests.support.certificates import private_ca
from tests.support.commands import emcp
from tests.support.desktop import connect_command, desktop_host
from tests.support.idp import AUDIENCE, running_idp
from tests.support.sdk import ERAS
from tests.support.sdk_bus import EMBEDDED, profile, write_lab

TOOLS = {name: name for name in ("add", "chatty", "greet", "wait", "await_cancellation")}
TOOLS["region"] = "região"
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}}
HELLO["clientInfo"] = {"name": "host", "version": "1"}


@pytest.fixture(scope="module")
def idp():
    with running_idp() as running:
        yield running


@pytest.fixture(scope="module")
def bus(tmp_path_factory, idp):
    profiles = [profile("Lab"), profile("Bound", credential_policy={"sender_constrained": True})]
    clients = [
        {"client_id": "desk", "profile": "Lab", "issuer": "local"},
        {"client_id": "bound", "profile": "Bound", "issuer": "local"},
        {"client_id": "agent", "profile": "Lab", "issuer": "corp"},
    ]
    corp = {"name": "corp", "issuer": idp.url, "audience": AUDIENCE}
    settings = EMBEDDED | {"issuers": [*EMBEDDED["issuers"], corp]}
    with serve_asgi(sdk_backend.build().streamable_http_app()) as url:
        backends = [{"name": "lab", "url": f"{url}/mcp"}]
        folder = tmp_path_factory.mktemp("bus")
        with RunningBus(write_lab(folder, backends, TOOLS, profiles, clients, settings)) as running:
            wait_until(lambda: running.tools("desk"), "the definitions to be pinned")
            yield running


def secret_of(bus, client):
    return {"EMCP_CLIENT_SECRET": emcp("secret", client, folder=bus.folder).strip()}


def rpc(method, params=None, **fields):
    return {"jsonrpc": "2.0", "method": method, "params": params or {}, **fields}


def modern(method, params=None, **fields):
    return build_request(method, params)[1] | fields


class RawHost:
    def __init__(self, process):
        self.process = process

    async def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\r\n")
        await self.process.stdin.drain()

    async def receive(self):
        return json.loads(await asyncio.wait_for(self.process.stdout.readline(), 60))

    async def ask(self, message):
        """The next message that is not a notification."""
        await self.send(message)
        while "id" not in (reply := await self.receive()):
            pass
        return reply

    async def shake_hands(self):
        await self.ask(rpc("initialize", HELLO, id=0))
        await self.send(rpc("notifications/initialized"))


@asynccontextmanager
async def raw_host(url, client, *options, env=()):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**24}
    command = connect_command(url, client, *options)
    process = await asyncio.create_subprocess_exec(*command, env=os.environ | dict(env), **pipes)
    try:
        yield RawHost(process)
    finally:
        process.stdin.close()
        status = await process.wait()
    assert status == 0


@pytest.mark.parametrize("era", ERAS)
async def test_calls_progress_questions_and_cancellation_pass(bus, era):
    progress, started = [], anyio.Event()

    async def answer(_, params):
        return types.ElicitResult(action="accept", content={"name": params.message})

    async def note(done, total, message):
        progress.append((done, message))

    async def start(*_):
        started.set()

    env = secret_of(bus, "desk")
    async with desktop_host(bus.url, "desk", env=env, era=era, elicitation_callback=answer) as host:
        assert {tool.name for tool in (await host.list_tools()).tools} == {
            f"lab.{name}" for name in TOOLS
        }
        assert (await host.call_tool("lab.region", {"region": "São"})).content[0].text == "São"
        await host.call_tool("lab.chatty", progress_callback=note)
        assert progress == [(1, "half"), (2, None)]
        assert (await host.call_tool("lab.greet")).content[0].text == "Hello, Who?"
        assert "NOT_IN_ENTITLEMENT" in (await host.call_tool("lab.hidden")).content[0].text

        waiting = host.call_tool("lab.wait", {"label": era}, progress_callback=start)
        task = asyncio.create_task(waiting)
        await started.wait()
        task.cancel()
        ended = await host.call_tool("lab.await_cancellation", {"label": era})
        assert ended.content[0].text == "cancelled"


@pytest.mark.parametrize("with_secret", [True, False])
async def test_proofs_satisfy_a_sender_constrained_profile(bus, with_secret):
    env = secret_of(bus, "bound") if with_secret else {}
    add = modern("tools/call", {"name": "lab.add", "arguments": {"a": 2**53, "b": 1}})
    async with raw_host(bus.url, "bound", "--dpop", "-c", bus.folder, env=env) as host:
        for _ in range(2):
            assert (await host.ask(add))["result"]["structuredContent"] == {"result": 2**53 + 1}
    async with raw_host(bus.url, "bound", "-c", bus.folder, env=env) as host:
        assert "bound to a key" in (await host.ask(add))["error"]["message"]


async def test_a_mirrored_argument_works_before_any_list_and_bad_lines_do_no_harm(bus):
    region = modern("tools/call", {"name": "lab.region", "arguments": {"region": "north"}}, id="r")
    async with raw_host(bus.url, "desk", "-c", bus.folder) as host:
        assert (await host.ask(b"{not json"))["error"]["code"] == -32700
        assert (await host.ask(b"7"))["error"]["code"] == -32600
        too_big = await host.ask(modern("tools/list", {"cursor": "x" * 9_000_000}, id="big"))
        assert (too_big["id"], "result" in too_big) == ("big", False)
        await host.send(b"")
        assert (await host.ask(region))["result"]["content"][0]["text"] == "north"


@pytest.mark.parametrize("era", ERAS)
async def test_notices_keep_coming_while_tokens_expire(bus, idp, era):
    def lasting_tokens_seen():
        notes = emcp("audit", "export", "--type", "client_authenticated", folder=bus.folder)
        seen = (json.loads(line) for line in notes.splitlines())
        return sum(e["issuer"] == "corp" and e["payload"]["expires_at"] > soon for e in seen)

    idp.lifetime, tool, soon = 3, "lab.chatty", time.time() + 600
    before = lasting_tokens_seen()
    env = {"EMCP_CLIENT_SECRET": "any"}
    async with raw_host(bus.url, "agent", "--issuer", idp.url, env=env) as host:
        if era == "legacy":
            await host.shake_hands()
        else:
            wanted = {"notifications": {"toolsListChanged": True}}
            await host.send(modern("subscriptions/listen", wanted))
            assert "acknowledged" in (await host.receive())["method"]
        idp.lifetime = 1800
        # Once the bus has seen the new token, the stream is open again.
        await asyncio.to_thread(wait_until, lambda: lasting_tokens_seen() > before)
        emcp("revoke", "tool", tool, folder=bus.folder)
        try:
            assert (await host.receive())["method"] == "notifications/tools/list_changed"
        finally:
            emcp("restore", "tool", tool, folder=bus.folder)


async def test_a_host_outlives_a_restart_of_the_bus(bus):
    add = rpc("tools/call", {"name": "lab.add", "arguments": {"a": 1, "b": 2}}, id=1)
    async with raw_host(bus.url, "desk", "-c", bus.folder) as host:
        await host.shake_hands()
        assert "result" in await host.ask(add)
        bus.process.kill()
        assert "emcp connect" in (await host.ask(add))["error"]["message"]
        await asyncio.to_thread(bus.start)
        assert (await host.ask(add))["result"]["structuredContent"] == {"result": 3}


async def test_an_answer_that_only_a_lenient_reader_takes_is_passed_on(bus):
    answer = rb'{"jsonrpc": "2.0", "id": 1, "result": {"cut": "\ud83d", "a": 1, "a": 2}}'
    with serve_asgi(Response(answer, media_type="application/json"), lifespan="off") as url:
        async with raw_host(url, "desk", "-c", bus.folder) as host:
            assert await host.ask(modern("tools/call", {"name": "x"}, id=1)) == json.loads(answer)


async def test_a_lost_session_is_opened_again_over_tls(bus, tmp_path):
    """The SDK's server stands in for the bus, since it forgets its sessions when it restarts."""
    ca_file, pem = private_ca(tmp_path)
    port, conversations = free_port(), set()
    url, whoami = f"https://127.0.0.1:{port}/mcp", rpc("tools/call", {"name": "whoami"}, id=1)
    async with raw_host(url, "desk", "-c", bus.folder, "--ca-file", ca_file) as host:
        for is_first in (True, False):
            with serve_asgi(sdk_backend.build().streamable_http_app(), port, ssl_certfile=pem):
                if is_first:
                    await host.shake_hands()
                reply = await host.ask(whoami)
                conversations.add(reply["result"]["structuredContent"]["conversation"])
    assert len(conversations) == 2


def piped(url, client, *options, secret="wrong", cwd=None):
    env = os.environ | ({"EMCP_CLIENT_SECRET": secret} if secret else {})
    request = json.dumps(modern("tools/list"))
    command = connect_command(url, client, *options)
    return subprocess.run(command, input=request, env=env, cwd=cwd, capture_output=True, text=True)


def test_mistakes_are_explained(bus, tmp_path):
    assert "invalid_client" in piped(bus.url, "desk").stdout
    assert "cannot be reached" in piped(f"{NOWHERE}/mcp", "desk").stdout
    no_secret = piped(bus.url, "desk", secret=None, cwd=tmp_path)
    assert (no_secret.returncode, no_secret.stdout) == (1, "")
    assert "EMCP_CLIENT_SECRET" in no_secret.stderr
