"""Values as the pages show them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from markupsafe import Markup, escape

from emcp_bus.pdp.money import format_amount
from emcp_bus.wire.json import encode
from emcp_bus.wire.visible import revealed, visible_json

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_TOKEN = re.compile(rf"(?P<key>{_STRING}(?=:))|(?P<string>{_STRING})|(?P<literal>[-+.\w]+)")
_ESCAPE = re.compile(r'\\[\\"]|((?:\\u[0-9a-f]{4}|\\[bfnrt])+)')
_HIDDEN = re.compile(r"(?<!\\)(?:\\\\)*+\\[ubfr]")
_MOST_COLOURED = 100_000


def json_markup(value: Any, longest: int | None = None) -> Markup | None:
    """Whole, or None if it is longer than `longest`.

    Each string stands in an element of its own, so that right-to-left text cannot move its
    neighbours.
    """
    if longest is not None and len(encode(value).decode()) > longest:  # Spares the work below.
        return None
    text = visible_json(value)
    if longest is not None and len(text) > longest:
        return None
    if len(text) > _MOST_COLOURED:
        return Markup('<bdo dir="ltr">{}</bdo>').format(text)
    # What lies between the tokens of JSON is never special to HTML.
    return Markup(_TOKEN.sub(_token, text))


def _token(found: re.Match[str]) -> str:
    return f'<bdi dir="ltr" class="{found.lastgroup}">{_marked(found[0])}</bdi>'


def _marked(json_text: str) -> str:
    parts, end = [], 0
    for found in _ESCAPE.finditer(json_text):
        if found[1]:
            parts += [escape(json_text[end : found.start()]), f"<mark>{found[1]}</mark>"]
            end = found.end()
    return "".join([*parts, escape(json_text[end:])])


def json_line(line: str) -> Markup:
    """A line of JSON, as in a diff."""
    return Markup(_marked(revealed(line)))


def hides_characters(markup: Markup) -> bool:
    return _HIDDEN.search(markup) is not None


def amount(value: int | Decimal, currency: str | None = None) -> str:
    return format_amount(Decimal(value), currency)  # An int would be formatted as a float.


def moment(value: float | str | datetime) -> datetime:
    if isinstance(value, str):
        return datetime.fromisoformat(value)
    return value if isinstance(value, datetime) else datetime.fromtimestamp(value, UTC)


def seconds(count: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if count >= 2 * size:
            return f"{count // size:.0f} {unit}"
    return f"{max(count, 0):.0f} s"


def milliseconds(count: float | None) -> str:
    if count is None:
        return "\N{EN DASH}"
    figure, unit = (count / 1000, "s") if count >= 1000 else (count, "ms")
    return f"{figure:,.{1 if figure < 10 else 0}f} {unit}"


def compact(count: float) -> str:
    for suffix, size in (("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:g}{suffix}"
    return f"{count:g}"


FILTERS: dict[str, Callable[..., object]] = {
    "amount": amount,
    "json": json_markup,
    "json_line": json_line,
    "hides_characters": hides_characters,
    "moment": moment,
    "seconds": seconds,
    "milliseconds": milliseconds,
}
