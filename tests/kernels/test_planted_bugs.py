"""Faults planted in the real kernels are reported by the emulator, or change the bits."""

from functools import cache

import pytest

from bench.machine import Emulator, Machine
from bench.small_fits import FITS, outcome
from gpuboost.backends.cuda import device
from gpuboost.backends.cuda.sources import kernel_source
from tests.emulator import KernelError

# The file, its right text, the wrong text, and the emulator's complaint.
FAULTS = {
    "no barrier before the flush": (
        "histogram",
        "int cell_count) {\n  __syncthreads();",
        "int cell_count) {",
        "race in shared memory",
    ),
    "a plain add in shared memory": (
        "histogram",
        "atomicAdd(cell, (uint32)gradient.amount)",
        "*cell += gradient.amount",
        "race in shared memory",
    ),
    "a read past the last row": (
        "histogram",
        "min(position, end - 1)",
        "min(position, end)",
        "out-of-bounds read",
    ),
    "a vector load off its alignment": (
        "histogram",
        "*(const uint4*)bins",
        "*(const uint4*)(bins + 4)",
        "misaligned",
    ),
    "a carry computed in 32 bits": (
        "histogram",
        "(uint64)bins.y << 32",
        "bins.y << 32",
        "shift by",
    ),
    "counts that are never cleared": ("partition", "counts[child] = 0;", ";", "uninitialised"),
    "too little shared memory": (
        "partition",
        "counts[child] = 0;",
        "counts[child + 1] = 0;",
        "write",
    ),
    "a shuffle that some lanes skip": (
        "partition",
        "__shfl_up_sync(ALL_LANES, value, distance)",
        "lane ? __shfl_up_sync(ALL_LANES, value, distance) : 0",
        "deadlock",
    ),
    "a barrier that some threads skip": (
        "partition",
        "= inclusive;\n  __syncthreads();",
        "= inclusive;\n  if (warp) __syncthreads();",
        "divergent|race|uninitialised",
    ),
    "signed overflow": (
        "partition",
        "slot = slot_count + slot",
        "slot = slot_count + 0x7fffffff",
        "overflow",
    ),
}

WRONG_SUMS = {
    "a lost carry": ("histogram", "if (wraps(clearance(before)))", "if (false)"),
    "truncation for rounding": (
        "histogram",
        "__double2ll_rn(gradient)",
        "__double2ll_rz(gradient)",
    ),
    "a carry of the wrong sign": ("histogram", "amount < 0 ?", "amount > 0 ?"),
}


@pytest.fixture
def plant(emulator, monkeypatch):
    def plant(file, right, wrong):
        assert right in kernel_source(file), "the kernel has changed: plant this fault anew"

        def faulty_source(name, defines):
            source = kernel_source(name, defines)
            return source.replace(right, wrong) if name == file else source

        monkeypatch.setattr(device, "kernel_source", faulty_source)

    return plant


@cache
def right_outcome():
    return outcome(FITS["weighted"], Machine())


def emulated_outcome():
    return outcome(FITS["weighted"], Emulator())


def test_the_kernels_as_they_are_give_the_cpus_bits(emulator):
    assert emulated_outcome() == right_outcome()


@pytest.mark.parametrize("name", FAULTS)
def test_the_emulator_reports_a_fault(plant, name):
    *change, complaint = FAULTS[name]
    plant(*change)
    with pytest.raises(KernelError, match=complaint):
        emulated_outcome()


def test_a_report_names_the_kernel_and_the_line(plant):
    plant(*FAULTS["a read past the last row"][:3])
    with pytest.raises(KernelError, match=r"build_histograms: .* at histogram\.cu:\d+"):
        emulated_outcome()


@pytest.mark.parametrize("name", WRONG_SUMS)
def test_wrong_arithmetic_changes_the_bits(plant, name):
    plant(*WRONG_SUMS[name])
    assert emulated_outcome() != right_outcome()
