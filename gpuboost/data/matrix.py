"""`DMatrix`: a table with its labels, under XGBoost's interface."""

import copy
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout
from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.backends.interrupts import interruptible
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import select_backend
from gpuboost.data.binning.binned import (
    BinnedTable,
)
from gpuboost.data.binning.coarseness import check_bins_suffice
from gpuboost.data.binning.origin import Origin
from gpuboost.data.categorical import assembly
from gpuboost.data.copies import copy_groups
from gpuboost.data.files import read_file
from gpuboost.data.getters import quantile_cuts, sparse_values
from gpuboost.data.input.containers import read_source
from gpuboost.data.input.fields import host_vector
from gpuboost.data.input.schemas import (
    match_columns,
)
from gpuboost.data.input.source import Source
from gpuboost.data.input.tables import SparseChunks, stacked
from gpuboost.data.input.target_names import Names
from gpuboost.data.iterator import DataIter, Stream
from gpuboost.data.matrix_bins import MatrixBins, agreed_schema
from gpuboost.data.matrix_fields import MatrixFields
from gpuboost.data.row_info import RowInfo
from gpuboost.data.saved import write_saved
from gpuboost.model.atomic import FilePath
from gpuboost.model.feature_categories import FeatureCategories
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.model.schema import NUMBER, Schema
from gpuboost.params.values import read_feature_weights
from gpuboost.runtime.positional import by_position

__all__ = ["DMatrix", "DataIter", "borrowed_matrix"]

_HARMLESS_OPTIONS = ("silent", "enable_categorical", "max_quantile_batches")
_UNIMPLEMENTED_OPTIONS = ("data_split_mode",)


