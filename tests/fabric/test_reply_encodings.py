"""A REST reply is decoded whole, or its call fails."""

import gzip
import json
import zlib

import pytest

from emcp_bus.config.bus import RequestLimits
from emcp_bus.fabric.backend import BackendError
from emcp_bus.fabric.rest_result import success
from tests.fabric.raw_backend import OK, sized

TEXT = b"".join(b"line %d\n" % number for number in range(20_000))
ZIPPED = gzip.compress(TEXT)


def coded(coding, body):
    return sized(body, OK + b"Content-Encoding: %b\r\n" % coding)


@pytest.mark.parametrize(
    ("coding", "body", "expected"),
    [
        (b"gzip", ZIPPED, TEXT),
        (b"GZip", ZIPPED, TEXT),
        (b"gzip", ZIPPED * 2, TEXT * 2),
        (b"deflate", zlib.compress(TEXT), TEXT),
        (b"identity", TEXT, TEXT),
        (b"gzip", b"", b""),
    ],
    ids=["gzip", "any case", "two members", "deflate", "identity", "empty"],
)
async def test_a_reply_that_is_compressed_unasked_is_read(wire, coding, body, expected):
    assert await wire.call(coded(coding, body)) == expected


@pytest.mark.parametrize(
    ("coding", "body", "words"),
    [
        (b"gzip", ZIPPED[: len(ZIPPED) // 2], "damaged or cut short"),
        (b"gzip", ZIPPED[:-1], "damaged or cut short"),
        (b"gzip", ZIPPED + b"more", "damaged or cut short"),
        (b"gzip", TEXT, "damaged or cut short"),
        (b"gzip", gzip.compress(bytes(RequestLimits().result_size + 1), 1), "larger than"),
        (b"deflate", zlib.compress(TEXT)[:-1], "damaged or cut short"),
        (b"br", b"\x0b\x01\x80abc\x03", "Content-Encoding"),
    ],
    ids=["half", "no checksum", "trailing", "not gzip", "bomb", "deflate", "brotli"],
)
async def test_a_reply_that_cannot_be_decoded_whole_fails(wire, coding, body, words):
    with pytest.raises(BackendError, match=words) as failure:
        await wire.call(coded(coding, body))
    assert failure.value.may_have_run


def content_of(body, content_type):
    (block,) = json.loads(bytes(success(body, content_type, "it.get")["content"]))
    return block


def test_half_a_character_in_a_charset_that_allows_it_is_replaced():
    assert content_of(b"a+2AA-b", "text/plain; charset=utf-7")["text"] == "a?b"


def test_a_media_type_that_is_no_text_is_left_out():
    block = content_of(b"\0", b"image/\xff".decode(errors="surrogateescape"))
    assert block["resource"]["mimeType"] == "application/octet-stream"
