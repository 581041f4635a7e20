"""Weighted quantiles of residuals, and trees refitted to them. Twin: kernels/quantiles.cu."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import COLUMN_SHIFT, GrowthState, resting_bit
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.quantiles import KEY_BITS, QuantileSettings, digit_bits
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cpu.elementary import Floats, number_of_key, order_key
from gpuboost.backends.cpu.sums import map_chunks
from gpuboost.backends.cpu.threads import Threads


class CpuQuantiles:
    def __init__(self, threads: Threads, targets: Targets, settings: QuantileSettings) -> None:
        self._threads = threads
        self._targets = targets
        self._settings = settings

    def of_all_rows(self, shifts: Floats) -> Floats:
        targets = self._targets
        quantiles = np.empty(len(shifts))
        for model, shift in enumerate(shifts):
            fold, output = divmod(model, len(self._settings.alphas))
            base = targets.base_margin
            margins = (np.zeros(targets.row_count) if base is None else base[output]) + shift
            node_of_row = np.zeros(targets.row_count, np.uint8)
            if targets.membership is not None:
                node_of_row[targets.membership[fold] == 0] = resting_bit(node_of_row.dtype)
            quantiles[model] = self._select(model, margins, node_of_row, 1)[0]
        return quantiles

    def refit(self, state: GrowthState, margins: Array) -> None:
        settings = state.settings[0]
        for model, count in enumerate(state.trees["node_count"]):
            nodes = state.nodes[model, :count]
            weight = self._select(model, margins[model], state.node_of_row[model], count)
            splits = np.flatnonzero(nodes["left"])
            depths = nodes["depth"][splits]
            levels = [splits[depths == depth] for depth in range(nodes["depth"].max())]
            _average_upwards(weight, nodes, levels)
            if settings["bounds_weights"]:
                _confine_downwards(weight, nodes, levels, settings["max_delta_step"], state.columns)
            state.routes["value"][model, :count] = settings["learning_rate"] * weight

    def _select(self, model: int, margins: Floats, node_of_row: Array, group_count: int) -> Floats:
        """The quantile of each node's rows. After each digit only the rows that match go on."""
        keys, masses = self._keys_and_masses(model, margins, node_of_row)
        alpha = self._settings.alphas[model % len(self._settings.alphas)]
        bits = digit_bits(int(group_count))
        groups = np.arange(group_count)
        prefixes = np.zeros(group_count, np.int64)
        for shift in range(KEY_BITS - bits, -1, -bits):
            cells = keys >> shift
            histogram = np.zeros((group_count, 1 << bits), np.int64)
            if masses is None:
                histogram += np.bincount(cells, minlength=histogram.size).reshape(histogram.shape)
            else:
                np.add.at(histogram.ravel(), cells, masses)
            self._settings.all_reduce(histogram)
            through = np.cumsum(histogram, axis=1)
            if shift + bits == KEY_BITS:
                totals = through[:, -1]
                remaining = np.minimum(np.ceil(alpha * totals).astype(np.int64), totals).clip(1)
            digits = np.argmax(through >= remaining[:, None], axis=1)
            remaining -= (through - histogram)[groups, digits]
            prefixes = prefixes << bits | digits
            is_chosen = np.zeros(histogram.shape, np.bool_)
            is_chosen[groups, digits] = True
            matching = np.flatnonzero(is_chosen.ravel().take(cells))
            keys, masses = keys[matching], None if masses is None else masses[matching]
            keys = (keys >> (shift + bits) << shift) | (keys & ((1 << shift) - 1))
        return np.where(totals > 0, number_of_key(prefixes.astype(np.uint32)), 0.0)

    def _keys_and_masses(
        self, model: int, margins: Floats, node_of_row: Array
    ) -> tuple[NDArray[np.int64], NDArray[np.int64] | None]:
        """(node, order key of the residual) and the weight of each row that is not resting."""
        targets = self._targets
        fold, output = divmod(model, len(self._settings.alphas))
        labels = targets.labels[output % len(targets.labels)]
        keys = np.empty(len(labels), np.int64)

        def write_chunk(rows: slice) -> None:
            np.left_shift(node_of_row[rows], KEY_BITS, out=keys[rows], dtype=np.int64)
            keys[rows] |= order_key(labels[rows] - margins[rows])

        map_chunks(self._threads, write_chunk, len(labels))
        active = node_of_row < resting_bit(node_of_row.dtype)
        rows = slice(None) if active.all() else np.flatnonzero(active)
        if targets.weights is None:
            return keys[rows], None
        return keys[rows], (targets.weights[rows] * self._settings.scales[fold]).astype(np.int64)


def _average_upwards(weight: Floats, nodes: Array, levels: list[NDArray[np.intp]]) -> None:
    hessian = nodes["hessian"]
    for parents in reversed(levels):
        left = nodes["left"][parents]
        share = hessian[left + 1] / hessian[parents]
        weight[parents] = weight[left] + (weight[left + 1] - weight[left]) * share


def _confine_downwards(
    weight: Floats, nodes: Array, levels: list[NDArray[np.intp]], limit: float, columns: Array
) -> None:
    lower, upper = nodes["lower"], nodes["upper"]

    def confine(index: Array, low: Array, high: Array) -> None:
        lower[index], upper[index] = low, high
        raised = np.where(weight[index] < low, low, weight[index])
        weight[index] = np.where(raised > high, high, raised)

    confine(0, -(limit or np.inf), limit or np.inf)
    for parents in levels:
        left = nodes["left"][parents]
        confine(left, lower[parents], upper[parents])
        confine(left + 1, lower[parents], upper[parents])
        signs = columns["monotone"][nodes["split"]["test"][parents] >> COLUMN_SHIFT]
        parents, left, signs = parents[signs != 0], left[signs != 0], signs[signs != 0]
        middle = (weight[left] + weight[left + 1]) / 2
        confine(left + (signs < 0), lower[parents], middle)
        confine(left + (signs > 0), middle, upper[parents])
