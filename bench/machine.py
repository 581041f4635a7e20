"""Where a benchmark runs: the CPU, a GPU, or the tests' emulator for a rehearsal."""

import contextlib
import ctypes
import platform
import subprocess
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import psutil

import gpuboost
from bench.shapes import Table
from gpuboost.backends.select import select_backend

ROOT = Path(__file__).parents[1]
MEMORY_SAMPLE_SECONDS = 0.0005


class Machine:
    """The CPU."""

    kind = device = peer_device = "cpu"
    clock = time.perf_counter

    def to_device(self, array: Any) -> Any:
        return array

    def place(self, table: Table, container: str) -> Table:
        return Table(*map(self.to_device, vars(table).values())) if container == "cupy" else table

    def synchronize(self) -> None:
        """Wait for every library's work."""

    def release(self) -> None:
        """Give back freed memory, which the next job could otherwise take unseen."""
        with contextlib.suppress(AttributeError):  # only glibc has it
            ctypes.pythonapi.malloc_trim(0)

    def used_bytes(self) -> int:
        return psutil.Process().memory_info().rss

    def timed(self, work: Callable[[], Any]) -> tuple[float, Any]:
        self.synchronize()
        start = self.clock()
        outcome = work()
        self.synchronize()
        return self.clock() - start, outcome

    def peak_bytes(self, work: Callable[[], object]) -> int:
        """Do `work`, and return how far it raised the memory in use."""
        self.release()
        samples, done = [self.used_bytes()], threading.Event()

        def sample() -> None:
            while not done.wait(MEMORY_SAMPLE_SECONDS):
                samples.append(self.used_bytes())

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            work()
        finally:
            done.set()
            sampler.join()
        return max(samples) - samples[0]

    def hardware(self) -> str:
        listing = Path("/proc/cpuinfo")
        lines = listing.read_text().splitlines() if listing.exists() else []
        names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
        return f"{names[0] if names else platform.machine()}, {joblib.cpu_count()} cores"

    def describe(self, commit: str | None) -> str:
        git = ["git", "-C", ROOT, "describe", "--always", "--dirty"]
        commit = commit or subprocess.run(git, capture_output=True, text=True).stdout.strip()
        versions = [f"gpuboost {gpuboost.__version__} at commit {commit or 'unknown'}"]
        versions.append(f"Python {platform.python_version()}")
        for name in ("numpy", "cupy-cuda12x", "cupy-cuda13x", "xgboost", "xgboost-cpu", "catboost"):
            versions += [f"{name} {found.version}" for found in metadata.distributions(name=name)]
        return f"{self.hardware()}; {', '.join(versions)}; {datetime.now(UTC).date()}"


class Emulator(Machine):
    kind, device = "emulator", "cuda"

    def to_device(self, array: Any) -> Any:
        from tests.emulator import UserArray

        return UserArray(np.array(array))

    def hardware(self) -> str:
        return "A rehearsal on the emulator, whose times mean nothing"


class Gpu(Machine):
    kind = "gpu"

    def __init__(self, device: str) -> None:
        import cupy
        import pynvml

        self.cupy, self._nvml = cupy, pynvml
        self.device = self.peer_device = device
        self._gpu = cupy.cuda.Device(int(device.removeprefix("cuda:")))
        self._gpu.use()
        pynvml.nvmlInit()
        self._handle = pynvml.nvmlDeviceGetHandleByPciBusId(self._gpu.pci_bus_id)

    def to_device(self, array: Any) -> Any:
        return self.cupy.asarray(array)

    def synchronize(self) -> None:
        self._gpu.synchronize()

    def release(self) -> None:
        select_backend(self.device, 0).release()
        self.cupy.get_default_memory_pool().free_all_blocks()

    def used_bytes(self) -> int:
        return self._nvml.nvmlDeviceGetMemoryInfo(self._handle).used

    def hardware(self) -> str:
        name = self._nvml.nvmlDeviceGetName(self._handle)
        driver = self._nvml.nvmlSystemGetDriverVersion()
        return f"{name}, driver {driver}, beside {super().hardware()}"


def open_machine(device: str) -> Machine:
    if device == "emulator":
        from tests import emulator  # only a rehearsal needs the tests

        emulator.install()
        return Emulator()
    name = select_backend(device, 0).name
    return Machine() if name == "cpu" else Gpu(name)
