"""What a route asks FastAPI for."""

from typing import Annotated

from fastapi import Depends, Request

from emcp_bus.admin.plane import Plane
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.store.database import Store


def plane_of(request: Request) -> Plane:
    plane: Plane = request.app.state.plane
    return plane


async def _store(request: Request) -> Store:
    return plane_of(request).store


async def _snapshot(request: Request) -> Snapshot:
    return await plane_of(request).snapshot_in_time()


TheStore = Annotated[Store, Depends(_store)]
InForce = Annotated[Snapshot, Depends(_snapshot)]
