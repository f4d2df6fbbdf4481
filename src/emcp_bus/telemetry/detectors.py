"""Finding personal data in text.

A pattern proposes and a library validates. Each pattern starts only at the edge of a word or a
number, and from there is bounded or never backtracks, so the time is linear in the text.
"""

import re
from collections.abc import Callable, Iterator
from string import ascii_letters

from stdnum import iban, luhn
from stdnum.br import cpf

Span = tuple[int, int]
Finder = Callable[[str], Iterator[Span]]

GAPS = " \u00a0\u2009\u202f\u2010\u2011\u2012\u2013-"
"""What people put between groups of digits, fit for the end of a character class."""


def _at_digits(pattern: str, lead: int = 0) -> re.Pattern[str]:
    """A pattern of no width, tried only `lead` characters before each digit.

    `re` skips quickly to a first character that it knows, and tries a lookaround at every one.
    """
    return re.compile(rf"\d(?<={pattern}.{{{lead + 1}}})")


# The lookaheads let candidates overlap, so that a number just before one cannot hide it.
_CARD = _at_digits(rf"(?<!\d)(?<!\b0\.)(?=(\d{{4}}(?:[.{GAPS}]{{0,2}}\d){{9,15}})(?!\d))")
_IBAN = _at_digits(
    rf"(?<![A-Z0-9])(?=([A-Za-z]{{2}}[0-9]{{2}}(?:[{GAPS}]?[A-Za-z0-9]){{11,30}})(?![A-Za-z0-9]))",
    lead=2,
)
_CPF = _at_digits(rf"(?<!\d)(?<!\b0\.)(?=(\d{{3}}[. ]?\d{{3}}[. ]?\d{{3}}[./{GAPS}]?\d\d)(?!\d))")
_AT_SIGN = re.compile("@|%40")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++(?:'[\w.+-]++)?(?:@|%40)((?:[\w-]++\.)++[\w-]*+)")
_TOP_LEVEL_DOMAIN = re.compile(r"\.[^\W\d_]{2}")
_GROUP = re.compile(r"[^\W_]+")
_LETTERS_AS_NUMBERS = {ord(letter): str(int(letter, 36)) for letter in ascii_letters}
_NOT_DIGITS = re.compile(r"\D+")


def digits_of(text: str) -> str:
    """In ASCII, whichever script they were written in."""
    digits = text if text.isdecimal() else _NOT_DIGITS.sub("", text)
    return digits if digits.isascii() else "".join(str(int(digit)) for digit in digits)


def find_cards(text: str) -> Iterator[Span]:
    return _valid_prefixes(_CARD, text, 13, _is_card)


def find_ibans(text: str) -> Iterator[Span]:
    return _valid_prefixes(_IBAN, text, 15, _is_iban)


def find_cpfs(text: str) -> Iterator[Span]:
    return (found.span(1) for found in _CPF.finditer(text) if cpf.is_valid(digits_of(found[1])))


def find_emails(text: str) -> Iterator[Span]:
    position = 0
    while at_sign := _AT_SIGN.search(text, position):
        word = max(text.rfind(" ", position, at_sign.start()), position)
        if (found := _EMAIL.search(text, word)) is None:
            return
        domain = found[1].rstrip(".")
        # A version, as in "left-pad@1.3.0", has no letters after its dots.
        if _TOP_LEVEL_DOMAIN.search(domain):
            yield found.start(), found.start(1) + len(domain)
        position = found.start(1)


def _valid_prefixes(
    pattern: re.Pattern[str], text: str, shortest: int, is_valid: Callable[[str], bool]
) -> Iterator[Span]:
    """A candidate may run on into what follows it, such as a card's expiry date."""
    for found in pattern.finditer(text):
        compact = ""
        for group in _GROUP.finditer(found[1]):
            compact += group[0]
            if len(compact) >= shortest and is_valid(compact):
                yield found.start(1), found.start(1) + group.end()


def _is_card(candidate: str) -> bool:
    digits = digits_of(candidate)
    # No payment network's numbers start with 0, 1 or 7, while timestamps do start with 1.
    return digits[0] not in "017" and bool(luhn.is_valid(digits))


def _is_iban(candidate: str) -> bool:
    # The remainder alone turns nearly all candidates away, at a tenth of the library's cost.
    number = (candidate[4:] + candidate[:4]).translate(_LETTERS_AS_NUMBERS)
    return int(number) % 97 == 1 and bool(iban.is_valid(candidate, check_country=False))
