"""Servers on loopback that last as long as a `with` block."""

import atexit
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import uvicorn

from emcp_bus.errors import BusError

LOOPBACK = "127.0.0.1"
T = TypeVar("T")


def free_port() -> int:
    """A port for a server that is yet to start, or to start again. It refuses connections.

    On Linux it stays bound until this process ends. The system then gives it to nobody who asks
    for any port, while a server that names it, with the usual SO_REUSEADDR, can still listen there.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    port: int = holder.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(holder.close)
    else:
        holder.close()
    return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(condition: Callable[[], T | None], what: str = "it", timeout: float = 60) -> T:
    """The first true value of `condition`, for what happens in another thread or process."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise BusError(f"Waited {timeout:g} s for {what}, in vain.")
        time.sleep(0.03)
    return value


@contextmanager
def serve_asgi(app: Any, port: int = 0, **options: Any) -> Iterator[str]:
    """Runs `app` in a thread and yields its base URL. The options are uvicorn's."""
    defaults = {"log_config": None, "access_log": False, "timeout_graceful_shutdown": 1}
    # A request that meets the closing of an idle connection is lost.
    defaults["timeout_keep_alive"] = 3600
    server = uvicorn.Server(uvicorn.Config(app, **{**defaults, **options}))
    with socket.create_server((LOOPBACK, port), backlog=2048) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive(), "a server to start")
            if not server.started:
                raise BusError(f"The server for port {port} failed to start.")
            yield f"{'https' if server.config.is_ssl else 'http'}://{LOOPBACK}:{port}"
        finally:
            server.should_exit = True
            thread.join(10)


class Process:
    """A child in a process group of its own, which ends with it. The options are Popen's."""

    def __init__(
        self, command: Sequence[str | Path], env: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        self.name = Path(command[0]).name
        descriptor, name = tempfile.mkstemp(prefix="emcp-", suffix=".log")
        self._log = Path(name)
        self._last_output: str | None = None
        with os.fdopen(descriptor, "ab") as log:
            self.child = subprocess.Popen(
                command,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **{"start_new_session": True, **options},
            )
        self.pid = self.child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def output(self) -> str:
        if self._last_output is not None:
            return self._last_output
        return self._log.read_text(encoding="utf-8", errors="replace")

    def wait_until(self, ready: Callable[[], object], timeout: float = 90) -> Self:
        """If the process ends or the time runs out first, stops it and shows its output."""
        with ExitStack() as unless_ready, suppress(BusError):
            unless_ready.callback(self.stop)
            wait_until(lambda: self.child.poll() is not None or ready(), self.name, timeout)
            if self.child.poll() is None:
                unless_ready.pop_all()
                return self
        raise BusError(f"{self.name} did not get ready. It printed:\n{self.output[-4000:]}")

    def wait_for_port(self, port: int, timeout: float = 90) -> Self:
        return self.wait_until(lambda: is_listening(port), timeout)

    def stop(self, how: signal.Signals = signal.SIGTERM, grace: float = 15) -> None:
        if self._last_output is not None:
            return
        self.child.send_signal(how)
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(grace)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.child.wait()
        self._last_output = self.output
        self._log.unlink()

    def kill(self) -> None:
        """Ends the whole group as a crash would."""
        self.stop(signal.SIGKILL)
