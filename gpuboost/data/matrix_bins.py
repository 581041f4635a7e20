"""The bins that a matrix gives to a fit, and keeps for the next one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout, Bins
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.backends.protocol import Backend
from gpuboost.data.binning.binned import (
    BinnedTable,
    SparseBinnedTable,
    bin_numbers,
    quantize,
)
from gpuboost.data.binning.cuts import value_bins
from gpuboost.data.binning.drift import FoldBins, fold_bins, may_drift
from gpuboost.data.binning.sparse import is_binned_by_entry
from gpuboost.data.categorical import assembly
from gpuboost.data.categorical.encoding import encode_categories
from gpuboost.data.categorical.rows import CodedRows
from gpuboost.data.categorical.target_statistics import fold_outcomes
from gpuboost.data.input.provenance import Given, provenance_of
from gpuboost.data.input.schemas import (
    extend_schema,
    merge_schemas,
    warn_of_unread_text,
    with_text_read,
)
from gpuboost.data.input.source import Source
from gpuboost.data.iterator import Stream
from gpuboost.data.row_info import RowInfo
from gpuboost.model.provenance import Provenance
from gpuboost.model.schema import Schema
from gpuboost.params import Params


class MatrixBins:
    source: Source
    _info: RowInfo
    _given: Sequence[Given] = ()  # only where `source` no longer shows it
    _binned: tuple[tuple[int, Schema], BinnedTable] | None = None
    _marked: set[int] | None = None  # the user's categories, where `source` no longer shows them

    @property
    def entry_count(self) -> int | None:
        """How many entries are stored, if bins are kept for those alone."""
        numbers = self.source.numbers
        if isinstance(numbers, SparseBinnedTable):
            return len(numbers.store.entries.keys)
        return numbers.entry_count if is_binned_by_entry(numbers) else None

    def training_schema(self, workers: Workers = ALONE, schema: Schema | None = None) -> Schema:
        """That of all workers' rows, or a continued model's `schema`, with new categories."""
        source = self.source if schema is None else self.source.widened(schema).typed_as(schema)
        return agreed_schema(source, workers, schema)

    def training_bins(
        self,
        backend: Backend,
        params: Params,
        targets: Targets,
        workers: Workers = ALONE,
        schema: Schema | None = None,
        by_fold: FoldBins | None = None,
    ) -> Bins:
        is_new, schema = schema is None, self.training_schema(workers, schema)
        if is_new:
            warn_of_unread_text(
                schema, self.source.marked if self._marked is None else self._marked
            )
        source = self.source.conform(schema)
        numbers = self._number_bins(backend, source, schema, params.max_bin, workers)
        if not source.coded:
            return numbers.store_on(backend) if by_fold is None else by_fold.store
        table = CodedRows.of(backend, source, numbers.store)
        outcomes = fold_outcomes(backend, targets, table.backend, params, workers)
        encoding = encode_categories(table, schema, outcomes, params, workers)
        if by_fold is None:
            return assembly.training_bins(backend, numbers.cuts.layout, table, encoding)
        table = CodedRows.of(backend, source, by_fold.store)
        return assembly.training_bins(backend, by_fold.store.layout, table, encoding)

    def fold_bins(
        self, backend: Backend, max_bin: int, train: NDArray[np.bool_], test: NDArray[np.bool_]
    ) -> FoldBins | None:
        """With each fold's own cuts of the features that drift, if any does."""
        if not may_drift(train, test):
            return None
        source = self.source.conform(schema := self.training_schema())
        shared = self._number_bins(backend, source, schema, max_bin, ALONE)
        if shared is source.numbers or isinstance(shared, SparseBinnedTable):
            return None
        weights = self._info.row_weight
        return fold_bins(backend, source.numbers, shared, weights, (train, test), max_bin)

    def evaluation_bins(self, backend: Backend, schema: Schema, layout: BinLayout) -> Bins:
        source, of_numbers = self.source.conform(schema), assembly.number_layout(schema, layout)
        kept = self._binned  # read once: another thread may replace it
        binned = kept[1] if kept and kept[0][1] == schema else None
        if isinstance(source.numbers, BinnedTable):
            binned = source.numbers
        if binned is not None and assembly.same_cuts(binned.cuts.layout, of_numbers):
            store = binned.store if source.coded else binned.store_on(backend)
        elif isinstance(self.source.numbers, BinnedTable):
            raise ValueError(
                "An evaluation QuantileDMatrix must share the training matrix's bins: "
                "make it with ref=dtrain."
            )
        else:
            store = bin_numbers(backend, source.numbers, of_numbers)
        return assembly.evaluation_bins(backend, layout, store, source)

    def provenance(
        self, backend: Backend, schema: Schema, max_bin: int, workers: Workers
    ) -> Provenance:
        """What a model records of all workers' tables, after `training_bins`."""
        kept = self._binned
        if kept is not None and kept[0] == (max_bin, schema):
            binned = kept[1]
        else:
            binned = self._number_bins(
                backend, self.source.conform(schema), schema, max_bin, workers
            )
        return provenance_of(
            self._given or [Given.of(self.source.widened(schema))], schema, binned.cuts, workers
        )

    def _number_bins(
        self, backend: Backend, source: Source, schema: Schema, max_bin: int, workers: Workers
    ) -> BinnedTable:
        if isinstance(source.numbers, BinnedTable):
            if source.numbers.cuts.bin_limit != value_bins(max_bin):
                raise ValueError(
                    f"max_bin is {max_bin}, but the QuantileDMatrix was binned with another. "
                    "Give both the same max_bin."
                )
            return source.numbers
        kept = self._binned
        if kept is None or kept[0] != (max_bin, schema) or workers.count > 1:
            self._binned = kept = None  # frees the old bins first
            weight = self._info.checked_weight(backend, workers)
            binned = quantize(backend, source.numbers, weight, max_bin, workers)
            self._binned = kept = (max_bin, schema), binned
        return kept[1]


def agreed_schema(own: Source | Stream, workers: Workers, trained: Schema | None) -> Schema:
    merged = merge_schemas(workers.gather(own.schema))
    return with_text_read(merged, own.marked) if trained is None else extend_schema(trained, merged)
