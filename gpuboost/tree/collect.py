"""Turns the node tables of grown trees into a forest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import MISSING_BIN, BinLayout
from gpuboost.backends.contracts.growth import (
    BIN_MASK,
    COLUMN_SHIFT,
    MISSING_LEFT_BIT,
    UNORDERED_BIT,
)
from gpuboost.model.forest import LEAF, NO_TABLE, NODE, TREE, Forest
from gpuboost.tree.batch import Batch

LEFT_CATEGORY, RIGHT_CATEGORY = 1, 2  # entries in the category table of a split into two sets


@dataclass(frozen=True, eq=False)
class GrownRounds:
    """Host copies of the grower's state after each of some rounds."""

    trees: NDArray[np.void]  # TREE_STATE [rounds, trees]
    nodes: NDArray[np.void]  # GROWING_NODE [rounds, trees, node capacity]
    routes: NDArray[np.void] | None  # ROUTE, like `nodes`, if leaf values were refitted
    batch: Batch
    schedule: Sequence[Batch] = ()  # that of each round, where a schedule has changed the batch

    @property
    def batches(self) -> Sequence[Batch]:
        return self.schedule or [self.batch] * len(self.trees)


def joined(fetched: Sequence[GrownRounds]) -> Iterator[GrownRounds]:
    """Consecutive fetches as one wherever they are alike, as each conversion has a fixed cost."""
    for _, group in groupby(fetched, lambda grown: (grown.nodes.shape[1:], _limits_leaves(grown))):
        alike = list(group)
        routes = [grown.routes for grown in alike if grown.routes is not None]
        yield GrownRounds(
            _concatenate([grown.trees for grown in alike]),
            _concatenate([grown.nodes for grown in alike]),
            _concatenate(routes) if routes else None,
            alike[0].batch,
            [batch for grown in alike for batch in grown.batches],
        )


def _limits_leaves(grown: GrownRounds) -> bool:
    return any(member.params.max_leaves for member in grown.batch.members)


def _concatenate(parts: list[NDArray[np.void]]) -> NDArray[np.void]:
    """As bytes, which is several times faster than field by field."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def to_forest(grown: GrownRounds, layout: BinLayout) -> Forest:
    """The trees round by round, each round in the order of the batch."""
    states = grown.trees.reshape(-1)
    table, capacity = grown.nodes.reshape(-1), grown.nodes.shape[-1]
    if _limits_leaves(grown):
        places = _reachable(table["left"], len(states), capacity)
        source = table.take(places)  # in another order, even if none is left out
    else:
        places = np.flatnonzero(np.arange(capacity) < states["node_count"][:, None])
        source = table if len(places) == len(table) else table.take(places)
    tree_of_node = places // capacity

    trees = np.zeros(len(states), TREE)
    trees["node_count"] = counts = np.bincount(tree_of_node)
    first = 0
    for _, run in groupby(grown.batches, id):
        alike = list(run)
        batch, rounds = alike[0].trees, len(alike)
        own = trees[first : first + rounds * len(batch)].reshape(rounds, -1)
        own["output"] = [tree.output for tree in batch]
        for name in ("learning_rate", "gamma", "reg_lambda", "reg_alpha"):
            own[name] = [getattr(tree.params, name) for tree in batch]
        first += own.size

    nodes = np.zeros(len(source), NODE)
    for kind in ("gradient", "hessian"):
        nodes[kind] = source[kind] * np.ldexp(1.0, -states[f"{kind}_shift"]).repeat(counts)
    nodes["weight"] = weights = source["weight"].copy()
    if grown.routes is None:
        nodes["value"] = trees["learning_rate"].repeat(counts) * weights
    else:
        nodes["value"] = grown.routes.reshape(-1)["value"][places]
    nodes["left"] = nodes["feature"] = LEAF
    nodes["category_table"] = NO_TABLE

    # Nodes are in level order, so a tree's k-th split has the children 2k + 1 and 2k + 2.
    splits = np.flatnonzero(source["left"])
    splits_before = (np.cumsum(counts // 2) - counts // 2).repeat(counts // 2)
    nodes["left"][splits] = 2 * (np.arange(len(splits)) - splits_before) + 1
    nodes["gain"][splits] = source["split"]["gain"][splits]
    category_tables = _describe_tests(nodes, splits, source["split"], layout)
    return Forest(trees, nodes, category_tables)


def _reachable(left: NDArray[np.int32], tree_count: int, capacity: int) -> NDArray[np.intp]:
    """The nodes that are left after surplus splits were undone, tree by tree in level order."""
    layers = [np.arange(tree_count) * capacity]
    while len(inner := layers[-1][left[layers[-1]] != 0]):
        layers.append(((inner // capacity * capacity + left[inner])[:, None] + [0, 1]).reshape(-1))
    places = np.concatenate(layers)
    return places[np.argsort(places // capacity, kind="stable")]


def _describe_tests(
    nodes: NDArray[np.void], splits: NDArray[np.intp], found: NDArray[np.void], layout: BinLayout
) -> tuple[NDArray[np.uint8], ...]:
    """Restate tests on bins as tests on features; returns the category tables that those need."""
    test = found["test"][splits]
    column, last_left = test >> COLUMN_SHIFT, test & BIN_MASK
    nodes["feature"][splits] = layout.feature[column]
    nodes["missing_left"][splits] = test & MISSING_LEFT_BIT != 0
    nodes["category_table"][splits] = category_table = layout.category_table[column]
    by_category = (category_table != NO_TABLE) & (last_left != MISSING_BIN)
    nodes["threshold"][splits] = np.where(
        by_category, last_left + 1, layout.threshold_after(column, last_left)
    )

    tables = list(layout.category_tables)
    unordered = test & UNORDERED_BIT != 0
    for table_index in np.unique(category_table[unordered]):
        users = splits[unordered & (category_table == table_index)]
        bin_of_category = layout.category_tables[table_index]
        set_bytes = found["left_bins"][users].astype("<u4").view(np.uint8)
        goes_left = np.unpackbits(set_bytes, axis=1, bitorder="little")
        sides = (RIGHT_CATEGORY - goes_left[:, bin_of_category]) * (bin_of_category != MISSING_BIN)
        nodes["missing_left"][users] = goes_left[:, MISSING_BIN]
        nodes["threshold"][users] = RIGHT_CATEGORY
        nodes["category_table"][users] = len(tables) + np.arange(len(users))
        tables.extend(np.ascontiguousarray(sides))
    return tuple(tables)
