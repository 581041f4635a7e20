"""Every threshold that a node could have been split at, priced on given rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, MISSING_BIN, BinLayout
from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cpu.category_scan import Noise, list_sets, tree_noise
from gpuboost.backends.cpu.split import (
    Fixed,
    Indices,
    SplitParams,
    children_score,
    node_score,
    split_gain,
)
from gpuboost.backends.protocol import Backend
from gpuboost.data.matrix import DMatrix
from gpuboost.model.forest import NO_TABLE, TREE
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.params import Params
from gpuboost.predict.inference import predict_leaves, predict_margins
from gpuboost.tree.grower import Grower, TrainingRows
from gpuboost.tree.settings import weight_limit

CANDIDATE = np.dtype(
    [
        ("feature", np.int32),
        ("column", np.int32),  # of the layout
        ("threshold", np.float64),  # NaN for a set of categories
        (
            "left_bins",
            np.uint8,
            COLUMN_BINS // 8,
        ),  # of a set of categories, as np.packbits has them
        ("missing_left", np.bool_),
        ("gain", np.float64),  # of the better direction for missing values; it may be negative
        ("allowed", np.bool_),  # by gamma, min_child_weight, constraints and a set's noise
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
    round_index, output = model.round_of(tree), int(model.forest.trees["output"][tree])
    params = _params_of(model, tree)
    targets = matrix.targets(backend)
    bins = matrix.training_bins(backend, params, targets, schema=model.schema)
    forest, chunks = matrix.as_trained(backend, model.schema, bins.layout, model.forest)
    trained = replace(model, forest=forest)
    margins = predict_margins(
        backend, trained, chunks, targets.row_count, targets.base_margin, range(round_index)
    )

    objective = make_objective(params, targets.labels.shape[0])
    whole_loss = objective.bind(backend, targets)  # its scale and band come from all rows

    def as_root(membership: Array | None) -> tuple[Grower, Fixed, np.void]:
        """These rows make the root of a stump, whose histogram is then theirs."""
        loss = objective.bind(backend, replace(targets, membership=membership))
        grower = Grower(TrainingRows(bins, model.schema, loss), params, round_index)
        whole_loss.write_gradients(margins, grower.state.round_counter, grower.state.gradients)
        histogram = backend.download(grower.root_histograms()[output])
        by_column = backend.growth.by_column(bins.layout, histogram)
        return grower, by_column, backend.download(grower.state.trees)[output]

    _, chunks = matrix.as_trained(backend, model.schema, bins.layout, model.forest)
    in_node = _rows_in(backend, trained, tree, node, chunks, targets.row_count)
    grower, by_column, state = as_root(backend.upload(in_node))
    if state["row_count"] == 0:
        raise ValueError(f"None of these rows reaches node {node} of tree {tree}.")
    signs = backend.download(grower.state.columns)["monotone"]
    split_params = SplitParams(
        2.0 ** -int(state["gradient_shift"]),
        2.0 ** -int(state["hessian_shift"]),
        *(params.reg_lambda, params.reg_alpha, params.gamma, params.min_child_weight),
        _bounds(model, tree, node) if grower.state.bounds_weights else None,
    )
    tables = [_thresholds(by_column, bins.layout, signs, split_params)]
    if bins.layout.unordered.any():
        _, whole, root = as_root(None)
        shift = int(state["hessian_shift"]) - int(root["hessian_shift"])
        row_hessian, category_price = tree_noise(root, int(whole[1, 0].sum()))
        noise = Noise(row_hessian * 2.0**shift, category_price)  # in the node's fixed point
        settings = backend.download(grower.state.settings)[0]
        tables.append(_sets(by_column, bins.layout, noise, settings, split_params))
    table = np.concatenate(tables, dtype=CANDIDATE)
    return Candidates(table[np.argsort(table["feature"], kind="stable")], bins.layout)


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
    backend: Backend,
    model: Model,
    tree: int,
    node: int,
    chunks: Iterable[FeatureChunk],
    row_count: int,
) -> NDArray[np.uint8]:
    """Shape [1, rows]."""
    round_index = model.round_of(tree)
    rounds = range(round_index, round_index + 1)
    leaves = backend.download(predict_leaves(backend, model, chunks, row_count, rounds))
    left = model.forest.tree_nodes(tree)["left"]
    below = np.zeros(len(left), np.uint8)
    layer = np.array([node])
    while len(layer):
        below[layer] = 1
        children = left[layer][left[layer] > 0]
        layer = np.concatenate([children, children + 1])
    return below[leaves[:, tree - model.round_starts[round_index]].astype(np.intp)][None]


def _bounds(model: Model, tree: int, node: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The limits that max_delta_step and the monotone splits above put on the node's weights."""
    nodes, schema = model.forest.tree_nodes(tree), model.schema
    signs = model.params.monotone_signs(schema.feature_names, schema.feature_count)
    upper = weight_limit(_params_of(model, tree)) or np.inf
    lower = -upper
    way = _ancestors(model, tree, node)
    for parent, child in zip(nodes[way[:-1]], way[1:], strict=True):
        if signs is not None and parent["threshold"] > -np.inf:
            direction = signs[parent["feature"]] * (-1 if child == parent["left"] else 1)
            middle = nodes["weight"][parent["left"] :][:2].sum() / 2
            lower, upper = middle if direction > 0 else lower, middle if direction < 0 else upper
    return np.array([lower]), np.array([upper])


