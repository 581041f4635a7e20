"""Arrays that live where a backend computes, and the few things host code may do with them."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from numpy.typing import DTypeLike, NDArray

# Opaque and C-contiguous. Host code may read `shape`, `dtype` and `nbytes`, slice the leading
# axis, and call `reshape(shape)` or `view(dtype)`; only stages and `download` see the contents.
Array: TypeAlias = Any
Shape: TypeAlias = int | tuple[int, ...]


class Memory(Protocol):
    """On a GPU every call but `download` and `synchronize` only enqueues work, in order."""

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An array with undefined contents. Structured dtypes stand for the kernels' structs."""

    def zero(self, array: Array) -> None:
        """Set every byte to zero."""

    def upload(self, host: NDArray[Any], out: Array | None = None) -> Array:
        """A copy of `host`, in `out` if given. The caller may reuse `host` at once."""

    def download(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """A host copy, made after all enqueued work, in the C-contiguous `out` if given."""

    def copy(self, source: Array, target: Array) -> None:
        """Copy between arrays of the same size in bytes."""

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record `work` without running it, and return a function that runs it.

        `work` may not allocate, transfer or synchronise, and its arguments are frozen.
        """

    def synchronize(self) -> None:
        """Wait for all enqueued work."""

    def release(self) -> None:
        """Give memory that no array uses back to the system."""
