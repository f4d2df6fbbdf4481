"""A small synchronous MCP client that shows a reply as it came over the wire."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx2

from emcp_bus.wire.mirrored_headers import encode_value
from emcp_bus.wire.revisions import META_CAPABILITIES, META_VERSION, MODERN

Json = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Reply:
    http: httpx2.Response

    def __repr__(self) -> str:
        return f"HTTP {self.status} {self.http.text[:600]}"

    @property
    def status(self) -> int:
        return self.http.status_code

    @cached_property
    def message(self) -> Json:
        """The JSON body, or the last message of an event stream."""
        text = self.http.text
        if self.http.headers.get("content-type", "").startswith("text/event-stream"):
            text = [line[5:] for line in text.split("\n") if line.startswith("data:")][-1]
        message: Json = json.loads(text)
        return message

    @property
    def result(self) -> Json:
        result: Json = self.message.get("result", {})
        return result

    @property
    def ok(self) -> bool:
        return self.status == 200 and "result" in self.message and not self.result.get("isError")

    @property
    def data(self) -> Any:
        return self.result.get("structuredContent")

    @property
    def text(self) -> str:
        return "\n".join(part.get("text", "") for part in self.result.get("content", ()))

    @property
    def decision(self) -> Json:
        decision: Json = self.result.get("_meta", {}).get("emcp/decision", {})
        return decision

    @property
    def approval_id(self) -> str:
        return str(self.decision["approval_id"])

    @property
    def verdict(self) -> str:
        """`OK`, a reason code without its approval id, `TOOL_ERROR`, or `HTTP <status>`."""
        if self.status != 200:
            return f"HTTP {self.status}"
        if self.ok:
            return "OK"
        if "error" in self.message:
            return f"ERROR {self.message['error']['code']}"
        if self.decision.get("outcome", "ALLOW") == "ALLOW":
            return "TOOL_ERROR"
        return ":".join(self.decision["reason_code"].split(":")[:2])


def build_request(method: str, params: Json | None = None) -> tuple[dict[str, str], Json]:
    """The headers and the body of one request in the newest revision."""
    params = params or {}
    meta = {META_VERSION: MODERN, META_CAPABILITIES: {}, **params.get("_meta", {})}
    headers = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": MODERN,
        "Mcp-Method": method,
    }
    if name := params.get("name") or params.get("uri"):
        headers["Mcp-Name"] = encode_value(name)
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}
    return headers, body


def send(
    http: httpx2.Client,
    url: str,
    token: str | None,
    method: str,
    params: Json | None = None,
    headers: Mapping[str, str] | None = None,
) -> Reply:
    sent, body = build_request(method, params)
    if token:
        sent["Authorization"] = f"Bearer {token}"
    return Reply(http.post(url, json=body, headers={**sent, **(headers or {})}))
