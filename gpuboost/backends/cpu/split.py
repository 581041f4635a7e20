"""Leaf weights, the gain of a split, and which splits are allowed. Twin: kernels/split.cuh."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import MISSING_BIN
from gpuboost.backends.contracts.growth import COLUMN_SHIFT, GrowthState
from gpuboost.backends.cpu.feature_draws import draw_by_weight
from gpuboost.numerics.random import Purpose, random_below, random_bits, shuffles, stream_key

Floats: TypeAlias = NDArray[np.float64]
Fixed: TypeAlias = NDArray[np.int64]
Indices: TypeAlias = NDArray[np.integer[Any]]
Sums: TypeAlias = Fixed  # [gradient | hessian | rows if they are counted, ...]
PerNode: TypeAlias = float | Floats

SIDES = np.array([[0], [1]])

# A gain this small beside the children's score is rounding noise, at any scale of the targets.
GAIN_NOISE = 2.0**-48

# Draws from a node's path key, past the indices that `shuffles` takes from it.
CHILD_KEY_INDICES = 64 + SIDES
SPLIT_KEY_INDEX = 66
NO_BIN = -1
SAMPLE_SIZES = ["tree_features", "level_features", "node_features"]  # each drawn from the last


class SplitParams(NamedTuple):
    """All that prices the splits of some nodes."""

    gradient_unit: PerNode
    hessian_unit: PerNode
    reg_lambda: PerNode
    reg_alpha: PerNode
    gamma: PerNode
    min_child_weight: PerNode
    min_child_samples: PerNode
    path_smooth: PerNode
    weight: PerNode  # the node's own, which path_smooth pulls its children towards
    bounds: tuple[PerNode, PerNode] | None  # lower and upper, if weights may clip

    def mapped(self, function: Callable[[Floats], Floats]) -> "SplitParams":
        """The same with `function` applied to each array."""

        def each(fields: Sequence[Any]) -> list[Any]:
            return [function(own) if isinstance(own, np.ndarray) else own for own in fields]

        return SplitParams._make([*each(self[:-1]), self.bounds and tuple(each(self.bounds))])


PENALTIES = SplitParams._fields[2:-2]  # those that TREE_SETTINGS holds


def _per_node(of_trees: Floats, trees: int | Indices) -> PerNode:
    """A scalar, which costs less, if the whole batch agrees."""
    values: list[float] = of_trees.tolist()
    return values[0] if values.count(values[0]) == len(values) else of_trees[trees]


def _in_use(values: PerNode | Indices) -> bool:
    return isinstance(values, np.ndarray) or values != 0


def node_split_params(state: GrowthState, trees: int | Indices, nodes: Indices) -> SplitParams:
    """`trees` is the tree of all the nodes, or that of each."""
    units = [np.ldexp(1.0, -state.trees[name]) for name in ("gradient_shift", "hessian_shift")]
    penalties = [state.settings[name] for name in PENALTIES]
    bounds, lower, upper = None, state.nodes["lower"], state.nodes["upper"]
    if state.bounds_weights and np.count_nonzero(state.columns["monotone"]):
        bounds = lower[trees, nodes], upper[trees, nodes]
    elif state.bounds_weights:  # every node has its root's
        bounds = _per_node(lower[:, 0], trees), _per_node(upper[:, 0], trees)
    weight = state.nodes["weight"][trees, nodes] if state.counts_rows else 0.0
    of_trees = [_per_node(each, trees) for each in units + penalties]
    return SplitParams._make([*of_trees, weight, bounds])


def child_bounds(
    table: NDArray[np.void], parents: Indices, signs: Indices, weights: Floats
) -> tuple[Floats, Floats]:
    """Lower and upper bounds for children with these weights; all are [left | right, parents]."""
    # All leaves on one side of a monotone split stay on that side of this weight.
    middle, direction = (weights[0] + weights[1]) / 2, signs * (2 * SIDES - 1)
    lower, upper = table["lower"][parents], table["upper"][parents]
    return np.where(direction > 0, middle, lower), np.where(direction < 0, middle, upper)


def leaf_of(gradient: Fixed, hessian: Fixed, params: SplitParams) -> tuple[Floats, Floats]:
    """G shrunk by reg_alpha, and H + lambda: the loss at weight w is G w + H w**2 / 2."""
    thresholded_g: Floats = np.multiply(gradient, params.gradient_unit)
    if _in_use(params.reg_alpha):
        thresholded_g -= np.clip(thresholded_g, -params.reg_alpha, params.reg_alpha)
    h_plus_lambda: Floats = np.multiply(hessian, params.hessian_unit)
    h_plus_lambda += params.reg_lambda
    return thresholded_g, h_plus_lambda


def _clipped(weight: Floats, params: SplitParams) -> Floats:
    if params.bounds is None:
        return weight
    return np.minimum(np.maximum(weight, params.bounds[0]), params.bounds[1])


def _weight_of(thresholded_g: Floats, h_plus_lambda: Floats, params: SplitParams) -> Floats:
    weight: Floats = thresholded_g / h_plus_lambda
    return _clipped(np.negative(weight, out=weight), params)


def smoothed(weight: Floats, rows: Fixed, parent_weight: PerNode, path_smooth: PerNode) -> Floats:
    """The mean of a weight for each row, and of the parent's for each of `path_smooth` more."""
    return weight + (parent_weight - weight) * (path_smooth / (rows + path_smooth))


