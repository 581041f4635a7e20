"""How each categorical feature becomes columns of bins, from a fold's training rows alone.

A feature with few categories has a bin for each, which trees part into sets. One with many is also
target-encoded, out of fold, and only its common categories keep a bin. An ordered one is binned in
its order.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import ANY_FOLD, COLUMN_BINS, MISSING_BIN, bin_starts
from gpuboost.backends.contracts.categories import DRAWS, NO_CATEGORY, ROW_WEIGHT, crossed_codes
from gpuboost.backends.contracts.workers import Workers
from gpuboost.data.categorical.parts import draw_rows
from gpuboost.data.categorical.rows import CodedRows
from gpuboost.data.categorical.target_means import PARTS, category_sums, shrunk_means
from gpuboost.data.categorical.target_statistics import Outcomes
from gpuboost.model.schema import Schema
from gpuboost.params import Params
from gpuboost.params.constraints import monotone_signs

FEW_CATEGORIES = 16  # these need no target encoding, and have bins however few their rows
COMMON_ROWS = 20  # with fewer, a category's own bin would mostly learn its rows by heart
FREE_CATEGORIES = 4  # their sets are fewer than a number's thresholds, so they have no price
SET_COLUMN_SIZE = COLUMN_BINS - 2  # besides the missing bin, and one for all other categories
MAX_SET_COLUMNS = 2
# Percent of training rows that show a feature as new: where categories are common, and rare.
HIDDEN_IF_COMMON, HIDDEN_IF_RARE = 1, 10
# A category that settles the class leaves nothing to learn from the rows that show it, so all that
# trees know of the other features comes from those that do not. Amounts are left alone: hiding
# that many rows would blur the exact amount of each known category.
HIDDEN_IF_SETTLED = 50
# The variance of labels within categories, over that between them. It allows for 5% wrong labels.
SETTLED_PRIOR = 0.25


@dataclass(frozen=True, eq=False)
class CrossFit:
    """What the training rows see: tables that were made without their own part's labels."""

    tables: NDArray[np.uint8]  # [parts + 1, categories]; the last is for rows outside the fold
    draws: NDArray[np.uint8]  # [rows]: below DRAWS, or DRAWS for a row outside the fold
    hidden_percent: int


