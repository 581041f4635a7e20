"""The `Driver` seam with no GPU behind it."""

import itertools
import os
import tempfile
import threading
import weakref
from collections import OrderedDict

import numpy as np

from gpuboost.backends.cuda.driver import DeviceLimits, ForeignArray
from tests.emulator.groups import FolderCommunicator
from tests.emulator.kernels import HostKernel
from tests.emulator.memory import (
    Counters,
    Heap,
    UserArray,
    contents,
    host_bytes,
    host_view,
    poisoned_bytes,
)

# The smallest GPU that the kernels support, cut down to two multiprocessors.
TURING = DeviceLimits(
    multiprocessors=2,
    threads_per_multiprocessor=1024,
    shared_bytes_per_block=64 << 10,
    shared_bytes_per_multiprocessor=64 << 10,
)
CAPACITY = 16 << 30


class Event:
    """A transfer lands as late as it may: when something waits for it."""

    def __init__(self, counters, complete):
        self.counters = counters
        self.complete = complete

    def synchronize(self):
        self.counters.synchronisations += 1
        self.complete()


class Recording(threading.local):
    steps = None


class EmulatedDriver:
    index = 0

    def __init__(self, limits=TURING):
        self.limits = limits
        self.counters = Counters()
        self.heap = Heap(self.counters, CAPACITY)
        self.seeds = itertools.count(1)
        self.recording = Recording()
        self.pinned_blocks = weakref.WeakValueDictionary()
        self.uploads, self.downloads = (
            OrderedDict(),
            OrderedDict(),
        )  # the transfers that have not landed
        self.landing = threading.RLock()
        self.unfinished_sums = []

    def allocate(self, nbytes):
        block = self.heap.allocate(nbytes)
        return block.ctypes.data, block

    def free_bytes(self):
        return self.heap.free_bytes

    def pool_bytes(self):
        return self.counters.live_bytes, self.counters.live_bytes

    def release(self):
        """There is no pool."""

    def release_caches(self):
        self.heap.cached_elsewhere = 0

    def pinned(self, nbytes, pooled=True):
        block = poisoned_bytes(nbytes)
        self.pinned_blocks[id(block.base)] = block.base
        return block

    def zero(self, array):
        self.enqueue(lambda: contents(array).fill(0))

    def copy(self, source, target):
        self.enqueue(lambda: np.copyto(contents(target), contents(source)))

    def upload(self, host, out):
        self.counters.bytes_uploaded += host.nbytes
        contents(out)[:] = host_bytes(host)

    def download(self, array, host):
        self.counters.bytes_downloaded += host.nbytes
        host_bytes(host)[:] = contents(array)
        self.record().synchronize()

    def start_upload(self, pinned, out, after):
        self.check_pinned(pinned)
        contents(out)[:] = poisoned_bytes(out.nbytes)
        return self.later(self.uploads, lambda: self.upload(pinned, out))

    def start_download(self, array, pinned):
        self.check_pinned(pinned)
        self.counters.bytes_downloaded += array.nbytes
        snapshot = contents(array).copy()
        host_bytes(pinned)[:] = poisoned_bytes(array.nbytes)
        return self.later(self.downloads, lambda: np.copyto(host_bytes(pinned), snapshot))

    def record(self):
        while self.unfinished_sums:
            self.unfinished_sums.pop(0)()
        return self.later(self.downloads, lambda: None)

    def wait(self, event):
        event.complete()

    def synchronize(self):
        self.later(self.uploads, self.record().complete).synchronize()

    def sort(self, keys):
        scratch = self.heap.allocate(keys.nbytes)  # as the radix sort needs
        scratch.view(keys.dtype)[:] = np.sort(contents(keys).view(keys.dtype))
        contents(keys)[:] = scratch
        self.record().synchronize()

    def load(self, source, name):
        kernel = HostKernel(source, name)

        def launch(*request):
            run = kernel.prepare(*request, self.limits)

            def step():
                self.counters.launches += 1
                self.counters.kernels[name] += 1
                run(next(self.seeds))

            self.enqueue(step)

        return launch

    def capture(self, work):
        steps = self.recording.steps = []
        try:
            work()
        finally:
            self.recording.steps = None

        def run_steps():
            self.counters.replays += 1
            for step in steps:
                step()

        return lambda: self.enqueue(run_steps)

    def group_address(self):
        return f"{os.getpid()}:{id(self)}"

    def new_group(self):
        return tempfile.mkdtemp(prefix="gpuboost-group-")

    def join_group(self, group, rank, count):
        return FolderCommunicator(group, rank, count, self.unfinished_sums)

    def borrow(self, user_array):
        host = host_view(user_array)
        return ForeignArray(host.ctypes.data, host.shape, host.strides, host.dtype, user_array)

    def fetch(self, user_array):
        host = host_view(user_array).copy()
        self.counters.bytes_downloaded += host.nbytes
        return host

    def export(self, array, like):
        self.record().synchronize()
        return UserArray(contents(array).view(array.dtype).reshape(array.shape).copy())

    def enqueue(self, step):
        if self.recording.steps is None:
            step()
        else:
            self.recording.steps.append(step)

    def later(self, stream, transfer):
        """The event of `transfer`, which follows the earlier transfers of its stream."""
        ticket = object()
        stream[ticket] = transfer

        def land():
            with self.landing:
                while ticket in stream:
                    stream.popitem(last=False)[1]()

        return Event(self.counters, land)

    def check_pinned(self, host):
        if id(host.base) not in self.pinned_blocks:
            raise ValueError("An overlapped transfer needs memory from `Device.pinned`.")
