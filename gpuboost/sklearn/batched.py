"""A search's candidates on one split, trained together.

Each split is read, encoded and binned from its training rows alone, by the estimator's own code.
So nothing of the test rows reaches a model, and every model is the one that `fit` would grow.
"""

import copy
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.model_selection._validation import _score
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_method_params

from gpuboost.boosting.trainer import Trainer
from gpuboost.boosting.waves import PER_TREE, compatible_groups
from gpuboost.data.matrix import DMatrix
from gpuboost.params import Params, names
from gpuboost.sklearn import GPUBoostClassifier, GPUBoostRegressor, XGBClassifier, XGBRegressor
from gpuboost.sklearn.base import GPUBoostModel
from gpuboost.sklearn.device_scores import DeviceScores, device_scores
from gpuboost.sklearn.rows import Rows, evaluation_rows
from gpuboost.training.fit import Fit
from gpuboost.training.loop import Candidate, LiveBooster, blaming, boost
from gpuboost.training.progress import ProgressBar

Outcome: TypeAlias = dict[str, Any]  # of one candidate on one split, as scikit-learn records it
Evals: TypeAlias = Sequence[tuple[DMatrix, str]]

# A subclass may fit or predict in its own way.
_ESTIMATORS = (GPUBoostClassifier, GPUBoostRegressor, XGBClassifier, XGBRegressor)
_FIT_ARGUMENTS = {
    *("groups", "sample_weight", "eval_set", "sample_weight_eval_set"),
    *("X_val", "y_val", "sample_weight_val", "verbose"),
}


def can_batch(estimator: Any, fit_params: Mapping[str, Any]) -> bool:
    is_known = type(estimator) in _ESTIMATORS and fit_params.keys() <= _FIT_ARGUMENTS
    return is_known and not fit_params.get("verbose")


@dataclass(frozen=True, eq=False)
class Scoring:
    given: Any  # the search's `scoring`
    scorer: Any
    error_score: float | str
    with_training: bool


@dataclass(frozen=True, eq=False)
class Split:
    X: Any
    y: Any
    train: Any
    test: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]

    def fitted_sets(self) -> list[Rows]:
        """The training rows, and then the sets that the user gave `fit` to watch."""
        given = _check_method_params(self.X, self.fit_params, self.train).get
        validation = Rows(given("X_val"), given("y_val"), given("sample_weight_val"))
        weights = given("sample_weight_eval_set")
        watched = evaluation_rows(given("eval_set"), validation, sample_weight_eval_set=weights)
        return [self._rows(self.train, self.fit_params), *watched]

    def scored_sets(self, with_training: bool) -> dict[str, Rows]:
        sides = {"test_scores": self.test} | ({"train_scores": self.train} if with_training else {})
        return {name: self._rows(rows, self.score_params) for name, rows in sides.items()}

    def _rows(self, rows: Any, params: dict[str, Any]) -> Rows:
        weights = _check_method_params(self.X, params, rows).get("sample_weight")
        return Rows(_safe_indexing(self.X, rows), _safe_indexing(self.y, rows), weights)


@dataclass(frozen=True, eq=False)
class Entry:
    """One candidate."""

    index: int
    estimator: GPUBoostModel  # unfitted
    tree_settings: dict[str, Any]
    rounds: int


