"""Sets up span export by the standard OTEL_* variables."""

import logging
import os
import threading
from functools import cache
from typing import TYPE_CHECKING

from emcp_bus.errors import BusError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

logger = logging.getLogger(__name__)

BUS_SERVICE = "emcp-bus"

_LAST_EXPORT_SECONDS = 3.0


def is_wanted() -> bool:
    if _is_true("OTEL_SDK_DISABLED"):
        return False
    exporter = os.environ.get("OTEL_TRACES_EXPORTER")
    return "otlp" in exporter.split(",") if exporter else bool(_otlp_setting("ENDPOINT"))


def wants_content() -> bool:
    return _is_true("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")


@cache
def start_tracing(service_name: str) -> "TracerProvider | None":
    """None if no collector is named. Spans that are still queued are sent at exit."""
    if not is_wanted():
        return None
    if (protocol := _otlp_setting("PROTOCOL")) not in (None, "http/protobuf"):
        logger.error("Tracing is off: spans go by http/protobuf only, not by %s", protocol)
        return None
    from opentelemetry import trace
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider

    from emcp_bus.telemetry.span_export import CountingProcessor

    resource = Resource.create({"service.name": service_name})
    try:
        provider = TracerProvider(resource=resource.merge(OTELResourceDetector().detect()))
        provider.add_span_processor(CountingProcessor())
    except ValueError as error:
        raise BusError(f"Tracing cannot start: {error}", "Check the OTEL_ variables.") from None
    trace.set_tracer_provider(provider)
    return provider


def stop_tracing(service_name: str) -> None:
    """For a fork, which runs no exit handlers. A collector that hangs does not hold it up."""
    if provider := start_tracing(service_name):
        last_export = threading.Thread(target=provider.shutdown, daemon=True)
        last_export.start()
        last_export.join(_LAST_EXPORT_SECONDS)


def _is_true(variable: str) -> bool:
    return os.environ.get(variable, "").lower() == "true"


def _otlp_setting(name: str) -> str | None:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") or None
