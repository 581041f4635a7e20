"""Choosing the weights of a blend of margins, and calibrating it, on out-of-fold rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuboost.auto.scoring import Scorer
from gpuboost.numerics.elementary import Floats
from gpuboost.params import Task

STEPS = 10  # of greedy selection, so weights are in tenths
MAX_SCALE = 1.5
MAX_SHIFT = 0.5
FIRST_STEP, HALVINGS = 0.16, 4


@dataclass(frozen=True, eq=False)
class Blend:
    """The weighted mean of the members' margins, stretched about a constant's and shifted."""

    weights: tuple[float, ...]
    scale: float
    shift: float

    def offset(self, constant: Floats) -> Floats:
        return (1 - self.scale) * constant + self.shift

    def apply(self, margins: Sequence[Floats], constant: Floats) -> Floats:
        return self.scale * _weighted(self.weights, margins) + self.offset(constant)


def fit_blend(
    margins: Sequence[Floats], sizes: Sequence[int], budget: int, constant: Floats, scorer: Scorer
) -> Blend:
    """The members' `sizes` add up to `budget` at most. All margins are [outputs, rows]."""
    weights = _select(margins, sizes, budget, scorer)
    # A metric such as AUC cannot see a miscalibration, but the objective's own does.
    own = replace(scorer, params=replace(scorer.params, eval_metric=()))
    scale, shift = _calibrate(_weighted(weights, margins), constant, own)
    return Blend(weights, scale, shift)


def _weighted(weights: Sequence[float], margins: Sequence[Floats]) -> Floats:
    """Added in order, one element at a time: a matrix product's order depends on the machine."""
    terms = (weight * own for weight, own in zip(weights, margins, strict=True) if weight)
    return sum(terms, np.zeros_like(margins[0]))


def _select(
    margins: Sequence[Floats], sizes: Sequence[int], budget: int, scorer: Scorer
) -> tuple[float, ...]:
    """Greedy selection with replacement (Caruana and others, 2004)."""
    counts, total = [0] * len(margins), np.zeros_like(margins[0])
    for step in range(1, STEPS + 1):
        room = budget - sum(size for size, count in zip(sizes, counts, strict=True) if count)
        allowed = [index for index, size in enumerate(sizes) if counts[index] or size <= room]
        losses = [scorer.loss((total + margins[index]) / step) for index in allowed]
        chosen = allowed[int(np.argmin(losses))]
        counts[chosen] += 1
        total += margins[chosen]
    return tuple(count / STEPS for count in counts)


def _calibrate(margins: Floats, constant: Floats, scorer: Scorer) -> tuple[float, float]:
    """How far to stretch margins about the constant, and for two classes to shift them.

    That is temperature or Platt scaling. A scale of 0 leaves the constant, as noise deserves.
    """
    spread = margins - constant

    def loss(scale: float, shift: float) -> float:
        return scorer.loss(scale * spread + (constant + shift))

    scale, shift = _descend(lambda trial: loss(trial, 0.0), 1.0, 0.0, MAX_SCALE), 0.0
    if scorer.params.traits.task == Task.BINARY:
        shift = _descend(lambda trial: loss(scale, trial), 0.0, -MAX_SHIFT, MAX_SHIFT)
    return scale, shift


def _descend(loss: Callable[[float], float], start: float, low: float, high: float) -> float:
    """Near the least of a convex function, by steps that halve."""
    known = {start: loss(start)}
    best = start
    for halving in range(HALVINGS):
        step, origin = math.ldexp(FIRST_STEP, -halving), None
        while best != origin:
            origin = best
            for trial in (max(round(origin - step, 6), low), min(round(origin + step, 6), high)):
                if trial not in known:
                    known[trial] = loss(trial)
                if known[trial] < known[best]:
                    best = trial
                    break
    return best
