"""How a count compares with its usual value."""

import math

from worker.compiled import inlined

_TOLERANCE = 2.0
"""Real traffic is burstier than Poisson's, so a count up to this many times the usual is calm."""


@inlined
def surprise(count: float, usual: float) -> float:
    return (count - _TOLERANCE * usual) / math.sqrt(usual + 1)


def usual_count(count: float, surprised: float) -> float:
    """The `usual` for which `surprise` gives this value."""
    discriminant = surprised**2 + 4 * _TOLERANCE * (count + _TOLERANCE)
    return max(((math.sqrt(discriminant) - surprised) / (2 * _TOLERANCE)) ** 2 - 1, 0.0)
