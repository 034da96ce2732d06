"""Spread kernel calls over threads. Kernels release the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def run_all(task: Callable[[int], T], starts: range, threads: int) -> list[T]:
    """The result of `task` for each start, in order."""
    if min(threads, len(starts)) <= 1:
        return [task(start) for start in starts]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(task, starts))
