"""One OpenAPI operation as a tool's definition."""

from collections.abc import Callable
from typing import Any

import msgspec
import openapi_pydantic as openapi

from emcp_bus.config import rest
from emcp_bus.config.configuration import Definition
from emcp_bus.control.importing.openapi_document import Document, Uncarriable, typed
from emcp_bus.control.importing.openapi_schemas import Schemas

# OpenAPI says to ignore parameters of these names.
_IGNORED_HEADERS = ("accept", "content-type", "authorization")


class ToolBuilder:
    def __init__(self, document: Document, credentials: set[tuple[str, str]]) -> None:
        """`credentials` has the location and lower-case name of each place for one."""
        self.omitted: list[str] = []
        """The optional parts that cannot be carried, each with its reason."""
        self._document = document
        self._credentials = credentials | {("header", name) for name in _IGNORED_HEADERS}
        self._schemas = Schemas(document)
        self._properties: dict[str, Any] = {}
        self._required: list[str] = []
        self._layout = rest.Layout()

    def build(self, method: str, path: str, operation: dict[str, Any], shared: Any) -> Definition:
        """`shared` has the parameters of the whole path."""
        for written in self._merged(shared, operation.get("parameters"), path):
            self._optionally(self._add_parameter, written)
        if "requestBody" in operation and method not in ("GET", "HEAD"):
            self._optionally(self._add_body, self._document.resolved(operation["requestBody"]))
        elif "requestBody" in operation:
            raise Uncarriable(f"it takes a body, which a {method} request cannot carry")
        schema = {
            "type": "object",
            "properties": self._properties,
            "required": self._required,
            "additionalProperties": False,
        }
        if definitions := self._schemas.definitions():
            schema["$defs"] = definitions
        words = (str(operation.get(key) or "").strip() for key in ("summary", "description"))
        description = "\n\n".join(dict.fromkeys(filter(None, words))) or f"{method} {path}"
        name = str(operation.get("operationId") or f"{method} {path}")
        definition = {"name": name, "description": description, "inputSchema": schema}
        if layout := msgspec.to_builtins(self._layout):
            definition["_meta"] = {rest.META_KEY: layout}
        return definition

    def _merged(self, shared: Any, own: Any, path: str) -> list[dict[str, Any]]:
        """The operation's own parameters replace the path's; those in the path come first."""
        placeholders = rest.PLACEHOLDER.findall(path)
        merged: dict[tuple[str, str], dict[str, Any]] = {
            ("path", name): {"name": name, "in": "path", "schema": {"type": "string"}}
            for name in placeholders
        }
        for group in (shared, own):
            if not isinstance(group, list | None):
                raise Uncarriable("its parameters are not a list")
            for written in map(self._document.resolved, group or ()):
                location, name = str(written.get("in")), str(written.get("name"))
                if location != "path" or name in placeholders:
                    merged[location, name.lower() if location == "header" else name] = written
        return [
            {**written, "required": True} if location == "path" else written
            for (location, name), written in merged.items()
            if (location, name.lower()) not in self._credentials
        ]

    def _optionally(self, add: Callable[[Any], None], written: dict[str, Any]) -> None:
        try:
            add(written)
        except Uncarriable as reason:
            if written.get("required"):
                raise
            self.omitted.append(f"{written.get('name', 'the body')}: {reason}")

    def _add_parameter(self, written: dict[str, Any]) -> None:
        declared = typed(openapi.Parameter, written)
        location: Any = declared.param_in.value
        media_type = next(iter(declared.content or ()), "")
        holder = written["content"][media_type] if media_type else written
        argument = declared.name
        while argument == "body" or argument in self._properties:
            argument = f"{location}_{argument}"
        parameter = rest.Parameter(
            location,
            name=declared.name if declared.name != argument else "",
            style=declared.style or "",
            explode=declared.explode,
            json=rest.is_json(media_type),
        )
        schema = self._schemas.top(holder.get("schema", {}))
        if rest.spreads(_checked(argument, parameter)) and _is_object(schema):
            if not schema.get("properties"):
                raise Uncarriable(
                    f"{declared.name} would let a caller add any {location} parameter"
                )
            schema["additionalProperties"] = False
        self._add(argument, schema, declared.description, declared.required)
        if parameter not in (rest.Parameter("query"), rest.Parameter("path")):
            self._layout.parameters[argument] = parameter

    def _add_body(self, written: dict[str, Any]) -> None:
        declared = typed(openapi.RequestBody, written)
        offered, sent = _choose_media_type(list(declared.content))
        described = written["content"][offered].get("schema", {})
        schema = self._schemas.top(described)
        if rest.essence(sent) in (rest.FORM, rest.MULTIPART):
            self._shape_form(schema, described)
        elif not rest.is_json(sent):
            schema = schema if schema.get("type") == "string" else {"type": "string"}
        fields = {
            name: rest.Parameter(style=encoding.style or "", explode=encoding.explode)
            for name, encoding in (declared.content[offered].encoding or {}).items()
            if encoding.style or encoding.explode is not None
        }
        for name, parameter in fields.items():
            _checked(name, parameter)
        self._add("body", schema, declared.description, declared.required)
        self._layout = rest.Layout(self._layout.parameters, sent, fields)

    def _shape_form(self, schema: dict[str, Any], written: Any) -> None:
        """Many servers read a form's fields as parameters, so undeclared ones are shut out."""
        fields = list(self._document.properties(written))
        files = dict.fromkeys(name for name, field in fields if self._is_file(field))
        lists = [part.get("required") for part in self._document.parts(written)]
        required = [name for names in lists if isinstance(names, list) for name in names]
        is_composed = bool(schema.keys() & {"allOf", "anyOf", "oneOf", "$ref"})
        if fields and not is_composed:
            schema.setdefault("additionalProperties", False)
        for name in files:
            if name in required or len(files) == len(dict(fields)):
                raise Uncarriable(f"it uploads a file, in {name}")
            self.omitted.append(f"{name}: it uploads a file")
            if is_composed:
                schema["properties"] = rest.member(schema, "properties") | {name: False}
            else:
                del schema["properties"][name]

    def _is_file(self, schema: Any) -> bool:
        """One or a list of them. With a `contentEncoding` such as base64, it is text."""
        follow = self._document.target
        parts = list(rest.schema_parts(schema, follow))
        parts += [item for part in parts for item in rest.schema_parts(part.get("items"), follow)]
        return any(
            part.get("format") == "binary"
            or ("contentMediaType" in part and "contentEncoding" not in part)
            for part in parts
        )

    def _add(self, name: str, schema: dict[str, Any], words: str | None, required: bool) -> None:
        self._properties[name] = {**schema, "description": words.strip()} if words else schema
        if required:
            self._required.append(name)


def _checked(name: str, parameter: rest.Parameter) -> rest.Parameter:
    try:
        return rest.completed(name, parameter)
    except ValueError as error:
        raise Uncarriable(str(error)) from None


def _is_object(schema: dict[str, Any]) -> bool:
    return "object" in str(schema.get("type", "")) or "properties" in schema


def _choose_media_type(offered: list[str]) -> tuple[str, str]:
    """The one whose schema to use, and the one to send."""
    essences = {rest.essence(media_type): media_type for media_type in offered}
    exact = [essence for essence in essences if "*" not in essence]
    json = [rest.JSON, *filter(rest.is_json, exact), "*/*", "application/*", "application/*+json"]
    text = [essence for essence in exact if essence.startswith("text/")]
    for essence in (*json, rest.FORM, rest.MULTIPART, *text):
        if essence in essences:
            plain = "*" in essence or essences[essence] == rest.JSON
            return essences[essence], rest.JSON if plain else essences[essence]
    raise Uncarriable(
        f"its body is {' or '.join(offered) or 'of no type'}, not JSON, a form or text"
    )
