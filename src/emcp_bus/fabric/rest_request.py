"""A tool's arguments as an HTTP request, in which every argument stays data."""

import re
import secrets
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import chain, filterfalse
from typing import Any
from urllib.parse import quote, unquote

from msgspec import Struct
from yarl import URL

from emcp_bus.config import rest
from emcp_bus.config.rest import PLACEHOLDER, Parameter
from emcp_bus.fabric.rest_routes import Rivals
from emcp_bus.registry.capability import Capability
from emcp_bus.wire.json import encode

# A key is written again for each item under it, so a small argument could fill the memory.
MAX_QUERY = 1024 * 1024
MAX_FORM = 32 * 1024 * 1024
MAX_ITEMS = MAX_QUERY // 2

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SEPARATOR = re.compile(r"[/\\]")
_DOT_SEGMENT = re.compile(r"(?:^|/)\.\.?(?:[/;]|\Z)")
_PATH_SAFE = "/%:@!$&'()*+,;="


class Unsendable(ValueError):
    """An argument cannot be put in the request without changing its meaning."""


class Request(Struct):
    target: str
    """The path and query, percent-encoded."""
    headers: dict[str, str]
    body: bytes | None


class Operation:
    """Makes the requests of one capability, under the backend's `url`."""

    def __init__(self, capability: Capability, url: URL | None = None) -> None:
        self.capability = capability
        route, url = capability.manifest.backend, url or URL()
        path, schema = route.path or "", capability.definition.get("inputSchema", {})
        self.method = route.method or "GET"
        self._base = url.raw_path.rstrip("/")
        self._fixed_query = [url.raw_query_string] if url.raw_query_string else []
        self._fixed_values = {name.casefold(): value for name, value in url.query.items()}
        self._layout = rest.layout_of(path, capability.definition)
        self._schema = schema
        self._arguments = rest.member(schema, "properties")
        self._rivals = Rivals(self.method, path, capability.neighbours)
        # Literal text and the names of placeholders take turns.
        self._template = PLACEHOLDER.split(path)
        self._template[::2] = [quote(text, safe=_PATH_SAFE) for text in self._template[::2]]
        self._names = {parameter.name.casefold() for parameter in self._layout.parameters.values()}

    def request(self, arguments: dict[str, Any]) -> Request:
        if undeclared := arguments.keys() - self._arguments.keys():
            raise Unsendable(f"{min(undeclared)} is not a parameter of this operation")
        filled: dict[str, str] = {}
        headers: dict[str, str] = {}
        pairs: dict[str, list[Iterable[str]]] = {"query": [], "cookie": []}
        taken = set(self._names)
        for argument, parameter in self._layout.parameters.items():
            if (value := arguments.get(argument)) is None:
                continue
            if parameter.json:
                value = encode(value).decode()
            elif isinstance(value, dict | list) and len(value) > MAX_ITEMS:
                raise Unsendable(f"{argument} has too many items for a request")
            elif isinstance(value, Decimal) and value == (whole := value.to_integral_value()):
                # JSON Schema takes 3.0 for an integer, and the parsers of paths and queries do not.
                kind = rest.member(self._arguments, argument).get("type", ())
                value = whole if "integer" in kind and "number" not in kind else value
            self._claim_keys(parameter, value, self._arguments[argument], taken)
            if parameter.location == "path":
                filled[parameter.name] = _path_value(parameter, value)
            elif parameter.location == "header":
                headers[parameter.name] = _header_value(parameter, value)
            else:
                pairs[parameter.location].append(_pairs(parameter, value))
        if pairs["cookie"] and (cookies := "; ".join(_within(MAX_QUERY, chain(*pairs["cookie"])))):
            headers["Cookie"] = cookies
        body = None
        if "body" in arguments:
            headers["Content-Type"], body = self._body(arguments["body"])
        return Request(self._path(filled) + self._query(chain(*pairs["query"])), headers, body)

    def _path(self, filled: dict[str, str]) -> str:
        pieces = list(self._template)
        for position in range(1, len(pieces), 2):
            if not filled.get(name := pieces[position]):
                raise Unsendable(f"{name} is part of the path, so it cannot be empty")
            pieces[position] = filled[name]
        path = "".join(pieces)
        if _DOT_SEGMENT.search(path):
            raise Unsendable("a part of the path cannot be . or ..")
        if self._rivals.take(path):
            raise Unsendable("these arguments would make the path of another operation")
        return self._base + path

    def _query(self, pairs: Iterable[str]) -> str:
        pairs = _within(MAX_QUERY, pairs)
        if self._fixed_query:
            pairs = chain(filterfalse(self._is_fixed, pairs), self._fixed_query)
        query = "&".join(pairs)
        return query and f"?{query}"

    def _is_fixed(self, pair: str) -> bool:
        """Servers differ on which of two values they take, so the url's is the only one."""
        name, _, value = map(unquote, pair.partition("="))
        fixed = self._fixed_values.get(name.partition("[")[0].casefold())
        if fixed not in (None, value):
            raise Unsendable(f"{name} is set by the bus")
        return fixed is not None

    def _body(self, value: Any) -> tuple[str, bytes]:
        layout = self._layout
        media_type = rest.essence(layout.body)
        if rest.is_json(media_type):
            return layout.body, encode(value)
        if media_type not in (rest.FORM, rest.MULTIPART):
            return f"{media_type}; charset=utf-8", _text("body", value).encode()
        if not isinstance(value, dict):
            raise Unsendable("body is a form, so it must be an object")
        fields = {name: member for name, member in value.items() if member is not None}
        if posing := [name for name in fields if "[" in name and name.partition("[")[0] in fields]:
            raise Unsendable(f"{posing[0]} would be read as a part of another field")
        if media_type == rest.MULTIPART:
            return _multipart(fields)
        return layout.body, "&".join(_within(MAX_FORM, self._form_pairs(fields))).encode()

    def _form_pairs(self, fields: dict[str, Any]) -> Iterator[str]:
        schemas = self._properties(self._arguments["body"])
        taken = {name.casefold() for name in (*schemas, *fields)}
        for name, member in fields.items():
            if parameter := self._layout.fields.get(name):
                self._claim_keys(parameter, member, schemas.get(name), taken)
                yield from _pairs(parameter, member)
            else:
                key = quote(name, safe="")
                yield from (f"{key}={quote(text, safe='')}" for text in _parts(member))

    def _claim_keys(self, parameter: Parameter, value: Any, schema: Any, taken: set[str]) -> None:
        """Each key of an exploded object becomes a parameter: a reviewed one, and only once."""
        if isinstance(value, dict) and rest.spreads(parameter):
            declared = self._properties(schema)
            for key in value:
                if key not in declared or (key.casefold() in taken and key != parameter.name):
                    raise Unsendable(f"{parameter.name} cannot have the key {key}")
                taken.add(key.casefold())

    def _properties(self, schema: Any) -> dict[str, Any]:
        """Those that a schema declares, itself or through what it is composed of."""
        defined = rest.member(self._schema, "$defs")
        parts = rest.schema_parts(schema, lambda to: defined.get(to.removeprefix("#/$defs/")))
        found: dict[str, Any] = {}
        for part in parts:
            found = rest.member(part, "properties") | found
        return found