@dataclass(frozen=True, eq=False)
class CategoryColumn:
    feature: int
    table: NDArray[np.uint8]  # [categories]: the bin of each
    unordered: bool = False  # split into any two sets of bins
    cross_fit: CrossFit | None = None
    fold: int = ANY_FOLD
    free_categories: int = FREE_CATEGORIES

    @property
    def bin_count(self) -> int:
        return max(int(self.training_tables().max(initial=0)), 1) + 1

    def training_tables(self) -> NDArray[np.uint8]:
        """The bin of each of `training_codes`."""
        return self.table if self.cross_fit is None else self.cross_fit.tables.ravel()

    def training_codes(self, codes: NDArray[np.integer]) -> NDArray[np.integer]:
        """A code for each pair of part and category; NO_CATEGORY where the category is hidden."""
        if self.cross_fit is None:
            return codes
        return crossed_codes(codes, self.starts(self.cross_fit).take(self.cross_fit.draws))

    def starts(self, cross_fit: CrossFit) -> NDArray[np.int32]:
        """For each draw, where its part's table begins; NO_CATEGORY if it hides the category."""
        draw = np.arange(DRAWS)
        hides = (draw + self.feature * HIDDEN_IF_RARE) % DRAWS < cross_fit.hidden_percent
        starts = np.where(hides, NO_CATEGORY, draw % PARTS * len(self.table))
        return np.append(starts, PARTS * len(self.table)).astype(np.int32)

    def repeated(self, table: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Another table of this feature, as it is, for each of `training_codes`."""
        tables = np.zeros((PARTS + 1, len(self.table)), np.uint8)
        tables[:, : len(table)] = table[: len(self.table)]
        return tables.ravel()


@dataclass(frozen=True, eq=False)
class Encoding:
    schema: Schema
    columns: list[CategoryColumn]
    # For each fold, by feature: which categories it knows, and the share of new rows that it
    # expects to have another.
    known: list[dict[int, NDArray[np.bool_]]]
    new_shares: list[dict[int, float]]


def encode_categories(
    table: CodedRows,
    schema: Schema,
    folds: Iterable[Outcomes],
    params: Params,
    workers: Workers,
) -> Encoding:
    """`table` has the codes of `schema`."""
    backend, codes = table.backend, table.codes
    signs = monotone_signs(params.monotone_constraints, schema.feature_names, schema.feature_count)
    by_fold: list[dict[int, list[CategoryColumn]]] = []
    known, new_shares = [], []
    for outcomes in folds:
        counts = {f: _counts(table, schema, f, outcomes, workers) for f in codes}
        seen = {f: own[:-1] > 0 for f, own in counts.items()}
        many = [f for f in codes if seen[f].sum() > FEW_CATEGORIES]
        many = [f for f in many if signs is None or not (signs[f] and f in schema.ranks)]
        columns: dict[int, list[CategoryColumn]] = {f: [] for f in codes}
        for f in codes:
            if f not in many and f not in schema.ranks:
                columns[f] = _few_columns(table, f, seen[f], outcomes, workers)
        for feature, ranks in schema.ranks.items():
            columns[feature] = [_order_column(feature, ranks, counts[feature][:-1])]
            seen[feature] = np.ones_like(seen[feature])
        shares = {f: _share(own[:-1], own[:-1] == 1) for f, own in counts.items()}
        for draws, features in draw_rows(table, seen, many, outcomes, workers) if many else ():
            kept = backend.download(draws)  # the layout outlives the fit, so it holds no GPU memory
            for f in features:
                sums = category_sums(backend, codes[f], len(seen[f]), draws, outcomes, workers)
                shares[f] = _share(sums[0, -1], sums[0].min(axis=0) == 0)
                is_ordered, has_missing = f in schema.ranks, bool(counts[f][-1])
                columns[f] += _encoded(f, sums, outcomes, kept, is_ordered, has_missing)
        by_fold.append(columns)
        known.append(seen)
        new_shares.append(shares)
    return Encoding(schema, list(_shared_where_equal(by_fold)), known, new_shares)


def _counts(
    table: CodedRows, schema: Schema, feature: int, outcomes: Outcomes, workers: Workers
) -> NDArray[np.int64]:
    """The rows of each category, and last those with none."""
    size = len(schema.categories[feature] or ()) + schema.xgboost_rules
    sums = table.backend.categories.sums(table.codes[feature], size, outcomes.outside)
    own = np.roll(sums[0, 0], -1)
    counts: NDArray[np.int64] = np.sum(workers.gather(own), axis=0)
    return counts


def _share(sizes: NDArray[np.int64], is_lone: NDArray[np.bool_]) -> float:
    """Rows whose category lies in one row or part alone show how many new ones to expect."""
    return float(sizes[is_lone].sum() / sizes.sum()) if sizes.any() else 1.0


def _few_columns(
    table: CodedRows, feature: int, seen: NDArray[np.bool_], outcomes: Outcomes, workers: Workers
) -> list[CategoryColumn]:
    """The column of a feature with few categories."""
    free = FREE_CATEGORIES
    if seen.sum() > FREE_CATEGORIES:
        codes = table.codes[feature]
        sums = category_sums(
            table.backend, codes, len(seen), outcomes.outside, outcomes, workers, 1
        )
        free = _free_categories(prior for _, prior in shrunk_means(sums, outcomes.variances))
    return _set_columns(feature, seen, seen, free)


def _free_categories(priors: Iterable[float]) -> int:
    """Where categories differ more than their rows do, noise is little danger."""
    return COLUMN_BINS if any(prior < 1 for prior in priors) else FREE_CATEGORIES


def _encoded(
    feature: int,
    sums: NDArray[np.int64],
    outcomes: Outcomes,
    draws: NDArray[np.uint8],
    is_ordered: bool,
    has_missing: bool,
) -> list[CategoryColumn]:
    """The columns of a feature with many categories, from its `category_sums`."""
    fixed_weights, means = sums[0], list(shrunk_means(sums, outcomes.variances))
    # Without its largest part, so that the copies of one row do not make a category common.
    is_common = fixed_weights.min(axis=0) >= COMMON_ROWS * ROW_WEIGHT
    is_common[
        np.argsort(-fixed_weights[-1], kind="stable")[MAX_SET_COLUMNS * SET_COLUMN_SIZE :]
    ] = False
    has_sets = 2 * fixed_weights[-1, is_common].sum() >= fixed_weights[-1].sum() and not is_ordered
    hidden = HIDDEN_IF_COMMON if has_sets else HIDDEN_IF_RARE
    if outcomes.are_classes and all(prior < SETTLED_PRIOR for _, prior in means):
        hidden = HIDDEN_IF_SETTLED
    if has_missing or is_ordered:  # a new category counts as missing, whose meaning must not blur
        hidden = 0
    columns, free = [], _free_categories(prior for _, prior in means)
    for column in _set_columns(feature, fixed_weights[-1] > 0, is_common, free) if has_sets else ():
        cross_fit = CrossFit(np.tile(column.table, (PARTS + 1, 1)), draws, hidden)
        columns.append(replace(column, cross_fit=cross_fit))
    for values, _ in means:
        cuts = _cuts(values[-1], fixed_weights[-1])
        bins = np.where(fixed_weights > 0, np.searchsorted(cuts, values, "right") + 1, MISSING_BIN)
        cross_fit = CrossFit(bins.astype(np.uint8), draws, hidden)
        columns.append(CategoryColumn(feature, cross_fit.tables[-1].copy(), False, cross_fit))
    return columns


def _set_columns(
    feature: int, seen: NDArray[np.bool_], chosen: NDArray[np.bool_], free: int
) -> list[CategoryColumn]:
    """A bin for each chosen category; in each column the others that were seen share one."""
    codes, columns = np.flatnonzero(chosen), []
    for first in range(0, max(len(codes), 1), SET_COLUMN_SIZE):
        own = codes[first : first + SET_COLUMN_SIZE]
        table = np.where(seen, len(own) + 1, MISSING_BIN).astype(np.uint8)
        table[own] = np.arange(len(own)) + 1
        columns.append(CategoryColumn(feature, table, unordered=True, free_categories=free))
    return columns


def _order_column(feature: int, ranks: list[int], counts: NDArray[np.int64]) -> CategoryColumn:
    """A category with no rows shares the bin of the nearest that has some."""
    bins = np.searchsorted(_cuts(np.array(ranks, np.float64), counts), ranks, "right") + 1
    return CategoryColumn(feature, bins.astype(np.uint8))


def _cuts(values: NDArray[np.float64], fixed_weights: NDArray[np.int64]) -> NDArray[np.float64]:
    """Midway between the values that have weight, or between as many runs as a column holds."""
    distinct, run_of_value = np.unique(values[fixed_weights > 0], return_inverse=True)
    starts = np.arange(1, len(distinct))
    if len(distinct) >= COLUMN_BINS:
        run_weights = np.zeros(len(distinct), np.int64)
        np.add.at(run_weights, run_of_value, fixed_weights[fixed_weights > 0])
        starts = bin_starts(run_weights, COLUMN_BINS - 1)[1:]
    return (distinct[starts - 1] + distinct[starts]) / 2


def _shared_where_equal(by_fold: list[dict[int, list[CategoryColumn]]]) -> Iterator[CategoryColumn]:
    """A feature's columns once if every fold made the same, and otherwise once for each fold."""
    for feature, first in by_fold[0].items():
        own = [(fold, c) for fold, columns in enumerate(by_fold) for c in columns[feature]]
        if all(_is_same(column, first[0]) for _, column in own):
            yield from first
        else:
            yield from (replace(column, fold=fold) for fold, column in own)


def _is_same(one: CategoryColumn, other: CategoryColumn) -> bool:
    return (
        one.cross_fit is None
        and one.free_categories == other.free_categories
        and np.array_equal(one.table, other.table)
    )
