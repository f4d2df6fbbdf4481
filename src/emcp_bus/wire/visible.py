"""Text in which nothing can hide from its reader, or command a terminal."""

import json
import re
from collections.abc import Callable
from typing import Any

_MOST_INDENTED = 100_000
_NOT_PLAIN = re.compile(r"[^ -~]")
# In JSON, a control character outside a string is layout, and inside one is escaped already.
_NOT_PLAIN_IN_JSON = re.compile(r"[^\x00-~]")
# Prose needs its lines, the spaces of French and Japanese, and the joiners of Persian and emoji.
_NOT_PLAIN_IN_PROSE = re.compile(r"[^ -~\n\t\xa0\u202f\u3000\u200c\u200d\ufe0e\ufe0f]")
# Unicode counts these as letters, marks or symbols, yet they draw nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def visible_text(text: object) -> str:
    """On one line, with an escape for each character that hides, controls or turns text around."""
    return _spelled_out(str(text), _NOT_PLAIN, ascii)


def visible_prose(text: object) -> str:
    """For messages and a model's answers, which may have lines of their own."""
    return _spelled_out(str(text), _NOT_PLAIN_IN_PROSE, ascii)


def revealed(json_text: str) -> str:
    """With JSON's own escapes, so that its value is unchanged."""
    if json_text.isascii() and "\x7f" not in json_text:
        return json_text
    return _spelled_out(json_text, _NOT_PLAIN_IN_JSON, json.dumps)


def visible_json(value: Any, indent: int | None = None) -> str:
    """Whole, with exact numbers. Unasked, it indents only a short one, which may grow 100-fold."""
    # Every command loads this module, and `emcp --help` needs neither.
    import msgspec

    from emcp_bus.wire.json import encode

    compact = encode(value)
    if indent is None:
        indent = 2 if len(compact) <= _MOST_INDENTED else 0
    return revealed(msgspec.json.format(compact, indent=indent).decode())


def _spelled_out(text: str, suspects: re.Pattern[str], quoted: Callable[[str], str]) -> str:
    def shown(found: re.Match[str]) -> str:
        character = found[0]
        is_visible = character.isprintable() and not _BLANK.match(character)
        return character if is_visible else quoted(character)[1:-1]

    return suspects.sub(shown, text)
