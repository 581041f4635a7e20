"""The user's table behind a matrix that kept only its bins, for as long as the user keeps it."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.binning.binned import BinnedTable, SparseBinnedTable, binned_by
from gpuboost.data.input.tables import Table


class Origin:
    """It does not keep the table alive, and a pickle leaves it behind."""

    def __init__(self, data: Any = None, read: Callable[[Any], Table] | None = None) -> None:
        self._data: Callable[[], Any] = lambda: None
        self._read = read
        with suppress(TypeError):  # a list takes no weak reference
            self._data = weakref.ref(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, ()

    def numbers(self, binned: BinnedTable) -> Table | None:
        """Those of the table, unless it is gone, or has changed so that it has other bins."""
        if (data := self._data()) is None or self._read is None:
            return None
        with suppress(ValueError, TypeError):  # its columns have changed
            numbers = self._read(data)
            again = binned_by(binned.store.backend, numbers, binned.cuts)
            if all(np.array_equal(*pair) for pair in zip(_bins(again), _bins(binned), strict=True)):
                return numbers
        return None


def _bins(table: BinnedTable) -> list[NDArray[Any]]:
    if isinstance(table, SparseBinnedTable):
        return [table.store.entries.row_starts, table.store.entries.keys]
    return [table.store.host_columns()]
