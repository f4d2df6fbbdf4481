"""A connection is closed when it has been idle for long enough, and never while it is served."""

import asyncio
import socket
from contextlib import asynccontextmanager
from functools import partial

import uvicorn
from uvicorn.server import ServerState

from emcp_bus.config.bus import RequestLimits
from emcp_bus.gateway.connection import Connection
from tests.support.clocks import stopped_loop_clock

IDLE = 0.05
HEAD = b"POST / HTTP/1.1\r\nhost: bus\r\ncontent-length: %d\r\n\r\n"


class SlowApp:
    limits = RequestLimits()

    async def __call__(self, scope, receive, send):
        await asyncio.sleep(3 * IDLE)
        assert scope["state"]["connection"].reply_at_once(send, b"{}")


class HastyApp:
    """Answers without reading the body, as a refusal does."""

    limits = RequestLimits(body_timeout="1s")
    size = 2

    async def __call__(self, scope, receive, send):
        assert scope["state"]["connection"].reply_at_once(send, b"{}".rjust(self.size))


@asynccontextmanager
async def connected_to(app):
    """Gives the client's socket, and the server's open connections."""
    config = uvicorn.Config(app, interface="asgi3", timeout_keep_alive=IDLE, log_config=None)
    state, loop = ServerState(), asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
        # So little that a small reply fills them.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(listener.getsockname())
        client.setblocking(False)
        connection = partial(Connection, config, state, app)
        await loop.connect_accepted_socket(connection, listener.accept()[0])
        async with asyncio.timeout(10):
            yield client, state.connections


async def read_some(client):
    return await asyncio.get_running_loop().sock_recv(client, 65536)


async def test_slow_and_pipelined_requests_are_answered_before_the_connection_closes():
    async with connected_to(SlowApp()) as (client, _):
        client.send(HEAD % 0 * 2)
        until_closed = b""
        while more := await read_some(client):
            until_closed += more
    assert until_closed.count(b"200 OK") == 2 and until_closed.endswith(b"{}")


async def test_a_body_that_arrives_after_its_answer_leaves_the_connection_idle():
    async with connected_to(HastyApp()) as (client, _):
        with stopped_loop_clock():
            client.send(HEAD % 2)
            assert (await read_some(client)).endswith(b"{}")
            client.send(b"{}")
        assert await read_some(client) == b""


async def test_the_unread_end_of_a_reply_does_not_keep_a_connection_open():
    app = HastyApp()
    app.size = 50_000  # Too little to pause writing.
    async with connected_to(app) as (client, connections):
        client.send(HEAD % 0)
        while connections:
            await asyncio.sleep(IDLE)
