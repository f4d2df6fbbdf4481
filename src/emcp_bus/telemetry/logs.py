"""The bus's log on standard error: JSON Lines for a collector, plain lines for a person."""

import json
import logging
import os
import re
import sys
import time
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime

from emcp_bus.errors import BusError
from emcp_bus.wire.visible import visible_text

_LEVELS = ("info", "warning", "error")
_FORMATS = ("json", "text")
_QUIET_SECONDS = 30.0
_MAX_REMEMBERED = 1000
# No message is meant to hold one. This is for the words of libraries and of stdio servers.
_SECRETS = re.compile(
    r"(?<![\w-])eyJ[\w-]+\.[\w-]*\.[\w.-]*"
    r"|(?<=://)[^/\s@]+(?=@)"
    r"|(?<=(?i:bearer ))[\w.~+/=-]{16,}"
)


def start_logging(*, production: bool) -> None:
    usual = "json" if production and not sys.stderr.isatty() else "text"
    as_json = _setting("EMCP_LOG_FORMAT", _FORMATS, usual) == "json"
    level = _setting("EMCP_LOG_LEVEL", _LEVELS, "info").upper()
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if as_json else PlainLines())
    handler.addFilter(Repeats())
    # Below warnings, libraries quote requests.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("emcp_bus").setLevel(level)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # A log on a full disk is no reason to print more.


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.processName,
            "pid": record.process,
            "message": _message_of(record),
        }
        if lines := _trace_of(record):
            line["exception"] = "\n".join(lines)
        return json.dumps(line)


class PlainLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        clock = self.formatTime(record, "%H:%M:%S")
        first, *more = _message_of(record).split("\n")
        lines = [f"{clock} {record.levelname} {record.name}: {first}", *more, *_trace_of(record)]
        # Indented, no later line can pass for a record of its own.
        return "\n  ".join(map(visible_text, lines))


class Repeats(logging.Filter):
    """A library says each thing once in a while, though a flood of requests may provoke it."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, int, type | None], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("emcp_bus"):
            return True
        kind = record.pathname, record.lineno, record.exc_info[0] if record.exc_info else None
        now = time.monotonic()
        if now < self._quiet_until.get(kind, 0):
            return False
        if len(self._quiet_until) > _MAX_REMEMBERED:
            self._quiet_until.clear()
        self._quiet_until[kind] = now + _QUIET_SECONDS
        return True


def _setting(variable: str, choices: tuple[str, ...], default: str) -> str:
    value = os.environ.get(variable, "").lower() or default
    if value not in choices:
        raise BusError(f"{variable} must be one of {', '.join(choices)}.")
    return value


def _message_of(record: logging.LogRecord) -> str:
    if record.exc_info and isinstance(record.args, tuple):
        error = record.exc_info[1]
        record.args = tuple(_named(error) if error and a is error else a for a in record.args)
    message = record.getMessage()
    if record.name == "asyncio":  # Its later lines quote tasks, with their results and errors.
        message = message.partition("\n")[0]
    return _masked(message)


def _trace_of(record: logging.LogRecord) -> list[str]:
    error = record.exc_info[1] if record.exc_info else None
    return "".join(_story_of(error, set())).splitlines() if error else []


def _story_of(error: BaseException, told: set[int]) -> Iterator[str]:
    """Where it was raised, but not its text, which may quote an argument or a token."""
    told.add(id(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for earlier in (error.__cause__ or error.__context__, *members):
        if earlier is not None and id(earlier) not in told:
            yield from _story_of(earlier, told)
    yield from traceback.format_tb(error.__traceback__)
    yield f"{_masked(_named(error))}\n"


def _named(error: BaseException) -> str:
    words = error.message if isinstance(error, BusError) else getattr(error, "strerror", None)
    return f"{type(error).__name__}: {words}" if words else type(error).__name__


def _masked(text: str) -> str:
    return _SECRETS.sub("[secret]", text)
