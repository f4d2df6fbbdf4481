"""Asking a backend what it offers, outside any call."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import RequestLimits
from emcp_bus.config.configuration import Definitions
from emcp_bus.fabric.backend import Forwarding
from emcp_bus.fabric.fabric import Fabric


@asynccontextmanager
async def open_fabric(backends: Iterable[Backend], limits: RequestLimits) -> AsyncIterator[Fabric]:
    """For the length of one command."""
    fabric = Fabric()
    fabric.configure({backend.name: backend for backend in backends}, limits)
    try:
        yield fabric
    finally:
        await fabric.close()


async def offer_of(fabric: Fabric, backend: str) -> Definitions:
    """Asked in the bus's own name. Raises BusError."""
    forwarding = Forwarding(headers=await fabric.credentials(backend, None))
    return await fabric.connection(backend).definitions(forwarding)
