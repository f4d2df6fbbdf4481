"""One trace from an agent, through the bus, to a backend, as a real Jaeger holds it."""

import secrets
import sys
from contextlib import ExitStack

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from starlette.responses import Response

from emcp_bus.agent_runtime import GatewayClient
from emcp_bus.demo.company import Company
from emcp_bus.errors import BusError
from emcp_bus.telemetry.metrics import metrics
from emcp_bus.telemetry.span_export import CountingProcessor
from emcp_bus.telemetry.tracing import start_tracing
from tests.support import NOWHERE, Process, free_port
from tests.support.example_agents import agent_tokens
from tests.support.folders import replace_in
from tests.support.http_stub import http_stub
from tests.support.jaeger import running_jaeger

DOMAINS = ("sales", "finance", "office", "compliance", "shipping")
# The official SDK makes the backend's spans, once the process has a provider.
TRACED_SERVERS = """
import sys
from emcp_bus.demo.servers import serve
from emcp_bus.telemetry.tracing import start_tracing
start_tracing("servers")
serve(port=int(sys.argv[1]))
"""
CALLER_SPAN = "00f067aa0ba902b7"
CARD = "4111 1111 1111 1111"


@pytest.fixture(scope="module")
def jaeger():
    with running_jaeger() as running:
        yield running


@pytest.fixture(scope="module")
def bus(jaeger, tmp_path_factory):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.otlp_url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
    env["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
    with ExitStack() as stack:

        def move_the_servers(folder):
            port, path = free_port(), folder / "backends" / "domains.yaml"
            tokens = {f"{n.upper()}_TOKEN": (folder / ".secrets" / n).read_text() for n in DOMAINS}
            servers = Process([sys.executable, "-c", TRACED_SERVERS, str(port)], env | tokens)
            stack.enter_context(servers).wait_for_port(port)
            moved = f"http://127.0.0.1:{port}/sales/mcp"
            replace_in(path, company.backend_url("sales"), moved)
            company.shipping = stack.enter_context(http_stub(lambda _: {"shipments": []}))
            rest = company.backend_url("shipping").removesuffix("/mcp")
            replace_in(folder / "backends" / "shipping.yaml", rest, company.shipping.url)

        company = Company(tmp_path_factory.mktemp("company"), env, prepare=move_the_servers)
        yield stack.enter_context(company)


def of_the_bus(spans, kind):
    return [each for each in spans if (each["service"], each["span.kind"]) == ("emcp-bus", kind)]


@pytest.fixture
def traced(bus, jaeger):
    """Makes a call, and gives the bus's server span."""

    def traced(client, tool, arguments=None, in_header=False):
        trace_id = secrets.token_hex(16)
        context = {"traceparent": f"00-{trace_id}-{CALLER_SPAN}-01"}
        bus.call(client, tool, arguments, **{"headers" if in_header else "meta": context})
        spans = jaeger.trace(trace_id, until=lambda spans: of_the_bus(spans, "server"))
        assert bus.token(client) not in repr(spans)
        return of_the_bus(spans, "server")[0]

    return traced


async def test_one_trace_runs_from_the_agent_to_the_backend(bus, jaeger):
    provider = TracerProvider(resource=Resource({"service.name": "agent"}))
    exporter = OTLPSpanExporter(f"{jaeger.otlp_url}/v1/traces")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    gateway = GatewayClient(bus.url, agent_tokens(bus))
    with provider.get_tracer("test").start_as_current_span("turn") as turn:
        order = {"order_id": "O-5001"}
        await gateway.call_tool("sales_agent", "sales.order.get", order, decision_id="d-1")
    trace_id = f"{turn.get_span_context().trace_id:032x}"

    spans = jaeger.trace(trace_id, until=lambda spans: len(spans) >= 4)
    child_of = {span["parent"]: span for span in spans}
    line = [child_of[None]]
    while line[-1]["id"] in child_of:
        line.append(child_of[line[-1]["id"]])
    call = "tools/call sales.order.get"
    assert [(span["service"], span["name"]) for span in line] == [
        *(("agent", "turn"), ("emcp-bus", call), ("emcp-bus", call), ("servers", call))
    ]
    (event,) = bus.events("tool_call_allowed", trace_id=trace_id)
    expected = {
        "span.kind": "server",
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "sales.order.get",
        "emcp.decision_id": "d-1",
        "emcp.policy_decision_id": event["policy_decision_id"],
        "emcp.entitlement_version": event["entitlement_version"],
        "emcp.policy_version": event["policy_version"],
        "jsonrpc.request.id": str(event["mcp_request_id"]),
    }
    assert expected.items() <= line[1].items()
    assert (line[2]["span.kind"], line[2]["emcp.status"]) == ("client", "completed")


def test_a_denial_is_marked_and_a_made_up_name_is_kept_out(traced):
    span = traced("sales-read-agent", "made.up", {"text": "private"})
    assert (span["name"], span["error.type"]) == ("tools/call", "tool_error")
    assert span["emcp.reason"] == "NOT_IN_ENTITLEMENT"
    assert "made.up" not in repr(span) and "private" not in repr(span)


def test_recorded_arguments_pass_the_redactor_and_restricted_ones_stay_out(traced):
    note = {"customer_id": "C-1001", "text": f"pays with {CARD}", "password": "hunter2"}
    shown = traced("sales-write-agent", "sales.customer.note", note)["gen_ai.tool.call.arguments"]
    assert "pays with [redacted:card]" in shown and "hunter2" not in shown
    payment = {"payment_id": "PAY-3001", "amount": 2500}
    span = traced("finance-payments-agent", "finance.payment.execute", payment)
    assert "PAY-3001" not in repr(span)


def test_the_http_header_stands_in_for_a_missing_context(traced):
    assert traced("sales-read-agent", "made.up", in_header=True)["parent"] == CALLER_SPAN


@pytest.mark.parametrize("context", [None, 7, {"a": []}, "00-nonsense", "x" * 10_000])
def test_a_call_with_no_usable_context_starts_a_trace_that_its_record_names(bus, jaeger, context):
    meta = {"traceparent": context, "tracestate": context}
    reply = bus.call("sales-read-agent", "made.up", meta=meta)
    (event,) = bus.events(policy_decision_id=reply.decision["policy_decision_id"])
    assert [span["parent"] for span in jaeger.trace(event["trace_id"], until=bool)] == [None]


def test_a_rest_backend_gets_the_context_as_a_header(bus, jaeger):
    trace_id = secrets.token_hex(16)
    meta = {"traceparent": f"00-{trace_id}-{CALLER_SPAN}-01"}
    assert bus.call("shipping-agent", "shipping.shipment.list", meta=meta).ok
    (span,) = of_the_bus(jaeger.trace(trace_id, until=lambda spans: len(spans) == 2), "client")
    sent = bus.shipping.received[-1].headers["traceparent"]
    assert sent.startswith(f"00-{trace_id}-{span['id']}-")


def test_a_setting_that_the_sdk_refuses_is_named(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", NOWHERE)
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "100")
    with pytest.raises(BusError, match="max_queue_size"):
        start_tracing("misconfigured")


def test_every_span_is_either_exported_or_counted_as_dropped(monkeypatch):
    before = sum(metrics.spans_dropped.values())
    with http_stub(lambda _: Response(status_code=400)) as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "10")
        monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "10")
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(CountingProcessor())
        for _ in range(500):
            provider.get_tracer("test").start_span("lost").end()
        provider.shutdown()
    assert sum(metrics.spans_dropped.values()) - before == 500
    assert min(metrics.spans_dropped.values()) > 0
