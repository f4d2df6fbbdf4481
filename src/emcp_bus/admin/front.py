"""The admin port's application. It serves the metrics, and loads the rest when that is asked for.

So a replica that is only scraped or probed spends neither time nor memory on a web framework.
"""

import asyncio
from functools import cache

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from emcp_bus.admin.guard import Guard
from emcp_bus.admin.plane import Plane


def build_front(plane: Plane) -> ASGIApp:
    @cache
    def api_and_console() -> ASGIApp:
        from emcp_bus.admin.app import build_app

        return build_app(plane)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        is_scrape = scope["path"] == "/metrics" and scope["method"] == "GET"
        app = await metrics() if is_scrape else api_and_console()
        await app(scope, receive, send)

    return Guard(route, plane)


async def metrics() -> Response:
    """Not on the pages' threads, all of which may be waiting for a store that hangs."""
    from emcp_bus.telemetry import exposition  # The first page need not wait for it to load.

    return Response(await asyncio.to_thread(exposition.render), media_type=exposition.CONTENT_TYPE)
