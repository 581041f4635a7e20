"""The few calls to CUDA's driver library that CuPy does not offer. The structs are cuda.h's."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import Structure, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any

from gpuboost.backends.cuda.sources import Value
from gpuboost.runtime.errors import OutOfMemoryError

OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY
DEVICE_MEMORY = 2  # CU_MEMORYTYPE_DEVICE
DEVICE_ORDINAL = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


@cache
def library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def call(name: str, *arguments: Any) -> None:
    """Each argument is of a ctypes type, since a Python int would be cut to 32 bits."""
    if status := getattr(library(), name)(*arguments):
        text = c_char_p()
        library().cuGetErrorName(c_int(status), byref(text))
        kind = OutOfMemoryError if status == OUT_OF_MEMORY else RuntimeError
        raise kind(f"{name} failed with {text.value.decode() if text.value else status}.")


def is_open(index: int) -> bool:
    """Whether anything in this process has started to use that GPU."""
    flags, active = c_uint(), c_int()
    call("cuDevicePrimaryCtxGetState", c_int(index), byref(flags), byref(active))
    return bool(active.value)


def gpu_holding(pointer: int) -> int:
    index = c_int()
    call("cuPointerGetAttribute", byref(index), c_int(DEVICE_ORDINAL), c_uint64(pointer))
    return index.value


class KernelNode(Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("func", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("sharedMemBytes", c_uint),
        ("kernelParams", ctypes.POINTER(c_char_p)),
        ("extra", c_void_p),
        ("kern", c_void_p),
        ("ctx", c_void_p),
    )


class MemsetNode(Structure):
    """CUDA_MEMSET_NODE_PARAMS."""

    _fields_ = (
        ("dst", c_uint64),
        ("pitch", c_size_t),
        ("value", c_uint),
        ("elementSize", c_uint),
        ("width", c_size_t),
        ("height", c_size_t),
    )


class _CopyEnd(Structure):
    _fields_ = (
        ("position", c_size_t * 4),
        ("memoryType", c_int),
        ("host", c_void_p),
        ("device", c_uint64),
        ("array", c_void_p),
        ("reserved", c_void_p),
        ("pitch", c_size_t),
        ("height", c_size_t),
    )


class MemcpyNode(Structure):
    """CUDA_MEMCPY3D."""

    _fields_ = (("src", _CopyEnd), ("dst", _CopyEnd), ("extent", c_size_t * 3))


Node = KernelNode | MemsetNode | MemcpyNode


def kernel_node(
    function: int,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    values: Sequence[Value],
    shared_bytes: int,
) -> KernelNode:
    packed = [v.to_bytes(8, sys.byteorder) if isinstance(v, int) else v.tobytes() for v in values]
    arguments = (c_char_p * len(packed))(*packed)  # ctypes keeps them alive with the node
    return KernelNode(function, (*grid, 1, 1)[:3], (*block, 1, 1)[:3], shared_bytes, arguments)


def zero_node(pointer: int, nbytes: int) -> MemsetNode:
    return MemsetNode(dst=pointer, value=0, elementSize=1, width=nbytes, height=1)


def copy_node(source: int, target: int, nbytes: int) -> MemcpyNode:
    ends = (_CopyEnd(memoryType=DEVICE_MEMORY, device=pointer) for pointer in (source, target))
    return MemcpyNode(*ends, (nbytes, 1, 1))


class Graph:
    """Nodes that run one after another, in the context that is current.

    It is built node by node. While a stream is being captured instead, a device-wide
    synchronisation by any thread fails, and spoils the capture.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._executable, self._process = c_void_p(), os.getpid()
        graph, context, last = c_void_p(), c_void_p(), c_void_p()
        call("cuCtxGetCurrent", byref(context))
        call("cuGraphCreate", byref(graph), c_uint(0))
        try:
            for node in nodes:
                added = c_void_p()
                after = (byref(last), c_size_t(1)) if last else (None, c_size_t(0))
                arguments = (byref(added), graph, *after, byref(node))
                if isinstance(node, KernelNode):
                    call("cuGraphAddKernelNode_v2", *arguments)
                elif isinstance(node, MemsetNode):
                    call("cuGraphAddMemsetNode", *arguments, context)
                else:
                    call("cuGraphAddMemcpyNode", *arguments, context)
                last = added
            call("cuGraphInstantiateWithFlags", byref(self._executable), graph, c_uint64(0))
        finally:
            library().cuGraphDestroy(graph)

    def launch(self, stream: int) -> None:
        call("cuGraphLaunch", self._executable, c_void_p(stream))

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting() and getattr(self, "_executable", None) and os.getpid() == self._process:
            library().cuGraphExecDestroy(self._executable)  # a running graph finishes first
