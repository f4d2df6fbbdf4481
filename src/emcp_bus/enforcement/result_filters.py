"""Result filters: the redactor, applied to the data in MCP messages and never to their frame."""

import asyncio
import base64
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

from msgspec import Raw

from emcp_bus.config.capabilities import Manifest
from emcp_bus.config.filters import ResultFilter
from emcp_bus.config.patterns import matches
from emcp_bus.config.profiles import Profile
from emcp_bus.enforcement.filtered_schemas import filtered_form, loosened
from emcp_bus.fabric.backend import BackendError
from emcp_bus.telemetry.redaction import WITHHELD, Redactor
from emcp_bus.wire.json import Result, decode, encode
from emcp_bus.wire.revisions import META_PREFIX

_FILTER_IN_THREAD_FROM = 16 * 1024
# Threads of their own, so that large results cannot keep the store waiting for one.
_threads = ThreadPoolExecutor(4, "result-filter")
_MARKER = re.compile(r"\[redacted:(\w+)\]")
# A filter that drops `name` or `text` means the company's fields, not these of the protocol.
_FRAME = frozenset(
    """
    action annotations audience cacheScope completion content contents costPriority description
    hints icons id includeContext intelligencePriority isError lastModified level logger message
    messages method mimeType mode modelPreferences name params resource resultType role sizes
    speedPriority stopSequences systemPrompt text theme title toolChoice tools toolUseId type values
    """.split()  # noqa: SIM905
)
_COUNTS = frozenset(
    {
        "code",
        "hasMore",
        "maxTokens",
        "priority",
        "progress",
        "size",
        "temperature",
        "total",
        "ttlMs",
    }
)
# The first is the caller's own, and the gateway encrypts the second.
_OPAQUE = frozenset({"progressToken", "requestState"})


class ResultRedactor:
    def __init__(self, filters: tuple[ResultFilter, ...]) -> None:
        phones = [each for each in filters if "phone" in each.detect]
        self._redactor = Redactor(
            drop=[name for each in filters for name in each.drop],
            mask=[name for each in filters for name in each.mask],
            detect=[kind for each in filters for kind in each.detect],
            phone_regions={region for each in phones for region in each.phone_regions},
        )
        self._passes_binary = all(each.binary == "pass" for each in filters)
        self._special: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("uri", "url", "src"), self._uri),
            **dict.fromkeys(("requestedSchema", "inputSchema"), self._form),
            **dict.fromkeys(("structuredContent", "data", "input"), self._redactor.value),
            "inputRequests": self._input_requests,
            "_meta": self._meta,
        }

    async def result(self, result: Result, completing: str | None = None) -> Result:
        """`completing` names the argument that a completion suggests values for."""
        if completing is not None and self._redactor.action_for(completing):
            return {"completion": Raw(b'{"values":[]}')}
        if sum(map(len, result.values())) < _FILTER_IN_THREAD_FROM:
            return self._result(result)
        return await asyncio.get_running_loop().run_in_executor(_threads, self._result, result)

    def notification(self, params: dict[str, Any]) -> dict[str, Any]:
        return self._frame(params)

    def error(self, error: dict[str, Any]) -> dict[str, Any]:
        return self._frame(error)

    def output_schema(self, schema: Any) -> Any:
        """What to list, so that a client which validates a filtered result accepts it."""
        return loosened(schema, self._redactor)

    def _result(self, result: Result) -> Result:
        try:
            members = {name: decode(bytes(raw)) for name, raw in result.items()}
            return {name: Raw(encode(value)) for name, value in self._frame(members).items()}
        except (ValueError, RecursionError) as error:
            message = "the result is withheld, because a filter could not read it"
            raise BackendError(message, may_have_run=True) from error

    def _frame(self, members: dict[str, Any]) -> dict[str, Any]:
        is_media = members.get("type") in ("image", "audio")
        if is_media and not self._passes_binary:
            return {"type": "text", "text": WITHHELD}
        framed, unknown = {}, {}
        for name, value in members.items():
            is_count = name in _COUNTS and not isinstance(value, str | list | dict)
            if is_count or name in _OPAQUE or (is_media and name == "data"):
                framed[name] = value
            elif name in _FRAME:
                framed[name] = self._in_frame(value)
            elif special := self._special.get(name):
                framed[name] = special(value)
            elif name != "blob":
                unknown[name] = value
        if "blob" in members:
            framed |= self._blob(members["blob"], str(members.get("mimeType")))
        return framed | self._data(unknown) if unknown else framed

    def _in_frame(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._in_frame(member) for member in value]
        return self._frame(value) if isinstance(value, dict) else self._redactor.value(value)

    def _data(self, members: dict[str, Any]) -> dict[str, Any]:
        filtered = self._redactor.value(members)
        return filtered if isinstance(filtered, dict) else {}

    def _meta(self, meta: Any) -> dict[str, Any]:
        members = meta if isinstance(meta, dict) else {}
        ours = {name: value for name, value in members.items() if name.startswith(META_PREFIX)}
        others = {name: value for name, value in members.items() if name not in ours}
        return {name: self._in_frame(value) for name, value in ours.items()} | self._data(others)

    def _uri(self, uri: Any) -> str:
        shown = self._redactor.text(str(uri))
        # Clients parse a URI, and brackets would not pass.
        return "about:withheld" if shown == WITHHELD else _MARKER.sub(r"redacted-\1", shown)

    def _form(self, schema: Any) -> Any:
        return filtered_form(schema, self._redactor)

    def _input_requests(self, requests: Any) -> Any:
        if not isinstance(requests, dict):
            return self._redactor.value(requests)
        # The answers come back under these keys, so one that needs masking cannot be asked.
        return {
            key: self._in_frame(request)
            for key, request in requests.items()
            if self._redactor.detected(key) == key
        }

    def _blob(self, blob: Any, media_type: str) -> dict[str, Any]:
        if media_type.startswith("text/") or media_type.partition(";")[0].endswith("json"):
            try:
                text = base64.b64decode(blob, validate=True).decode()
            except (ValueError, TypeError):
                text = "\0"
            # UTF-16 passes for UTF-8, with a NUL beside each letter.
            if "\0" not in text:
                return {"blob": base64.b64encode(self._redactor.text(text).encode()).decode()}
        elif self._passes_binary:
            return {"blob": blob}
        return {"mimeType": "text/plain", "text": WITHHELD}


def redactor_for(profile: Profile, manifest: Manifest) -> ResultRedactor | None:
    """The profile's filters and the capability's, together."""
    if not (profile.result_filters or manifest.result_filters):
        return None
    filters = (*profile.result_filters, *manifest.result_filters)
    applying = tuple(each for each in filters if matches(each.tools, manifest.name))
    return _redactor(applying) if applying else None


_redactor = lru_cache(maxsize=1024)(ResultRedactor)
