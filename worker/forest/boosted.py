"""Export a LightGBM model to flat arrays, so that the forest's kernels score and explain it."""

from typing import Any

import numpy as np

from worker.forest.trees import Trees

ZERO = float(np.float32(1e-35))
"""LightGBM reads every input from -ZERO to ZERO as 0."""


def from_lightgbm(dump: dict[str, Any]) -> Trees:
    """Convert `Booster.dump_model()`.

    On float32 rows without NaN, `total` equals `predict(raw_score=True)` bit for bit.
    """
    if dump["num_tree_per_iteration"] != 1 or dump["average_output"]:
        raise ValueError("Only a boosted model with one output can be exported.")
    trees = [_flatten(tree["tree_structure"]) for tree in dump["tree_info"]]
    return Trees.join(trees).for_rows_of(np.dtype(np.float32))


def _flatten(root: dict[str, Any]) -> Trees:
    """Convert one tree of the dump, numbering its nodes breadth first."""
    queue, nodes = [(root, 0)], []
    for index, (node, depth) in enumerate(queue):
        if "leaf_coeff" in node:
            raise ValueError("Linear trees can't be exported.")
        if "leaf_value" in node:
            nodes.append((0, np.inf, index, node["leaf_value"]))
        else:
            nodes.append(
                (node["split_feature"], _threshold(node), len(queue), node["internal_value"])
            )
            queue += [(node["left_child"], depth + 1), (node["right_child"], depth + 1)]
    feature, threshold, left, value = zip(*nodes, strict=True)
    return Trees(
        size=np.array([len(nodes)], np.uint32),
        height=np.array([queue[-1][1]], np.uint32),
        feature=np.array(feature, np.uint32),
        threshold=np.array(threshold, np.float64),
        left=np.array(left, np.uint32),
        value=np.array(value, np.float64),
    )


def _threshold(node: dict[str, Any]) -> float:
    if node["decision_type"] != "<=" or node["missing_type"] == "Zero":
        raise ValueError("Categorical splits and zero_as_missing can't be exported.")
    threshold = float(node["threshold"])
    if abs(threshold) > ZERO:
        return threshold
    return ZERO if threshold >= 0 else float(np.nextafter(-ZERO, -1))
