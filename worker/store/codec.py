"""Encode state as bytes: plain arrays after a header line with the format and a checksum."""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from worker.arrays import Arrays
from worker.errors import SetupError

FORMAT = 2
"""What this release writes. `migrations` reads the earlier ones."""

Buffer = bytes | memoryview

# Every later format must keep this line, so that we can tell a newer value from a damaged one.
_SEAL = re.compile(rb"([0-9a-f]{8}) fraud-worker (\d{9})\n")
_SEAL_SIZE = 32
_CHECKSUM_SIZE = 8
_ALIGNMENT = 16


class Damaged(Exception):
    """Load nothing of this value; use an older one or rebuild it."""


class Incompatible(SetupError):
    """Stop and leave this value as it is: it is intact, but this release can't read it."""


def seal(*parts: Buffer) -> list[Buffer]:
    """Put the header line, with the checksum and the format number, before the parts."""
    covered = [b" fraud-worker %09d\n" % FORMAT, *parts]
    checksum = 0
    for part in covered:
        checksum = zlib.crc32(part, checksum)
    return [b"%08x" % checksum, *covered]


def unseal(stored: Buffer) -> tuple[int, memoryview]:
    """Verify the header, and return the format number and the body. A newer is `Incompatible`."""
    sealed = memoryview(stored)
    line = _SEAL.fullmatch(sealed[:_SEAL_SIZE])
    if line is None or int(line[1], 16) != zlib.crc32(sealed[_CHECKSUM_SIZE:]):
        raise Damaged("its checksum is wrong")
    if not 1 <= int(line[2]) <= FORMAT:
        raise Incompatible(
            f"The stored state is in format {int(line[2])}, from a newer release; this one reads "
            f"format {FORMAT}. Upgrade fraud-worker."
        )
    return int(line[2]), sealed[_SEAL_SIZE:]


def encode(arrays: Arrays) -> bytes:
    """Serialise the arrays as a header, a JSON index's size, the index, and each array, aligned."""
    return b"".join(encoded_parts(arrays))


def encoded_parts(arrays: Arrays) -> list[Buffer]:
    """Return the pieces that `encode` joins. They share the arrays' memory."""
    index = msgspec.json.encode(
        [(name, _describe(array.dtype), array.shape) for name, array in arrays.items()]
    )
    parts: list[Buffer] = [b"%015d\n" % len(index), index, _padding(len(index))]
    for array in arrays.values():
        parts += [array.ravel().view(np.uint8).data, _padding(array.nbytes)]
    return seal(*parts)


def cut(parts: Iterable[Buffer], size: int) -> Iterator[Buffer]:
    """Regroup the parts into chunks of `size` bytes. Only a chunk that spans parts is a copy."""
    held: list[Buffer] = []
    room = size
    for part in parts:
        rest = memoryview(part)
        while len(rest) >= room:
            yield b"".join([*held, rest[:room]]) if held else rest[:room]
            rest, held, room = rest[room:], [], size
        held.append(rest)
        room -= len(rest)
    if room < size:
        yield b"".join(held)


def decode(stored: Buffer) -> tuple[int, Arrays]:
    """Return the format number and the arrays as stored, for `migrations` to bring up to date.

    They are writable, C-contiguous views of `stored`, or else of a copy.
    """
    stored_format, unsealed = unseal(stored)
    body = np.require(np.frombuffer(unsealed, np.uint8), requirements="W")
    end = _ALIGNMENT + int(body[:_ALIGNMENT].tobytes())
    arrays = {}
    for name, dtype, shape in msgspec.json.decode(body.data[_ALIGNMENT:end]):
        start = end + len(_padding(end))
        arrays[name] = np.ndarray(shape, _plain(np.dtype(dtype)), body, start)
        end = start + arrays[name].nbytes
    return stored_format, arrays


def _padding(size: int) -> bytes:
    return bytes(-size % _ALIGNMENT)


def _plain(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.hasobject:
        raise Damaged("it holds objects, not plain data")
    return dtype


def _describe(dtype: np.dtype[Any]) -> str | dict[str, Any]:
    """Describe a dtype as `np.dtype` takes it.

    numpy's own `descr` drops `aligned`, and numba would then compile its kernels again.
    """
    if dtype.subdtype:
        return f"{dtype.shape}{dtype.base.str}"
    if dtype.fields is None:
        return _plain(dtype).str
    return {
        "names": list(dtype.fields),
        "formats": [_describe(field[0]) for field in dtype.fields.values()],
        "offsets": [field[1] for field in dtype.fields.values()],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }
