"""A model of the parts of CuPy and CUDA that cupy_driver.py calls, so that it runs with no GPU.

There are two GPUs. Streams do their work as late as they may, pools reuse memory at once, and
choosing a GPU opens it. There is no stream capture.
"""

import ctypes
import importlib
import itertools
import subprocess
import sys
import threading
import traceback
import weakref
from collections import defaultdict, deque
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np

from gpuboost.backends.cuda import libcuda
from gpuboost.backends.cuda.arrays import DeviceArray
from tests.emulator.driver import CAPACITY, TURING
from tests.emulator.kernels import HostKernel
from tests.emulator.memory import UserArray, host_view, poisoned_bytes

ALL_MEMORY = DeviceArray(0, (1 << 62,), np.dtype(np.uint8), None)
HANDLER = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64), ctypes.c_int
)
DRIVER_MODULE = "gpuboost.backends.cuda.cupy_driver"


def build_libcuda(headers, folder):
    source, built = __file__.replace("cupy_model.py", "libcuda.cpp"), folder / "libcuda.so"
    subprocess.run(["g++", "-shared", "-fPIC", f"-I{headers}", source, "-o", built], check=True)
    return ctypes.CDLL(built)


class Thread(threading.local):
    device = 0
    has_context = False
    stream = None


class Machine:
    def __init__(self):
        self.thread, self.lock = Thread(), threading.RLock()
        self.opened, self.handles, self.streams = set(), {}, []
        self.numbers = itertools.count(1 << 40)  # too large for an int argument
        self.graph_launches = self.interface_gpu = 0
        self.default_stream, self.default_pool = Stream(self), Pool(self)

    def register(self, thing):
        self.handles[handle := next(self.numbers)] = thing
        return handle

    def use(self, index):
        self.thread.device, self.thread.has_context = index, True
        self.opened.add(index)

    def touch(self):
        """Any call that needs a context opens the thread's current GPU."""
        self.use(self.thread.device)

    def synchronize(self):
        for stream in self.streams:
            stream.run()

    def enqueue(self, stream, step):
        self.touch()
        self.handles[stream].enqueue(step)

    def install(self, monkeypatch, library):
        """Returns cupy_driver.py's `CupyDriver`, imported over this model."""
        self.handler = HANDLER(partial(dispatch, Library(self)))
        library.set_handler(self.handler)
        monkeypatch.setattr(libcuda, "library", lambda: library)
        self.cupy = cupy_module(self)
        monkeypatch.setitem(sys.modules, "cupy", self.cupy)
        monkeypatch.setitem(sys.modules, "cupy.cuda", self.cupy.cuda)
        spec = importlib.util.find_spec(DRIVER_MODULE)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.CupyDriver


class Device:
    compute_capability = "75"

    def __init__(self, machine, index):
        self.machine, self.index, self.earlier = machine, index, defaultdict(list)
        self.attributes = {
            "MultiProcessorCount": TURING.multiprocessors,
            "MaxThreadsPerMultiProcessor": TURING.threads_per_multiprocessor,
            "MaxSharedMemoryPerBlockOptin": TURING.shared_bytes_per_block,
            "MaxSharedMemoryPerMultiprocessor": TURING.shared_bytes_per_multiprocessor,
        }

    def use(self):
        self.machine.use(self.index)

    def __enter__(self):
        self.earlier[threading.get_ident()].append(self.machine.thread.device)
        if self.machine.thread.device != self.index:
            self.use()

    def __exit__(self, *exception):
        self.machine.use(self.earlier[threading.get_ident()].pop())


class Stream:
    def __init__(self, machine, non_blocking=False):
        self.machine, self.steps, self.ptr = machine, deque(), machine.register(self)
        machine.streams.append(self)

    def enqueue(self, step):
        self.steps.append(step)

    def run(self, until=None):
        with self.machine.lock:
            while self.steps and not (until and until.done):
                self.steps.popleft()()

    def synchronize(self):
        self.machine.touch()
        self.run()

    def record(self, event):
        event.stream = self
        self.enqueue(partial(setattr, event, "done", True))
        return event

    def wait_event(self, event):
        self.enqueue(event.synchronize)

    def use(self):
        self.machine.thread.stream = self


class Event:
    def __init__(self, disable_timing):
        self.done = False

    def synchronize(self):
        self.stream.run(until=self)


class Pointer:
    def __init__(self, address, offset=0):
        self.ptr = address + offset


class Pool:
    def __init__(self, machine):
        self.machine, self.cached, self.used = machine, defaultdict(list), 0

    def malloc(self, nbytes, lend=lambda block: Pointer(block.ctypes.data)):
        self.machine.touch()
        with self.machine.lock:
            new = poisoned_bytes if nbytes < 1 << 20 else partial(np.empty, dtype=np.uint8)
            block = self.cached[nbytes].pop() if self.cached[nbytes] else new(nbytes)
            self.used += nbytes
        weakref.finalize(lent := lend(block), self.take_back, block)
        return lent

    def take_back(self, block):
        self.used -= block.nbytes
        self.cached[block.nbytes].append(block)

    def free_all_blocks(self):
        self.machine.synchronize()  # as cudaFree does
        self.cached.clear()

    def used_bytes(self):
        return self.used

    def free_bytes(self):
        return sum(size * len(blocks) for size, blocks in list(self.cached.items()))

    def total_bytes(self):
        return self.used + self.free_bytes()


