"""Tables of numbers, wherever and however they are stored, read as chunks of floats."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import DeviceCells, FeatureChunk, float_type
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import host_threads
from gpuboost.data.input.columns import MAX_EXACT_FLOAT
from gpuboost.model.forest import starts_of
from gpuboost.numerics.threads import pieces

Indices: TypeAlias = range | NDArray[np.int64]  # a range has step 1


def as_index(indices: Indices) -> slice | NDArray[np.int64]:
    return slice(indices.start, indices.stop) if isinstance(indices, range) else indices


def compose(outer: Indices, inner: Indices) -> Indices:
    """`outer[inner]`."""
    if isinstance(outer, range) and not isinstance(inner, range):
        return inner + outer.start
    return outer[as_index(inner)]  # type: ignore[return-value]


def copy_numbers(out: NDArray[Any], values: NDArray[Any], missing: float) -> None:
    out[...] = values
    if missing == missing:
        with np.errstate(over="ignore"):
            out[values == missing] = np.nan


class Table(ABC):
    row_count: int
    feature_count: int
    dtype: np.dtype[Any]
    device: str | None = None  # the GPU that holds it

    @abstractmethod
    def chunks(self, backend: Backend, whole: bool = False) -> Iterator[FeatureChunk]:
        """The rows in order: in bounded chunks, or if `whole` in one that stays valid."""

    @abstractmethod
    def take(self, rows: Indices) -> "Table":
        """Some rows, which may share this table's memory."""

    @abstractmethod
    def select(self, features: Indices) -> "Table":
        """Some features, which may share this table's memory."""

    @abstractmethod
    def snapshot(self) -> "Table":
        """The same values, in memory that the user cannot change."""

    @abstractmethod
    def on_host(self) -> "HostTable": ...

    def with_missing(self, missing: float) -> "Table":
        """A table that has no marker for missing values, read with this one."""
        raise ValueError(
            f"The model takes {missing:g} for a missing value, but this matrix was binned "
            f"without that. Make it with missing={missing:g}."
        )

    def with_absent(self, value: float) -> "Table":
        """With this value for the entries absent from a sparse matrix. XGBoost's is NaN."""
        return self

    def as_sparse(self) -> "SparseTable | None":
        """Its stored entries, if it has only some."""
        return None

    def column(self, feature: int) -> tuple[NDArray[Any], float]:
        """A feature's values, with no integer rounded, and the number that stands for NaN."""
        return self.select(range(feature, feature + 1)).to_numpy()[:, 0], np.nan

    def to_numpy(self) -> NDArray[Any]:
        """Floats [rows, features], which may be the user's memory."""
        host = self.on_host()
        view = host.view()
        return host.copied() if view is None else view


class HostTable(Table):
    """Fulfils the `HostRows` contract."""

    column_major = False

    def view(self) -> NDArray[Any] | None:
        return None

    @abstractmethod
    def fill(self, out: NDArray[Any], start: int) -> None: ...

    def chunks(self, backend: Backend, whole: bool = False) -> Iterator[FeatureChunk]:
        return backend.binning.stream(self, whole)

    def on_host(self) -> "HostTable":
        return self

    def snapshot(self) -> Table:
        return DenseTable(self.copied())

    def copied(self) -> NDArray[Any]:
        shape = self.row_count, self.feature_count
        out = np.empty(shape, self.dtype, "F" if self.column_major else "C")
        for rows in pieces(*shape):
            self.fill(out[rows], rows.start)
        return out


