import math

import numpy as np
import pytest

from worker.detection.features.matrix import Rows
from worker.detection.feed.distributions import Distributions

NAMES = ("amount", "flag")


def test_psi_equals_a_calculation_by_hand():
    sample = np.column_stack([np.arange(1000.0), np.arange(1000) >= 900])
    fitted = Distributions.fit(Rows.from_matrix(sample, NAMES), NAMES)
    fitted = Distributions.from_arrays(fitted.to_arrays())
    assert fitted.stability_index(sample).tolist() == [0, 0]
    sample[:500, 0], sample[:, 1] = np.nan, np.arange(1000) >= 500
    # Five bins of 0.1 fall to the floor of 0.005, and the bin of missing values rises from it.
    amount = 5 * 0.095 * math.log(0.1 / 0.005) + 0.495 * math.log(0.5 / 0.005)
    flag = 0.4 * math.log(0.9 / 0.5) + 0.4 * math.log(0.5 / 0.1)
    assert fitted.stability_index(sample) == pytest.approx([amount, flag], rel=0.01)
