"""Dropout: each round is grown without some earlier trees, and then shares their weight."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.leaf_store import LeafStore, Reading, as_routes, make_terms, predicted_leaves
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.numerics.random import Purpose, random_bits, stream_key
from gpuboost.params import Params

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Drop:
    """What one round does to the weights of a member's trees."""

    trees: NDArray[np.intp]  # those that it drops
    factor: float  # by which their weights are multiplied
    new_weight: float


def choose_drop(params: Params, round_index: int, weights: Floats) -> Drop:
    """By XGBoost's rules, from the weights of all trees so far. `params` are one tree's."""
    key = stream_key(params.seed, Purpose.DROPOUT, round_index)
    draws = (random_bits(key, np.arange(len(weights) + 2)) >> 11) * 2.0**-53
    skipping, picking, draws = draws[0], draws[1], draws[2:]
    trees = np.empty(0, np.intp)
    if len(weights) and skipping >= params.skip_drop:
        sizes = weights if params.sample_type == "weighted" else np.ones(len(weights))
        running = np.cumsum(sizes)
        trees = np.flatnonzero(draws * running[-1] < params.rate_drop * len(sizes) * sizes)
        if params.one_drop and not len(trees):
            trees = running[:-1].searchsorted([picking * running[-1]], side="right")
    if not len(trees):
        return Drop(trees, 1.0, 1.0)
    count = 1 if params.normalize_type == "forest" else len(trees)
    total = count + params.learning_rate * params.num_parallel_tree
    return Drop(trees, count / total, 1 / total)


class DropHistory:
    """Every round's drop, from which the weights after any round follow. All folds share it."""

    def __init__(self, start: Model, round_trees: int) -> None:
        self._start_count, self._round_trees = start.forest.tree_count, round_trees
        # A tree's own learning rate holds the weight that was folded into it, unless imported.
        rates = start.forest.trees["learning_rate"]
        known = (rates > 0) & (start.params.learning_rate > 0)
        self._folded = np.ones(len(rates))
        np.divide(rates, start.params.tree_learning_rate, out=self._folded, where=known)
        self._drops: list[Drop] = []
        self.scales = np.ones(self._start_count)  # of the trees as they were grown or given

    def choose(self, params: Params, round_index: int) -> Drop:
        weights = self.scales.copy()
        weights[: self._start_count] *= self._folded
        return choose_drop(params, round_index, weights)

    def record(self, drop: Drop) -> None:
        self._drops.append(drop)
        self.scales = self._after(self.scales, drop)

    def scaled(self, forest: Forest) -> Forest:
        """The starting trees and some rounds more, with the weights that they had back then."""
        rounds = (forest.tree_count - self._start_count) // self._round_trees
        scales = self.scales
        if rounds < len(self._drops):
            scales = np.ones(self._start_count)
            for drop in self._drops[:rounds]:
                scales = self._after(scales, drop)
        trees, nodes = forest.trees.copy(), forest.nodes.copy()
        trees["learning_rate"] *= scales
        nodes["value"] *= scales.repeat(trees["node_count"])
        return Forest(trees, nodes, forest.category_tables)

    def _after(self, scales: Floats, drop: Drop) -> Floats:
        scales = np.append(scales, np.full(self._round_trees, drop.new_weight))
        scales[drop.trees] *= drop.factor
        return scales


class Dropout:
    """Takes dropped trees out of the margins of each set, the training rows being the first.

    Trees are stored as the waves bring them, and `_stored` says where each member's trees are.
    """

    def __init__(
        self, backend: Backend, history: DropHistory, row_counts: Sequence[int], member_count: int
    ) -> None:
        self._backend, self.history = backend, history
        self.stores = [LeafStore(backend, count) for count in row_counts]
        self._values: list[Floats] = []  # of each stored tree's nodes
        self._margins: list[int] = []  # the row that it adds to
        self._stored = np.empty((member_count, 0), np.intp)

    def take_over(self, start: Model, readings: Sequence[Reading]) -> None:
        """Store the trees of a model that is continued, which has one member."""
        backend, forest = self._backend, start.forest
        for store, read in zip(self.stores, readings, strict=True):
            for leaves in predicted_leaves(backend, start, read, store.row_count):
                store.append(leaves)
        values = [forest.tree_nodes(tree)["value"] for tree in range(forest.tree_count)]
        self._stored = self.note(values, forest.trees["output"].tolist())[None]

    def note(self, values: Sequence[Floats], margins: Sequence[int]) -> NDArray[np.intp]:
        """Describe the trees that were last appended to the stores; returns their numbers."""
        first = len(self._values)
        self._values += values
        self._margins += margins
        return np.arange(first, len(self._values))

    def add_dropped(self, drop: Drop, share: float, margins: Sequence[Array]) -> None:
        """Add `share` times the dropped trees, as they weigh now, to the first sets' margins."""
        if not len(drop.trees):
            return
        numbers = self._stored[:, drop.trees].ravel()
        scales = np.tile(self.history.scales[drop.trees] * share, len(self._stored))
        routes, starts = as_routes([self._values[number] for number in numbers])
        terms = make_terms(numbers, [self._margins[number] for number in numbers], starts, 1.0)
        terms["scale"] = scales
        terms, routes = terms[np.argsort(numbers)], self._backend.upload(routes)
        for store, own in zip(self.stores, margins, strict=False):
            store.add(terms, routes, own)

    def end_round(self, drop: Drop, numbers: NDArray[np.intp]) -> None:
        """`numbers` are those of the round's trees, member by member, in the models' order."""
        self._stored = np.hstack([self._stored, numbers.reshape(len(self._stored), -1)])
        self.history.record(drop)
