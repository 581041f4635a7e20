"""Areas under ROC and precision curves. Twin: kernels/curves.cu."""

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.metrics import CurveSettings
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cpu.links import softmax
from gpuboost.backends.cpu.sums import Words, exact_sum
from gpuboost.numerics.elementary import Floats, narrowed_key
from gpuboost.numerics.threads import Threads


class CpuCurves:
    def __init__(self, threads: Threads, targets: Targets, settings: CurveSettings) -> None:
        self._threads = threads
        self._targets = targets
        self._settings = settings

    def sum_areas(self, margins: Array, sums: Array) -> None:
        outputs = self._settings.output_count
        for member in range(self._targets.member_count):
            own = margins[member * outputs : (member + 1) * outputs]
            sums[member] += self._member_areas(member, own)

    def _member_areas(self, member: int, margins: Floats) -> list[Words]:
        targets, settings = self._targets, self._settings
        counted = slice(None) if targets.membership is None else targets.membership[member] != 0
        margins, labels = margins[:, counted], targets.labels[:, counted]
        scores = softmax(margins) if settings.as_classes else margins
        weights = None if targets.weights is None else targets.weights[counted]

        def areas(output: int) -> Words:
            label = labels[output % len(labels)]
            label = (label == output).astype(np.float64) if settings.as_classes else label
            return self._areas(scores[output], label, weights, settings.scales[member])

        return self._threads.map(areas, range(len(scores)))

    def _areas(self, scores: Floats, labels: Floats, weights: Floats | None, scale: float) -> Words:
        keys = (~narrowed_key(scores)).astype(np.uint64)
        keys <<= 32
        keys |= np.arange(len(keys), dtype=np.uint64)
        keys.sort()
        rows = keys.view(np.intp) & 0xFFFFFFFF
        keys >>= 32
        ends = np.flatnonzero(np.append(keys[1:] != keys[:-1], True)[: len(keys)])
        fixed_weight = scale if weights is None else weights[rows] * scale
        positives = (fixed_weight * labels[rows]).astype(np.int64)
        negatives = np.asarray(fixed_weight).astype(np.int64) - positives
        positive = np.append(0, np.cumsum(positives)[ends])
        negative = np.append(0, np.cumsum(negatives)[ends])
        if self._settings.of_precision:
            precision = positive[1:] / np.maximum(positive + negative, 1)[1:]
            terms = np.diff(positive) * precision
        else:
            terms = np.diff(negative).astype(np.float64) * (positive[1:] + positive[:-1]) * 0.5
        return np.array([exact_sum(1.0 * part) for part in (terms, positive[-1:], negative[-1:])])
