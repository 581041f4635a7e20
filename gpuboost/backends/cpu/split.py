"""Leaf weights, the gain of a split, and which splits are allowed. Twin: kernels/split.cuh."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import COLUMN_SHIFT, GrowthState
from gpuboost.numerics.random import Purpose, random_bits, shuffles, stream_key

Floats: TypeAlias = NDArray[np.float64]
Fixed: TypeAlias = NDArray[np.int64]
Indices: TypeAlias = NDArray[np.integer[Any]]

# A gain this small beside the children's score is rounding noise, at any scale of the targets.
GAIN_NOISE = 2.0**-48


class SplitParams(NamedTuple):
    """All that prices the splits of some nodes. Arrays have a value per node."""

    gradient_unit: float | Floats
    hessian_unit: float | Floats
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    bounds: tuple[float | Floats, float | Floats] | None  # lower and upper, if weights may clip

    def mapped(self, function: Callable[[Floats], Floats]) -> "SplitParams":
        """The same with `function` applied to each array."""

        def each(values: float | Floats) -> float | Floats:
            return values if isinstance(values, float) else function(values)

        return SplitParams(
            each(self.gradient_unit),
            each(self.hessian_unit),
            *(self.reg_lambda, self.reg_alpha, self.gamma, self.min_child_weight),
            None if self.bounds is None else (each(self.bounds[0]), each(self.bounds[1])),
        )

    def repeated(self, counts: Indices) -> "SplitParams":
        """The same with each node's values repeated, once per candidate."""
        return self.mapped(lambda values: values.repeat(counts))


def node_split_params(state: GrowthState, models: int | Indices, nodes: Indices) -> SplitParams:
    """`models` is the model of all the nodes, or that of each."""
    settings, trees, table = state.settings[0], state.trees, state.nodes
    shifts = (trees["gradient_shift"], trees["hessian_shift"])
    if len(trees) == 1:  # scalars cost less
        gradient_unit, hessian_unit = (2.0 ** -int(shift[0]) for shift in shifts)
    else:
        gradient_unit, hessian_unit = (np.ldexp(1.0, -shift[models]) for shift in shifts)
    bounds: tuple[float | Floats, float | Floats] | None = None
    if state.bounds_weights and np.count_nonzero(state.columns["monotone"]):
        bounds = (table["lower"][models, nodes], table["upper"][models, nodes])
    elif state.bounds_weights:  # every node has the root's
        bounds = (float(table["lower"][0, 0]), float(table["upper"][0, 0]))
    return SplitParams(
        gradient_unit,
        hessian_unit,
        settings["reg_lambda"],
        settings["reg_alpha"],
        settings["gamma"],
        settings["min_child_weight"],
        bounds,
    )


def leaf_of(gradient: Fixed, hessian: Fixed, split_params: SplitParams) -> tuple[Floats, Floats]:
    """G shrunk by reg_alpha, and H + lambda: the loss at weight w is G w + H w**2 / 2."""
    thresholded_g: Floats = np.multiply(gradient, split_params.gradient_unit)
    if split_params.reg_alpha:
        thresholded_g -= np.clip(thresholded_g, -split_params.reg_alpha, split_params.reg_alpha)
    h_plus_lambda: Floats = np.multiply(hessian, split_params.hessian_unit)
    h_plus_lambda += split_params.reg_lambda
    return thresholded_g, h_plus_lambda


def _weight_of(thresholded_g: Floats, h_plus_lambda: Floats, split_params: SplitParams) -> Floats:
    weight: Floats = thresholded_g / h_plus_lambda
    np.negative(weight, out=weight)
    if split_params.bounds is None:
        return weight
    return np.minimum(np.maximum(weight, split_params.bounds[0]), split_params.bounds[1])


