"""Turns the `device` parameter into a backend. A GPU is opened on first use, and kept."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numpy.typing import NDArray

from gpuboost.backends.contracts.categories import GpuCategoryRows
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cuda import nvml
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.device import Device, read_memory_limit
from gpuboost.backends.cuda.driver import Driver
from gpuboost.backends.cuda.foreign import device_of as device_of
from gpuboost.backends.cuda.foreign import is_device_array as is_device_array
from gpuboost.backends.cuda.foreign import shape_of as shape_of
from gpuboost.backends.protocol import Backend
from gpuboost.numerics.threads import Threads
from gpuboost.runtime.user_warnings import warn

FORKED = (
    "this process was forked after its parent had used CUDA, which does not survive a fork. "
    'Start workers with multiprocessing.get_context("spawn"), or pass device="cpu".'
)


class GpuUnavailableError(ValueError):
    """The GPU that `device` asks for cannot be used."""


def select_backend(device: str, nthread: int) -> Backend:
    """The backend for "auto", "cpu", "cuda" or "cuda:N". An `nthread` of 0 means every core."""
    if device == "cpu":
        return _cpu_backend(nthread)
    if device == "auto":
        return gpus.automatic() or _cpu_backend(nthread)
    return gpus.numbered(_gpu_index(device))


def gpu_categories(backend: Backend) -> GpuCategoryRows:
    assert isinstance(backend, CudaBackend)
    return backend.categories


def host_threads() -> Threads:
    """For reading and copying, which come before any `nthread` is known."""
    return _cpu_backend(0).threads


@contextmanager
def memory_limit(nbytes: float | None, device: str = "cuda") -> Iterator[None]:
    """Within the block, gpuboost's arrays on this GPU take at most `nbytes`, in all threads."""
    limit = None if nbytes is None else read_memory_limit("nbytes", nbytes)
    backend = select_backend(device, 0)
    if not isinstance(backend, CudaBackend):
        yield
        return
    earlier, backend.device.memory_limit = backend.device.memory_limit, limit
    try:
        yield
    finally:
        backend.device.memory_limit = earlier


def fetch(device_array: Any) -> NDArray[Any]:
    """A host copy, made by the array's GPU. torch before 2.9 cannot export one through DLPack."""
    return gpus.numbered(_gpu_index(device_of(device_array))).device.fetch(device_array)


def open_driver(index: int) -> Driver:
    # Imported here because CuPy is optional, and slow to load.
    from gpuboost.backends.cuda.cupy_driver import CupyDriver

    return CupyDriver(index)


def open_gpu(index: int) -> CudaBackend:
    try:
        driver = open_driver(index)
        # A compiler that does not suit the driver shows only here, while "auto" can fall back.
        driver.load('extern "C" __global__ void probe(int unused) {}', "probe")
    except Exception as error:  # mismatched packages raise anything: TypeError, on importing CuPy
        cause = nvml.diagnose(index, error)
        raise GpuUnavailableError(f"Cannot use cuda:{index}: {cause}") from error
    return CudaBackend(Device(driver))


class Gpus:
    """The GPUs that this process has opened."""

    def __init__(self) -> None:
        self.opened: dict[int, CudaBackend] = {}
        self._forked = False
        self._fell_back = False
        self._lock = threading.Lock()

    def numbered(self, index: int) -> CudaBackend:
        if self._forked:
            raise GpuUnavailableError(f"Cannot use cuda:{index}: {FORKED}")
        with self._lock:
            if index not in self.opened:
                self.opened[index] = open_gpu(index)
            return self.opened[index]

    def automatic(self) -> CudaBackend | None:
        """The first GPU if it is usable. One that is there but unusable earns a single warning."""
        if self._fell_back:
            return None
        try:
            return self.numbered(0)
        except GpuUnavailableError as error:
            self._fell_back = True
            if nvml.list_gpus() and not nvml.gpus_are_hidden():
                warn(f"Running on the CPU. {error}", RuntimeWarning)
            return None

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._forked = bool(self.opened)
        for backend in self.opened.values():
            backend.device.disable(f"Cannot use {backend.name}: {FORKED}")


gpus = Gpus()


@cache
def _gpu_index(device: str) -> int:
    match = re.fullmatch(r"cuda(?::(\d+))?", device)
    if match is None:
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
    return int(match[1] or 0)


@cache
def _cpu_backend(nthread: int) -> CpuBackend:
    return CpuBackend(nthread, fetch)


def _after_fork() -> None:
    _cpu_backend.cache_clear()  # a child has none of the pools' threads
    gpus.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