class DenseTable(HostTable):
    """Some rows of a NumPy array of any real type and layout."""

    def __init__(
        self, values: NDArray[Any], missing: float = np.nan, rows: NDArray[np.int64] | None = None
    ) -> None:
        self._values, self._missing, self._rows = values, missing, rows
        self.row_count = len(values if rows is None else rows)
        self.feature_count = values.shape[1]
        self.dtype = float_type(values.dtype)
        self.column_major = rows is None and abs(values.strides[0]) < abs(values.strides[1])

    def view(self) -> NDArray[Any] | None:
        values = self._values
        as_is = self._rows is None and self._missing != self._missing and values.flags.aligned
        return values if as_is and values.dtype == self.dtype else None

    def fill(self, out: NDArray[Any], start: int) -> None:
        run = slice(start, start + len(out))
        values = self._values[run if self._rows is None else self._rows[run]]
        copy_numbers(out, values, self._missing)

    def take(self, rows: Indices) -> Table:
        if self._rows is not None:
            return DenseTable(self._values, self._missing, self._rows[as_index(rows)])
        if isinstance(rows, range):
            return DenseTable(self._values[as_index(rows)], self._missing)
        return DenseTable(self._values, self._missing, rows)

    def with_missing(self, missing: float) -> Table:
        return DenseTable(self._values, missing, self._rows)

    def column(self, feature: int) -> tuple[NDArray[Any], float]:
        rows = slice(None) if self._rows is None else self._rows
        return self._values[rows, feature], self._missing

    def select(self, features: Indices) -> Table:
        return DenseTable(self._values[:, as_index(features)], self._missing, self._rows)

    def snapshot(self) -> Table:
        values = self._values
        if self._rows is not None:
            return DenseTable(values[self._rows], self._missing)
        copy = np.empty_like(values)
        host_threads().map(lambda rows: np.copyto(copy[rows], values[rows]), pieces(*values.shape))
        return DenseTable(copy, self._missing)


class ColumnTable(HostTable):
    """A 1-D array for each feature."""

    column_major = True

    def __init__(
        self, row_count: int, columns: Sequence[NDArray[Any]], missing: float = np.nan
    ) -> None:
        self._columns, self._missing = columns, missing
        self.row_count, self.feature_count = row_count, len(columns)
        self.dtype = np.result_type(np.float32, *map(float_type, {c.dtype for c in columns}))

    def fill(self, out: NDArray[Any], start: int) -> None:
        for target, column in zip(out.T, self._columns, strict=True):
            copy_numbers(target, column[start : start + len(out)], self._missing)

    def take(self, rows: Indices) -> Table:
        return ColumnTable(len(rows), [c[as_index(rows)] for c in self._columns], self._missing)

    def with_missing(self, missing: float) -> Table:
        return ColumnTable(self.row_count, self._columns, missing)

    def column(self, feature: int) -> tuple[NDArray[Any], float]:
        return self._columns[feature], self._missing

    def select(self, features: Indices) -> Table:
        return ColumnTable(self.row_count, [self._columns[i] for i in features], self._missing)

    def snapshot(self) -> Table:
        return ColumnTable(self.row_count, [c.copy() for c in self._columns], self._missing)