def _thresholds(
    by_column: Fixed, layout: BinLayout, signs: NDArray[np.int32], split_params: SplitParams
) -> NDArray[np.void]:
    """`by_column` is [gradient | hessian, columns, COLUMN_BINS]."""
    through = by_column.cumsum(axis=2)
    total = through[:, 0, -1:]
    offered = (by_column[1] != 0) & (through[1] != total[1]) & ~layout.unordered[:, None]
    column, bins = np.nonzero(offered)
    missing = by_column[:, column, MISSING_BIN]
    left = np.stack([through[:, column, bins] - missing, through[:, column, bins]], axis=1)
    table = _price(left, total, missing[1] > 0, signs[column] * (bins != MISSING_BIN), split_params)
    table["feature"], table["column"] = layout.feature[column], column
    of_categories = (layout.category_table[column] != NO_TABLE) & (bins != MISSING_BIN)
    table["threshold"] = np.where(of_categories, np.nan, layout.thresholds[column, bins])
    table["left_bins"][of_categories] = np.packbits(
        np.arange(COLUMN_BINS) <= bins[of_categories, None], 1
    )
    return table


def _sets(
    by_column: Fixed, layout: BinLayout, noise: Noise, settings: np.void, split_params: SplitParams
) -> NDArray[np.void]:
    """The sets of bins that training tries in the unordered columns, each parting of rows once."""
    columns, total = np.flatnonzero(layout.unordered), by_column[:, 0].sum(axis=1, keepdims=True)
    sums = by_column[:, None, columns]
    sort_keys, left, least_gain = list_sets(sums, total, layout, columns, noise, settings)
    place, bins, is_prefix = np.nonzero((left[1, 0] > 0) & (left[1, 0] < total[1]))
    goes_left = np.where(
        is_prefix[:, None],
        sort_keys[0, place] <= sort_keys[0, place, bins, None],
        np.arange(COLUMN_BINS) == bins[:, None],
    )
    filled = sums[1, 0, place] > 0
    first_side = goes_left[np.arange(len(place)), filled.argmax(axis=1), None]
    partings = np.column_stack([place, np.packbits((goes_left == first_side) & filled, axis=1)])
    least_gain = least_gain[0, place, bins, is_prefix]
    easiest_first = np.argsort(least_gain, kind="stable")
    kept = np.sort(easiest_first[np.unique(partings[easiest_first], axis=0, return_index=True)[1]])

    any_missing = filled[kept, MISSING_BIN]
    either_side = left[:, 0, place, bins, is_prefix][:, None, kept].repeat(2, axis=1)
    table = _price(either_side, total, any_missing, 0, split_params)
    table["allowed"] &= table["gain"] > least_gain[kept]
    table["missing_left"][any_missing] = goes_left[kept, MISSING_BIN][any_missing]
    table["column"], table["threshold"] = columns[place[kept]], np.nan
    table["feature"] = layout.feature[table["column"]]
    table["left_bins"] = np.packbits(goes_left[kept], axis=1)
    return table


def _price(
    left: Fixed,
    total: Fixed,
    any_missing: NDArray[np.bool_],
    monotone: Indices | int,
    split_params: SplitParams,
) -> NDArray[np.void]:
    """`left` is [gradient | hessian, missing right | missing left, candidates]."""
    right = total[:, :, None] - left
    parent_score = node_score(total[0], total[1], split_params)
    kept = split_gain(
        (left[0], left[1]), (total[0], total[1]), parent_score, monotone, split_params
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = (
            children_score((left[0], left[1]), (right[0], right[1]), 0, split_params) - parent_score
        )
    gain[left[1] == 0] = -np.inf
    allowed = kept.any(axis=0)
    side = np.where(allowed, kept.argmax(axis=0), gain.argmax(axis=0))
    at = (side, np.arange(len(side)))

    table = np.zeros(len(side), CANDIDATE)
    table["missing_left"] = np.where(any_missing, side, left[1][at] > right[1][at])
    table["gain"], table["allowed"] = gain[at], allowed
    for name, sums in (("left", left), ("right", right)):
        table[f"{name}_gradient"] = sums[0][at] * split_params.gradient_unit
        table[f"{name}_hessian"] = sums[1][at] * split_params.hessian_unit
    return table
