"""The CUDA backend: the launch code of each stage, on one device."""

from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.binning import CudaBinning
from gpuboost.backends.cuda.categories import CudaCategoryRows
from gpuboost.backends.cuda.device import Device
from gpuboost.backends.cuda.growth import CudaGrowth
from gpuboost.backends.cuda.leaves import CudaLeaves
from gpuboost.backends.cuda.metrics import CudaMetrics
from gpuboost.backends.cuda.nccl import NcclWorkers, can_use_nccl
from gpuboost.backends.cuda.objectives import CudaObjectives
from gpuboost.backends.cuda.prediction import CudaPrediction
from gpuboost.backends.cuda.sampling import CudaSampling
from gpuboost.backends.cuda.shap import CudaShap
from gpuboost.backends.protocol import StridedArray


class CudaBackend:
    on_gpu = True

    def __init__(self, device: Device) -> None:
        self.device = device
        self.name = device.name
        self.stores: WeakSet[Any] = WeakSet()  # the written `BinStore`s, which can make room

        self.binning = CudaBinning(device)
        self.categories = CudaCategoryRows(device)
        self.growth = CudaGrowth(device)
        self.sampling = CudaSampling(device)
        self.leaves = CudaLeaves(device)
        self.objectives = CudaObjectives(device)
        self.metrics = CudaMetrics(device)
        self.prediction = CudaPrediction(device)
        self.shap = CudaShap(device)

        self.empty = device.empty
        self.zero = device.zero
        self.upload = device.upload
        self.download = device.download
        self.copy = device.copy
        self.capture = device.capture
        self.synchronize = device.synchronize
        self.release = device.release
        self.free_bytes = device.free_bytes
        self.affordable_bytes = device.affordable_bytes

    def import_array(self, user_array: Any) -> StridedArray:
        borrowed = self.device.borrow(user_array)
        size = borrowed.dtype.itemsize
        if any(stride % size for stride in borrowed.byte_strides):
            raise ValueError("The device array's elements are not aligned. Pass a copy of it.")
        strides = tuple(stride // size for stride in borrowed.byte_strides)
        reaches = [
            (length - 1) * step for length, step in zip(borrowed.shape, strides, strict=True)
        ]
        before = -sum(reach for reach in reaches if reach < 0)
        span = 1 + sum(abs(reach) for reach in reaches)
        if 0 in borrowed.shape:
            before = span = 0
        array = DeviceArray(borrowed.pointer - before * size, (span,), borrowed.dtype, borrowed)
        return StridedArray(array, borrowed.shape, strides, before)

    def direct_workers(self, hosts: Workers, stack: ExitStack) -> NcclWorkers | None:
        usable = hosts.count > 1 and can_use_nccl(self.device, hosts, stack)
        return NcclWorkers(self.device, hosts) if usable else None

    def export_array(self, array: Array, like: Any) -> Any:
        return self.device.export(array, like)
