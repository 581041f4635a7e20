"""The seam between launch code and a GPU: CuPy stands behind it, or the test emulator."""

from dataclasses import dataclass
from typing import Protocol

from gpuboost.backends.contracts.memory import Array, Memory


@dataclass(frozen=True)
class DeviceLimits:
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_per_block: int  # with the opt-in
    shared_bytes_per_multiprocessor: int


@dataclass(frozen=True)
class Kernel:
    """The `extern "C"` function `name` of `kernels/<file>.cu`, compiled with these macros."""

    file: str
    name: str
    defines: tuple[tuple[str, str], ...] = ()


class Device(Memory, Protocol):
    limits: DeviceLimits

    def launch(
        self,
        kernel: Kernel,
        grid: int | tuple[int, ...],
        block: int | tuple[int, ...],
        *arguments: Array | int | float | None,
        shared_bytes: int = 0,
    ) -> None:
        """Enqueue a kernel; an empty grid does nothing.

        Arguments are checked against the kernel's signature. Numbers take the declared type, and
        None is a null pointer.
        """

    def sort(self, keys: Array) -> None:
        """Sort a 1-D array of unsigned integers in place. It cannot be captured."""
