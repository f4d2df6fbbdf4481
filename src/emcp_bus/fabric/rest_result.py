"""An HTTP reply as a tool's result."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw

from emcp_bus.config.rest import FORM, essence, is_json
from emcp_bus.wire.json import Result, encode

MAX_ERROR_TEXT = 16_384

_CHARSET = re.compile(r"charset=\"?([\w.:-]+)", re.IGNORECASE)
_TEXT_SUFFIXES = ("xml", "yaml", "ndjson", "jsonl", "javascript")
_ANY_BYTES = "application/octet-stream"
_TRUE = Raw(b"true")
_check_json = msgspec.json.Decoder(Raw).decode

Body = bytes | bytearray


def success(body: Body, content_type: str, capability: str) -> Result:
    if not body:
        return _result()
    media_type = essence(content_type)
    text = _as_text(body, content_type)
    if text is None:
        is_named = media_type and media_type.isascii()
        return _result(_binary(body, media_type if is_named else _ANY_BYTES, capability))
    result = _result({"type": "text", "text": text})
    if is_json(media_type) and (structured := _as_json(text)) is not None:
        result["structuredContent"] = structured
    return result


def refusal(status: int, body: Body, content_type: str, secrets: Iterable[str]) -> Result:
    """A 4xx reply says what was wrong with the call, which the model needs in order to mend it."""
    text = _as_text(body, content_type) or ""
    for secret in filter(None, secrets):
        # Error pages like to quote the request, some of them with escapes.
        for spelling in (secret, quote(secret, safe=""), secret.replace("/", "\\/")):
            text = text.replace(spelling, "[redacted]")
    if len(text) > MAX_ERROR_TEXT:
        # Result filters could not find the fields in half a JSON document.
        text = "" if is_json(content_type) else f"{text[:MAX_ERROR_TEXT]}..."
    blocks = [f"The API refused the call with HTTP {status}.", text]
    # The reply has a block of its own, where result filters can read it as JSON.
    return {**_result(*({"type": "text", "text": b} for b in blocks if b)), "isError": _TRUE}


def tool_error(text: str) -> Result:
    return {**_result({"type": "text", "text": text}), "isError": _TRUE}


def _result(*content: dict[str, Any]) -> Result:
    return {"content": Raw(encode(content))}


def _as_text(body: Body, content_type: str) -> str | None:
    """None for what is not text, or not in the encoding that it claims."""
    if (decoding := _decoding(content_type)) is None:
        return None
    try:
        text = body.decode(*decoding).removeprefix("\ufeff")
    except (LookupError, ValueError):
        return None
    # Some charsets can spell half a surrogate pair, which JSON in UTF-8 cannot.
    return text if decoding[0] == "utf-8" else text.encode(errors="replace").decode()


@lru_cache(maxsize=64)
def _decoding(content_type: str) -> tuple[str, str] | None:
    """The encoding of a type of text, and what to do about errors."""
    media_type = essence(content_type)
    textual = media_type.startswith("text/") or media_type.endswith(_TEXT_SUFFIXES)
    if not (textual or is_json(media_type) or media_type in ("", FORM)):
        return None
    charset = _CHARSET.search(content_type)
    # Were a stray byte to make it binary, result filters could not read it.
    return charset[1].lower() if charset else "utf-8", "replace" if media_type else "strict"


def _as_json(text: str) -> Raw | None:
    try:
        # Line breaks go, since a result may travel as one line of an event stream.
        return Raw(msgspec.json.format(_check_json(text), indent=-1))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _binary(body: Body, media_type: str, capability: str) -> dict[str, Any]:
    """The encoder writes bytes as base64."""
    family = media_type.partition("/")[0]
    if family in ("image", "audio"):
        return {"type": family, "data": body, "mimeType": media_type}
    resource = {"uri": f"emcp://reply/{capability}", "mimeType": media_type, "blob": body}
    return {"type": "resource", "resource": resource}