def leaf_weight(gradient: Fixed, hessian: Fixed, split_params: SplitParams) -> Floats:
    # A node with no rows has no gradient, so any hessian gives it the weight 0.
    thresholded_g, h_plus_lambda = leaf_of(gradient, np.maximum(hessian, 1), split_params)
    return _weight_of(thresholded_g, h_plus_lambda, split_params) + 0.0  # turns -0 into 0


def bounded_leaf(
    gradient: Fixed, hessian: Fixed, split_params: SplitParams
) -> tuple[Floats, Floats]:
    """A leaf's weight, and its score: twice the fall in penalised loss that it brings."""
    thresholded_g, h_plus_lambda = leaf_of(gradient, hessian, split_params)
    weight = _weight_of(thresholded_g, h_plus_lambda, split_params)
    if split_params.reg_alpha:
        slope = gradient * split_params.gradient_unit * weight + split_params.reg_alpha * np.abs(
            weight
        )
    else:
        slope = thresholded_g * weight
    slope *= -2
    h_plus_lambda *= weight * weight
    slope -= h_plus_lambda
    return weight, slope


def may_clip(
    thresholded_g: Floats, h_plus_lambda: Floats, split_params: SplitParams
) -> NDArray[np.bool_]:
    """Whether the weight is further from 0 than the nearer bound."""
    assert split_params.bounds is not None
    return (
        np.abs(thresholded_g)
        > np.minimum(-split_params.bounds[0], split_params.bounds[1]) * h_plus_lambda
    )


def node_score(gradient: Fixed, hessian: Fixed, split_params: SplitParams) -> Floats:
    hessian = np.maximum(hessian, 1)  # as in `leaf_weight`
    thresholded_g, h_plus_lambda = leaf_of(gradient, hessian, split_params)
    score = thresholded_g * thresholded_g / h_plus_lambda
    if split_params.bounds is None or not np.count_nonzero(
        clips := may_clip(thresholded_g, h_plus_lambda, split_params)
    ):
        return score
    return np.where(clips, bounded_leaf(gradient, hessian, split_params)[1], score)


def bounded_score(
    left: tuple[Fixed, Fixed],
    right: tuple[Fixed, Fixed],
    monotone: Indices | int,
    split_params: SplitParams,
) -> Floats:
    left_weight, score = bounded_leaf(*left, split_params)
    right_weight, right_score = bounded_leaf(*right, split_params)
    score += right_score
    if isinstance(monotone, np.ndarray) or monotone:
        right_weight -= left_weight
        np.copyto(score, -np.inf, where=monotone * right_weight < 0)
    return score


def children_score(
    left: tuple[Fixed, Fixed],
    right: tuple[Fixed, Fixed],
    monotone: Indices | int,
    split_params: SplitParams,
) -> Floats:
    left_leaf, right_leaf = leaf_of(*left, split_params), leaf_of(*right, split_params)
    if split_params.bounds is None:
        return _closed_form(*left_leaf, *right_leaf)
    bounded = may_clip(*left_leaf, split_params)
    bounded |= may_clip(*right_leaf, split_params)
    if isinstance(monotone, np.ndarray) or monotone:
        bounded |= monotone != 0
    score = _closed_form(*left_leaf, *right_leaf)
    if np.count_nonzero(bounded):
        at = bounded.nonzero()

        def picked(values: Any) -> Any:
            return np.broadcast_to(values, score.shape)[at]

        left, right = (picked(left[0]), picked(left[1])), (picked(right[0]), picked(right[1]))
        signs = picked(monotone) if isinstance(monotone, np.ndarray) else monotone
        score[at] = bounded_score(left, right, signs, split_params.mapped(picked))
    return score


def _closed_form(
    left_thresholded_g: Floats,
    left_h_plus_lambda: Floats,
    right_thresholded_g: Floats,
    right_h_plus_lambda: Floats,
) -> Floats:
    # The sum of both sides' G**2 / H over their common denominator, in place.
    left_thresholded_g *= left_thresholded_g
    left_thresholded_g *= right_h_plus_lambda
    right_thresholded_g *= right_thresholded_g
    right_thresholded_g *= left_h_plus_lambda
    left_thresholded_g += right_thresholded_g
    left_h_plus_lambda *= right_h_plus_lambda
    left_thresholded_g /= left_h_plus_lambda
    return left_thresholded_g


