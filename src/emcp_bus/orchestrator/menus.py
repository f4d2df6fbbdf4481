"""A client's ceiling, as the gateway lists it."""

from collections.abc import Mapping
from typing import Protocol

from emcp_bus.agent_runtime.errors import UnknownAgentError
from emcp_bus.agent_runtime.gateway_client import GatewayClient
from emcp_bus.agent_runtime.io_loop import wait_for
from emcp_bus.offering_filter import Menu, Offering


class MenuSource(Protocol):
    """Says what each client may call."""

    def menu_for(self, client_id: str) -> Menu:
        """The client's ceiling. May be called from several threads at once."""


class GatewayMenus:
    """`agents` names, for each client id, the agent that holds its credential."""

    def __init__(self, gateway: GatewayClient, agents: Mapping[str, str]) -> None:
        self._gateway = gateway
        self._agents = agents
        self._latest: dict[str, tuple[object, Menu]] = {}

    def menu_for(self, client_id: str) -> Menu:
        """Blocks while it asks the gateway. Raises UnknownAgentError or GatewayError."""
        if (agent := self._agents.get(client_id)) is None:
            raise UnknownAgentError(f"no agent holds the credential of the client {client_id}")
        listing = self._gateway.recent_tools(agent) or wait_for(self._gateway.list_tools(agent))
        latest = self._latest.get(client_id)
        if latest is None or latest[0] is not listing:
            offerings = {
                name: Offering(**{key: tool.capability[key] for key in Offering.model_fields})
                for name, tool in listing.tools.items()
            }
            menu = Menu(
                client_id=client_id,
                agent=agent,
                entitlement_version=listing.entitlement_version,
                offerings=offerings,
            )
            latest = self._latest[client_id] = (listing, menu)
        return latest[1]
