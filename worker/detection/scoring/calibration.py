"""Calibration of scores to risk: −log10 of the share of a sample that scores at least as high."""

import math
from typing import NamedTuple, Self

import numpy as np

from worker.arrays import Arrays, Floats
from worker.native.jit import short_kernel

_KNOTS = 48
_TAIL_ROWS = 25
_PRIOR_ROWS = 2
_FOLLOWED_SHARES = np.array([0.03, 0.005])
_PRIOR_FOUND = 10


def above(scores: Floats, ordered: Floats) -> Floats:
    """Count the values of a sorted sample above each score, with ties counting half."""
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    count: Floats = len(ordered) - below / 2
    return count


class Calibration(NamedTuple):
    """A map from score to risk: a sample's quantiles, then an exponential tail.

    The tail keeps extreme scores from tying. Tied scores share their middle rank, so a few are
    flagged together and a large group is not flagged.
    """

    scores: Floats
    risks: Floats
    tail_scale: float

    @classmethod
    def fit(cls, sample: Floats, usual_tail_scale: float, weights: Floats | None = None) -> Self:
        """Fit to a sample of scores. `usual_tail_scale` is a prior, in case the top ones tie."""
        order = np.argsort(sample)
        ordered, count = sample[order], len(sample)
        weights = np.ones(count) if weights is None else weights[order]
        from_top = np.append(0, np.cumsum(weights[::-1]))
        # The tail starts above any large group of ties.
        distinct = count - np.searchsorted(ordered, ordered[-min(2 * _TAIL_ROWS, count)], "right")
        tail_rows = int(np.clip(distinct, 1, _TAIL_ROWS))
        ranks = np.interp(
            np.geomspace(from_top[-1], from_top[tail_rows], _KNOTS), from_top, np.arange(count + 1)
        )
        scores = np.unique(ordered[count - ranks.round().astype(np.int64)])
        excess = tail_rows * np.average(
            ordered[-tail_rows:] - scores[-1], weights=weights[-tail_rows:]
        )
        scale = (excess + _PRIOR_ROWS * usual_tail_scale) / (tail_rows - 1 + _PRIOR_ROWS)
        shares = np.interp(above(scores, ordered), np.arange(count + 1), from_top) / from_top[-1]
        return cls(scores, -np.log10(shares), float(scale))

    def risk(self, scores: Floats, *, heavy_tail: bool = False) -> Floats:
        """Map scores to risk. A heavy tail turns into a power law after one unit of risk."""
        return risk_of(self, scores, np.bool_(heavy_tail))

    def following(self, recent: Floats) -> Self:
        """Shift the risks to fit the latest scores, since traffic drifts and profiles mature."""
        levels = -np.log10(_FOLLOWED_SHARES)
        found = np.count_nonzero(self.risk(recent)[:, None] >= levels, axis=0)
        ratios = (found + _PRIOR_FOUND) / (len(recent) * _FOLLOWED_SHARES + _PRIOR_FOUND)
        shift = np.interp(self.risks, [0, *levels], [0, *np.log10(ratios)])
        return self._replace(risks=np.maximum.accumulate((self.risks - shift).clip(0)))

    def to_arrays(self) -> Arrays:
        return {"scores": self.scores, "risks": self.risks, "tail": np.array([self.tail_scale])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["scores"], arrays["risks"], float(arrays["tail"][0]))


@short_kernel
def risk_of(calibration: Calibration, scores: Floats, heavy_tail: np.bool_) -> Floats:
    knots, risks = calibration.scores, calibration.risks
    tail = calibration.tail_scale * math.log(10)
    result = np.empty(len(scores))
    for i, score in enumerate(scores):
        passed = 0
        for at in range(len(knots)):
            passed += knots[at] <= score
        if passed == 0:
            result[i] = risks[0]
        elif passed < len(knots):
            part = (score - knots[passed - 1]) / (knots[passed] - knots[passed - 1])
            result[i] = risks[passed - 1] + part * (risks[passed] - risks[passed - 1])
        else:
            beyond = (score - knots[-1]) / tail
            result[i] = risks[-1] + (1 + math.log(beyond) if heavy_tail and beyond > 1 else beyond)
    return result
