"""The seam between our code and a GPU: CuPy stands behind it, or the test emulator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.sources import Value

Dimensions = tuple[int, ...]


@dataclass(frozen=True)
class DeviceLimits:
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_per_block: int  # with the opt-in
    shared_bytes_per_multiprocessor: int


@dataclass(frozen=True, eq=False)
class ForeignArray:
    """Device memory that another library owns."""

    pointer: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object


class Event(Protocol):
    """A point in a stream's work."""

    def synchronize(self) -> None:
        """Block the host until the work before this point is done."""


class Function(Protocol):
    """A compiled kernel."""

    def __call__(
        self,
        grid: Dimensions,
        block: Dimensions,
        values: tuple[Value, ...],
        shared_bytes: int,
        arguments: tuple[Any, ...],
    ) -> None:
        """Enqueue it. `values` are the `arguments` as the hardware takes them."""


class Communicator(Protocol):
    """One GPU's place in a group of them."""

    def all_reduce(self, array: DeviceArray) -> None:
        """Enqueue the sum of an int64 array over the group."""

    def abort(self) -> None:
        """Leave the group, and stop the sums that are waiting for others."""


class Driver(Protocol):
    """Unchecked operations on one GPU. `Device` documents and checks them.

    Work goes to one stream for all threads, except that a capturing thread's goes to its graph.
    """

    index: int
    limits: DeviceLimits

    def allocate(self, nbytes: int) -> tuple[int, object]:
        """An address and its owner, or MemoryError."""

    def free_bytes(self) -> int: ...

    def pool_bytes(self) -> tuple[int, int]:
        """What our arrays use, and what is held for them, the freed ones' memory included."""

    def release(self) -> None: ...

    def release_caches(self) -> None:
        """Make the process's other libraries give back the freed memory that they keep."""

    def pinned(self, nbytes: int, pooled: bool = True) -> NDArray[np.uint8]: ...

    def zero(self, array: DeviceArray) -> None: ...

    def copy(self, source: DeviceArray, target: DeviceArray) -> None: ...

    def upload(self, host: NDArray[Any], out: DeviceArray) -> None: ...

    def download(self, array: DeviceArray, host: NDArray[Any]) -> None: ...

    def start_upload(self, pinned: NDArray[Any], out: DeviceArray, after: Any) -> Event: ...

    def start_download(self, array: DeviceArray, pinned: NDArray[Any]) -> Event: ...

    def record(self) -> Event: ...

    def wait(self, event: Any) -> None: ...

    def synchronize(self) -> None: ...

    def sort(self, keys: DeviceArray) -> None: ...

    def load(self, source: str, name: str) -> Function: ...

    def capture(self, work: Callable[[], None]) -> Callable[[], None]: ...

    def group_address(self) -> str | None:
        """What tells this GPU from the host's others; None if it cannot join a group."""

    def new_group(self) -> Any:
        """A name, which can be pickled, under which GPUs meet."""

    def join_group(self, group: Any, rank: int, count: int) -> Communicator:
        """Block until all have joined."""

    def borrow(self, user_array: Any) -> ForeignArray: ...

    def fetch(self, user_array: Any) -> NDArray[Any]:
        """A copy on the host."""

    def export(self, array: DeviceArray, like: Any) -> Any: ...
