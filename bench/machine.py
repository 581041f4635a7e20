"""Where a benchmark runs, and the options that all of its commands share."""

import argparse
import platform
import subprocess
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.cases import CASES, GROUPS, Case, named_cases
from bench.shapes import Table
from gpuboost.backends import select
from gpuboost.backends.cpu.backend import usable_cores
from gpuboost.backends.cuda import nvml

ROOT = Path(__file__).parents[1]
CPU_SCALE = 0.02
MEMORY_SAMPLE_SECONDS = 0.0005


class Machine:
    """The CPU."""

    kind = device = peer_device = "cpu"
    inputs = ("numpy",)

    def place(self, table: Table, container: str) -> Table:
        if container == "numpy" or self.device == "cpu":
            return table
        backend = select.select_backend(self.device, 0)
        arrays = [backend.export_array(backend.upload(a), None) for a in vars(table).values()]
        backend.release()
        return Table(*arrays)

    def synchronize(self) -> None:
        """Wait for every library's work."""

    def peak_bytes(self, work: Callable[[], object]) -> int | None:
        """Do `work`, and return how far it raised the GPU's memory use."""
        work()
        return None

    def describe(self) -> dict[str, Any]:
        packages = metadata.packages_distributions()
        names = [
            name for module in ("numpy", "cupy", "xgboost") for name in packages.get(module, ())
        ]
        return {
            "kind": self.kind,
            "date": datetime.now(UTC).date().isoformat(),
            "cpu": _cpu_name(),
            "cores": usable_cores(),
            "versions": {"Python": platform.python_version()}
            | {n: metadata.version(n) for n in names},
        }

    def timed(self, work: Callable[[], Any]) -> tuple[float, Any]:
        self.synchronize()
        start = time.perf_counter()
        result = work()
        self.synchronize()
        return time.perf_counter() - start, result


class Emulator(Machine):
    """A rehearsal of the GPU's code paths. Its times mean nothing."""

    kind, device = "emulator", "cuda"
    inputs = ("numpy", "cupy")


class Gpu(Machine):
    kind = "gpu"
    inputs = ("numpy", "cupy")

    def __init__(self, device: str) -> None:
        import cupy

        self.cupy = cupy
        self.device = self.peer_device = device
        self._gpu = cupy.cuda.Device(int(device.removeprefix("cuda:")))
        self._gpu.use()

    def synchronize(self) -> None:
        self._gpu.synchronize()

    def peak_bytes(self, work: Callable[[], object]) -> int:
        select.select_backend(self.device, 0).release()
        self.cupy.get_default_memory_pool().free_all_blocks()
        with nvml.session() as pynvml:
            handle = pynvml.nvmlDeviceGetHandleByPciBusId(self._gpu.pci_bus_id)
            samples, done = [pynvml.nvmlDeviceGetMemoryInfo(handle).used], threading.Event()

            def sample() -> None:
                while not done.wait(MEMORY_SAMPLE_SECONDS):
                    samples.append(pynvml.nvmlDeviceGetMemoryInfo(handle).used)

            sampler = threading.Thread(target=sample)
            sampler.start()
            try:
                work()
            finally:
                done.set()
                sampler.join()
        return max(samples) - samples[0]

    def describe(self) -> dict[str, Any]:
        name = self.cupy.cuda.runtime.getDeviceProperties(self._gpu.id)["name"].decode()
        drivers = [gpu.driver for gpu in nvml.list_gpus()]
        return super().describe() | {"gpu": name, "driver": drivers[0] if drivers else "unknown"}


def open_machine(device: str) -> Machine:
    if device == "emulator":
        from tests import emulator  # only a rehearsal needs the tests

        emulator.install()
        return Emulator()
    backend = select.select_backend(device, 0)
    return Gpu(backend.name) if backend.on_gpu else Machine()


def current_commit() -> str:
    command = ["git", "-C", ROOT, "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "unknown"


def make_parser(description: str | None, default_cases: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "--cases",
        nargs="*",
        default=default_cases,
        choices=[*GROUPS, *CASES],
        metavar="NAME",
        help=f"groups ({', '.join(GROUPS)}) or cases ({', '.join(CASES)})",
    )
    add("--device", default="cuda", help="cuda, cuda:N, cpu, or emulator for a rehearsal")
    add("--scale", type=float, help=f"share of the rows; by default 1, or {CPU_SCALE} on the CPU")
    add("--rounds", type=int, default=100)
    add("--repeats", type=int, default=3)
    add("--threads", type=int, default=0, help="by default every core")
    add("--toy", action="store_true", help="tiny tables, two rounds, one thread and no repeats")
    return parser


def start(options: argparse.Namespace) -> tuple[Machine, list[Case]]:
    machine, cases = open_machine(options.device), named_cases(options.cases)
    if options.toy or machine.kind == "emulator":
        options.toy, options.rounds, options.repeats, options.threads = True, 2, 1, 1
        return machine, [case.toy() for case in cases]
    options.scale = options.scale or (CPU_SCALE if machine.kind == "cpu" else 1)
    return machine, [case.scaled(options.scale) for case in cases]


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()
