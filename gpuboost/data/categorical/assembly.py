"""Putting the columns of categories beside those of numbers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout, Bins
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.backends.storage import BinStore
from gpuboost.data.categorical.encoding import Encoding
from gpuboost.data.categorical.rows import CodedRows, with_missing
from gpuboost.data.input.columns import CodedColumn
from gpuboost.data.input.limits import check_byte_columns
from gpuboost.data.input.source import Source
from gpuboost.model.forest import NO_TABLE, Forest, joined_ranges, starts_of
from gpuboost.model.schema import Schema


@dataclass(frozen=True, eq=False)
class EncodedLayout(BinLayout):
    """The layout of training bins with categories."""

    encoding: Encoding


def training_bins(
    backend: Backend, numbers: BinLayout, table: CodedRows, encoding: Encoding
) -> Bins:
    check_byte_columns(numbers.column_count + len(encoding.columns))
    layout, look_up = _joined_layout(numbers, encoding), table.backend.categories.look_up
    uploaded: dict[int, Array] = {}  # many columns share their draws

    def write(place: int, out: Array) -> None:
        column = encoding.columns[layout.category_table[place]]
        codes, entries = table.codes[column.feature], with_missing(column.training_tables())
        if column.cross_fit is None:
            return look_up(codes, entries, out)
        draws = column.cross_fit.draws
        if id(draws) not in uploaded:
            uploaded[id(draws)] = table.backend.upload(draws)
        return look_up(codes, entries, out, uploaded[id(draws)], column.starts(column.cross_fit))

    return _assembled(backend, layout, table, write)


def evaluation_bins(backend: Backend, layout: BinLayout, numbers: BinStore, source: Source) -> Bins:
    if not source.coded:
        return numbers
    table = CodedRows.of(backend, source, numbers)

    def write(place: int, out: Array) -> None:
        entries = with_missing(layout.category_tables[layout.category_table[place]])
        table.backend.categories.look_up(table.codes[int(layout.feature[place])], entries, out)

    return _assembled(backend, layout, table, write)


def number_layout(schema: Schema, layout: BinLayout) -> BinLayout:
    """The columns of numbers, with their features counted among the numbers alone."""
    if not schema.category_features:
        return layout
    kept = layout.category_table < 0
    return BinLayout(
        feature_count=len(schema.number_features),
        feature=np.searchsorted(schema.number_features, layout.feature[kept]).astype(np.int32),
        bin_count=layout.bin_count[kept],
        cuts=layout.cuts[kept.repeat(layout.bin_count - 2)],
        category_table=layout.category_table[kept],
        category_tables=(),
        unordered=layout.unordered[kept],
        set_price=layout.set_price[kept],
        fold=layout.fold[kept],
    )


def same_cuts(one: BinLayout, other: BinLayout) -> bool:
    return one is other or (
        np.array_equal(one.feature, other.feature)
        and np.array_equal(one.bin_count, other.bin_count)
        and np.array_equal(one.cuts, other.cuts)
    )


def out_of_fold(forest: Forest, source: Source, layout: BinLayout) -> tuple[Forest, Source]:
    """Give each category a code for each fold, and each category table an entry for each code.

    A table that `layout` has too is then read out of fold, as it was when its tree grew.
    """
    columns = layout.encoding.columns if isinstance(layout, EncodedLayout) else ()
    crossed = [column for column in columns if column.cross_fit is not None]
    if not crossed:
        return forest, source
    by_feature = {column.feature: column for column in crossed}
    by_table = {(column.feature, column.table.tobytes()): column for column in crossed}

    def crossed_table(feature: int, table: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if (feature, table.tobytes()) in by_table:
            return by_table[feature, table.tobytes()].training_tables()
        return by_feature[feature].repeated(table) if feature in by_feature else table

    coded = dict(source.coded)
    for feature, column in by_feature.items():
        codes = column.training_codes(coded[feature].codes)
        coded[feature] = CodedColumn(codes, range(len(column.training_tables())))
    return with_tables(forest, crossed_table), replace(source, coded=coded)


def as_learnt(
    forest: Forest, schema: Schema, layout: BinLayout, fold: int | None
) -> tuple[Forest, Schema]:
    """A fold's forest and schema, with what its rows say of categories and no trace of others'.

    `fold` is None outside cross-validation, where the schema keeps every category.
    """
    if not isinstance(layout, EncodedLayout):
        return forest, schema
    encoding = layout.encoding
    if not schema.xgboost_rules:
        schema = replace(schema, new_shares=tuple(encoding.new_shares[fold or 0].items()))
    if fold is None:
        return forest, schema
    known = encoding.known[fold]
    categories = tuple(
        own and tuple(compress(own, known[feature]))
        for feature, own in enumerate(schema.categories)
    )
    forest = with_tables(forest, lambda feature, table: table[known[feature]])
    return forest, replace(schema, categories=categories)


def nominal_features(layout: BinLayout) -> list[int]:
    """Those with a column that follows no order of theirs."""
    columns = layout.encoding.columns if isinstance(layout, EncodedLayout) else ()
    return sorted({column.feature for column in columns if column.unordered or column.cross_fit})


def with_tables(
    forest: Forest, change: Callable[[int, NDArray[np.uint8]], NDArray[np.uint8]]
) -> Forest:
    """Each category table changed for the feature that a node reads through it."""
    nodes = forest.nodes.copy()
    tested = np.flatnonzero(nodes["category_table"] != NO_TABLE)
    pairs = np.stack([nodes["feature"][tested], nodes["category_table"][tested]], axis=1)
    pairs, nodes["category_table"][tested] = np.unique(pairs, axis=0, return_inverse=True)
    tables = [change(feature, forest.category_tables[index]) for feature, index in pairs.tolist()]
    return Forest(forest.trees, nodes, tuple(tables))


def _joined_layout(numbers: BinLayout, encoding: Encoding) -> BinLayout:
    schema, columns = encoding.schema, encoding.columns
    bin_counts = np.array([column.bin_count for column in columns], np.int32)
    # A category's entry in its table is its bin, so bins 1..b hold the entries below b + 1.
    above = joined_ranges(np.full(len(columns), 2), bin_counts - 2)
    cuts = np.concatenate([numbers.cuts, above], dtype=np.float64)
    cut_counts = np.concatenate([numbers.bin_count, bin_counts]) - 2
    order = np.argsort(-cut_counts, kind="stable")

    def joined(of_numbers: NDArray[Any], of_categories: object) -> NDArray[Any]:
        both: NDArray[Any] = np.concatenate([of_numbers, np.array(of_categories, of_numbers.dtype)])
        return both[order]

    features = np.array(schema.number_features, np.int32)[numbers.feature]
    return EncodedLayout(
        encoding=encoding,
        feature_count=schema.feature_count,
        feature=joined(features, [column.feature for column in columns]),
        bin_count=joined(numbers.bin_count, bin_counts),
        cuts=cuts[joined_ranges(starts_of(cut_counts)[order], cut_counts[order])],
        category_table=joined(numbers.category_table, range(len(columns))),
        category_tables=tuple(column.table for column in columns),
        unordered=joined(numbers.unordered, [column.unordered for column in columns]),
        set_price=joined(numbers.set_price, [column.set_price for column in columns]),
        fold=joined(numbers.fold, [column.fold for column in columns]),
    )


def _assembled(
    backend: Backend, layout: BinLayout, table: CodedRows, write: Callable[[int, Array], None]
) -> BinStore:
    """`write` fills a column of categories, on the table's backend."""
    store, worker = BinStore(backend, layout, table.row_count), table.backend
    number_places = np.cumsum(layout.category_table < 0) - 1

    def fill(place: int, out: Array) -> None:
        if layout.category_table[place] < 0:
            worker.copy(table.number_bins[int(number_places[place])], out)
        else:
            write(place, out)

    if worker is backend and (columns := store.column_copy) is not None:
        for place in range(layout.column_count):
            fill(place, columns[place])
        store.place_from_column_copy()
        return store
    # The GPU is short of memory, so the bins are put together on the host.
    bins = np.empty((layout.column_count, table.row_count), np.uint8)
    column = worker.empty(table.row_count, np.uint8)
    for place in range(layout.column_count):
        fill(place, column)
        worker.download(column, bins[place])
    store.place(bins)
    return store
