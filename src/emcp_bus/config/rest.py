"""Where each argument of a REST tool goes in its request.

By default an argument named in the path goes there, `body` is a JSON body, and the others are
query parameters. What differs is in the definition, under `_meta["emcp/rest"]`.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from emcp_bus.config.base import HTTP_TOKEN
from emcp_bus.config.capabilities import Manifest
from emcp_bus.config.configuration import Definition

META_KEY = "emcp/rest"
JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

Location = Literal["path", "query", "header", "cookie"]

STYLES: dict[Location, tuple[str, ...]] = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
"""The first of each is the default."""

_TOKEN = re.compile(HTTP_TOKEN)
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(;[ -~]*)?", re.ASCII)
# These say where a request goes, how it is framed, what it does or who sends it.
_RESERVED_HEADER = re.compile(
    r"host|authorization|cookie|connection|keep-alive|upgrade|te|trailer|expect|forwarded|accept"
    r"|(transfer|content|accept)-encoding|content-(length|type)|proxy-.*|x-forwarded-.*|x-real-ip"
    r"|x-(original|rewrite)-ur[li]|x-(http-)?method(-override)?",
    re.IGNORECASE,
)


class Parameter(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    location: Location = field(default="query", name="in")
    name: str = ""
    """The API's name for it, if not the argument's."""
    style: str = ""
    explode: bool | None = None
    json: bool = False
    """The value travels as JSON text."""
    slashes: bool = False
    """A path value may hold a slash, sent as %2F. Many servers take that for a separator."""


class Layout(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    parameters: dict[str, Parameter] = {}
    """By the name of the argument."""
    body: str = JSON
    """The media type."""
    fields: dict[str, Parameter] = {}
    """The styles of a form's fields."""


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_reserved_header(name: str) -> bool:
    return bool(_RESERVED_HEADER.fullmatch(name.replace("_", "-")))


def spreads(parameter: Parameter) -> bool:
    """Whether each key of an object becomes a parameter of its own."""
    own_names = parameter.style not in ("simple", "label", "deepObject")
    return own_names and bool(parameter.explode) and not parameter.json


def implied_definition(manifest: Manifest) -> Definition:
    """For a manifest that was written by hand: its placeholders, its query, and maybe a body."""
    names = list(dict.fromkeys(PLACEHOLDER.findall(manifest.backend.path or "")))
    query = manifest.backend.query or ()
    properties: dict[str, Any] = {name: {"type": ["string", "number", "boolean"]} for name in query}
    properties |= {name: {"type": ["string", "integer"]} for name in names}
    if manifest.backend.method in ("POST", "PUT", "PATCH"):
        properties["body"] = {"type": "object"}
    schema = {"type": "object", "properties": properties, "required": names}
    return {"name": manifest.name, "description": manifest.backend_name, "inputSchema": schema}


def layout_of(path: str, definition: Definition) -> Layout:
    """With every parameter listed and every default filled in. Raises ValueError."""
    written = msgspec.convert(member(definition, "_meta").get(META_KEY, {}), Layout)
    placeholders = set(PLACEHOLDER.findall(path))
    parameters = {}
    for argument in member(member(definition, "inputSchema"), "properties"):
        if argument != "body":
            default = Parameter("path" if argument in placeholders else "query")
            parameters[argument] = completed(argument, written.parameters.get(argument, default))
    if unfilled := placeholders ^ {p.name for p in parameters.values() if p.location == "path"}:
        raise ValueError(f"the path and the arguments disagree about {', '.join(sorted(unfilled))}")
    if not _MEDIA_TYPE.fullmatch(written.body):
        raise ValueError(f"{written.body} is not a media type")
    fields = {name: completed(name, parameter) for name, parameter in written.fields.items()}
    return Layout(parameters, written.body, fields)


def completed(argument: str, parameter: Parameter) -> Parameter:
    name, location = parameter.name or argument, parameter.location
    style = parameter.style or STYLES[location][0]
    if style not in STYLES[location]:
        raise ValueError(f"the {location} parameter {name} cannot have the style {style}")
    if location in ("header", "cookie") and not _TOKEN.fullmatch(name):
        raise ValueError(f"{name} cannot be the name of a {location}")
    if location == "header" and is_reserved_header(name):
        raise ValueError(f"a caller may not set the header {name}")
    explode = style == "form" if parameter.explode is None else parameter.explode
    return msgspec.structs.replace(parameter, name=name, style=style, explode=explode)


def schema_parts(
    schema: Any,
    follow: Callable[[str], Any],
    keywords: tuple[str, ...] = ("allOf", "anyOf", "oneOf"),
) -> Iterator[dict[str, Any]]:
    """The schema, and all that it is composed of by `$ref` or those keywords, each once."""
    pending, seen = [schema], set()
    while pending:
        if isinstance(part := pending.pop(), dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            if isinstance(reference := part.get("$ref"), str):
                pending.append(follow(reference))
            for keyword in keywords:
                pending += part[keyword] if isinstance(part.get(keyword), list) else ()


def member(value: dict[str, Any], key: str) -> dict[str, Any]:
    """The object under that key, or an empty one."""
    return found if isinstance(found := value.get(key), dict) else {}
