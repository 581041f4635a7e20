"""`gpuboost doctor`: is the GPU there, and does it give the CPU's bits?"""

import platform

import numpy as np

import gpuboost
from gpuboost.backends import diagnosis, select
from gpuboost.cli.terminal import say
from gpuboost.data.matrix import DMatrix
from gpuboost.params import Task
from gpuboost.training import train

CHECK_ROWS = 5000
CHECK_ROUNDS = 5
CHECK_SETTINGS = {"objective": Task.BINARY.value, "subsample": 0.8, "max_depth": 5}


def run_doctor(device: str) -> None:
    say(f"gpuboost: {gpuboost.__version__}, Python {platform.python_version()}")
    for line in diagnosis.describe_machine():
        say(line)
    on_cpu = _small_fit("cpu")
    say("CPU:      a small fit works")
    try:
        backend = select.select_backend("cuda" if device == "auto" else device, 0)
    except select.GpuUnavailableError as error:
        if diagnosis.has_gpu() or device != "auto":
            raise
        say(f"GPU:      none, so training runs on the CPU. {error}")
        return
    for line in diagnosis.check_kernels(backend):
        say(line)
    if backend.on_gpu:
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
