"""Exact TreeSHAP. The formulas are in contracts/shap.py. Twin: kernels/shap.cu.

Where the kernel walks a tree depth first, this takes all splits of one depth at once, for a group
of trees and a block of rows that together stay in the cache. Arrays are [splits, POINTS, rows].
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.shap import NO_SPLIT, POINTS, Paths
from gpuboost.numerics.threads import Threads

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]

_BLOCK_ROWS = 256
_GROUP_CELLS = 1 << 16  # splits times rows: enough to hide the cost of a NumPy call
_MAX_TREE_CELLS = 1 << 19  # splits times rows: a tree is never divided, so a large one takes fewer

# The way a row takes at a split is its side, or this once it has failed one on the same feature.
_OFF_PATH = 2


@dataclass(frozen=True, eq=False)
class Layer:
    """A group's splits at one depth."""

    splits: NDArray[np.void]
    span: slice  # in the group
    features: Indices
    outputs: Indices
    unknown_factor: Floats  # [passes, splits, POINTS, 1]
    branch: Indices  # 2 * parent + side, counting parents within the layer above
    repeats: Indices  # the splits whose feature an ancestor has
    previous: Indices  # [repeats]: the nearest such ancestor, in the group


@dataclass(frozen=True, eq=False)
class Group:
    """Consecutive trees, with their splits in the order of `Paths.splits`."""

    splits: NDArray[np.void]
    layers: list[Layer]


