"""The one thread on which the agent side speaks HTTP.

Connections and cached tokens belong to an event loop. Keeping them on a loop of their own lets
one dispatcher serve synchronous code, graph nodes in worker threads, and any number of loops.
A fork leaves that thread behind, so each process has its own loop and connections.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

import aiohttp
import uvloop
from yarl import URL

from emcp_bus.config.exposure import is_loopback
from emcp_bus.errors import BusError

T = TypeVar("T")

# Shorter than the 5 s after which many servers hang up, so no call is sent into a closing socket.
_KEEP_ALIVE = 2.0
_starting = threading.Lock()


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Blocks the calling thread, whether or not a loop of its own is running."""
    return asyncio.run_coroutine_threadsafe(work, _loop()).result()


async def on_io_loop(work: Coroutine[Any, Any, T]) -> T:
    loop = _loop()
    if loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def http() -> aiohttp.ClientSession:
    """For use on the I/O loop only. It keeps no cookies, since all agents share it."""
    return _session_of(os.getpid())


def checked_url(text: str, allow_plain_http: bool) -> URL:
    """An address that is fit to be sent tokens and subjects' data."""
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise BusError(f"{text!r} is not an http:// or https:// URL")
    if url.user or url.password:
        raise BusError(f"the URL of {url.host} holds a user or a password")
    if url.scheme == "http" and not (allow_plain_http or is_loopback(url.host)):
        raise BusError(
            f"{url.origin()} is plain HTTP, and not on this machine",
            "Use HTTPS, or allow plain HTTP if the network is yours.",
        )
    return url


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _loop_of(os.getpid())


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="emcp-agent-io", daemon=True).start()
    return loop


@cache
def _session_of(pid: int) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    atexit.register(lambda: os.getpid() == pid and wait_for(session.close()))
    return session
