"""Audit events as files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Literal

from emcp_bus.audit.browse import every_page
from emcp_bus.audit.chain import record
from emcp_bus.audit.events import Event, event
from emcp_bus.audit.search import Filter
from emcp_bus.control.actor import Actor
from emcp_bus.store.database import Store
from emcp_bus.wire.json import decode, encode
from emcp_bus.wire.visible import revealed, visible_text

Format = Literal["jsonl", "csv"]
MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}

_COLUMNS = Event.__struct_fields__
# Where spreadsheets part cells at semicolons, one can begin in the middle of ours.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def export(store: Store, wanted: Filter, form: Format, actor: Actor) -> Iterator[str]:
    """The newest first. That it was asked for is recorded before anything is read."""
    asked = {name: value for name, value in asdict(wanted).items() if value}
    payload = {"actor": str(actor), "format": form, "filter": asked}
    with store.write() as db:
        record(db, store.keyring, [event("audit_exported", payload=payload)])
    pages = ([found.body for found in page] for page in every_page(store, wanted))
    if form == "csv":
        return _csv(pages)
    return ("".join(f"{revealed(body)}\n" for body in page) for page in pages)


def _csv(pages: Iterable[list[str]]) -> Iterator[str]:
    yield "\ufeff" + _lines([_COLUMNS])  # Without the mark, Excel does not read UTF-8.
    for page in pages:
        events = (decode(body.encode()) for body in page)
        yield _lines([_cell(each.get(name)) for name in _COLUMNS] for each in events)


def _lines(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else encode(value).decode()
    return _FORMULA.sub("'", visible_text(text))
