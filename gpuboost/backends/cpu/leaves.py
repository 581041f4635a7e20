"""Work on rows whose leaves are known. Twin: kernels/leaves.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import unsampled_bit
from gpuboost.backends.contracts.leaves import WeightedGradients
from gpuboost.backends.contracts.memory import Array


class CpuLeaves:
    def add_values(
        self, leaves: Array, terms: NDArray[np.void], routes: Array, margins: Array
    ) -> None:
        values = np.ascontiguousarray(routes["value"]).reshape(-1)
        node_bits = unsampled_bit(leaves.dtype) - 1
        for scale, first_route, slot, margin in terms.tolist():
            margins[margin] += scale * values[first_route:].take(leaves[slot] & node_bits)

    def by_tree(self, predicted: Array, node_ids: np.dtype[Any]) -> Array:
        return predicted.T.astype(node_ids, order="C")

    def largest_exponents(self, gradients: Array, weights: Array | None) -> NDArray[np.int32]:
        fields = (_weighted(pairs, weights).view(np.int64) >> 52 & 0x7FF for pairs in gradients)
        return np.array([own.max(axis=1, initial=0) for own in fields], np.int32)

    def sum_gradients(
        self, leaves: Array, terms: NDArray[np.void], rows: WeightedGradients, sums: Array
    ) -> None:
        for _, first_node, slot, margin in terms.tolist():
            scaled = _weighted(rows.gradients[margin], rows.weights) * rows.scales[margin, :, None]
            for kind, fixed in enumerate(np.rint(scaled).astype(np.int64)):
                np.add.at(sums[first_node:, kind], leaves[slot], fixed)


def _weighted(pairs: NDArray[np.float32], weights: Array | None) -> NDArray[np.float64]:
    """[gradient | hessian, rows]. Rows of weight 0 add nothing, whatever theirs are."""
    values = pairs.T.astype(np.float64, order="C")
    return values if weights is None else np.where(weights > 0, values, 0.0) * weights
