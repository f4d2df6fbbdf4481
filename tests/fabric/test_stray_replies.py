"""What a backend sends unasked must not pass for the reply to the next call on that connection."""

import gzip
import select
import socket
import struct
from contextlib import nullcontext

import pytest

from emcp_bus.fabric.backend import BackendError
from tests.fabric.raw_backend import OK, sized

LARGE = b"x" * 3_000_000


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
