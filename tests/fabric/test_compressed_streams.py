"""The forms that a compressed REST reply takes, and what it may cost to read one."""

import gzip
import random
import zlib

import pytest

from emcp_bus.fabric.backend import BackendError
from tests.fabric.raw_backend import OK, sized

NOISE = random.Random(0).randbytes(200_000)


def coded(coding, body):
    return sized(body, OK + b"Content-Encoding: %b\r\n" % coding)


async def test_deflate_is_read_without_its_zlib_wrapper_too(wire):
    assert await wire.call(coded(b"deflate", zlib.compress(NOISE, wbits=-15))) == NOISE


async def test_bare_deflate_that_is_cut_short_fails(wire):
    with pytest.raises(BackendError, match="damaged or cut short"):
        await wire.call(coded(b"deflate", zlib.compress(NOISE, wbits=-15)[:-1]))


@pytest.mark.parametrize("size", [100, 65_536 - 23, 70_000])
async def test_a_file_that_was_compressed_in_blocks_is_read(wire, size):
    blocks = (gzip.compress(NOISE[at : at + size], 0) for at in range(0, len(NOISE), size))

    assert await wire.call(coded(b"gzip", b"".join(blocks))) == NOISE


async def test_countless_empty_members_are_refused_before_they_hold_up_the_worker(wire):
    with pytest.raises(BackendError, match="more than 10,000 parts") as failure:
        await wire.call(coded(b"gzip", gzip.compress(b"") * 100_000))
    assert failure.value.may_have_run
