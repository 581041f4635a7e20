"""Launches kernels/metrics.cu."""

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.metrics import CLASS_ERRORS, CurveSettings, ErrorFormula
from gpuboost.backends.contracts.ranking import Queries, Relevance
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cuda.curves import CudaCurves
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.ranking import CudaRanker
from gpuboost.backends.cuda.rows import BLOCK, labelled_rows, sum_grid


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
                sum_grid(self._device, targets.row_count, 1, targets.fold_count),
                BLOCK,
                *(targets.labels, targets.weights, targets.membership, targets.row_count),
                *(int(formula.kind), outputs, margins, sums),
            )
        else:
            self._device.launch(
                Kernel("metrics", "sum_cell_errors"),
                sum_grid(self._device, targets.row_count, outputs, targets.fold_count),
                BLOCK,
                *labelled_rows(targets),
                *(int(formula.kind), int(formula.link), formula.parameters, margins, sums),
            )

    def curves(self, targets: Targets, settings: CurveSettings) -> CudaCurves:
        return CudaCurves(self._device, targets, settings)

    def ranker(self, queries: Queries, labels: Array, relevance: Relevance) -> CudaRanker:
        return CudaRanker(self._device, queries, labels, relevance)
