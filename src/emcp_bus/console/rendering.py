"""From a template to a page, in which whatever others wrote stays text."""

import hashlib
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from emcp_bus.admin.dependencies import plane_of
from emcp_bus.console import formats, words
from emcp_bus.console.cookies import form_token
from emcp_bus.control.insight.inbox import count_pending
from emcp_bus.control.preview.access import listed
from emcp_bus.wire.json import decode
from emcp_bus.wire.visible import visible_text

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    media_type: str
    url: str


def _asset(path: Path) -> Asset:
    content = path.read_bytes()
    url = f"/static/{path.name}?v={hashlib.sha256(content).hexdigest()[:12]}"
    return Asset(content, _MEDIA_TYPES[path.suffix], url)


ASSETS = {
    path.name: _asset(path)
    for path in Path(__file__).with_name("static").iterdir()
    if path.suffix in _MEDIA_TYPES
}


def link(path: str, *given: Any, **changes: object) -> Markup:
    """With the query's values as they are: only what is shown gets its escapes made visible."""
    query = {name: value for name, value in dict(*given, **changes).items() if value}
    return Markup.escape(f"{path}?{urlencode(query)}" if query else path)


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible_text(value)
    return "" if value is None else value


_templates = Environment(
    loader=PackageLoader("emcp_bus.console"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"link": link, "assets": ASSETS, "words": words, "now": time.time}
_templates.filters |= {
    "count": "{:,}".format,
    "decoded": lambda body: decode(body.encode()),
    "listed": listed,
    **formats.FILTERS,
}


def render(request: Request, name: str, status: int = 200, **values: Any) -> HTMLResponse:
    """Blocks, unless it is for a failure."""
    plane, operator = plane_of(request), getattr(request.state, "operator", None)
    waiting = count_pending(plane.store) if operator and name != "failure" else 0
    page = _templates.get_template(f"{name}.html").render(
        values,
        path=request.scope["path"],
        query=dict(request.query_params),
        operator=operator,
        form_token=form_token(request),
        environment=plane.bus.environment,
        waiting=waiting,
    )
    return HTMLResponse(page, status)
