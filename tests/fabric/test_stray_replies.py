"""What a backend sends unasked must not pass for the reply to the next call on that connection."""

import asyncio
import gzip
import select
import socket
import struct
from contextlib import nullcontext

import pytest

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import RequestLimits
from emcp_bus.fabric.backend import BackendError
from emcp_bus.fabric.http import HttpClient

OK = b"HTTP/1.1 200 OK\r\n"
LARGE = b"x" * 3_000_000


def sized(body, head=OK):
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)


REPLIES = {
    "sized": (sized(b"first"), b"first"),
    "chunked": (OK + b"Transfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n0\r\n\r\n", b"first"),
    "empty": (b"HTTP/1.1 204 No Content\r\n\r\n", b""),
    "hinted": (b"HTTP/1.1 103 Early Hints\r\n\r\n" + sized(b"first"), b"first"),
    "zipped": (sized(gzip.compress(b"first"), OK + b"Content-Encoding: gzip\r\n"), b"first"),
}
LARGE_REPLIES = {
    "large": (sized(LARGE), LARGE),
    "large zipped": (sized(gzip.compress(LARGE), OK + b"Content-Encoding: gzip\r\n"), LARGE),
}
STRAY = sized(b"another client's data")
STRAYS = {"a reply": STRAY, "half a head": STRAY[:25], "a letter": b"H", "a line break": b"\r\n"}


class Wire:
    """A backend whose every byte the test writes."""

    def __init__(self, listener, kind):
        self.listener, self.peers = listener, []
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.client = HttpClient(Backend(name="it", type=kind, url=url), RequestLimits())

    async def ask(self, reply):
        async def answer():
            peer = await asyncio.to_thread(self._asker)
            await asyncio.get_running_loop().sock_sendall(peer, reply)

        self.answering = asyncio.create_task(answer())
        return await self.client.send("GET", "/", {})

    async def call(self, reply):
        body = await (await self.ask(reply)).read()
        await self.answering
        return body

    def send_unasked(self, data):
        """It has arrived when this returns, but the event loop has yet to see it."""
        (idle,) = self.client.sockets._idle
        self.peers[-1].sendall(data)
        assert select.select([idle.transport.get_extra_info("socket")], [], [], 20)[0]

    def _asker(self):
        while True:
            ready, *_ = select.select([*filter(_is_open, self.peers), self.listener], [], [], 20)[0]
            if ready is self.listener:
                self.peers.append(ready.accept()[0])
                self.peers[-1].setblocking(False)
            elif _request_on(ready):
                return ready
            else:
                ready.close()


def _is_open(peer):
    return peer.fileno() >= 0


def _request_on(peer):
    try:
        return peer.recv(4096)
    except ConnectionResetError:
        return b""


@pytest.fixture
async def wire(request):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        wire = Wire(listener, getattr(request, "param", "rest"))
        yield wire
        await wire.client.close()
        for peer in wire.peers:
            peer.close()


@pytest.mark.parametrize("kind", REPLIES)
async def test_an_orderly_backend_keeps_its_connection(wire, kind):
    reply, body = REPLIES[kind]

    assert [await wire.call(reply) for _ in range(3)] == [body] * 3
    assert len(wire.peers) == 1


@pytest.mark.parametrize("stray", STRAYS)
@pytest.mark.parametrize("kind", REPLIES | LARGE_REPLIES)
async def test_anything_beyond_the_end_of_a_reply_ends_the_connection(wire, kind, stray):
    reply, body = (REPLIES | LARGE_REPLIES)[kind]

    assert await wire.call(reply + STRAYS[stray]) == body

    assert await wire.call(sized(b"second")) == b"second"
    assert len(wire.peers) == 2


@pytest.mark.parametrize("stray", STRAYS)
@pytest.mark.parametrize(
    ("wire", "is_noticed"), [("rest", False), ("rest", True), ("mcp", True)], indirect=["wire"]
)
async def test_anything_that_arrives_while_it_is_idle_ends_it(wire, is_noticed, stray, eventually):
    await wire.call(sized(b"first"))
    own_end = wire.client.sockets._idle[0].transport.get_extra_info("socket").dup()

    with own_end:
        wire.send_unasked(STRAYS[stray])
        if is_noticed:
            await eventually(lambda: not select.select([own_end], [], [], 0)[0])

    assert await wire.call(sized(b"second")) == b"second"
    assert len(wire.peers) == 2


async def test_a_backend_that_has_answered_twice_gets_a_connection_for_each_call(wire, caplog):
    await wire.call(sized(b"first") + STRAY)

    assert [await wire.call(sized(b"next")) for _ in range(3)] == [b"next"] * 3
    assert len(wire.peers) == 4
    assert caplog.text.count("it sent more than it was asked for") == 1


async def test_a_goodbye_on_an_idle_connection_is_not_held_against_the_backend(wire, eventually):
    await wire.call(sized(b"first"))
    wire.send_unasked(sized(b"", b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n"))
    wire.peers[0].close()
    await eventually(wire.client.sockets._idle[0].transport.is_closing)

    assert [await wire.call(sized(b"next")) for _ in range(3)] == [b"next"] * 3
    assert len(wire.peers) == 2


@pytest.mark.parametrize("is_reset", [False, True])
async def test_a_reply_of_no_stated_length_is_whole_only_if_it_ends_in_order(wire, is_reset):
    response = await wire.ask(OK + b"\r\nbalance: 10")
    wire.peers[0].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))
    wire.peers[0].close()

    with pytest.raises(BackendError, match="broke") if is_reset else nullcontext():
        assert await response.read() == b"balance: 10"
