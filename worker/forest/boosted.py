"""Export a LightGBM model to flat arrays, so that the forest's kernels score and explain it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worker.arrays import Floats
from worker.forest.trees import Trees

ZERO = float(np.float32(1e-35))
"""LightGBM reads every input from -ZERO to ZERO as 0."""
_CATEGORICAL, _ZERO_IS_MISSING = 1, 4
"""Bits of a split's `decision_type`."""


def from_lightgbm(text: str) -> Trees:
    """Convert `Booster.model_to_string()`, which is several times quicker than its JSON.

    On float32 rows without NaN, `total` equals `predict(raw_score=True)` bit for bit.
    """
    head, *trees = map(_fields, text.partition("\nend of trees")[0].split("\nTree="))
    if head["num_tree_per_iteration"] != "1" or "average_output" in head:
        raise ValueError("Only a boosted model with one output can be exported.")
    return Trees.join(list(map(_flatten, trees))).for_rows_of(np.dtype(np.float32))


def _fields(section: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in section.splitlines())


def _flatten(tree: dict[str, str]) -> Trees:
    """Convert one tree. Its splits are numbered as they were made, so each after its parent.

    The children of split n become the nodes 2n + 1 and 2n + 2.
    """

    def numbers(name: str, kind: type = int) -> NDArray[Any]:
        return np.fromstring(tree[name], kind, sep=" ")

    if tree["is_linear"] != "0":
        raise ValueError("Linear trees can't be exported.")
    if (numbers("decision_type") & (_CATEGORICAL | _ZERO_IS_MISSING)).any():
        raise ValueError("Categorical splits and zero_as_missing can't be exported.")
    children = np.column_stack((numbers("left_child"), numbers("right_child")))
    # Each node's split, or ~n for leaf n. So the leaves' values go last, in reverse.
    nodes = np.append(0 if len(children) else -1, children)
    values = np.append(numbers("internal_value", float), numbers("leaf_value", float)[::-1])
    splits = nodes.clip(-1)
    return Trees(
        size=np.array([len(nodes)], np.uint32),
        height=np.array([_height(children)], np.uint32),
        feature=np.append(numbers("split_feature"), 0)[splits].astype(np.uint32),
        threshold=np.append(_off_zero(numbers("threshold", float)), np.inf)[splits],
        left=np.where(nodes < 0, np.arange(len(nodes)), 2 * nodes + 1).astype(np.uint32),
        value=values[nodes],
    )


def _height(children: NDArray[Any]) -> int:
    heights = dict.fromkeys(range(~len(children), 1), 0)
    for split, (left, right) in reversed(list(enumerate(children.tolist()))):
        heights[split] = 1 + max(heights[left], heights[right])
    return heights[0]


def _off_zero(thresholds: Floats) -> Floats:
    edges = np.where(thresholds >= 0, ZERO, np.nextafter(-ZERO, -1))
    return np.where(np.abs(thresholds) > ZERO, thresholds, edges)
