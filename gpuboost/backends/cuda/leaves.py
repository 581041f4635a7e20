"""Launches kernels/leaves.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.leaves import WeightedGradients
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.rows import BLOCK, row_blocks


class CudaLeaves:
    def __init__(self, device: Device) -> None:
        self.device = device

    def add_values(
        self, leaves: Array, terms: NDArray[np.void], routes: Array, margins: Array
    ) -> None:
        device, (margin_count, row_count) = self.device, margins.shape
        terms = terms[np.argsort(terms["margin"], kind="stable")]
        starts = terms["margin"].searchsorted(np.arange(margin_count + 1)).astype(np.int64)
        self._launch(
            *("add_leaf_values", leaves.dtype, margins.shape),
            *(leaves, row_count, device.upload(terms), device.upload(starts), routes, margins),
        )

    def by_tree(self, predicted: Array, node_ids: np.dtype[Any]) -> Array:
        row_count, tree_count = predicted.shape
        leaves = self.device.empty((tree_count, row_count), node_ids)
        self._launch("leaves_by_tree", node_ids, leaves.shape, predicted, row_count, leaves)
        return leaves

    def largest_exponents(self, gradients: Array, weights: Array | None) -> NDArray[np.int32]:
        shape = gradients.shape[:2]
        largest = self.device.upload(np.zeros((shape[0], 2), np.int32))
        arguments = gradients, weights, shape[1], largest
        self._launch("find_exponents", np.dtype(np.uint8), shape, *arguments)
        return self.device.download(largest)

    def sum_gradients(
        self, leaves: Array, terms: NDArray[np.void], rows: WeightedGradients, sums: Array
    ) -> None:
        upload, row_count = self.device.upload, leaves.shape[1]
        self._launch(
            *("sum_leaves", leaves.dtype, (len(terms), row_count), leaves, row_count),
            *(upload(terms), rows.gradients, rows.weights, upload(rows.scales), sums),
        )

    def _launch(
        self, name: str, node_ids: np.dtype[Any], shape: tuple[int, int], *arguments: Array
    ) -> None:
        """`shape` is (copies of the work, rows)."""
        kernel = Kernel("leaves", name, (("NODE_ID", node_ids.name),))
        grid = row_blocks(self.device, shape[1], shape[0]), shape[0]
        self.device.launch(kernel, grid, BLOCK, *arguments)
