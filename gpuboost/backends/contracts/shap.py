"""Exact TreeSHAP, as an integral that Gauss-Legendre quadrature evaluates without error.

Let each feature of a row be known with probability t. At a split on an unknown feature the row
takes a side at random, in proportion to the covers. A feature's Shapley value is the integral,
over t from 0 to 1, of how much knowing it moves the expected prediction. That is a polynomial of
lower degree than the number of features on a path, so half as many points integrate it exactly.

Take one split and one point t. Let z, the zero fraction, be the probability of passing the earlier
splits on the same feature while it is unknown, and z_left + z_right = z those of passing this one
as well. A row that passes those earlier splits and goes left has `base` 1 and `pull` z_right; one
that goes right has `base` 0 and `pull` -z_left. A row that fails one is off the path, and here only
if the feature is unknown: its `base` is the left share of the cover, and its `pull` is 0. Then

    unknown_factor   = (1 - t) / (z (1 - t) + t)
    probability_left = base - pull * unknown_factor
    reach(left)      = reach * probability_left,  reach(right) = reach * (1 - probability_left)
    gap              = expected(left) - expected(right)
    expected         = expected(right) + probability_left * gap
    effect           = ((reach * gap) * unknown_factor^2) * pull

With a root's `reach` set to weight / (1 - t)^2, a feature's value is the sum of `effect` over its
splits and over the points. Half of the interaction between a split's feature and an ancestor's is
the sum over points of effect * leverage / 2, where the ancestor's

    leverage = ((pull * unknown_factor^2) / (1 - t)^2) / probability

is negated on the way to its right, and `probability` is that of the side which leads to the split
(no leverage if that is 0).

Points are taken three at a time. Each split's sum over the three is cut to an integer, and these
are added in any order, so every backend gives the same bits.
"""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array

POINTS = 3  # in one pass: enough for the six features on a path of the default depth
NO_SPLIT = -1

# Pairs are (left, right). Indices are into `Paths.splits`.
SPLIT = np.dtype(
    [
        ("threshold", np.float64),
        ("left_share", np.float64),  # of the cover
        ("zero_fraction", np.float64, 2),  # z_left and z_right
        ("leaf", np.float64, 2),  # in units of `Paths.units`, where the child is a leaf
        ("table_start", np.int64),  # in `Paths.category_entries`, or -1 for a number
        ("table_length", np.int32),
        ("feature", np.int32),
        ("child", np.int32, 2),  # NO_SPLIT for a leaf
        ("parent", np.int32),
        ("previous", np.int32),  # the nearest ancestor with the same feature, or NO_SPLIT
        ("previous_depth", np.int32),
        ("previous_side", np.uint8),  # which of that ancestor's children leads here
        ("side", np.uint8),  # which of its parent's children this is
        ("missing_left", np.bool_),
        ("padding", np.uint8, 9),  # to 96 bytes, which a kernel reads 16 at a time
    ],
    align=True,
)

# What is the same for every split in one pass.
PASS = np.dtype([("root_reach", np.float64, POINTS), ("leverage", np.float64, POINTS)], align=True)

PreparedPaths: TypeAlias = Any  # opaque, and good only on the backend that made it


@dataclass(frozen=True, eq=False)
class Paths:
    """A forest's splits, with everything about them that does not depend on the row."""

    splits: NDArray[np.void]  # SPLIT, by depth, then by tree; so the roots come first
    depth_starts: NDArray[np.int64]  # [depth + 1]: where each depth begins in `splits`
    root_outputs: NDArray[np.int32]  # [trees that have a split]
    category_entries: NDArray[np.uint8]  # the category tables, end to end
    passes: NDArray[np.void]  # PASS; `leverage` holds 1 / (1 - t)^2 / 2
    unknown_factor: NDArray[np.float64]  # [passes, splits, POINTS]
    units: NDArray[np.float64]  # [outputs]: the power of two that the integer 1 stands for
    expected: NDArray[np.float64]  # [outputs]: the trees' sum when no feature is known

    @property
    def depth(self) -> int:
        return len(self.depth_starts) - 1


class Shap(Protocol):
    def prepare(self, paths: Paths) -> PreparedPaths:
        """The paths in the form that this backend walks."""

    def write_values(
        self,
        paths: PreparedPaths,
        chunk: FeatureChunk,
        start: int,
        bias: Array,
        base_margin: Array | None,
        values: Array,
    ) -> None:
        """Explain the chunk's rows from `start` on, as many as `values` holds.

        `values` is float64 [rows, outputs, features + 1] for contributions, and has the last axis
        twice for interactions. Each row and output ends with base margin + bias, where `bias` is
        float64 [outputs] and `base_margin` float64 [outputs, rows of all chunks]. The call takes
        about as much memory again as `values`.
        """
