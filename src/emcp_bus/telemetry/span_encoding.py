"""Spans as OTLP's protobuf.

The SDK's encoder builds two messages for each attribute of each span, which is most of what tracing
costs a call. The gateway's spans repeat nearly all their attributes, so here each is encoded once.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, starmap

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, SpanFlags
from opentelemetry.sdk.trace import ReadableSpan

_LOCAL = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_MOST_TEXT = 4096
"""In one span. More is traced content, which the cache must not keep in memory."""


def export_request(spans: Sequence[ReadableSpan]) -> bytes:
    """The spans are of one provider, and so of one resource."""
    parts = []
    for _, (first, *rest) in groupby(spans, lambda span: id(span.instrumentation_scope)):
        request = encode_spans([first])
        scope = request.resource_spans[0].scope_spans[0]
        if unusual := [span for span in rest if not _add_if_plain(span, scope)]:
            scope.spans.extend(encode_spans(unusual).resource_spans[0].scope_spans[0].spans)
        parts.append(request.SerializeToString())
    return b"".join(parts)  # In protobuf, messages that follow each other are merged.


def _add_if_plain(span: ReadableSpan, scope: ScopeSpans) -> bool:
    """A plain span has only a little text for attributes, and no event, link or trace state."""
    context, parent, status = span.context, span.parent, span.status
    attributes = span.attributes.copy()  # type: ignore[attr-defined]
    if (
        context.trace_state
        or span.events
        or span.links
        or span.dropped_attributes + span.dropped_events + span.dropped_links
        or set(map(type, attributes.values())) != {str}
        or sum(map(len, attributes.values())) > _MOST_TEXT
    ):
        return False
    encoded = scope.spans.add(
        trace_id=context.trace_id.to_bytes(16),
        span_id=context.span_id.to_bytes(8),
        parent_span_id=parent.span_id.to_bytes(8) if parent else None,
        flags=_REMOTE if parent and parent.is_remote else _LOCAL,
        name=span.name,
        kind=span.kind.value + 1,  # OTLP's kinds begin with "unspecified".
        start_time_unix_nano=span.start_time,
        end_time_unix_nano=span.end_time,
        status={"code": status.status_code.value, "message": status.description},
    )
    encoded.MergeFromString(b"".join(starmap(_attribute, attributes.items())))
    return True


@lru_cache(maxsize=1024)
def _attribute(key: str, value: str) -> bytes:
    """A span that has nothing else, to be merged into others."""
    span = Span()
    span.attributes.add(key=key).value.string_value = value
    return bytes(span.SerializeToString())
