"""What goes to an HTTP backend, what comes back, and how each failure is told."""

import asyncio
import socket
import ssl
import tracemalloc
from decimal import Decimal

import pytest
import trustme
from aiohttp import web

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import RequestLimits
from emcp_bus.fabric import http_channel, sockets
from emcp_bus.fabric.backend import BackendError, BackendRpcError, Forwarding
from emcp_bus.fabric.http import HttpClient
from emcp_bus.wire.json import encode
from tests.support import free_port
from tests.support.fabrics import CAN_ANSWER, result, streamed

META = "io.modelcontextprotocol/"


async def fine(request, message):
    return result(message, content=[{"type": "text", "text": "fine"}])


def raw_result(body, content_type="application/json"):
    async def answer(request, message):
        reply = b'{"jsonrpc":"2.0","id":%d,"result":%b}' % (message["id"], body)
        if content_type == "text/event-stream":
            return await streamed(request, b"data: ", reply, b"\n\n")
        return web.Response(body=reply, content_type=content_type)

    return answer


async def failure(awaitable):
    with pytest.raises(BackendError) as caught:
        await awaitable
    return caught.value


both_formats = pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])


@both_formats
async def test_unknown_fields_and_exact_numbers_survive_both_ways(through, scripted, content_type):
    members = b'{"structuredContent":[9007199254740993,0.10,1E400],"_meta":{"x/y":1},"novel":{}}'
    server = await scripted(raw_result(members, content_type))
    arguments = {"n": 9007199254740993, "d": Decimal("0.1000000000000000000000000000001")}
    params = {"name": "t", "arguments": arguments, "novel": 1, "_meta": {"x/y": 2}}
    reply = await through(url=server.url).connection.request("tools/call", params, Forwarding())
    assert encode(reply) == members
    (sent,) = (each["params"] for each in server.messages("tools/call"))
    assert (sent["arguments"], sent["novel"], sent["_meta"]["x/y"]) == (arguments, 1, 2)
    assert params["_meta"] == {"x/y": 2}


async def test_only_capabilities_that_the_bus_carries_are_declared(through, scripted):
    server = await scripted(fine)
    declared = CAN_ANSWER | {"extensions": {META + "tasks": {}}}
    await through(url=server.url).call("t", client_capabilities=declared)
    meta = server.messages("tools/call")[0]["params"]["_meta"]
    assert meta[META + "clientCapabilities"] == {"elicitation": {}}


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (rb'{"resultType":"input\u005frequired","inputRequests":{"a":{"method":"%b"}}}' % m, cause)
        for m, cause in [(b"sampling/createMessage", "sampling"), (b"novel/ask", "not valid MCP")]
    ]
    + [
        (b'{"resultType":"task"}', "not valid MCP"),
        (b'{"a":NaN}', "not valid MCP"),
        (b"[]", "not valid MCP"),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "not valid MCP"),
    ],
    ids=["sampling", "unknown input", "task", "nan", "array", "deep"],
)
async def test_a_result_that_must_not_pass_is_a_failure(through, scripted, members, cause):
    server = await scripted(raw_result(members))
    error = await failure(through(url=server.url).call("t", client_capabilities=CAN_ANSWER))
    assert cause in error.message
    assert error.may_have_run


async def test_a_reply_to_another_request_is_not_passed_on(through, scripted):
    async def answer(request, message):
        return result({"id": message["id"] + 1}, secret="someone else's")

    assert (
        "not valid" in (await failure(through(url=(await scripted(answer)).url).call("t"))).message
    )


@pytest.mark.parametrize("status", [200, 400, 500])
async def test_a_protocol_error_arrives_whole(through, scripted, status):
    error = {"code": -32602, "message": "No", "data": {"n": 2**64}, "novel": True}

    async def answer(request, message):
        return web.json_response({"id": message["id"], "error": error}, status=status)

    with pytest.raises(BackendRpcError) as caught:
        await through(url=(await scripted(answer)).url).call("t")
    assert caught.value.error == error


@pytest.mark.parametrize(
    ("status", "may_have_run"),
    [(307, False), (303, True), (400, False), (401, False), (429, False), (500, True), (502, True)],
)
async def test_a_failing_status_is_neither_relayed_nor_retried(
    through, scripted, status, may_have_run
):
    async def answer(request, message):
        headers = {"Location": "/elsewhere", "WWW-Authenticate": 'Bearer realm="inner"'}
        return web.Response(status=status, headers=headers, text="inner details")

    server = await scripted(answer)
    error = await failure(through(url=server.url).call("t"))
    assert error.may_have_run is may_have_run
    assert "inner" not in error.message
    assert [request.path for request in server.requests("tools/call")] == ["/mcp"]


async def test_no_cookie_is_kept_and_no_proxy_is_used(through, scripted, monkeypatch):
    async def answer(request, message):
        response = await fine(request, message)
        response.set_cookie("who", "ana")
        return response

    server, proxy = await scripted(answer), await scripted(fine)
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    backend = through(url=server.url + "?tenant=a%20b")
    await backend.call("t")
    await backend.call("t")
    first, second = server.requests("tools/call")
    assert (second.raw_path, dict(second.cookies), proxy.seen) == ("/mcp?tenant=a%20b", {}, [])
    assert first.transport is second.transport


