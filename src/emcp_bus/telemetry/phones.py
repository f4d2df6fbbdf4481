"""Finding phone numbers in text, by the numbering plans in `phonenumbers`.

Its own matcher takes one region at a time, gives up after so many tries, and parses every number
that it sees. Here one pattern made from the plans sorts out nearly all of them first.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

import phonenumbers

from emcp_bus.telemetry.detectors import GAPS, Span, digits_of

_FEWEST_DIGITS, _MOST_DIGITS, _MOST_GROUPS = 7, 17, 8
_GAP = rf"[().{GAPS}]"
_RUN = re.compile(rf"\d(?<!\d\d)(?=(?:{_GAP}{{0,3}}\d){{6}})\d*+(?:{_GAP}{{1,3}}\d++)*+")
_DIGITS = re.compile(r"\d+")
_DECIMAL = re.compile(r"\d+\.\d+")
_PLUS = re.compile(r"(?:\(?\+ ?\(?|%2[Bb])\Z")
_PART_OF_WORD = re.compile(r"(?<!\\)[^\W_]")


class PhoneFinder:
    def __init__(self, regions: Iterable[str]) -> None:
        self._plans = {region: re.compile(_plan(region)) for region in regions}

    def __call__(self, text: str) -> Iterator[Span]:
        for run in _RUN.finditer(text):
            groups = [group.span() for group in _DIGITS.finditer(text, *run.span())]
            # Digits that touch letters belong to an identifier, such as a hash.
            plus = _PLUS.search(text, max(run.start() - 4, 0), run.start())
            if not plus and run.start() and _PART_OF_WORD.match(text, run.start() - 1):
                del groups[0]
            if plus and (end := _international_end(text, groups[:_MOST_GROUPS])):
                yield plus.start(), end
                if end == run.end():
                    continue
            if text[run.end() : run.end() + 1] in tuple("abcdfABCDF"):
                del groups[-1:]
            yield from self._national(text, groups)

    def _national(self, text: str, groups: list[Span]) -> Iterator[Span]:
        """Any few groups in a row may be a number, since others may stand right beside it."""
        pieces = [digits_of(text[start:end]) for start, end in groups]
        for first, (start, _) in enumerate(groups):
            digits = ""
            for last in range(first, min(first + _MOST_GROUPS, len(groups))):
                digits += pieces[last]
                if len(digits) > _MOST_DIGITS:
                    break
                if len(digits) < _FEWEST_DIGITS:
                    continue
                end = groups[last][1]
                if self._is_number(digits, pieces[first : last + 1]) and not (
                    _DECIMAL.fullmatch(text, start, end) or _is_fraction(text, start, end)
                ):
                    yield start - (text[start - 1 : start] == "(" and ")" in text[start:end]), end

    def _is_number(self, digits: str, pieces: list[str]) -> bool:
        return any(
            plan.fullmatch(digits) and _is_grouped_as_usual(pieces, region)
            for region, plan in self._plans.items()
        )


def _plan(region: str) -> str:
    """Matches the digits of the region's numbers that can be a person's."""
    plan = phonenumbers.PhoneMetadata.metadata_for_region(region)
    assert plan is not None, "the configuration admits only known regions"
    kinds = (plan.fixed_line, plan.mobile, plan.voip, plan.personal_number)
    numbers = "|".join(filter(None, [kind.national_number_pattern for kind in kinds if kind]))
    prefix = plan.national_prefix_for_parsing or ""
    return f"(?:(?:00)?{plan.country_code})?(?:{prefix})?(?:{numbers})"


def _international_end(text: str, groups: list[Span]) -> int | None:
    """Of the longest number that starts with the first group."""
    for _, end in reversed(groups):
        digits = digits_of(text[groups[0][0] : end])
        is_amount = len(groups) == 2 and _DECIMAL.fullmatch(text, groups[0][0], end)
        if _FEWEST_DIGITS <= len(digits) <= _MOST_DIGITS and (number := _parsed("+" + digits)):
            possible = phonenumbers.is_possible_number_with_reason(number)
            if possible == phonenumbers.ValidationResult.IS_POSSIBLE and (
                not is_amount or phonenumbers.is_valid_number(number)
            ):
                return end
    return None


def _is_fraction(text: str, start: int, end: int) -> bool:
    return start >= 2 and _DECIMAL.fullmatch(text, start - 2, end) is not None


def _is_grouped_as_usual(pieces: list[str], region: str) -> bool:
    """Dates and addresses have a number's digits, but break them in other places."""
    if len(pieces) == 1:
        return True
    number = _parsed("".join(pieces), region)
    if number is None:
        return False
    length = len(phonenumbers.national_significant_number(number))
    formatted = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
    written, usual = _breaks(pieces, length), _breaks(_DIGITS.findall(formatted), length)
    return written <= usual or (written > usual and len(written - usual) == 1)


def _breaks(pieces: list[str], length: int) -> set[int]:
    """Counted from the end, and leaving out those of a prefix."""
    return {offset for offset in accumulate(map(len, reversed(pieces))) if offset < length}


def _parsed(text: str, region: str | None = None) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return None
