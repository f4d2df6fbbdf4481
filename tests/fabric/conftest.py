import asyncio
import socket
import ssl
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from tests.fabric.raw_backend import Wire
from tests.support.certificates import private_ca
from tests.support.fabrics import Scripted, Through


@pytest.fixture(scope="module", params=[pytest.param(True, id="uvloop")])
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param}


@pytest.fixture
async def cleanups():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def through(cleanups):
    def connect(**fields):
        backend = Through(**fields)
        cleanups.push_async_callback(backend.fabric.close)
        return backend

    return connect


@pytest.fixture
def scripted(cleanups):
    async def start(answer, port=0, ssl_context=None, **options):
        server = await Scripted(answer, **options).start(port, ssl_context)
        cleanups.push_async_callback(server.stop)
        return server

    return start


@pytest.fixture
def authority(tmp_path):
    """The file of a private authority, and the context of a server that it vouches for."""
    file, pem = private_ca(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem)
    return SimpleNamespace(file=file, context=context)


@pytest.fixture
def heard():
    """A queue of notifications, with the `notify` that fills it."""

    class Heard(asyncio.Queue):
        async def notify(self, method, params):
            self.put_nowait((method.removeprefix("notifications/"), params))

        def all(self):
            return [self.get_nowait() for _ in range(self.qsize())]

    return Heard()


@pytest.fixture
def eventually():
    """For what another process or a background task does, with no event to wait on."""

    async def wait(condition):
        async with asyncio.timeout(20):
            while not condition():
                await asyncio.sleep(0.01)

    return wait


@pytest.fixture
async def wire(request):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        wire = Wire(listener, getattr(request, "param", "rest"))
        yield wire
        await wire.client.close()
        for peer in wire.peers:
            peer.close()
