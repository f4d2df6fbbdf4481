"""The parent process: it holds the ports, keeps its children alive and stops them in order."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from mmap import mmap
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from emcp_bus.errors import BusError
from emcp_bus.gateway.lifeline import Lifeline

GRACE = 30
"""The seconds that calls in flight get to finish when the bus stops."""

_LAST_CHANCE = GRACE + 10
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_READY = b"\0"
_STEADY = 10
"""A child that lived this many seconds is replaced at once; a younger one, ever more slowly."""

logger = logging.getLogger(__name__)


@dataclass
class Child:
    name: str
    run: Callable[[Callable[[], None]], None]
    """Runs in a fork of this process until SIGTERM, and calls its argument once it is ready."""
    port: socket.socket | None = None
    """The one that it serves. It closes the others, which must not outlive their servers."""
    process: BaseProcess | None = None
    starts_at: float = 0.0
    delay: float = 0.0
    _was_ready: mmap = field(default_factory=lambda: mmap(-1, 1))  # Shared with its forks.

    @property
    def was_ever_ready(self) -> bool:
        return bool(self._was_ready[0])

    def mark_ready(self) -> None:
        self._was_ready[0] = 1


class Supervisor:
    def __init__(self, children: list[Child], clean_up: Callable[[], None]) -> None:
        """`clean_up` runs here at the end, or in each child if this process is killed."""
        self._children = children
        self._clean_up = clean_up
        # Signals and the children's word that they are ready arrive as single bytes.
        self._inbox, self._outbox = socket.socketpair()
        self._outbox.setblocking(False)
        self._lifeline = Lifeline()

    def run(self, on_ready: Callable[[], None]) -> None:
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda *_: None)
        signal.set_wakeup_fd(self._outbox.fileno())
        try:
            if self._keep_alive(until=lambda: all(each.was_ever_ready for each in self._children)):
                on_ready()
                self._keep_alive(until=lambda: False)
        finally:
            self._close_ports()  # New connections are refused, not left waiting.
            self._stop_all()
            self._clean_up()

    def _keep_alive(self, until: Callable[[], bool]) -> bool:
        """Starts the children and replaces those that end. False after a signal to stop."""
        while not until():
            due = [child.starts_at for child in self._children if child.process is None]
            if self._wait(min(due) - time.monotonic() if due else None).strip(_READY):
                return False
            now = time.monotonic()
            for child in self._buried():
                if not child.was_ever_ready:
                    message = f"The bus could not start its {child.name}."
                    raise BusError(message, "See the lines above.")
                was_steady = now - child.starts_at > _STEADY
                child.delay = 0.0 if was_steady else min(2 * child.delay + 0.1, _STEADY)
                child.starts_at = now + child.delay
            for child in self._children:
                if child.process is None and child.starts_at <= now:
                    self._start(child)
        return True

    def _stop_all(self) -> None:
        for process in self._processes():
            process.terminate()
        deadline = time.monotonic() + _LAST_CHANCE
        while any(process.is_alive() for process in self._processes()):
            left = deadline - time.monotonic()
            if left <= 0 or bytes([signal.SIGINT]) in self._wait(left):  # A second Ctrl-C.
                break
            for child in self._children:
                if child.process is not None and not child.process.is_alive():
                    child.process = None
        for process in self._processes():
            process.kill()
            process.join()

    def _close_ports(self, but: socket.socket | None = None) -> None:
        for child in self._children:
            if child.port is not None and child.port is not but:
                child.port.close()

    def _processes(self) -> list[BaseProcess]:
        return [child.process for child in self._children if child.process is not None]

    def _wait(self, seconds: float | None) -> bytes:
        """Until a child ends or there is news, which it returns."""
        sentinels = [process.sentinel for process in self._processes()]
        woken = wait([self._inbox, *sentinels], seconds)
        return self._inbox.recv(4096) if self._inbox in woken else b""

    def _buried(self) -> list[Child]:
        """The children that have ended since the last look."""
        ended = []
        for child in self._children:
            if (process := child.process) is not None and not process.is_alive():
                logger.error("The %s ended with status %s", child.name, process.exitcode)
                process.close()
                child.process = None
                ended.append(child)
        return ended

    def _start(self, child: Child) -> None:
        process = multiprocessing.get_context("fork").Process(
            target=self._live, args=(child,), name=child.name
        )
        child.starts_at = time.monotonic()
        # Until the child has handlers of its own, a signal to it would be taken as one to us.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            process.start()
            child.process = process
        except OSError as error:
            raise BusError(
                f"The bus could not start its {child.name}: {error.strerror}.",
                "Check the limits on processes, open files and memory.",
            ) from None
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    def _live(self, child: Child) -> None:
        signal.set_wakeup_fd(-1)
        # The terminal signals the whole group, but the parent decides when its children stop.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        self._inbox.close()
        self._close_ports(but=child.port)
        self._lifeline.when_parent_dies(self._follow_parent)
        try:
            child.run(partial(self._say_ready, child))
        except BusError as error:
            logger.error("%s", error.with_advice)
            sys.exit(1)

    def _say_ready(self, child: Child) -> None:
        child.mark_ready()
        with suppress(OSError):
            self._outbox.send(_READY)

    def _follow_parent(self) -> None:
        self._clean_up()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_LAST_CHANCE)
        os._exit(1)
