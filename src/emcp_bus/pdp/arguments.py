"""Arguments against the pinned definition."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urljoin

import jsonschema_rs

from emcp_bus.config.capabilities import Kind
from emcp_bus.config.configuration import Definition
from emcp_bus.wire.json import canonical, decode, encode

MAX_BACKTRACKED_TEXT = 1024
"""A pattern with lookaround or back-references takes more than linear time."""
MAX_DIGITS = 400
"""On each side of the point. Comparing 1e-9000 exactly takes as long as if it were written out."""

_COMPARES_NUMBERS = re.compile(rb'(?:[mM]inimum|[mM]aximum|multipleOf|enum|const)":|"integer"')
_LINEAR = jsonschema_rs.RegexOptions()
_BACKTRACKING = jsonschema_rs.FancyRegexOptions(backtrack_limit=20_000)
_OPTIONS: dict[str, Any] = {"offline": True, "mask": "the value", "pattern_options": _LINEAR}
_MAX_SHOWN = 200

_Test = Callable[[str], bool]


class ArgumentValidator:
    """Raises ValueError for a schema that cannot be enforced."""

    def __init__(self, schema: Any) -> None:
        if not isinstance(schema, dict):
            raise ValueError("the schema is not an object")
        self._schema, self._overrun = schema, False
        self._compares_numbers = _COMPARES_NUMBERS.search(encode(schema)) is not None
        self._keywords = {"uniqueItems": _UniqueItems, "pattern": self._pattern_keyword()}
        try:
            validator = jsonschema_rs.validator_for(schema, keywords=self._keywords, **_OPTIONS)
            self._is_valid = validator.is_valid
            self.declared, self.name_patterns = _declared_names(schema)
        except jsonschema_rs.ValidationError as error:
            raise ValueError(error.message) from None
        except (AttributeError, TypeError, jsonschema_rs.ReferencingError):
            # An older draft does not check the keywords of a newer one.
            raise ValueError("a keyword or reference is malformed") from None

    def problem(self, arguments: dict[str, Any]) -> str | None:
        """A line that names the field at fault, and no value."""
        if self.declared is not None and not self.declared.issuperset(arguments):
            for name in arguments:
                if not self.accepts_name(name):
                    return f"{name[:_MAX_SHOWN]!r} is not one of the arguments."
        if self._compares_numbers and _has_vast_number(arguments):
            return f"A number has more than {MAX_DIGITS} digits before or after the point."
        self._overrun = False
        if not self._is_valid(arguments):
            return self._describe(arguments)
        # Under `not` or `if`, a pattern that was never tried would count as one that failed.
        return "A value is too long for its pattern." if self._overrun else None

    def _describe(self, arguments: dict[str, Any]) -> str:
        try:
            self._describer.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            field = ".".join(map(str, error.instance_path))[:_MAX_SHOWN] or "arguments"
            return f"{field}: {error.message[: 2 * _MAX_SHOWN]}"
        return "The arguments do not fit the schema."

    @cached_property
    def _describer(self) -> jsonschema_rs.Validator:
        """Stops at a union that fails. The library would gather each branch's errors, at any
        depth, which for a recursive schema takes time and memory exponential in that depth."""
        parts = jsonschema_rs.validator_map_for(self._schema, keywords=self._keywords, **_OPTIONS)

        class Union:
            def __init__(self, parent: Any, branches: Any, path: list[str | int]) -> None:
                tokens = (str(key).replace("~", "~0").replace("/", "~1") for key in path)
                pointer = "/".join(["#", *tokens])
                self.is_exclusive = path[-1] == "oneOf"
                self.branches = [parts.get(f"{pointer}/{n}") for n in range(len(branches))]

            def validate(self, instance: Any) -> None:
                fits = sum(branch.is_valid(instance) for branch in self.branches if branch)
                if all(self.branches) and (fits == 0 or (fits > 1 and self.is_exclusive)):
                    raise ValueError(f"the value fits {fits or 'none'} of its alternatives")

        keywords = self._keywords | {"anyOf": Union, "oneOf": Union}
        return jsonschema_rs.validator_for(self._schema, keywords=keywords, **_OPTIONS)

    def accepts_name(self, name: str) -> bool:
        if self.declared is None or name in self.declared:
            return True
        return any(fits(name) for fits in self.name_patterns)

    def _pattern_keyword(self) -> Any:
        def give_up() -> None:
            self._overrun = True
            raise ValueError(f"the value is longer than {MAX_BACKTRACKED_TEXT} characters")

        class Pattern:
            def __init__(self, parent: Any, pattern: str, path: Any) -> None:
                self.pattern = pattern
                self.matches, self.is_linear = _compiled_pattern(pattern)

            def validate(self, instance: Any) -> None:
                if not isinstance(instance, str):
                    return
                if not self.is_linear and len(instance) > MAX_BACKTRACKED_TEXT:
                    give_up()
                if not self.matches(instance):
                    raise ValueError(f"the value does not match {self.pattern}")

        return Pattern


def _has_vast_number(arguments: dict[str, Any]) -> bool:
    values = list(arguments.values())
    for value in values:
        if (kind := type(value)) is str:
            continue
        if kind is Decimal:
            if abs(value.adjusted()) > MAX_DIGITS or len(str(value)) > 2 * MAX_DIGITS:
                return True
        elif kind is dict:
            values += value.values()
        elif kind is list:
            values += value
    return False


@lru_cache(maxsize=4096)
def _compiled_pattern(pattern: str) -> tuple[_Test, bool]:
    schema = {"pattern": pattern}
    try:
        return jsonschema_rs.validator_for(schema, pattern_options=_LINEAR).is_valid, True
    except jsonschema_rs.ValidationError:
        return jsonschema_rs.validator_for(schema, pattern_options=_BACKTRACKING).is_valid, False


class _UniqueItems:
    """The library's own check takes quadratic time on numbers that differ only in late digits."""

    def __init__(self, parent: Any, wanted: bool, path: Any) -> None:
        self.wanted = wanted

    def validate(self, instance: Any) -> None:
        if not self.wanted or not isinstance(instance, list):
            return
        if len(set(map(canonical, instance))) < len(instance):
            raise ValueError("the value has repeated items")


