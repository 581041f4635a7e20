"""`SearchCV`: scikit-learn's parameter search, with the candidates trained together."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import (
    ParameterGrid,
    ParameterSampler,
    PredefinedSplit,
    RandomizedSearchCV,
    check_cv,
)
from sklearn.model_selection._validation import (
    _fit_and_score,
    _insert_error_scores,
    _warn_or_raise_about_fit_failures,
)
from sklearn.utils import indexable
from sklearn.utils._param_validation import Interval
from sklearn.utils.parallel import Parallel, delayed

from gpuboost.backends import select
from gpuboost.backends.interrupts import interruptible
from gpuboost.data.input.fields import host_vector
from gpuboost.data.matrix import borrowed_matrix
from gpuboost.sklearn.base import GPUBoostModel
from gpuboost.sklearn.batched import Outcome, Scoring, Split, can_batch, families
from gpuboost.sklearn.margin_scorer import with_margins
from gpuboost.sklearn.ranker import GPUBoostRanker, search_queries
from gpuboost.training.folds import fillable_folds
from gpuboost.training.progress import ProgressBar


class SearchCV(RandomizedSearchCV):  # type: ignore[misc]
    """Takes the place of `RandomizedSearchCV`: the same arguments, candidates and attributes.

    `n_iter=None` tries the whole grid, in the order of `GridSearchCV`. On each split the candidates
    train together, and each gets the model that its own `fit` would. What cannot be batched, such
    as a pipeline, is fitted one at a time; `n_jobs` applies only to that.
    """

    cv: Any
    _has_margins = False  # in the latest fit
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **RandomizedSearchCV._parameter_constraints,
        "n_iter": [Interval(Integral, 1, None, closed="left"), None],
    }

    @interruptible
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, and refit the best.

        `groups` goes to the splitter, and the other `params` to the estimator's `fit`.
        """
        _check_unseen(self.cv, params)
        given, queries = self.cv, None
        if isinstance(self.estimator, GPUBoostRanker) and y is not None:
            queries, params = search_queries(X, y, params)
        weights = params.get("sample_weight")
        is_ours = isinstance(self.estimator, GPUBoostModel)
        self._has_margins = is_ours and params.get("base_margin") is not None
        try:  # scikit-learn reads the splitter from this attribute
            self.cv = _keeping_together(given, self.estimator, X, y, queries, weights)
            return self._search(X, y, params)
        finally:
            self.cv = given

    def _get_scorers(self) -> tuple[Any, Any]:
        scorer, refit_metric = super()._get_scorers()
        return with_margins(scorer) if self._has_margins else scorer, refit_metric

    def _get_routed_params_for_fit(self, params: dict[str, Any]) -> Any:
        """Scores need the margins too, and a ranker's own `score` the queries."""
        routed = super()._get_routed_params_for_fit(params)
        if self._has_margins:
            routed.scorer.score["base_margin"] = params["base_margin"]
        if isinstance(self.estimator, GPUBoostRanker) and self.scoring is None and "qid" in params:
            routed.scorer.score["qid"] = params["qid"]
        return routed

    def _search(self, X: Any, y: Any, params: dict[str, Any]) -> Self:
        is_watched = getattr(self, "_skl_callbacks", None)  # they expect to hear of each fit
        if y is None or is_watched or not can_batch(self.estimator, params):
            super().fit(X, y, **params)
            return self
        self._validate_params()
        scorer, refit_metric = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(params)
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = [
            Split(X, y, train, test, routed.estimator.fit, routed.scorer.score)
            for train, test in splitter.split(X, y, **routed.splitter.split)
        ]
        candidates = self._candidates()
        if not (splits and candidates):
            raise ValueError(
                "There is nothing to fit: cv gave no splits, or there is no candidate."
            )
        if self.verbose > 0:
            print(f"Fitting {len(splits)} folds for each of {len(candidates)} candidates")
        scoring = Scoring(self.scoring, scorer, self.error_score, self.return_train_score)
        outcomes = self._outcomes(candidates, splits, scoring)

        _warn_or_raise_about_fit_failures(outcomes, self.error_score)
        if callable(self.scoring):  # only now is it known whether it gives several scores
            _insert_error_scores(outcomes, self.error_score)
        self.multimetric_ = isinstance(outcomes[0]["test_scores"], dict)
        if callable(self.scoring) and self.multimetric_:
            self._check_refit_for_multimetric(outcomes[0]["test_scores"])
            refit_metric = self.refit
        self.n_splits_, self.scorer_ = len(splits), getattr(scorer, "_scorers", scorer)
        self.cv_results_ = self._format_results(candidates, len(splits), outcomes)
        if self.refit or not self.multimetric_:
            self._choose(refit_metric)
        if self.refit:
            self._refit(X, y, routed.estimator.fit)
        return self

    def _candidates(self) -> list[dict[str, Any]]:
        space = self.param_distributions
        if self.n_iter is None:
            return list(ParameterGrid(space))
        return list(ParameterSampler(space, self.n_iter, random_state=self.random_state))

    def _run_search(self, evaluate_candidates: Callable[..., Any]) -> None:
        """How scikit-learn's own `fit` asks for the candidates."""
        evaluate_candidates(self._candidates())

    def _outcomes(
        self, candidates: list[dict[str, Any]], splits: list[Split], scoring: Scoring
    ) -> list[Outcome]:
        """Candidate by candidate, and then split by split."""
        batched = families(self.estimator, candidates, is_strict=self.error_score == "raise")
        found: dict[tuple[int, int], Outcome] = {}
        rounds = sum(entry.rounds for family in batched for entry in family.entries)
        with closing(ProgressBar(rounds * len(splits))) as bar:
            for place, split in enumerate(splits):
                for family in batched:
                    scored = family.outcomes(split, scoring, bar)
                    found |= {(index, place): outcome for index, outcome in scored.items()}
                bar.caption = _best_so_far(found)
        for backend in list(select.gpus.opened.values()):
            backend.release()  # the last split's bins
        pairs = list(np.ndindex(len(candidates), len(splits)))
        rest = [pair for pair in pairs if pair not in found]
        alone = Parallel(n_jobs=self.n_jobs if rest else 1, pre_dispatch=self.pre_dispatch)(
            delayed(_fit_and_score)(
                clone(self.estimator),
                **vars(splits[place]),
                parameters=candidates[index],
                scorer=scoring.scorer,
                verbose=self.verbose,
                return_train_score=self.return_train_score,
                return_times=True,
                error_score=self.error_score,
            )
            for index, place in rest
        )
        found.update(zip(rest, alone, strict=True))
        return [found[pair] for pair in pairs]

    def _choose(self, metric: str) -> None:
        results = self.cv_results_
        self.best_index_ = self._select_best_index(self.refit, metric, results)
        self.best_params_ = results["params"][self.best_index_]
        if not callable(self.refit):
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, X: Any, y: Any, fit_params: dict[str, Any]) -> None:
        began = time.perf_counter()
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        self.best_estimator_ = best.fit(X, y, **fit_params)
        self.refit_time_ = time.perf_counter() - began
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


