"""The stored form of state: plain data behind a line that gives its format and checksum."""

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
    """Stop and leave this value as it is: it is whole, but not for this release to read."""


def seal(*parts: Buffer) -> list[Buffer]:
    """The parts, behind the line with their checksum and the format."""
    covered = [b" fraud-worker %09d\n" % FORMAT, *parts]
    checksum = 0
    for part in covered:
        checksum = zlib.crc32(part, checksum)
    return [b"%08x" % checksum, *covered]


def unseal(stored: Buffer) -> tuple[int, memoryview]:
    """The format of a sealed value, and what `seal` was given. A newer one is `Incompatible`."""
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
    """The size of a JSON index, the index, then each array's memory; all aligned and sealed."""
    return b"".join(encoded_parts(arrays))


def encoded_parts(arrays: Arrays) -> list[Buffer]:
    """What `encode` joins. They share the arrays' memory."""
    index = msgspec.json.encode(
        [(name, _describe(array.dtype), array.shape) for name, array in arrays.items()]
    )
    parts: list[Buffer] = [b"%015d\n" % len(index), index, _padding(len(index))]
    for array in arrays.values():
        parts += [array.ravel().view(np.uint8).data, _padding(array.nbytes)]
    return seal(*parts)


def cut(parts: Iterable[Buffer], size: int) -> Iterator[Buffer]:
    """The parts end to end, in chunks of `size` bytes. Only a chunk that spans parts is a copy."""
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
    """The format and the arrays as they were encoded, for `migrations` to bring up to date.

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
    """What `np.dtype` takes. numpy's own `descr` drops `aligned`, and numba would compile anew."""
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
