"""The threads that read and write while the main one runs the detector."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

# Files are decoded several chunks at a time, and alerts come in bursts. Without this much slack
# the detector would wait for each.
_CHUNKS_AHEAD = 4
_CHUNKS_BEHIND = 2


def side_thread(name: str) -> ThreadPoolExecutor:
    """An executor with one low-priority thread, which yields a busy core to the detector."""
    return ThreadPoolExecutor(1, name, _lower_priority)


def _lower_priority() -> None:
    if sys.platform == "linux":  # Elsewhere a priority belongs to the whole process.
        os.nice(10)


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Fetch the next few items on a side thread while the caller works on one."""
    reader = side_thread("reader")
    try:
        coming = deque(reader.submit(next, items, None) for _ in range(_CHUNKS_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, items, None))
            yield item
    finally:
        reader.shutdown(cancel_futures=True)


@contextmanager
def writing_behind(write: Callable[P, None]) -> Iterator[Callable[P, None]]:
    """Give a function that queues calls of `write` for a side thread, and raises their errors."""
    writer, queued = side_thread("recorder"), deque[Future[None]]()

    def queue(*arguments: P.args, **keywords: P.kwargs) -> None:
        if len(queued) == _CHUNKS_BEHIND:
            queued.popleft().result()
        queued.append(writer.submit(write, *arguments, **keywords))

    try:
        yield queue
        for call in queued:
            call.result()
    finally:
        writer.shutdown(cancel_futures=True)
