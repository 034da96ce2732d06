"""Merge a topic's partitions by time, keeping the order of each, in bounded memory."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from worker.arrays import Floats
from worker.backtest.sources.chunk import Chunk, interleaved

_LOOK_AHEAD = 31


def merged(streams: Sequence[Iterator[Chunk]], chunk_rows: int) -> Iterator[Chunk]:
    """Merge streams that are each in `clock` order. A tie goes to the earlier stream.

    The stream that is furthest behind is read next, so the order of reading is always the same.
    """
    held: list[deque[Chunk]] = [deque() for _ in streams]
    reached = [(-math.inf, index) for index in range(len(streams))]
    fresh = 0
    while reached:
        _, index = heapq.heappop(reached)
        if chunk := next(filter(len, streams[index]), None):
            held[index].append(chunk)
            heapq.heappush(reached, (float(chunk.clock[-1]), index))
            fresh += len(chunk)
        if fresh >= chunk_rows or not reached:
            time, last = reached[0] if reached else (math.inf, 0)
            due = [it for at, own in enumerate(held) for it in _pop_due(own, time, at <= last)]
            if due:
                yield interleaved(due)
            fresh = 0


def _pop_due(held: deque[Chunk], time: float, with_ties: bool) -> Iterator[Chunk]:
    while held and (cut := held[0].clock.searchsorted(time, "right" if with_ties else "left")):
        chunk = held.popleft()
        if cut < len(chunk):
            held.appendleft(chunk.take(slice(cut, None)))
        yield chunk.take(slice(cut))


def with_steady_clock(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Give one partition's chunks a clock that follows their times but never goes back.

    An event later than the median of a window of `_LOOK_AHEAD` events that starts at it doesn't
    move the clock. Otherwise one date in the future would hold up the whole partition.
    """
    coming, reached = filter(len, chunks), -math.inf
    held = list(islice(coming, 1))
    while held:
        chunk = held.pop(0)
        while sum(map(len, held)) < _LOOK_AHEAD and (more := next(coming, None)):
            held.append(more)
        times = np.concatenate([chunk.clock, *(later.clock[:_LOOK_AHEAD] for later in held)])
        clock = _steady(pl.Series(times), reached)[: len(chunk)]
        reached = clock[-1]
        yield replace(chunk, clock=clock)


def _steady(times: pl.Series, reached: float) -> Floats:
    if not times.is_sorted():
        backwards = times.reverse()
        typical = backwards.rolling_median(_LOOK_AHEAD, min_samples=1)
        earliest = backwards.rolling_min(_LOOK_AHEAD, min_samples=1)
        times = backwards.zip_with(backwards <= typical, earliest).reverse()
    return np.maximum(np.maximum.accumulate(times.to_numpy()), reached)