async def test_a_resources_uri_is_mirrored_but_not_remembered(through, scripted):
    server = await scripted(raw_result(b'{"contents":[]}'))
    http_channel._name_header.cache_clear()

    await through(url=server.url).request("resources/read", {"uri": "hr://people/ana"})

    assert server.requests("resources/read")[0].headers["Mcp-Name"] == "hr://people/ana"
    assert http_channel._name_header.cache_info().currsize == 0


async def test_a_line_break_in_a_header_is_never_sent(through, scripted):
    server = await scripted(fine)
    forwarding = Forwarding(headers={"Authorization": "a\r\nX-Admin: yes"})
    error = await failure(through(url=server.url).connection.request("x", {}, forwarding))
    assert (error.may_have_run, server.seen) == (False, [])


async def test_a_call_on_a_reused_connection_that_breaks_is_not_repeated(through, scripted):
    async def answer(request, message):
        if message["params"]["name"] == "pay":
            request.transport.abort()
        return await fine(request, message)

    server = await scripted(answer)
    backend = through(url=server.url)
    await backend.call("look")
    assert (await failure(backend.call("pay"))).may_have_run
    assert len(server.messages("tools/call")) == 2
    assert await backend.text("look") == "fine"


async def test_a_connection_that_the_backend_closed_while_idle_is_not_used(
    through, scripted, eventually
):
    server = await scripted(fine)
    backend = through(url=server.url)
    for _ in range(3):
        assert await backend.text("pay") == "fine"
        server.requests("tools/call")[-1].transport.close()
        await eventually(lambda: not server.runner.server.connections)


async def test_each_call_has_its_own_deadline(through, scripted, monkeypatch):
    arrived, first_has_failed, now = asyncio.Event(), asyncio.Event(), 0
    monkeypatch.setattr("emcp_bus.fabric.deadlines.monotonic", lambda: now)

    async def answer(request, message):
        nonlocal now
        now += 1  # So the second call starts halfway through the first, and arrives at its end.
        arrived.set()
        await first_has_failed.wait()
        return await fine(request, message)

    backend = through(url=(await scripted(answer)).url, timeout="2s", protocol="modern")
    first = asyncio.create_task(failure(backend.call("t")))
    first.add_done_callback(lambda _: first_has_failed.set())
    await arrived.wait()
    assert await backend.text("t") == "fine"
    assert ((await first).may_have_run, first.cancelling()) == (True, 0)


async def test_a_dead_backend_fails_alone_and_recovers(through, scripted):
    port = free_port()
    backend = through(url=f"http://127.0.0.1:{port}/mcp")
    health = backend.fabric.health()["it"]
    assert health.state == "unknown"
    error = await failure(backend.call("t"))
    assert (error.may_have_run, health.state) == (False, "down")
    assert str(port) not in error.message
    await scripted(fine, port=port)
    assert (await backend.text("t"), health.state) == ("fine", "up")


async def test_the_timeout_holds_although_progress_keeps_coming(through, scripted, heard):
    hung_up = asyncio.Event()

    async def answer(request, message):
        params = {"progressToken": message["params"]["_meta"]["progressToken"], "progress": 1}
        event = b"data: %b\n\n" % encode({"method": "notifications/progress", "params": params})
        response = await streamed(request)
        try:
            while True:
                await response.write(event)
                await asyncio.sleep(0.02)
        finally:
            hung_up.set()

    backend = through(url=(await scripted(answer)).url, timeout="1s", protocol="modern")
    params = {"_meta": {"progressToken": 1}}
    error = await failure(backend.call("t", params=params, notify=heard.notify))
    assert (error.message, error.may_have_run) == ("the backend did not answer within 1s", True)
    assert heard.all()
    await hung_up.wait()


async def test_a_backend_that_hangs_while_opening_has_run_nothing(through, scripted):
    async def hang(request, message):
        await asyncio.Event().wait()

    server = await scripted(hang, era="none")
    assert not (await failure(through(url=server.url, timeout="1s").call("t"))).may_have_run


async def test_progress_after_the_result_is_dropped_and_the_connection_reused(
    through, scripted, heard
):
    async def answer(request, message):
        def progress(token, number):
            params = {"progressToken": token, "progress": number}
            return {"method": "notifications/progress", "params": params}

        token = message["params"]["_meta"]["progressToken"]
        reply = {"id": message["id"], "result": {}}
        return await streamed(
            request, progress("mine", 0), progress(token, 1), reply, progress(token, 2)
        )

    server = await scripted(answer)
    backend = through(url=server.url)
    for _ in range(10):
        await backend.call("t", params={"_meta": {"progressToken": "mine"}}, notify=heard.notify)
    assert heard.all() == [("progress", {"progressToken": "mine", "progress": 1})] * 10
    assert len({request.transport for request in server.requests("tools/call")}) <= 2


