"""Weighted quantiles of residuals, and trees refitted to them. Twin: kernels/quantiles.cu."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import COLUMN_SHIFT, GrowthState, unsampled_bit
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.quantiles import (
    BACKING_SHARE,
    KEY_BITS,
    TRAVELLED_SHARE,
    TRUSTED_VOTES,
    VOTES_PER_SPREAD,
    QuantileSettings,
    digit_bits,
)
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cpu.split import SIDES, child_bounds, smoothed
from gpuboost.backends.cpu.sums import map_chunks
from gpuboost.numerics.elementary import Floats, narrowed_key, number_of_key
from gpuboost.numerics.threads import Threads

KEY_OF_ZERO = 1 << 31
MOST_ANCHOR_WEIGHT = 2.0**61


class CpuQuantiles:
    def __init__(self, threads: Threads, targets: Targets, settings: QuantileSettings) -> None:
        self._threads = threads
        self._targets = targets
        self._settings = settings

    def of_all_rows(self, shifts: Floats) -> Floats:
        targets = self._targets
        quantiles = np.empty(len(shifts))
        for tree, shift in enumerate(shifts):
            member, output = divmod(tree, len(self._settings.alphas))
            base = targets.base_margin
            margins = (np.zeros(targets.row_count) if base is None else base[output]) + shift
            node_of_row = np.zeros(targets.row_count, np.uint8)
            if targets.membership is not None:
                node_of_row[targets.membership[member] == 0] = unsampled_bit(node_of_row.dtype)
            quantiles[tree] = self._select(tree, margins, node_of_row, 1, 0)[0]
        return quantiles

    def refit(self, state: GrowthState, margins: Array) -> None:
        guards = self._settings.guards
        assert guards is not None
        for tree, count in enumerate(state.trees["node_count"]):
            settings, nodes = state.settings[tree], state.nodes[tree, :count]
            margin = int(settings["margin"])
            fixed_weight = np.ceil(settings["reg_lambda"]) * guards[margin]["anchor"]
            anchor = int(min(fixed_weight, MOST_ANCHOR_WEIGHT))
            weight = self._select(margin, margins[margin], state.node_of_row[tree], count, anchor)
            if 0 < (spread := guards[margin]["spread"]) < np.abs(weight).max():
                rows = margins[margin], state.node_of_row[tree]
                weight = _limited(
                    weight, self._votes(margin, *rows, weight, guards[margin]), spread
                )
            splits = np.flatnonzero(nodes["left"])
            depths = nodes["depth"][splits]
            levels = [splits[depths == depth] for depth in range(nodes["depth"].max())]
            _average_upwards(weight, nodes, levels)
            if state.bounds_weights or settings["path_smooth"]:
                _confine_downwards(weight, nodes, levels, settings, state.columns)
            state.routes["value"][tree, :count] = settings["learning_rate"] * weight

    def _votes(
        self, tree: int, margins: Floats, node_of_row: Array, steps: Floats, guard: np.void
    ) -> NDArray[np.int64]:
        """For the step of each node, if that is longer than the spread."""
        targets, output = self._targets, tree % len(self._settings.alphas)
        is_long = np.append(np.abs(steps) > guard["spread"], False)  # the last is for the unsampled
        rows = np.flatnonzero(is_long.take(node_of_row, mode="clip"))
        if targets.weights is not None:
            rows = rows[targets.weights[rows] > 0]
        nodes = node_of_row[rows]
        margin, step = margins[rows], steps[nodes]
        base = 0.0 if targets.base_margin is None else targets.base_margin[output, rows]
        backs = (
            targets.labels[output % len(targets.labels), rows] - margin
        ) / step >= BACKING_SHARE
        has_travelled = np.abs(margin - base - guard["center"]) >= TRAVELLED_SHARE * np.abs(step)
        votes = _sum_by_cell(nodes, backs * np.where(has_travelled, TRUSTED_VOTES, 1), len(steps))
        self._settings.all_reduce(votes)
        return votes

    def _select(
        self, tree: int, margins: Floats, node_of_row: Array, group_count: int, anchor: int
    ) -> Floats:
        """The quantile of each node's rows. After each digit only the rows that match go on."""
        keys, fixed_weights = self._keys_and_weights(tree, margins, node_of_row)
        alpha = self._settings.alphas[tree % len(self._settings.alphas)]
        bits = digit_bits(int(group_count))
        firsts = np.arange(0, 2 * group_count, 2)[:, None]
        prefixes = np.zeros((group_count, 2), np.int64)
        for shift in range(KEY_BITS - bits, -1, -bits):
            cells = keys >> shift
            histograms = _sum_by_cell(cells, fixed_weights, 2 * group_count << bits)
            self._settings.all_reduce(histograms)
            searches = firsts + (prefixes != prefixes[:, :1])
            at_zero = searches[prefixes == KEY_OF_ZERO >> shift + bits]
            histograms[at_zero << bits | (KEY_OF_ZERO >> shift) % (1 << bits)] += anchor
            through = histograms.reshape(-1, 1 << bits).cumsum(axis=1)[searches]
            if shift + bits == KEY_BITS:
                totals = through[:, :1, -1]
                wanted = alpha * totals
                ranks = np.hstack([np.ceil(wanted).astype(np.int64), wanted.astype(np.int64) + 1])
                remaining = np.minimum(ranks, totals).clip(1)
            digits = np.argmax(through >= remaining[..., None], axis=2)
            chosen = searches << bits | digits
            remaining -= (
                np.take_along_axis(through, digits[..., None], 2)[..., 0] - histograms[chosen]
            )
            prefixes = prefixes << bits | digits
            next_search = np.full(len(histograms), -1)
            next_search[chosen] = firsts + (prefixes != prefixes[:, :1])
            matching = np.flatnonzero((next_search >= 0).take(cells))
            keys = next_search[cells[matching]] << shift | (keys[matching] & ((1 << shift) - 1))
            fixed_weights = None if fixed_weights is None else fixed_weights[matching]
        lower, upper = number_of_key(
            np.where(totals > 0, prefixes, KEY_OF_ZERO).astype(np.uint32)
        ).T
        return np.asarray((lower + upper) / 2)

    def _keys_and_weights(
        self, tree: int, margins: Floats, node_of_row: Array
    ) -> tuple[NDArray[np.int64], NDArray[np.int64] | None]:
        """(search, order key of the residual) and the weight of each row that is not unsampled."""
        targets = self._targets
        member, output = divmod(tree, len(self._settings.alphas))
        labels = targets.labels[output % len(targets.labels)]
        keys = np.empty(len(labels), np.int64)

        def write_chunk(rows: slice) -> None:
            np.left_shift(node_of_row[rows], KEY_BITS + 1, out=keys[rows], dtype=np.int64)
            keys[rows] |= narrowed_key(labels[rows] - margins[rows])

        map_chunks(self._threads, write_chunk, len(labels))
        active = node_of_row < unsampled_bit(node_of_row.dtype)
        rows = slice(None) if active.all() else np.flatnonzero(active)
        if targets.weights is None:
            return keys[rows], None
        return keys[rows], (targets.weights[rows] * self._settings.scales[member]).astype(np.int64)


