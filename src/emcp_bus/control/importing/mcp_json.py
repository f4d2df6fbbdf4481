"""Imports the servers of a Claude Desktop, Cursor or VS Code file. No secret is copied."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import jiter
import json5
import msgspec

from emcp_bus.config.documents import read_file
from emcp_bus.control.importing.host_entries import Entry, Translation
from emcp_bus.control.importing.importer import Importer, Report
from emcp_bus.control.importing.mcp import take_offer
from emcp_bus.control.importing.proposals import slug
from emcp_bus.errors import BusError


def import_hosts_file(
    importer: Importer, path: Path, name: str | None = None, trust_hints: bool = False
) -> list[Report]:
    """`name` picks one server, or renames the only one. Each server fails alone."""
    servers = _servers_in(path)
    if name is not None:
        if name not in servers and len(servers) > 1:
            raise BusError(f"{path} has no server {name}", f"It has {', '.join(servers)}.")
        servers = {name: servers.get(name, next(iter(servers.values())))}
    reports: dict[str, Report] = {}
    with ExitStack() as loans:
        for key, entry in servers.items():
            backend = slug(key.replace(".", "-")[:36]) or "server"
            if backend in reports:
                backend = f"{backend}-{len(reports) + 1}"
            report = reports[backend] = Report(backend)
            try:
                if translation := _translate(importer, entry, path, report):
                    loans.enter_context(_lent(translation.variables))
                    _import(importer, translation.settings, report, trust_hints)
            except BusError as error:
                report.failure = error
    return list(reports.values())


def _servers_in(path: Path) -> dict[str, Any]:
    try:
        content = _parsed(read_file(path).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BusError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise BusError(
            f"{path} is not valid JSON: {str(error).replace('<string>:', 'line ')}"
        ) from None
    for keys in (["mcpServers"], ["servers"], ["mcp", "servers"], ["mcp.servers"]):
        found = content
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        if isinstance(found, dict) and found:
            return found
    raise BusError(f"{path} lists no servers", 'They belong under "mcpServers" or "servers".')


def _parsed(text: str) -> Any:
    # json5 takes half a minute for each megabyte, and a host may keep its history in this file.
    with suppress(ValueError):
        return jiter.from_json(text.encode(), catch_duplicate_keys=True, allow_inf_nan=False)
    # It also leaves an escaped emoji as two halves. Plain JSON joins them, or refuses a half.
    return msgspec.json.decode(json.dumps(json5.loads(text, allow_duplicate_keys=False)))


def _translate(importer: Importer, written: Any, path: Path, report: Report) -> Translation | None:
    try:
        entry = msgspec.convert(written, Entry)
    except msgspec.ValidationError as error:
        raise BusError(f"its entry is malformed: {error}") from None
    if entry.disabled:
        report.notes.append(f"it is disabled in {path.name}, so it is left out")
        return None
    others = [b for b in importer.configuration.backends.values() if b.name != report.backend]
    translation = Translation(report.backend, entry, path.resolve(), others)
    report.notes += translation.notes
    if translation.variables:
        report.notes.append(f"set these where the bus runs: {', '.join(translation.variables)}")
    return translation


def _import(importer: Importer, settings: dict[str, Any], report: Report, trust: bool) -> None:
    backend = importer.declare(report.backend, settings, report)
    try:
        take_offer(importer, backend, report, trust)
    except BusError:
        report.notes.append(f"once it answers, run: emcp import mcp --name {backend.name}")
        raise


@contextmanager
def _lent(variables: dict[str, str | None]) -> Iterator[None]:
    """Puts the source's secrets in this process's environment, so that their servers can start."""
    lent = {k: v for k, v in variables.items() if v is not None and k not in os.environ}
    if any("\0" in value for value in lent.values()):
        raise BusError("its entry holds a NUL character")
    os.environ.update(lent)
    try:
        yield
    finally:
        for name in lent:
            del os.environ[name]
