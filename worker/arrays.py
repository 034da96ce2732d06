"""The array types that cross module boundaries, and how arrays are nested and allocated."""

import math
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]
Records = NDArray[Any]
"""An array of a structured dtype, whose fields kernels read by name."""
FieldDefaults = dict[str, float | Callable[[Records], Any]]
"""Values for fields that older records lack: each a number, or a function of those records."""

Arrays = dict[str, NDArray[Any]]
"""State as plain data, ready to store: named arrays of numbers, records or fixed-width text."""


def nest(**parts: Arrays) -> Arrays:
    """Merge several sets of arrays, naming each array "part.name"."""
    return {f"{part}.{name}": array for part in parts for name, array in parts[part].items()}


def unnest(arrays: Arrays, part: str) -> Arrays:
    """Return the arrays that `nest` put under `part`, if any."""
    prefix = f"{part}."
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


_OWN_PAGES_FROM = 2**16
_CACHE_LINE = 64
_pages_at_hand = ContextVar[NDArray[np.uint8] | None]("pages_at_hand", default=None)


def lazy_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate zeros that take memory only once written, and give it back when freed.

    `np.zeros` may use the heap, where it writes every zero and later leaves a hole.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _OWN_PAGES_FROM:
        return np.zeros(shape, dtype)
    if (pages := _pages_at_hand.get()) is not None and size <= len(pages):
        _pages_at_hand.set(pages[size + -size % _CACHE_LINE :])
        return pages[:size].view(dtype).reshape(shape)
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)


def touched_pages(size: int) -> NDArray[np.uint8]:
    """Allocate zeros whose page faults are over. Those take several times as long as a copy."""
    pages = lazy_zeros((size,), np.uint8)
    pages[:: mmap.PAGESIZE] = 0
    return pages


@contextmanager
def allocating_from(pages: NDArray[np.uint8] | None) -> Iterator[None]:
    """Have this thread's `lazy_zeros` use up these pages first. They are freed all together."""
    token = _pages_at_hand.set(pages)
    try:
        yield
    finally:
        _pages_at_hand.reset(token)
