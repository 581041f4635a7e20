"""An estimator's parameters: stored as given, as scikit-learn requires, and checked by `fit`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from gpuboost.callback import TrainingCallback
from gpuboost.params import Task
from gpuboost.params.values import whole_between
from gpuboost.runtime.positional import by_position

DEFAULT_ROUNDS = 100

# These steer the estimator. Every other parameter goes to `Params`.
_NOT_FOR_THE_BOOSTER = frozenset(
    {
        "callbacks",
        "class_weight",
        "early_stopping_rounds",
        "enable_categorical",
        "feature_types",
        "importance_type",
        "missing",
        "n_estimators",
        "validation_fraction",
    }
)


class BoosterParameters(BaseEstimator):  # type: ignore[misc]
    """None means the default. Parameters that are not listed, and aliases, go in `kwargs`."""

    _default_objective: ClassVar[str] = Task.REGRESSION.value
    # Estimators pickled by 0.1.0 have none of their own.
    extra_trees: bool | None = None
    min_child_samples: int | None = None
    path_smooth: float | None = None
    sampling_method: str | None = None
    feature_weights: Any = None
    num_parallel_tree: int | None = None
    multi_strategy: str | None = None
    validate_parameters: bool | None = None

    @by_position("objective")
    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        objective: str | Callable[..., Any] | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        min_child_samples: int | None = None,
        path_smooth: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        extra_trees: bool | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | Sequence[float] | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        missing: float = np.nan,
        feature_types: Sequence[str] | None = None,
        enable_categorical: bool = True,
        importance_type: str | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        verbosity: int | None = None,
        booster: str | None = None,
        tree_method: str | None = None,
        sampling_method: str | None = None,
        feature_weights: Any = None,
        num_parallel_tree: int | None = None,
        multi_strategy: str | None = None,
        validate_parameters: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.max_bin = max_bin
        self.grow_policy = grow_policy
        self.objective = objective
        self.gamma = gamma
        self.min_child_weight = min_child_weight
        self.min_child_samples = min_child_samples
        self.path_smooth = path_smooth
        self.max_delta_step = max_delta_step
        self.subsample = subsample
        self.colsample_bytree = colsample_bytree
        self.colsample_bylevel = colsample_bylevel
        self.colsample_bynode = colsample_bynode
        self.extra_trees = extra_trees
        self.reg_alpha = reg_alpha
        self.reg_lambda = reg_lambda
        self.scale_pos_weight = scale_pos_weight
        self.base_score = base_score
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.max_cat_to_onehot = max_cat_to_onehot
        self.max_cat_threshold = max_cat_threshold
        self.eval_metric = eval_metric
        self.early_stopping_rounds = early_stopping_rounds
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.random_state = random_state
        self.missing = missing
        self.feature_types = feature_types
        self.enable_categorical = enable_categorical
        self.importance_type = importance_type
        self.device = device
        self.n_jobs = n_jobs
        self.verbosity = verbosity
        self.booster = booster
        self.tree_method = tree_method
        self.sampling_method = sampling_method
        self.feature_weights = feature_weights
        self.num_parallel_tree = num_parallel_tree
        self.multi_strategy = multi_strategy
        self.validate_parameters = validate_parameters
        self._kwargs = kwargs

    def __init_subclass__(cls, **options: Any) -> None:
        """Show scikit-learn the parameters that a subclass hands on in `**kwargs`.

        It reads them from the signature, and a clone would otherwise lose them.
        """
        constructor = vars(cls).get("__init__")
        if constructor is not None:
            *own, last = inspect.signature(constructor).parameters.values()
            if last.kind is last.VAR_KEYWORD:
                names = {parameter.name for parameter in own}
                inherited = inspect.signature(super(cls, cls).__init__).parameters.values()
                handed_on = [
                    parameter
                    for parameter in inherited
                    if parameter.kind is parameter.KEYWORD_ONLY and parameter.name not in names
                ]
                constructor.__signature__ = inspect.Signature([*own, *handed_on, last])
        super().__init_subclass__(**options)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._kwargs}

    def set_params(self, **params: Any) -> Self:
        listed = set(self._get_param_names())
        given = {**self._kwargs, **params}  # an old pickle's kwargs may hold names now listed
        self._kwargs = {name: value for name, value in given.items() if name not in listed}
        for name in listed & given.keys():
            setattr(self, name, given[name])
        return self

    def get_num_boosting_rounds(self) -> int:
        if self.n_estimators is None:
            return DEFAULT_ROUNDS
        return int(whole_between(0)("n_estimators", self.n_estimators))

    def get_xgb_params(self) -> dict[str, Any]:
        """The `params` that make `train` or `cv` grow what this estimator would."""
        settings = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name not in _NOT_FOR_THE_BOOSTER and value is not None
        }
        if self.objective is None or callable(self.objective):
            settings["objective"] = self._default_objective
        if "eval_metric" in settings:
            settings["eval_metric"] = [name for name in self._metrics() if not callable(name)]
        if isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            settings["random_state"] = int.from_bytes(self.random_state.bytes(8), "little")
        return settings

    def _metrics(self) -> list[Any]:
        """`eval_metric` as a list of names and functions."""
        if isinstance(self.eval_metric, list | tuple):
            return list(self.eval_metric)
        return [] if self.eval_metric is None else [self.eval_metric]
