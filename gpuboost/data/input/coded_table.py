"""Numbers and categories as the one table that trees read, in which a category is its code."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpuboost.backends.contracts.categories import CodedFeature
from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import gpu_categories
from gpuboost.data.input.columns import CodedColumn
from gpuboost.data.input.tables import ColumnTable, HostTable, Indices, JoinedTable, Table

MAX_EXACT_FLOAT32 = 1 << 24
MOST_CODE_BYTES = 256 << 20  # on a GPU at once
CODE_BYTES = 4  # at most


class CodedTable(Table):
    """A GPU gets the codes as they are stored, and looks them up itself."""

    def __init__(self, numbers: Table, coded: Mapping[int, CodedColumn]) -> None:
        self._numbers, self._coded = numbers, coded
        self.row_count, self.feature_count = numbers.row_count, numbers.feature_count + len(coded)
        is_narrow = all(len(each.categories) <= MAX_EXACT_FLOAT32 for each in coded.values())
        self._code_type = np.dtype(np.float32 if is_narrow else np.float64)
        self.dtype = np.result_type(numbers.dtype, self._code_type)
        self.device = numbers.device

    def chunks(self, backend: Backend, whole: bool = False) -> Iterator[FeatureChunk]:
        if not backend.on_gpu:
            return self.on_host().chunks(backend, whole)
        return self._gpu_chunks(backend, whole)

    def _gpu_chunks(self, backend: Backend, whole: bool) -> Iterator[FeatureChunk]:
        room = backend.affordable_bytes(MOST_CODE_BYTES) // 2
        step = max(1, self.row_count if whole else room // (CODE_BYTES * len(self._coded)))
        for start in range(0, self.row_count, step):
            rows = range(start, min(start + step, self.row_count))
            numbers = self._numbers if len(rows) == self.row_count else self._numbers.take(rows)
            coded = [
                CodedFeature(
                    f, c.row_codes.take(rows).stored_on(backend), c.row_codes.floats(self.dtype)
                )
                for f, c in self._coded.items()
            ]
            chunks = numbers.chunks(backend, whole) if numbers.feature_count else ()
            for chunk in gpu_categories(backend).join(chunks, coded, self.feature_count, whole):
                yield replace(chunk, first_row=start + chunk.first_row)

    def take(self, rows: Indices) -> Table:
        coded = {feature: column.take(rows) for feature, column in self._coded.items()}
        return CodedTable(self._numbers.take(rows), coded)

    def select(self, features: Indices) -> Table:
        return self.on_host().select(features)

    def snapshot(self) -> Table:
        return self.on_host().snapshot()

    def on_host(self) -> HostTable:
        return self._joined

    @cached_property
    def _joined(self) -> HostTable:
        floats = [column.row_codes.host_floats(self._code_type) for column in self._coded.values()]
        others = [feature for feature in range(self.feature_count) if feature not in self._coded]
        codes = ColumnTable(self.row_count, floats)
        return JoinedTable([(self._numbers, others), (codes, list(self._coded))])
