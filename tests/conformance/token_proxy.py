"""The suite sends no token, so this adds one to each request and changes nothing else."""

import asyncio
import threading
from contextlib import contextmanager, suppress

import httptools


class _Requests:
    """Parser callbacks that write the requests out again, headers as they were spelled."""

    def __init__(self, upstream, token):
        self.parser = httptools.HttpRequestParser(self)
        self._upstream, self._token = upstream, token

    def on_message_begin(self):
        self._url, self._body = b"", b""
        self._lines = [b"Authorization: Bearer " + self._token.encode()]

    def on_url(self, url):
        self._url += url

    def on_header(self, name, value):
        if name.lower() not in (b"content-length", b"transfer-encoding"):
            self._lines.append(name + b": " + value)

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        first = b"%b %b HTTP/1.1" % (self.parser.get_method(), self._url)
        length = b"Content-Length: %d" % len(self._body)
        self._upstream.write(b"\r\n".join([first, *self._lines, length, b"", self._body]))


async def _pump(reader, consume, other_end):
    with suppress(ConnectionError):
        while chunk := await reader.read(65536):
            consume(chunk)
    other_end.close()


@contextmanager
def token_proxy(port, upstream_port, token):
    async def serve(reader, writer):
        answers, upstream = await asyncio.open_connection("127.0.0.1", upstream_port)
        requests = _Requests(upstream, token)
        await asyncio.gather(
            _pump(reader, requests.parser.feed_data, upstream), _pump(answers, writer.write, writer)
        )

    async def run():
        async with await asyncio.start_server(serve, "127.0.0.1", port):
            started.set()
            await asyncio.to_thread(finished.wait)

    started, finished = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(run()), daemon=True)
    thread.start()
    assert started.wait(60)
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        finished.set()
        thread.join(10)
