"""What the NVIDIA driver says about the GPUs, and why one cannot be used. It needs no CUDA."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gpuboost.backends.cuda.packages import Packages

OLDEST_CAPABILITY = (7, 5)  # Turing
OLDEST_CUDA = 12


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    total_bytes: int
    free_bytes: int
    driver: str
    cuda: tuple[int, int]  # the newest release that the driver supports


@contextmanager
def session() -> Iterator[Any]:
    """The `pynvml` module, initialised."""
    import pynvml  # slow to load, and most processes never need it

    pynvml.nvmlInit()
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def list_gpus() -> list[Gpu]:
    """The machine's GPUs, whatever CUDA_VISIBLE_DEVICES hides; none without a working driver."""
    return _survey()[0]


def gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def diagnose(index: int, error: BaseException) -> str:
    """The cause and the cure of the `error` that opening GPU `index` raised."""
    gpus, driver_fault = _survey()
    otherwise = 'or pass device="cpu".'
    if not gpus:
        return (
            f"no NVIDIA GPU was found ({driver_fault or 'the driver lists none'}). Install the "
            f"NVIDIA driver, run a container with `--gpus all`, {otherwise}"
        )
    gpu = gpus[min(index, len(gpus) - 1)]
    if gpus_are_hidden():
        return f"CUDA_VISIBLE_DEVICES hides the {gpu.name}. Unset it, {otherwise}"
    if index >= len(gpus):
        return f"this machine's GPUs are numbered from 0 to {len(gpus) - 1}."
    if gpu.capability < OLDEST_CAPABILITY:
        return f"the {gpu.name} is older than Turing (sm_75). Use a newer GPU, {otherwise}"
    if gpu.cuda[0] < OLDEST_CUDA:
        return f"driver {gpu.driver} is too old for CUDA {OLDEST_CUDA}. Update it, {otherwise}"
    cause = " ".join(str(error).split())
    if "cudaErrorInitializationError" in cause:
        return f'CUDA did not start ({cause}). If this is a forked worker, use "spawn", {otherwise}'
    if "cudaErrorMemoryAllocation" in cause:
        return (
            f"the {gpu.name} has only {gpu.free_bytes / 1e6:,.0f} MB free. Free some, {otherwise}"
        )
    packages = Packages.installed()
    if fault := packages.fault(gpu.cuda[0]):
        return f"found the {gpu.name}, but {fault}. {packages.cure(gpu.cuda[0])}"
    return (
        f"CuPy cannot use the {gpu.name} ({cause}). Driver {gpu.driver} supports CUDA up to "
        f"{gpu.cuda[0]}.{gpu.cuda[1]}. Check CUDA_VISIBLE_DEVICES and that no other process has "
        f"the GPU to itself. Otherwise, install CuPy anew. {packages.cure(gpu.cuda[0])}"
    )


def _survey() -> tuple[list[Gpu], str]:
    import pynvml

    try:
        with session():
            return [_describe(pynvml, index) for index in range(pynvml.nvmlDeviceGetCount())], ""
    except pynvml.NVMLError as error:
        return [], f"NVML: {error}"


def _describe(pynvml: Any, index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        total, free = memory.total, memory.free
    except pynvml.NVMLError:  # refused under MIG, and where memory is shared with the host
        total = free = 0
    cuda = pynvml.nvmlSystemGetCudaDriverVersion()
    return Gpu(
        name=pynvml.nvmlDeviceGetName(handle),
        capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
        total_bytes=total,
        free_bytes=free,
        driver=pynvml.nvmlSystemGetDriverVersion(),
        cuda=(cuda // 1000, cuda % 1000 // 10),
    )
