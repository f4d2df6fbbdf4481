"""A backend that says much at once loses none of it, and keeps no worker from its other calls."""

import asyncio
import socket
from collections import Counter
from contextlib import nullcontext, suppress

import pytest

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import RequestLimits
from emcp_bus.fabric.backend import BackendError
from emcp_bus.fabric.http import HttpClient
from emcp_bus.fabric.inbox import Inbox
from emcp_bus.wire.json import encode
from tests.fabric.raw_backend import OK
from tests.support.fabrics import streamed

NOTICES = 30_000
PIECE = b"x" * 1000


async def test_others_get_turns_during_a_burst_of_notifications(
    through, scripted, authority, monkeypatch
):
    notice = b"data: %b\n\n" % encode({"method": "notifications/progress", "params": {}})
    turn, read_in_turn = 0, Counter()
    monkeypatch.setattr(Inbox, "receive", lambda *_: read_in_turn.update([turn]))

    def answer(request, message):
        return streamed(request, notice * NOTICES, {"id": message["id"], "result": {}})

    server = await scripted(answer, ssl_context=authority.context)
    backend = through(url=server.url, ca_file=authority.file)
    call = asyncio.create_task(backend.call("t"))
    while not call.done():
        turn += 1
        await asyncio.sleep(0)

    await call
    assert read_in_turn.total() == NOTICES
    assert max(read_in_turn.values()) < NOTICES / 10


@pytest.mark.parametrize(
    ("piece", "tail"),
    [(PIECE, None), (PIECE, b""), (PIECE, b"ZZ\r\n"), (PIECE[:10], b"0\r\n\r\n")],
    ids=["no chunks", "no last chunk", "a bad chunk", "tiny chunks"],
)
@pytest.mark.parametrize("closing", ["plain", "tls", "tls with notice"])
async def test_a_slow_reader_gets_all_that_came_before_the_backend_closed(
    authority, cleanups, closing, piece, tail
):
    listener = cleanups.enter_context(socket.create_server(("127.0.0.1", 0)))
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    over_tls = {"url": f"https://{address}", "ca_file": authority.file}
    backend = Backend(name="it", **{"url": f"http://{address}"} if closing == "plain" else over_tls)
    client = HttpClient(backend, RequestLimits(result_size=1 << 20))
    cleanups.push_async_callback(client.close)

    def answer(count):
        peer = listener.accept()[0]
        peer.settimeout(20)
        if closing != "plain":
            peer = authority.context.wrap_socket(peer, server_side=True)
        with peer:
            peer.recv(4096)
            if tail is None:
                peer.sendall(b"%b\r\n%b" % (OK, piece * count))
            else:
                chunks = b"%x\r\n%b\r\n" % (len(piece), piece) * count
                peer.sendall(b"%bTransfer-Encoding: chunked\r\n\r\n%b%b" % (OK, chunks, tail))
            if closing == "tls with notice":
                with suppress(OSError):
                    peer.unwrap()

    is_broken = tail in (b"", b"ZZ\r\n")
    for count in range(700, 4000, 300) if piece is PIECE else range(33_000, 70_000, 6000):
        answering = asyncio.create_task(asyncio.to_thread(answer, count))
        response, received = await client.send("GET", "/", {}), 0
        with pytest.raises(BackendError, match="broke") if is_broken else nullcontext():
            while some := await response.read_some():
                received += len(some)
                await asyncio.sleep(0.001)
        response.abort()
        await answering
        assert received == count * len(piece)
