"""Time the ranker's scoring against LightGBM's own `predict`: `python -m benchmarks.ranker`.

Both get the same trees, trained on ULB's payments with enough made-up frauds to give each size.
"""

from collections.abc import Iterator
from functools import partial
from unittest import mock

import lightgbm
import numpy as np

from benchmarks.timing import best_time, data_parser, print_table, read_set
from worker.detection.features.matrix import Rows
from worker.detection.scoring.ranker import Booster

HEADER = ["Trees", "Leaves", "Events at once", "Ours, µs an event", "LightGBM", "Times"]
_ROWS = 40_000


def measure(rows: Rows, frauds: int) -> Iterator[list[object]]:
    noisy = rows.custom[:, 1:6].sum(axis=1) + np.random.default_rng(0).normal(size=len(rows))
    fraud, trained = noisy >= np.sort(noisy)[-frauds], []

    def train(*arguments: object, real=lightgbm.train) -> lightgbm.Booster:
        trained.append(real(*arguments))
        return trained[0]

    with mock.patch("lightgbm.train", train):
        booster = Booster.fit(rows, fraud, np.ones(len(rows)), 0)
    size = len(booster.trees), (int(booster.trees.size.max()) + 1) // 2
    for count in (1, 100, 8192):
        some = rows.head(count)
        theirs = partial(trained[0].predict, booster.inputs(some), raw_score=True, num_threads=1)
        assert np.ptp(booster.log_odds(some) - theirs()) < 1e-9  # Ours adds a constant.
        times = [1e6 * best_time(it) / count for it in (partial(booster.log_odds, some), theirs)]
        yield [*size, f"{count:,}", *(f"{it:.2f}" for it in times), f"{times[1] / times[0]:.1f}"]


def main() -> None:
    values = read_set(data_parser(__doc__).parse_args().data, "ulb")[0][:_ROWS]
    rows = Rows.from_matrix(values, tuple(f"x{column}" for column in range(values.shape[1])))
    print_table("The ranker", HEADER, (row for it in (500, 16_200) for row in measure(rows, it)))


if __name__ == "__main__":
    main()