async def test_a_stream_that_ends_without_a_result_may_have_run(through, scripted):
    server = await scripted(lambda request, _: streamed(request, b"id: 1\ndata:\n\n"))
    assert (await failure(through(url=server.url).call("t"))).may_have_run


@both_formats
async def test_a_result_past_the_limit_fails_that_call(through, scripted, content_type):
    server = await scripted(raw_result(b'{"a":"%b"}' % (b"x" * 2_000_000), content_type))
    error = await failure(through(url=server.url, limits={"result_size": 1_000_000}).call("t"))
    assert "1,000,000 bytes" in error.message


@both_formats
async def test_a_large_result_is_held_in_memory_about_once(through, scripted, content_type):
    piece, count = b"x" * 100_000, 200

    async def answer(request, message):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        prefix = b"data: " if content_type == "text/event-stream" else b""
        start = b'%b{"id":%d,"result":{"a":"' % (prefix, message["id"])
        for chunk in (start, *[piece] * count, b'"}}\n\n'):
            await response.write(chunk)
        return response

    connection = through(url=(await scripted(answer)).url).connection
    tracemalloc.start()
    try:
        reply = await connection.request("tools/call", {"name": "t"}, Forwarding())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(reply["a"]) == len(piece) * count + 2
    assert peak < 1.5 * len(piece) * count


async def test_hundreds_of_slow_calls_are_in_flight_at_once(through, scripted):
    everyone = asyncio.Barrier(400)

    async def answer(request, message):
        await everyone.wait()
        return result(message, n=message["params"]["arguments"]["n"])

    backend = through(url=(await scripted(answer)).url)
    replies = await asyncio.gather(*(backend.call("t", {"n": n}) for n in range(400)))
    assert [reply["n"] for reply in replies] == list(range(400))


async def test_a_replaced_backend_finishes_its_calls(through, scripted, eventually):
    arrived, finish = asyncio.Event(), asyncio.Event()

    async def slow(request, message):
        arrived.set()
        await finish.wait()
        return result(message, by="old")

    old, new = await scripted(slow), await scripted(fine)
    backend = through(url=old.url)
    first, call = backend.connection, asyncio.create_task(backend.call("t"))
    await arrived.wait()
    backend.configure(url=old.url)
    assert backend.connection is first
    backend.configure(url=new.url)
    assert await backend.text("t") == "fine"
    finish.set()
    assert await call == {"by": "old"}
    await eventually(lambda: not old.runner.server.connections)


async def test_a_private_authority_and_a_renewed_client_certificate(
    through, scripted, tmp_path, monkeypatch
):
    monkeypatch.setattr(sockets, "_KEEP_IDLE", 0)
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    ca_file, cert_file = str(tmp_path / "ca.pem"), str(tmp_path / "bus.pem")
    authority.cert_pem.write_to_path(ca_file)

    async def answer(request, message):
        return result(message, peer=request.get_extra_info("peercert")["subjectAltName"][0][1])

    url = (await scripted(answer, ssl_context=context)).url
    backend = through(url=url, ca_file=ca_file, client_cert_file=cert_file)
    assert "TLS files" in (await failure(backend.call("t"))).message
    for name in ("first.example", "renewed.example"):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(cert_file)
        assert await backend.call("t") == {"peer": name}
    assert "not trusted" in (await failure(through(url=url).call("t"))).message
    assert not (await failure(through(url=url, ca_file=ca_file).call("t"))).may_have_run


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "either `url` or `command`"),
        ({"command": ["server"], "env": {"KEY": "${KEY}"}}, "use `env_from`"),
        ({"url": "finance.internal/mcp"}, "must start with"),
        ({"url": "https://ana:pw@finance.internal"}, "no user or password"),
        ({"url": "http://finance.internal", "ca_file": "ca.pem"}, "https://"),
        ({"url": "https://finance.internal", "env": {"A": "b"}}, "go with `command`"),
    ],
)
def test_a_backend_that_cannot_work_is_refused_with_the_cause(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Backend(name="it", **fields)


@pytest.mark.parametrize("kind", ["mcp", "rest"])
@pytest.mark.parametrize("states_length", [False, True])
async def test_a_large_reply_is_whole_although_its_tls_connection_closes_at_once(
    authority, cleanups, kind, states_length
):
    body = b"x" * 1_000_000
    listener = cleanups.enter_context(socket.create_server(("127.0.0.1", 0)))
    url = f"https://127.0.0.1:{listener.getsockname()[1]}"
    backend = Backend(name="it", type=kind, url=url, ca_file=authority.file)
    client = HttpClient(backend, RequestLimits())
    cleanups.push_async_callback(client.close)

    def answer():
        with authority.context.wrap_socket(listener.accept()[0], server_side=True) as peer:
            peer.settimeout(20)
            peer.recv(4096)
            length = b"Content-Length: %d\r\n" % len(body) if states_length else b""
            peer.sendall(b"HTTP/1.0 200 OK\r\n%b\r\n%b" % (length, body))

    for _ in range(10):
        answering = asyncio.create_task(asyncio.to_thread(answer))
        assert len(await (await client.send("GET", "/", {})).read()) == len(body)
        await answering
