"""The rows of an automatic fit, and the folds that they are dealt into."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.few_rows import merged_copies
from gpuboost.data.copies import MIN_DISTINCT_ROWS, few_copies
from gpuboost.data.input.columns import CodedColumn, Column, array_column
from gpuboost.data.input.fields import host_vector
from gpuboost.data.input.source import Source
from gpuboost.data.matrix import DMatrix
from gpuboost.model.schema import CATEGORY, Schema
from gpuboost.numerics.random import random_bits
from gpuboost.params import suggestion

Positions = NDArray[np.intp]

FIRST_TESTED_SHARE = 0.5  # forward folds test the later half, so that each has enough to learn from


@dataclass(frozen=True, eq=False)
class Fold:
    train: Positions
    test: Positions


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that count, with weights that average 1, and what ties them together."""

    matrix: DMatrix
    positions: Positions  # of its rows in the user's table
    classes: NDArray[Any] | None = None
    groups: Positions | None = None
    times: NDArray[Any] | None = None
    time_feature: int | None = None

    @cached_property
    def schema(self) -> Schema:
        return self.matrix.training_schema()

    @cached_property
    def source(self) -> Source:
        return self.matrix.source.conform(self.schema)


def read_sample(matrix: DMatrix, classes: NDArray[Any] | None, groups: Any, time: Any) -> Sample:
    """`time` is a column's name or position, or a value for each row."""
    row_count, weights = matrix.num_row(), matrix.get_weight()
    kept = np.flatnonzero(weights) if len(weights) else np.arange(row_count)
    if classes is not None and len(np.unique(matrix.get_label())) == 1:
        raise ValueError(
            "The labels hold only one class, so there is nothing to tune. "
            "GPUBoostClassifier trains on such labels."
        )
    sample = Sample(matrix, kept, classes)
    if groups is not None:
        sample = replace(sample, groups=_group_codes(groups, row_count)[kept])
    if isinstance(time, str | int | np.integer):
        feature = _feature(time, sample.schema)
        times = _times(matrix.source, feature, sample.schema)
        sample = replace(sample, times=times[kept], time_feature=feature)
    elif time is not None:
        column = _column("time", time, row_count)
        given = DMatrix.__new__(DMatrix)
        given.source = Source.of_columns(row_count, [column], math.nan).renamed(["time"])
        sample = replace(sample, times=_times(given.source, 0, given.training_schema())[kept])
    weights = weights[kept] if len(weights) else weights
    if len(kept) < MIN_DISTINCT_ROWS and groups is None and time is None:
        weights = weights if len(weights) else np.ones(len(kept))
        table, labels = sample.source.table().take(kept), matrix.get_label()[kept]
        originals, weights = merged_copies(table, labels, weights)
        kept = kept[originals]
    if len(weights):
        matrix = matrix.slice(kept)
        weights = weights / weights.max()  # so that their sum cannot overflow
        matrix.set_weight(weights * (len(kept) / math.fsum(weights)))
    return replace(sample, matrix=matrix, positions=kept)


def _column(name: str, given: Any, row_count: int) -> Column:
    """A series is read as a column of X is, so it keeps its categories' order, or its periods."""
    if isinstance(given, str):
        raise ValueError(f"{name} takes a value for each row, such as X[{given!r}], not a name.")
    values = host_vector(given)
    if values.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(f"{name} has shape {values.shape}, but X has {row_count:,} rows.")
    if not isinstance(given, np.ndarray | list | tuple | range):
        from gpuboost.data.input.frames import read_frame  # narwhals is slow to import

        if (frame := read_frame(given)) and isinstance(columns := frame[2], list):
            return columns[0]
    return array_column(name, values.ravel())


def _group_codes(groups: Any, row_count: int) -> Positions:
    column = _column("groups", groups, row_count)
    coded = column if isinstance(column, CodedColumn) else CodedColumn.of_numbers(column.values)
    if len(absent := np.flatnonzero(~np.isin(coded.codes, list(coded.used_categories())))):
        raise ValueError(f"groups is missing in row {absent[0]}; every row needs a group.")
    return coded.codes.astype(np.intp)


def _feature(column: Any, schema: Schema) -> int:
    names = schema.feature_names or ()
    if not isinstance(column, str) and not isinstance(column, bool):
        if 0 <= column < schema.feature_count:
            return int(column)
    elif column in names:
        return names.index(column)
    raise ValueError(
        f"time={column!r} is not a column of X.{suggestion(str(column), names)} "
        "Give a column's name or position, or a value for each row."
    )


def _times(source: Source, feature: int, schema: Schema) -> NDArray[np.float64]:
    name = schema.display_names[feature]
    if schema.feature_types[feature] == CATEGORY and feature not in schema.ranks:
        raise ValueError(
            f"The times in {name!r} are categories, which have no order. Convert them to dates or "
            "numbers, or to text such as 2026-03-31."
        )
    times = feature_values(source.conform(schema), feature)
    if len(absent := np.flatnonzero(np.isnan(times))):
        raise ValueError(f"{name!r} is missing in row {absent[0]}; every row needs a time.")
    if feature in schema.ranks:
        return np.array(schema.ranks[feature], np.float64)[times.astype(np.intp)]
    return times


