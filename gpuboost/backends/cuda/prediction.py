"""Launch code for kernels/prediction.cu."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.prediction_nodes import EncodedNodes, encode_nodes
from gpuboost.backends.cuda.rows import WARP_LANES
from gpuboost.model.forest import Forest

TREES_AT_ONCE = 4
BLOCK_THREADS = 1024  # the more rows walk a tree together, the fewer times it is fetched
STAGED_BYTES = 128 << 10  # shared memory past this is worth more as a cache for nodes


class CudaForest:
    def __init__(self, device: Device, forest: Forest, output_count: int) -> None:
        self._device = device
        # Not the forest itself, which is the weak key under which this object is cached.
        self._forest = forest.uncached()
        self.tree_count, self.output_count = forest.tree_count, output_count
        starts, outputs = forest.tree_starts.astype(np.uint32), forest.trees["output"]
        counts = np.bincount(outputs, minlength=output_count)
        self.most_trees_per_output = int(counts.max())
        self.roots = device.upload(starts)  # and then where the last tree ends
        self.roots_by_output = device.upload(starts[np.argsort(outputs, kind="stable")])
        self.output_starts = device.upload(np.cumsum([0, *counts], dtype=np.int32))
        self.table_starts = self.table_entries = None
        if forest.category_tables:
            sizes = [0, *map(len, forest.category_tables)]
            self.table_starts = device.upload(np.cumsum(sizes, dtype=np.int64))
            self.table_entries = device.upload(np.concatenate(forest.category_tables))
        self._encoded: dict[int, EncodedNodes] = {}

    def encoded(self, chunk: FeatureChunk) -> EncodedNodes:
        """The nodes for features of this chunk's type, built on first use."""
        key_bytes = chunk.values.dtype.itemsize
        if key_bytes not in self._encoded:
            self._encoded[key_bytes] = encode_nodes(
                self._device, self._forest, self.roots, chunk.feature_count, key_bytes
            )
        return self._encoded[key_bytes]


@dataclass(frozen=True)
class _BlockShape:
    rows: int
    teams: int
    staged: bool
    shared_bytes: int


class CudaPrediction:
    def __init__(self, device: Device) -> None:
        self._device = device

    def prepare(self, forest: Forest, output_count: int) -> CudaForest:
        return CudaForest(self._device, forest, output_count)

    def write_margins(
        self,
        forest: CudaForest,
        chunk: FeatureChunk,
        intercepts: Array,
        base_margin: Array | None,
        margins: Array,
    ) -> None:
        shape = self._block_shape(forest, chunk, forest.most_trees_per_output, leaf_bytes=8)
        trees = (forest.roots_by_output, forest.output_starts, forest.output_count)
        sums = (forest.encoded(chunk).values, intercepts, base_margin, margins.shape[1], margins)
        self._launch("write_margins", shape, forest, chunk, *trees, *sums)

    def write_leaves(self, forest: CudaForest, chunk: FeatureChunk, leaves: Array) -> None:
        shape = self._block_shape(forest, chunk, forest.tree_count, leaf_bytes=0)
        self._launch("write_leaves", shape, forest, chunk, forest.roots, forest.tree_count, leaves)

    def _block_shape(
        self, forest: CudaForest, chunk: FeatureChunk, tree_count: int, leaf_bytes: int
    ) -> _BlockShape:
        """As many rows as fit and leave work for every multiprocessor; teams fill the block."""
        limits = self._device.limits
        row_bytes = forest.encoded(chunk).slot_count * chunk.values.dtype.itemsize
        useful_teams = _power_of_two_from(-(-tree_count // TREES_AT_ONCE))

        def shaped(rows: int, staged: bool) -> _BlockShape:
            teams = min(BLOCK_THREADS // rows, useful_teams)
            handed_over = teams * TREES_AT_ONCE * leaf_bytes if teams > 1 else 0
            return _BlockShape(rows, teams, staged, rows * (row_bytes * staged + handed_over))

        spread = _power_of_two_from(chunk.row_count // limits.multiprocessors)
        rows = most_rows = min(max(spread, WARP_LANES), BLOCK_THREADS)
        while rows >= WARP_LANES:
            shape = shaped(rows, staged=True)
            spares_cache = rows * row_bytes <= STAGED_BYTES or rows == WARP_LANES
            if spares_cache and shape.shared_bytes <= limits.shared_bytes_per_block:
                return shape
            rows //= 2
        return shaped(most_rows, staged=False)

    def _launch(
        self, name: str, shape: _BlockShape, forest: CudaForest, chunk: FeatureChunk, *rest: Any
    ) -> None:
        key_bytes, encoded = chunk.values.dtype.itemsize, forest.encoded(chunk)
        variant = {
            "FLOAT64": key_bytes == 8,
            "COMPACT": encoded.is_compact,
            "STAGED": shape.staged,
        }
        self._device.launch(
            Kernel("prediction", name, tuple((key, str(int(on))) for key, on in variant.items())),
            -(-chunk.row_count // shape.rows),
            (shape.rows, shape.teams),
            *(chunk.values, chunk.row_count, chunk.row_stride, chunk.feature_stride),
            *(encoded.slot_features, encoded.slot_count, encoded.nodes, encoded.depth),
            *(forest.table_starts, forest.table_entries, chunk.first_row),
            *rest,
            shared_bytes=shape.shared_bytes,
        )


def _power_of_two_from(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()
