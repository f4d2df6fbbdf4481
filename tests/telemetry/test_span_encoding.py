import random
import tracemalloc

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from emcp_bus.telemetry.span_encoding import export_request

CALLER = {"traceparent": f"00-{'0a' * 16}-{'0b' * 8}-01"}
VALUES = ["", "1", "ação", "x" * 300] * 5 + [1, True, 1.0, ("a", "b")]


def generated_spans(count):
    chance, kept = random.Random(3), InMemorySpanExporter()
    provider = TracerProvider(span_limits=SpanLimits(max_attributes=4), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(kept))
    tracers = [provider.get_tracer("usual")] * 20 + [provider.get_tracer("other", "2")]
    remote = TraceContextTextMapPropagator().extract
    parents = [Context(), remote(CALLER), remote(CALLER | {"tracestate": "a=1,b=2"})]
    parents.append(set_span_in_context(local := tracers[0].start_span("local")))
    for number in range(count):
        attributes = {key: chance.choice(VALUES) for key in "abcde"[: chance.randrange(6)]}
        span = chance.choice(tracers).start_span(
            f"span {number}", chance.choice(parents), chance.choice(list(SpanKind)), attributes
        )
        if chance.random() < 0.1:
            span.add_event("event")
        if chance.random() < 0.1:
            span.add_link(local.get_span_context())
        if chance.random() < 0.3:
            span.set_status(StatusCode.ERROR, chance.choice([None, "why"]))
        span.end()
    return kept.get_finished_spans()


def by_name(request):
    return {
        span.name: (of_resource.resource, of_scope.scope, span)
        for of_resource in request.resource_spans
        for of_scope in of_resource.scope_spans
        for span in of_scope.spans
    }


def test_spans_are_encoded_as_the_sdk_encodes_them():
    spans = generated_spans(500)
    ours = by_name(ExportTraceServiceRequest.FromString(export_request(spans)))
    assert len(ours) == 500
    assert ours == by_name(encode_spans(spans))


def test_traced_content_is_not_kept_once_it_is_encoded():
    tracer, size = TracerProvider(shutdown_on_exit=False).get_tracer("agent"), 1_000_000
    tracemalloc.start()
    try:
        for letter in "abcdefghij":
            span = tracer.start_span("execute_tool", attributes={"result": letter * size})
            span.end()
            assert export_request([span, span]).count(letter.encode() * size) == 2
        del span
        assert tracemalloc.get_traced_memory()[0] < 3 * size
    finally:
        tracemalloc.stop()
