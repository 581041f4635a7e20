"""Launch code for kernels/prediction.cu, and the nodes that it reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.rows import WARP_LANES
from gpuboost.model.forest import NO_TABLE, Forest
from gpuboost.model.thresholds import float32_ceiling

TREES_AT_ONCE = 4
BLOCK_THREADS = 1024  # the more rows walk a tree together, the fewer times it is fetched
STAGED_BYTES = 128 << 10  # shared memory past this is worth more as a cache for nodes

COMPACT_NODE = np.dtype([("limit", np.uint32), ("test", np.uint16), ("jump", np.uint16)])
WIDE_NODE = np.dtype([("limit", np.uint64), ("test", np.uint32), ("jump", np.uint32)])


class CudaForest:
    def __init__(self, device: Device, forest: Forest, output_count: int) -> None:
        self._device = device
        # Not the forest itself, which is the weak key under which this object is cached.
        self._host_nodes, self._left_children = forest.nodes, forest.left_children
        self.tree_count, self.output_count = forest.tree_count, output_count
        self.depth = len(forest.nodes_by_depth) - 1
        is_used = np.bincount(forest.nodes["feature"][~forest.is_leaf], minlength=1) > 0
        self._slot_of_feature = np.cumsum(is_used) - 1
        self.slot_features = device.upload(np.flatnonzero(is_used).astype(np.int32))
        self.slot_count = int(is_used.sum())
        roots, outputs = forest.tree_starts[:-1].astype(np.uint32), forest.trees["output"]
        counts = np.bincount(outputs, minlength=output_count)
        self.most_trees_per_output = int(counts.max())
        self.roots = device.upload(roots)
        self.roots_by_output = device.upload(roots[np.argsort(outputs, kind="stable")])
        self.output_starts = device.upload(np.cumsum([0, *counts], dtype=np.int32))
        self.values = device.upload(np.ascontiguousarray(forest.nodes["value"]))
        self.table_starts = self.table_entries = None
        if forest.category_tables:
            sizes = [0, *map(len, forest.category_tables)]
            self.table_starts = device.upload(np.cumsum(sizes, dtype=np.int64))
            self.table_entries = device.upload(np.concatenate(forest.category_tables))
        self._nodes: dict[int, Array] = {}

    def nodes(self, key_bytes: int) -> Array:
        """The nodes for features of this size, built on first use."""
        if key_bytes not in self._nodes:
            nodes = self._encode(key_bytes)
            self._nodes[key_bytes] = self._device.upload(nodes)
        return self._nodes[key_bytes]

    def _encode(self, key_bytes: int) -> NDArray[np.void]:
        nodes = self._host_nodes
        jumps = self._left_children - np.arange(len(nodes))
        is_leaf, uses_table = jumps == 0, nodes["category_table"] != NO_TABLE
        thresholds = np.where(is_leaf, 0.0, nodes["threshold"])
        limits = _keys(thresholds if key_bytes == 8 else float32_ceiling(thresholds))
        least_right_entry = np.ceil(thresholds[uses_table].clip(1, 256)).astype(np.uint64)
        tables = nodes["category_table"][uses_table].astype(np.uint64)
        limits[uses_table] = tables << np.uint64(32) | least_right_entry
        limits -= ~nodes["missing_left"]
        limits[is_leaf] = np.iinfo(np.uint64).max
        slots = self._slot_of_feature[nodes["feature"]]
        tests = np.where(is_leaf, 0, slots << 2 | uses_table << 1 | nodes["missing_left"])

        fits = max(tests.max(initial=0), jumps.max(initial=0)) <= np.iinfo(np.uint16).max
        is_compact = fits and key_bytes == 4 and not uses_table.any()
        encoded = np.empty(len(nodes), COMPACT_NODE if is_compact else WIDE_NODE)
        encoded["limit"], encoded["test"], encoded["jump"] = limits, tests, jumps
        return encoded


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
        trees = (forest.roots_by_output, forest.output_starts, forest.output_count, forest.values)
        sums = (intercepts, base_margin, margins.shape[1], margins)
        self._launch("write_margins", shape, forest, chunk, *trees, *sums)

    def write_leaves(self, forest: CudaForest, chunk: FeatureChunk, leaves: Array) -> None:
        shape = self._block_shape(forest, chunk, forest.tree_count, leaf_bytes=0)
        self._launch("write_leaves", shape, forest, chunk, forest.roots, forest.tree_count, leaves)

    def _block_shape(
        self, forest: CudaForest, chunk: FeatureChunk, tree_count: int, leaf_bytes: int
    ) -> _BlockShape:
        """As many rows as fit and leave work for every multiprocessor; teams fill the block."""
        limits = self._device.limits
        row_bytes = forest.slot_count * chunk.values.dtype.itemsize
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
        key_bytes = chunk.values.dtype.itemsize
        nodes = forest.nodes(key_bytes)
        variant = {
            "FLOAT64": key_bytes == 8,
            "COMPACT": nodes.dtype == COMPACT_NODE,
            "STAGED": shape.staged,
        }
        self._device.launch(
            Kernel("prediction", name, tuple((key, str(int(on))) for key, on in variant.items())),
            -(-chunk.row_count // shape.rows),
            (shape.rows, shape.teams),
            *(chunk.values, chunk.row_count, chunk.row_stride, chunk.feature_stride),
            *(forest.slot_features, forest.slot_count, nodes, forest.depth),
            *(forest.table_starts, forest.table_entries, chunk.first_row),
            *rest,
            shared_bytes=shape.shared_bytes,
        )


def _power_of_two_from(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


def _keys(numbers: NDArray[np.floating[Any]]) -> NDArray[np.uint64]:
    """`order_key` of kernels/features.cuh."""
    magnitudes = np.abs(numbers).view(f"u{numbers.itemsize}").astype(np.uint64)
    zero = np.uint64(1 << (8 * numbers.itemsize - 1))
    return np.asarray(np.where(np.signbit(numbers), zero - magnitudes, zero + magnitudes))
