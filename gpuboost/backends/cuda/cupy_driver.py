"""The `Driver` seam on a real GPU. This is the only module that imports CuPy."""

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from gpuboost.backends.cuda import libcuda
from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.driver import (
    Communicator,
    DeviceLimits,
    Dimensions,
    Event,
    ForeignArray,
    Function,
)
from gpuboost.backends.cuda.foreign import has_dlpack
from gpuboost.backends.cuda.nvml import OLDEST_CAPABILITY
from gpuboost.backends.cuda.pools import Pools
from gpuboost.backends.cuda.sources import COMPILER_OPTIONS, Value
from gpuboost.runtime.errors import OutOfMemoryError

RESERVED_BYTES = 256 << 20  # for kernels, graphs, and what the pools lose to rounding
UPLOADS_IN_FLIGHT = 16  # bounds the pinned memory of a host that runs ahead


class _Recording(threading.local):
    nodes: list[libcuda.Node] | None = None  # of the graph that this thread is building


class CupyDriver:
    """Leaves the caller's current stream and allocator as it finds them, and opens no other GPU."""

    def __init__(self, index: int) -> None:
        self.index = index
        self._gpu = cupy.cuda.Device(index)
        with self._on_gpu():
            attributes = self._gpu.attributes
            if divmod(int(self._gpu.compute_capability), 10) < OLDEST_CAPABILITY:
                raise RuntimeError("the GPU is too old")
            cupy.cuda.nvrtc.getVersion()  # finds a missing compiler now, while "auto" can fall back
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._copy_stream = cupy.cuda.Stream(non_blocking=True)
        self.limits = DeviceLimits(
            multiprocessors=attributes["MultiProcessorCount"],
            threads_per_multiprocessor=attributes["MaxThreadsPerMultiProcessor"],
            shared_bytes_per_block=attributes["MaxSharedMemoryPerBlockOptin"],
            shared_bytes_per_multiprocessor=attributes["MaxSharedMemoryPerMultiprocessor"],
        )
        self._pools = Pools(cupy.cuda.MemoryPool, self._on_gpu, self._unclaimed_bytes)
        self._pinned_pool = cupy.cuda.PinnedMemoryPool()
        self._recording = _Recording()
        self._uploads: deque[tuple[Any, NDArray[np.uint8]]] = deque()  # events, and their sources
        self._uploading = threading.Lock()

    # Memory

    def allocate(self, nbytes: int) -> tuple[int, object]:
        with self._current():
            return self._pools.allocate(nbytes)

    def free_bytes(self) -> int:
        used, held = self.pool_bytes()
        return max(self._unclaimed_bytes() + held - used - RESERVED_BYTES, 0)

    def pool_bytes(self) -> tuple[int, int]:
        return self._pools.used_and_held_bytes()

    def release(self) -> None:
        with self._on_gpu():
            self._copy_stream.synchronize()
        self._pools.release()

    def release_caches(self) -> None:
        torch = sys.modules.get("torch")
        with self._on_gpu():
            cupy.get_default_memory_pool().free_all_blocks()
            if torch is not None:
                torch.cuda.empty_cache()  # does nothing if torch has not used CUDA

    def pinned(self, nbytes: int, pooled: bool = True) -> NDArray[np.uint8]:
        with self._on_gpu():
            if pooled:
                return np.frombuffer(self._pinned_pool.malloc(nbytes), np.uint8, nbytes)
            try:
                memory = cupy.cuda.PinnedMemory(nbytes, runtime.hostAllocPortable)
            except runtime.CUDARuntimeError as error:
                raise OutOfMemoryError(
                    f"Cannot lock {nbytes / 1e6:,.1f} MB of host memory for pages: {error}"
                ) from error
            return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, nbytes)

    # Work that a graph can hold

    def load(self, source: str, name: str) -> Function:
        with self._on_gpu():
            self._gpu.use()  # a new thread has no context yet
            kernel = cupy.RawKernel(source, name, options=COMPILER_OPTIONS)
            available = self.limits.shared_bytes_per_block - kernel.shared_size_bytes
            kernel.max_dynamic_shared_size_bytes = available
            function = kernel.kernel.ptr  # valid while `kernel` lives

        def launch(
            grid: Dimensions,
            block: Dimensions,
            values: tuple[Value, ...],
            shared_bytes: int,
            arguments: tuple[Any, ...],
        ) -> None:
            if (nodes := self._recording.nodes) is not None:
                nodes.append(libcuda.kernel_node(function, grid, block, values, shared_bytes))
                return
            with self._on_gpu():
                kernel(grid, block, values, shared_mem=shared_bytes, stream=self.stream)

        return launch

    def zero(self, array: DeviceArray) -> None:
        if (nodes := self._recording.nodes) is not None:
            nodes.append(libcuda.zero_node(array.pointer, array.nbytes))
            return
        with self._on_gpu():
            runtime.memsetAsync(array.pointer, 0, array.nbytes, self.stream.ptr)

    def copy(self, source: DeviceArray, target: DeviceArray) -> None:
        if (nodes := self._recording.nodes) is not None:
            nodes.append(libcuda.copy_node(source.pointer, target.pointer, source.nbytes))
            return
        self._copy(source.pointer, target.pointer, source.nbytes, self.stream)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        nodes = self._recording.nodes = []
        try:
            work()
        finally:
            self._recording.nodes = None
        with self._on_gpu():
            self._gpu.use()  # a new thread has no context yet
            graph = libcuda.Graph(nodes)

        def replay() -> None:
            with self._on_gpu():
                self._gpu.use()
                graph.launch(self.stream.ptr)

        return replay

    # Transfers and order

    def upload(self, host: NDArray[Any], out: DeviceArray) -> None:
        # CUDA may read even pageable memory after the call returns, so it reads a copy.
        pinned = self.pinned(host.nbytes)
        pinned[:] = host.reshape(-1).view(np.uint8)
        self._copy(pinned.ctypes.data, out.pointer, host.nbytes, self.stream)
        uploads = self._uploads
        with self._uploading, self._on_gpu():
            uploads.append((self.record(), pinned))
            if len(uploads) > UPLOADS_IN_FLIGHT:
                uploads[0][0].synchronize()
            while uploads and uploads[0][0].done:
                uploads.popleft()

    def download(self, array: DeviceArray, host: NDArray[Any]) -> None:
        self._copy(array.pointer, host.ctypes.data, array.nbytes, self.stream)
        self.synchronize()

    def start_upload(self, pinned: NDArray[Any], out: DeviceArray, after: Any) -> Event:
        with self._on_gpu():
            self._copy_stream.wait_event(after)
        self._copy(pinned.ctypes.data, out.pointer, out.nbytes, self._copy_stream)
        return self._record(self._copy_stream)

    def start_download(self, array: DeviceArray, pinned: NDArray[Any]) -> Event:
        self._copy(array.pointer, pinned.ctypes.data, array.nbytes, self.stream)
        return self.record()

    def record(self) -> Event:
        return self._record(self.stream)

    def wait(self, event: Any) -> None:
        with self._on_gpu():
            self.stream.wait_event(event)

    def synchronize(self) -> None:
        with self._on_gpu():
            self.stream.synchronize()

    def sort(self, keys: DeviceArray) -> None:
        with self._current(), cupy.cuda.using_allocator(self._pools.malloc):
            memory = cupy.cuda.UnownedMemory(keys.pointer, keys.nbytes, keys, self.index)
            cupy.ndarray(keys.shape, keys.dtype, cupy.cuda.MemoryPointer(memory, 0)).sort()

    # Groups of GPUs

    def group_address(self) -> str | None:
        return self._gpu.pci_bus_id if _nccl().available else None

    def new_group(self) -> Any:
        return _nccl().get_unique_id()

    def join_group(self, group: Any, rank: int, count: int) -> Communicator:
        with self._on_gpu():
            self._gpu.use()  # a new thread has no context yet
            return _Nccl(_nccl().NcclCommunicator(count, group, rank), self._on_gpu, self.stream)

    # Users' arrays

    def borrow(self, user_array: Any) -> ForeignArray:
        with self._on_gpu():
            array = _as_cupy(user_array)
            self._follow_user_stream()
        loan = _Loan(array, self.synchronize)
        return ForeignArray(array.data.ptr, array.shape, array.strides, array.dtype, loan)

    def fetch(self, user_array: Any) -> NDArray[Any]:
        with self._on_gpu():
            host: NDArray[Any] = _as_cupy(user_array).get()
        return host

    def export(self, array: DeviceArray, like: Any) -> Any:
        # The copy comes from the user's pool: ours would reuse it while their stream still reads.
        with self._on_gpu():
            result = cupy.empty(array.shape, array.dtype)
            self._follow_user_stream()
            self._copy(array.pointer, result.data.ptr, array.nbytes, self.stream)
            self.synchronize()
            torch = sys.modules.get("torch")
            return torch.from_dlpack(result) if torch and torch.is_tensor(like) else result

    def _on_gpu(self) -> Any:
        """A context manager. At its end the thread is back on its earlier GPU, if that is open.

        Going back to a GPU opens it, and a new thread starts on GPU 0, which may be full.
        """
        current = runtime.getDevice()
        if current != self.index and not libcuda.is_open(current):
            self._gpu.use()
        return self._gpu

    def _unclaimed_bytes(self) -> int:
        with self._on_gpu():
            return int(runtime.memGetInfo()[0])

    def _follow_user_stream(self) -> None:
        self.wait(self._record(cupy.cuda.get_current_stream()))

    def _copy(self, source: int, target: int, nbytes: int, stream: Any) -> None:
        if nbytes:
            with self._on_gpu():
                runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, stream.ptr)

    def _record(self, stream: Any) -> Event:
        with self._on_gpu():
            event: Event = stream.record(cupy.cuda.Event(disable_timing=True))
        return event

    @contextmanager
    def _current(self) -> Iterator[None]:
        """For the calls that take no stream. `with stream` would undo a user's `stream.use()`."""
        with self._on_gpu():
            previous = cupy.cuda.get_current_stream()
            self.stream.use()
            try:
                yield
            finally:
                previous.use()


