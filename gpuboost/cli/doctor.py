"""`gpuboost doctor`: is the GPU there, and does it give the CPU's bits?"""

import platform
import time

import numpy as np

import gpuboost
from gpuboost.backends import select
from gpuboost.backends.cuda import nvml
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.packages import Packages
from gpuboost.cli.terminal import say
from gpuboost.data.matrix import DMatrix
from gpuboost.params import Task
from gpuboost.training import train

CHECK_ROWS = 5000
CHECK_ROUNDS = 5
CHECK_SETTINGS = {"objective": Task.BINARY.value, "subsample": 0.8, "max_depth": 5}


def run_doctor(device: str) -> None:
    say(f"gpuboost: {gpuboost.__version__}, Python {platform.python_version()}")
    found = nvml.list_gpus()
    for gpu in found:
        say(
            f"GPU:      {gpu.name}, compute capability {gpu.capability[0]}.{gpu.capability[1]}, "
            f"{gpu.free_bytes / 2**30:.1f} of {gpu.total_bytes / 2**30:.1f} GiB free"
        )
    if found:
        say(f"Driver:   {found[0].driver}, for CUDA up to {found[0].cuda[0]}.{found[0].cuda[1]}")
    packages = Packages.installed()
    say(f"CUDA:     {packages}")
    on_cpu = _small_fit("cpu")
    say("CPU:      a small fit works")
    try:
        backend = select.select_backend("cuda" if device == "auto" else device, 0)
    except select.GpuUnavailableError as error:
        if found or device != "auto":
            raise
        say(f"GPU:      none, so training runs on the CPU. {error}")
        return
    if isinstance(backend, CudaBackend):
        if found and (fault := packages.fault(found[0].cuda[0])):
            say(f"Warning:  the GPU opens, but {fault}. {packages.cure(found[0].cuda[0])}")
        started = time.perf_counter()
        count = backend.device.compile_all()
        say(f"Kernels:  {count} files compiled in {time.perf_counter() - started:.1f} s")
        if _small_fit(backend.name) != on_cpu:
            raise RuntimeError(
                f"{backend.name} and the CPU grew different models. Please report this."
            )
        say(f"Bits:     {backend.name} and the CPU grow the same model")


def _small_fit(device: str) -> bytes:
    random = np.random.default_rng(0)
    features = random.normal(size=(CHECK_ROWS, 8))
    labels = features[:, 0] * features[:, 1] + random.normal(size=CHECK_ROWS) > 0
    features[random.random(features.shape) < 0.1] = np.nan
    booster = train({**CHECK_SETTINGS, "device": device}, DMatrix(features, labels), CHECK_ROUNDS)
    return bytes(booster.save_raw())