def feature_values(source: Source, feature: int) -> NDArray[np.float64]:
    column = source.table().select(range(feature, feature + 1))
    return column.to_numpy()[:, 0].astype(np.float64)


def make_folds(sample: Sample, count: int, seed: int) -> list[Fold]:
    """From 2 to `count` folds, each of which trains on every class that it can."""
    units = _units(sample)
    labels = sample.matrix.get_label()
    classes = None if sample.classes is None else labels.astype(np.intp)
    if sample.times is None:
        folds = _shuffled_folds(units, classes, count, seed)
    else:
        folds = _forward_folds(units, sample.times, count)
    if classes is not None:
        folds = [fold for fold in folds if np.ptp(classes[fold.train]) > 0]
        if len(np.unique([c for fold in folds for c in np.unique(classes[fold.test])])) < 2:
            folds = []
    if len(folds) < 2:
        raise ValueError(f"{_shortage(sample, units, classes)}, so no model can be validated.")
    return folds


def _units(sample: Sample) -> Positions:
    """A dense code, in order of appearance, shared by the rows of a group and by copies."""
    copies = sample.matrix.row_groups()
    if copies is None and sample.times is None:  # a time already keeps true copies together
        copies = few_copies(sample.source.table(), sample.matrix.get_label())
    ties = [codes for codes in (sample.groups, copies) if codes is not None]
    firsts = np.arange(sample.matrix.num_row())
    is_settled = not ties
    while not is_settled:  # a copy may lie in another group, which joins the two
        before = firsts
        for codes in ties:
            least = np.full(codes.max() + 1, len(firsts))
            np.minimum.at(least, codes, firsts)
            firsts = firsts[least[codes]]
        is_settled = np.array_equal(firsts, before)
    return np.asarray(np.unique(firsts, return_inverse=True)[1]) if ties else firsts


def _shuffled_folds(
    units: Positions, classes: Positions | None, count: int, seed: int
) -> list[Fold]:
    """Units are dealt out class by class; a unit belongs to the rarest class that it holds."""
    unit_count = int(units.max()) + 1
    order = np.argsort(random_bits(seed, np.arange(unit_count)), kind="stable")
    if classes is not None:
        sizes = np.bincount(classes)
        count = min(count, int(np.sort(np.append(sizes, 0))[-2]))  # a fold should test two classes
        rarity = np.argsort(np.argsort(sizes, kind="stable"))
        strata = np.full(unit_count, len(sizes))
        np.minimum.at(strata, units, rarity[classes])
        order = order[np.argsort(strata[order], kind="stable")]
    fold_of_unit = np.empty(unit_count, np.intp)
    fold_of_unit[order] = np.arange(unit_count) % max(count, 1)
    if classes is not None:
        has_class = np.zeros((len(sizes), max(count, 1)), np.bool_)
        has_class[classes, fold_of_unit[units]] = True
        fold_of_unit[units[has_class.sum(axis=1)[classes] == 1]] = -1  # these always train
    fold_of_row = fold_of_unit[units]
    return _usable([(fold_of_row != fold, fold_of_row == fold) for fold in range(count)])


def _forward_folds(units: Positions, times: NDArray[Any], count: int) -> list[Fold]:
    """Each fold trains on all that is earlier than it tests, and tests no group that it knows."""
    distinct, step = np.unique(times, return_inverse=True)
    shares = FIRST_TESTED_SHARE + (1 - FIRST_TESTED_SHARE) * np.arange(count) / count
    starts = np.sort(step)[(shares * len(step)).astype(np.intp)]
    # Where a few times hold most rows, earlier ones are tested too.
    starts = np.unique(np.append(starts, min(starts[0], len(distinct) - 2)).clip(1))
    masks = []
    for start, end in zip(starts, [*starts[1:], len(distinct)], strict=True):
        is_known = np.zeros(units.max() + 1, np.bool_)
        is_known[units[step < start]] = True
        masks.append((step < start, (step >= start) & (step < end) & ~is_known[units]))
    return _usable(masks)


def _usable(masks: list[tuple[NDArray[np.bool_], NDArray[np.bool_]]]) -> list[Fold]:
    folds = [Fold(np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks]
    return [fold for fold in folds if len(fold.train) and len(fold.test)]


def _shortage(sample: Sample, units: Positions, classes: Positions | None) -> str:
    kind = "row" if sample.groups is None else "group"
    if len(units) == 1:
        return "X has only 1 sample"
    if sample.times is not None and len(np.unique(sample.times)) < 3:
        return "time has fewer than three different values"
    if units.max() == 0:
        return "All rows are in one group"
    if sample.times is not None and sample.groups is None and 2 * units.max() < len(units):
        return "Most rows are copies of earlier rows (put the time in X if they are new cases)"
    if sample.classes is not None and classes is not None:
        pairs = np.unique(np.stack([classes, units]), axis=1)
        sizes = np.bincount(pairs[0], minlength=len(sample.classes))
        second = int(np.argsort(-sizes, kind="stable")[1])
        label = sample.classes.tolist()[second]
        if sizes[second] < 2:
            return f"The class {label!r} is in {'only one' if sizes[second] else 'no'} {kind}"
        if sample.groups is None or sample.times is None:
            return f"The class {label!r} is not on both sides of two splits of the {kind}s"
    return f"Too few {kind}s begin in the later half of the time, unseen by the earlier rows"
