"""A partition's own time: the median of its recent event times."""

import numpy as np

from worker.arrays import Floats, Records
from worker.compiled import inlined, short_kernel
from worker.detection.units import MONTH

LEAP_S = MONTH
"""An event further than this ahead of the clock is taken to be misdated."""

_BLOCK = 31
_BLOCKS_TO_BELIEVE_A_LEAP = 8

CLOCK = np.dtype([("events", "i8"), ("now", "f8"), ("leaps", "i8"), ("block", "f8", _BLOCK)])


@inlined
def _insert_in_order(block: Floats, filled: int, time: float) -> None:
    while filled > 0 and block[filled - 1] > time:
        block[filled] = block[filled - 1]
        filled -= 1
    block[filled] = time


@short_kernel
def advance(clocks: Records, times: Floats) -> Floats:
    """The clock's reading at each event. `clocks` holds one CLOCK.

    It steps once in each block of events and doesn't go back. A leap of over a month, either way,
    is followed only when several blocks agree, so the clock also recovers from a misdated run.
    """
    clock = clocks[0]
    block = clock["block"]
    now = np.empty(len(times))
    for i in range(len(times)):
        filled = clock["events"] % _BLOCK
        _insert_in_order(block, filled, times[i])
        clock["events"] += 1
        median = block[filled // 2]
        if clock["events"] <= _BLOCK:
            clock["now"] = median
        elif filled == _BLOCK - 1:
            clock["leaps"] = clock["leaps"] + 1 if abs(median - clock["now"]) > LEAP_S else 0
            if clock["leaps"] == 0:
                clock["now"] = max(clock["now"], median)
            elif clock["leaps"] >= _BLOCKS_TO_BELIEVE_A_LEAP:
                clock["now"] = median
        now[i] = clock["now"]
    return now
