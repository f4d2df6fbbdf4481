"""The one redactor, for results and for traces. What it cannot read, it withholds."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal, get_args

from emcp_bus.config.filters import DEFAULT_PHONE_REGIONS, Detector
from emcp_bus.telemetry.detectors import Finder, find_cards, find_cpfs, find_emails, find_ibans
from emcp_bus.wire.json import decode, encode

DETECTORS: tuple[Detector, ...] = get_args(Detector)
MASKED = "[redacted]"
WITHHELD = "[withheld: a filter could not read this]"

_WORD = re.compile(r"\w+")
_JSON_START = re.compile(r'\{\s*+"|\[\s*+["{\[]')
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_DETECTABLE = re.compile(r"[\d@]")
_THREE_DIGITS = re.compile(r"\d\D{0,3}\d\D{0,3}\d")
_SMALLEST_DETECTED_NUMBER = 10**6
_QUOTE = r"""["'`*\\]{0,4}"""


class Redactor:
    def __init__(
        self,
        drop: Iterable[str] = (),
        mask: Iterable[str] = (),
        detect: Iterable[Detector] = (),
        phone_regions: Iterable[str] = DEFAULT_PHONE_REGIONS,
    ) -> None:
        self._actions: dict[str, Literal["drop", "mask"]] = {
            **{folded_name(name): "mask" for name in mask},
            **{folded_name(name): "drop" for name in drop},
        }
        self._labels = _Labels(self._actions) if self._actions else None
        wanted = set(detect)
        finders: dict[Detector, Finder] = {"iban": find_ibans, "card": find_cards, "cpf": find_cpfs}
        if "phone" in wanted:
            from emcp_bus.telemetry.phones import PhoneFinder  # Its plans are slow to load.

            finders["phone"] = PhoneFinder(phone_regions)
        self._numeric = {kind: find for kind, find in finders.items() if kind in wanted}
        self._textual: dict[Detector, Finder] = {"email": find_emails} if "email" in wanted else {}
        self._finders = self._textual | self._numeric

    @property
    def changes_numbers(self) -> bool:
        return bool(self._numeric)

    def action_for(self, field: str) -> Literal["drop", "mask"] | None:
        """A name such as "customer.tax_id" or "Salary (BRL)" counts by each of its parts."""
        if (name := folded_name(field)).isalnum():
            return self._actions.get(name)
        actions = set(map(self._actions.get, (*name.split("."), *_WORD.findall(name))))
        return "drop" if "drop" in actions else "mask" if "mask" in actions else None

    def value(self, value: Any) -> Any:
        """A filtered copy of a JSON value."""
        try:
            return self._value(value)
        except RecursionError:
            return WITHHELD

    def text(self, text: str) -> str:
        """Filter prose, JSON, JSON Lines, or JSON with prose around it."""
        filtered: str = self.value(text)
        return filtered

    def detected(self, text: str) -> str:
        """The text with what the detectors find in it masked, and nothing else changed."""
        if not _DETECTABLE.search(text):
            return text
        finders = self._finders if _THREE_DIGITS.search(text) else self._textual
        found = [(*span, kind) for kind, find in finders.items() for span in find(text)]
        if not found:
            return text
        pieces: list[str] = []
        position = 0
        for start, end, kind in sorted(found, key=lambda each: (each[0], -each[1])):
            if start >= position:
                pieces += (text[position:start], f"[redacted:{kind}]")
            position = max(position, end)
        return "".join(pieces) + text[position:]

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, list | tuple):
            return [self._value(member) for member in value]
        if self._numeric and isinstance(value, int | float | Decimal):
            return self._number(value)
        return value

    def _object(self, members: dict[Any, Any]) -> dict[str, Any]:
        filtered: dict[str, Any] = {}
        for key, member in members.items():
            name = str(key)
            action = self.action_for(name) if self._actions else None
            if action != "drop":
                if (shown := self.detected(name)) != name and shown in filtered:
                    shown = f"{shown} {len(filtered)}"
                filtered[shown] = MASKED if action else self._value(member)
        return filtered

    def _number(self, number: int | float | Decimal) -> Any:
        if -_SMALLEST_DETECTED_NUMBER < number < _SMALLEST_DETECTED_NUMBER:
            return number
        # A card number that has passed through a spreadsheet reads 4.111111111111111e15.
        is_whole = -(10**20) < number < 10**20 and number == int(number)
        written = str(int(number)) if is_whole else ""
        shown = self.detected(written)
        return number if shown == written else shown

    def _text(self, text: str) -> str:
        if (start := _JSON_START.search(text)) is None:
            return self._prose(text)
        if (filtered := self._around_json(text, start.start())) is not None:
            return filtered
        lines = text.split("\n")
        rest, shown = [], []
        for line in lines:
            start = _JSON_START.search(line)
            filtered = self._around_json(line, start.start()) if start and len(lines) > 1 else None
            shown.append(self.detected(line) if filtered is None else filtered)
            rest.append(line if filtered is None else "")
        return WITHHELD if self._prose("\n".join(rest)) == WITHHELD else "\n".join(shown)

    def _around_json(self, text: str, start: int) -> str | None:
        """None unless there is one JSON value from `start` to the last bracket of its kind."""
        end = text.rfind("}" if text[start] == "{" else "]") + 1
        try:
            value = decode(text[start:end].encode())
        except ValueError:
            return None
        before, after = self._prose(text[:start]), self._prose(text[end:])
        if WITHHELD in (before, after):
            return WITHHELD
        filtered = self._value(value)
        return (
            before + (text[start:end] if filtered == value else encode(filtered).decode()) + after
        )

    def _prose(self, text: str) -> str:
        shown = self.detected(text)
        plain = _ESCAPE.sub(lambda code: chr(int(code[1], 16)), shown) if "\\u" in shown else shown
        # Where a named field's value ends in a table, a log line or broken JSON is anyone's guess.
        if self._labels is not None and self._labels.occur_in(plain):
            return WITHHELD
        return shown if plain is shown or self.detected(plain) == plain else WITHHELD


def folded_name(name: str) -> str:
    return name.replace("_", "").replace("-", "").replace(" ", "").lower()


class _Labels:
    """Names where they label a value: as a key, a tag, or the head of a column."""

    def __init__(self, names: Iterable[str]) -> None:
        name = "(?:{})".format("|".join("[_ -]?".join(map(re.escape, each)) for each in names))
        key = rf"(?:(?<![^\W_])|(?<=\\[nrt])){name}{_QUOTE}\]? {{0,40}}[:=|\u2502\u2503\u2551\t>]"
        column = rf"(?:^|[,;|\t#\r\ufeff(\[{{] ?|  ){_QUOTE}{name}{_QUOTE}(?= ?[,;\r\n)\]}}]|  )"
        tag = rf"<{name}\s|>\s{{0,40}}{name}\s{{0,40}}</"
        self._name = re.compile(name, re.IGNORECASE)
        self._label = re.compile(f"{key}|{column}|{tag}", re.IGNORECASE | re.MULTILINE)

    def occur_in(self, text: str) -> bool:
        # Most text has none of the names at all, which is far quicker to tell.
        return bool(self._name.search(text) and self._label.search(text))
