"""Everything that a fit produces, as plain host data."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuboost.model.forest import Forest, joined_ranges, starts_of
from gpuboost.model.provenance import Provenance
from gpuboost.model.schema import Schema
from gpuboost.params import Params


@dataclass(frozen=True, eq=False)
class Model:
    """A margin is ((base margin + intercept) + tree 0) + tree 1 ..., in float64, in that order.

    A round is one or more consecutive trees, and each tree names the output that it adds to.
    """

    forest: Forest
    round_starts: NDArray[np.int64]  # [rounds + 1]: each round's first tree, then the tree count
    intercepts: NDArray[np.float64]  # [outputs], on the scale of margins
    params: Params
    schema: Schema
    classes: NDArray[Any] | None = None  # a classifier's labels, as they were given
    best_iteration: int | None = None
    best_score: float | None = None
    needs_base_margin: bool = False
    attributes: Mapping[str, str] = field(default_factory=dict)
    missing: float | None = None  # a number that stood for a missing value in training
    has_custom_objective: bool = False  # then `params.objective` only makes predictions
    provenance: Provenance = field(default_factory=Provenance)
    grown_with: Params | None = None  # if `set_param` has changed the objective since; not saved
    target_names: tuple[str, ...] | None = None  # of a label frame with several columns

    @property
    def output_count(self) -> int:
        return len(self.intercepts)

    @property
    def round_count(self) -> int:
        return len(self.round_starts) - 1

    @property
    def parallel_trees(self) -> int | None:
        """XGBoost's `num_parallel_tree`, if each round has that many trees per output, in turn."""
        sizes, outputs = np.diff(self.round_starts), self.output_count
        each = max(int(sizes.max(initial=0)) // outputs, 1)
        in_turn = np.arange(self.forest.tree_count) // each % outputs
        is_even = (sizes == each * outputs).all() and (self.forest.trees["output"] == in_turn).all()
        return each if is_even else None

    def round_of(self, tree: int) -> int:
        return int(np.searchsorted(self.round_starts, tree, side="right")) - 1

    def trees_in(self, rounds: range) -> range:
        return range(self.round_starts[rounds.start], self.round_starts[rounds.stop])

    @property
    def estimator_missing(self) -> float | None:
        """`missing`, or the attribute that 0.1.0's estimators kept it in and a Booster ignores."""
        missing = self.attributes.get("missing") if self.missing is None else self.missing
        return None if missing is None else float(missing)

    def intercepts_for(self, has_base_margin: bool) -> NDArray[np.float64]:
        """What is added to the base margin, or stands in for it.

        An intercept fitted on top of a base margin is meaningless alone. One fitted without a
        base margin is replaced by it, as in XGBoost.
        """
        if has_base_margin and not self.needs_base_margin:
            return np.zeros_like(self.intercepts)
        if self.needs_base_margin and not has_base_margin:
            raise ValueError(
                "this model was trained with a base_margin, so predicting needs one too: "
                "pass base_margin (zeros, if that is what you mean)"
            )
        return self.intercepts

    def rounds_in(self, iteration_range: tuple[int, int] | None = None) -> range:
        """The rounds that predict: by default up to the best one, else up to the last.

        As in XGBoost, an end of 0 stands for the default end.
        """
        try:
            begin, end = map(operator.index, (0, 0) if iteration_range is None else iteration_range)
        except (TypeError, ValueError):
            raise ValueError(
                f"iteration_range must be two whole numbers, (begin, end), not {iteration_range!r}"
            ) from None
        if end == 0:
            end = self.round_count if self.best_iteration is None else self.best_iteration + 1
        if not 0 <= begin <= end <= self.round_count:
            raise ValueError(
                f"iteration_range={iteration_range} does not lie within the model's "
                f"{self.round_count} rounds"
            )
        return range(begin, end)

    def select_rounds(self, rounds: ArrayLike) -> "Model":
        """A model of these rounds alone. It has no best round."""
        chosen = np.asarray(rounds, np.int64)
        sizes = np.diff(self.round_starts)[chosen]
        trees = joined_ranges(self.round_starts[chosen], sizes)
        return self.with_trees(self.forest.select(trees), starts_of(sizes))

    def with_trees(self, forest: Forest, round_starts: NDArray[np.int64]) -> "Model":
        """The same model with other trees, and so with no best round."""
        return replace(
            self, forest=forest, round_starts=round_starts, best_iteration=None, best_score=None
        )

    def within(self) -> "Model":
        """The model cut to the rounds that predict by default."""
        return self.of_rounds(self.rounds_in())

    def of_rounds(self, rounds: range) -> "Model":
        """The model cut to consecutive rounds, sharing its trees and what is cached on them."""
        if len(rounds) == self.round_count:
            return self
        starts = self.round_starts[rounds.start : rounds.stop + 1]
        return self.with_trees(self.forest_of(rounds), starts - starts[0])

    def forest_of(self, rounds: range | None) -> Forest:
        """The trees of consecutive rounds; all trees for None."""
        if rounds is None:
            return self.forest
        trees = self.trees_in(rounds)
        return self.forest.span(trees.start, trees.stop)
