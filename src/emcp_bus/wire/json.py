"""JSON with exact numbers: integers stay `int`, and other numbers are `Decimal`."""

from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

import jiter
import msgspec

Result = dict[str, msgspec.Raw]
"""An MCP result whose members are still the bytes that the backend sent."""

encode = msgspec.json.Encoder(decimal_format="number").encode
_encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode
# The default context would round at 28 digits.
_shortest = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN).normalize


def decode(data: bytes) -> Any:
    """Raises ValueError for bad syntax, a repeated key, NaN, Infinity or a boundless exponent."""
    try:
        return jiter.from_json(
            data, catch_duplicate_keys=True, allow_inf_nan=False, float_mode="decimal"
        )
    except ArithmeticError:
        raise ValueError("a number is out of range") from None


def canonical(value: Any) -> bytes:
    """The same bytes for equal values, whatever the order of keys or spelling of numbers."""
    return _encode_sorted(_respelled(value))


def _respelled(value: Any) -> Any:
    kind = type(value)
    if kind is int or kind is Decimal:
        return _shortest(value) or 0
    if kind is dict:
        return {key: each if type(each) is str else _respelled(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [each if type(each) is str else _respelled(each) for each in value]
    return value