def _towards_parent(weight: Floats, sums: Sums, params: SplitParams) -> Floats:
    if not _in_use(params.path_smooth):
        return weight
    rows = np.maximum(sums[2], 1)  # a tree that is not smoothed may have no counts
    # Both weights are within the bounds, but rounding may take their mean past one.
    return _clipped(smoothed(weight, rows, params.weight, params.path_smooth), params)


def leaf_weight(gradient: Fixed, hessian: Fixed, params: SplitParams) -> Floats:
    # A node with no rows has no gradient, so any hessian gives it the weight 0.
    thresholded_g, h_plus_lambda = leaf_of(gradient, np.maximum(hessian, 1), params)
    return _weight_of(thresholded_g, h_plus_lambda, params) + 0.0  # turns -0 into 0


def child_weight(sums: Sums, params: SplitParams) -> Floats:
    return _towards_parent(leaf_weight(sums[0], sums[1], params), sums, params) + 0.0


def score_at(
    gradient: Fixed, h_plus_lambda: Floats, weight: PerNode, params: SplitParams
) -> Floats:
    """Twice the fall in penalised loss that a leaf of this weight brings."""
    slope: Floats = np.multiply(gradient, params.gradient_unit) * weight
    if _in_use(params.reg_alpha):
        slope += params.reg_alpha * np.abs(weight)
    slope *= -2
    slope -= h_plus_lambda * (weight * weight)
    return slope


def _weight_and_score(child: Sums, params: SplitParams) -> tuple[Floats, Floats]:
    thresholded_g, h_plus_lambda = leaf_of(child[0], child[1], params)
    weight = _towards_parent(_weight_of(thresholded_g, h_plus_lambda, params), child, params)
    return weight, score_at(child[0], h_plus_lambda, weight, params)


def may_clip(
    thresholded_g: Floats, h_plus_lambda: Floats, params: SplitParams
) -> NDArray[np.bool_]:
    """Whether the weight is further from 0 than the nearer bound."""
    assert params.bounds is not None
    return np.abs(thresholded_g) > np.minimum(-params.bounds[0], params.bounds[1]) * h_plus_lambda


