"""Compressed replies. The bus asks for none, but a store of such files sends them all the same."""

import zlib

from emcp_bus.fabric.backend import BackendError, too_large

# An empty member takes time but no room, so the limit on size does not bound them.
_MAX_MEMBERS = 10_000
# zlib copies all that it was given beyond the end of a member.
_SLICE = 65_536
_GZIP, _ZLIB, _BARE = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS, -zlib.MAX_WBITS


def decoded(data: bytes | bytearray, coding: str, limit: int) -> bytes | bytearray:
    """`data` is not empty, and within the limit."""
    if coding in ("br", "zstd"):
        raise BackendError(
            f"the reply's Content-Encoding is {coding}, which the bus does not read",
            "Have the backend follow Accept-Encoding, or use gzip.",
            may_have_run=True,
        )
    try:
        if coding == "gzip":
            return _inflated(data, _GZIP, limit)
        if coding == "deflate":  # Some servers leave out the wrapper that HTTP asks for.
            return _inflated(data, _ZLIB if data[0] & 0xF == zlib.DEFLATED else _BARE, limit)
    except (EOFError, zlib.error):
        message = "the backend's compressed reply is damaged or cut short"
        raise BackendError(message, may_have_run=True) from None
    return data


def _inflated(data: bytes | bytearray, wrapper: int, limit: int) -> bytearray:
    inflated, stream, members = bytearray(), zlib.decompressobj(wrapper), 1
    for start in range(0, len(data), _SLICE):
        rest = data[start : start + _SLICE]
        while rest:
            if stream.eof:
                stream, members = zlib.decompressobj(wrapper), members + 1
            if members > _MAX_MEMBERS:
                message = f"the backend's compressed reply has more than {_MAX_MEMBERS:,} parts"
                raise BackendError(message, may_have_run=True)
            inflated += stream.decompress(rest, limit + 1 - len(inflated))
            if len(inflated) > limit:
                raise too_large(limit)
            rest = stream.unused_data
    if not stream.eof:
        raise EOFError
    return inflated
