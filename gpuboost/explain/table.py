"""Every node of a model as a row of a pandas DataFrame."""

from typing import Any

import numpy as np

from gpuboost.explain.rules import category_rule, shown_thresholds
from gpuboost.explain.sources import FilePath, feature_names
from gpuboost.model.forest import NO_TABLE
from gpuboost.model.model import Model
from gpuboost.model.structure import node_scores


def trees_to_dataframe(model: Model, fmap: FilePath = "") -> Any:
    """XGBoost's columns, in which a leaf's Gain is its value, then the structure score's terms."""
    import pandas as pd

    forest = model.forest
    nodes, trees, is_leaf = forest.nodes, forest.tree_of_node, forest.is_leaf
    starts = forest.tree_starts[trees]
    numbers = np.arange(len(nodes)) - starts
    is_category = ~is_leaf & (nodes["category_table"] != NO_TABLE)

    yes, no = forest.left_children.copy(), forest.left_children + 1
    missing = np.where(nodes["missing_left"], yes, no)
    described = np.full(len(nodes), None, object)
    for node in np.flatnonzero(is_category):
        rule = category_rule(model, nodes[node])
        yes[node], no[node] = starts[node] + rule.yes, starts[node] + rule.no
        described[node] = list(rule.categories or ())

    pairs = zip(trees.tolist(), numbers.tolist(), strict=True)
    ids = np.array([*(f"{tree}-{number}" for tree, number in pairs), None], object)
    names = np.array([*feature_names(model, fmap), "Leaf"], object)
    thresholds = shown_thresholds(model.schema, nodes["threshold"])
    return pd.DataFrame(
        {
            "Tree": trees,
            "Target": forest.trees["output"][trees].astype(np.int64),
            "Node": numbers,
            "ID": ids[:-1],
            "Feature": names[np.where(is_leaf, -1, nodes["feature"])],
            "Split": np.where(is_leaf | is_category, np.nan, thresholds),
            "Yes": ids[np.where(is_leaf, -1, yes)],
            "No": ids[np.where(is_leaf, -1, no)],
            "Missing": ids[np.where(is_leaf, -1, missing)],
            "Gain": np.where(is_leaf, nodes["value"], nodes["gain"]),
            "Cover": nodes["hessian"],
            "Category": described,
            "Depth": forest.node_depths.astype(np.int64),
            "G": nodes["gradient"],
            "H": nodes["hessian"],
            "Weight": nodes["weight"],
            "Score": node_scores(forest),
        }
    )
