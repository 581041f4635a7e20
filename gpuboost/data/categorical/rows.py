"""A table's codes and the bins of its numbers, on the backend that encodes them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import MISSING_BIN
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import select_backend
from gpuboost.backends.storage import BinStore
from gpuboost.data.input.source import Source

# Beside codes and bins: a row's weight, noise, key, draws, adjusted label and up to 24 outcomes.
WORKING_BYTES_PER_ROW = 128
CODE_BYTES = 4 + 1  # at most: a code, and its bin while labels are adjusted


@dataclass(frozen=True, eq=False)
class CodedSample:
    """Some rows of every worker, on the host."""

    codes: dict[int, NDArray[np.integer]]  # by feature
    number_bins: NDArray[np.uint8]  # [columns, rows]


@dataclass(frozen=True, eq=False)
class CodedRows:
    backend: Backend
    row_count: int
    codes: dict[int, Array]  # by feature
    number_bins: Array  # uint8 [columns, rows]

    @classmethod
    def of(cls, backend: Backend, source: Source, numbers: BinStore) -> "CodedRows":
        """On `backend` if it has room for them all at once, and otherwise on the host."""
        row_bytes = numbers.layout.column_count + CODE_BYTES * len(source.coded)
        needed = source.row_count * (row_bytes + WORKING_BYTES_PER_ROW)
        if backend.affordable_bytes(needed) < needed:
            backend = select_backend("cpu", 0)
        bins = numbers.column_copy if numbers.backend.name == backend.name else None
        if bins is None:
            bins = numbers.host_columns()
            bins = backend.upload(bins) if backend.on_gpu else bins
        codes = {feature: column.row_codes.on(backend) for feature, column in source.coded.items()}
        return cls(backend, source.row_count, codes, bins)

    @property
    def column_count(self) -> int:
        return len(self.number_bins) + len(self.codes)

    def sample(self, rows: NDArray[np.int64], workers: Workers) -> CodedSample:
        taken = self.backend.categories.take([self.number_bins, *self.codes.values()], rows)
        by_worker = workers.gather([self.backend.download(each) for each in taken])
        bins, *codes = (np.concatenate(own, axis=-1) for own in zip(*by_worker, strict=True))
        return CodedSample(dict(zip(self.codes, codes, strict=True)), bins)


def with_missing(table: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A table of bins, with the last entry that NO_CATEGORY reads."""
    return np.append(table, np.uint8(MISSING_BIN))
