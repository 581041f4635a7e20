"""A table's codes and the bins of its numbers, on the backend that encodes them."""

from dataclasses import dataclass

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import select_backend
from gpuboost.backends.storage import BinStore
from gpuboost.data.input.source import Source

# Beside codes and bins: a row's weight, key, draws and adjusted label, and up to 24 outcomes.
WORKING_BYTES_PER_ROW = 128
CODE_BYTES = 4  # at most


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
