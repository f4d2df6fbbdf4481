"""Imports a running MCP server's tools, prompts and resources."""

import asyncio
import re
from collections.abc import Iterator
from typing import Any

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import Bus, RequestLimits
from emcp_bus.config.capabilities import RiskTier
from emcp_bus.config.configuration import Definition, Definitions
from emcp_bus.config.exposure import needs_https
from emcp_bus.control.importing.importer import Importer, Report
from emcp_bus.control.importing.proposals import Proposal
from emcp_bus.errors import BusError
from emcp_bus.fabric.backend import CredentialRejected
from emcp_bus.fabric.offers import offer_of, open_fabric

_DESTROYING = {"delete", "destroy", "drop", "erase", "purge", "remove", "truncate", "wipe"}
_WEIGHTY = {"deploy", "eval", "exec", "execute", "pay", "refund", "shell", "transfer", "withdraw"}


def import_server(
    importer: Importer,
    name: str,
    settings: dict[str, Any],
    read_from: str | None = None,
    trust_hints: bool = False,
) -> Report:
    """`read_from` is the address to ask now, if it is not the one in the backend's file."""
    report = Report(name)
    backend = importer.declare(name, settings, report)
    if read_from:
        backend = _reached_at(read_from, backend, importer.configuration.bus)
    try:
        take_offer(importer, backend, report, trust_hints)
    except BusError as error:
        if isinstance(error, CredentialRejected) and backend.credential_mode == "none":
            error.advice = (
                "It asks for a credential: name the variable that holds one with --token-env."
            )
        error.advice = "\n".join(filter(None, [error.advice, *report.notes]))
        raise
    return report


def _reached_at(address: str, backend: Backend, bus: Bus) -> Backend:
    """Its credential goes to that address, which `check` never sees."""
    if backend.url is None:
        message = f"{backend.name} is already a backend that runs a command"
        raise BusError(message, "Use another --name.")
    if needs_https(bus, address) and not backend.allow_plain_http:
        advice = "Use https://, or accept the risk with the backend's allow_plain_http."
        raise BusError("the address to read from needs HTTPS in production", advice)
    return backend.model_copy(update={"url": address})


def take_offer(importer: Importer, backend: Backend, report: Report, trust_hints: bool) -> None:
    offered = asyncio.run(_discover(backend, importer.configuration.bus.limits))
    importer.merge(proposals_for(offered, trust_hints), report)


async def _discover(backend: Backend, limits: RequestLimits) -> Definitions:
    async with open_fabric([backend], limits) as fabric:
        return await offer_of(fabric, backend.name)


def proposals_for(offered: Definitions, trust_hints: bool) -> Iterator[Proposal]:
    for name, tool in offered.get("tool", {}).items():
        tier, reason = _tier(name, tool, trust_hints)
        yield Proposal("tool", name, name, {"tool": name}, tool, tier, reason)
    for name, prompt in offered.get("prompt", {}).items():
        route = {"prompt": name}
        yield Proposal("prompt", name, f"prompt.{name}", route, prompt, "R1", "a prompt is read")
    for uri, resource in offered.get("resource", {}).items():
        label = f"resource.{resource.get('name') or uri}".lower()
        yield Proposal("resource", uri, label, {"uri": uri}, resource, "R1", "a resource is read")


def _tier(name: str, tool: Definition, trust_hints: bool) -> tuple[RiskTier, str]:
    """A server's hints can raise the tier, and lower it only if the operator trusts them."""
    hints = tool.get("annotations")
    hints = hints if isinstance(hints, dict) else {}
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    read_only = hints.get("readOnlyHint") is True
    if read_only and trust_hints:
        return "R1", "its server says that it only reads"
    if hints.get("destructiveHint") is True and not read_only:
        return "R4", "its server says that it is destructive"
    if words & _DESTROYING:
        return "R4", "its name suggests that it destroys"
    if words & _WEIGHTY:
        return "R3", "its name suggests a high impact"
    if read_only:
        return "R2", "its read-only hint is unverified; if true, use R1 and no side effects"
    return "R2", "it may write"
