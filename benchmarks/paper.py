"""ROC AUC against the Isolation Forest paper, and agreement with scikit-learn's scores."""

from pathlib import Path

import numpy as np
from sklearn import ensemble
from sklearn.metrics import roc_auc_score

from benchmarks.timing import data_parser, print_table, read_set
from worker import IsolationForest

PAPER_AUC = {  # Liu, Ting and Zhou, ICDM 2008, table 3.
    "http": 1.00,
    "shuttle": 1.00,
    "mammography": 0.86,
    "annthyroid": 0.82,
    "breastw": 0.99,
    "arrhythmia": 0.80,
}
SEEDS = range(10)


def compare(folder: Path, name: str) -> list[str]:
    rows, labels = read_set(folder, name)
    ours, theirs = (
        np.array([-forest(random_state=seed).fit(rows).score_samples(rows) for seed in SEEDS])
        for forest in (IsolationForest, ensemble.IsolationForest)
    )
    our_auc, their_auc = (
        np.mean([roc_auc_score(labels, score) for score in scores]) for scores in (ours, theirs)
    )
    gap, own_gap = np.abs(ours - theirs).mean(), np.abs(np.roll(theirs, 1, axis=0) - theirs).mean()
    return [
        name,
        f"{PAPER_AUC[name]:.2f}",
        f"{our_auc:.3f}",
        f"{their_auc:.3f}",
        f"{gap:.4f}",
        f"{own_gap:.4f}",
        f"{gap / own_gap:.2f}",
    ]


def main() -> None:
    folder = data_parser(__doc__).parse_args().data
    print_table(
        f"100 trees, ψ = 256, means of {len(SEEDS)} seeds. "
        "A gap is the mean absolute difference between two forests' scores.",
        [
            "Set",
            "ROC AUC, paper",
            "Ours",
            "scikit-learn",
            "Our gap to scikit-learn",
            "Gap between its seeds",
            "Ratio of gaps",
        ],
        (compare(folder, name) for name in PAPER_AUC),
    )


if __name__ == "__main__":
    main()
