"""A real Jaeger on loopback.

conda-forge's is older than OTLP, so a relay decodes what the exporters send and hands it to Jaeger
in Zipkin's format.
"""

from contextlib import contextmanager

import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.support import Process, counterparts, free_port, serve_asgi, wait_until

_UNUSED_LISTENERS = (
    "admin.http.host-port",
    "http-server.host-port",
    "collector.http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
    "collector.grpc-server.host-port",
)
_KINDS = {Span.SPAN_KIND_SERVER: "SERVER", Span.SPAN_KIND_CLIENT: "CLIENT"}


class Jaeger:
    def __init__(self, otlp_url, query_url):
        self.otlp_url, self._query_url = otlp_url, query_url

    def trace(self, trace_id, until):
        """Its spans, once `until(spans)` holds."""

        def complete():
            spans = self._spans(trace_id)
            return spans if spans and until(spans) else None

        return wait_until(complete, f"the trace {trace_id}")

    def _spans(self, trace_id):
        reply = httpx2.get(f"{self._query_url}/api/traces/{trace_id}", trust_env=False, timeout=60)
        return [
            {
                "id": span["spanID"],
                "parent": next((each["spanID"] for each in span["references"]), None),
                "service": trace["processes"][span["processID"]]["serviceName"],
                "name": span["operationName"],
                **{tag["key"]: tag["value"] for tag in span["tags"]},
            }
            for trace in reply.json()["data"] or ()
            for span in trace["spans"]
        ]


@contextmanager
def running_jaeger():
    intake, query = free_port(), free_port()
    ports = {name: free_port() for name in _UNUSED_LISTENERS}
    ports |= {"collector.zipkin.host-port": intake, "query.http-server.host-port": query}
    ports["reporter.grpc.host-port"] = ports["collector.grpc-server.host-port"]
    command = [counterparts.program("jaeger-all-in-one"), "--log-level=error"]
    command += [f"--{name}=127.0.0.1:{port}" for name, port in ports.items()]
    # Jaeger would trace itself, to a port that is not ours.
    with Process(command, {"JAEGER_DISABLED": "true"}) as process:
        process.wait_for_port(intake).wait_for_port(query)
        with serve_asgi(_relay(f"http://127.0.0.1:{intake}")) as otlp_url:
            yield Jaeger(otlp_url, f"http://127.0.0.1:{query}")


def _relay(zipkin_url):
    async def traces(request):
        export = ExportTraceServiceRequest.FromString(await request.body())
        spans = [
            _as_zipkin(span, _attributes(of_service.resource)["service.name"])
            for of_service in export.resource_spans
            for of_scope in of_service.scope_spans
            for span in of_scope.spans
        ]
        async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
            (await http.post(f"{zipkin_url}/api/v2/spans", json=spans)).raise_for_status()
        return Response(media_type="application/x-protobuf")

    return Starlette(routes=[Route("/v1/traces", traces, methods=["POST"])])


def _as_zipkin(span, service):
    fields = {
        "traceId": span.trace_id.hex(),
        "id": span.span_id.hex(),
        "parentId": span.parent_span_id.hex(),
        "name": span.name,
        "kind": _KINDS.get(span.kind),
        "timestamp": span.start_time_unix_nano // 1000,
        "duration": max(1, (span.end_time_unix_nano - span.start_time_unix_nano) // 1000),
        "localEndpoint": {"serviceName": service},
        "tags": _attributes(span),
    }
    return {key: value for key, value in fields.items() if value}


def _attributes(owner):
    return {a.key: str(getattr(a.value, a.value.WhichOneof("value"))) for a in owner.attributes}
