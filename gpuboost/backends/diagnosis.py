"""The machine and its GPUs in words, for the command line."""

import time
from collections.abc import Iterator

from gpuboost.backends.cuda import nvml
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.packages import Packages
from gpuboost.backends.protocol import Backend


def has_gpu() -> bool:
    return bool(nvml.list_gpus())


def describe_machine() -> Iterator[str]:
    found = nvml.list_gpus()
    for gpu in found:
        yield (
            f"GPU:      {gpu.name}, compute capability {gpu.capability[0]}.{gpu.capability[1]}, "
            f"{gpu.free_bytes / 2**30:.1f} of {gpu.total_bytes / 2**30:.1f} GiB free"
        )
    if found:
        yield f"Driver:   {found[0].driver}, for CUDA up to {found[0].cuda[0]}.{found[0].cuda[1]}"
    yield f"CUDA:     {Packages.installed()}"


def check_kernels(backend: Backend) -> Iterator[str]:
    """Compile all kernels, if the backend has any, and say how it went."""
    if isinstance(backend, CudaBackend):
        found, packages = nvml.list_gpus(), Packages.installed()
        if found and (fault := packages.fault(found[0].cuda[0])):
            yield f"Warning:  the GPU opens, but {fault}. {packages.cure(found[0].cuda[0])}"
        started = time.perf_counter()
        count = backend.device.compile_all()
        yield f"Kernels:  {count} files compiled in {time.perf_counter() - started:.1f} s"


def describe_device(backend: Backend) -> str:
    if not backend.on_gpu:
        return "cpu (the NumPy fallback; `gpuboost doctor` looks for a GPU)"
    # CUDA and NVML may number different cards differently.
    names = {gpu.name for gpu in nvml.list_gpus()}
    return f"{backend.name} ({names.pop()})" if len(names) == 1 else backend.name
