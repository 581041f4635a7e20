"""Numeric features as bins: choosing their cuts, binning them, and reading them back."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, BinLayout, Binner
from gpuboost.backends.contracts.features import DeviceCells, FeatureChunk
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.entry_store import EntryStore
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import select_backend
from gpuboost.backends.storage import BinStore, store_columns
from gpuboost.data.binning import sparse
from gpuboost.data.binning.cuts import (
    Cuts,
    RowSample,
    counted_rows,
    draw_sample,
    select_cuts,
    sorted_cells,
    value_bins,
)
from gpuboost.data.input.fields import RowField
from gpuboost.data.input.limits import MAX_SPARSE_COLUMNS, check_byte_columns
from gpuboost.data.input.tables import (
    DeviceTable,
    HostTable,
    Indices,
    SparseTable,
    Table,
    as_index,
    stacked,
)

MISSED_VALUE_CAPACITY = 1 << 18  # more than this costs one more pass


class Batches:
    """A table that can be passed over several times, a batch of rows at a time."""

    def __init__(
        self, row_count: int, feature_count: int, read: Callable[[], Iterable[Table]]
    ) -> None:
        self.row_count, self.feature_count, self.read = row_count, feature_count, read

    def take(self, rows: Indices) -> Table:
        """Ascending rows. They are copied, as a batch may be gone once the next is read."""
        wanted, parts, first = np.asarray(rows, np.int64), [], 0
        for table in self.read():
            low, high = np.searchsorted(wanted, [first, first + table.row_count])
            parts.append(table.take(wanted[low:high] - first).on_host().snapshot())
            first += table.row_count
        return stacked(parts)


Numbers: TypeAlias = Table | Batches


class BinnedTable(HostTable):
    """Bins with their cuts. Read as a table, a value is the lowest of its bin."""

    column_major = True

    def __init__(self, cuts: Cuts, store: BinStore) -> None:
        self.cuts, self.store = cuts, store
        self.row_count, self.feature_count = store.row_count, cuts.feature_count

    @cached_property
    def _edges(self) -> NDArray[Any]:
        columns = np.arange(self.cuts.layout.column_count)
        edges = self.cuts.lower_edges(columns[:, None], np.arange(COLUMN_BINS))
        with np.errstate(over="ignore"):
            narrow = edges.astype(np.float32)
        return narrow if np.array_equal(narrow, edges, equal_nan=True) else edges

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self._edges.dtype

    @cached_property
    def columns(self) -> NDArray[np.uint8]:
        return self.store.host_columns()

    def on_host(self) -> HostTable:
        _ = self.columns  # downloaded now, not by the threads that call `fill`
        return self

    def chunks(self, backend: Backend, whole: bool = False) -> Iterator[FeatureChunk]:
        return backend.binning.stream(self.on_host(), whole)

    def fill(self, out: NDArray[Any], start: int) -> None:
        out.fill(-np.inf)
        bins = self.columns[:, start : start + len(out)]
        for feature, edges, column in zip(self.cuts.layout.feature, self._edges, bins, strict=True):
            np.maximum(out[:, feature], edges.take(column), out=out[:, feature])

    def take(self, rows: Indices) -> Table:
        return self._with(self.cuts, self.columns[:, as_index(rows)])

    def select(self, features: Indices) -> Table:
        cuts = self.cuts.select(features)
        # A feature's columns keep their order, so sorting by feature pairs old ones with new.
        old_feature = self.cuts.layout.feature
        new_feature = np.asarray(features, np.int64)[cuts.layout.feature]
        kept = np.flatnonzero(np.isin(old_feature, new_feature))
        sources = np.empty_like(kept)
        sources[np.argsort(new_feature, kind="stable")] = kept[
            np.argsort(old_feature[kept], kind="stable")
        ]
        return self._with(cuts, self.columns[sources])

    def snapshot(self) -> Table:
        return self

    def store_on(self, backend: Backend) -> BinStore:
        if backend.name == self.store.backend.name:
            return self.store
        return store_columns(backend, self.cuts.layout, self.store.host_columns())

    @staticmethod
    def _with(cuts: Cuts, columns: NDArray[np.uint8]) -> "BinnedTable":
        return BinnedTable(cuts, store_columns(select_backend("cpu", 0), cuts.layout, columns))


class SparseBinnedTable(BinnedTable):
    """The same with an `EntryStore`, which is read through a sparse table of its values."""

    column_major = False
    store: EntryStore

    @cached_property
    def _values(self) -> SparseTable:
        return sparse.lower_edges(self.cuts, self.store.entries)

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self._values.dtype

    def on_host(self) -> HostTable:
        return self._values

    def as_sparse(self) -> SparseTable:
        return self._values

    def chunks(self, backend: Backend, whole: bool = False) -> Iterator[FeatureChunk]:
        return self._values.chunks(backend, whole)

    def fill(self, out: NDArray[Any], start: int) -> None:
        self._values.fill(out, start)

    def take(self, rows: Indices) -> Table:
        return self._of(self.cuts, self._values.take(rows))

    def select(self, features: Indices) -> Table:
        return self._of(self.cuts.select(features), self._values.select(features))

    def store_on(self, backend: Backend) -> BinStore:
        if backend.name == self.store.backend.name:
            return self.store
        return EntryStore(backend, self.cuts.layout, self.store.entries)

    @staticmethod
    def _of(cuts: Cuts, values: SparseTable) -> BinnedTable:
        return binned_by(select_backend("cpu", 0), values, cuts)


def binned_by(backend: Backend, numbers: Numbers, cuts: Cuts) -> BinnedTable:
    store = bin_numbers(backend, numbers, cuts.layout)
    return (SparseBinnedTable if isinstance(store, EntryStore) else BinnedTable)(cuts, store)


def quantize(
    backend: Backend, numbers: Numbers, weights: RowField | None, max_bin: int, workers: Workers
) -> BinnedTable:
    """Choose cuts from all workers' rows, and bin this worker's."""
    if not numbers.feature_count:
        cuts = Cuts.of_padded(np.empty((0, value_bins(max_bin))))
        return binned_by(backend, numbers, cuts)
    drawn = draw_sample(numbers.row_count, numbers.feature_count, weights, workers)
    if workers.count == 1 and len(drawn.rows) == numbers.row_count:
        numbers = _moved_if_small(backend, numbers)
    sample = numbers.take(drawn.rows)
    if workers.count > 1:
        sample = stacked(workers.gather(sample.on_host().snapshot()))
    if sparse.is_binned_by_entry(sample):
        cuts = _sparse_cuts(numbers, sample, drawn, weights, max_bin, workers)
        check_byte_columns(cuts.layout.column_count, MAX_SPARSE_COLUMNS)
        return binned_by(backend, numbers, cuts)
    check_byte_columns(numbers.feature_count * -(-max_bin // COLUMN_BINS))
    cuts, few_valued = select_cuts(backend, sample, drawn.fixed_weights, max_bin)
    del sample
    if drawn.is_complete or not few_valued.any():
        return binned_by(backend, numbers, cuts)

    # Binning looks out for values that the sample missed. Usually there are none, and it is done.
    row_weights = None if weights is None else weights.on(backend)[0]
    capacity = MISSED_VALUE_CAPACITY
    while True:
        watch = cuts.watch(few_valued, row_weights, capacity)
        binner = backend.binning.binner(cuts.watched_layout(few_valued), numbers.row_count, watch)
        store = _write_bins(backend, _tables(numbers), numbers.row_count, cuts.layout, binner)
        missed = binner.missed_values()
        if missed.count == len(missed.values):
            break
        capacity = missed.count
        del store
    found = workers.gather(missed)
    if any(each.count for each in found):
        del store
        features = cuts.layout.feature[np.concatenate([each.columns for each in found])]
        cuts = cuts.including(features, np.concatenate([each.values for each in found]))
        return binned_by(backend, numbers, cuts)
    return BinnedTable(cuts, store)


def bin_numbers(backend: Backend, numbers: Numbers, layout: BinLayout) -> BinStore:
    """The first batch decides whether bins are kept by entry."""
    tables = _tables(numbers)
    if layout.column_count and (first := next(tables, None)) is not None:
        tables = chain(iter([first]), tables)  # an iterator lets go of the batch once it is past
        if sparse.is_binned_by_entry(first):
            absent = first.absent
            as_sparse = (
                each if isinstance(each, SparseTable) else SparseTable.of_table(each, absent)
                for each in tables
            )
            return EntryStore(backend, layout, sparse.EntryBinner(layout).entries(as_sparse))
        del first
    binner = backend.binning.binner(layout, numbers.row_count)
    return _write_bins(backend, tables, numbers.row_count, layout, binner)


def _tables(numbers: Numbers) -> Iterator[Table]:
    return iter(numbers.read() if isinstance(numbers, Batches) else [numbers])


def _write_bins(
    backend: Backend, tables: Iterable[Table], row_count: int, layout: BinLayout, binner: Binner
) -> BinStore:
    store, first_row = BinStore(backend, layout, row_count), 0
    if layout.column_count:
        for table in tables:
            for chunk in table.chunks(backend):
                store.write(binner, chunk, first_row + chunk.first_row)
            first_row += table.row_count
    return store


def _sparse_cuts(
    numbers: Numbers,
    sample: SparseTable,
    drawn: RowSample,
    weights: RowField | None,
    max_bin: int,
    workers: Workers,
) -> Cuts:
    cuts, few_valued = sparse.select_sparse_cuts(sample, drawn.fixed_weights, max_bin)
    if drawn.is_complete:
        return cuts
    counted = np.asarray(counted_rows(numbers.row_count, weights))
    missed, first_row = [], 0
    for table in _tables(numbers):
        assert isinstance(table, SparseTable)  # as its share of the sample was
        low, high = counted.searchsorted([first_row, first_row + table.row_count])
        own = table if high - low == table.row_count else table.take(counted[low:high] - first_row)
        missed += sparse.missed_values(own, cuts, few_valued)
        first_row += table.row_count
    features, values = map(np.concatenate, zip(*chain(*workers.gather(missed)), strict=True))
    del missed
    return cuts.including(features, values) if len(values) else cuts


def _moved_if_small(backend: Backend, numbers: Numbers) -> Numbers:
    """A table that is its own sample is uploaded once, not for the cuts and again for the bins."""
    rows, width = numbers.row_count, numbers.feature_count
    if not (backend.on_gpu and isinstance(numbers, HostTable)):
        return numbers
    if sparse.is_binned_by_entry(numbers) or rows * width > sorted_cells(backend, numbers):
        return numbers
    (chunk,) = numbers.chunks(backend, whole=True)
    strides = chunk.row_stride, chunk.feature_stride
    cells = DeviceCells(chunk.values, 0, *strides, range(rows), range(width), np.nan)
    return DeviceTable(backend, cells)
