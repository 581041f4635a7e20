"""How each category becomes columns of bins."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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

MAX_SET_LEVELS = 255
MIN_MEAN_LEVELS = 3
MIN_COUNT_LEVELS = 3
MEAN_BINS = 64
COUNT_BINS = 16
PRIOR_ROWS = (1.0, 1000.0)
SET_ROWS = 0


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
    sizes = {f: len(category.levels) + schema.xgboost_rules for f, category in categories.items()}
    columns = []
    if not categories:
        return columns
    for fold, evidence in enumerate(gather_evidence(backend, params, targets, workers)):
        for feature, size in sizes.items():
            sums = sum(workers.gather(_level_sums(categories[feature].codes, size, evidence)))
            used = np.flatnonzero(sums[0, PARTS])
            rows = sums[0, PARTS].sum() / ROW_MASS
            has_set = len(used) < MIN_MEAN_LEVELS or (
                len(used) <= MAX_SET_LEVELS and rows >= SET_ROWS * len(used)
            )
            if has_set:
                table = np.zeros(size, np.uint8)
                table[used] = np.arange(len(used)) + 1
                columns.append(LevelColumn(feature, table, max(len(used), 1) + 1, True))
            if len(used) >= MIN_MEAN_LEVELS and not (has_set and EXCLUSIVE):
                for values, bin_count in _statistics(sums, evidence):
                    tables, bin_count = _binned(values, sums[0], bin_count)
                    cross_fit = CrossFit(tables, evidence.part_of_row)
                    columns.append(
                        LevelColumn(
                            feature, tables[PARTS].copy(), bin_count, False, cross_fit, fold
                        )
                    )
    return columns


EXCLUSIVE = True
EXACT = False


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


def _statistics(
    sums: NDArray[np.int64], evidence: Evidence
) -> Iterator[tuple[NDArray[np.float64], int]]:
    """Values [parts + 1, levels], each with the number of bins that it deserves."""
    rows = sums[0] / ROW_MASS
    for amounts, variance in zip(sums[1:], evidence.variances, strict=True):
        totals = np.maximum(sums[0].sum(axis=1, keepdims=True), 1)
        excess = amounts / ROW_MASS - rows * (amounts.sum(axis=1, keepdims=True) / totals)
        yield excess / (rows + _prior_rows(rows[PARTS], excess[PARTS], variance)), MEAN_BINS
    if np.count_nonzero(rows[PARTS]) >= MIN_COUNT_LEVELS:
        yield (np.broadcast_to(rows[PARTS], rows.shape) if EXACT else sums[0] / totals), COUNT_BINS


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
    """Tables [parts + 1, levels], and their bin count. A level with no rows is missing."""
    used = masses[PARTS] > 0
    distinct, run_of_level = np.unique(values[PARTS, used], return_inverse=True)
    starts = np.arange(1, len(distinct))
    if len(distinct) > most_bins:
        run_masses = np.zeros(len(distinct), np.int64)
        np.add.at(run_masses, run_of_level, masses[PARTS, used])
        starts = bin_starts(run_masses, most_bins)[1:]
    cuts = (distinct[starts - 1] + distinct[starts]) / 2
    tables = np.where(masses > 0, np.searchsorted(cuts, values, side="right") + 1, MISSING_BIN)
    return tables.astype(np.uint8), len(cuts) + 2
