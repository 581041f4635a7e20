"""Every threshold that a node could have been split at, priced on given rows."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, MISSING_BIN, BinLayout
from gpuboost.backends.cpu.split import (
    Fixed,
    Pricing,
    children_score,
    node_score,
    split_gain,
)
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.grower import Grower, TrainingRows
from gpuboost.boosting.inference import predict_leaves, predict_margins
from gpuboost.boosting.objectives import make_objective
from gpuboost.data.matrix import DMatrix
from gpuboost.model.forest import NO_TABLE, TREE
from gpuboost.model.model import Model
from gpuboost.params import Params

CANDIDATE = np.dtype(
    [
        ("feature", np.int32),
        ("column", np.int32),  # of the layout
        ("bin", np.int32),  # the last that goes left; MISSING_BIN parts missing from present
        ("threshold", np.float64),  # NaN in a column of levels
        ("missing_left", np.bool_),
        ("gain", np.float64),  # of the better direction for missing values; it may be negative
        ("allowed", np.bool_),  # by gamma, min_child_weight and monotone constraints
        ("left_gradient", np.float64),
        ("left_hessian", np.float64),
        ("right_gradient", np.float64),
        ("right_hessian", np.float64),
    ],
    align=True,
)


@dataclass(frozen=True, eq=False)
class Candidates:
    """Thresholds that part the node's rows differently, by feature and then by threshold."""

    table: NDArray[np.void]  # CANDIDATE [candidates]
    layout: BinLayout


def candidate_gains(
    backend: Backend, model: Model, tree: int, node: int, matrix: DMatrix
) -> Candidates:
    """Rows and features are not sampled, whether or not they were in training."""
    if not 0 <= tree < model.forest.tree_count:
        raise ValueError(f"There is no tree {tree}: the model has {model.forest.tree_count}.")
    if not 0 <= node < (node_count := model.forest.trees[tree]["node_count"]):
        raise ValueError(f"There is no node {node}: tree {tree} has {node_count}.")
    round_index, output = divmod(tree, model.output_count)
    params = _params_of(model, tree)
    targets = matrix.targets(backend)
    bins = matrix.training_bins(backend, params, targets, schema=model.schema)
    targets = replace(
        targets, membership=backend.upload(_rows_in(backend, model, tree, node, matrix))
    )
    loss = make_objective(params, targets.labels.shape[0]).bind(backend, targets)
    chunks = matrix.feature_chunks(backend, model.schema)
    margins = predict_margins(
        backend, model, chunks, targets.row_count, targets.base_margin, range(round_index)
    )

    # The node's rows make the root of a stump, whose histogram is then the node's.
    grower = Grower(TrainingRows(bins, model.schema, loss), params, round_index)
    loss.write_gradients(margins, grower.state.round_counter, grower.state.gradients)
    histogram = backend.download(grower.root_histograms()[output])
    state = backend.download(grower.state.trees)[output]
    if state["row_count"] == 0:
        raise ValueError(f"None of these rows reaches node {node} of tree {tree}.")
    signs = backend.download(grower.state.columns)["monotone"]
    pricing = Pricing(
        2.0 ** -int(state["gradient_shift"]),
        2.0 ** -int(state["hessian_shift"]),
        *(params.reg_lambda, params.reg_alpha, params.gamma, params.min_child_weight),
        _bounds(model, tree, node) if grower.state.bounds_weights else None,
    )
    by_column = backend.growth.by_column(bins.layout, histogram)
    return Candidates(_price(by_column, bins.layout, signs, pricing), bins.layout)


def _params_of(model: Model, tree: int) -> Params:
    record = model.forest.trees[tree]
    names = [name for name in TREE.names or () if record[name].dtype == np.float64]
    known = {name: float(record[name]) for name in names if not np.isnan(record[name])}
    stump = {"max_depth": 1, "max_leaves": 0, "subsample": 1, "colsample_bytree": 1}
    return model.params.updated({**known, **stump})