class PinnedPool(Pool):
    def malloc(self, nbytes):
        return super().malloc(nbytes, (ctypes.c_uint8 * nbytes).from_buffer)


class Array(UserArray):
    """cupy.ndarray, over a host array or an address."""

    def __init__(self, machine, host):
        super().__init__(host, machine.thread.device)
        self.machine, self.data, self.strides = machine, Pointer(host.ctypes.data), host.strides

    def sort(self):
        self.machine.thread.stream.synchronize()
        self.host.sort()


class RawKernel:
    shared_size_bytes = 0

    def __init__(self, machine, source, name, options):
        self.machine, self.source, self.name = machine, source, name
        self.kernel = SimpleNamespace(ptr=machine.register(self))

    def step(self, grid, block, values, shared_bytes):
        arrays = [ALL_MEMORY] * len(values)
        kernel = HostKernel(self.source, self.name)
        return partial(kernel.prepare(grid, block, values, shared_bytes, arrays, TURING), 1)

    def __call__(self, grid, block, values, shared_mem, stream):
        self.machine.enqueue(stream.ptr, self.step(grid, block, values, shared_mem))


def cupy_module(machine):
    def view_of(address, shape, dtype):
        memory = (ctypes.c_uint8 * (int(np.prod(shape)) * dtype.itemsize)).from_address(address)
        return np.frombuffer(memory, dtype).reshape(shape)

    class ndarray(Array):
        def __init__(self, shape, dtype, memptr):
            super().__init__(machine, view_of(memptr.ptr, shape, dtype))

    def from_dlpack(array):
        assert array.host.dtype.kind != "V"
        return Array(machine, array.host)

    def memory_info():
        machine.touch()
        return CAPACITY - machine.default_pool.total_bytes(), CAPACITY

    runtime = SimpleNamespace(
        getDevice=lambda: machine.thread.device,
        memGetInfo=memory_info,
        memcpyDefault=4,
        memcpyAsync=lambda target, source, nbytes, kind, stream: machine.enqueue(
            stream, partial(ctypes.memmove, target, source, nbytes)
        ),
        memsetAsync=lambda target, value, nbytes, stream: machine.enqueue(
            stream, partial(ctypes.memset, target, value, nbytes)
        ),
    )
    cuda = SimpleNamespace(
        runtime=runtime,
        nvrtc=SimpleNamespace(getVersion=lambda: (12, 9)),
        Device=partial(Device, machine),
        Stream=partial(Stream, machine),
        Event=Event,
        MemoryPool=partial(Pool, machine),
        PinnedMemoryPool=partial(PinnedPool, machine),
        MemoryPointer=Pointer,
        UnownedMemory=lambda address, nbytes, owner, index: address,
        get_current_stream=lambda: machine.thread.stream or machine.default_stream,
        using_allocator=nullcontext,
    )
    return SimpleNamespace(
        cuda=cuda,
        ndarray=ndarray,
        RawKernel=partial(RawKernel, machine),
        get_default_memory_pool=lambda: machine.default_pool,
        empty=lambda shape, dtype: Array(machine, np.empty(shape, dtype)),
        from_dlpack=from_dlpack,
        asarray=lambda array: Array(machine, host_view(array)),
    )


def dispatch(library, name, words, count):
    try:
        getattr(library, name.decode())(*words[:count])
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def store(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


class Library:
    """What the calls of libcuda.cpp do. A graph is a list of steps."""

    def __init__(self, machine):
        self.machine, self.handles = machine, machine.handles

    def is_open(self, index, out):
        store(out, index in self.machine.opened, ctypes.c_int)

    def locate(self, pointer, out):
        assert pointer >> 32
        store(out, self.machine.interface_gpu, ctypes.c_int)

    def context(self, out):
        assert self.machine.thread.has_context
        store(out, 1 << 50)

    def create(self, out):
        store(out, self.machine.register([]))

    def add(self, out, graph, after, step):
        steps = self.handles[graph]
        assert after == len(steps) << 40, "a node must wait for the one before it"
        steps.append(step)
        store(out, len(steps) << 40)

    def add_kernel(self, out, graph, after, function, arguments, shared_bytes, *sizes):
        kernel = self.handles[function]
        count = len(HostKernel(kernel.source, kernel.name).declarations)
        addresses = (ctypes.c_uint64 * count).from_address(arguments)
        values = [ctypes.c_uint64.from_address(address).value for address in addresses]
        self.add(out, graph, after, kernel.step(sizes[:3], sizes[3:], values, shared_bytes))

    def add_memset(self, out, graph, after, context, *arguments):
        assert context == 1 << 50
        self.add(out, graph, after, partial(ctypes.memset, *arguments))

    def add_memcpy(self, out, graph, after, context, *arguments):
        assert context == 1 << 50
        self.add(out, graph, after, partial(ctypes.memmove, *arguments))

    def instantiate(self, out, graph):
        store(out, self.machine.register(list(self.handles[graph])))

    def launch(self, executable, stream):
        assert self.machine.thread.has_context
        self.machine.graph_launches += 1
        for step in self.handles[executable]:
            self.machine.enqueue(stream, step)

    def destroy(self, graph):
        self.handles.pop(graph, None)  # an earlier test's machine may have made it
