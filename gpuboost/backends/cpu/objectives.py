"""Gradients, the sums behind intercepts, and predictions. Twin: kernels/objectives.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Derivative, Domain, Formula, Link
from gpuboost.backends.contracts.quantiles import QuantileSettings
from gpuboost.backends.contracts.ranking import Pairing, Queries, Relevance
from gpuboost.backends.contracts.survival import AftFormula, EventSteps
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cpu.aft import CpuAft
from gpuboost.backends.cpu.cox import CpuRiskSets
from gpuboost.backends.cpu.links import predict, softmax
from gpuboost.backends.cpu.losses import LOSSES, PROBABILITY_HESSIAN_FLOOR
from gpuboost.backends.cpu.pairs import CpuPairs
from gpuboost.backends.cpu.quantiles import CpuQuantiles
from gpuboost.backends.cpu.sums import Words, map_chunks, member_sums
from gpuboost.numerics.elementary import Floats, flushed, sigmoid
from gpuboost.numerics.threads import Threads


class CpuObjectives:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def count_outside(self, labels: Array, domain: Domain, count: Array) -> None:
        count += np.count_nonzero(domain.excludes(labels))

    def sum_labels(self, targets: Targets, as_classes: bool, sums: Array) -> None:
        def sum_chunk(rows: slice) -> Words:
            chunk_sums = np.empty(sums.shape, np.int64)
            for member, output in np.ndindex(sums.shape[:2]):
                labels = targets.labels[output % len(targets.labels), rows]
                values = (labels == output).astype(np.float64) if as_classes else labels
                chunk_sums[member, output] = member_sums([values], targets, member, rows)
            return chunk_sums

        sums += sum(map_chunks(self._threads, sum_chunk, targets.row_count))

    def sum_losses(self, formula: Formula, targets: Targets, shifts: Array, sums: Array) -> None:
        def sum_chunk(rows: slice) -> Words:
            chunk_sums = np.empty(sums.shape, np.int64)
            for tree, shift in enumerate(shifts):
                member, output = divmod(tree, len(formula.parameters))
                labels = targets.labels[output % len(targets.labels), rows]
                base = targets.base_margin
                margins = (np.zeros_like(labels) if base is None else base[output, rows]) + shift
                loss = LOSSES[formula.kind](formula.parameters[output])
                values = loss.loss(margins, labels), *loss.derivatives(margins, labels)
                weighed = weigh_positives(values, labels, formula.positive_weight)
                chunk_sums[tree] = member_sums(np.broadcast_arrays(*weighed), targets, member, rows)
            return chunk_sums

        sums += sum(map_chunks(self._threads, sum_chunk, targets.row_count))

    def sum_probabilities(self, targets: Targets, shifts: Array, sums: Array) -> None:
        def sum_chunk(rows: slice) -> Words:
            assert targets.base_margin is not None
            chunk_sums = np.empty(sums.shape, np.int64)
            for member, own_shifts in enumerate(shifts):
                probabilities = softmax(targets.base_margin[:, rows] + own_shifts[:, None])
                words = member_sums(probabilities, targets, member, rows)
                chunk_sums[member, :, 0], chunk_sums[member, :, 1] = words[:-1], words[-1]
            return chunk_sums

        sums += sum(map_chunks(self._threads, sum_chunk, targets.row_count))

    def write_gradients(
        self, formula: Formula, labels: Array, margins: Array, gradients: Array
    ) -> None:
        losses = [LOSSES[formula.kind](parameter) for parameter in formula.parameters.tolist()]

        def write_chunk(rows: slice) -> None:
            for tree in range(len(margins)):
                output = tree % len(losses)
                own_labels = labels[output % len(labels), rows]
                scale = 1.0 if formula.scales is None else float(formula.scales[tree])
                caution = 0.0 if formula.cautions is None else float(formula.cautions[tree])
                derivatives = losses[output].for_training(margins[tree, rows], own_labels, caution)
                gradient, hessian = weigh_positives(
                    derivatives, own_labels, formula.positive_weight
                )
                if formula.bands is not None and (band := formula.bands[tree]) > 0:
                    distance = np.abs(margins[tree, rows] - own_labels)
                    gradient = gradient * (np.fmin(distance, band) / band)
                if formula.reaches is not None:
                    is_far = np.abs(margins[tree, rows] - own_labels) > formula.reaches[tree]
                    hessian = np.where(is_far, np.abs(gradient) / formula.reaches[tree], hessian)
                if scale != 1.0:
                    gradient, hessian = gradient * scale, hessian * scale
                if formula.weight_caps is not None and formula.weights is not None:
                    (far, cap), weights = formula.weight_caps[tree], formula.weights[rows]
                    is_capped = (np.abs(margins[tree, rows] - own_labels) > far) & (weights > cap)
                    share = np.where(is_capped, cap / weights, 1.0)
                    gradient, hessian = gradient * share, hessian * share
                write_pairs((gradient, hessian), gradients[tree, rows])

        map_chunks(self._threads, write_chunk, margins.shape[1])

    def write_softmax_gradients(
        self, class_count: int, labels: Array, margins: Array, gradients: Array
    ) -> None:
        classes = np.arange(class_count, dtype=np.float64)[:, None]

        def write_chunk(rows: slice) -> None:
            is_label = labels[:, rows] == classes
            for first in range(0, len(margins), class_count):
                trees = slice(first, first + class_count)
                probabilities = softmax(margins[trees, rows])
                hessians = 1.0 - probabilities
                hessians *= probabilities
                hessians *= 2.0
                gradients[trees, rows, 1] = np.maximum(hessians, PROBABILITY_HESSIAN_FLOOR)
                probabilities -= is_label
                gradients[trees, rows, 0] = flushed(probabilities)

        map_chunks(self._threads, write_chunk, margins.shape[1], class_count)

    def write_stacked_gradients(
        self, formula: Formula, labels: Array, margins: Array, gradients: Array
    ) -> None:
        losses = [LOSSES[formula.kind](parameter) for parameter in formula.parameters.tolist()]

        def write_chunk(rows: slice) -> None:
            for first in range(0, len(margins), len(losses)):
                own = margins[first : first + len(losses), rows]
                found = [
                    loss.derivatives(prediction, labels[0, rows])
                    for loss, prediction in zip(losses, predict(Link.STACKED, own), strict=True)
                ]
                for moved in range(len(losses)):
                    gradient: Any = sum(each[0] for each in found[moved:])
                    hessian: Any = sum(each[1] for each in found[moved:])
                    slope = sigmoid(own[moved]) if moved else 1.0
                    scale = 1.0 if formula.scales is None else formula.scales[first + moved]
                    gradient, hessian = gradient * slope * scale, hessian * slope * slope * scale
                    if scale != 1.0:
                        hessian = np.maximum(hessian, np.abs(gradient))
                    write_pairs((gradient, hessian), gradients[first + moved, rows])

        map_chunks(self._threads, write_chunk, margins.shape[1], len(losses))

    def upload_derivative(self, host: NDArray[np.floating[Any]]) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            return host.astype(np.float32, copy=False)

    def write_derivative(self, derivative: Derivative, side: int, gradients: Array) -> None:
        cells = derivative.cells
        strides = derivative.output_stride * cells.itemsize, derivative.row_stride * cells.itemsize
        values = as_strided(cells[derivative.offset :], gradients.shape[:2], strides)
        with np.errstate(over="ignore"):
            gradients[..., side] = flushed(values)

    def transform(self, link: Link, margins: Array, predictions: Array) -> None:
        def write_chunk(rows: slice) -> None:
            predictions[rows] = predict(link, margins[:, rows]).T

        map_chunks(self._threads, write_chunk, margins.shape[1], len(margins))

    def pairs(
        self, queries: Queries, labels: Array, relevance: Relevance, pairing: Pairing
    ) -> CpuPairs:
        return CpuPairs(queries, labels, relevance, pairing)

    def aft(self, formula: AftFormula, targets: Targets) -> CpuAft:
        return CpuAft(self._threads, formula, targets)

    def risk_sets(self, steps: EventSteps, targets: Targets) -> CpuRiskSets:
        return CpuRiskSets(steps, targets)

    def quantiles(self, targets: Targets, settings: QuantileSettings) -> CpuQuantiles:
        return CpuQuantiles(self._threads, targets, settings)


def weigh_positives(values: Sequence[Any], labels: Floats, factor: float) -> Sequence[Any]:
    if factor == 1.0:
        return values
    factors = np.array([1.0, factor]).take((labels == 1.0).view(np.uint8))
    return [value * factors for value in values]


def write_pairs(derivatives: Sequence[Any], gradients: Array) -> None:
    gradient, hessian = derivatives
    gradients[..., 0] = flushed(gradient)
    gradients[..., 1] = hessian if isinstance(hessian, float) else flushed(hessian)
