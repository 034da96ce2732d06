"""Arrays with room to grow into, which costs no memory until it is written to."""

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_OWN_PAGES_FROM = 2**16
_HUGE_PAGES_FROM = 2**23


def room(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.zeros`, which may write every zero into the heap, and leave a hole there later."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _OWN_PAGES_FROM:
        return np.zeros(shape, dtype)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if size >= _HUGE_PAGES_FROM and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # A kernel may be built without them.
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)
