"""JSON in and out with exact numbers, which FastAPI's own would turn into floats."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import msgspec
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from emcp_bus.errors import BusError
from emcp_bus.wire.json import decode, encode

M = TypeVar("M", bound=BaseModel)
F = TypeVar("F", bound=Callable[..., Any])

_MEDIA_TYPE = "application/json"
_types: dict[str, tuple[Any, type[BaseModel] | None]] = {}


@dataclass(frozen=True)
class Refusal:
    error: str
    advice: str | None


class Json(Response):
    media_type = _MEDIA_TYPE

    def render(self, content: Any) -> bytes:
        return encode(content)


def read_object(text: bytes, what: str) -> dict[str, Any]:
    try:
        value = decode(text.strip() or b"{}")
    except ValueError as error:
        raise BusError(f"{what} must be JSON: {error}.") from None
    if not isinstance(value, dict):
        raise BusError(f'{what} must be a JSON object, like {{"id": 7}}.')
    return value


def body_of(model: type[M]) -> Callable[[Request], Awaitable[M]]:
    async def read(request: Request) -> M:
        return model.model_validate(read_object(await request.body(), "The body"))

    return read


def described(gives: Any, takes: type[BaseModel] | None = None) -> Callable[[F], F]:
    """Notes a route's types. Their schemas are made when the OpenAPI document is asked for."""

    def note(endpoint: F) -> F:
        _types[endpoint.__name__] = gives, takes
        return endpoint

    return note


def describe_replies(app: FastAPI) -> None:
    generate = app.openapi

    @cache
    def completed() -> dict[str, Any]:
        document = generate()
        schemas = document["components"].setdefault("schemas", {})
        for operation in (each for path in document["paths"].values() for each in path.values()):
            replies = operation["responses"]
            replies.pop("422", None)  # FastAPI's own, which is never given.
            replies["4XX"] = _reply(Refusal, "Refused.", schemas)
            gives, takes = _types.get(operation["operationId"], (None, None))
            if gives:
                replies["200"] = _reply(gives, "Done.", schemas)
            if takes:
                operation["requestBody"] = _content(takes.model_json_schema())
        del schemas["HTTPValidationError"], schemas["ValidationError"]
        return document

    app.openapi = completed  # type: ignore[method-assign]


def _reply(kind: Any, description: str, schemas: dict[str, Any]) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components(
        [kind], ref_template="#/components/schemas/{name}", schema_hook=lambda _: {"type": "object"}
    )
    schemas.update(components)
    return {"description": description, **_content(schema)}


def _content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {_MEDIA_TYPE: {"schema": schema}}}