def _as_cupy(user_array: Any) -> Any:
    """A view, which CuPy's current stream may read: both protocols order the producer's work."""
    if isinstance(user_array, cupy.ndarray):
        return user_array
    return cupy.from_dlpack(user_array) if has_dlpack(user_array) else cupy.asarray(user_array)


def _nccl() -> Any:
    with warnings.catch_warnings(action="ignore"):  # a missing library is the caller's to report
        from cupy.cuda import nccl
    return nccl


class _Nccl:
    def __init__(self, communicator: Any, on_gpu: Callable[[], Any], stream: Any) -> None:
        self._communicator, self._on_gpu, self._stream = communicator, on_gpu, stream
        self._operation = _nccl().NCCL_INT64, _nccl().NCCL_SUM

    def all_reduce(self, array: DeviceArray) -> None:
        with self._on_gpu():
            self._communicator.allReduce(
                array.pointer, array.pointer, array.size, *self._operation, self._stream.ptr
            )

    def abort(self) -> None:
        with self._on_gpu():
            self._communicator.abort()


class _Loan:
    """Holds a user's array until our kernels are done, since its pool knows nothing of them."""

    def __init__(self, array: Any, synchronize: Callable[[], None]) -> None:
        self._array = array
        self._synchronize = synchronize
        self._process = os.getpid()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting() and os.getpid() == getattr(self, "_process", None):
            self._synchronize()
