"""Store work, off the event loop.

These threads are daemons and belong to no shared pool: a frozen database must neither keep a
process from ending nor take the threads that look up backends' names.
"""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class JobThread:
    """One thread that runs jobs in order."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def run(self, job: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put(partial(_run, future, job, arguments))
        return future

    def stop(self) -> None:
        """Ends the thread after the jobs that it has."""
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job


def in_thread(job: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    thread = JobThread("store")
    future = thread.run(job, *arguments)
    thread.stop()
    return future


def _run(future: "asyncio.Future[T]", job: Callable[..., T], arguments: tuple[Any, ...]) -> None:
    try:
        settle = partial(future.set_result, job(*arguments))
    except Exception as error:  # noqa: BLE001 - raised again where the future is awaited
        settle = partial(future.set_exception, error)
    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(lambda: future.cancelled() or settle())
