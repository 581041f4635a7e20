"""Users' GPU arrays, which describe themselves by DLPack or by the CUDA Array Interface."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda import libcuda

DLPACK_GPU_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_device_array(value: Any) -> bool:
    """Whether `value` lies in GPU memory, as CuPy's, Numba's and torch's CUDA arrays do."""
    if isinstance(value, np.ndarray):
        return False
    try:
        if has_dlpack(value):
            return value.__dlpack_device__()[0] in DLPACK_GPU_MEMORY
        interface = value.__cuda_array_interface__
    except (AttributeError, TypeError, NotImplementedError):  # Arrow's and cuDF's ways to say no
        return False
    # A cuDF series with nulls or dates is read as a series.
    return interface.get("mask") is None and np.dtype(interface["typestr"]).kind not in "mM"


def has_dlpack(value: Any) -> bool:
    return hasattr(type(value), "__dlpack_device__")


def shape_of(array: Any) -> tuple[int, ...]:
    """That of a host array or of a device array."""
    shape = array.shape if hasattr(array, "shape") else array.__cuda_array_interface__["shape"]
    return tuple(shape)


def device_of(array: Any) -> str:
    """The GPU that holds a device array, as the `device` parameter spells it."""
    if has_dlpack(array):
        return f"cuda:{int(array.__dlpack_device__()[1])}"
    pointer = array.__cuda_array_interface__["data"][0]
    return f"cuda:{libcuda.gpu_holding(pointer) if pointer else 0}"  # an empty one lies nowhere
