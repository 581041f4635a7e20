"""What the three estimators share: the fit, the fitted attributes, and model files."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from gpuboost.backends import select
from gpuboost.backends.interrupts import interruptible
from gpuboost.booster import Booster, ModelSource
from gpuboost.callback import EarlyStopping, EvalsLog, TrainingCallback
from gpuboost.data.input.fields import host_vector
from gpuboost.data.input.target_names import in_target_order, target_names
from gpuboost.data.matrix import DMatrix, borrowed_matrix, missing_marker
from gpuboost.explain.importance import importance_values
from gpuboost.model.atomic import FilePath
from gpuboost.model.document import MACHINE_SETTINGS
from gpuboost.model.model import Model
from gpuboost.model.xgboost_export import ExportOptions
from gpuboost.params import Params
from gpuboost.params.values import read_proper_fraction
from gpuboost.predict.predictor import Predictor
from gpuboost.runtime.positional import by_position
from gpuboost.runtime.user_warnings import warn
from gpuboost.sklearn.functions import as_metric, as_objective
from gpuboost.sklearn.parameters import BoosterParameters
from gpuboost.sklearn.rows import Rows, evaluation_rows, probe_as_missing
from gpuboost.sklearn.stored import split_settings, with_settings
from gpuboost.training.classes import probability_model
from gpuboost.training.fit import (
    Fit,
    all_callbacks,
    check_objective_is_known,
    fit_params,
    starting_model,
)
from gpuboost.training.folds import held_out_rows

DEFAULT_VALIDATION_FRACTION = 0.1


class GPUBoostModel(BoosterParameters):
    """The base of the estimators."""

    _booster: Booster
    _history: EvalsLog
    _xgboost_class = "XGBModel"

    @by_position(
        "base_margin eval_set verbose xgb_model sample_weight_eval_set "
        "base_margin_eval_set feature_weights"
    )
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        base_margin_val: Any = None,
        verbose: bool | int | None = None,
        xgb_model: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Grow `n_estimators` rounds, or add them to `xgb_model`.

        Early stopping watches `X_val`, else the last of `eval_set`, else a held-out
        `validation_fraction` of the rows, which a continued fit refuses. `verbose` prints scores
        every round (True) or every n-th; by default only when there is an `eval_set`.
        """
        evaluated = evaluation_rows(
            eval_set,
            Rows(X_val, y_val, sample_weight_val, base_margin_val),
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
        )
        verbose = bool(eval_set) if verbose is None else verbose
        sets = [Rows(X, y, sample_weight, base_margin), *evaluated]
        return self._fit(sets, verbose, xgb_model, feature_weights)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        """Predictions of the rounds up to the best one. A device array gets one back."""
        model = self.get_booster().model
        X = probe_as_missing(X, model.schema)
        return Predictor(
            model, X, iteration_range, False, validate_features, self.missing, base_margin
        ).values(output_margin)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Any:
        """The leaf that each row reaches in each tree; [rows, trees]."""
        model = self.get_booster().model
        return Predictor(model, X, iteration_range, missing=self.missing).leaves()

    def get_booster(self) -> Booster:
        try:
            return self._booster
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet: call fit or load_model first."
            ) from None

    def evals_result(self) -> EvalsLog:
        """Every round's scores, for the sets `validation_0`, `validation_1`, ..."""
        self.get_booster()
        return self._history

    def set_params(self, **params: Any) -> Self:
        """`device` and `n_jobs` also apply at once to a fitted model's predictions."""
        if self.__sklearn_is_fitted__():
            self._booster.set_param({name: params.get(name) for name in ("device", "n_jobs")})
        return super().set_params(**params)

    def save_model(self, fname: FilePath) -> None:
        Booster.from_model(self._whole_model()).save_model(fname)

    def export_xgboost(self, path: FilePath, **options: Unpack[ExportOptions]) -> None:
        """As `Booster.export_xgboost`. XGBoost predicts a label's position in `classes_`."""
        Booster.from_model(self._whole_model()).export_xgboost(path, **options)

    def to_xgboost(self, **options: Unpack[ExportOptions]) -> Any:
        """XGBoost's estimator of this kind, fitted with what `export_xgboost` would write."""
        import xgboost  # optional

        model = self._whole_model()
        if model.classes is not None:  # XGBoost's classifier takes raw margins for probabilities
            model = probability_model(model)
        options["missing"] = missing = model.missing  # which an estimator can be told
        theirs = getattr(xgboost, self._xgboost_class)(
            n_estimators=len(model.rounds_in()), missing=np.nan if missing is None else missing
        )
        theirs.load_model(Booster.from_model(model).to_xgboost(**options).save_raw())
        return theirs

    def export_onnx(self, path: FilePath, *, base_margin: bool = False) -> None:
        """As `Booster.export_onnx`. A classifier's graph gives labels and probabilities."""
        model = replace(self._whole_model(), classes=getattr(self, "classes_", None))
        Booster.from_model(model).export_onnx(path, base_margin=base_margin)

    def load_model(self, fname: ModelSource) -> None:
        """Take the model in a gpuboost or XGBoost file, and the settings that grew it."""
        booster = Booster({"device": self.device, "n_jobs": self.n_jobs}, model_file=fname)
        booster.model, stored = split_settings(booster.model)
        settings = self._settings_of(booster.model)
        # A file holds no functions, so those of this estimator stay.
        if booster.model.has_custom_objective:
            settings["objective"] = self.objective if callable(self.objective) else None
        if functions := [metric for metric in self._metrics() if callable(metric)]:
            settings["eval_metric"] = [*booster.params.eval_metric, *functions]
        # The marker of the model before is not this one's. XGBoost's files cannot record theirs.
        if hasattr(self, "_booster") and not booster.model.schema.xgboost_rules:
            stored.setdefault("missing", np.nan)
        self._booster, self._history, self._kwargs = booster, {}, {}
        kept = ("device", "n_jobs", "verbosity")
        self.set_params(**{name: None for name in self.get_xgb_params() if name not in kept})
        self.set_params(**settings, n_estimators=booster.num_boosted_rounds())
        self.set_params(**{name: stored[name] for name in stored.keys() & vars(self).keys()})

    @property
    def evals_result_(self) -> EvalsLog:
        return self.evals_result()

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("feature_names_in_ is defined only when X has column names.")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of `importance_type`, which is "gain" by default."""
        values = importance_values(self.get_booster().model, self.importance_type or "gain")
        return values / (float(values.sum()) or 1.0)

    @property
    def intercept_(self) -> NDArray[np.float64]:
        """The starting margin of each output."""
        return self.get_booster().model.intercepts.copy()

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    def __sklearn_is_fitted__(self) -> bool:
        return "_booster" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags

    @interruptible
    def _fit(
        self, sets: list[Rows], verbose: bool | int, source: Any, feature_weights: Any
    ) -> Self:
        """Fit on the first of `sets`, and score the others."""
        start, inherited = self._continued(source)
        fitter = copy.copy(self)  # a fit must leave the estimator's parameters as they were given
        fitter.__dict__ = {**vars(self), **inherited}
        try:
            booster, history = fitter._run(*fitter._prepared(sets, verbose, start, feature_weights))
        finally:  # the bins outlive the trainer, which has given back all else
            for backend in list(select.gpus.opened.values()):
                backend.release()
        if "class_weight" in inherited:
            booster.model = with_settings(booster.model, inherited)
        self._booster, self._history = booster, history
        return self

    def _whole_model(self) -> Model:
        """The fitted model, with the settings of this estimator that it would otherwise lack."""
        model = self.get_booster().model
        model = replace(model, missing=missing_marker(self.missing, model.missing))
        return with_settings(model, vars(self))

    def _continued(self, source: Any) -> tuple[Model | None, dict[str, Any]]:
        """The model to continue, and its settings that give the rows their meaning."""
        if isinstance(source, GPUBoostModel):
            source = Booster.from_model(source._whole_model())
        if (start := starting_model(source)) is None:
            return None, {}
        start, stored = split_settings(start)
        own = {**vars(self), "missing": missing_marker(self.missing)}
        names = {"missing", "class_weight"} & stored.keys() & own.keys()
        return start, {name: stored[name] for name in names if own[name] is None}

    def _prepared(
        self, sets: list[Rows], verbose: bool | int, start: Model | None, feature_weights: Any
    ) -> tuple[Fit, DMatrix, list[tuple[DMatrix, str]]]:
        """The fit, its training matrix, and the sets that it scores."""
        if sets[0].y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if self._kwargs.get("class_weight") is not None:
            message = f"class_weight has no effect on a {type(self).__name__}: pass sample_weight."
            warn(message)
        is_custom = callable(self.objective)
        settings = self.get_xgb_params()
        if feature_weights is not None:
            if "feature_weights" in settings:
                raise ValueError("Give feature_weights to the estimator or to fit, not to both.")
            settings["feature_weights"] = feature_weights
        if start is not None and (is_custom or self.objective is None):
            check_objective_is_known(start, is_custom)
            settings["objective"] = start.params.objective
        # Encoding may turn a frame into an array, so its names are read first.
        names = None if start is None else start.target_names
        names = target_names(in_target_order(sets[0].y, names)) or names
        ordered = [rows.with_targets(names) for rows in sets]
        encoded, completed, classes = self._encode(ordered, settings, start)
        params = fit_params(completed, start, is_custom)
        self._check_objective(params.objective)
        callbacks = self._callbacks(params, verbose)
        stops_early = any(isinstance(each, EarlyStopping) for each in callbacks)
        training = self._matrix(encoded[0])
        scored = [
            training if _same(given, sets[0]) else self._matrix(rows)
            for given, rows in zip(sets[1:], encoded[1:], strict=True)
        ]
        if not scored and (self.validation_fraction is not None or stops_early):
            if start is not None:
                raise ValueError(
                    "xgb_model may have learnt the rows that would be held out, so their scores "
                    "would flatter it. Pass rows that it has not seen, as eval_set or X_val."
                )
            training, *scored = self._hold_out(training, params.seed, classes is not None)
        fit = Fit(
            params,
            self.get_num_boosting_rounds(),
            callbacks,
            start,
            as_objective(self.objective) if callable(self.objective) else None,
            self._metric_function(),
            fields={"classes": classes, "target_names": names},
        )
        evals = [(matrix, f"validation_{index}") for index, matrix in enumerate(scored)]
        return fit, training, evals

    def _callbacks(self, params: Params, verbose: bool | int) -> list[TrainingCallback]:
        callbacks = all_callbacks(self.callbacks, verbose)
        if not self.early_stopping_rounds:
            return callbacks
        # The log lists functions after built-in metrics, whatever their order in eval_metric.
        ends_with_name = params.eval_metric and not any(map(callable, self._metrics()[-1:]))
        watched = params.eval_metric[-1] if ends_with_name else None
        return [*callbacks, EarlyStopping(rounds=self.early_stopping_rounds, metric_name=watched)]

    def _metric_function(self) -> Callable[..., Any] | None:
        return as_metric([metric for metric in self._metrics() if callable(metric)])

    def _run(
        self, fit: Fit, training: DMatrix, evals: Sequence[tuple[DMatrix, str]]
    ) -> tuple[Booster, EvalsLog]:
        history: EvalsLog = {}
        return fit.run(training, evals, history), history

    def _encode(
        self, sets: list[Rows], settings: Mapping[str, Any], start: Model | None
    ) -> tuple[list[Rows], Mapping[str, Any], NDArray[Any] | None]:
        """The rows and settings as the booster needs them, and the classes if there are any."""
        return sets, settings, None

    def _check_objective(self, objective: str) -> None:
        """Raise ValueError if this kind of estimator cannot predict with `objective`."""

    def _matrix(self, rows: Rows) -> DMatrix:
        return borrowed_matrix(
            rows.X,
            label=rows.y,
            weight=rows.weight,
            base_margin=rows.base_margin,
            group=rows.group,
            qid=rows.qid,
            missing=self.missing,
            feature_types=self.feature_types,
        )

    def _hold_out(self, matrix: DMatrix, seed: int, has_classes: bool) -> tuple[DMatrix, DMatrix]:
        fraction = DEFAULT_VALIDATION_FRACTION
        if self.validation_fraction is not None:
            fraction = read_proper_fraction("validation_fraction", self.validation_fraction)
        labels = matrix.get_label() if has_classes else None
        strata = labels.astype(np.intp) if labels is not None and labels.ndim == 1 else None
        held = held_out_rows(matrix.num_row(), fraction, seed, strata, matrix.row_groups())
        return matrix.slice(np.flatnonzero(~held)), matrix.slice(np.flatnonzero(held))

    def _settings_of(self, model: Model) -> dict[str, Any]:
        """The parameters of an estimator that would grow `model`; ValueError if none would."""
        self._check_objective(model.params.objective)
        wanted = model.params.to_dict()
        changed: dict[str, Any] = {}
        for _ in range(2):  # some defaults follow other settings, as max_delta_step's does
            implied = Params.parse(changed).to_dict()
            changed |= {name: value for name, value in wanted.items() if value != implied[name]}
        return {
            "random_state" if name == "seed" else name: value
            for name, value in changed.items()
            if name not in MACHINE_SETTINGS
        }


def on_host(values: Any) -> Any:
    """For scikit-learn's metrics, which cannot read a device array."""
    return None if values is None else host_vector(values)


def _same(first: Rows, second: Rows) -> bool:
    """Scoring the training rows needs no second copy of them."""
    return all(value is getattr(second, name) for name, value in vars(first).items())