def node_score(gradient: Fixed, hessian: Fixed, params: SplitParams) -> Floats:
    hessian = np.maximum(hessian, 1)  # as in `leaf_weight`
    thresholded_g, h_plus_lambda = leaf_of(gradient, hessian, params)
    score = thresholded_g * thresholded_g / h_plus_lambda
    if params.bounds and (clips := may_clip(thresholded_g, h_plus_lambda, params)).any():
        weight = _weight_of(thresholded_g, h_plus_lambda, params)
        score = np.where(clips, score_at(gradient, h_plus_lambda, weight, params), score)
    if _in_use(params.path_smooth):
        at_own_weight = score_at(gradient, h_plus_lambda, params.weight, params)
        score = np.where(params.path_smooth > 0, at_own_weight, score)
    return score


def score_at_weights(
    left: Sums, right: Sums, monotone: Indices | int, params: SplitParams
) -> Floats:
    left_weight, score = _weight_and_score(left, params)
    right_weight, right_score = _weight_and_score(right, params)
    score += right_score
    if _in_use(monotone):
        right_weight -= left_weight
        np.copyto(score, -np.inf, where=monotone * right_weight < 0)
    return score


def children_score(left: Sums, right: Sums, monotone: Indices | int, params: SplitParams) -> Floats:
    if _in_use(params.path_smooth) and np.all(params.path_smooth):
        return score_at_weights(left, right, monotone, params)
    left_leaf, right_leaf = leaf_of(left[0], left[1], params), leaf_of(right[0], right[1], params)
    if params.bounds is None and not _in_use(params.path_smooth):
        return _closed_form(*left_leaf, *right_leaf)
    # Where a weight is not the parabola's lowest point, the closed form does not hold.
    moved = np.full(left.shape[1:], params.path_smooth > 0)
    if params.bounds is not None:
        moved |= may_clip(*left_leaf, params)
        moved |= may_clip(*right_leaf, params)
    if _in_use(monotone):
        moved |= monotone != 0
    score = _closed_form(*left_leaf, *right_leaf)
    if np.count_nonzero(moved):
        at = moved.nonzero()

        def picked(values: Any) -> Any:
            return np.broadcast_to(values, score.shape)[at]

        left, right = left[:, moved], right[:, moved]
        signs = picked(monotone) if isinstance(monotone, np.ndarray) else monotone
        score[at] = score_at_weights(left, right, signs, params.mapped(picked))
    return score


def _closed_form(left_g: Floats, left_h: Floats, right_g: Floats, right_h: Floats) -> Floats:
    # The sum of both sides' G**2 / H over their common denominator, in place.
    left_g *= left_g
    left_g *= right_h
    right_g *= right_g
    right_g *= left_h
    left_g += right_g
    left_h *= right_h
    left_g /= left_h
    return left_g


def split_gain(
    left: Sums, total: Sums, parent_score: Floats, monotone: Indices | int, params: SplitParams
) -> Floats:
    """The gain of sending `left` of `total` left, or 0 if not allowed."""
    right = total - left
    with np.errstate(divide="ignore", invalid="ignore"):  # of an empty child, refused below
        score = children_score(left, right, monotone, params)
        gain = score - parent_score
    noise = np.abs(score, out=score)
    noise *= GAIN_NOISE
    allowed = gain > noise
    lighter = np.minimum(left[1], right[1], out=right[1])
    unit = params.hessian_unit  # the least that a child with any rows has
    allowed &= lighter * unit >= np.maximum(params.min_child_weight, unit)
    if len(left) > 2 and _in_use(params.min_child_samples):
        allowed &= np.minimum(left[2], right[2]) >= params.min_child_samples
    if _in_use(params.gamma):
        allowed &= gain >= params.gamma
    return np.where(allowed, gain, 0.0)


def uses_path_keys(settings: NDArray[np.void]) -> bool:
    """Whether any tree draws by node. If none does, the twins save making the keys."""
    by_node = settings["node_features"] < settings["level_features"]
    return bool(by_node.any() or settings["extra_trees"].any())


