"""Each broken install of the CUDA packages gets its cause and its cure."""

import sys
from importlib import metadata

import pytest

from gpuboost.backends.cuda.packages import Packages

CUPY_12, CUPY_13 = "cupy-cuda12x 14.3.0", "cupy-cuda13x 14.3.0"
NVRTC_12, NVRTC_13 = "nvidia-cuda-nvrtc-cu12 12.9.86", "nvidia-cuda-nvrtc 13.2.86"
TORCH_12, TORCH_13 = "torch 2.10.0 nvidia-nccl-cu12==2.27.5", "torch 2.16.0 nvidia-nccl-cu13"
ADD_12, ADD_13 = (f'pip install "gpuboost-trees[cuda{major}]"`.' for major in (12, 13))


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Reads an environment of packages, each given as its name, version and requirements."""

    def read(packages):
        for name, version, *requires in map(str.split, packages):
            folder = tmp_path / f"{name.replace('-', '_')}-{version}.dist-info"
            folder.mkdir()
            needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{needs}")
        metadata.version("numpy")  # its lazy imports need the real path
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(tmp_path)])
            return Packages.installed()

    return read


@pytest.mark.parametrize(
    ("driver", "packages", "fault", "cure"),
    [
        (12, [], "CuPy is not installed", f"Run `{ADD_12}"),
        (13, ["torch 2.16.0+cpu"], "CuPy is not installed", f"Run `{ADD_13}"),
        (14, [], "CuPy is not installed", f"Run `{ADD_13}"),
        (13, [TORCH_12], "CuPy is not installed", f"Run `{ADD_12}"),
        (13, ["cudf-cu12 26.10"], "CuPy is not installed", f"Run `{ADD_12}"),
        (
            13,
            [CUPY_12, CUPY_13],
            "overwrite each other",
            f"Run `pip uninstall -y cupy-cuda12x cupy-cuda13x && {ADD_13}",
        ),
        (
            12,
            [CUPY_13, NVRTC_13],
            "needs a driver for CUDA 13",
            f"Run `pip uninstall -y cupy-cuda13x nvidia-cuda-nvrtc && {ADD_12}",
        ),
        (
            13,
            [CUPY_12, "cuda-bindings 13.5.1", NVRTC_12, NVRTC_13, TORCH_13],
            "does not match cuda-bindings 13.5.1",
            f"Run `pip uninstall -y cupy-cuda12x && {ADD_13}",
        ),
        (
            12,
            [CUPY_12, NVRTC_12, NVRTC_13, TORCH_13],
            "a driver for CUDA 12 cannot load",
            "Replace torch with a build for CUDA 12, then run "
            f"`pip uninstall -y cupy-cuda12x nvidia-cuda-nvrtc && {ADD_12}",
        ),
    ],
)
def test_a_broken_install_gets_its_cure(installed, driver, packages, fault, cure):
    found = installed(packages)
    assert fault in found.fault(driver)
    assert found.cure(driver) == cure


@pytest.mark.parametrize(
    ("driver", "packages"),
    [
        (12, [CUPY_12, NVRTC_12, "cuda-bindings 12.9.4", TORCH_12]),
        (13, [CUPY_12, NVRTC_12]),
        (13, [CUPY_13, NVRTC_13, "cuda-bindings 13.5.1", TORCH_13]),
        (12, ["cupy 14.3.0"]),  # from conda, or built from source
    ],
)
def test_a_sound_install_has_no_fault(installed, driver, packages):
    assert installed(packages).fault(driver) is None
