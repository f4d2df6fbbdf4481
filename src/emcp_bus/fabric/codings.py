"""Compressed replies. The bus asks for none, but a store of such files sends them all the same."""

import zlib
from gzip import BadGzipFile, GzipFile
from io import BytesIO

from emcp_bus.fabric.backend import BackendError, too_large


def decoded(data: bytes | bytearray, coding: str, limit: int) -> bytes | bytearray:
    if coding in ("br", "zstd"):
        raise BackendError(
            f"the reply's Content-Encoding is {coding}, which the bus does not read",
            "Have the backend follow Accept-Encoding, or use gzip.",
            may_have_run=True,
        )
    try:
        if coding == "gzip":
            data = GzipFile(fileobj=BytesIO(data)).read(limit + 1)
        elif coding == "deflate":
            data = _inflated(data, limit + 1)
    except (BadGzipFile, EOFError, zlib.error):
        message = "the backend's compressed reply is damaged or cut short"
        raise BackendError(message, may_have_run=True) from None
    if len(data) > limit:
        raise too_large(limit)
    return data


def _inflated(data: bytes | bytearray, most: int) -> bytes:
    stream = zlib.decompressobj()
    inflated = stream.decompress(data, most)
    if len(inflated) < most and (stream.unused_data or not stream.eof):
        raise EOFError
    return inflated