def split_gain(
    left: tuple[Fixed, Fixed],
    total: tuple[Fixed, Fixed],
    parent_score: Floats,
    monotone: Indices | int,
    split_params: SplitParams,
) -> Floats:
    """The gain of sending `left` (gradient, hessian) of `total` left, or 0 if not allowed."""
    right = (total[0] - left[0], total[1] - left[1])
    with np.errstate(divide="ignore", invalid="ignore"):  # of an empty child, refused below
        score = children_score(left, right, monotone, split_params)
        gain = score - parent_score
    noise = np.abs(score, out=score)
    noise *= GAIN_NOISE
    allowed = gain > noise
    lighter = np.minimum(left[1], right[1], out=right[1])
    if split_params.min_child_weight:
        allowed &= lighter * split_params.hessian_unit >= split_params.min_child_weight
    else:
        allowed &= lighter > 0
    if split_params.gamma:
        allowed &= gain >= split_params.gamma
    return np.where(allowed, gain, 0.0)


def sampled_features(state: GrowthState, model: int, nodes: Indices | None) -> NDArray[np.bool_]:
    """Which features each node has drawn; shape [nodes, features], or the tree's for None."""
    settings, table = state.settings[0], state.nodes[model]
    stream = (state.trees[model]["round"], model % settings["output_count"])
    draws = [(stream_key(settings["seed"], Purpose.TREE_COLUMNS, *stream), "tree_features")]
    if nodes is not None:
        level_key = stream_key(settings["seed"], Purpose.LEVEL_COLUMNS, *stream)
        draws.append((random_bits(level_key, table["depth"][nodes]), "level_features"))
        draws.append((table["path_key"][nodes], "node_features"))
    size = int(settings["feature_count"])
    position = np.arange(size)[None]
    sampled = np.ones((1 if nodes is None else len(nodes), size), bool)
    for keys, kept in draws:
        if settings[kept] < size:
            # Features that an earlier draw left out may land anywhere.
            position = np.take_along_axis(shuffles(keys, size), position % size, axis=1)
            size = int(settings[kept])
            sampled &= position < size
    return sampled


def interacting_features(state: GrowthState, model: int, nodes: Indices) -> NDArray[np.bool_]:
    """Features on each node's path, or in a group with all that are; shape [nodes, features]."""
    assert state.feature_groups is not None
    table, groups = state.nodes[model], state.feature_groups
    shared_groups = np.full((len(nodes), groups.shape[1]), ~np.uint32(0))
    allowed = np.zeros((len(nodes), len(groups)), bool)
    allowed[nodes == 0] = True
    above = table["parent"][nodes]
    while len(climbing := np.flatnonzero(above >= 0)):
        used = state.layout.feature[table["split"]["test"][above[climbing]] >> COLUMN_SHIFT]
        allowed[climbing, used] = True
        shared_groups[climbing] &= groups[used]
        above[climbing] = table["parent"][above[climbing]]
    for word in range(groups.shape[1]):
        allowed |= (shared_groups[:, word, None] & groups[:, word]) != 0
    return allowed


def allowed_features(state: GrowthState, model: int, nodes: Indices) -> NDArray[np.bool_] | None:
    """Which features each node may split on; shape [nodes, features], or None for all."""
    settings = state.settings[0]
    allowed = None
    if settings["node_features"] < settings["feature_count"]:
        allowed = sampled_features(state, model, nodes)
    if state.feature_groups is not None:
        interacting = interacting_features(state, model, nodes)
        allowed = interacting if allowed is None else allowed & interacting
    return allowed
