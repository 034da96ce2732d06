"""The threads that read and write while the main one runs the detector."""

import os
import sys
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def side_thread(name: str) -> ThreadPoolExecutor:
    """An executor with one low-priority thread, which yields a busy core to the detector."""
    return ThreadPoolExecutor(1, name, _lower_priority)


def _lower_priority() -> None:
    if sys.platform == "linux":  # Elsewhere a priority belongs to the whole process.
        os.nice(10)


def one_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Fetch each item on a side thread while the caller works on the one before."""
    with side_thread("reader") as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item
