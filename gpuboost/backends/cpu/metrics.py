"""The sums behind evaluation metrics. Twin: kernels/metrics.cu."""

from collections.abc import Iterator

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.metrics import CurveSettings, ErrorFormula, ErrorKind
from gpuboost.backends.contracts.objectives import Link
from gpuboost.backends.contracts.ranking import Queries, Relevance
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cpu.curves import CpuCurves
from gpuboost.backends.cpu.links import predict, softmax
from gpuboost.backends.cpu.losses import (
    Absolute,
    Expectile,
    Pinball,
    PseudoHuber,
    SquaredLog,
    Tweedie,
)
from gpuboost.backends.cpu.ranking import CpuRanker
from gpuboost.backends.cpu.sums import Words, map_chunks, member_sums
from gpuboost.numerics.elementary import Floats, log_gamma, portable_log
from gpuboost.numerics.threads import Threads

SMALLEST_PROBABILITY = 1e-16  # XGBoost's
SMALLEST_LABEL = 2.220446049250313e-16  # scikit-learn's


class CpuMetrics:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def sum_errors(
        self, formula: ErrorFormula, targets: Targets, margins: Array, sums: Array
    ) -> None:
        outputs = len(formula.parameters)

        def sum_chunk(rows: slice) -> Words:
            chunk_sums = np.zeros(sums.shape, np.int64)
            for member in range(targets.member_count):
                own = margins[member * outputs : (member + 1) * outputs, rows]
                for errors in output_errors(formula, own, targets.labels[:, rows]):
                    chunk_sums[member] += member_sums([errors], targets, member, rows)
            return chunk_sums

        sums += sum(map_chunks(self._threads, sum_chunk, targets.row_count, min(outputs, 4)))

    def curves(self, targets: Targets, settings: CurveSettings) -> CpuCurves:
        return CpuCurves(self._threads, targets, settings)

    def ranker(self, queries: Queries, labels: Array, relevance: Relevance) -> CpuRanker:
        return CpuRanker(queries, labels, relevance)


def output_errors(formula: ErrorFormula, margins: Floats, labels: Floats) -> Iterator[Floats]:
    if formula.kind == ErrorKind.CLASS_LOG_LOSS:
        yield surprise(np.take_along_axis(softmax(margins), labels.astype(np.intp), axis=0)[0])
    elif formula.kind == ErrorKind.WRONG_CLASS:
        yield (predict(Link.ARGMAX, margins) != labels)[0].astype(np.float64)
    else:
        for output, prediction in enumerate(predict(formula.link, margins)):
            label = labels[output % len(labels)]
            yield cell_error(formula.kind, prediction, label, formula.parameters[output])


def surprise(probability: Floats) -> Floats:
    return -portable_log(np.maximum(probability, SMALLEST_PROBABILITY))


def log_loss(probability: Floats, label: Floats) -> Floats:
    other = 1.0 - label
    if ((label == 0.0) | (other == 0.0)).all():
        return surprise(label * probability + other * (1.0 - probability))
    return label * surprise(probability) + other * surprise(1.0 - probability)


def cell_error(kind: ErrorKind, prediction: Floats, label: Floats, parameter: float) -> Floats:
    match kind:
        case ErrorKind.SQUARED_ERROR:
            return np.square(prediction - label)
        case ErrorKind.SQUARED_LOG_ERROR:
            return SquaredLog(parameter).loss(prediction, label) * 2.0
        case ErrorKind.ABSOLUTE_ERROR:
            return Absolute(parameter).loss(prediction, label)
        case ErrorKind.RELATIVE_ERROR:
            return np.abs(prediction - label) / np.maximum(np.abs(label), SMALLEST_LABEL)
        case ErrorKind.PSEUDO_HUBER_ERROR:
            return PseudoHuber(parameter).loss(prediction, label)
        case ErrorKind.PINBALL_ERROR:
            return Pinball(parameter).loss(prediction, label)
        case ErrorKind.EXPECTILE_ERROR:
            return Expectile(parameter).loss(prediction, label) * 2.0
        case ErrorKind.LOG_LOSS:
            return log_loss(prediction, label)
        case ErrorKind.WRONG_SIDE:
            return np.where(prediction > parameter, 1.0 - label, label)
        case ErrorKind.POISSON_LOG_LOSS:
            return log_gamma(label + 1.0) + prediction + label * surprise(prediction)
        case ErrorKind.GAMMA_LOG_LOSS:
            return label / prediction + portable_log(prediction)
        case ErrorKind.GAMMA_DEVIANCE:
            return (label / prediction - portable_log(label / prediction) - 1.0) * 2.0
        case _:
            return Tweedie(parameter).log_loss(portable_log(prediction), label)
