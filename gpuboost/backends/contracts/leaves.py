"""Work on rows whose leaves are known, which needs neither bins nor features."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array

# One tree's part in a sum. It mirrors the struct of kernels/leaves.cu.
TERM = np.dtype(
    [
        ("scale", np.float64),
        ("first_route", np.int64),  # where its root is among the routes of all terms
        ("slot", np.int32),  # its row of the leaves
        ("margin", np.int32),  # the row that it adds to
    ],
    align=True,
)


class WeightedGradients(NamedTuple):
    gradients: Array  # float32 [rows of margins, rows, 2]
    weights: Array | None
    scales: NDArray[np.float64]  # host [rows of margins, 2]: powers of two


class Leaves(Protocol):
    def add_values(
        self, leaves: Array, terms: NDArray[np.void], routes: Array, margins: Array
    ) -> None:
        """For each of the host's `terms` in turn, add scale times each row's leaf value.

        `leaves` is like `node_of_row`, [slots, rows], and only the values of `routes` are read.
        It cannot be captured.
        """

    def by_tree(self, predicted: Array, node_ids: np.dtype[Any]) -> Array:
        """Prediction's leaves, float32 [rows, trees], as node ids [trees, rows]."""

    def largest_exponents(self, gradients: Array, weights: Array | None) -> NDArray[np.int32]:
        """Of the weighted g and h, as float64 stores them; host [rows of margins, 2]."""

    def sum_gradients(
        self, leaves: Array, terms: NDArray[np.void], rows: WeightedGradients, sums: Array
    ) -> None:
        """Add each row's rint(g * weight * scale), and h's, to its leaf in int64 [nodes, 2].

        A term's `first_route` is its first node there, and its own scale is not used.
        """