class DMatrix(MatrixFields, MatrixBins):
    """A copy of a table, with its labels. It is binned when it is first trained on.

    Args:
        data: a frame, an array on the host or a GPU, a sparse matrix, a list of rows, a `DataIter`,
            or a path: of `save_binary`'s file, or of text with `?format=libsvm` or `?format=csv`.
        weight: for each row or, with `group` or `qid`, for each query in order of appearance.
        missing: a number that stands for a missing value, as NaN always does.
        feature_types: "c" makes a column of numbers a category.
        group: the number of rows of each query. `qid` names each row's query instead.
        label_lower_bound, label_upper_bound: for survival analysis, the bounds on each row's time.
    """

    missing: float | None = None  # the number that stands for NaN, if one does
    _unbinned: Source | None = None  # a small table whose `source` has only bins
    _origin = Origin()  # for when there is no such copy

    @by_position(
        "weight base_margin missing silent feature_names feature_types nthread group qid "
        "label_lower_bound label_upper_bound feature_weights enable_categorical "
        "data_split_mode"
    )
    @interruptible
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        **options: Any,
    ) -> None:
        self._take_options(options)
        fields = {"label": label, "weight": weight, "base_margin": base_margin}
        fields |= {"group": group, "qid": qid}
        fields |= {"label_lower_bound": label_lower_bound, "label_upper_bound": label_upper_bound}
        if isinstance(data, DataIter):
            self._gather(
                Stream(data, missing, feature_names, feature_types), missing_marker(missing)
            )
            self.set_info(**fields)
        elif isinstance(data, str | os.PathLike):
            found = read_file(data, missing_marker(missing))
            self.source, self.missing = found.source, found.missing
            self._info = RowInfo(found.source.row_count).updated(**found.fields)
            self.feature_weights = self.feature_weights or found.feature_weights
            self.set_info(feature_names=feature_names, feature_types=feature_types, **fields)
        else:
            self._borrow(data, missing, feature_names, feature_types, **fields)
            self._info.settle()
            self.source = self.source.snapshot()

    def _take_options(self, options: dict[str, Any]) -> None:
        check_options(options)
        if (weights := options.get("feature_weights")) is not None:
            self.feature_weights = read_feature_weights("feature_weights", host_vector(weights))

    def _gather(self, stream: Stream, missing: float | None) -> None:
        schema = agreed_schema(stream, ALONE, None)
        numbers = stacked([table.snapshot() for table in stream.numbers(schema).read()]).snapshot()
        self.source = Source.of_schema(schema, numbers, stream.coded(schema))
        self.missing, self._info, self._marked = missing, stream.info, stream.marked
        self._given = [given.conform(schema) for given in stream.given]

    def _borrow(
        self,
        data: Any,
        missing: float | None = None,
        feature_names: Any = None,
        feature_types: Any = None,
        **fields: Any,
    ) -> None:
        source, self.missing = read_source(data, missing), missing_marker(missing)
        source = source if feature_names is None else source.renamed(feature_names)
        self.source = source if feature_types is None else source.retyped(feature_types)
        self._info = RowInfo(source.row_count).updated(**fields)

    def num_row(self) -> int:
        return self.source.row_count

    def num_col(self) -> int:
        return len(self.source.types)

    def num_nonmissing(self) -> int:
        chunks = self.feature_chunks(select_backend("cpu", 0), self.schema)
        if isinstance(chunks, SparseChunks):
            return chunks.table.present_count()
        return sum(int(np.count_nonzero(chunk.values == chunk.values)) for chunk in chunks)

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.source.names is None else list(self.source.names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self.source = self.source.renamed(names)
        self._given = [replace(given, names=self.source.names) for given in self._given]

    @property
    def feature_types(self) -> list[str]:
        return list(self.training_schema().feature_types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        source = self.source if types is None else self.source.retyped(types)
        if isinstance(self.source.numbers, BinnedTable) and source.types != self.source.types:
            raise ValueError("A QuantileDMatrix is already binned: give feature_types to make it.")
        self.source = source

    @by_position(
        "label weight base_margin group qid label_lower_bound label_upper_bound "
        "feature_names feature_types feature_weights"
    )
    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        **options: Any,
    ) -> None:
        """Replace each field that is given."""
        self._take_options(options)
        fields = {"label": label, "weight": weight, "base_margin": base_margin}
        fields |= {"label_lower_bound": label_lower_bound, "label_upper_bound": label_upper_bound}
        info = self._info.updated(group, qid, **fields)
        info.settle()
        if feature_names is not None:
            self.feature_names = list(feature_names)
        self.feature_types = feature_types
        self._info = info
        if not (weight is None and group is None and qid is None):
            self._binned = None

    def get_data(self) -> Any:
        """The values as a CSR matrix, with NaN for a missing one and a code for a text."""
        schema = self.training_schema()
        types = list(schema.feature_types)
        for feature, known in schema.category_codes.items():
            if not any(isinstance(category, str) for category in known):
                types[feature] = NUMBER  # a model matches an array's numbers by value
        return sparse_values(self.source.conform(schema).retyped(types).table())

    def get_quantile_cut(self) -> tuple[NDArray[np.uint64], NDArray[np.float64]]:
        """Where each feature's values start, and the values: its bins' bounds, or its codes."""
        if isinstance(self.source.numbers, BinnedTable):
            return quantile_cuts(self.schema, self.source.numbers.cuts)
        if (kept := self._binned) is None:
            raise ValueError("A DMatrix has no cuts until it is trained on. Use a QuantileDMatrix.")
        return quantile_cuts(kept[0][1], kept[1].cuts)

    def get_categories(self, export_to_arrow: bool = False) -> FeatureCategories:
        """The categories of each categorical feature, by its name."""
        return FeatureCategories.of(self.training_schema())

    def save_binary(self, fname: FilePath, silent: bool = True) -> None:
        """Write a file that `DMatrix(fname)` reads. A failure leaves an old file whole."""
        if isinstance(self.source.numbers, BinnedTable):
            raise ValueError("A QuantileDMatrix no longer has its values: save a DMatrix instead.")
        write_saved(fname, self.source, self.missing, self._info, self.feature_weights)

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """The rows at these positions, with their labels, weights, margins and queries."""
        rows = host_vector(rindex)
        if rows.dtype == bool and rows.shape == (self.num_row(),):
            rows = np.flatnonzero(rows)
        if rows.ndim != 1 or (
            rows.size
            and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= self.num_row())
        ):
            raise ValueError(f"rindex must list rows by position, from 0 to {self.num_row() - 1}.")
        rows = rows.astype(np.int64)
        part = DMatrix.__new__(DMatrix)
        part.missing, part._given, part._marked = self.missing, self._given, self._marked
        part.feature_weights = self.feature_weights
        part.source, part._info = self.source.take(rows), self._info.take(rows)
        part._unbinned = self._unbinned and self._unbinned.take(rows)
        return part

    # What follows is for the trainer and the predictor.

    @property
    def schema(self) -> Schema:
        return self.source.schema

    @property
    def device(self) -> str | None:
        """The GPU that holds the raw table, if one does."""
        return self.source.numbers.device

    def row_groups(self) -> NDArray[np.integer] | None:
        """A dense code shared by rows that no split may part: a query's, or a row's copies."""
        label = self._info.label or self._info.label_lower_bound
        if self.query_of_row is not None or label is None:
            return self.query_of_row
        table = self.source.conform(self.schema).table()
        return copy_groups(table, self.get_float_info(label.name), self._info.weight is not None)

    def with_source(self, source: Source) -> "DMatrix":
        """The same rows and labels, with other features."""
        other = DMatrix.__new__(DMatrix)
        other.missing, other._info, other.source = self.missing, self._info, source
        return other

    def with_missing(self, missing: float | None) -> "DMatrix":
        """The matrix read with a model's marker for missing values, unless it has its own."""
        if missing is None or self.missing is not None:
            return self
        marked = copy.copy(self)
        marked.source = replace(self.source, numbers=self.source.numbers.with_missing(missing))
        marked.missing, marked._binned = missing, None
        return marked

    def for_prediction(self, model: Model) -> "DMatrix":
        """The matrix with numbers that take the model's paths, as bins of other cuts would not."""
        matrix = self.typed_for(model)
        if matrix._unbinned is None and isinstance(matrix.source.numbers, BinnedTable):
            try:
                check_bins_suffice(matrix.source, model)
                return matrix
            except ValueError:
                if (exact := matrix._unbinned_matrix()) is None:
                    raise
                return exact
        return matrix._unbinned_matrix() or matrix

    def typed_for(self, model: Model | None) -> "DMatrix":
        """The matrix, or its table if that was binned as other types than the model reads."""
        source = self.source
        if model is None or not isinstance(source.numbers, BinnedTable):
            return self
        order = match_columns(source.names, len(source.types), model.schema)
        differs = tuple(source.types[own] for own in order) != model.schema.as_given.feature_types
        if differs or (source.binned_absent and model.schema.xgboost_rules):
            return self._unbinned_matrix() or self
        return self

    def _unbinned_matrix(self) -> "DMatrix | None":
        """With the values that were binned, if they are still to be had."""
        if self._unbinned is not None:
            return self.with_source(self._exact_source)
        binned = self.source.numbers
        if not isinstance(binned, BinnedTable) or (numbers := self._origin.numbers(binned)) is None:
            return None
        return self.with_source(replace(self.source, numbers=numbers, binned_absent=False))

    def targets(self, backend: Backend, workers: Workers = ALONE) -> Targets:
        return self._info.targets(backend, workers)

    def base_margin(self, backend: Backend, targets: Names = None) -> Array | None:
        """float64 [outputs, rows]."""
        margin = self._info.base_margin
        return None if margin is None else margin.by_target(targets).on(backend)

    def feature_chunks(self, backend: Backend, schema: Schema) -> Iterator[FeatureChunk]:
        return self._exact_source.conform(schema).table().chunks(backend)

    def as_trained(
        self, backend: Backend, schema: Schema, layout: BinLayout, forest: Forest
    ) -> tuple[Forest, Iterator[FeatureChunk]]:
        """A forest and chunks that send each row where training bins of `layout` would."""
        forest, source = assembly.out_of_fold(forest, self._exact_source.conform(schema), layout)
        return forest, source.table().chunks(backend)

    @property
    def _exact_source(self) -> Source:
        return replace(self._unbinned or self.source, names=self.source.names)


def borrowed_matrix(data: Any, label: Any = None, **arguments: Any) -> DMatrix:
    """A `DMatrix` that copies nothing, for use while the caller's arrays cannot change."""
    matrix = DMatrix.__new__(DMatrix)
    arguments.pop("nthread", None)
    matrix._take_options({"feature_weights": arguments.pop("feature_weights", None)})
    matrix._borrow(data, label=label, **arguments)
    return matrix


def missing_marker(given: float | None, otherwise: float | None = None) -> float | None:
    """The number that `missing=given` names. NaN, which is always missing, names none."""
    return otherwise if given is None or math.isnan(float(given)) else float(given)


def check_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in ("feature_weights", *_HARMLESS_OPTIONS, *_UNIMPLEMENTED_OPTIONS):
            raise TypeError(f"A matrix takes no argument named {name!r}.")
        is_default = value is None or (isinstance(value, int) and value == 0)
        if name in _UNIMPLEMENTED_OPTIONS and not is_default:
            raise ValueError(f"gpuboost does not implement {name}.")