def drawn_splits(path_keys: NDArray[np.uint64], features: Indices, counts: Indices) -> Indices:
    """Which of each feature's `counts` splits a node tries under extra_trees; [nodes, features]."""
    bits = random_bits(random_bits(path_keys, SPLIT_KEY_INDEX)[:, None], features)
    return np.asarray(random_below(bits, counts), np.int64)


def drawn_bins(path_keys: NDArray[np.uint64], columns: NDArray[np.void]) -> Indices:
    """The last bin left of the drawn threshold, or NO_BIN if that lies in another column.

    The shape is [nodes, columns]. A feature with no cut can still part off its missing values.
    """
    cuts = columns["feature_cuts"]
    bins = drawn_splits(path_keys, columns["feature"], cuts)
    bins += 1 - columns["first_cut"]
    bins[(bins < 1) | (bins >= columns["bin_count"] - 1)] = NO_BIN
    bins[:, cuts == 0] = MISSING_BIN
    return bins


def sampled_features(
    state: GrowthState, trees: int | Indices, nodes: Indices | None
) -> NDArray[np.bool_]:
    """Which features each node has drawn; shape [nodes, features], or the tree's for None.

    `trees` is the tree of all the nodes, or that of each. They all draw as many features.
    """
    settings, first = state.settings, state.settings[np.ravel(trees)[0]]

    def stream(purpose: Purpose, of: int | Indices) -> NDArray[np.uint64]:
        return stream_key(
            settings["seed"][of], purpose, state.trees["round"][of], settings["stream"][of]
        )

    size = int(first["feature_count"])
    position = np.arange(size)[None]
    sampled = np.ones((1 if nodes is None else len(nodes), size), bool)
    for kept in SAMPLE_SIZES[: 1 if nodes is None else None]:
        if first[kept] >= size:
            continue
        key_of_node: Indices | slice = slice(None)
        if kept == "tree_features":
            distinct, key_of_node = np.unique(np.ravel(trees), return_inverse=True)
            keys = stream(Purpose.TREE_COLUMNS, distinct)
        elif kept == "level_features":
            depths = state.nodes["depth"][trees, nodes]
            keys = random_bits(stream(Purpose.LEVEL_COLUMNS, trees), depths)
        else:
            keys = state.nodes["path_key"][trees, nodes]
        if state.feature_weights is not None:
            size = int(first[kept])
            sampled = draw_by_weight(keys[key_of_node], state.feature_weights, sampled, size)
            continue
        # Features that an earlier draw left out may land anywhere.
        position = np.take_along_axis(shuffles(keys, size)[key_of_node], position % size, axis=1)
        size = int(first[kept])
        sampled &= position < size
    return sampled


def interacting_features(state: GrowthState, tree: int, nodes: Indices) -> NDArray[np.bool_]:
    """Features on each node's path, or in a group with all that are; shape [nodes, features]."""
    assert state.feature_groups is not None
    table, groups = state.nodes[tree], state.feature_groups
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


def allowed_features(
    state: GrowthState, trees: Indices, nodes: Indices
) -> NDArray[np.bool_] | None:
    """Which features each node of `trees` may split on; [nodes, features], or None for all."""
    feature_count = state.layout.feature_count
    alike: dict[tuple[int, ...], list[int]] = {}  # trees, by how many features they draw
    for tree, sizes in enumerate(state.settings[SAMPLE_SIZES].tolist()):
        if sizes[-1] < feature_count:
            alike.setdefault(sizes, []).append(tree)
    if not alike and state.feature_groups is None:
        return None
    allowed = np.ones((len(nodes), feature_count), np.bool_)
    for group in alike.values():
        is_in_group = np.zeros(state.tree_count, np.bool_)
        is_in_group[group] = True
        if len(own := is_in_group[trees].nonzero()[0]):
            allowed[own] = sampled_features(state, trees[own], nodes[own])
    for tree in dict.fromkeys(trees.tolist()) if state.feature_groups is not None else ():
        allowed[trees == tree] &= interacting_features(state, tree, nodes[trees == tree])
    return allowed
