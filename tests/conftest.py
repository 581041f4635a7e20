"""The backends under test. One suite runs on the emulator and, when there is one, on a GPU."""

import gc
import os
import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import distributions

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpuboost.backends import select
from gpuboost.backends.cuda import libcuda
from tests.emulator import EmulatedBackend, UserArray, only_gpu
from tests.emulator.cupy_model import Machine, build_libcuda

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail if no GPU can be used")
    parser.addoption(
        "--may-skip",
        action="append",
        default=[],
        metavar="TEXT",
        help="with --require-gpu, let a GPU test skip if its reason contains TEXT",
    )


def pytest_configure(config):
    # CuPy warns as it loads, so a test that makes errors of warnings would leave it half imported.
    with suppress(ImportError), warnings.catch_warnings(action="ignore"):
        import_module("cupy")
    if config.getoption("--require-gpu"):
        select.gpus.numbered(0)


@cache
def real_gpu():
    try:
        return select.gpus.numbered(0)
    except select.GpuUnavailableError:
        return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and real_gpu() is None:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("fills_gpu") and hasattr(item.config, "workerinput"):
        pytest.skip("needs the GPU to itself: run `pytest -m fills_gpu` without -n")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With --require-gpu, a GPU test that lacks torch, NCCL or a second GPU fails."""
    report, option = (yield), item.config.getoption
    if report.skipped and item.get_closest_marker("gpu") and option("--require-gpu"):
        reason = report.longrepr[2]
        if not any(text in reason for text in option("--may-skip")):
            report.outcome = "failed"
            report.longrepr = f"{reason}. Provide that, or name it with --may-skip."
    return report


@pytest.fixture
def emulator(monkeypatch):
    """A fresh emulated GPU with `counters` and a `memory_cap`, which device="cuda" selects."""
    real_gpu()  # found before the emulator can pass for it
    backend = EmulatedBackend()
    monkeypatch.setattr(select, "gpus", only_gpu(backend))
    monkeypatch.setattr(libcuda, "gpu_holding", lambda pointer: 0)
    return backend


@pytest.fixture(scope="session")
def stand_in_libcuda(tmp_path_factory):
    wheels = [one for one in distributions() if one.name.startswith("nvidia-cuda-runtime")]
    headers = [file.locate() for one in wheels for file in one.files if file.name == "cuda.h"]
    if not headers:
        pytest.skip("needs CUDA's headers, from the cuda12 or cuda13 extra")
    return build_libcuda(headers[0].parent, tmp_path_factory.mktemp("libcuda"))


@pytest.fixture
def cupy_model(stand_in_libcuda, monkeypatch):
    """Two emulated GPUs behind the real cupy_driver.py."""
    real_gpu()  # found before the model can pass for it
    machine = Machine()
    monkeypatch.setattr(select, "open_driver", machine.install(monkeypatch, stand_in_libcuda))
    monkeypatch.setattr(select, "gpus", select.Gpus())
    yield machine
    gc.collect()  # graphs go back to the library that made them


@pytest.fixture
def cuda_backend(request):
    """The real GPU if there is one, else the emulator. device="cuda" selects it."""
    return real_gpu() or request.getfixturevalue("emulator")


@pytest.fixture
def cpu_backend():
    return select.select_backend("cpu", 1)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Each value of the `device` parameter."""
    request.getfixturevalue(f"{request.param}_backend")
    return request.param


@pytest.fixture
def backend(device):
    return select.select_backend(device, 1)


@pytest.fixture
def to_device(cuda_backend):
    """Makes a user's device array, C- or Fortran-ordered as the host array is."""

    def convert(host):
        if isinstance(select.select_backend("cuda", 1), EmulatedBackend):
            return UserArray(np.array(host))
        import cupy

        return cupy.asarray(host)

    return convert


@pytest.fixture
def to_host():
    """Reads a user's device array, and fails on any other."""
    return lambda array: array.get()
