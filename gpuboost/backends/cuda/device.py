"""What launch code may do with a GPU, checked in the same way on hardware and on the emulator."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuboost.backends.contracts.memory import Array, Shape
from gpuboost.backends.cuda.arrays import DeviceArray, as_shape
from gpuboost.backends.cuda.driver import (
    Communicator,
    DeviceLimits,
    Driver,
    Event,
    ForeignArray,
    Function,
)
from gpuboost.backends.cuda.foreign import device_of
from gpuboost.backends.cuda.sources import (
    Defines,
    Signature,
    kernel_files,
    kernel_source,
    read_signatures,
)
from gpuboost.backends.cuda.staging import LEAST_STAGED_BYTES, Staging, convert
from gpuboost.backends.idle_fits import close_idle_fits
from gpuboost.numerics.bfloat16 import BFLOAT16, as_bits, is_bfloat16, widened
from gpuboost.runtime.errors import OutOfMemoryError

__all__ = ["Device", "DeviceLimits", "Event", "Kernel"]

MEMORY_LIMIT_VARIABLE = "GPUBOOST_MEMORY_LIMIT"

Result = TypeVar("Result")


@dataclass(frozen=True)
class Kernel:
    """The `extern "C"` function `name` of `kernels/<file>.cu`, compiled with these macros."""

    file: str
    name: str
    defines: Defines = ()


class _Capture(threading.local):
    operands: list[object] | None = None  # of the graph that this thread is recording


class Device:
    """The `Memory` contract, launches and overlapped transfers. Threads may share it."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.name = f"cuda:{driver.index}"
        self._loaded: dict[Kernel, tuple[Signature, Function]] = {}
        self._staging = Staging(driver)
        self._capture = _Capture()
        self._disabled_because = ""
        self.memory_limit: int | None = None  # on the bytes of all live arrays
        if given := os.environ.get(MEMORY_LIMIT_VARIABLE):
            self.memory_limit = read_memory_limit(MEMORY_LIMIT_VARIABLE, given)

    @property
    def limits(self) -> DeviceLimits:
        return self.driver.limits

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
        grid = grid if isinstance(grid, tuple) else (grid,)
        if 0 in grid:  # CuPy would run one block
            return
        self._enqueuing(arguments)
        signature, function = self._loaded.get(kernel) or self._load(kernel)
        try:
            values = signature.convert(arguments)
        except (TypeError, OverflowError) as error:
            error.add_note(f"In a launch of {kernel.name}({', '.join(signature.declarations)}).")
            raise
        block = block if isinstance(block, tuple) else (block,)
        function(grid, block, values, int(shared_bytes), arguments)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        self._outside_capture("capture")
        operands: list[object] = []
        self._capture.operands = operands
        try:
            run_graph = self.driver.capture(work)
        finally:
            self._capture.operands = None

        def replay() -> None:
            self._enqueuing(operands)  # a graph holds only addresses: this keeps its arrays alive
            run_graph()

        return replay

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        self._outside_capture("allocate")
        lengths, element = as_shape(shape), np.dtype(dtype)
        if min(lengths, default=0) < 0:
            raise ValueError(f"Cannot allocate an array of shape {lengths}.")
        nbytes = math.prod(lengths) * element.itemsize
        if self.memory_limit is not None:
            self._keep_within(self.memory_limit, nbytes)
        # Never empty, so that only None is a null pointer.
        pointer, owner = self._with_room(nbytes, self.driver.allocate, max(nbytes, 1))
        return DeviceArray(pointer, lengths, element, owner)

    def zero(self, array: Array) -> None:
        self._enqueuing(array)
        if array.nbytes:
            self.driver.zero(array)

    def copy(self, source: Array, target: Array) -> None:
        self._enqueuing((source, target))
        _check_sizes(source, target)
        if source.nbytes:
            self.driver.copy(source, target)

    def upload(self, host: NDArray[Any], out: Array | None = None) -> Array:
        self._outside_capture("upload")
        host = np.asarray(host, order="C")
        if out is None:
            out = self.empty(host.shape, host.dtype)
        if host.dtype != out.dtype:
            raise TypeError(f"Cannot upload {host.dtype} into {out!r}.")
        _check_sizes(host, out)
        if host.nbytes >= LEAST_STAGED_BYTES:
            self._staging.upload(host, out)
        elif host.nbytes:
            self.driver.upload(host, out)
        return out

    def upload_as(self, host: NDArray[Any], dtype: np.dtype[Any]) -> Array:
        """A copy of a flat array in a type no wider. A large one is converted as it is staged."""
        if host.nbytes < LEAST_STAGED_BYTES:
            return self.upload(convert(host, np.empty(host.shape, dtype)))
        out = self.empty(host.shape, dtype)
        self._staging.upload(host, out)
        return out

    def download(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        self._outside_capture("download")
        host = np.empty(array.shape, array.dtype) if out is None else _contiguous(out)
        if host.dtype != array.dtype:
            raise TypeError(f"Cannot download {array!r} into {host.dtype}.")
        _check_sizes(array, host)
        if host.nbytes >= LEAST_STAGED_BYTES:
            self._staging.download(array, host)
        elif host.nbytes:
            self.driver.download(array, host)
        return host

    def sort(self, keys: Array) -> None:
        """Sort a 1-D array of unsigned integers in place. It needs as much memory again."""
        self._outside_capture("sort")
        if keys.ndim != 1 or keys.dtype.kind != "u":
            raise TypeError(f"Cannot sort {keys!r}: keys must be 1-D and unsigned.")
        if keys.size > 1:
            self._with_room(keys.nbytes, self.driver.sort, keys)

    def pinned(self, nbytes: int, pooled: bool = True) -> NDArray[np.uint8]:
        """Page-locked host memory for `start_upload` and `start_download`.

        The pool makes it quick to get, but rounds sizes up and never gives memory back.
        """
        self._outside_capture("allocate")
        return self.driver.pinned(max(nbytes, 1), pooled)[:nbytes]

    def start_upload(self, pinned: NDArray[Any], out: Array, after: Event | None = None) -> Event:
        """Copy beside running kernels, once `after` (or else all work enqueued so far) is done.

        `wait` for the event before a kernel reads `out`; synchronise it before refilling `pinned`.
        """
        self._outside_capture("upload")
        _check_sizes(_contiguous(pinned), out)
        return self.driver.start_upload(pinned, out, after or self.driver.record())

    def start_download(self, array: Array, pinned: NDArray[Any]) -> Event:
        """Copy after the work enqueued so far. Synchronise the event before reading `pinned`."""
        self._outside_capture("download")
        _check_sizes(array, _contiguous(pinned))
        return self.driver.start_download(array, pinned)

    def record(self) -> Event:
        """The end of the work enqueued so far."""
        self._outside_capture("record an event")
        return self.driver.record()

    def wait(self, event: Event) -> None:
        """Hold later work back until `event`, without blocking the host."""
        self._outside_capture("wait")
        self.driver.wait(event)

    def synchronize(self) -> None:
        self._outside_capture("synchronise")
        self.driver.synchronize()

    def release(self) -> None:
        if not self._disabled_because:  # clean-up must not hide the error that led to it
            self._outside_capture("release memory")
            self.driver.release()

    def free_bytes(self, enough: float = math.inf) -> int:
        self._outside_capture("measure memory")
        free = self.driver.free_bytes()
        if self._within_limit(free) < enough:
            close_idle_fits()
            if free < enough:
                self.driver.release_caches()
            free = self.driver.free_bytes()
        return self._within_limit(free)

    def affordable_bytes(self, wanted: int) -> int:
        return min(wanted, self.free_bytes(2 * wanted) // 2)

    def all_reduce(self, communicator: Communicator, array: Array) -> None:
        """Enqueue the sum, in place, of an int64 array over the communicator's GPUs."""
        self._outside_capture("sum over GPUs")
        if array.dtype != np.int64:
            raise TypeError(f"Cannot sum {array!r} over GPUs: only int64 sums have no order.")
        if array.nbytes:
            communicator.all_reduce(array)

    def borrow(self, user_array: Any) -> ForeignArray:
        """A user's device array. Later work sees what they have enqueued on it so far."""
        borrowed = self.driver.borrow(self._readable(user_array))
        return replace(borrowed, dtype=BFLOAT16) if is_bfloat16(user_array) else borrowed

    def fetch(self, user_array: Any) -> NDArray[Any]:
        """A host copy of a user's device array."""
        host = self.driver.fetch(self._readable(user_array))
        return widened(host) if is_bfloat16(user_array) else host

    def export(self, array: Array, like: Any) -> Any:
        """A finished copy that the user owns, in torch if `like` is a tensor and else in CuPy."""
        self._outside_capture("export an array")
        return self._with_room(array.nbytes, self.driver.export, array, like)

    def compile_all(self) -> int:
        """Load every kernel, with its file's default macros. Returns the number of files."""
        files = kernel_files()
        for file in files:
            for name in read_signatures(kernel_source(file)):
                self._load(Kernel(file, name))
        return len(files)

    def disable(self, reason: str) -> None:
        """Refuse all further work."""
        self._disabled_because = reason

    def _load(self, kernel: Kernel) -> tuple[Signature, Function]:
        source = kernel_source(kernel.file, kernel.defines)
        signatures = read_signatures(source)
        if kernel.name not in signatures:
            raise LookupError(f"{kernel.file}.cu has no kernel named {kernel.name}.")
        if self._capture.operands is None:
            self.free_bytes(enough=1)  # code takes memory too, from the driver's reserve
        self._loaded[kernel] = signatures[kernel.name], self.driver.load(source, kernel.name)
        return self._loaded[kernel]

    def _enqueuing(self, operand: object) -> None:
        if self._disabled_because:
            raise RuntimeError(self._disabled_because)
        if self._capture.operands is not None:
            self._capture.operands.append(operand)

    def _outside_capture(self, action: str) -> None:
        if self._capture.operands is not None:
            raise RuntimeError(f"Cannot {action} while a graph is being captured.")
        if self._disabled_because:
            raise RuntimeError(self._disabled_because)

    def _readable(self, user_array: Any) -> Any:
        self._outside_capture("import an array")
        if (holder := device_of(user_array)) != self.name:
            raise ValueError(
                f"The array is on {holder}, but the model runs on {self.name}. "
                f'Pass device="{holder}", or move the array.'
            )
        if getattr(user_array, "requires_grad", False):
            user_array = user_array.detach()
        return as_bits(user_array) if is_bfloat16(user_array) else user_array

    def _with_room(self, nbytes: int, allocate: Callable[..., Result], *arguments: Any) -> Result:
        """Memory that pools merely cache is no reason to fail."""
        with suppress(MemoryError):
            return allocate(*arguments)
        close_idle_fits()
        self.driver.release()
        self.driver.release_caches()
        try:
            return allocate(*arguments)
        except MemoryError:
            raise self._out_of_memory(nbytes) from None

    def _within_limit(self, free: int) -> int:
        if self.memory_limit is None:
            return free
        return min(free, max(self.memory_limit - self.driver.pool_bytes()[0], 0))

    def _keep_within(self, limit: int, nbytes: int) -> None:
        used, held = self.driver.pool_bytes()
        if used + nbytes > limit:
            close_idle_fits()
            used, held = self.driver.pool_bytes()
        if used + nbytes > limit:
            raise self._out_of_memory(nbytes)
        if held + nbytes > limit:
            self.driver.release()

    def _out_of_memory(self, nbytes: int) -> MemoryError:
        return OutOfMemoryError(
            f"Out of memory on {self.name}: {nbytes / 1e6:,.1f} MB more are needed, and "
            f"{self.free_bytes(0) / 1e6:,.1f} MB are free. Free other arrays on the GPU, "
            'pass the data as a host array or a DataIter, or pass device="cpu".'
        )


def read_memory_limit(name: str, value: float | str) -> int:
    try:
        limit = int(float(value))
    except (TypeError, ValueError, OverflowError):
        limit = 0
    if limit <= 0:
        raise ValueError(f"{name} must be a positive number of bytes, such as 4e9, not {value!r}.")
    return limit


def _check_sizes(source: Array, target: Array) -> None:
    if source.nbytes != target.nbytes:
        raise ValueError(f"Cannot copy {source.nbytes} bytes into {target.nbytes}.")


def _contiguous(host: NDArray[Any]) -> NDArray[Any]:
    if not host.flags.c_contiguous:
        raise ValueError("The host side of this transfer must be C-contiguous.")
    return host
