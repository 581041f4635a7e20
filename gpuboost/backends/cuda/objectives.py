"""Launches kernels/objectives.cu."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Derivative, Domain, Formula, Link
from gpuboost.backends.contracts.quantiles import QuantileSettings
from gpuboost.backends.contracts.ranking import Pairing, Queries, Relevance
from gpuboost.backends.contracts.survival import AftFormula, EventSteps
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.quantiles import CudaQuantiles
from gpuboost.backends.cuda.ranking import CudaPairs
from gpuboost.backends.cuda.rows import BLOCK, labelled_rows, row_blocks, sum_grid
from gpuboost.backends.cuda.survival import CudaAft, CudaRiskSets


class CudaObjectives:
    def __init__(self, device: Device) -> None:
        self._device = device

    def count_outside(self, labels: Array, domain: Domain, count: Array) -> None:
        size = math.prod(labels.shape)
        bounds = domain.low, domain.high, int(domain.whole)
        self._launch("count_outside", row_blocks(self._device, size), labels, size, *bounds, count)

    def sum_labels(self, targets: Targets, as_classes: bool, sums: Array) -> None:
        grid = sum_grid(self._device, targets.row_count, sums.shape[1], targets.member_count)
        self._launch("sum_labels", grid, *labelled_rows(targets), int(as_classes), sums)

    def sum_losses(self, formula: Formula, targets: Targets, shifts: Array, sums: Array) -> None:
        outputs = formula.parameters.shape[0]
        grid = sum_grid(self._device, targets.row_count, outputs, targets.member_count)
        loss = int(formula.kind), formula.parameters, formula.positive_weight
        margins = targets.base_margin, shifts
        self._launch("sum_losses", grid, *labelled_rows(targets), *loss, *margins, sums)

    def sum_probabilities(self, targets: Targets, shifts: Array, sums: Array) -> None:
        grid = sum_grid(self._device, targets.row_count, sums.shape[1], targets.member_count)
        rows = targets.weights, targets.membership, targets.row_count
        self._launch("sum_probabilities", grid, *rows, targets.base_margin, shifts, sums)

    def write_gradients(
        self, formula: Formula, labels: Array, margins: Array, gradients: Array
    ) -> None:
        trees, row_count = margins.shape
        outputs = formula.parameters.shape[0]
        grid = -(-row_count // (2 * BLOCK)), outputs, trees // outputs
        loss = int(formula.kind), formula.parameters, formula.positive_weight
        rows = labels, labels.shape[0], margins, row_count
        by_model = formula.bands, formula.scales, formula.cautions, formula.reaches
        capped = formula.weight_caps, formula.weights
        self._launch("write_gradients", grid, *loss, *by_model, *capped, *rows, gradients)

    def write_softmax_gradients(
        self, class_count: int, labels: Array, margins: Array, gradients: Array
    ) -> None:
        trees, row_count = margins.shape
        grid = -(-row_count // BLOCK), trees // class_count
        rows = labels, margins, row_count
        self._launch("write_softmax_gradients", grid, class_count, *rows, gradients.view(np.uint64))

    def write_stacked_gradients(
        self, formula: Formula, labels: Array, margins: Array, gradients: Array
    ) -> None:
        trees, row_count = margins.shape
        outputs = formula.parameters.shape[0]
        grid = -(-row_count // BLOCK), outputs, trees // outputs
        loss = int(formula.kind), formula.parameters, formula.scales
        self._launch("write_stacked_gradients", grid, *loss, labels, margins, row_count, gradients)

    def upload_derivative(self, host: NDArray[np.floating[Any]]) -> Array:
        return self._device.upload_as(host, np.dtype(np.float32))

    def write_derivative(self, derivative: Derivative, side: int, gradients: Array) -> None:
        outputs, row_count, _ = gradients.shape
        cells = derivative.cells
        self._launch(
            *("write_derivative", (-(-row_count // BLOCK), outputs)),
            *((cells, None) if cells.dtype == np.float32 else (None, cells)),
            *(derivative.offset, derivative.row_stride, derivative.output_stride),
            *(row_count, side, gradients),
        )

    def transform(self, link: Link, margins: Array, predictions: Array) -> None:
        outputs, row_count = margins.shape
        grid = -(-row_count // BLOCK)
        self._launch("transform", grid, int(link), margins, outputs, row_count, predictions)

    def pairs(
        self, queries: Queries, labels: Array, relevance: Relevance, pairing: Pairing
    ) -> CudaPairs:
        return CudaPairs(self._device, queries, labels, relevance, pairing)

    def aft(self, formula: AftFormula, targets: Targets) -> CudaAft:
        return CudaAft(self._device, formula, targets)

    def risk_sets(self, steps: EventSteps, targets: Targets) -> CudaRiskSets:
        return CudaRiskSets(self._device, steps, targets)

    def quantiles(self, targets: Targets, settings: QuantileSettings) -> CudaQuantiles:
        return CudaQuantiles(self._device, targets, settings)

    def _launch(self, name: str, grid: int | tuple[int, ...], *arguments: Array) -> None:
        self._device.launch(Kernel("objectives", name), grid, BLOCK, *arguments)
