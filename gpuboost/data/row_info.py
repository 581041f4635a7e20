"""Everything that a matrix knows about its rows besides their features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import Found
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import select_backend
from gpuboost.data.input.columns import CodedColumn, array_column
from gpuboost.data.input.fields import BOUNDS, RowField, host_vector
from gpuboost.data.input.tables import Indices, as_index, stacked

FIELDS = ("label", "weight", "base_margin", *BOUNDS)


@dataclass(frozen=True, eq=False)
class RowInfo:
    row_count: int
    label: RowField | None = None
    weight: RowField | None = None  # for each row, or for each query
    base_margin: RowField | None = None
    query_of_row: NDArray[np.int32] | None = None  # numbered in the order of their first rows
    query_ids: NDArray[Any] | None = None  # each query's qid
    label_lower_bound: RowField | None = None
    label_upper_bound: RowField | None = None

    def updated(self, group: Any = None, qid: Any = None, **values: Any) -> "RowInfo":
        """With each of FIELDS, `group` and `qid` that is not None."""
        changes: dict[str, Any] = {
            name: RowField.read(name, given) for name, given in values.items() if given is not None
        }
        for name, field in changes.items():
            # Fewer weights may be those of queries that are yet to be set.
            if name != "weight" or field.table.row_count > self.row_count:
                field.check_length(self.row_count)
        if group is not None and qid is not None:
            raise ValueError("Give either group or qid, not both.")
        if group is not None:
            queries = _queries_of_sizes(host_vector(group), self.row_count)
            changes |= {"query_of_row": queries, "query_ids": None}
        if qid is not None:
            ids = host_vector(qid)
            queries = query_codes(ids, self.row_count)
            first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(queries), prepend=-1))
            changes |= {"query_of_row": queries, "query_ids": ids.ravel()[first_rows]}
        return replace(self, **changes)

    def settle(self, backend: Backend | None = None) -> None:
        """Convert every field: on `backend`, or else where it lies."""
        for field in (getattr(self, name) for name in FIELDS):
            if field is not None:
                field.settle(backend or select_backend(field.table.device or "cpu", 0))
        if self.weight is not None:
            _check_weights(self.weight)

    @cached_property
    def row_weight(self) -> RowField | None:
        weight, queries = self.weight, self.query_of_row
        if weight is None:
            return None
        if queries is not None and weight.table.row_count == queries.max(initial=-1) + 1:
            return weight.take(queries.astype(np.int64))
        weight.check_length(self.row_count)
        if queries is not None:
            of_row, of_query = weight.host()[:, 0], np.empty(queries.max() + 1)
            of_query[queries] = of_row
            if not np.array_equal(of_query[queries], of_row, equal_nan=True):
                raise ValueError("weight must be the same for all rows of a query.")
        return weight

    def checked_weight(self, backend: Backend, workers: Workers) -> RowField | None:
        """The rows' weights, once it is known that some row counts."""
        weight = self.row_weight
        if weight is not None:
            weight.on(backend)
            _check_weights(weight)
        counts = self.row_count > 0 and (weight is None or Found.POSITIVE in weight.found())
        own = self.row_count, counts, weight is not None
        row_counts, counting, weighted = zip(*workers.gather(own), strict=True)
        if any(weighted) != all(weighted):
            raise ValueError("Every worker must give weight, or none may.")
        if not any(row_counts):
            raise ValueError("The data has no rows (0 samples); at least one is needed.")
        if not any(counting):
            raise ValueError("Every weight is zero; at least one must be positive.")
        return weight

    def targets(self, backend: Backend, workers: Workers) -> Targets:
        bounds = self._bounds(backend)
        if self.label is None and bounds is None:
            raise ValueError("The matrix has no label: pass label=, or call set_label.")
        weight = self.checked_weight(backend, workers)
        if workers.count > 1:
            _check_queries_are_whole(workers.gather(self.query_ids))
        return Targets(
            self.row_count,
            backend.empty((0, self.row_count), np.float64)
            if self.label is None
            else self.label.on(backend),
            None if weight is None else weight.on(backend)[0],
            None if self.base_margin is None else self.base_margin.on(backend),
            self.query_of_row,
            first_row=sum(workers.gather(self.row_count)[: workers.rank]),
            bounds=bounds,
        )

    def _bounds(self, backend: Backend) -> tuple[Array, Array] | None:
        lower, upper = self.label_lower_bound, self.label_upper_bound
        if lower is None and upper is None:
            return None
        if lower is None or upper is None:
            raise ValueError("Give both label_lower_bound and label_upper_bound, or neither.")
        return lower.on(backend)[0], upper.on(backend)[0]

    def row_fields(self) -> dict[str, Any]:
        """Each of FIELDS, with a weight for each row."""
        return {name: getattr(self, name) for name in FIELDS} | {"weight": self.row_weight}

    def take(self, rows: Indices) -> "RowInfo":
        fields = {name: field and field.take(rows) for name, field in self.row_fields().items()}
        queries = self.query_of_row
        if queries is not None:
            queries = query_codes(queries[as_index(rows)], len(rows))
        return RowInfo(len(rows), query_of_row=queries, **fields)


