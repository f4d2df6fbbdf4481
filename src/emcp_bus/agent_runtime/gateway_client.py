"""The gateway, as agents see it. Every method names the agent whose credential it uses."""

import asyncio
import time
from collections import defaultdict
from typing import Any, NamedTuple

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from emcp_bus.agent_runtime.errors import GatewayError
from emcp_bus.agent_runtime.io_loop import checked_url, on_io_loop
from emcp_bus.agent_runtime.models import GATEWAY_UNREACHABLE, OUTCOME_UNKNOWN, DispatchResult
from emcp_bus.agent_runtime.reporting import Event, Reporter
from emcp_bus.agent_runtime.results import failure, read_result
from emcp_bus.agent_runtime.tokens import AgentTokenProvider
from emcp_bus.agent_runtime.transport import Transport
from emcp_bus.wire.mirrored_headers import encode_value, mirrors_of, param_headers

# A stale list costs at most a denial, since the gateway authorises each call afresh.
_LIST_LIFETIME = 5.0


class Tool(NamedTuple):
    wire_name: str
    description: str
    input_schema: dict[str, Any]
    capability: dict[str, Any]
    """Its name, version, risk tier, side effects and data classification."""


class Listing(NamedTuple):
    entitlement_version: str
    tools: dict[str, Tool]
    """By the capability's name, which is not always the name on the wire."""


class GatewayClient:
    """May be shared between threads and event loops, and needs no closing."""

    def __init__(
        self,
        url: str,
        token_provider: AgentTokenProvider,
        *,
        timeout: float = 120.0,
        allow_plain_http: bool = False,
    ) -> None:
        self._transport = Transport(checked_url(url, allow_plain_http), token_provider, timeout)
        self._listings: dict[str, tuple[float, Listing]] = {}
        self._listing_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._reporters: dict[str, Reporter] = {}

    async def list_tools(self, agent: str) -> Listing:
        """The agent's menu, at most a few seconds old. Raises GatewayError."""
        return self.recent_tools(agent) or await on_io_loop(self._list(agent))

    def recent_tools(self, agent: str) -> Listing | None:
        """What `list_tools` would return, if it would not have to ask."""
        good_until, listing = self._listings.get(agent, (0.0, None))
        return listing if time.monotonic() < good_until else None

    async def call_tool(
        self,
        agent: str,
        action: str,
        arguments: dict[str, Any],
        *,
        decision_id: str,
        idempotency_key: str | None = None,
    ) -> DispatchResult:
        """An action that is not on the menu is sent too: to refuse it is the gateway's job."""
        meta = {"emcp/decision-id": decision_id}
        if idempotency_key:
            meta["emcp/idempotency-key"] = idempotency_key
        TraceContextTextMapPropagator().inject(meta)
        fields = await on_io_loop(self._call(agent, action, arguments, meta))
        return DispatchResult(decision_id=decision_id, action=action, **fields)

    async def report(self, agent: str, events: list[Event]) -> None:
        """Returns once the events are in the audit log. Raises GatewayError."""
        if agent not in self._reporters:
            self._reporters.setdefault(agent, Reporter(self._transport, agent))
        await on_io_loop(self._reporters[agent].report(events))

    async def _list(self, agent: str) -> Listing:
        async with self._listing_locks[agent]:
            if (listing := self.recent_tools(agent)) is None:
                listing = self._read(await self._transport.request(agent, "tools/list", {}, {}))
                self._listings[agent] = time.monotonic() + _LIST_LIFETIME, listing
            return listing

    def _read(self, result: dict[str, Any]) -> Listing:
        try:
            tools = [
                Tool(
                    entry["name"],
                    entry.get("description") or "",
                    entry["inputSchema"],
                    entry["_meta"]["emcp/capability"],
                )
                for entry in result["tools"]
            ]
        except KeyError:
            message = f"{self._transport.url} is an MCP server, but not the gateway"
            raise GatewayError(message) from None
        version = result.get("_meta", {}).get("emcp/entitlement-version", "")
        return Listing(version, {tool.capability["name"]: tool for tool in tools})

    async def _call(
        self, agent: str, action: str, arguments: dict[str, Any], meta: dict[str, str]
    ) -> dict[str, Any]:
        try:
            tool = (await self.list_tools(agent)).tools.get(action)
        except GatewayError as error:
            return failure(GATEWAY_UNREACHABLE, error.message)
        name = tool.wire_name if tool else action
        headers = param_headers(mirrors_of(tool.input_schema), arguments) if tool else {}
        headers["Mcp-Name"] = encode_value(name)
        params = {"name": name, "arguments": arguments, "_meta": meta}
        try:
            fields = read_result(
                await self._transport.request(agent, "tools/call", params, headers)
            )
        except GatewayError as error:
            return failure(OUTCOME_UNKNOWN if error.sent else GATEWAY_UNREACHABLE, error.message)
        if tool and fields.get("reason_code") == "NOT_IN_ENTITLEMENT":
            self._listings.pop(agent, None)
        return fields
