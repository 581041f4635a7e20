"""Every threshold that a node could have been split at, priced on given rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.candidates import CANDIDATE, NodeSums, list_sets, list_thresholds
from gpuboost.backends.contracts.bins import BinLayout
from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.host_memory import check_host_room
from gpuboost.backends.protocol import Backend
from gpuboost.data.matrix import DMatrix
from gpuboost.model.forest import TREE
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.params import Params
from gpuboost.predict.inference import predict_leaves, predict_margins
from gpuboost.tree.batch import Batch
from gpuboost.tree.grower import Grower, TrainingRows
from gpuboost.tree.settings import weight_limit

LISTED_COLUMN_BYTES = 256 * 8 * 4  # each bin's three sums and its threshold


@dataclass(frozen=True, eq=False)
class Candidates:
    """Thresholds that part the node's rows differently, by feature and then by threshold."""

    table: NDArray[np.void]  # CANDIDATE [candidates]
    layout: BinLayout


def candidate_gains(
    backend: Backend, model: Model, tree: int, node: int, matrix: DMatrix
) -> Candidates:
    """Rows, features and thresholds are not sampled, whether or not they were in training."""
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
    whole_loss.follow_rates([params.learning_rate * params.num_parallel_tree])
    batch = Batch.of_folds(params, 1, model.output_count)

    place = model.forest.tree_starts[tree] + node
    own, parent = model.forest.nodes[[place, model.forest.parents[place]]]
    parent_weight = float(parent["weight"]) if node else None

    columns = bins.layout.column_count
    what = f"Listing the splits of {columns:,} columns"
    check_host_room(columns * LISTED_COLUMN_BYTES, what, "Select fewer columns.")

    def as_root(membership: Array | None) -> NodeSums:
        """These rows make the root of a stump, whose histogram is then theirs."""
        loss = objective.bind(backend, replace(targets, membership=membership))
        grower = Grower(TrainingRows(bins, model.schema, loss), batch, round_index)
        whole_loss.write_gradients(margins, grower.state.round_counter, grower.state.gradients)
        histogram = backend.download(grower.root_histograms()[output])
        state = grower.state
        return NodeSums(
            bins.layout,
            backend.growth.by_column(bins.layout, histogram),
            backend.download(state.trees)[output],
            backend.download(state.settings)[output],
            backend.download(state.columns)["monotone"],
            _bounds(model, tree, node) if state.bounds_weights else None,
            parent_weight,
        )

    _, chunks = matrix.as_trained(backend, model.schema, bins.layout, model.forest)
    in_node = _rows_in(backend, trained, tree, node, chunks, targets.row_count)
    sums = as_root(backend.upload(in_node))
    if sums.tree["row_count"] == 0:
        raise ValueError(f"None of these rows reaches node {node} of tree {tree}.")
    layout = bins.layout
    drawn = (layout.feature == own["feature"])[:, None] & (layout.thresholds == own["threshold"])
    tables = [list_thresholds(sums, drawn & params.extra_trees)]
    if layout.unordered.any():
        tables.append(list_sets(sums, root=as_root(None)))
    table = np.concatenate(tables, dtype=CANDIDATE)
    return Candidates(table[np.argsort(table["feature"], kind="stable")], layout)


def _params_of(model: Model, tree: int) -> Params:
    record = model.forest.trees[tree]
    names = [name for name in TREE.names or () if record[name].dtype == np.float64]
    known = {name: float(record[name]) for name in names if not np.isnan(record[name])}
    stump = {"max_depth": 1, "max_leaves": 0, "subsample": 1, "colsample_bytree": 1}
    return model.params.updated({**known, **stump})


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
    waiting = [node]
    for each in waiting:
        below[each] = 1
        waiting += [left[each], left[each] + 1] if left[each] > 0 else []
    return below[leaves[:, tree - model.round_starts[round_index]].astype(np.intp)][None]


def _bounds(model: Model, tree: int, node: int) -> tuple[float, float]:
    """The limits that max_delta_step and the monotone splits above put on the node's weights."""
    nodes, schema = model.forest.tree_nodes(tree), model.schema
    signs = model.params.monotone_signs(schema.feature_names, schema.feature_count)
    upper = weight_limit(_params_of(model, tree)) or np.inf
    lower = -upper
    start, way = model.forest.tree_starts[tree], [node]  # from the root down
    while way[0]:
        way.insert(0, int(model.forest.parents[start + way[0]] - start))
    for parent, child in zip(nodes[way[:-1]], way[1:], strict=True):
        if signs is not None and parent["threshold"] > -np.inf:
            direction = signs[parent["feature"]] * (-1 if child == parent["left"] else 1)
            middle = nodes["weight"][parent["left"] :][:2].sum() / 2
            lower, upper = middle if direction > 0 else lower, middle if direction < 0 else upper
    return float(lower), float(upper)
