"""The SDK's batched export, counting each span that is lost on the way."""

import os
from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

from emcp_bus.telemetry.metrics import metrics
from emcp_bus.telemetry.span_encoding import export_request

_QUEUE_SIZE = 8192


class _CountingExporter(OTLPSpanExporter):
    taken = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.taken += len(spans)
        is_sent = False
        try:
            # The SDK has no public way to send what is encoded already.
            is_sent = self._client.export(export_request(spans)).success
        finally:
            if not is_sent:
                metrics.spans_dropped["export_failed"] += len(spans)
        return SpanExportResult.SUCCESS if is_sent else SpanExportResult.FAILURE


class CountingProcessor(BatchSpanProcessor):
    """Turns a span away before the SDK's queue would drop one unseen."""

    def __init__(self) -> None:
        size = os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE", "")
        self._room = int(size) if size.isdecimal() else _QUEUE_SIZE
        self._given = 0
        self._counting = _CountingExporter()
        super().__init__(self._counting, max_queue_size=self._room)

    def on_end(self, span: ReadableSpan) -> None:
        if span.context is None or not span.context.trace_flags.sampled:
            return
        if self._given - self._counting.taken >= self._room:
            metrics.spans_dropped["queue_full"] += 1
        else:
            self._given += 1
            super().on_end(span)