class SparseTable(HostTable):
    """A SciPy CSR matrix without duplicate entries. Fulfils the `SparseRows` contract."""

    def __init__(
        self, matrix: Any, missing: float = np.nan, absent: float | NDArray[np.float64] = 0.0
    ) -> None:
        self._matrix, self._missing, self.row_starts = matrix, missing, matrix.indptr
        self.row_count, self.feature_count = matrix.shape
        self.entry_count, self.dtype = int(matrix.indptr[-1]), float_type(matrix.dtype)
        self.absent = np.broadcast_to(np.nan if missing == 0 else absent, self.feature_count)

    @classmethod
    def of_entries(
        cls,
        row_starts: NDArray[np.integer],
        features: NDArray[np.integer],
        values: NDArray[Any],
        absent: NDArray[np.float64],
    ) -> "SparseTable":
        from scipy.sparse import csr_array  # slow to import

        shape = len(row_starts) - 1, len(absent)
        return cls(csr_array((values, features, row_starts), shape), absent=absent)

    @classmethod
    def of_stacked(cls, parts: Sequence["SparseTable"]) -> "SparseTable":
        """The rows of tables that agree on what absent means."""
        entries = [part.entries(slice(0, part.row_count)) for part in parts]
        features, values = map(np.concatenate, zip(*entries, strict=True))
        row_starts = starts_of(np.concatenate([np.diff(part.row_starts) for part in parts]))
        return cls.of_entries(row_starts, features, values, parts[0].absent)

    @classmethod
    def of_table(cls, table: Table, absent: NDArray[np.float64]) -> "SparseTable":
        """A dense table, as one in which `absent` stands for these values."""
        values = table.to_numpy()
        stored = (values != absent) & ((values == values) | (absent == absent))
        row_starts = starts_of(stored.sum(axis=1))
        return cls.of_entries(row_starts, stored.nonzero()[1], values[stored], absent)

    def entries(self, rows: slice) -> tuple[NDArray[np.integer], NDArray[Any]]:
        stored = slice(self.row_starts[rows.start], self.row_starts[rows.stop])
        values = np.empty(stored.stop - stored.start, self.dtype)
        copy_numbers(values, self._matrix.data[stored], self._missing)
        return self._matrix.indices[stored], values

    def as_sparse(self) -> "SparseTable":
        return self

    def entry_counts(self) -> NDArray[np.intp]:
        """[features]"""
        return np.bincount(self._matrix.indices[: self.entry_count], minlength=self.feature_count)

    def present_count(self) -> int:
        """The cells that are not missing."""
        values = self.entries(slice(0, self.row_count))[1]
        absent_counts = (self.row_count - self.entry_counts())[self.absent == self.absent]
        return int(np.count_nonzero(values == values) + absent_counts.sum())

    def chunks(self, backend: Backend, whole: bool = False) -> "SparseChunks":
        return SparseChunks(self, backend, whole)

    def fill(self, out: NDArray[Any], start: int) -> None:
        features, values = self.entries(slice(start, start + len(out)))
        sizes = np.diff(self.row_starts[start : start + len(out) + 1])
        out[...] = self.absent.astype(out.dtype)
        out[np.arange(len(out)).repeat(sizes), features] = values

    def take(self, rows: Indices) -> "SparseTable":
        return SparseTable(self._matrix[as_index(rows)], self._missing, self.absent)

    def with_missing(self, missing: float) -> Table:
        return SparseTable(self._matrix, missing, self.absent)

    def select(self, features: Indices) -> "SparseTable":
        matrix = self._matrix[:, as_index(features)]
        matrix.sort_indices()
        return SparseTable(matrix, self._missing, self.absent[as_index(features)])

    def snapshot(self) -> Table:
        return SparseTable(self._matrix.copy(), self._missing, self.absent)

    def widened(self, count: int) -> "SparseTable":
        """With `count` more features, which are absent from every row."""
        matrix = self._matrix
        shape = self.row_count, self.feature_count + count
        wider = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape)
        return SparseTable(wider, self._missing, np.pad(self.absent, (0, count), "edge"))

    def has_missing(self) -> NDArray[np.bool_]:
        """[features]: whether a stored entry is missing."""
        values = self._matrix.data
        features = self._matrix.indices[(values != values) | (values == self._missing)]
        return np.bincount(features, minlength=self.feature_count) > 0

    def with_absent(self, value: float) -> Table:
        return SparseTable(self._matrix, self._missing, value)


class SparseChunks(Iterator[FeatureChunk]):
    """Chunks that are made only as they are taken, so a reader can first ask for fewer features."""

    def __init__(self, table: SparseTable, backend: Backend, whole: bool) -> None:
        self.table, self._chunks = table, backend.binning.expand(table, whole)

    def __next__(self) -> FeatureChunk:
        return next(self._chunks)


