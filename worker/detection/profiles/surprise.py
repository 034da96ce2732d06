"""How a count compares with its usual value."""

import math

from worker.compiled import inlined

_TOLERANCE = 2.0
"""Real traffic is burstier than Poisson's, so a count up to this many times the usual is calm."""


@inlined
def surprise(count: float, usual: float) -> float:
    return (count - _TOLERANCE * usual) / math.sqrt(usual + 1)
