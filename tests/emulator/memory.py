"""Host memory that stands in for the device's, and for the arrays that users keep there."""

import ctypes
import weakref
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

POISON = 0x7FF7A5A5  # NaN as a float or a double, and a wild index
ALIGNMENT = 256
DLPACK_CUDA = 2


@dataclass
class Counters:
    launches: int = 0  # kernels run, whether launched singly or by a graph
    replays: int = 0
    synchronisations: int = 0  # times that the host waited for the device
    bytes_uploaded: int = 0
    bytes_downloaded: int = 0
    allocations: int = 0
    live_bytes: int = 0
    peak_bytes: int = 0
    kernels: Counter = field(default_factory=Counter)  # launches, by name

    def reset(self):
        self.__init__(live_bytes=self.live_bytes, peak_bytes=self.live_bytes)


def poisoned_bytes(nbytes):
    """Aligned as CUDA aligns, and far enough from other blocks that an overrun hits none."""
    block = np.full(nbytes // 4 + ALIGNMENT, POISON, np.uint32).view(np.uint8)
    start = ALIGNMENT + -block.ctypes.data % ALIGNMENT
    return block[start : start + nbytes]


def contents(array):
    """A device array's bytes, as a NumPy array over the same memory."""
    return np.frombuffer((ctypes.c_uint8 * array.nbytes).from_address(array.pointer), np.uint8)


def host_bytes(host):
    return host.reshape(-1).view(np.uint8)


class Heap:
    def __init__(self, counters, capacity):
        self.counters = counters
        self.capacity = capacity
        self.cached_elsewhere = 0  # freed memory that CuPy's or torch's pool keeps

    @property
    def free_bytes(self):
        return max(self.capacity - self.cached_elsewhere - self.counters.live_bytes, 0)

    def allocate(self, nbytes):
        if nbytes > self.free_bytes:
            raise MemoryError
        block = poisoned_bytes(nbytes)
        self.counters.allocations += 1
        self.count(nbytes)
        weakref.finalize(block, self.count, -nbytes)
        return block

    def count(self, nbytes):
        self.counters.live_bytes += nbytes
        self.counters.peak_bytes = max(self.counters.peak_bytes, self.counters.live_bytes)


class UserArray:
    """Stands in for a CuPy array or a CUDA tensor: it has strides, and NumPy cannot read it."""

    def __init__(self, host, index=0):
        self.host = host
        self.index = index
        self.shape, self.dtype, self.ndim, self.size = host.shape, host.dtype, host.ndim, host.size

    def __len__(self):
        return len(self.host)

    def __getitem__(self, key):
        return UserArray(self.host[key], self.index)

    def reshape(self, *shape):
        return UserArray(self.host.reshape(*shape), self.index)

    @property
    def T(self):
        return UserArray(self.host.T, self.index)

    def get(self):
        return self.host.copy()

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion of a device array to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.index

    def __dlpack__(self, stream=None):
        """As in torch before 2.9, it cannot be asked for a host copy."""
        raise BufferError("This array is in device memory.")


class InterfaceArray:
    """Has the CUDA Array Interface of a host array, or of a real device array, and nothing else."""

    def __init__(self, array):
        self._array = array
        on_host = isinstance(array, np.ndarray)
        interface = array.__array_interface__ if on_host else array.__cuda_array_interface__
        self.__cuda_array_interface__ = interface


def host_view(user_array):
    if isinstance(user_array, UserArray):
        return user_array.host
    interface = user_array.__cuda_array_interface__
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=user_array))