def _sum_by_cell(cells: Array, fixed_weights: Array | None, size: int) -> NDArray[np.int64]:
    if fixed_weights is None:
        return np.bincount(cells, minlength=size)
    sums = np.zeros(size, np.int64)
    np.add.at(sums, cells, fixed_weights)
    return sums


def _limited(steps: Floats, votes: NDArray[np.int64], spread: float) -> Floats:
    backing = votes / VOTES_PER_SPREAD
    limit = backing * backing * spread
    is_limited = (np.abs(steps) > spread) & (votes < TRUSTED_VOTES)
    return np.where(is_limited, steps.clip(-limit, limit), steps)


def _average_upwards(weight: Floats, nodes: Array, levels: list[NDArray[np.intp]]) -> None:
    hessian = nodes["hessian"]
    for parents in reversed(levels):
        left = nodes["left"][parents]
        share = hessian[left + 1] / hessian[parents]
        weight[parents] = weight[left] + (weight[left + 1] - weight[left]) * share


def _confine_downwards(
    weight: Floats, nodes: Array, levels: list[NDArray[np.intp]], settings: np.void, columns: Array
) -> None:
    lower, upper = nodes["lower"], nodes["upper"]

    def confine(index: Array, low: Array, high: Array) -> None:
        lower[index], upper[index] = low, high
        raised = np.where(weight[index] < low, low, weight[index])
        weight[index] = np.where(raised > high, high, raised)

    confine(0, -settings["weight_limit"], settings["weight_limit"])
    for parents in levels:
        children = nodes["left"][parents] + SIDES
        confine(children, lower[parents], upper[parents])
        if path_smooth := settings["path_smooth"]:
            rows = nodes["rows"][children]
            weight[children] = smoothed(weight[children], rows, weight[parents], path_smooth)
            confine(children, lower[parents], upper[parents])
        signs = columns["monotone"][nodes["split"]["test"][parents] >> COLUMN_SHIFT]
        confine(children, *child_bounds(nodes, parents, signs, weight[children]))