class GroupedPaths:
    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self._latest: tuple[int, list[Group]] = (0, [])
        self._trees, parents = np.arange(len(paths.splits)), paths.splits["parent"]  # of each split
        for first, last in pairwise(paths.depth_starts[1:]):
            self._trees[first:last] = self._trees[parents[first:last]]
        self.tree_sizes = np.bincount(self._trees)

    def groups(self, rows: int) -> list[Group]:
        """The forest in groups that suit blocks of this many rows."""
        size = _GROUP_CELLS >> (rows - 1).bit_length()
        latest_size, groups = self._latest
        if size != latest_size:
            starts = np.cumsum(self.tree_sizes) - self.tree_sizes
            tree_bounds = np.append(np.unique(starts // size, return_index=True)[1], len(starts))
            bounds = [
                first + np.searchsorted(self._trees[first:last], tree_bounds)
                for first, last in pairwise(self.paths.depth_starts)
            ]
            groups = [self._group(*pair) for pair in pairwise(np.transpose(bounds))]
            self._latest = size, groups
        return groups

    def _group(self, firsts: Indices, lasts: Indices) -> Group:
        """At each depth, the splits from `firsts[depth]` up to `lasts[depth]`."""
        counts = lasts - firsts
        starts = np.cumsum(counts) - counts
        chosen = np.repeat(firsts - starts, counts) + np.arange(counts.sum())
        splits = self.paths.splits.take(chosen)
        outputs = self.paths.root_outputs[self._trees[chosen]].astype(np.int64)
        layers = []
        for depth in range(np.count_nonzero(counts)):
            span = slice(starts[depth], starts[depth] + counts[depth])
            own = splits[span]
            repeats = np.flatnonzero(own["previous"] != NO_SPLIT)
            shifts = (starts - firsts)[own["previous_depth"][repeats]]
            layer = Layer(
                own,
                span,
                own["feature"].astype(np.int64),
                outputs[span],
                self.paths.unknown_factor[:, firsts[depth] : lasts[depth], :, None],
                2 * (own["parent"] - firsts[depth - 1]) + own["side"],
                repeats,
                own["previous"][repeats] + shifts,
            )
            layers.append(layer)
        return Group(splits, layers)


class CpuShap:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def prepare(self, paths: Paths) -> GroupedPaths:
        return GroupedPaths(paths)

    def write_values(
        self,
        paths: GroupedPaths,
        chunk: FeatureChunk,
        start: int,
        bias: Array,
        base_margin: Array | None,
        values: Array,
    ) -> None:
        rows, outputs = values.shape[:2]
        largest_tree = int(paths.tree_sizes.max(initial=1))
        block_rows = max(1, min(rows, _BLOCK_ROWS, _MAX_TREE_CELLS // largest_tree))
        groups = paths.groups(block_rows)

        def write_block(first: int) -> None:
            block = values[first : first + block_rows]
            features = chunk.values[start + first : start + first + len(block)]
            columns = np.ascontiguousarray(features.T, np.float64)
            sums = _Sums(outputs, len(columns), len(block), interactions=values.ndim == 4)
            for group in groups:
                _walk(paths.paths, group, columns, sums)
            sums.write(paths.paths.units, block)

        self._threads.map(write_block, range(0, rows, block_rows))
        if base_margin is not None:
            bias = bias + base_margin[:, chunk.first_row + start :][:, :rows].T
        values.reshape(rows, outputs, -1)[:, :, -1] = bias


class _Sums:
    """int64 [outputs, features, rows], or [outputs, lower feature, upper feature, rows]."""

    def __init__(self, outputs: int, features: int, rows: int, interactions: bool) -> None:
        self.interactions = interactions
        self._features = features
        self._rows = np.arange(rows)
        self._sums = np.zeros((outputs, *[features] * (1 + interactions), rows), np.int64)

    def add(self, outputs: Indices, features: Indices, partners: Indices, terms: Floats) -> None:
        cells = outputs * self._features + features
        if self.interactions:
            cells = cells * self._features + partners
        total = terms[:, 0] + terms[:, 1]
        for point in range(2, POINTS):
            total += terms[:, point]
        at = (cells * len(self._rows))[:, None] + self._rows
        np.add.at(self._sums.ravel(), at.ravel(), total.astype(np.int64).ravel())

    def write(self, units: Floats, values: Floats) -> None:
        if not self.interactions:
            np.multiply(np.moveaxis(self._sums, -1, 0), units[:, None], out=values[..., :-1])
            return
        each = np.arange(self._features)
        pairs = self._sums + self._sums.swapaxes(1, 2)
        # What no pair explains stays on the diagonal, which the sum over partners holds twice.
        pairs[:, each, each] = 3 * self._sums[:, each, each] - pairs.sum(axis=2)
        np.multiply(np.moveaxis(pairs, -1, 0), units[:, None, None], out=values[..., :-1, :-1])
        values[..., -1] = values[..., -1, :] = 0.0


@dataclass(frozen=True, eq=False)
class _Step:
    """What the rows do at one layer's splits, in one pass."""

    layer: Layer
    pull: Floats
    unknown_factor_squared: Floats
    probability_left: Floats
    reach: Floats
    leverage: Floats | None  # of the parent, on the way here


def _walk(paths: Paths, group: Group, columns: Floats, sums: _Sums) -> None:
    base, pull = _base_and_pull(group.splits, _ways(group, columns, paths.category_entries))
    for number, constants in enumerate(paths.passes):
        steps: list[_Step] = []
        reach, leverage = constants["root_reach"][None, :, None], None
        factors = constants["leverage"][:, None] if sums.interactions else None
        for layer in group.layers:
            if steps:
                reach, leverage = _descend(steps[-1], layer, factors)
            unknown_factor = layer.unknown_factor[number]
            probability_left = pull[layer.span] * unknown_factor
            np.subtract(base[layer.span], probability_left, out=probability_left)
            squared = unknown_factor * unknown_factor
            steps.append(_Step(layer, pull[layer.span], squared, probability_left, reach, leverage))
        below = None
        while steps:
            below = _credit(steps, below, sums)


def _ways(group: Group, columns: Floats, category_entries: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """[splits, rows]: 0 for left, 1 for right, or _OFF_PATH."""
    splits = group.splits
    values = columns[splits["feature"]]
    tabled = np.flatnonzero(splits["table_start"] >= 0)
    if len(tabled):
        codes = values[tabled]
        listed = (codes >= 0) & (codes < splits["table_length"][tabled, None])
        at = splits["table_start"][tabled, None] + np.where(listed, codes, 0).astype(np.int64)
        entries = category_entries[at] * listed
        values[tabled] = np.where(entries == 0, np.nan, entries)
    left = values < splits["threshold"][:, None]
    left |= np.isnan(values) & splits["missing_left"][:, None]
    ways: NDArray[np.uint8] = (~left).view(np.uint8)
    for layer in group.layers:
        if len(layer.repeats):
            own = ways[layer.span]
            failed = ways[layer.previous] != layer.splits["previous_side"][layer.repeats, None]
            own[layer.repeats] = np.maximum(own[layer.repeats], failed * np.uint8(_OFF_PATH))
    return ways


def _base_and_pull(splits: NDArray[np.void], ways: NDArray[np.uint8]) -> tuple[Floats, Floats]:
    """Each [splits, 1, rows]."""
    bases, pulls = np.zeros((2, len(splits), 3))
    bases[:, 0], bases[:, _OFF_PATH] = 1.0, splits["left_share"]
    pulls[:, 0], pulls[:, 1] = splits["zero_fraction"][:, 1], -splits["zero_fraction"][:, 0]
    at = np.arange(0, bases.size, 3)[:, None, None] + ways[:, None]
    return bases.take(at), pulls.take(at)


def _descend(above: _Step, layer: Layer, factors: Floats | None) -> tuple[Floats, Floats | None]:
    """The reach of `layer`, and with `factors` the leverage of its parents."""
    parents, sides = layer.branch >> 1, (layer.branch & 1)[:, None, None].astype(np.float64)
    signs = 1.0 - 2.0 * sides
    probability = above.probability_left[parents]
    probability *= signs
    probability += sides
    leverage = None
    if factors is not None:
        leverage = above.pull[parents] * (signs * above.unknown_factor_squared[parents])
        leverage *= factors
        leverage /= np.where(probability > 0, probability, np.inf)
    probability *= above.reach if len(above.reach) == 1 else above.reach[parents]
    return probability, leverage


def _credit(
    steps: list[_Step], below: tuple[Layer, Floats] | None, sums: _Sums
) -> tuple[Layer, Floats]:
    """Credit the deepest of `steps` and drop it. `below` and the result hold expected values."""
    step = steps[-1]
    layer = step.layer
    children = layer.splits["leaf"].reshape(-1, 1, 1)
    if below is not None:
        leaves, children = children, np.empty((len(children), *step.probability_left.shape[1:]))
        if len(below[0].branch) < len(children):
            children[:] = leaves
        children[below[0].branch] = below[1]
    right = children[1::2]
    gap = children[::2] - right
    expected = np.multiply(step.probability_left, gap, out=step.probability_left)
    expected += right
    effect = np.multiply(step.reach, gap, out=np.empty_like(expected))
    effect *= step.unknown_factor_squared
    effect *= step.pull
    sums.add(layer.outputs, layer.features, layer.features, effect)
    if sums.interactions:
        _add_interactions(steps, effect, sums)
    steps.pop()
    return layer, expected


def _add_interactions(steps: list[_Step], effect: Floats, sums: _Sums) -> None:
    layer = steps[-1].layer
    at = np.arange(len(effect))
    for step, above in zip(steps[:0:-1], steps[-2::-1], strict=True):
        assert step.leverage is not None
        terms = step.leverage[at]
        terms *= effect
        at = step.layer.branch[at] >> 1
        partners = above.layer.features[at]
        terms[partners == layer.features] = 0.0
        sums.add(layer.outputs, layer.features, partners, terms)
