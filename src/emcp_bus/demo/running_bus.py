"""A real `emcp serve` over a folder, driven as its clients and its operator would."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import httpx2

from emcp_bus.control.local_issuer import issuer_for
from emcp_bus.demo.client import Json, Reply, send
from emcp_bus.demo.hosting import LOOPBACK, Process, free_port, wait_until
from emcp_bus.errors import BusError

EMCP = (sys.executable, "-m", "emcp_bus")


def forget_other_buses() -> None:
    """Keeps this process and its children off the folder, state and keys that the shell names."""
    for name in [name for name in os.environ if name.startswith("EMCP_")]:
        del os.environ[name]


class RunningBus:
    in_own_process_group = True
    """Which lets `process.kill()` take all the workers at once."""

    def __init__(
        self,
        folder: Path,
        env: Mapping[str, str] | None = None,
        workers: int = 1,
        port: int | None = None,
        options: tuple[str, ...] = (),
    ) -> None:
        self.folder = folder
        self.env = dict(env or {})
        self.port, self.admin_port = port or free_port(), free_port()
        self.base_url = f"http://{LOOPBACK}:{self.port}"
        self.url = f"{self.base_url}/mcp"
        self.admin_url = f"http://{LOOPBACK}:{self.admin_port}"
        # A new connection for each request spreads the requests over the workers.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx2.Client(timeout=60, trust_env=False, limits=limits)
        self._options = ("--workers", str(workers), *options)
        self._tokens: dict[tuple[str, ...], str] = {}

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.process.stop()

    def start(self) -> Self:
        """Also starts it again, on the same ports and state, after `process.kill()`."""
        ports = ("--port", str(self.port), "--admin-port", str(self.admin_port))
        command = [*EMCP, "serve", "-c", str(self.folder), *ports, *self._options]
        self.process = Process(command, self.env, start_new_session=self.in_own_process_group)
        # One worker is enough to answer `/readyz`; the announcement waits for all.
        self.process.wait_until(lambda: "Serving MCP at" in self.process.output and self.is_ready())
        return self

    def is_ready(self) -> bool:
        try:
            return self.http.get(f"{self.base_url}/readyz").status_code == 200
        except httpx2.TransportError:
            return False

    def emcp(self, *arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs a command on this bus's folder and state."""
        done = subprocess.run(
            [*EMCP, *arguments],
            env={**os.environ, **self.env, "EMCP_CONFIG": str(self.folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        if check and done.returncode:
            command = " ".join(map(str, arguments))
            raise BusError(f"`emcp {command}` failed:\n{done.stdout}{done.stderr}")
        return done

    def token(self, client: str, *options: str, fresh: bool = False) -> str:
        """From `emcp token`, with its options; the same one again unless `fresh`."""
        key = (client, *options)
        if fresh or key not in self._tokens:
            self._tokens[key] = self._new_token(*key)
        return self._tokens[key]

    def _new_token(self, client: str, *options: str) -> str:
        if options or self.env:
            return self.emcp("token", client, *options).stdout.strip()
        # As that command does for a profile that accepts an hour, without the time to start it.
        return issuer_for(self.folder, client).mint(client)

    def request(
        self,
        client: str | None,
        method: str,
        params: Json | None = None,
        *,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        token = token or (self.token(client) if client else None)
        return send(self.http, self.url, token, method, params, headers)

    def call(
        self,
        client: str | None,
        tool: str,
        arguments: Json | None = None,
        *,
        meta: Json | None = None,
        **options: Any,
    ) -> Reply:
        params = {"name": tool, "arguments": arguments or {}, "_meta": meta or {}}
        return self.request(client, "tools/call", params, **options)

    def tools(self, client: str | None, **options: Any) -> list[str]:
        reply = self.request(client, "tools/list", **options)
        if not reply.ok:
            raise BusError(f"tools/list failed: {reply}")
        return [tool["name"] for tool in reply.result["tools"]]

    def events(self, event_type: str | None = None, **fields: Any) -> list[Json]:
        """The audit events so far that have these values."""
        wanted = {**fields, "event_type": event_type} if event_type else fields
        lines = self.emcp("audit", "export").stdout.split("\n")
        events = (json.loads(line) for line in lines if line)
        return [e for e in events if all(e.get(key) == value for key, value in wanted.items())]

    def wait_for_events(self, event_type: str, count: int = 1, **fields: Any) -> list[Json]:
        """For outcomes and the like, which reach the log a moment after the reply."""

        def enough() -> list[Json] | None:
            found = self.events(event_type, **fields)
            return found if len(found) >= count else None

        return wait_until(enough, f"{count} {event_type} in the audit log")
