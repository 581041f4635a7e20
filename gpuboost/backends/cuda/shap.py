"""Launch code for kernels/shap.cu."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.shap import POINTS, Paths
from gpuboost.backends.cuda.device import Device, Kernel

_BLOCK_ROWS = 128
_COPY_THREADS = 256
_MAX_GRID = 2**31 - 1
# With fewer blocks than this on a multiprocessor, stacks do better in global memory.
_MIN_RESIDENT_BLOCKS = 2
_DEEP_STACKS_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class _DevicePaths:
    depth: int
    splits: Array
    root_outputs: Array
    category_entries: Array
    passes: Array
    unknown_factor: Array
    units: Array


class CudaShap:
    def __init__(self, device: Device) -> None:
        self._device = device

    def prepare(self, paths: Paths) -> _DevicePaths:
        upload = self._device.upload
        return _DevicePaths(
            paths.depth,
            upload(paths.splits),
            upload(paths.root_outputs),
            upload(paths.category_entries),
            upload(paths.passes),
            upload(paths.unknown_factor),
            upload(paths.units),
        )

    def write_values(
        self,
        paths: _DevicePaths,
        chunk: FeatureChunk,
        start: int,
        bias: Array,
        base_margin: Array | None,
        values: Array,
    ) -> None:
        rows, outputs, features = values.shape[0], values.shape[1], chunk.feature_count
        interactions = len(values.shape) == 4
        sums = self._device.empty((outputs, features ** (1 + interactions), rows), np.int64)
        self._device.zero(sums)
        if paths.depth:
            self._sum_effects(paths, self._columns(chunk, start, rows), interactions, sums)
        self._launch_over(
            values,
            "write_values",
            *(sums, int(interactions), rows, outputs, features, paths.units, bias, base_margin),
            chunk.first_row + start,
            0 if base_margin is None else base_margin.shape[1],
        )

    def _columns(self, chunk: FeatureChunk, start: int, rows: int) -> Array:
        columns = self._device.empty((chunk.feature_count, rows), np.float64)
        self._launch_over(
            columns,
            "copy_columns",
            *(chunk.values, int(chunk.values.dtype == np.float32)),
            *(chunk.row_stride, chunk.feature_stride, start, rows, chunk.feature_count),
        )
        return columns

    def _sum_effects(
        self, paths: _DevicePaths, columns: Array, interactions: bool, sums: Array
    ) -> None:
        limits = self._device.limits
        features, rows = columns.shape
        trees, passes = paths.root_outputs.shape[0], paths.passes.shape[0]
        blocks = min(-(-rows // _BLOCK_ROWS) * trees * passes, _MAX_GRID)
        stack_depth = paths.depth - 1  # the last split of a path stays in registers
        stack_bytes = stack_depth * _BLOCK_ROWS * (8 * POINTS * (2 + interactions) + 4)
        shared_limit = limits.shared_bytes_per_multiprocessor // _MIN_RESIDENT_BLOCKS
        deep_stacks = None
        if stack_bytes > min(shared_limit, limits.shared_bytes_per_block):
            resident = limits.multiprocessors * limits.threads_per_multiprocessor // _BLOCK_ROWS
            blocks = max(1, min(blocks, resident // 2, _DEEP_STACKS_BYTES // stack_bytes))
            deep_stacks = self._device.empty(blocks * stack_bytes // 8, np.float64)
        self._device.launch(
            Kernel("shap", "sum_interactions" if interactions else "sum_contributions"),
            blocks,
            _BLOCK_ROWS,
            *(
                paths.splits,
                paths.splits.shape[0],
                paths.root_outputs,
                trees,
                paths.category_entries,
            ),
            *(paths.passes, passes, paths.unknown_factor, columns, rows, features),
            *(stack_depth, deep_stacks, sums),
            shared_bytes=stack_bytes if deep_stacks is None else 0,
        )

    def _launch_over(self, target: Array, name: str, *arguments: Array | int | None) -> None:
        """Launch a kernel that strides over the float64 cells of `target`, its last argument."""
        blocks = min(-(-target.nbytes // (8 * _COPY_THREADS)), _MAX_GRID)
        self._device.launch(Kernel("shap", name), blocks, _COPY_THREADS, *arguments, target)
