"""The codes of a categorical column, wherever they lie. Recoding waits for the backend."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.categories import NO_CATEGORY
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import select_backend

FIRST_ROWS_SCANNED = 1 << 12


def code_type(category_count: int) -> np.dtype[Any]:
    """The narrowest that also holds the code after the last."""
    return np.min_scalar_type(-category_count - 2)


@dataclass(eq=False)
class Codes:
    """A row's code is `lookup[stored]`, or with no `lookup` the stored code itself."""

    stored: Array  # [rows], below `stored_count`; it may be the user's memory
    stored_count: int
    gpu: Backend | None = None  # the one that holds `stored`
    lookup: NDArray[np.integer] | None = None  # its last entry is NO_CATEGORY, and for it

    def __len__(self) -> int:
        return len(self.stored)

    def recoded(self, lookup: NDArray[np.integer]) -> "Codes":
        recoded = copy.copy(self)  # keeps what is known of the stored codes
        recoded.lookup = lookup if self.lookup is None else lookup[self.lookup]
        return recoded

    def host(self) -> NDArray[np.integer]:
        stored = self._stored_on_host()
        return stored if self.lookup is None else self.lookup.take(stored)

    def on(self, backend: Backend) -> Array:
        """Not to be written to."""
        stored = self.stored_on(backend)
        if self.lookup is None:
            return stored
        codes = backend.empty(len(self), self.lookup.dtype)
        backend.categories.look_up(stored, self.lookup, codes)
        return codes

    def stored_on(self, backend: Backend) -> Array:
        if self.gpu is not None and self.gpu.name == backend.name:
            return self.stored
        stored = self._stored_on_host()
        if not backend.on_gpu:
            return stored
        return backend.upload(stored.astype(code_type(self.stored_count), copy=False))

    def floats(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """The code for each stored code and last for NO_CATEGORY, with NaN for missing."""
        return _as_floats(self._full_lookup(), dtype)

    def host_floats(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        if len(self) < self.stored_count:
            return _as_floats(self.host(), dtype)
        return self.floats(dtype).take(self._stored_on_host())

    def used(self) -> list[int]:
        """The codes that some row has, ascending."""
        used = self._stored_used
        if self.lookup is not None:
            used = np.unique(self.lookup[used])
        codes: list[int] = used[used != NO_CATEGORY].tolist()
        return codes

    def count(self, codes: list[int]) -> int:
        """The rows that have one of these codes, among those with a stored code."""
        used = self._stored_used
        chosen = used[np.isin(used if self.lookup is None else self.lookup[used], codes)]
        return int(self._stored_counts[chosen].sum()) if len(chosen) else 0

    def take(self, rows: range | NDArray[np.int64]) -> "Codes":
        if isinstance(rows, range):
            return replace(self, stored=self.stored[rows.start : rows.stop])
        holder = self.gpu or select_backend("cpu", 0)
        return replace(self, stored=holder.categories.take([self.stored], rows)[0])

    def snapshot(self) -> "Codes":
        """The same codes, in memory that the user cannot change. Those on a GPU are ours."""
        if self.gpu is not None:
            return self
        return replace(self, stored=self.stored.astype(code_type(self.stored_count)))

    def _stored_on_host(self) -> NDArray[np.integer]:
        stored: NDArray[np.integer] = (
            self.stored if self.gpu is None else self.gpu.download(self.stored)
        )
        return stored

    def _full_lookup(self) -> NDArray[np.integer]:
        if self.lookup is not None:
            return self.lookup
        return np.append(np.arange(self.stored_count), NO_CATEGORY)

    @cached_property
    def _stored_counts(self) -> NDArray[np.int64]:
        holder = self.gpu or select_backend("cpu", 0)
        return holder.categories.sums(self.stored, self.stored_count).by_category[0, 0, 1:]

    @cached_property
    def _stored_used(self) -> NDArray[np.integer]:
        if self.gpu is not None:
            return np.flatnonzero(self._stored_counts)
        if len(self) < self.stored_count:
            return np.array(sorted(set(self.stored.tolist()) - {NO_CATEGORY}), np.intp)
        # The first rows usually show every category, and the others then need no reading.
        is_used = np.zeros(self.stored_count + 1, np.bool_)
        start, stop = 0, FIRST_ROWS_SCANNED
        while start < len(self) and not is_used[:-1].all():
            is_used[self.stored[start:stop]] = True
            start, stop = stop, 2 * stop
        return np.flatnonzero(is_used[:-1])


def _as_floats(codes: NDArray[np.integer], dtype: np.dtype[Any]) -> NDArray[Any]:
    floats = codes.astype(dtype)
    floats[codes == NO_CATEGORY] = np.nan
    return floats
