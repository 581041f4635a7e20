"""Gradients, the sums behind intercepts, and predictions. Twin: kernels/objectives.cu."""

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Domain, Formula, Link
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cpu.elementary import flushed
from gpuboost.backends.cpu.links import predict, softmax
from gpuboost.backends.cpu.losses import LOSSES, PROBABILITY_HESSIAN_FLOOR, Derivatives
from gpuboost.backends.cpu.sums import Words, fold_sums, map_chunks
from gpuboost.backends.cpu.threads import Threads


class CpuObjectives:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def count_outside(self, labels: Array, domain: Domain, count: Array) -> None:
        count += np.count_nonzero(domain.excludes(labels))

    def scale_positives(self, targets: Targets, factor: float, weights: Array) -> None:
        weights[:] = np.where(targets.labels[0] == 1.0, factor, 1.0)
        if targets.weights is not None:
            weights *= targets.weights

    def sum_labels(self, targets: Targets, as_classes: bool, sums: Array) -> None:
        def sum_chunk(rows: slice) -> Words:
            chunk_sums = np.empty_like(sums)
            for fold, output in np.ndindex(sums.shape[:2]):
                labels = targets.labels[output % len(targets.labels), rows]
                values = (labels == output).astype(np.float64) if as_classes else labels
                chunk_sums[fold, output] = fold_sums([values], targets, fold, rows)
            return chunk_sums

        sums += sum(map_chunks(self._threads, sum_chunk, targets.row_count))

    def sum_losses(self, formula: Formula, targets: Targets, shifts: Array, sums: Array) -> None:
        def sum_chunk(rows: slice) -> Words:
            chunk_sums = np.empty_like(sums)
            for model, shift in enumerate(shifts):
                fold, output = divmod(model, len(formula.parameters))
                labels = targets.labels[output % len(targets.labels), rows]
                base = targets.base_margin
                margins = (np.zeros_like(labels) if base is None else base[output, rows]) + shift
                loss = LOSSES[formula.kind](formula.parameters[output])
                values = loss.loss(margins, labels), *loss.derivatives(margins, labels)
                chunk_sums[model] = fold_sums(np.broadcast_arrays(*values), targets, fold, rows)
            return chunk_sums

        sums += sum(map_chunks(self._threads, sum_chunk, targets.row_count))

    def sum_chances(self, targets: Targets, shifts: Array, sums: Array) -> None:
        def sum_chunk(rows: slice) -> Words:
            assert targets.base_margin is not None
            chunk_sums = np.empty_like(sums)
            for fold, fold_shifts in enumerate(shifts):
                chances = softmax(targets.base_margin[:, rows] + fold_shifts[:, None])
                words = fold_sums(chances, targets, fold, rows)
                chunk_sums[fold, :, 0], chunk_sums[fold, :, 1] = words[:-1], words[-1]
            return chunk_sums

        sums += sum(map_chunks(self._threads, sum_chunk, targets.row_count))

    def write_gradients(
        self, formula: Formula, labels: Array, margins: Array, gradients: Array
    ) -> None:
        losses = [LOSSES[formula.kind](parameter) for parameter in formula.parameters.tolist()]

        def write_chunk(rows: slice) -> None:
            for model in range(len(margins)):
                output = model % len(losses)
                own_labels = labels[output % len(labels), rows]
                derivatives = losses[output].derivatives(margins[model, rows], own_labels)
                write_pairs(derivatives, gradients[model, rows])

        map_chunks(self._threads, write_chunk, margins.shape[1])

    def write_softmax_gradients(
        self, class_count: int, labels: Array, margins: Array, gradients: Array
    ) -> None:
        classes = np.arange(class_count, dtype=np.float64)[:, None]

        def write_chunk(rows: slice) -> None:
            is_label = labels[:, rows] == classes
            for first in range(0, len(margins), class_count):
                models = slice(first, first + class_count)
                chances = softmax(margins[models, rows])
                hessians = 1.0 - chances
                hessians *= chances
                hessians *= 2.0
                gradients[models, rows, 1] = np.maximum(hessians, PROBABILITY_HESSIAN_FLOOR)
                chances -= is_label
                gradients[models, rows, 0] = flushed(chances)

        map_chunks(self._threads, write_chunk, margins.shape[1], class_count)

    def transform(self, link: Link, margins: Array, predictions: Array) -> None:
        def write_chunk(rows: slice) -> None:
            predictions[rows] = predict(link, margins[:, rows]).T

        map_chunks(self._threads, write_chunk, margins.shape[1], len(margins))


def write_pairs(derivatives: Derivatives, gradients: Array) -> None:
    gradient, hessian = derivatives
    gradients[..., 0] = flushed(gradient)
    gradients[..., 1] = hessian if isinstance(hessian, float) else flushed(hessian)
