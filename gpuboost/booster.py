"""The trained model as users hold it, with the methods of XGBoost's Booster."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from gpuboost.backends.interrupts import interruptible
from gpuboost.boosting.open_fit import OpenFit
from gpuboost.boosting.trainer import Trainer
from gpuboost.data.matrix import DMatrix
from gpuboost.explain.booster_methods import ExplainsModel
from gpuboost.metrics.custom import MetricFunction
from gpuboost.model.atomic import FilePath, write_atomically
from gpuboost.model.configuration import config_text, read_config
from gpuboost.model.document import MACHINE_SETTINGS, from_document, to_document
from gpuboost.model.encoding import JSON, UBJSON
from gpuboost.model.feature_categories import FeatureCategories
from gpuboost.model.file import model_bytes, read_model, write_model
from gpuboost.model.model import Model
from gpuboost.model.schema import Schema
from gpuboost.model.structure import prune
from gpuboost.model.validation import check_outputs
from gpuboost.model.xgboost_export import ExportOptions, xgboost_booster, xgboost_bytes
from gpuboost.objectives.custom import given_gradients
from gpuboost.params import Params
from gpuboost.params.effects import check_same_scale, names_objective
from gpuboost.predict import evaluation
from gpuboost.predict.kept import KeptPredictor, Margins
from gpuboost.predict.predictor import Predictor

ModelSource = FilePath | bytes | bytearray | memoryview


class Booster(ExplainsModel):
    """Boosted trees from `train` or a file. It pickles anywhere.

    Everything it knows is in `model`, which is immutable: a change replaces it. After `update`
    it also holds the fit open, which only saves time.
    """

    _model: Model
    # Only until there is a model: the parameters to train with, and the matrix to start from.
    _pending: Params | None = None
    _first_matrix: DMatrix | None = None
    _fit: OpenFit | None = None  # its latest trees join `_model` only when they are asked for

    def __init__(
        self,
        params: Any = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: "Booster | ModelSource | None" = None,
    ) -> None:
        self._pending = Params()
        if isinstance(model_file, Booster):
            self.model = model_file.model
        elif model_file is not None:
            self.load_model(model_file)
        elif cache:
            self._first_matrix = cache[0]
        if params:
            self.set_param(params)

    @staticmethod
    def from_model(model: Model) -> "Booster":
        booster = Booster()
        booster.model = model
        return booster

    @property
    def model(self) -> Model:
        if self._pending is not None:
            if self._first_matrix is None:
                raise ValueError("this Booster holds no model yet: use train, or load_model")
            with Trainer([self._pending], self._first_matrix) as trainer:
                self.model = trainer.model()
        if self._fit is not None and self._fit.rounds != self._model.round_count:
            self._catch_up(self._fit)
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        self._model, self._pending, self._first_matrix = model, None, None
        self._fit = None

    @property
    def _outline(self) -> Model:
        """The model, perhaps without its latest trees."""
        return self.model if self._fit is None else self._model

    def _amend(self, **fields: Any) -> None:
        """Change some of the model's `_AMENDABLE` fields."""
        if self._fit is None:
            self.model = replace(self.model, **fields)
        else:
            self._model = replace(self._model, **fields)

    def _catch_up(self, fit: OpenFit) -> None:
        kept = {name: getattr(self._model, name) for name in _AMENDABLE}
        self._model = replace(fit.model(), **kept)

    def _kept_margins(self, matrix: object) -> Margins | None:
        """Those that predict by default, if the open fit has them."""
        if self._fit is None or self._model.best_iteration is not None:
            return None
        return self._fit.margins(matrix)

    @property
    def params(self) -> Params:
        return self._pending or self._outline.params

    def predict(
        self,
        data: Any,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
        sparse_output: bool = False,
    ) -> Any:
        """Predict for a DMatrix or any table, by default with the rounds up to the best one.

        SHAP values are exact even with `approx_contribs`, and `training` changes nothing.
        `sparse_output` gives them as a SciPy CSR array, with a row's values laid end to end.
        """
        if pred_leaf + pred_contribs + pred_interactions > 1:
            raise ValueError("choose one of pred_leaf, pred_contribs and pred_interactions")
        if sparse_output and not (pred_contribs or pred_interactions):
            raise ValueError("sparse_output needs pred_contribs or pred_interactions")
        all_rounds = ((0, 0), (0, self.num_boosted_rounds()))
        if not (pred_leaf or pred_contribs or pred_interactions):
            is_whole = isinstance(iteration_range, tuple) and iteration_range in all_rounds
            if is_whole and (kept := self._kept_margins(data)):
                return KeptPredictor(kept, self._outline, strict_shape).values(output_margin)
        predictor = Predictor(self.model, data, iteration_range, strict_shape, validate_features)
        if pred_leaf:
            return predictor.leaves()
        if sparse_output:
            return predictor.sparse_shap_values(pred_interactions)
        if pred_contribs or pred_interactions:
            return predictor.shap_values(pred_interactions)
        return predictor.values(output_margin)

    def inplace_predict(
        self,
        data: Any,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Any:
        """Predict for a table where it lies: a device array gets a device array back."""
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type must be 'value' or 'margin', not {predict_type!r}")
        return Predictor(
            self.model, data, iteration_range, strict_shape, validate_features, missing, base_margin
        ).values(output_margin=predict_type == "margin")

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        """The model's metrics on `data`, as a line such as `[0]\\teval-rmse:0.25`."""
        return self.eval_set([(data, name)], iteration)

    @interruptible
    def eval_set(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: MetricFunction | None = None,
        output_margin: bool = True,
    ) -> str:
        return evaluation.score_line(self, evals, iteration, feval, output_margin)

    @interruptible
    def update(
        self, dtrain: DMatrix, iteration: int = 0, fobj: Callable[..., Any] | None = None
    ) -> None:
        """Grow one more round. The fit stays open for the next, until `reset`."""
        if not self._pending and self._outline.has_custom_objective and fobj is None:
            raise ValueError(
                "this model was trained with a custom objective: pass it as fobj, or name "
                'another with set_param("objective", ...)'
            )
        params, is_custom = self.params, fobj is not None
        if self._fit is not None and self._fit.grow(params, dtrain, fobj):
            self._amend(best_iteration=None, best_score=None, has_custom_objective=is_custom)
            return
        start = None if self._pending else self.model
        if start is not None and start.grown_with is not None and not is_custom:
            check_same_scale(start.grown_with, params)
        fit = OpenFit.after(self._fit, params, dtrain, start, fobj)
        self.model = replace(fit.model(), params=params)
        self._fit = fit

    def boost(
        self,
        dtrain: DMatrix,
        iteration: int = 0,
        grad: Any = None,
        hess: Any = None,
        fobj: Callable[..., Any] | None = None,
    ) -> None:
        """Grow one more round from these gradients and hessians, or from those of `fobj`."""
        if (grad is None or hess is None) == (fobj is None):
            raise ValueError("boost needs either grad and hess, or fobj")
        self.update(dtrain, iteration, fobj or given_gradients(lambda *_: (grad, hess)))

    def prune(self, gamma: float) -> "Booster":
        """A new booster without the splits that gain less than `gamma`, removed bottom-up."""
        return Booster.from_model(prune(self.model, gamma))

    def pruning_path(
        self, data: DMatrix | None = None, gammas: Sequence[float] | None = None
    ) -> Any:
        """A DataFrame of the leaves left at each gamma, and the model's metrics on `data`."""
        import pandas as pd  # optional, and slow to load

        return pd.DataFrame(evaluation.pruning_path(self.model, data, gammas))

    def save_model(self, fname: FilePath) -> None:
        """Write the whole model: as JSON if the name ends in .json, and else as UBJSON.

        XGBoost opens the file too, unless it would predict otherwise, which a warning then says.
        A failure leaves an old file whole.
        """
        write_model(self.model, fname)

    def save_raw(self, raw_format: str = UBJSON) -> bytearray:
        """The content of `save_model`'s file, as "ubj" or "json". It never warns."""
        return model_bytes(self.model, raw_format)

    def load_model(self, fname: ModelSource) -> None:
        """Read a gpuboost model, or XGBoost's JSON or UBJSON, from a path or from bytes."""
        model = read_model(fname)
        kept = {name: getattr(self.params, name) for name in MACHINE_SETTINGS}
        self.model = replace(model, params=replace(model.params, **kept))

    def export_xgboost(self, path: FilePath, **options: Unpack[ExportOptions]) -> None:
        """Write the rounds that predict as a plain XGBoost model, if that predicts alike.

        The file is UBJSON if the name ends in .ubj, and else JSON.

        Args:
            category_names: False for treelite, which then needs codes for input.
            allow_rounding: export a model whose predictions XGBoost's float32 would change.
            sparse: whether XGBoost will be given sparse input. By default, as in training.
            missing: the `missing` of training, to confirm that XGBoost will be given it too.
            base_margin: XGBoost will be given one, though training had none. With several
                outputs, only XGBoost 3.1 or later then reads the file rightly.
            calendars: XGBoost will be given categories for the dates that are read as parts.
        """
        form = UBJSON if str(path).lower().endswith(".ubj") else JSON
        write_atomically(path, xgboost_bytes(self.model, form, **options))

    def to_xgboost(self, **options: Unpack[ExportOptions]) -> Any:
        """An `xgboost.Booster` that predicts alike. The options are those of `export_xgboost`."""
        return xgboost_booster(self.model, **options)

    def export_onnx(self, path: FilePath, *, base_margin: bool = False) -> None:
        """Write the rounds that predict as an ONNX graph, whose inputs are the raw columns.

        Args:
            base_margin: add an input for one, though training had none.
        """
        from gpuboost.predict.onnx.export import onnx_bytes  # needs an optional package

        write_atomically(path, onnx_bytes(self.model, base_margin))

    def set_param(self, params: Any, value: Any = None) -> None:
        """Change parameters, given as a dict, a list of pairs, or a name and its value."""
        settings = {params: value} if isinstance(params, str) else params
        updated = self.params.updated(settings)
        if self._pending:
            self._pending = updated
        else:
            model = self._outline
            check_outputs(updated, model.output_count)
            if updated.objective != model.params.objective and not model.has_custom_objective:
                self._amend(grown_with=model.grown_with or model.params)
            is_custom = model.has_custom_objective and not names_objective(settings)
            self._amend(params=updated, has_custom_objective=is_custom)

    def save_config(self) -> str:
        """Every parameter, as JSON for `load_config`, with XGBoost's sections under "learner"."""
        return config_text(self.params, None if self._pending else self.model)

    def load_config(self, config: str) -> None:
        self.set_param(read_config(config))

    def attributes(self) -> dict[str, str]:
        best = {name: self._get_best(name) for name in _BEST}
        found = {name: str(value) for name, value in best.items() if value is not None}
        return {**self._outline.attributes, **found}

    def attr(self, key: str) -> str | None:
        return self.attributes().get(key)

    def set_attr(self, **kwargs: Any) -> None:
        """Store values as text, to be saved with the model. None deletes one."""
        for name, read in _BEST.items():
            if name in kwargs:
                value = kwargs.pop(name)
                self._set_best(name, None if value is None else read(value))
        if kwargs:
            merged = {**self._outline.attributes, **kwargs}.items()
            kept = {key: str(value) for key, value in merged if value is not None}
            self._amend(attributes=kept)

    @property
    def best_iteration(self) -> int:
        return int(self._best("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int | None) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return self._best("best_score")

    @best_score.setter
    def best_score(self, score: float | None) -> None:
        self.set_attr(best_score=score)

    def _best(self, name: str) -> float:
        if (value := self._get_best(name)) is None:
            raise AttributeError(f"{name} is only defined when early stopping is used")
        return float(value)

    def _get_best(self, name: str) -> Any:
        return None if self._pending else getattr(self._outline, name)

    def _set_best(self, name: str, value: Any) -> None:
        rounds = self.num_boosted_rounds()
        if name == "best_iteration" and value is not None and not 0 <= value < rounds:
            raise ValueError(f"best_iteration must be one of the {rounds} rounds")
        self._amend(**{name: value})

    @property
    def feature_names(self) -> list[str] | None:
        names = None if self._pending else self.model.schema.feature_names
        return None if names is None else list(names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        fields = self.model.schema.to_dict()
        fields["feature_names"] = None if names is None else list(names)
        self.model = replace(self.model, schema=Schema.from_dict(fields))

    @property
    def feature_types(self) -> list[str] | None:
        return None if self._pending else list(self.model.schema.feature_types)

    def get_categories(self, export_to_arrow: bool = False) -> FeatureCategories:
        """The categories of each categorical feature, by its name."""
        return FeatureCategories.of(self.model.schema)

    def num_features(self) -> int:
        return self.model.schema.feature_count

    def num_boosted_rounds(self) -> int:
        if self._fit is not None:
            return self._fit.rounds
        return 0 if self._pending else self.model.round_count

    def __getitem__(self, rounds: int | slice) -> "Booster":
        """A booster of one round, or of a slice of them. It has no best round."""
        count = self.num_boosted_rounds()
        if isinstance(rounds, slice):
            if rounds.stop is not None and rounds.stop > count:
                raise IndexError(f"the slice ends at {rounds.stop}, past the {count} rounds")
            chosen = range(count)[rounds]
        elif -count <= operator.index(rounds) < count:
            chosen = range(rounds % count, rounds % count + 1)
        else:
            raise IndexError(f"there is no round {rounds}: the model has {count} rounds")
        return Booster.from_model(self.model.select_rounds(chosen))

    def __iter__(self) -> Iterator["Booster"]:
        return (self[index] for index in range(self.num_boosted_rounds()))

    def reset(self) -> "Booster":
        """Free the memory of the fit that `update` keeps open."""
        if self._fit is not None:
            self.model = self.model
        return self

    def copy(self) -> "Booster":
        if not self._pending:
            return Booster.from_model(self.model)
        return Booster(self._pending, None if self._first_matrix is None else [self._first_matrix])

    def __copy__(self) -> "Booster":
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Booster":
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        """The versioned document, so that later releases open a pickle as they do a file."""
        settings = self.params.to_dict()
        if settings["device"] != "cpu":
            settings["device"] = "auto"  # the pickle may be opened where there is no GPU
        return {"params": settings, "model": None if self._pending else to_document(self.model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._pending = Params()
        if state["model"] is not None:
            self.model = from_document(state["model"])
        self.set_param(Params.parse(state["params"]))

    def __repr__(self) -> str:
        return f"<Booster: {self.params.objective}, {self.num_boosted_rounds()} rounds>"


_AMENDABLE = (
    *("params", "grown_with", "has_custom_objective"),
    *("attributes", "best_iteration", "best_score"),
)
_BEST: dict[str, Callable[[Any], float]] = {"best_iteration": int, "best_score": float}