def _declared_names(schema: dict[str, Any]) -> tuple[frozenset[str] | None, list[_Test]]:
    """The top-level names that a schema lists, or None if it welcomes others; and its patterns."""
    parts = list(_in_place(schema))
    patterns = [pattern for part in parts for pattern in part.get("patternProperties", ())]
    tests = [_compiled_pattern(pattern)[0] for pattern in patterns]
    names = [n for part in parts for n in (*part.get("properties", ()), *part.get("required", ()))]
    is_open = not any("properties" in part for part in parts) or any(
        part.get(key, False) is not False
        for part in parts
        for key in ("additionalProperties", "unevaluatedProperties")
    )
    return None if is_open else frozenset(names), tests


def _in_place(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A schema, and the subschemas that describe the same object."""
    parts: list[tuple[Any, jsonschema_rs.Resolver | None]] = [(schema, None)]
    followed = set()
    for part, resolver in parts:
        if not isinstance(part, dict):
            continue
        yield part
        nested = [part.get("then"), part.get("else")]
        for key in ("allOf", "anyOf", "oneOf"):
            nested += part.get(key, ())
        for key in ("dependentSchemas", "dependencies"):
            nested += part.get(key, {}).values()
        parts += [(subschema, resolver) for subschema in nested]
        if "$ref" in part:
            resolver = resolver or _resolver(schema)
            if (target := (resolver.base_uri, part["$ref"])) not in followed:
                followed.add(target)
                resolved = resolver.lookup(part["$ref"])
                parts.append((resolved.contents, resolved.resolver))


def _resolver(schema: dict[str, Any]) -> jsonschema_rs.Resolver:
    def fetch_nothing(uri: str) -> Any:
        raise LookupError(uri)

    base = urljoin("https://schema.invalid/", schema.get("$id", "")).partition("#")[0]
    return jsonschema_rs.Registry([(base, schema)], retriever=fetch_nothing).resolver(base)


def validator_for(kind: Kind, definition: Definition) -> ArgumentValidator:
    """Raises ValueError if the definition cannot be enforced."""
    return _validator(encode(_schema_of(kind, definition)))


@lru_cache(maxsize=16384)
def _validator(schema: bytes) -> ArgumentValidator:
    # Most schemas outlive a snapshot, and many capabilities share one.
    return ArgumentValidator(decode(schema))


def _schema_of(kind: Kind, definition: Definition) -> Any:
    if kind == "tool":
        return definition.get("inputSchema")
    if kind == "resource":
        return {}
    listed = definition.get("arguments") or []
    if not isinstance(listed, list) or not all(
        isinstance(argument, dict) and isinstance(argument.get("name"), str) for argument in listed
    ):
        raise ValueError("each of a prompt's arguments needs a name")
    return {
        "properties": {argument["name"]: {"type": "string"} for argument in listed},
        "required": sorted({argument["name"] for argument in listed if argument.get("required")}),
    }
