"""The stored form of state: plain data behind a line that gives its format and checksum."""

import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from worker.arrays import Arrays
from worker.errors import SetupError

FORMAT = 1

Bytes = NDArray[np.uint8]

# Every later format must keep this line, so that we can tell a newer value from a damaged one.
_SEAL = re.compile(rb"([0-9a-f]{8}) fraud-worker (\d{9})\n")
_SEAL_SIZE = 32
_CHECKSUM_SIZE = 8
_ALIGNMENT = 16


class Damaged(Exception):
    """Load nothing of this value; use an older one or rebuild it."""


def seal(parts: Sequence[bytes | Bytes]) -> Bytes:
    """Join the parts behind the format and checksum. Large parts don't hold up other threads."""
    return np.concatenate(_sealed_parts(parts))


def _sealed_parts(parts: Sequence[bytes | Bytes]) -> list[Bytes]:
    covered = [np.frombuffer(it, np.uint8) for it in (b" fraud-worker %09d\n" % FORMAT, *parts)]
    checksum = 0
    for part in covered:
        checksum = zlib.crc32(part.data, checksum)
    return [np.frombuffer(b"%08x" % checksum, np.uint8), *covered]


def unseal(chunks: Sequence[bytes]) -> Bytes:
    """What `seal` was given, from its result cut anywhere. A newer format is a `SetupError`."""
    sealed = np.concatenate([np.frombuffer(chunk, np.uint8) for chunk in chunks])
    line = _SEAL.fullmatch(sealed[:_SEAL_SIZE].tobytes())
    if line is None or int(line[1], 16) != zlib.crc32(sealed.data[_CHECKSUM_SIZE:]):
        raise Damaged("its checksum is wrong")
    if int(line[2]) > FORMAT:
        raise SetupError(
            f"The stored state is in format {int(line[2])}, from a newer release; this one reads "
            f"format {FORMAT}. Upgrade fraud-worker."
        )
    return sealed[_SEAL_SIZE:]


def encode(arrays: Arrays) -> Bytes:
    """The size of a JSON index, the index, then each array's memory; all aligned and sealed."""
    return np.concatenate(encoded_parts(arrays))


def encoded_parts(arrays: Arrays) -> list[Bytes]:
    """What `encode` joins. They share the arrays' memory."""
    index = msgspec.json.encode(
        [(name, _describe(array.dtype), array.shape) for name, array in arrays.items()]
    )
    parts: list[bytes | Bytes] = [b"%015d\n" % len(index), index, _padding(len(index))]
    for array in arrays.values():
        parts += [np.ascontiguousarray(array).reshape(-1).view(np.uint8), _padding(array.nbytes)]
    return _sealed_parts(parts)


def cut(parts: Sequence[Bytes], size: int) -> Iterator[Bytes]:
    """The parts end to end, in chunks of `size` bytes. Only one chunk is copied at a time."""
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    for first in range(0, starts[-1], size):
        spans = zip(parts, starts, strict=False)
        yield np.concatenate(
            [part[max(first - at, 0) : max(first + size - at, 0)] for part, at in spans]
        )


def decode(chunks: Sequence[bytes]) -> Arrays:
    """The arrays that were encoded: writable, C-contiguous views of one new buffer."""
    body = unseal(chunks)
    end = _ALIGNMENT + int(body[:_ALIGNMENT].tobytes())
    arrays = {}
    for name, dtype, shape in msgspec.json.decode(body.data[_ALIGNMENT:end]):
        start = end + len(_padding(end))
        arrays[name] = np.ndarray(shape, _plain(np.dtype(dtype)), body, start)
        end = start + arrays[name].nbytes
    return arrays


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
