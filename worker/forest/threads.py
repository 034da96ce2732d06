"""Spread kernel calls over threads. Kernels release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Part = TypeVar("Part")
T = TypeVar("T")


def run_all(task: Callable[[Part], T], parts: Sequence[Part], threads: int) -> list[T]:
    """The result of `task` for each part, in order. The caller is one of the threads."""
    each = max(1, -(-len(parts) // threads))

    def run_from(first: int) -> list[T]:
        return [task(part) for part in parts[first : first + each]]

    if len(parts) <= each:
        return run_from(0)
    others = _pool(threads - 1, os.getpid()).map(run_from, range(each, len(parts), each))
    return [result for share in (run_from(0), *others) for result in share]


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A thread pool, cached because starting a thread takes as long as a small fit.

    `process` is only part of the cache's key: a forked child has none of its parent's threads.
    """
    return ThreadPoolExecutor(threads, "forest")
