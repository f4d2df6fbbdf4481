"""An HTTP backend at the level of bytes."""

import asyncio
import select

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import RequestLimits
from emcp_bus.fabric.http import HttpClient

OK = b"HTTP/1.1 200 OK\r\n"


def sized(body, head=OK):
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)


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
