"""The NumPy backend: its arrays are host arrays, and work is done when it is asked for."""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from gpuboost.backends.contracts.memory import Array, Shape
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.cpu.binning import CpuBinning
from gpuboost.backends.cpu.categories import CpuCategoryRows
from gpuboost.backends.cpu.growth import CpuGrowth
from gpuboost.backends.cpu.leaves import CpuLeaves
from gpuboost.backends.cpu.metrics import CpuMetrics
from gpuboost.backends.cpu.objectives import CpuObjectives
from gpuboost.backends.cpu.prediction import CpuPrediction
from gpuboost.backends.cpu.sampling import CpuSampling
from gpuboost.backends.cpu.shap import CpuShap
from gpuboost.backends.protocol import StridedArray
from gpuboost.numerics.threads import Threads


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class CpuBackend:
    name = "cpu"
    on_gpu = False

    def __init__(self, nthread: int, fetch: Callable[[Any], NDArray[Any]]) -> None:
        """`fetch` copies a device array to the host."""
        self._fetch = fetch
        self.threads = Threads(nthread if nthread > 0 else usable_cores())
        self.binning = CpuBinning(self.threads)
        self.categories = CpuCategoryRows(self.threads)
        self.growth = CpuGrowth(self.threads)
        self.sampling = CpuSampling()
        self.leaves = CpuLeaves()
        self.objectives = CpuObjectives(self.threads)
        self.metrics = CpuMetrics(self.threads)
        self.prediction = CpuPrediction(self.threads)
        self.shap = CpuShap(self.threads)

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def zero(self, array: Array) -> None:
        _bytes_of(array).fill(0)

    def upload(self, host: NDArray[Any], out: Array | None = None) -> Array:
        if out is None:
            return np.array(host, order="C")
        np.copyto(out, np.reshape(host, out.shape), casting="no")
        return out

    def download(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        host: NDArray[Any] = self.upload(array, out)
        return host

    def copy(self, source: Array, target: Array) -> None:
        _bytes_of(target)[:] = _bytes_of(source)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        return work

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def release(self) -> None:
        """NumPy frees an array as soon as it is dropped."""

    def import_array(self, user_array: Any) -> StridedArray:
        host = np.asarray(self._fetch(user_array), order="C")
        strides = tuple(stride // host.itemsize for stride in host.strides)
        return StridedArray(host.reshape(-1), host.shape, strides)

    def export_array(self, array: Array, like: Any) -> Any:
        return array

    def direct_workers(self, hosts: Workers, stack: ExitStack) -> None:
        """The arrays are in host memory anyway."""

    def affordable_bytes(self, wanted: int) -> int:
        return wanted

    def free_bytes(self, enough: float = math.inf) -> int:
        return int(psutil.virtual_memory().available)


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1, copy=False).view(np.uint8)
