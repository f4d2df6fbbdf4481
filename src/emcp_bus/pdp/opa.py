"""Asking OPA, which can only make a decision stricter."""

import asyncio
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import msgspec
from pydantic import ByteSize

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import Opa, RequestLimits
from emcp_bus.errors import BusError
from emcp_bus.fabric.backend import BackendError
from emcp_bus.pdp.checks import Request, client_view, tool_view
from emcp_bus.pdp.decision import Outcome
from emcp_bus.wire.json import encode

if TYPE_CHECKING:
    from emcp_bus.fabric.http import HttpClient

_HEADERS = {"Content-Type": "application/json"}
_MAX_REPLY = ByteSize(64 * 1024)
_MAX_REASON = 500


class OpaUnavailableError(BusError):
    """OPA is down or slow, or its answer is undefined or malformed."""


class OpaAnswer(NamedTuple):
    outcome: Outcome
    reason: str | None = None
    revision: str = ""
    """Of all the bundles that OPA had loaded."""


class _Result(msgspec.Struct, forbid_unknown_fields=True):
    # A stray member, such as "deny": true, is a mistake that must not pass for consent.
    outcome: Outcome
    reason: str | None = None


class _Bundle(msgspec.Struct):
    revision: str = ""


class _Provenance(msgspec.Struct):
    bundles: dict[str, _Bundle] = {}


class _Reply(msgspec.Struct):
    result: _Result | None = None
    provenance: _Provenance = msgspec.field(default_factory=_Provenance)


_read_reply = msgspec.json.Decoder(_Reply).decode


def opa_input(request: Request) -> dict[str, Any]:
    return {
        "client": client_view(request),
        "claims": dict(request.caller.claims),
        "tool": tool_view(request.manifest),
        "args": request.arguments,
        "facts": request.facts,
        "now": datetime.fromtimestamp(request.now, UTC),
    }


class OpaClient:
    def __init__(self) -> None:
        # A call that began under an earlier revision may still be asking that revision's OPA.
        self._clients: dict[tuple[str, str], tuple[HttpClient, str]] = {}

    async def ask_opa(self, settings: Opa, document: dict[str, Any]) -> OpaAnswer:
        """Raises OpaUnavailableError."""
        # Before OPA's time starts: a command's first query has aiohttp to load.
        if (key := (settings.url, settings.decision)) not in self._clients:
            self._clients[key] = _client_of(settings)
        try:
            async with asyncio.timeout(settings.timeout):
                reply = _read_reply(await _post(*self._clients[key], encode({"input": document})))
        except TimeoutError:
            raise OpaUnavailableError(f"OPA gave no answer in {settings.timeout:g} s") from None
        except BackendError as error:
            raise OpaUnavailableError(error.message.replace("the backend", "OPA")) from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise OpaUnavailableError(f"OPA's answer is malformed: {error}") from None
        if reply.result is None:
            raise OpaUnavailableError(f"OPA has no value for {settings.decision.strip('/')}")
        revisions = sorted(bundle.revision for bundle in reply.provenance.bundles.values())
        reason = reply.result.reason and reply.result.reason[:_MAX_REASON]
        return OpaAnswer(reply.result.outcome, reason, ",".join(revisions))

    async def close(self) -> None:
        while self._clients:
            _, (http, _) = self._clients.popitem()
            await http.close()


async def _post(http: "HttpClient", target: str, body: bytes) -> bytes | bytearray:
    response = await http.send("POST", target, _HEADERS, body)
    if response.status != 200:
        response.release()
        raise OpaUnavailableError(f"OPA answered with HTTP {response.status}")
    return await response.read()


def _client_of(settings: Opa) -> tuple["HttpClient", str]:
    """With the path and query to post to."""
    from emcp_bus.fabric.http import HttpClient  # Commands without OPA need not load aiohttp.

    http = HttpClient(Backend(name="opa", url=settings.url), RequestLimits(result_size=_MAX_REPLY))
    path = f"{http.url.raw_path.rstrip('/')}/v1/data/{quote(settings.decision.strip('/'))}"
    # Unless errors are strict, a failing built-in just leaves a `deny` rule undefined.
    return http, f"{path}?provenance=true&strict-builtin-errors=true"