def join_row_info(parts: Sequence[RowInfo], qid: NDArray[Any] | None) -> RowInfo:
    """The rows of each part in turn. Without `qid`, no query runs on from one into the next."""
    fields: dict[str, Any] = {}
    for name in FIELDS:
        given = [part.row_fields()[name] for part in parts]
        widths = {None if field is None else field.table.feature_count for field in given}
        if len(widths) > 1:
            raise ValueError(f"Every batch must give the same columns of {name}, or none may.")
        if first := given[0]:
            tables = [field.in_order(first.columns).table for field in given]
            fields[name] = RowField(name, stacked(tables), first.columns)
    row_count = sum(part.row_count for part in parts)
    queries: list[NDArray[np.int32]] = []
    for part in parts:
        if part.query_of_row is not None and part.row_count:
            queries.append(part.query_of_row + (queries[-1].max() + 1 if queries else 0))
    if qid is None and queries:
        qid = np.concatenate(queries)
    return RowInfo(row_count, **fields).updated(qid=qid)


def query_codes(ids: NDArray[Any], row_count: int) -> NDArray[np.int32]:
    if ids.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(f"qid has shape {ids.shape}, but the data has {row_count:,} rows.")
    column = array_column("qid", ids.ravel())
    if isinstance(column, CodedColumn):
        ids, is_whole = column.codes, len(column.used_categories()) == len(column.categories)
    else:
        ids, is_whole = column.values, not np.isnan(column.values).any()
    if not is_whole:
        raise ValueError("qid has missing values; every row must belong to a query.")
    is_first = np.ones(row_count, np.bool_)
    is_first[1:] = ids[1:] != ids[:-1]
    _, first_runs, of_run = np.unique(ids[is_first], return_index=True, return_inverse=True)
    codes = np.empty(len(first_runs), np.int32)
    codes[np.argsort(first_runs)] = np.arange(len(first_runs))
    of_row: NDArray[np.int32] = codes[of_run][np.cumsum(is_first) - 1]
    return of_row


def _queries_of_sizes(sizes: NDArray[Any], row_count: int) -> NDArray[np.int32]:
    sizes = sizes.ravel()
    if sizes.dtype.kind not in "iuf" or (sizes < 0).any() or (sizes != np.floor(sizes)).any():
        raise ValueError("group must hold the number of rows of each query.")
    if sizes.sum() != row_count:
        raise ValueError(f"group sums to {sizes.sum():,}, but the data has {row_count:,} rows.")
    sizes = sizes[sizes > 0].astype(np.int64)
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


def _check_queries_are_whole(ids_by_worker: list[NDArray[Any] | None]) -> None:
    seen: set[Any] = set()
    for ids in ids_by_worker:
        own = set() if ids is None else set(ids.tolist())
        if shared := own & seen:
            raise ValueError(
                f"Query {min(shared)!r} has rows on several workers. Partition the data by qid."
            )
        seen |= own


def _check_weights(weight: RowField) -> None:
    if weight.table.feature_count != 1:
        raise ValueError(f"weight must have one column, not {weight.table.feature_count}.")
    if Found.NEGATIVE in weight.found():
        weight.refuse(weight.host() < 0, "zero or more, never negative", "")
