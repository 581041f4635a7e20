"""Launches kernels/aft.cu and cox.cu."""

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.survival import AftFormula, EventSteps
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.rows import BLOCK, WARP_LANES, sum_grid


class CudaAft:
    def __init__(self, device: Device, formula: AftFormula, targets: Targets) -> None:
        self._device, self._targets = device, targets
        self._formula = int(formula.noise), formula.scale, formula.lower, formula.upper

    def write_gradients(self, margins: Array, gradients: Array) -> None:
        members, row_count = margins.shape
        kernel, grid = Kernel("aft", "write_aft_gradients"), (-(-row_count // BLOCK), members)
        self._device.launch(kernel, grid, BLOCK, *self._formula, margins, row_count, gradients)

    def sum_terms(self, margins: Array | None, shifts: Array | None, sums: Array) -> None:
        targets = self._targets
        self._device.launch(
            Kernel("aft", "sum_aft_terms"),
            sum_grid(self._device, targets.row_count, 1, targets.member_count),
            BLOCK,
            *(*self._formula, targets.weights, targets.membership, targets.row_count),
            *(margins, shifts, sums),
        )


def risk_sets_bytes(row_count: int) -> int:
    return row_count * (4 + 7 * 8)  # a row's step, and seven numbers if each row is a step


class CudaRiskSets:
    def __init__(self, device: Device, steps: EventSteps, targets: Targets) -> None:
        self._device, self._targets = device, targets
        self._count, self._run = count, run = len(steps.events), steps.run
        self._step_of_row = device.upload(steps.of_row)
        self._events, self._units = device.upload(steps.events), device.upload(steps.units)
        self._largest, self._totals = device.empty(count, np.float64), device.empty(count, np.int64)
        self._risks = device.empty((1, count), np.float64)
        self._hazards = device.empty((2, count), np.float64)
        self._run_totals = device.empty((2, -(-count // run)), np.float64)

    def write_gradients(self, margins: Array, gradients: Array) -> None:
        rows, runs = self._sum_risk_sets(margins), (self._run_totals, self._count, self._run)
        self._launch("list_hazards", self._count, self._risks, *runs, self._events, self._hazards)
        self._accumulate(self._hazards)
        self._launch(
            "write_cox_gradients",
            self._targets.row_count,
            *(*rows, self._targets.labels),
            *(self._hazards, *runs, gradients),
        )

    def sum_losses(self, margins: Array, sums: Array) -> None:
        self._device.launch(
            Kernel("cox", "sum_cox_losses"),
            sum_grid(self._device, self._targets.row_count, 1, 1),
            BLOCK,
            *(*self._sum_risk_sets(margins), self._targets.labels),
            *(self._risks, self._run_totals, self._count, self._run, sums),
        )

    def _sum_risk_sets(self, margins: Array) -> tuple[Array, ...]:
        """It returns the arguments with which each kernel over rows begins."""
        row_count, fixed_point = self._targets.row_count, (self._largest, self._units)
        rows = self._step_of_row, margins, self._targets.weights, row_count
        self._device.zero(self._largest)
        self._device.zero(self._totals)
        self._launch("find_largest_risks", row_count, *rows, self._largest.view(np.uint64))
        self._launch("add_risks", row_count, *rows, *fixed_point, self._totals)
        self._launch(
            "list_risks", self._count, self._totals, *fixed_point, self._count, self._risks
        )
        self._accumulate(self._risks)
        return rows

    def _accumulate(self, lists: Array) -> None:
        """There are few runs, so blocks of one warp spread them over the most multiprocessors."""
        kernel, totals = Kernel("cox", "sum_runs"), self._run_totals
        if run_count := totals.shape[1]:
            grid = -(-run_count // WARP_LANES), len(lists)
            self._device.launch(kernel, grid, WARP_LANES, lists, self._count, self._run, totals)
            self._device.launch(kernel, (1, len(lists)), 1, totals, run_count, run_count, None)

    def _launch(self, name: str, threads: int, *arguments: Array) -> None:
        self._device.launch(Kernel("cox", name), -(-threads // BLOCK), BLOCK, *arguments)
