"""Keeps what each round leaves on the backend, so that the host can fetch many rounds at once."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend

MOST_ROUNDS = 256


def round_capacity(round_bytes: int, most_bytes: int) -> int:
    return min(max(most_bytes // round_bytes, 1), MOST_ROUNDS)


class ResultBuffer:
    """Room for `capacity` copies of arrays shaped like the given ones."""

    def __init__(self, backend: Backend, arrays: Sequence[Array], most_bytes: int) -> None:
        self.backend = backend
        self.capacity = round_capacity(sum(array.nbytes for array in arrays), most_bytes)
        self._copies = [backend.empty((self.capacity, *a.shape), a.dtype) for a in arrays]
        self._count = 0

    def keep(self, arrays: Sequence[Array]) -> None:
        for array, copies in zip(arrays, self._copies, strict=True):
            self.backend.copy(array, copies[self._count])
        self._count += 1

    def fetch(self) -> list[NDArray[Any]]:
        """Each array's copies since the last fetch, along a new leading axis."""
        count, self._count = self._count, 0
        return [self.backend.download(copies[:count]) for copies in self._copies]
