"""Launches kernels/metrics.cu and curves.cu."""

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.metrics import CLASS_ERRORS, CurveSettings, ErrorFormula
from gpuboost.backends.contracts.ranking import Queries, Relevance
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.ranking import CudaRanker
from gpuboost.backends.cuda.rows import BLOCK, WARP_LANES, labelled_rows, row_blocks, sum_grid

DIGITS = 256
KEY_SHIFTS = (32, 40, 48, 56)  # the score's bytes; an even count ends in the first buffer
TILE_KEYS = 8 * BLOCK
SHORTEST_SPAN = 128
MOST_SPANS = 8192  # one block scans their totals


def curves_bytes(row_count: int, tree_count: int) -> int:
    return row_count * tree_count * (2 * 8 + 2 * 8 + 1)  # keys, weights, and a share of the counts


class CudaCurves:
    def __init__(self, device: Device, targets: Targets, settings: CurveSettings) -> None:
        self._device = device
        self._targets = targets
        self._settings = settings
        rows = targets.row_count
        self._trees = trees = targets.member_count * settings.output_count
        # Half of the resident blocks, as the scatter needs twice the average thread's registers.
        blocks = max(1, row_blocks(device, rows, 2 * trees, TILE_KEYS // BLOCK))
        self._block_span = max(1, -(-rows // (blocks * TILE_KEYS))) * TILE_KEYS
        self._blocks = -(-rows // self._block_span)
        self._span = max(SHORTEST_SPAN, -(-rows // (MOST_SPANS * WARP_LANES)) * WARP_LANES)
        self._span_count = -(-rows // self._span)
        self._scales = device.upload(settings.scales)
        self._keys = device.empty((2, trees, rows), np.uint64)
        self._counts = device.empty((trees, DIGITS, self._blocks + 1), np.int64)
        self._fixed_weights = device.empty((trees, 2, rows), np.int64)
        self._span_weights = device.empty((trees, 2, self._span_count + 1), np.int64)

    def sum_areas(self, margins: Array, sums: Array) -> None:
        targets, settings, trees = self._targets, self._settings, self._trees
        rows, outputs, as_classes = targets.row_count, settings.output_count, settings.as_classes
        keys = self._keys[0:1]
        grid = -(-rows // BLOCK), targets.member_count
        self._launch("write_curve_keys", grid, margins, outputs, rows, int(as_classes), keys)
        self._sort(keys, self._keys[1:2])
        spans = self._span, self._span_count, self._fixed_weights, self._span_weights
        self._launch(
            *("accumulate_weights", (-(-self._span_count * WARP_LANES // BLOCK), trees)),
            *(*labelled_rows(targets), outputs, int(as_classes), self._scales, keys, *spans),
        )
        self._launch("scan_lists", 2 * trees, self._span_weights, self._span_count)
        grid = row_blocks(self._device, rows, trees, 2), trees
        self._launch("sum_areas", grid, keys, rows, *spans, int(settings.of_precision), sums)

    def _sort(self, keys: Array, spare: Array) -> None:
        grid = self._blocks, self._trees
        for shift in KEY_SHIFTS:
            digits = keys, self._targets.row_count, self._block_span, shift, self._counts
            self._launch("count_digits", grid, *digits)
            self._launch("scan_lists", self._trees * DIGITS, self._counts, self._blocks)
            self._launch("scatter_digits", grid, *digits, spare)
            keys, spare = spare, keys

    def _launch(self, name: str, grid: int | tuple[int, ...], *arguments: Array) -> None:
        self._device.launch(Kernel("curves", name), grid, BLOCK, *arguments)


class CudaMetrics:
    def __init__(self, device: Device) -> None:
        self._device = device

    def sum_errors(
        self, formula: ErrorFormula, targets: Targets, margins: Array, sums: Array
    ) -> None:
        outputs = formula.parameters.shape[0]
        if formula.kind in CLASS_ERRORS:
            self._device.launch(
                Kernel("metrics", "sum_class_errors"),
                sum_grid(self._device, targets.row_count, 1, targets.member_count),
                BLOCK,
                *(targets.labels, targets.weights, targets.membership, targets.row_count),
                *(int(formula.kind), outputs, margins, sums),
            )
        else:
            self._device.launch(
                Kernel("metrics", "sum_cell_errors"),
                sum_grid(self._device, targets.row_count, outputs, targets.member_count),
                BLOCK,
                *labelled_rows(targets),
                *(int(formula.kind), int(formula.link), formula.parameters, margins, sums),
            )

    def curves(self, targets: Targets, settings: CurveSettings) -> CudaCurves:
        return CudaCurves(self._device, targets, settings)

    def ranker(self, queries: Queries, labels: Array, relevance: Relevance) -> CudaRanker:
        return CudaRanker(self._device, queries, labels, relevance)
