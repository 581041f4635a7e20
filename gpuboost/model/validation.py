"""The checks that a model from outside passes before any of its indices reaches a kernel."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpuboost.model.forest import LEAF, NO_TABLE, Columns, Forest
from gpuboost.model.model import Model
from gpuboost.params import Params


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def read_array(values: ArrayLike, dtype: DTypeLike, name: str) -> NDArray[Any]:
    """A 1-D array of `dtype`. Whole numbers must fit it as they are."""
    if np.dtype(dtype).kind == "f":
        array = np.asarray(values, dtype)
    else:
        given = np.asarray(values)
        require(given.dtype.kind in "biu" or given.size == 0, f"{name} must hold whole numbers")
        array = given.astype(dtype)
        require(np.array_equal(array, given), f"{name} holds a number out of range")
    require(array.ndim == 1, f"{name} must be a flat list")
    return array


def check_model(model: Model, columns: Columns | None = None) -> None:
    """Raise ValueError, naming the flaw, unless the model is whole and consistent.

    It is quicker given the nodes' `columns`.
    """
    forest, outputs = model.forest, model.output_count
    require(outputs > 0 and np.isfinite(model.intercepts).all(), "an intercept is not finite")
    check_outputs(model.params, outputs)
    starts, named = model.round_starts, forest.trees["output"]
    require(
        len(starts)
        and starts[0] == 0
        and starts[-1] == forest.tree_count
        and (starts[1:] > starts[:-1]).all(),
        "the rounds do not divide the trees between them",
    )
    require(((named >= 0) & (named < outputs)).all(), "a tree names an output that the model lacks")
    best = model.best_iteration
    require(
        best is None or (type(best) is int and 0 <= best < model.round_count),
        "the best round is not one of the model's rounds",
    )
    check_shape(forest, columns)
    _check_contents(forest, columns or forest.nodes, model.schema.feature_count)


def check_outputs(params: Params, output_count: int) -> None:
    needed = params.output_count(output_count)
    require(
        needed == output_count,
        f"{params.objective} has {needed} outputs here, but the model has {output_count}",
    )


def check_shape(forest: Forest, columns: Columns | None = None) -> None:
    """Every tree is a tree: each node but the root has one parent, which comes before it."""
    counts = forest.trees["node_count"]
    require(
        (counts > 0).all() and counts.sum(dtype=np.int64) == len(forest.nodes),
        "the trees' sizes do not add up to the number of nodes",
    )
    starts, left = forest.tree_starts, (columns or forest.nodes)["left"]
    splits = np.flatnonzero(left != LEAF)
    split_counts = np.diff(np.searchsorted(splits, starts))
    left, ends = left[splits] + starts[:-1].repeat(split_counts), starts[1:].repeat(split_counts)
    require(((left > splits) & (left + 1 < ends)).all(), "a child lies outside its tree")
    is_reached = np.zeros(len(forest.nodes), np.bool_)
    is_reached[starts[:-1]] = is_reached[left] = is_reached[left + 1] = True
    require(
        is_reached.all() and len(counts) + 2 * len(splits) == len(forest.nodes),
        "a node has no parent, or several",
    )


def _check_contents(forest: Forest, nodes: Columns | NDArray[np.void], feature_count: int) -> None:
    is_leaf = nodes["left"] == LEAF
    features, tables = nodes["feature"], nodes["category_table"]
    require(
        ((is_leaf == (features == -1)) & (features >= -1) & (features < feature_count)).all(),
        "a node names a feature that the model does not have",
    )
    is_listed = ~is_leaf & (tables >= 0) & (tables < len(forest.category_tables))
    require(((tables == NO_TABLE) | is_listed).all(), "a node names a missing category table")
    require((is_leaf | ~np.isnan(nodes["threshold"])).all(), "a threshold is not a number")
    require(np.isfinite(nodes["value"]).all(), "a leaf value is not finite")
    require((nodes["hessian"] >= 0).all(), "a sum of hessians is negative or not a number")
