"""A REST API, made to look like an MCP server that has only tools."""

import random
import time
from asyncio import sleep
from collections.abc import AsyncGenerator
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import RequestLimits
from emcp_bus.config.configuration import Definitions
from emcp_bus.fabric.backend import BackendError, BackendRpcError, Forwarding
from emcp_bus.fabric.http import HttpClient, status_error
from emcp_bus.fabric.rest_request import Operation, Request, Unsendable
from emcp_bus.fabric.rest_result import refusal, success, tool_error
from emcp_bus.registry.capability import Capability
from emcp_bus.wire.json import Result
from emcp_bus.wire.trace_context import traceparent_in

ATTEMPTS = 3
_FIRST_PAUSE = 0.2
_ACCEPT = "application/json, */*;q=0.8"
_PASSING = (429, 502, 503, 504)
_ABOUT_THE_BUS = (401, 403, 407)


class _Setback(Exception):
    """A failure that another attempt might not meet."""

    def __init__(self, error: BackendError, declined: bool, wait: float | None = None) -> None:
        self.error = error
        self.declined = declined
        """The request never arrived, or the backend said to come back later."""
        self.wait = wait


class RestConnection:
    def __init__(self, backend: Backend, limits: RequestLimits) -> None:
        self._backend = backend
        self._client = HttpClient(backend, limits)
        self._operations: dict[str, Operation] = {}

    async def request(self, method: str, params: dict[str, Any], forwarding: Forwarding) -> Result:
        if method != "tools/call" or forwarding.capability is None:
            raise BackendRpcError({"code": -32601, "message": "A REST backend has only tools"})
        operation = self._operation(forwarding.capability)
        try:
            request = operation.request(params.get("arguments") or {})
        except Unsendable as error:
            return tool_error(f"Nothing was sent: {error}")
        credential = {name.lower() for name in forwarding.headers}
        own = {name: v for name, v in request.headers.items() if name.lower() not in credential}
        headers = {"Accept": _ACCEPT, **own, **forwarding.headers}
        if trace := traceparent_in(params.get("_meta", {})):
            headers["traceparent"] = trace[0]
        request.headers = headers
        return await self._persist(operation, request, forwarding)

    async def definitions(self, forwarding: Forwarding) -> Definitions:
        """An API lists nothing: its definitions are those in the files."""
        return {}

    async def listen(
        self, notifications: dict[str, Any], forwarding: Forwarding
    ) -> AsyncGenerator[tuple[str, dict[str, Any]], None]:
        yield "notifications/subscriptions/acknowledged", {"notifications": {}}

    async def close(self) -> None:
        await self._client.close()

    def _operation(self, capability: Capability) -> Operation:
        operation = self._operations.get(capability.manifest.name)
        if operation is None or operation.capability is not capability:
            operation = Operation(capability, self._client.url)
            self._operations[capability.manifest.name] = operation
        return operation

    async def _persist(
        self, operation: Operation, request: Request, forwarding: Forwarding
    ) -> Result:
        deadline = time.monotonic() + self._backend.timeout
        attempt, may_have_run = 1, False
        while True:
            try:
                return await self._attempt(operation, request, forwarding)
            except BackendError as error:
                error.may_have_run |= may_have_run
                raise
            except _Setback as setback:
                setback.error.may_have_run |= may_have_run
                may_have_run = setback.error.may_have_run
                backoff = _FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1)
                pause = max(setback.wait or 0, backoff)
                in_time = time.monotonic() + pause < deadline
                if not (attempt < ATTEMPTS and in_time and _may_repeat(operation, setback)):
                    raise setback.error from None
            await sleep(pause)
            attempt += 1

    async def _attempt(
        self, operation: Operation, request: Request, forwarding: Forwarding
    ) -> Result:
        try:
            response = await self._client.send(
                operation.method, request.target, request.headers, request.body
            )
        except BackendError as error:
            raise _Setback(error, declined=not error.may_have_run) from None
        status, media_type = response.status, response.headers.get("Content-Type", "")
        if 200 <= status < 300:
            return success(await response.read(), media_type, operation.capability.manifest.name)
        if 400 <= status < 500 and status not in (*_ABOUT_THE_BUS, *_PASSING):
            credentials = (value.rpartition(" ")[2] for value in forwarding.headers.values())
            secrets = (*credentials, *self._client.secrets.values())
            return refusal(status, await response.read(), media_type, secrets)
        response.release()
        failure = status_error(status)
        if status not in _PASSING:
            raise failure
        wait = _retry_after(response.headers.get("Retry-After", ""))
        if wait is not None:
            message = f"{failure.message}, and asks to wait {wait:.0f} s"
            failure = BackendError(message, may_have_run=failure.may_have_run)
        raise _Setback(failure, status == 429 or (status == 503 and wait is not None), wait)


def _may_repeat(operation: Operation, setback: _Setback) -> bool:
    """Only an idempotent call; and one with side effects only if the backend did not take it."""
    manifest = operation.capability.manifest
    if manifest.side_effects:
        return manifest.idempotent and setback.declined
    return manifest.idempotent or operation.method != "POST"


def _retry_after(header: str) -> float | None:
    if header.isascii() and header.isdigit():
        return float(header[:12])
    try:
        date = parsedate_tz(header)
        return None if date is None else max(mktime_tz(date) - time.time(), 0)
    except (ValueError, OverflowError):
        return None