def _ancestors(model: Model, tree: int, node: int) -> list[int]:
    """The way from the root to `node`, which it includes, as indices within the tree."""
    start, way = model.forest.tree_starts[tree], [node]
    while way[-1]:
        way.append(int(model.forest.parents[start + way[-1]] - start))
    return way[::-1]


def _rows_in(
    backend: Backend, model: Model, tree: int, node: int, matrix: DMatrix
) -> NDArray[np.uint8]:
    """Shape [1, rows]."""
    round_index, output = divmod(tree, model.output_count)
    chunks = matrix.feature_chunks(backend, model.schema)
    rounds = range(round_index, round_index + 1)
    leaves = backend.download(predict_leaves(backend, model, chunks, matrix.num_row(), rounds))
    left = model.forest.tree_nodes(tree)["left"]
    below = np.zeros(len(left), np.uint8)
    layer = np.array([node])
    while len(layer):
        below[layer] = 1
        children = left[layer][left[layer] > 0]
        layer = np.concatenate([children, children + 1])
    return below[leaves[:, output].astype(np.intp)][None]


def _bounds(model: Model, tree: int, node: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The limits that max_delta_step and the monotone splits above put on the node's weights."""
    nodes, schema = model.forest.tree_nodes(tree), model.schema
    signs = model.params.monotone_signs(schema.feature_names, schema.feature_count)
    upper = model.params.max_delta_step or np.inf
    lower = -upper
    way = _ancestors(model, tree, node)
    for parent, child in zip(nodes[way[:-1]], way[1:], strict=True):
        if signs is not None and parent["threshold"] > -np.inf:
            direction = signs[parent["feature"]] * (-1 if child == parent["left"] else 1)
            middle = nodes["weight"][parent["left"] :][:2].sum() / 2
            lower, upper = middle if direction > 0 else lower, middle if direction < 0 else upper
    return np.array([lower]), np.array([upper])


def _price(
    by_column: Fixed, layout: BinLayout, signs: NDArray[np.int32], pricing: Pricing
) -> NDArray[np.void]:
    """`by_column` is [gradient | hessian, columns, COLUMN_BINS]."""
    through = by_column.cumsum(axis=2)
    total = through[:, 0, -1:]
    offered = (by_column[1] != 0) & (through[1] != total[1]) & ~layout.unordered[:, None]
    order = np.argsort(layout.feature, kind="stable")
    rank, bins = np.divmod(np.flatnonzero(offered[order]), COLUMN_BINS)
    column = order[rank]
    missing = by_column[:, column, MISSING_BIN]
    # [gradient | hessian, missing right | missing left, candidates]
    left = np.stack([through[:, column, bins] - missing, through[:, column, bins]], axis=1)
    right = total[:, :, None] - left
    parent_score = node_score(total[0], total[1], pricing)
    monotone = signs[column] * (bins != MISSING_BIN)
    kept = split_gain((left[0], left[1]), (total[0], total[1]), parent_score, monotone, pricing)
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = children_score((left[0], left[1]), (right[0], right[1]), 0, pricing) - parent_score
    gain[left[1] == 0] = -np.inf
    allowed = kept.any(axis=0)
    side = np.where(allowed, kept.argmax(axis=0), gain.argmax(axis=0))
    at = (side, np.arange(len(side)))

    table = np.zeros(len(side), CANDIDATE)
    table["feature"], table["column"], table["bin"] = layout.feature[column], column, bins
    of_levels = (layout.level_table[column] != NO_TABLE) & (bins != MISSING_BIN)
    table["threshold"] = np.where(of_levels, np.nan, layout.thresholds[column, bins])
    table["missing_left"] = np.where(missing[1] > 0, side, left[1][at] > right[1][at])
    table["gain"], table["allowed"] = gain[at], allowed
    for name, sums in (("left", left), ("right", right)):
        table[f"{name}_gradient"] = sums[0][at] * pricing.gradient_unit
        table[f"{name}_hessian"] = sums[1][at] * pricing.hessian_unit
    return table
