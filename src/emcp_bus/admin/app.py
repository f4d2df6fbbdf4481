"""The API and the console, which `front` guards and loads."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response

from emcp_bus.admin import api, exact
from emcp_bus.admin.failures import FORESEEN, failure_of
from emcp_bus.admin.front import metrics
from emcp_bus.admin.plane import Plane
from emcp_bus.console import site


def build_app(plane: Plane) -> FastAPI:
    app = FastAPI(
        title="Enterprise MCP Service Bus: admin API",
        summary="Approve, revoke and investigate. Configuration changes only by `emcp apply`.",
        version=version("emcp-bus"),
        # These pages would load scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        # FastAPI's own would send URLs, and so sign-in codes, to the bus's collector.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.plane = plane
    for kind in FORESEEN:
        app.add_exception_handler(kind, _answer_failure)
    app.include_router(api.router)
    app.include_router(site.router, include_in_schema=False)
    # The front answers it. Here it gives other methods their 405, and /metrics/ its redirect.
    app.add_api_route("/metrics", metrics, include_in_schema=False)
    exact.describe_replies(app)
    return app


async def _answer_failure(request: Request, error: Exception) -> Response:
    is_for_a_program = request.url.path.startswith(f"{api.router.prefix}/")
    if not is_for_a_program:
        return site.failure_page(request, error)
    status, message, advice = failure_of(error)
    challenge = {"www-authenticate": "Bearer"} if status == 401 else None
    return exact.Json(exact.Refusal(message, advice), status, challenge)
