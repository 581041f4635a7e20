"""Which rows each fold of `cv` trains on and is scored on."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.boosting.row_sets import Folds
from gpuboost.data.input.fields import host_vector
from gpuboost.data.matrix import DMatrix
from gpuboost.params.values import read_seed, whole_between
from gpuboost.runtime.user_warnings import warn


def make_folds(
    matrix: DMatrix, count: int, groups: Any, stratified: bool, shuffle: bool, seed: int
) -> Folds:
    """Folds that keep each group, query or set of copies whole; else XGBoost's for the seed."""
    count = whole_between(2)("nfold", count)
    seed = read_seed("seed", seed) % 2**32
    codes = matrix.row_groups() if groups is None else _group_codes(matrix, groups)
    if codes is not None and groups is None and matrix.query_of_row is None:
        count = fillable_folds(count, _of_groups(_strata(matrix), codes), stratified)
    units, kind = (matrix.num_row(), "rows") if codes is None else (int(codes.max()) + 1, "groups")
    if count > units:
        raise ValueError(f"nfold={count} is more than the {units} {kind} there are to share out.")
    if stratified:
        from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

        options = {"shuffle": shuffle, "random_state": seed if shuffle else None}
        if groups is not None or matrix.query_of_row is not None:
            return given_folds(matrix, StratifiedGroupKFold(count, **options), codes)
        labels = _of_groups(_strata(matrix), codes)  # copies share their label
        parts = [rows for _, rows in StratifiedKFold(count, **options).split(labels, labels)]
    else:
        order = np.random.RandomState(seed).permutation(units) if shuffle else np.arange(units)
        parts = np.array_split(order, count)
    test = np.zeros((count, units), bool)
    for fold, members in enumerate(parts):
        test[fold, members] = True
    if codes is not None:
        test = test.take(codes, axis=1)
    return Folds(~test, test)


def fillable_folds(count: int, originals: NDArray[Any], stratified: bool) -> int:
    """Fewer folds, if there are too few rows besides copies. `originals` are those rows' labels."""
    most = len(originals)
    if stratified and originals.size == most:  # a fold's test rows should have two classes
        most = int(np.sort(np.unique(originals, return_counts=True)[1])[-2:][0])
    if (fewer := max(most, 2)) < count:
        warn(
            f"Copies of a row stay in one fold, and the different rows can fill only {fewer} "
            f"folds, not {count}. To choose the folds, pass a scikit-learn splitter."
        )
    return min(fewer, count)


def given_folds(matrix: DMatrix, folds: Any, groups: Any) -> Folds:
    """From a scikit-learn splitter, or from pairs of training rows and test rows."""
    row_count = matrix.num_row()
    if hasattr(folds, "get_n_splits"):
        folds = folds.split(np.empty((row_count, 0)), _strata(matrix), _group_codes(matrix, groups))
    pairs = list(folds) if isinstance(folds, Iterable) else []
    if not pairs or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        raise TypeError(
            "folds must be a scikit-learn splitter or a list of (training rows, test rows). "
            "A number of folds goes in nfold."
        )
    train, test = (np.stack([_mask(pair[side], row_count) for pair in pairs]) for side in (0, 1))
    return Folds(train, test)


def _strata(matrix: DMatrix) -> NDArray[Any]:
    """The labels or, with only bounds on times, whether each row's event has happened."""
    labels = matrix.get_label()
    return labels if labels.size else np.isfinite(matrix.get_float_info("label_upper_bound"))


def _mask(rows: Any, row_count: int) -> NDArray[np.bool_]:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (row_count,):
        rows = np.flatnonzero(rows)
    if rows.size == 0:
        raise ValueError("folds holds a fold with no training rows or no test rows.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= row_count:
        raise ValueError(f"folds must list rows by position, from 0 to {row_count - 1}.")
    mask = np.zeros(row_count, bool)
    mask[rows] = True
    if np.count_nonzero(mask) < len(rows):
        raise ValueError("folds lists a row twice in one fold; use weights to repeat rows.")
    return mask


def _group_codes(matrix: DMatrix, groups: Any) -> NDArray[Any] | None:
    """A ranking matrix's queries are its groups unless others are given."""
    if groups is None:
        return matrix.query_of_row
    groups = host_vector(groups)
    if groups.shape != (matrix.num_row(),):
        raise ValueError(f"groups has shape {groups.shape} for {matrix.num_row()} rows.")
    try:
        return np.asarray(np.unique(groups, return_inverse=True)[1])
    except TypeError:
        raise ValueError("groups must be all texts or all numbers, with none missing.") from None


def _of_groups(values: NDArray[Any], groups: NDArray[Any] | None) -> NDArray[Any]:
    """The value of each group's first row."""
    return values if groups is None else values[np.unique(groups, return_index=True)[1]]


def held_out_rows(
    row_count: int,
    fraction: float,
    seed: int,
    strata: NDArray[Any] | None = None,
    groups: NDArray[Any] | None = None,
) -> NDArray[np.bool_]:
    """A random `fraction` of each stratum's rows, or of its groups; both are dense codes.

    No stratum is held out whole, so training sees every class.
    """
    units = row_count if groups is None else int(groups.max(initial=-1)) + 1
    order = np.random.default_rng(seed).permutation(units)
    sizes = np.array([units])
    if strata is not None:
        strata = _of_groups(strata, groups)
        order = order[np.argsort(strata[order].astype(np.uint16), kind="stable")]
        sizes = np.bincount(strata)
    held = np.zeros(units, bool)
    for start, size in zip((np.cumsum(sizes) - sizes).tolist(), sizes.tolist(), strict=True):
        held[order[start : start + min(max(round(fraction * size), 1), max(size - 1, 0))]] = True
    if not held.any():
        raise ValueError(f"There are too few rows ({row_count}) to hold out a validation set.")
    return held if groups is None else held[groups]
