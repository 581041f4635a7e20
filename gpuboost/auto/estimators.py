"""`AutoClassifier` and `AutoRegressor`."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning

from gpuboost.auto.dates import with_signs_by_position
from gpuboost.auto.findings import findings
from gpuboost.auto.fit import Search, search
from gpuboost.auto.intervals import Intervals, fit_intervals
from gpuboost.auto.notice import announce
from gpuboost.auto.portfolio import Plan
from gpuboost.auto.report import Report
from gpuboost.auto.rows import make_folds, read_sample
from gpuboost.backends import select
from gpuboost.backends.interrupts import interruptible
from gpuboost.booster import Booster, ModelSource
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics import make_metric
from gpuboost.objectives import make_objective
from gpuboost.params import Params, Task
from gpuboost.params.objectives import objectives_where
from gpuboost.params.values import number_where, whole_between
from gpuboost.predict.predictor import Predictor
from gpuboost.runtime.user_warnings import warn
from gpuboost.sklearn import GPUBoostClassifier, GPUBoostModel, GPUBoostRegressor
from gpuboost.sklearn.base import on_host
from gpuboost.sklearn.rows import Rows, beside
from gpuboost.sklearn.stored import split_settings

# The model's attributes that hold what a fit found, as JSON.
SUMMARY, INTERVALS, FINDINGS = "auto.summary", "auto.intervals", "auto.findings"
_STORED = ("effort", "max_trees")
MAX_EFFORT = 100
ROUNDING = 1e-12  # of a prediction: an interval holds it even where the folds made no error
_read_effort = number_where(lambda n: 0 < n <= MAX_EFFORT, f"above 0 and at most {MAX_EFFORT}")


class AutoModel(GPUBoostModel):
    """The base of the automatic estimators. What they choose for themselves is no parameter."""

    importance_type = class_weight = None

    def __init__(
        self,
        *,
        effort: float = 1,
        max_trees: int = 10_000,
        objective: str | None = None,
        eval_metric: str | None = None,
        quantile_alpha: float | Sequence[float] | None = None,
        monotone_constraints: Any = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        missing: float = np.nan,
        feature_types: Sequence[str] | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        verbosity: int | None = None,
    ) -> None:
        self.effort = effort
        self.max_trees = max_trees
        self.objective = objective
        self.eval_metric = eval_metric
        self.quantile_alpha = quantile_alpha
        self.monotone_constraints = monotone_constraints
        self.random_state = random_state
        self.missing = missing
        self.feature_types = feature_types
        self.device = device
        self.n_jobs = n_jobs
        self.verbosity = verbosity
        self._kwargs = {}

    @interruptible
    def fit(  # type: ignore[override]
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Try a portfolio of settings on folds of the rows, and blend the best into one model.

        Args:
            groups: a value for each row. Rows that share one, such as a patient's, stay together.
            time: a column of X, by name or position, or a value for each row. Each fold is then
                tested on rows later than those it trains on.
        """
        try:
            with warnings.catch_warnings():
                # A candidate that cannot split is no fault: it just gets no weight.
                warnings.filterwarnings("ignore", "No tree could split")
                found = self._search(Rows(X, y, sample_weight), groups, time)
                model = found.final_model()
                attributes = self._attributes(found, trees=model.forest.tree_count)
                model = replace(model, attributes=attributes)
        finally:
            for backend in list(select.gpus.opened.values()):
                backend.release()
        self._booster, self._history = Booster.from_model(model), {}
        return self

    @property
    def summary_(self) -> dict[str, Any]:
        """What the fit tried and found, as plain data."""
        summary: dict[str, Any] = json.loads(self.get_booster().model.attributes[SUMMARY])
        return summary

    @property
    def cv_score_(self) -> float:
        """The metric on rows that chose neither their trees, nor the rounds, nor the blend."""
        return float(self.summary_["cv_score"])

    def report(self) -> Report:
        """What the fit found, to print, to plot or to show in a notebook."""
        return Report(self.summary_, json.loads(self.get_booster().model.attributes[FINDINGS]))

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters that all candidates share."""
        return {name: v for name, v in super().get_xgb_params().items() if name not in _STORED}

    def set_params(self, **params: Any) -> Self:
        if params.keys() - self.get_params().keys():
            BaseEstimator.set_params(self, **params)  # raises scikit-learn's usual error
        return super().set_params(**params)

    def load_model(self, fname: Booster | ModelSource) -> None:
        """Take the model that an automatic estimator saved, and the settings that it had."""
        booster = Booster({"device": self.device, "n_jobs": self.n_jobs}, model_file=fname)
        if SUMMARY not in booster.model.attributes:
            raise ValueError(
                f"This model was not made by an {type(self).__name__}: load it into a Booster, "
                "a GPUBoostClassifier or a GPUBoostRegressor."
            )
        if (
            json.loads(booster.model.attributes[SUMMARY])["trees"]
            != booster.model.forest.tree_count
        ):
            raise ValueError(
                "This model gained or lost trees after its automatic fit, so its score and its "
                "intervals no longer hold. Fit again, or load it into a Booster to predict."
            )
        booster.model, stored = split_settings(booster.model)
        settings = {**self._settings_of(booster.model), **stored}
        self._booster, self._history = booster, {}
        settings |= self.summary_["settings"]
        own = type(self)().get_params().items()
        kept = ("device", "n_jobs", "verbosity")
        self.set_params(**{name: settings.get(name, v) for name, v in own if name not in kept})

    def _search(self, rows: Rows, groups: Any, time: Any) -> Search:
        name = type(self).__name__
        if rows.y is None:
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        if callable(self.objective) or any(map(callable, self._metrics())):
            raise TypeError(f"{name} takes an objective and a metric by name, not as functions.")
        if getattr(rows.y, "shape", ())[1:] == (1,):  # scikit-learn's rule, in its words
            warn(
                "A column-vector y was passed when a 1d array was expected.", DataConversionWarning
            )
        effort = _read_effort("effort", self.effort)
        (rows,), settings, classes = self._encode([rows], self.get_xgb_params(), None)
        params = Params.parse(settings)
        self._check_objective(params.objective)
        max_trees = whole_between(params.output_count(1))("max_trees", self.max_trees)
        matrix = self._matrix(rows)
        _check_targets(matrix, params, name)
        if params.device in ("auto", "cuda") and matrix.device is not None:
            params = replace(params, device=matrix.device)
        sample = read_sample(matrix, classes, groups, time)
        params = with_signs_by_position(params, sample.schema)
        plan = Plan(params, effort, max_trees, sample.matrix.num_row(), matrix.num_col())
        folds = make_folds(sample, plan.fold_count, params.seed % 2**64)
        announce(name, plan)
        return search(sample, folds, plan)

    def _attributes(self, found: Search, **more: Any) -> dict[str, str]:
        settings = {name: getattr(found.plan, name) for name in _STORED}
        summary = {**found.summary(), "settings": settings, **more}
        return {SUMMARY: json.dumps(summary), FINDINGS: json.dumps(findings(found))}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = False
        return tags


def _check_targets(matrix: DMatrix, params: Params, name: str) -> None:
    """Here, so that a bad label is not blamed on the first candidate."""
    backend = select.select_backend("cpu", 1)
    targets = matrix.targets(backend)
    if targets.labels.shape[0] > 1:
        raise ValueError(f"{name} learns one target, and y has several. Fit one for each column.")
    objective = make_objective(params, 1)
    objective.bind(backend, targets)
    for metric in params.metric_names:
        make_metric(metric, params, objective).bind(backend, targets)


class AutoClassifier(AutoModel, GPUBoostClassifier):  # type: ignore[misc]
    """The best classifier that a portfolio of settings gives, with calibrated probabilities.

    Args:
        effort: the work to do, as a multiple of the default. More tries more, at lower rates.
        max_trees: the most trees that the model may have.
        eval_metric: what the folds judge by, and `cv_score_` reports; by default the log loss.
    """


class AutoRegressor(AutoModel, GPUBoostRegressor):
    """The best regressor that a portfolio of settings gives, with prediction intervals.

    Args:
        effort: the work to do, as a multiple of the default. More tries more, at lower rates.
        max_trees: the most trees that the model may have.
        eval_metric: what the folds judge by, and `cv_score_` reports; by default the objective's.
    """

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """[rows, 2]: bounds that hold this share of new labels, wider where errors are larger."""
        model = self.get_booster().model
        if INTERVALS not in model.attributes:
            raise ValueError("This model predicts several quantiles, which are its intervals.")
        intervals = _read_intervals(model.attributes[INTERVALS])
        bounds = np.array(intervals.bounds(coverage))
        machine = {name: getattr(model.params, name) for name in ("device", "nthread")}
        noise = replace(intervals.noise, params=replace(intervals.noise.params, **machine))
        noise = replace(noise, attributes=model.attributes)  # which may say how to read a table
        predictions = self.predict(X)
        sizes = on_host(Predictor(noise, X, missing=self.missing).values(output_margin=False))
        centres = on_host(predictions)[:, None]
        slack = np.abs(centres) * (-ROUNDING, ROUNDING)
        return beside(centres + sizes[:, None] * bounds + slack, predictions)

    def _attributes(self, found: Search, **more: Any) -> dict[str, str]:
        if found.plan.output_count > 1:
            return super()._attributes(found, **more)
        intervals, coverage = fit_intervals(found)
        attributes = super()._attributes(found, **more, coverage=coverage)
        return {**attributes, INTERVALS: intervals.to_text()}

    def _check_objective(self, objective: str) -> None:
        known = objectives_where(lambda row: row.task == Task.REGRESSION and not row.censoring)
        if objective not in known:
            raise ValueError(
                f"AutoRegressor's objective is one of {', '.join(known)}, not {objective}."
            )


_read_intervals = lru_cache(maxsize=4)(Intervals.from_text)
