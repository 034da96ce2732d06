"""Each rule's hits and their labels. They are kept on disk, since a rule may match every event."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from worker.backtest.metrics.comparison import ratio
from worker.backtest.replay import Step
from worker.detection.alerting.rules import RuleSet

_HIT = np.dtype([("row", "i8"), ("rule", "i4"), ("label", "f2"), ("beyond_model", "?")])
_PART_HITS = 2**20


class RuleHits:
    def __init__(self, folder: Path) -> None:
        self._path, self._rows, self._hits = folder / "journal-rule-hits", 0, 0

    def record(self, steps: Sequence[Step]) -> None:
        """Add the next steps. Rows are numbered as the journal's are."""
        parts = []
        for step in steps:
            result = step.result
            if result.rules.any():
                rules, rows = result.rules.T.nonzero()
                parts.append(hits := np.empty(len(rows), _HIT))
                hits["row"], hits["rule"] = rows + self._rows, rules
                hits["label"] = step.labels[rows]
                hits["beyond_model"] = ~(result.risk[rows] >= result.threshold)
            self._rows += len(result.events)
        if parts:
            with self._path.open("ab") as file:
                file.writelines(part.tobytes() for part in parts)
            self._hits += sum(map(len, parts))

    def figures(
        self, rules: RuleSet, first_row: int, blank_is_genuine: bool
    ) -> list[dict[str, Any]]:
        """Count each rule's hits from `first_row` on. What it never saw covers the whole replay."""
        names = ("hits", "labelled", "frauds", "beyond_model", "frauds_beyond_model")
        counts = np.zeros((len(names), len(rules)), np.int64)
        for start in range(0, self._hits, _PART_HITS):
            hits = np.fromfile(self._path, _HIT, _PART_HITS, offset=start * _HIT.itemsize)
            hits = hits[hits["row"] >= first_row]
            fraud, beyond = hits["label"] == 1, hits["beyond_model"]
            labelled = blank_is_genuine | ~np.isnan(hits["label"])
            for at, chosen in enumerate((slice(None), labelled, fraud, beyond, fraud & beyond)):
                counts[at] += np.bincount(hits["rule"][chosen], minlength=len(rules))
        problems = rules.problems()
        return [
            {"name": name, "action": action, **dict(zip(names, own, strict=True))}
            | {"precision": ratio(own[2], own[1])}
            | {"never_seen": [it.sentence for it in problems if it.rule == name]}
            for name, action, own in zip(rules.names, rules.actions, counts.T.tolist(), strict=True)
        ]
