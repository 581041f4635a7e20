"""Columns that may flatter a score: those that give the target away, and row numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.rows import Fold, Positions, Sample, feature_values
from gpuboost.model.schema import CATEGORY, NUMBER

LEAK_STRENGTH = 0.9  # which a normal target reaches when the column explains 99% of its variance
MIN_DIFFERING_PAIRS = 20  # expected by chance; fewer could all agree by luck
MIN_NUMBERED_ROWS = 20
MIN_EXPECTED_REPEATS = 7  # a measurement would then lack any repeat once in a thousand tables


def suspects(
    sample: Sample, folds: Sequence[Fold], rows: Positions, features: Positions
) -> dict[str, Any]:
    """Among `features`, judged on `rows`, which are in random order."""
    fold_of_row = np.full(sample.matrix.num_row(), -1)
    for index, fold in enumerate(folds):
        fold_of_row[fold.test] = index
    labels = _Labels(sample.matrix.get_label()[rows], sample.classes is not None, fold_of_row[rows])
    columns = sample.source.take(rows).table().select(features).to_numpy().T
    leaks, numbered = [], []
    for feature, values in zip(features.tolist(), columns, strict=True):
        name = sample.schema.display_names[feature]
        if (strength := labels.dependence_on(values)) >= LEAK_STRENGTH:
            leaks.append({"feature": name, "strength": strength})
        if _are_distinct_wholes(values) and _numbers_the_rows(sample, feature):
            numbered.append(name)
    return {"leaks": leaks, "row_numbers": numbered}


class _Labels:
    """Two classes are 1 apart, and two numbers as far as their ranks. All sums are of integers."""

    def __init__(self, labels: NDArray[Any], are_classes: bool, folds: NDArray[Any]) -> None:
        _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self._are_classes, self._folds, count = are_classes, folds, len(labels)
        self._ranks = np.cumsum(counts)[codes]
        self._differing = 1 - int((counts * counts).sum()) / count**2
        total = 2 * int((np.sort(self._ranks) * np.arange(1 - count, count, 2)).sum())
        self._chance_distance = self._differing if are_classes else total / count**2

    def dependence_on(self, values: NDArray[Any]) -> float:
        """Chatterjee's coefficient: 1 if the labels are a function of `values`, 0 if unrelated.

        It compares the labels of rows that are neighbours by value. Only neighbours in different
        folds count, since a row's copies and its group would agree with it anyway.
        """
        order = np.argsort(values, kind="stable")
        distances = np.abs(np.diff(self._ranks[order]))[np.diff(self._folds[order]) != 0]
        if len(distances) * self._differing < MIN_DIFFERING_PAIRS:
            return 0.0
        total = int(np.count_nonzero(distances) if self._are_classes else distances.sum())
        return 1 - total / (len(distances) * self._chance_distance)


def _numbers_the_rows(sample: Sample, feature: int) -> bool:
    """Whole numbers or texts that never repeat, and are in order or improbably close."""
    kind = sample.schema.feature_types[feature]
    if kind not in (NUMBER, CATEGORY) or feature == sample.time_feature:
        return False
    values = feature_values(sample.source, feature)[np.argsort(sample.positions)]
    if not _are_distinct_wholes(values):
        return False
    rises = values[1:] > values[:-1]
    repeats = math.comb(len(values), 2) / float(np.ptp(values))
    return bool(rises.all() or not rises.any() or repeats >= MIN_EXPECTED_REPEATS)


def _are_distinct_wholes(values: NDArray[Any]) -> bool:
    are_whole = (np.isfinite(values) & (values == np.floor(values))).all()
    return bool(are_whole and MIN_NUMBERED_ROWS <= len(values) == len(np.unique(values)))