def _check_unseen(cv: Any, fit_params: dict[str, Any]) -> None:
    """Only the user knows which rows a continued model has learnt. A pipeline prefixes the name."""
    continues = any(
        name.rpartition("__")[2] == "xgb_model" and value is not None
        for name, value in fit_params.items()
    )
    if continues and not isinstance(cv, Iterable | PredefinedSplit):
        raise ValueError(
            "xgb_model may have learnt the rows that the search would test, so their scores would "
            "flatter it. Name test rows that it has not seen: give cv a PredefinedSplit, or a list "
            "of (training rows, test rows)."
        )


def _keeping_together(cv: Any, estimator: Any, X: Any, y: Any, queries: Any, weights: Any) -> Any:
    """If `cv` only counts the folds, they share out whole queries, or rows with their copies."""
    if y is None or not (cv is None or isinstance(cv, Integral)):
        return cv
    try:
        labels = host_vector(y)
        codes = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
        groups = queries
        if queries is None:
            groups = borrowed_matrix(X, codes, weight=weights).row_groups()
    except (ValueError, TypeError):  # a pipeline may take what no matrix does
        return cv
    if groups is None:
        return cv
    firsts = labels[np.unique(groups, return_index=True)[1]]
    stratified = is_classifier(estimator)
    if queries is None:
        cv = fillable_folds(check_cv(cv).get_n_splits(), firsts, stratified)
    folds = check_cv(cv, firsts, classifier=stratified).split(firsts, firsts)
    return [tuple(np.flatnonzero(np.isin(groups, side)) for side in fold) for fold in folds]


def _best_so_far(found: dict[tuple[int, int], Outcome]) -> str:
    """The best mean of the first score, over the splits that are done."""
    by_candidate: dict[int, list[float]] = {}
    for (index, _), outcome in found.items():
        scores = outcome["test_scores"]
        first = next(iter(scores.values())) if isinstance(scores, dict) else scores
        by_candidate.setdefault(index, []).append(first)
    means = [sum(scores) / len(scores) for scores in by_candidate.values()]
    return f"best score {np.fmax.reduce(means):.5g}" if means else ""