class DeviceTable(Table):
    """An array in a GPU's memory. Any other backend gets it through the host."""

    def __init__(self, backend: Backend, cells: DeviceCells) -> None:
        self._backend, self._cells = backend, cells
        self.row_count, self.feature_count = len(cells.rows), len(cells.features)
        self.dtype, self.device = cells.dtype, backend.name

    def chunks(self, backend: Backend, whole: bool = False) -> Iterator[FeatureChunk]:
        if backend.name == self.device:
            return self._backend.binning.gather(self._cells, whole)
        return self.on_host().chunks(backend, whole)

    def take(self, rows: Indices) -> Table:
        cells = self._cells
        return DeviceTable(self._backend, replace(cells, rows=compose(cells.rows, rows)))

    def with_missing(self, missing: float) -> Table:
        with np.errstate(over="ignore"):
            rounded = float(self.dtype.type(missing))
        return DeviceTable(self._backend, replace(self._cells, missing=rounded))

    def column(self, feature: int) -> tuple[NDArray[Any], float]:
        (values, missing), cells = super().column(feature), self._cells
        if cells.array.dtype.kind == "f" or not (np.abs(values) >= MAX_EXACT_FLOAT).any():
            return values, missing
        first = cells.offset + cells.features[feature] * cells.feature_stride
        places = first + np.asarray(cells.rows) * cells.row_stride
        return self._backend.download(cells.array)[places], cells.missing

    def select(self, features: Indices) -> Table:
        chosen = compose(self._cells.features, features)
        return DeviceTable(self._backend, replace(self._cells, features=chosen))

    def snapshot(self) -> Table:
        width = self.feature_count
        values = self._backend.empty(self.row_count * width, self.dtype)
        for chunk in self._packed_chunks():
            self._backend.copy(chunk.values, values[chunk.first_row * width :][: len(chunk.values)])
        cells = DeviceCells(values, 0, width, 1, range(self.row_count), range(width), np.nan)
        return DeviceTable(self._backend, cells)

    def on_host(self) -> HostTable:
        values = np.empty((self.row_count, self.feature_count), self.dtype)
        for chunk in self._packed_chunks():
            rows = values[chunk.first_row :][: chunk.row_count]
            rows[...] = self._backend.download(chunk.values).reshape(rows.shape)
        return DenseTable(values)

    def _packed_chunks(self) -> Iterator[FeatureChunk]:
        """Row-major with no gaps: a list of features is never read in place."""
        if not self.feature_count:
            return iter(())
        listed = np.asarray(self._cells.features, np.int64)
        return self._backend.binning.gather(replace(self._cells, features=listed))


class JoinedTable(HostTable):
    """Each part comes with the positions that its features take."""

    column_major = True

    def __init__(self, parts: Sequence[tuple[Table, Sequence[int]]]) -> None:
        self._parts = [(table.on_host(), np.array(places, np.int64)) for table, places in parts]
        self.row_count = parts[0][0].row_count
        self.feature_count = sum(table.feature_count for table, _ in parts)
        self.dtype = np.result_type(*(table.dtype for table, _ in parts))

    def fill(self, out: NDArray[Any], start: int) -> None:
        for table, places in self._parts:
            if len(places):
                part = np.empty((len(out), len(places)), out.dtype, "F")
                table.fill(part, start)
                out[:, places] = part

    def take(self, rows: Indices) -> Table:
        return JoinedTable([(table.take(rows), places.tolist()) for table, places in self._parts])

    def with_missing(self, missing: float) -> Table:
        return JoinedTable([(t.with_missing(missing), at.tolist()) for t, at in self._parts])

    def select(self, features: Indices) -> Table:
        new_place = np.full(self.feature_count, -1)
        new_place[as_index(features)] = np.arange(len(features))
        parts = []
        for table, places in self._parts:
            kept = np.flatnonzero(new_place[places] >= 0)
            parts.append((table.select(kept), new_place[places[kept]].tolist()))
        return JoinedTable(parts)


class StackedTable(HostTable):
    """The rows of each part in turn."""

    def __init__(self, parts: Sequence[Table]) -> None:
        self._parts = [table.on_host() for table in parts]
        self._starts = list(accumulate((table.row_count for table in parts), initial=0))
        self.row_count, self.feature_count = self._starts[-1], parts[0].feature_count
        self.dtype = np.result_type(*{table.dtype for table in parts})

    def fill(self, out: NDArray[Any], start: int) -> None:
        for table, first in zip(self._parts, self._starts, strict=False):
            low, high = max(start, first), min(start + len(out), first + table.row_count)
            if low < high:
                table.fill(out[low - start : high - start], low - first)

    def take(self, rows: Indices) -> Table:
        return DenseTable(self.copied()).take(rows)

    def select(self, features: Indices) -> Table:
        return StackedTable([table.select(features) for table in self._parts])


def stacked(parts: Sequence[Table]) -> Table:
    sparse = [part for part in parts if isinstance(part, SparseTable)]
    if len(parts) == 1:
        return parts[0]
    return SparseTable.of_stacked(sparse) if len(sparse) == len(parts) else StackedTable(parts)
