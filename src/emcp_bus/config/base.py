"""The value types that all configuration files share."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
)

from emcp_bus.config.descriptions import describe_fields

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"^(\d+(?:\.\d+)?)(ms|s|m|h|d)$"
HTTP_TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
DURATION_SCHEMA = {"type": "string", "pattern": _DURATION}


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, json_schema_extra=describe_fields
    )


def parse_duration(text: Any) -> float:
    match = re.match(_DURATION, text) if isinstance(text, str) else None
    if match is None or float(match[1]) == 0:
        raise ValueError(f"{text!r} is not a duration; write one like 90s, 5m, 24h or 7d")
    seconds = float(match[1]) * _SECONDS[match[2]]
    if not 0.001 <= seconds <= 36500 * _SECONDS["d"]:
        raise ValueError("a duration is between 1ms and 36500d")
    return seconds


def format_duration(seconds: float) -> str:
    for unit in ("d", "h", "m", "s"):
        if seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds * 1000:.3f}".rstrip("0").rstrip(".") + "ms"


class Expandable:
    """Marks the fields in which ${VAR} is replaced: addresses, never grants."""


Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema(DURATION_SCHEMA),
]
"""Seconds."""

Address = Annotated[str, Field(min_length=1), Expandable]
Name = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(gt=0, strict=True)]
Quantity = Annotated[Decimal, Field(ge=0, allow_inf_nan=False)]
Ceiling = Quantity | dict[str, Quantity]
"""One figure that holds in each currency, or a figure for each accepted currency."""
