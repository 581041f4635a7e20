"""Every kernel compiles for every supported GPU, and fits it as it is launched."""

import re
import uuid
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

from bench.machine import Emulator
from bench.small_fits import FITS, outcome
from gpuboost.backends import select
from gpuboost.backends.cuda.sources import (
    COMPILER_OPTIONS,
    kernel_files,
    kernel_source,
    read_signatures,
)
from tests.emulator import TURING, EmulatedBackend, only_gpu

nvrtc = pytest.importorskip("cupy.cuda").nvrtc

ARCHITECTURES = (75, 80, 89, 90, 120)
REGISTERS_PER_BLOCK = 65536


@cache
def launches():
    """The most threads and dynamic shared bytes with which the small fits launch each kernel."""
    backend, largest = EmulatedBackend(), {}
    launch = backend.device.launch

    def noting(kernel, grid, block, *arguments, shared_bytes=0):
        sizes = (np.prod(block), shared_bytes)
        largest[kernel] = np.maximum(largest.get(kernel, 0), sizes).tolist()
        launch(kernel, grid, block, *arguments, shared_bytes=shared_bytes)

    with (
        patch.object(select, "gpus", only_gpu(backend)),
        patch.object(backend.device, "launch", noting),
    ):
        for fit in FITS.values():
            outcome(fit, Emulator())
    return largest


@cache
def compiled(file, defines, architecture):
    """What the assembler reports of each kernel."""
    # Beside a driver NVRTC caches its output, and reports nothing on a source that it has seen.
    source = f"{kernel_source(file, defines)}\n__device__ int unseen_{uuid.uuid4().hex};"
    program = nvrtc.createProgram(source, f"{file}.cu", [], [])
    options = [*COMPILER_OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    try:
        nvrtc.compileProgram(program, options)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    log = nvrtc.getProgramLog(program)
    nvrtc.destroyProgram(program)
    return dict(re.findall(r"entry function '(\w+)'(.*?Used [^\n]*)", log, re.DOTALL))


def amount(report, unit):
    return sum(map(int, re.findall(rf"(\d+) {unit}", report)))


def variants(file):
    return sorted({kernel.defines for kernel in launches() if kernel.file == file})


@pytest.mark.parametrize("file", kernel_files())
def test_kernels_compile_and_fit_every_gpu(file):
    for architecture in ARCHITECTURES:
        # Turing, the tightest, gets every variant.
        for defines in variants(file)[: None if architecture == 75 else 1] or [()]:
            reports = compiled(file, defines, architecture)
            assert reports.keys() == read_signatures(kernel_source(file, defines)).keys()
            for kernel, (threads, shared_bytes) in launches().items():
                if (kernel.file, kernel.defines) == (file, defines):
                    report = reports[kernel.name]
                    registers = -(-amount(report, "registers") // 8) * 8  # the unit of allocation
                    assert registers * threads <= REGISTERS_PER_BLOCK, kernel
                    static_bytes = amount(report, "bytes smem")
                    assert static_bytes + shared_bytes <= TURING.shared_bytes_per_block, kernel


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_histogram_spills_no_registers(architecture):
    assert variants("histogram")
    for defines in variants("histogram"):
        for report in compiled("histogram", defines, architecture).values():
            assert "spill stores" in report
            assert amount(report, "bytes (?:spill|stack)") == 0


def test_the_sanitized_fits_launch_every_kernel():
    names = {name for file in kernel_files() for name in read_signatures(kernel_source(file))}
    assert names - {kernel.name for kernel in launches()} == set()


def test_every_file_compiles_with_its_default_macros(cuda_backend):
    assert cuda_backend.device.compile_all() == len(kernel_files())
