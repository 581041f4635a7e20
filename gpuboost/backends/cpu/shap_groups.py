"""A forest's paths, cut into the groups of trees that cpu/shap.py takes at once."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.shap import NO_SPLIT, Paths

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]

_GROUP_CELLS = 1 << 16  # splits times rows: enough to hide the cost of a NumPy call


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

    @cached_property
    def _trees(self) -> Indices:
        """The tree of each split."""
        trees, parents = np.arange(len(self.paths.splits)), self.paths.splits["parent"]
        for first, last in pairwise(self.paths.depth_starts[1:]):
            trees[first:last] = trees[parents[first:last]]
        return trees

    @cached_property
    def tree_sizes(self) -> Indices:
        return np.bincount(self._trees)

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
