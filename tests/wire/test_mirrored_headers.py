from decimal import Decimal

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from mcp.shared.inbound import decode_header_value, encode_header_value

from emcp_bus.wire.mirrored_headers import (
    decode_value,
    encode_value,
    mirrors_of,
    param_headers,
    param_mismatch,
)


def mirrored(name, type_="string"):
    return {"type": type_, "x-mcp-header": name}


MIRRORS = mirrors_of(
    {
        "properties": {
            "n": mirrored("N", "integer"),
            "default": {"properties": {"on": mirrored("On", "boolean")}},
            "other": {"default": mirrored("only data")},
        }
    }
)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.text())
@example("=?base64?YQ==?=")
@example("=?base64?=")
def test_values_travel_as_the_official_sdk_has_them(text):
    assert encode_value(text) == encode_header_value(text)
    assert decode_value(encode_value(text)) == decode_header_value(encode_value(text)) == text


@pytest.mark.parametrize("header", ["=?base64?YQ?=", "=?base64?YR==?=", "=?base64?/w==?=", "é"])
def test_a_malformed_value_decodes_to_nothing(header):
    assert decode_value(header) is None


@pytest.mark.parametrize(
    "schema",
    [
        mirrored("Root"),
        {"properties": {"a": mirrored("A", "number")}},
        {"properties": {"a": mirrored("has space")}},
        {"properties": {"a": mirrored("Same"), "b": mirrored("same")}},
        {"properties": {"a": {"items": mirrored("A")}}},
        {"anyOf": [{"properties": {"a": mirrored("A")}}]},
        {"$defs": {"default": mirrored("A")}},
    ],
)
def test_an_invalid_annotation_is_named(schema):
    with pytest.raises(ValueError, match="x-mcp-header"):
        mirrors_of(schema)


def test_headers_are_built_from_the_arguments():
    arguments = {"n": Decimal("42.0"), "default": {"on": False}}
    assert param_headers(MIRRORS, arguments) == {"mcp-param-n": "42", "mcp-param-on": "false"}
    assert param_headers(MIRRORS, {"n": None, "default": 1}) == {}


@pytest.mark.parametrize(
    ("value", "header", "agrees"),
    [
        (42, "42.0", True),
        (None, None, True),
        (42, "43", False),
        (42, None, False),
        (None, "", False),
    ],
)
def test_a_header_must_agree_with_its_argument(value, header, agrees):
    headers = {} if header is None else {"mcp-param-n": header}
    assert (param_mismatch(MIRRORS, {"n": value}, headers) is None) == agrees
