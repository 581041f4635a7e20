"""Loads compiled kernel files and runs their kernels, with the hardware's limits enforced."""

import ctypes
import math
import subprocess
from functools import cache

import numpy as np

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.sources import read_signatures
from tests.emulator.build import kernel_library, runtime_library

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024


class KernelError(RuntimeError):
    """A fault that a GPU would have punished, or let pass with a wrong result."""


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_char_p),
        ("arrays", ctypes.c_char_p),
        ("array_count", ctypes.c_long),
        ("module_bounds", ctypes.c_void_p * 3),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("dynamic_shared_bytes", ctypes.c_long),
        ("shared_limit", ctypes.c_long),
        ("seed", ctypes.c_uint64),
        ("fault_offset", ctypes.c_long),
    )


@cache
def runtime():
    library = ctypes.PyDLL(runtime_library())  # holds the GIL: the runtime is not re-entrant
    library.run_launch.restype = ctypes.c_char_p
    return library


@cache
def load_module(source):
    path = kernel_library(source, read_signatures(source))
    return path, ctypes.PyDLL(path)


class HostKernel:
    def __init__(self, source, name):
        self.name = name
        self.declarations = read_signatures(source)[name].declarations
        self.path, module = load_module(source)
        self.entry = ctypes.cast(module[f"call_{name}"], ctypes.c_void_p)
        self.module_bounds = (ctypes.c_void_p * 3)()
        module.module_bounds(self.module_bounds)
        sizes = module[f"pointee_sizes_{name}"]
        sizes.restype = ctypes.POINTER(ctypes.c_long)
        self.pointee_sizes = sizes()[: len(self.declarations)]

    def prepare(self, grid, block, values, shared_bytes, arguments, limits):
        """Check a launch, and return a function that runs it with a given scheduling seed."""
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if (
            not all(
                1 <= n <= most for n, most in zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True)
            )
            or math.prod(block) > MAX_THREADS
            or not 0 <= shared_bytes <= limits.shared_bytes_per_block
        ):
            raise KernelError(
                f"{self.name}: beyond the hardware's limits, with grid {grid}, block {block} and "
                f"{shared_bytes} bytes of shared memory"
            )
        self.check_struct_sizes(arguments)
        arrays = [argument for argument in arguments if isinstance(argument, DeviceArray)]
        bounds = [(array.pointer, array.pointer + array.nbytes) for array in arrays]
        launch = _Launch(
            self.entry,
            b"".join(map(argument_slot, values)),
            np.array(bounds, np.uint64).tobytes(),
            len(arrays),
            self.module_bounds,
            grid,
            block,
            shared_bytes,
            limits.shared_bytes_per_block,
        )

        def run(seed):
            launch.seed = seed
            if fault := runtime().run_launch(ctypes.byref(launch)):
                where = self.source_lines(launch.fault_offset)
                raise KernelError(f"{self.name}: {fault.decode()} {where}")

        return run

    def check_struct_sizes(self, arguments):
        for declaration, size, array in zip(
            self.declarations, self.pointee_sizes, arguments, strict=True
        ):
            if size and array is not None and array.dtype.names and array.dtype.itemsize != size:
                raise TypeError(
                    f"{self.name}: `{declaration}` points to {size} bytes, but the array's "
                    f"elements have {array.dtype.itemsize}."
                )

    def source_lines(self, offset):
        if not offset:
            return ""
        command = ["addr2line", "--basenames", "--inlines", "-e", self.path, hex(offset)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return "at " + ", from ".join(lines.splitlines())


def argument_slot(value):
    if isinstance(value, int):
        return value.to_bytes(8, "little")
    return value.tobytes().ljust(8, b"\0")
