"""Runs the real kernels and the real launch code with no GPU. See docs/testing.md."""

from gpuboost.backends import select
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.device import Device
from tests.emulator.driver import TURING, EmulatedDriver
from tests.emulator.kernels import KernelError
from tests.emulator.memory import UserArray

__all__ = ["TURING", "EmulatedBackend", "KernelError", "UserArray", "install", "only_gpu"]


class EmulatedBackend(CudaBackend):
    def __init__(self, limits=TURING):
        self.driver = EmulatedDriver(limits)
        self.counters = self.driver.counters
        super().__init__(Device(self.driver))

    @property
    def memory_cap(self):
        return self.driver.heap.capacity

    @memory_cap.setter
    def memory_cap(self, nbytes):
        self.driver.heap.capacity = nbytes


def only_gpu(backend):
    """A replacement for `select.gpus`, in which `backend` is cuda:0."""
    gpus = select.Gpus()
    gpus.opened[0] = backend
    return gpus


def install(limits=TURING):
    """Make device="cuda" mean the emulator for the rest of this process."""
    backend = EmulatedBackend(limits)
    select.gpus = only_gpu(backend)
    return backend
