"""The speed of `worker.IsolationForest` beside scikit-learn, coniferest and isotree."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import isotree
import joblib
import numpy as np
from coniferest.isoforest import IsolationForest as Coniferest
from sklearn import ensemble

from benchmarks.timing import best_time, data_parser, print_table, read_set
from worker import IsolationForest
from worker.arrays import Floats

OURS = "ours"
PEERS = ["scikit-learn", "coniferest", "isotree"]
TRIAL_ROWS = 20_000
"""Only the peer that is quickest on this many rows goes on to a million, to keep the run short."""


@dataclass
class Entrant:
    fit: Callable[[Floats], Any]
    score: Callable[[Floats], Any]
    threads: int

    def fit_s(self, rows: Floats) -> float:
        return best_time(lambda: self.fit(rows), self.threads)

    def score_s(self, rows: Floats, batch: int) -> float:
        """Seconds a batch. Batches differ, or the CPU's branch predictor would learn them."""
        count = max(1, min(50, 4096 // batch))
        batches = [rows[i * batch : (i + 1) * batch] for i in range(count)]
        with joblib.parallel_config("threading", n_jobs=self.threads):  # scikit-learn's threads
            return best_time(lambda: list(map(self.score, batches)), self.threads) / count


def entrants(sample_size: int, threads: int, rows: Floats) -> dict[str, Entrant]:
    """Forests of 100 trees, fitted and used once, so that no compiling or loading is timed."""
    params = {"max_samples": sample_size, "n_jobs": threads, "random_state": 0}
    forests = {
        OURS: IsolationForest(**params),
        "scikit-learn": ensemble.IsolationForest(**params),
        "coniferest": Coniferest(n_subsamples=sample_size, n_jobs=threads, random_seed=0),
        "isotree": isotree.IsolationForest(
            ntrees=100, ndim=1, sample_size=sample_size, nthreads=threads, missing_action="fail"
        ),
    }
    field = {}
    for name, forest in forests.items():
        score = forest.predict if name == "isotree" else forest.score_samples
        field[name] = Entrant(forest.fit, score, threads)
        forest.fit(rows[:TRIAL_ROWS])
        score(rows[:512])
    return field


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def headline(rows: Floats) -> Iterator[list[str]]:
    jobs: dict[str, Callable[[Entrant], float]] = {
        "Fit on 100,000 rows": lambda entrant: entrant.fit_s(rows),
        "Score 100,000 rows": lambda entrant: entrant.score_s(rows, len(rows)),
        "Score 512 rows": lambda entrant: entrant.score_s(rows, 512),
    }
    field = entrants(256, 1, rows)
    for job, measure in jobs.items():
        ours, *peers = map(measure, field.values())
        cells = [f"{duration(peer)} ({peer / ours:.1f}×)" for peer in peers]
        yield [f"{job}, {rows.dtype}", duration(ours), *cells]


def against_best(
    field: dict[str, Entrant], peers: list[str], measure: Callable[[Entrant], float]
) -> str:
    ours = measure(field[OURS])
    best, peer = min((measure(field[name]), name) for name in peers)
    return f"{duration(ours)}, {best / ours:.2f}× {peer[0]}"


def grid_row(rows: Floats, sample_size: int, threads: int) -> list[object]:
    field = entrants(sample_size, threads, rows)
    quickest = min(PEERS, key=lambda name: field[name].score_s(rows, TRIAL_ROWS))
    return [
        rows.shape[1],
        sample_size,
        threads,
        against_best(field, PEERS, lambda entrant: entrant.score_s(rows, 1)),
        against_best(field, PEERS, lambda entrant: entrant.score_s(rows, 512)),
        against_best(field, [quickest], lambda entrant: entrant.score_s(rows, len(rows))),
        against_best(field, PEERS, lambda entrant: entrant.fit_s(rows[:512])),
        against_best(field, PEERS, lambda entrant: entrant.fit_s(rows[:TRIAL_ROWS])),
        against_best(field, PEERS, lambda entrant: entrant.fit_s(rows)),
    ]


def grid(dtype: str) -> Iterator[list[object]]:
    for inputs in (3, 30, 274):
        rows = np.random.default_rng(0).standard_normal((1_000_000, inputs), dtype)
        for sample_size, threads in product((256, 4096), (1, 2)):
            yield grid_row(rows, sample_size, threads)


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # Each peer warns that 512 rows are fewer than ψ.
    rows = read_set(arguments.data, "ulb")[0][:100_000]
    print_table(
        f"ULB's {rows.shape[1]} inputs, 100 trees, ψ = 256, one thread. "
        "In brackets: how many times as long as ours.",
        ["Work", "Ours", *PEERS],
        [*headline(rows), *headline(rows.astype(np.float32))],
    )
    print_table(
        f"Normal {arguments.dtype} rows, 100 trees. Our time, then how many times as long the "
        "quickest of scikit-learn (s), coniferest (c) and isotree (i) takes. "
        "On 512 rows, ψ is at most 512. No tree grows on 1 row.",
        [
            *("Inputs", "ψ", "Threads"),
            *("Score 1 row", "Score 512", "Score 1 M"),
            *("Fit on 512", f"Fit on {TRIAL_ROWS:,}", "Fit on 1 M"),
        ],
        grid(arguments.dtype),
    )


if __name__ == "__main__":
    main()