@dataclass(eq=False)
class Family:
    """Candidates that read the rows alike: they differ only in their trees' settings and number."""

    template: GPUBoostModel  # with none of those settings
    entries: list[Entry] = field(default_factory=list)
    _params: dict[Params, list[Params]] = field(default_factory=dict)  # by the template's

    def outcomes(self, split: Split, scoring: Scoring, bar: ProgressBar) -> dict[int, Outcome]:
        """By candidate. A failed batch gives none: one fit at a time shows which are at fault."""
        began, template = time.perf_counter(), clone(self.template)
        try:
            fit, training, evals = template._prepared(split.fitted_sets(), False, None, None)
            sets = split.scored_sets(scoring.with_training)
            scores = device_scores(scoring.given, template, fit, sets)
            if scores is not None:
                found = self._scored_on_device(fit, training, scores, bar)
            else:
                fitted = self._fitted(fit, training, evals, bar)
        except (ValueError, TypeError, MemoryError):
            return {}
        trained = time.perf_counter()
        if scores is None:
            found = {index: _scores(each, sets, scoring) for index, each in fitted.items()}
        times = {"fit_time": trained - began, "score_time": time.perf_counter() - trained}
        shared = {name: seconds / len(found) for name, seconds in times.items()}
        return {index: {**each, **shared, "fit_error": None} for index, each in found.items()}

    def _groups(self, base: Params) -> list[tuple[list[Entry], list[Params]]]:
        """The candidates of each trainer."""
        if base not in self._params:
            self._params[base] = [base.updated(entry.tree_settings) for entry in self.entries]
        params = self._params[base]
        return [
            ([self.entries[place] for place in group], [params[place] for place in group])
            for group in compatible_groups(params)
        ]

    def _scored_on_device(
        self, fit: Fit, training: DMatrix, scores: DeviceScores, bar: ProgressBar
    ) -> dict[int, Outcome]:
        """No metric is measured before a candidate's last round, and no tree is fetched."""
        found: dict[int, Outcome] = {}
        unscored = replace(fit.params, eval_metric=(), disable_default_eval_metric=True)
        for entries, params in self._groups(unscored):
            with Trainer(params, training, scores.evals, keeps_trees=False) as trainer:
                rounds = [entry.rounds for entry in entries]
                scored = scores.after_boosting(trainer, rounds, bar)
            found.update(zip((entry.index for entry in entries), scored, strict=True))
        return found

    def _fitted(
        self, fit: Fit, training: DMatrix, evals: Evals, bar: ProgressBar
    ) -> dict[int, GPUBoostModel]:
        found = {}
        for entries, params in self._groups(fit.params):
            with Trainer(params, training, evals) as trainer:
                candidates = [
                    Candidate(trainer, place, copy.deepcopy(fit.callbacks), {}, fit.fields)
                    for place in range(len(entries))
                ]
                models = {each: LiveBooster(each) for each in candidates}
                boost(trainer, models, [entry.rounds for entry in entries], bar)
            for entry, candidate in zip(entries, candidates, strict=True):
                found[entry.index] = fitted = copy.copy(entry.estimator)
                (fitted._booster,), fitted._history = candidate.finish(), candidate.history
        return found


def families(
    estimator: GPUBoostModel, candidates: Sequence[dict[str, Any]], is_strict: bool
) -> list[Family]:
    """Those that can be batched. One with a bad value is left out, or refused if `is_strict`."""
    found: dict[Hashable, Family] = {}
    for index, searched in enumerate(candidates):
        own = copy.copy(estimator).set_params(**clone(searched, safe=False))
        try:
            with blaming(f"Candidate {index}, {searched!r}"):
                entry = _entry(index, own)
        except (ValueError, TypeError):
            if is_strict:
                raise
            continue
        if own.callbacks or callable(own.objective) or any(map(callable, own._metrics())):
            continue  # users' functions expect one fit at a time
        key = frozenset(
            (name, value if np.isscalar(value) else id(value))
            for name, value in searched.items()
            if not _is_per_tree(name) and name != "n_estimators"
        )
        if key not in found:
            found[key] = Family(clone(own).set_params(**dict.fromkeys(entry.tree_settings)))
        found[key].entries.append(entry)
    return list(found.values())


def _entry(index: int, estimator: GPUBoostModel) -> Entry:
    settings = copy.deepcopy(estimator).get_xgb_params()  # which draws from a random state
    # The labels decide the number of classes, and with it whether the objective suits.
    Params.parse({**settings, "objective": None, "num_class": None})
    of_trees = {name: value for name, value in settings.items() if _is_per_tree(name)}
    return Entry(index, estimator, of_trees, estimator.get_num_boosting_rounds())


def _is_per_tree(name: str) -> bool:
    """The seed also chooses the rows that are held out."""
    name = names.ALIASES.get(name, name)
    return name in PER_TREE and name != "seed"


def _scores(fitted: GPUBoostModel, sets: dict[str, Rows], scoring: Scoring) -> Outcome:
    outcome = {}
    for name, rows in sets.items():
        weights = {} if rows.weight is None else {"sample_weight": rows.weight}
        outcome[name] = _score(fitted, rows.X, rows.y, scoring.scorer, weights, scoring.error_score)
    return outcome
