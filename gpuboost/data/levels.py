"""How each category becomes columns of bins.

Where its levels have enough rows, each has a bin, and trees part them into any two sets. Where
they are many, they are also ordered by their mean labels and, if rare, by their sizes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import ANY_FOLD, COLUMN_BINS, MISSING_BIN
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.cpu.cuts import bin_starts
from gpuboost.backends.protocol import Backend
from gpuboost.data.columns import NO_LEVEL, Category
from gpuboost.data.evidence import PARTS, ROW_MASS, Evidence, gather_evidence
from gpuboost.model.schema import Schema
from gpuboost.params import Params

FEW_LEVELS = 32  # these need no statistics, and have bins however few their rows
SET_LEVEL_ROWS = 3  # with fewer, a level's bin could only learn its rows by heart
COMMON_LEVEL_ROWS = 50  # with fewer, how far to trust a level's mean depends on its size
SET_COLUMN_LEVELS = COLUMN_BINS - 2  # besides the missing bin, and one for all other levels
MAX_SET_COLUMNS = 2
FREE_LEVELS = 8  # their sets are about as few as a number's thresholds, so they have no price
MEAN_BINS = 64  # finer ones would mostly tell the parts of the rows apart
PRIOR_ROWS = (0.1, 1000.0)


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Tables for the training rows, none of which has seen the labels of the rows that use it."""

    tables: NDArray[np.uint8]  # [parts, levels]
    part_of_row: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class LevelColumn:
    feature: int
    table: NDArray[np.uint8]  # [levels]: the bin of each level
    bin_count: int
    unordered: bool = False
    cross_fit: CrossFit | None = None
    fold: int = ANY_FOLD
    free_levels: int = FREE_LEVELS

    def training_tables(self) -> NDArray[np.uint8]:
        """The bin of each of `training_codes`."""
        return self.table if self.cross_fit is None else self.cross_fit.tables.ravel()

    def training_codes(self, codes: NDArray[np.integer]) -> NDArray[np.integer]:
        if self.cross_fit is None:
            return codes
        crossed: NDArray[np.int32] = self.cross_fit.part_of_row * np.int32(len(self.table))
        crossed += codes
        crossed[codes == NO_LEVEL] = NO_LEVEL
        return crossed

    def repeated(self, table: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Another table of this feature, as it is, for each of `training_codes`."""
        assert self.cross_fit is not None
        tables = np.zeros_like(self.cross_fit.tables)
        tables[:, : len(table)] = table[: len(self.table)]
        return tables.ravel()


def level_columns(
    backend: Backend,
    categories: dict[int, Category],
    schema: Schema,
    params: Params,
    targets: Targets,
    workers: Workers,
) -> list[LevelColumn]:
    if not categories:
        return []
    counted = slice(None) if targets.weights is None else backend.download(targets.weights) > 0
    columns: list[LevelColumn] = []
    many_levels: dict[int, tuple[int, list[LevelColumn]]] = {}  # the tables' size, and any sets
    for feature, category in categories.items():
        size = len(category.levels) + schema.xgboost_rules
        own = np.bincount(category.codes[counted].astype(np.intp) + 1, minlength=size + 1)[1:]
        counts = np.sum(workers.gather(own), axis=0)
        commonest = np.argsort(-counts, kind="stable")[: MAX_SET_COLUMNS * SET_COLUMN_LEVELS]
        commonest = commonest[counts[commonest] > 0]
        # The size of the middle row's level, if that is among the commonest.
        middle = counts[commonest][2 * counts[commonest].cumsum() >= counts.sum()].max(initial=0)
        sets = list(_set_columns(feature, counts, commonest))
        if np.count_nonzero(counts) <= FEW_LEVELS:
            columns += sets
            continue
        many_levels[feature] = size, sets if middle >= SET_LEVEL_ROWS else []
        if middle < COMMON_LEVEL_ROWS:
            columns.append(_size_column(feature, counts))
    if not many_levels:
        return columns
    for fold, evidence in enumerate(gather_evidence(backend, params, targets, workers)):
        for feature, (size, sets) in many_levels.items():
            own = _level_sums(categories[feature].codes, size, evidence)
            means = list(_mean_columns(feature, fold, np.sum(workers.gather(own), 0), evidence))
            # Where levels differ more than their rows do, noise is little danger.
            free = COLUMN_BINS if any(prior < 1 for _, prior in means) else FREE_LEVELS
            columns += [replace(column, fold=fold, free_levels=free) for column in sets]
            columns += [column for column, _ in means]
    return columns


def _set_columns(
    feature: int, counts: NDArray[np.int64], chosen: NDArray[np.intp]
) -> Iterator[LevelColumn]:
    """A bin for each chosen level; in each column the other levels share one."""
    used = np.flatnonzero(counts)
    if len(used) == SET_COLUMN_LEVELS + 1:
        chosen = chosen[:-1]  # the last has the bin of all others to itself
    for first in range(0, max(len(chosen), 1), SET_COLUMN_LEVELS):
        levels = np.sort(chosen[first : first + SET_COLUMN_LEVELS])
        table = np.full(len(counts), MISSING_BIN, np.uint8)
        table[used] = len(levels) + 1
        table[levels] = np.arange(len(levels)) + 1
        yield LevelColumn(feature, table, int(table.max(initial=1)) + 1, unordered=True)


def _size_column(feature: int, counts: NDArray[np.int64]) -> LevelColumn:
    (table,), bin_count = _binned(counts[None].astype(np.float64), counts[None], COLUMN_BINS - 1)
    return LevelColumn(feature, table, bin_count)


def _mean_columns(
    feature: int, fold: int, sums: NDArray[np.int64], evidence: Evidence
) -> Iterator[tuple[LevelColumn, float]]:
    """Each outcome's mean, shrunk toward that of all rows; and how many rows that counts as."""
    masses, rows = sums[0], sums[0] / ROW_MASS
    totals = np.maximum(masses.sum(axis=1, keepdims=True), 1)
    for amounts, variance in zip(sums[1:], evidence.variances, strict=True):
        excess = amounts / ROW_MASS - rows * (amounts.sum(axis=1, keepdims=True) / totals)
        prior = _prior_rows(rows[PARTS], excess[PARTS], variance)
        tables, bin_count = _binned(excess / (rows + prior), masses, MEAN_BINS)
        cross_fit = CrossFit(tables, evidence.part_of_row)
        yield LevelColumn(feature, tables[PARTS].copy(), bin_count, False, cross_fit, fold), prior


def _level_sums(codes: NDArray[np.integer], size: int, evidence: Evidence) -> NDArray[np.int64]:
    """[mass, then each amount; parts + 1; levels]: over the other parts, and last over all."""
    cells = evidence.part_of_row * np.intp(size + 1)
    cells += codes
    cells += 1  # makes room for NO_LEVEL
    sums = np.zeros((1 + len(evidence.amounts), (PARTS + 1) * (size + 1)), np.int64)
    if evidence.masses is None:
        sums[0] = np.bincount(cells, minlength=sums.shape[1]) * ROW_MASS
    else:
        np.add.at(sums[0], cells, evidence.masses)
    for total, amounts in zip(sums[1:], evidence.amounts, strict=True):
        np.add.at(total, cells, amounts)
    by_part = sums.reshape(len(sums), PARTS + 1, size + 1)[:, :, 1:]
    by_part[:, PARTS] = 0
    others: NDArray[np.int64] = by_part.sum(axis=1, keepdims=True) - by_part
    return others


def _prior_rows(rows: NDArray[np.float64], excess: NDArray[np.float64], variance: float) -> float:
    """How many rows the overall mean is worth: the variance within levels over that between."""
    rows, excess = rows[rows > 0], excess[rows > 0]
    total, levels = math.fsum(rows.tolist()), len(rows)
    between = math.fsum((excess * excess / rows).tolist())
    within = max(variance * total - between, 0.0) / max(total - levels, 1.0)
    spread = between - (levels - 1) * within
    least, most = PRIOR_ROWS
    if spread <= 0:
        return most
    return min(
        max(within * (total - math.fsum((rows * rows).tolist()) / total) / spread, least), most
    )


def _binned(
    values: NDArray[np.float64], masses: NDArray[np.int64], most_bins: int
) -> tuple[NDArray[np.uint8], int]:
    """A table for each row of `values`, cut by the last; and the bin count.

    A level with no rows is missing, so trees learn from rare levels what to do with new ones.
    """
    used = masses[-1] > 0
    distinct, run_of_level = np.unique(values[-1, used], return_inverse=True)
    starts = np.arange(1, len(distinct))
    if len(distinct) > most_bins:
        run_masses = np.zeros(len(distinct), np.int64)
        np.add.at(run_masses, run_of_level, masses[-1, used])
        starts = bin_starts(run_masses, most_bins)[1:]
    cuts = (distinct[starts - 1] + distinct[starts]) / 2
    tables = np.where(masses > 0, np.searchsorted(cuts, values, side="right") + 1, MISSING_BIN)
    return tables.astype(np.uint8), len(cuts) + 2