def _within(limit: int, pieces: Iterable[str]) -> Iterator[str]:
    size = 0
    for piece in pieces:
        if (size := size + len(piece)) > limit:
            raise Unsendable(f"the arguments would make a request larger than {limit >> 20} MiB")
        yield piece


def _text(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise Unsendable(f"{name} is nested deeper than its style can express")
    if isinstance(value, Decimal) and abs(value.adjusted()) < 100:
        return f"{value:f}"
    return "" if value is None else encode(value).decode()


def _escaped(name: str, value: Any) -> str:
    return _quoted(_text(name, value))


def _quoted(text: str) -> str:
    # Most values need no escapes, and `quote` is slow to find that out.
    return text if text.isascii() and text.isalnum() else quote(text, safe="")


def _flat(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [part for item in value.items() for part in item]
    return value if isinstance(value, list) else [value]


def _items(parameter: Parameter, value: Any, texts: list[str]) -> list[str]:
    if isinstance(value, dict) and parameter.explode:
        return [f"{key}={text}" for key, text in zip(texts[::2], texts[1::2], strict=True)]
    return texts


def _path_value(parameter: Parameter, value: Any) -> str:
    name = parameter.name
    texts = [_text(name, part) for part in _flat(value)]
    for text in texts:
        segments = _SEPARATOR.split(text)
        if len(segments) > 1 and not parameter.slashes:
            raise Unsendable(f"{name} is one part of the path, so it cannot hold / or \\")
        if _CONTROL.search(text) or any(s.partition(";")[0].strip() == ".." for s in segments):
            raise Unsendable(f"{name} is part of the path: it cannot be .. or hold a control code")
    if parameter.style == "matrix":
        return "".join(f";{pair}".removesuffix("=") for pair in _pairs(parameter, value))
    items = _items(parameter, value, [*map(_quoted, texts)])
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(items)
    return ",".join(items)


def _header_value(parameter: Parameter, value: Any) -> str:
    texts = [_text(parameter.name, part) for part in _flat(value)]
    if isinstance(value, dict | list) and any("," in text for text in texts):
        raise Unsendable(f"the items of {parameter.name} cannot hold a comma")
    text = ",".join(_items(parameter, value, texts))
    if not (text.isascii() and text.isprintable()) or text != text.strip():
        raise Unsendable(f"{parameter.name} is a header: use printable ASCII, with no outer spaces")
    return text


def _pairs(parameter: Parameter, value: Any) -> Iterable[str]:
    """As "name=value", escaped."""
    name = parameter.name
    key = _key(name)
    if parameter.style == "deepObject":
        return _deep_pairs(name, (key,), value)
    texts = [_escaped(name, part) for part in _flat(value)]
    if not isinstance(value, dict | list) or (parameter.explode and isinstance(value, list)):
        return (f"{key}={text}" for text in texts)
    if parameter.explode:
        return _items(parameter, value, texts)
    delimiter = _DELIMITERS.get(parameter.style, ",")
    if any(delimiter in text for text in texts):
        raise Unsendable(f"an item of {name} holds the character that separates its items")
    return [f"{key}={delimiter.join(texts)}"] if texts else []


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return quote(name, safe="$")


def _deep_pairs(name: str, key: tuple[str, ...], value: Any) -> Iterator[str]:
    """The key is joined only for a pair, whose size counts toward the limit."""
    if not isinstance(value, dict | list):
        yield f"{''.join(key)}={_escaped(name, value)}"
        return
    for step, member in value.items() if isinstance(value, dict) else enumerate(value):
        if "[" in str(step) or "]" in str(step):
            raise Unsendable(f"a key of {name} cannot hold a bracket")
        yield from _deep_pairs(name, (*key, f"%5B{_escaped(name, step)}%5D"), member)


def _parts(value: Any) -> list[str]:
    """A form's field with no style of its own: one part for each item, and objects as JSON."""
    items = value if isinstance(value, list) else [value]
    return [encode(v).decode() if isinstance(v, dict | list) else _text("body", v) for v in items]


def _multipart(fields: dict[str, Any]) -> tuple[str, bytes]:
    boundary = secrets.token_hex(16)

    def parts() -> Iterator[str]:
        for name, value in fields.items():
            head = f'Content-Disposition: form-data; name="{quote(name, safe="[] ")}"'
            if any(isinstance(v, dict) for v in (value if isinstance(value, list) else [value])):
                head += f"\r\nContent-Type: {rest.JSON}"
            yield from (f"--{boundary}\r\n{head}\r\n\r\n{text}\r\n" for text in _parts(value))
        yield f"--{boundary}--\r\n"

    return f"{rest.MULTIPART}; boundary={boundary}", "".join(_within(MAX_FORM, parts())).encode()
