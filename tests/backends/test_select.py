"""Which backend a `device` gives, and what users are told when a GPU cannot be used."""

import warnings
from dataclasses import replace

import numpy as np
import pyarrow
import pynvml
import pytest

from gpuboost.backends import select
from gpuboost.backends.cuda import nvml
from gpuboost.backends.cuda.packages import Packages
from gpuboost.backends.select import GpuUnavailableError, is_device_array, select_backend
from gpuboost.cli.app import run
from tests.emulator.driver import EmulatedDriver

H100 = nvml.Gpu("NVIDIA H100", (9, 0), 80 << 30, 5_000_000, "580.1", (13, 0))
CUDA_13 = {"cupy-cuda13x": "14.3.0", "nvidia-cuda-nvrtc": "13.2.86"}
NO_CUPY = ModuleNotFoundError("No module named 'cupy'", name="cupy")


@pytest.fixture
def machine(monkeypatch):
    """Sets what NVML sees, and how opening a GPU fails, and which CUDA packages are installed."""

    def set_up(gpus, error, versions=CUDA_13):
        def fail(index):
            raise error

        monkeypatch.setattr(nvml, "_survey", lambda: (gpus, "" if gpus else "NVML: no library"))
        monkeypatch.setattr(select, "open_driver", fail)
        monkeypatch.setattr(select, "gpus", select.Gpus())
        monkeypatch.setattr(Packages, "installed", lambda: Packages(versions, {}))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return set_up


def test_each_spelling_of_a_gpu_gives_the_same_backend(cuda_backend):
    assert {select_backend(name, 0) for name in ("auto", "cuda", "cuda:0")} == {cuda_backend}
    assert (cuda_backend.name, cuda_backend.on_gpu) == ("cuda:0", True)


def test_the_cpu_backend_is_kept_for_each_thread_count():
    assert select_backend("cpu", 3) is select_backend("cpu", 3)
    assert select_backend("cpu", 3).threads.count == 3
    assert select_backend("cpu", 0).threads.count >= 1


@pytest.mark.parametrize("name", ["tpu", "cuda:", "cuda:-1", ""])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match="device must be"):
        select_backend(name, 0)


@pytest.mark.parametrize(
    ("gpus", "device", "error", "advice"),
    [
        ([], "cuda", NO_CUPY, "no NVIDIA GPU was found .*--gpus all"),
        ([H100], "cuda:2", RuntimeError(), "numbered from 0 to 0"),
        ([replace(H100, capability=(7, 0))], "cuda", RuntimeError(), "older than Turing"),
        ([replace(H100, cuda=(11, 8))], "cuda", RuntimeError(), "driver 580.1 is too old"),
        ([H100], "cuda", RuntimeError("cudaErrorMemoryAllocation"), "only 5 MB free"),
        ([H100], "cuda", RuntimeError("cudaErrorInitializationError"), "forked worker"),
        ([H100], "cuda", OSError("libnvrtc.so.12:\nmissing"), "libnvrtc.so.12: missing.* 13.0"),
    ],
)
def test_an_unusable_gpu_gets_a_cause_and_a_cure(machine, gpus, device, error, advice):
    machine(gpus, error)
    with pytest.raises(GpuUnavailableError, match=advice):
        select_backend(device, 0)


def test_auto_warns_once_of_a_gpu_that_it_cannot_use(machine):
    machine([H100], NO_CUPY, {})
    with pytest.warns(RuntimeWarning, match="Running on the CPU.*CuPy is not installed") as seen:
        assert [select_backend("auto", 1).name for _ in range(2)] == ["cpu", "cpu"]
    assert len(seen) == 1


def test_auto_falls_back_when_cupy_cannot_be_imported(machine):
    error = TypeError("C function cuda.bindings.cyruntime.cudaMemAdvise has wrong signature")
    machine([H100], error, {"cupy-cuda12x": "14.3.0", "cuda-bindings": "13.5.1"})
    with pytest.warns(RuntimeWarning, match=r"cuda-bindings 13.5.1.*gpuboost-trees\[cuda13\]"):
        assert select_backend("auto", 1).name == "cpu"


class RefusesKernels(EmulatedDriver):
    def load(self, source, name):
        raise RuntimeError("CUDA_ERROR_INVALID_IMAGE: device kernel image is invalid")


def test_kernels_that_the_driver_cannot_load_are_found_on_opening(machine, monkeypatch, capsys):
    machine([replace(H100, cuda=(12, 4))], None, {"cupy-cuda12x": "14", "nvidia-cuda-nvrtc": "13"})
    monkeypatch.setattr(select, "open_driver", lambda index: RefusesKernels())
    with pytest.warns(RuntimeWarning, match="a driver for CUDA 12 cannot load"):
        assert select_backend("auto", 1).name == "cpu"
    assert run(["doctor"]) == 1
    assert "pip uninstall -y cupy-cuda12x nvidia-cuda-nvrtc &&" in capsys.readouterr().err


def test_a_gpu_that_loads_a_kernel_is_opened(machine, monkeypatch):
    machine([H100], None)
    monkeypatch.setattr(select, "open_driver", lambda index: EmulatedDriver())
    assert select_backend("auto", 1).name == "cuda:0"


@pytest.mark.parametrize("gpus", [[], [H100]])
def test_auto_is_silent_when_gpus_are_absent_or_hidden(machine, monkeypatch, gpus):
    machine(gpus, RuntimeError("cudaErrorNoDevice"))
    if gpus:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with warnings.catch_warnings(action="error"):
        assert select_backend("auto", 1).name == "cpu"


def test_nvml_describes_each_gpu(monkeypatch):
    answers = {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlDeviceGetCount": 2,
        "nvmlDeviceGetHandleByIndex": object(),
        "nvmlDeviceGetName": "NVIDIA H100",
        "nvmlDeviceGetCudaComputeCapability": (9, 0),
        "nvmlDeviceGetMemoryInfo": pynvml.c_nvmlMemory_t(total=80 << 30, free=5_000_000),
        "nvmlSystemGetDriverVersion": "580.1",
        "nvmlSystemGetCudaDriverVersion": 12080,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *arguments, answer=answer: answer)
    assert nvml.list_gpus() == [replace(H100, cuda=(12, 8))] * 2


@pytest.mark.gpu
def test_packages_that_open_the_real_gpu_are_found_sound():
    assert Packages.installed().fault(nvml.list_gpus()[0].cuda[0]) is None


@pytest.mark.gpu
def test_nvml_sees_the_real_gpu():
    assert nvml.list_gpus()[0].capability >= nvml.OLDEST_CAPABILITY


@pytest.mark.parametrize("value", [np.zeros(2), [1], None, pyarrow.array([1, None])])
def test_host_containers_are_not_device_arrays(value):
    assert not is_device_array(value)


def test_an_array_on_another_gpu_is_refused(emulator, to_device):
    elsewhere = to_device(np.zeros(2))
    elsewhere.index = 1
    with pytest.raises(ValueError, match='Pass device="cuda:1"'):
        emulator.import_array(elsewhere)
