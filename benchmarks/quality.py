"""How well other detectors rank the anomalies of ULB and of the Isolation Forest paper's sets.

docs/detectors.md gives the method.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pyod.models.abod import ABOD
from pyod.models.feature_bagging import FeatureBagging
from pyod.models.hbos import HBOS
from pyod.models.knn import KNN
from pyod.models.lof import LOF
from pyod.models.mcd import MCD
from pyod.models.ocsvm import OCSVM
from pyod.models.pca import PCA
from river.anomaly import HalfSpaceTrees
from sklearn import ensemble, metrics, preprocessing
from threadpoolctl import threadpool_limits

from benchmarks.paper import PAPER_AUC
from benchmarks.timing import data_parser, print_table, read_set
from worker import IsolationForest
from worker.arrays import Floats, Ints

Scorer = Callable[[Floats, int], Floats]
FOREST_SEEDS = 5
SAMPLE_ROWS = 20_000
"""For detectors that would take too long on more."""


@dataclass
class Detector:
    name: str
    score: Scorer
    seeds: int = 1
    max_rows: int | None = None


def forest(make: Any) -> Scorer:
    return lambda rows, seed: -make(random_state=seed).fit(rows).score_samples(rows)


def pyod(make: Any, seeded: bool = False) -> Scorer:
    def score(rows: Floats, seed: int) -> Floats:
        detector = make(random_state=seed) if seeded else make()
        return detector.fit(preprocessing.scale(rows)).decision_scores_

    return score


def half_space_trees(rows: Floats, seed: int) -> Floats:
    detector, scores = HalfSpaceTrees(seed=seed), []
    for row in preprocessing.minmax_scale(rows):
        event = dict(enumerate(row.tolist()))
        scores.append(detector.score_one(event))
        detector.learn_one(event)
    return np.array(scores)


OURS = Detector("ours", forest(IsolationForest), seeds=FOREST_SEEDS)
PEERS = [
    Detector("scikit-learn forest", forest(ensemble.IsolationForest), seeds=FOREST_SEEDS),
    Detector("River HalfSpaceTrees", half_space_trees),
    Detector("PyOD PCA", pyod(PCA, seeded=True)),
    Detector("PyOD HBOS", pyod(HBOS)),
    Detector("PyOD MCD", pyod(MCD, seeded=True), max_rows=SAMPLE_ROWS),
    Detector("PyOD OCSVM", pyod(OCSVM), max_rows=SAMPLE_ROWS),
    Detector("PyOD LOF", pyod(LOF), max_rows=SAMPLE_ROWS),
    Detector("PyOD kNN", pyod(KNN), max_rows=SAMPLE_ROWS),
    Detector("PyOD FastABOD", pyod(ABOD), max_rows=SAMPLE_ROWS),
    Detector("PyOD feature bagging", pyod(FeatureBagging, seeded=True), max_rows=SAMPLE_ROWS),
]


def precision_at_n(labels: Ints, scores: Floats) -> float:
    """Precision in the top n rows, n being the number of anomalies. Ties are broken at random."""
    n = labels.sum()
    cut = np.sort(scores)[-n]
    above = labels[scores > cut]
    return float((above.sum() + (n - len(above)) * labels[scores == cut].mean()) / n)


def measure(detector: Detector, rows: Floats, labels: Ints) -> Floats:
    """ROC AUC, average precision, precision@n and CPU seconds, as means over the seeds."""
    results = []
    for seed in range(detector.seeds):
        start = time.process_time()
        scores = detector.score(rows, seed)
        seconds = time.process_time() - start
        # FastABOD has no score for a row whose neighbours are all copies of it: an ordinary row.
        scores = np.where(np.isnan(scores), -np.inf, scores)
        ranks = np.unique(scores, return_inverse=True)[1]
        measures = (metrics.roc_auc_score, metrics.average_precision_score, precision_at_n)
        results.append([*(metric(labels, ranks) for metric in measures), seconds])
    return np.mean(results, axis=0)


def table_cells(name: str, result: Floats, ours: Floats) -> list[str]:
    figures = [
        f"**{theirs:.3f}**" if theirs.round(3) > mine.round(3) else f"{theirs:.3f}"
        for theirs, mine in zip(result[:3], ours[:3], strict=True)
    ]
    return [name, *figures, f"{result[3]:.3f}"]


def report(folder: Path, name: str) -> None:
    rows, labels = read_set(folder, name)
    rows = rows[:, np.ptp(rows, axis=0) > 0]  # PCA divides by each component's variance.
    title = f"**{name}**: {len(rows):,} rows, {labels.sum():,} anomalies."
    table, ours = [], {}
    for peer in PEERS:
        count = min(len(rows), peer.max_rows or len(rows))
        picked = np.sort(np.random.default_rng(0).permutation(len(rows))[:count])
        mark = "" if count == len(rows) else " †"
        if count not in ours:
            ours[count] = measure(OURS, rows[picked], labels[picked])
            table.append(table_cells(OURS.name + mark, ours[count], ours[count]))
            if mark:
                title += f" † On a sample of {count:,} with {labels[picked].sum():,} anomalies."
        result = measure(peer, rows[picked], labels[picked])
        table.append(table_cells(peer.name + mark, result, ours[count]))
    header = ["Detector", "ROC AUC", "Average precision", "Precision@n", "CPU seconds"]
    print_table(title, header, table)


def main() -> None:
    folder = data_parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")  # MCD warns of every singular covariance.
    print("Bold marks a peer that beats ours on the same rows.", end=" ")
    print(f"Forests are means of {FOREST_SEEDS} seeds.")
    with threadpool_limits(1):
        for detector in (OURS, *PEERS):  # Compile outside the timings.
            detector.score(np.random.default_rng(0).normal(size=(300, 4)), 0)
        for name in ("ulb", *PAPER_AUC):
            report(folder, name)


if __name__ == "__main__":
    main()
