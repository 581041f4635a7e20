"""How each categorical feature becomes columns of bins, from a fold's training rows alone.

A feature with few categories has a bin for each, which trees part into sets. Among many, only the
common ones do, and unless sets can do it all the feature is also target-encoded, out of fold and
adjusted for the other features. An ordered one is binned in its order.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import (
    ANY_FOLD,
    COLUMN_BINS,
    FREE_CATEGORIES,
    MISSING_BIN,
    bin_starts,
)
from gpuboost.backends.contracts.categories import DRAWS, NO_CATEGORY, ROW_WEIGHT, crossed_codes
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.data.categorical.adjustment import adjusted_amounts
from gpuboost.data.categorical.parts import draw_rows
from gpuboost.data.categorical.rows import CodedRows, CodedSample, with_missing
from gpuboost.data.categorical.tallies import with_tallies
from gpuboost.data.categorical.target_means import PARTS, Means, category_means
from gpuboost.data.categorical.target_statistics import MAX_OUTCOMES, Outcomes
from gpuboost.model.schema import Schema
from gpuboost.params import Params
from gpuboost.params.constraints import monotone_signs

FEW_CATEGORIES = 16  # these need no target encoding, and have bins however few their rows
COMMON_ROWS = 5  # with fewer, a category's own bin would mostly learn its rows by heart
SET_COLUMN_SIZE = COLUMN_BINS - 2  # besides the missing bin, and one for all other categories
MAX_SET_COLUMNS = 2
MAX_TALLY_COLUMNS = 32  # a tally may hold a category in one part, where only sets can learn it
PRICE_STEPS = 4  # so few that the folds of a cross-validation mostly agree, and share a column
REDUNDANCY_POWER = 8  # so explaining a tenth of what the others leave halves the price
CHEAP_SET_PRICE = 0.5  # that of a feature which explains over a fifth of the labels' variance
# Adjusting for other features only adds noise where it is the category that sets the label.
MOST_ADDED_NOISE = 1.05
# Trees learn what to do with a new category from training rows that show theirs as missing.
HIDDEN_ROWS = 3  # of a typical category
MOST_HIDDEN_PERCENT = 5
# A category that settles the class leaves nothing to learn from the rows that show it, so half are
# hidden. This share of the variance allows for 5% wrong labels.
SETTLED_NOISE_SHARE = 0.2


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
    set_price: float = 0.0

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
        hides = (draw + self.feature * MOST_HIDDEN_PERCENT) % DRAWS < cross_fit.hidden_percent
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
        outcomes = with_tallies(table, seen, outcomes, workers)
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
        if many:
            sample = table.sample(outcomes.sample, workers)
            others = [column for f in codes if f not in many for column in columns[f]]
            amounts = outcomes.amounts + _adjusted(table, sample, others, outcomes)
            for draws, features in draw_rows(table, sample, seen, many, outcomes, workers):
                kept = backend.download(draws)  # the layout outlives the fit's GPU memory
                for f in features:
                    rows, is_ordered = (codes[f], len(seen[f]), draws), f in schema.ranks
                    sizes, means = category_means(backend, *rows, outcomes, amounts, workers)
                    shares[f] = _share(sizes[-1], sizes.min(axis=0) == 0)
                    # A new category counts as missing, whose meaning must not blur if it has one.
                    # Nor may a tally be hidden, as it can hold all that is known of its category.
                    hides = not (counts[f][-1] or is_ordered or outcomes.cases_per_row)
                    columns[f] += _encoded(f, sizes, means, outcomes, kept, is_ordered, hides)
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
    own = np.roll(sums.by_category[0, 0], -1)
    counts: NDArray[np.int64] = np.sum(workers.gather(own), axis=0)
    return counts


def _share(sizes: NDArray[np.int64], is_lone: NDArray[np.bool_]) -> float:
    """Rows whose category lies in one row or part alone show how many new ones to expect."""
    return float(sizes[is_lone].sum() / sizes.sum()) if sizes.any() else 1.0


def _few_columns(
    table: CodedRows, feature: int, seen: NDArray[np.bool_], outcomes: Outcomes, workers: Workers
) -> list[CategoryColumn]:
    """The column of a feature with few categories."""
    if seen.sum() <= FREE_CATEGORIES:
        return _set_columns(feature, seen, seen, 1.0)
    rows = table.codes[feature], len(seen), outcomes.outside
    _, means = category_means(table.backend, *rows, outcomes, outcomes.amounts, workers, parts=1)
    return _set_columns(feature, seen, seen, _set_price(means, means, outcomes))


def _set_price(plain: list[Means], adjusted: list[Means], outcomes: Outcomes) -> float:
    """The more of the labels that the categories explain, the less their sets can fit noise.

    But categories that add next to nothing to the other features are priced as noise is. Trees
    measure noise by the row, which overstates that of a tally.
    """
    alone, beside = (min(each.noise_share for each in means) for means in (plain, adjusted))
    price = max(alone * alone, math.prod([beside] * REDUNDANCY_POWER))
    return round(price * PRICE_STEPS) / PRICE_STEPS / (outcomes.cases_per_row or 1)


def _adjusted(
    table: CodedRows, sample: CodedSample, others: list[CategoryColumn], outcomes: Outcomes
) -> list[Array]:
    """The outcomes, adjusted for the numbers and for the columns of `others`."""
    if len(outcomes.amounts) > MAX_OUTCOMES:  # twice as many would not fit the working memory
        return []
    backend, bins = table.backend, list(sample.number_bins)
    columns = [table.number_bins[place] for place in range(len(bins))]
    for column in others:
        entries = with_missing(column.table)
        columns.append(backend.empty(table.row_count, np.uint8))
        backend.categories.look_up(table.codes[column.feature], entries, columns[-1])
        bins.append(entries.take(sample.codes[column.feature]))
    return adjusted_amounts(backend, columns, bins, outcomes)


def _encoded(
    feature: int,
    weights: NDArray[np.int64],
    means: list[Means],
    outcomes: Outcomes,
    draws: NDArray[np.uint8],
    is_ordered: bool,
    hides: bool,
) -> list[CategoryColumn]:
    """The columns of a feature with many categories. `means` are plain, and then any adjusted."""
    count = len(outcomes.amounts)
    hidden = _hidden_percent(weights[-1], means[:count], outcomes) if hides else 0
    price, columns = _set_price(means[:count], means[-count:], outcomes), []
    for column in () if is_ordered else _common_columns(feature, weights, price, outcomes):
        cross_fit = CrossFit(np.tile(column.table, (PARTS + 1, 1)), draws, hidden)
        columns.append(replace(column, cross_fit=cross_fit))
    if columns and _tells_all_apart(columns[0]) and price <= CHEAP_SET_PRICE:
        return columns  # any split of the means is a set too, but for the noise of cross-fitting
    for plain, adjusted in zip(means[:count], means[-count:], strict=True):
        values = (plain if adjusted.within > MOST_ADDED_NOISE * plain.within else adjusted).shrunk()
        bins = np.searchsorted(_cuts(values[-1], weights[-1]), values, "right") + 1
        tables = np.where(weights > 0, bins, MISSING_BIN).astype(np.uint8)
        cross_fit = CrossFit(tables, draws, hidden)
        columns.append(CategoryColumn(feature, tables[-1].copy(), cross_fit=cross_fit))
    return columns


def _tells_all_apart(column: CategoryColumn) -> bool:
    return bool(np.count_nonzero(column.table != MISSING_BIN) == column.table.max())


def _hidden_percent(weights: NDArray[np.int64], means: list[Means], outcomes: Outcomes) -> int:
    if outcomes.are_classes and all(each.noise_share < SETTLED_NOISE_SHARE for each in means):
        return DRAWS // 2
    sizes = np.sort(weights)
    median = sizes[np.searchsorted(sizes.cumsum(), sizes.sum() // 2)]  # that of the median row
    return min(math.ceil(DRAWS * HIDDEN_ROWS * ROW_WEIGHT / median), MOST_HIDDEN_PERCENT)


def _common_columns(
    feature: int, weights: NDArray[np.int64], price: float, outcomes: Outcomes
) -> list[CategoryColumn]:
    """Bins for the common ones among many categories, if they hold half the rows."""
    # Without its largest part, so that the copies of one row do not make a category common.
    cases = weights[-1] * outcomes.row_worth if outcomes.cases_per_row else weights.min(axis=0)
    is_common = cases >= COMMON_ROWS * ROW_WEIGHT
    most = (MAX_TALLY_COLUMNS if outcomes.cases_per_row else MAX_SET_COLUMNS) * SET_COLUMN_SIZE
    is_common[np.argsort(-weights[-1], kind="stable")[most:]] = False
    if 2 * weights[-1, is_common].sum() < weights[-1].sum():
        return []
    return _set_columns(feature, weights[-1] > 0, is_common, price)


def _set_columns(
    feature: int, seen: NDArray[np.bool_], chosen: NDArray[np.bool_], price: float
) -> list[CategoryColumn]:
    """A bin for each chosen category; in each column the others that were seen share one."""
    codes, columns = np.flatnonzero(chosen), []
    for first in range(0, max(len(codes), 1), SET_COLUMN_SIZE):
        own = codes[first : first + SET_COLUMN_SIZE]
        table = np.where(seen, len(own) + 1, MISSING_BIN).astype(np.uint8)
        table[own] = np.arange(len(own)) + 1
        columns.append(CategoryColumn(feature, table, unordered=True, set_price=price))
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
        and one.set_price == other.set_price
        and np.array_equal(one.table, other.table)
    )
