"""The matrices that keep only a table's bins."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.backends.interrupts import interruptible
from gpuboost.backends.select import select_backend
from gpuboost.data.binning.binned import (
    Numbers,
    binned_by,
    quantize,
)
from gpuboost.data.binning.origin import Origin
from gpuboost.data.input.provenance import Given
from gpuboost.data.input.source import Source
from gpuboost.data.iterator import DataIter, Stream
from gpuboost.data.matrix import DMatrix, borrowed_matrix, missing_marker
from gpuboost.data.matrix_bins import agreed_schema
from gpuboost.params import Params
from gpuboost.runtime.positional import by_position

# A table up to this size also keeps its cells, so that any model can read it exactly.
MAX_KEPT_CELLS = 1 << 22


class QuantileDMatrix(DMatrix):
    """A table that is binned at once, and of which only the bins are kept, unless it is small.

    Args:
        data: as for `DMatrix`, or a `DataIter`.
        max_bin: must be that of training. By default it is `ref`'s, or 256.
        ref: the training matrix, whose bins an evaluation set must share.
        device: where to bin. By default where the data lies, or else on a GPU if there is one.
    """

    @by_position(
        "weight base_margin missing silent feature_names feature_types nthread max_bin "
        "ref group qid label_lower_bound label_upper_bound feature_weights "
        "enable_categorical max_quantile_batches data_split_mode"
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
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        device: str | None = None,
        workers: Workers = ALONE,
        **options: Any,
    ) -> None:
        self._take_options(options)
        if ref is not None and not isinstance(ref, DMatrix):
            raise TypeError(f"ref must be the training matrix, not {type(ref).__name__}.")
        if max_bin is None and isinstance(ref, QuantileDMatrix):
            max_bin = ref.max_bin
        self.missing = missing = missing_marker(missing, None if ref is None else ref.missing)
        params = Params.parse({"max_bin": max_bin, "nthread": nthread, "device": device})
        self.max_bin: int = params.max_bin
        fields = {"label": label, "weight": weight, "base_margin": base_margin}
        fields |= {"group": group, "qid": qid}
        fields |= {"label_lower_bound": label_lower_bound, "label_upper_bound": label_upper_bound}
        trained = None if ref is None else ref.training_schema(workers)
        numbers: Numbers
        if isinstance(data, DataIter):
            if any(value is not None for value in fields.values()):
                raise ValueError("With a DataIter, give labels and weights to its input_data.")
            stream = Stream(data, missing, feature_names, feature_types)
            schema = agreed_schema(stream, workers, trained)
            self._info, numbers, lies_on = stream.info, stream.numbers(schema), stream.device
            self._given = [each.conform(schema) for each in stream.given]
            self._marked = stream.marked
            del stream.info
        else:
            self._borrow(data, missing, feature_names, feature_types, **fields)
            schema = agreed_schema(self.source, workers, trained)
            self._given = [Given.of(self.source).conform(schema)]
            self._marked, conformed = self.source.marked, self.source.conform(schema)
            exact, self.source = self.source if ref is None else conformed, conformed
            numbers, lies_on = self.source.numbers, self.device
        backend = select_backend(params.device if device else lies_on or "auto", params.nthread)
        self._info.settle(backend)
        if ref is None or trained is None:
            weights = self._info.checked_weight(backend, workers)
            binned = quantize(backend, numbers, weights, self.max_bin, workers)
        else:
            like = ref.source.conform(trained)
            cuts = ref._number_bins(backend, like, trained, self.max_bin, workers).cuts
            binned = binned_by(backend, numbers, cuts)
        is_streamed = isinstance(data, DataIter)
        coded = stream.coded(schema) if is_streamed else self.source.coded
        self.source = Source.of_schema(schema, binned, coded).snapshot()
        is_small = self.num_row() * self.num_col() <= MAX_KEPT_CELLS
        if is_streamed:
            if is_small and lies_on is None:
                self._unbinned = replace(self.source, numbers=numbers.take(range(self.num_row())))
        else:
            with suppress(MemoryError):  # a full GPU can do without it
                self._unbinned = exact.snapshot() if is_small else None
            how: dict[str, Any] = {"feature_names": feature_names, "feature_types": feature_types}
            how["missing"] = missing
            self._origin = Origin(
                data, lambda table: borrowed_matrix(table, **how).source.conform(schema).numbers
            )
        is_sparse = any(each.has_missing is not None for each in self._given)
        as_zero = is_sparse and missing != 0 and not schema.xgboost_rules
        self.source = replace(self.source, binned_absent=as_zero, borrows_cuts=ref is not None)


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix`, whose bins stay in host memory and are paged when a GPU lacks room.

    Nothing is written to disk, and the fit chooses what to page, whatever `cache_host_ratio` says.
    """

    def __init__(
        self,
        data: DataIter,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
        *,
        device: str | None = None,
    ) -> None:
        super().__init__(
            data, missing=missing, nthread=nthread, max_bin=max_bin, ref=ref, device=device
        )
