"""Every setting of a fit, with its default and its range."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.params import constraints, habits, names, values
from gpuboost.params.objectives import FOR_NUM_CLASS_ALONE, OBJECTIVES, Task, Traits
from gpuboost.params.values import (
    Reader,
    read_flag,
    read_fraction,
    read_non_negative,
    read_positive,
    whole_between,
)

MAX_BIN = 4096
MAX_CLASSES = 10_000
MAX_PARALLEL_TREES = 100_000

# A dict or, as XGBoost allows so that eval_metric can be repeated, a list of pairs.
Settings: TypeAlias = Mapping[str, Any] | Iterable[tuple[str, Any]]


def _setting(default: Any, read: Reader) -> Any:
    return dataclasses.field(default=default, metadata={"read": read})


@dataclass(frozen=True)
class Params:
    """Build one with `parse` and change it with `updated`: the constructor checks nothing."""

    objective: str = _setting(Task.REGRESSION.value, values.read_objective)
    num_class: int = _setting(0, whole_between(0, MAX_CLASSES))
    base_score: tuple[float, ...] | None = _setting(None, values.read_base_score)
    eval_metric: tuple[str, ...] = _setting((), values.read_metrics)
    disable_default_eval_metric: bool = _setting(False, read_flag)

    learning_rate: float = _setting(0.3, read_non_negative)
    max_depth: int = _setting(6, whole_between(0))  # 0 is no limit
    max_leaves: int = _setting(0, whole_between(0))  # 0 is no limit
    grow_policy: str = _setting("depthwise", values.one_of("depthwise", "lossguide"))
    max_bin: int = _setting(256, whole_between(2, MAX_BIN))
    gamma: float = _setting(0.0, read_non_negative)
    reg_lambda: float = _setting(1.0, read_non_negative)
    reg_alpha: float = _setting(0.0, read_non_negative)
    min_child_weight: float = _setting(1.0, read_non_negative)
    min_child_samples: int = _setting(0, whole_between(0))
    path_smooth: float = _setting(0.0, read_non_negative)
    max_delta_step: float = _setting(0.0, read_non_negative)  # 0 is no limit
    monotone_constraints: tuple[constraints.Sign, ...] = _setting((), constraints.read_monotone)
    interaction_constraints: tuple[constraints.Group, ...] = _setting((), constraints.read_groups)
    max_cat_to_onehot: int = _setting(4, whole_between(1))
    max_cat_threshold: int = _setting(64, whole_between(1))

    subsample: float = _setting(1.0, read_fraction)
    colsample_bytree: float = _setting(1.0, read_fraction)
    colsample_bylevel: float = _setting(1.0, read_fraction)
    colsample_bynode: float = _setting(1.0, read_fraction)
    sampling_method: str = _setting("uniform", values.one_of("uniform", "gradient_based"))
    feature_weights: tuple[float, ...] = _setting((), values.read_feature_weights)
    extra_trees: bool = _setting(False, read_flag)
    seed: int = _setting(0, values.read_seed)

    num_parallel_tree: int = _setting(1, whole_between(1, MAX_PARALLEL_TREES))
    rate_drop: float = _setting(0.0, values.read_chance)
    skip_drop: float = _setting(0.0, values.read_chance)
    one_drop: bool = _setting(False, read_flag)
    sample_type: str = _setting("uniform", values.one_of("uniform", "weighted"))
    normalize_type: str = _setting("tree", values.one_of("tree", "forest"))
    process_type: str = _setting("default", values.one_of("default", "update"))
    updater: tuple[str, ...] = _setting((), values.read_updaters)  # empty: grow new trees
    refresh_leaf: bool = _setting(True, read_flag)

    scale_pos_weight: float = _setting(1.0, read_positive)
    quantile_alpha: tuple[float, ...] = _setting((), values.read_quantiles)
    expectile_alpha: tuple[float, ...] = _setting((), values.read_quantiles)
    huber_slope: float = _setting(1.0, read_positive)
    tweedie_variance_power: float = _setting(
        1.5, values.number_where(lambda power: 1 < power < 2, "above 1 and below 2")
    )
    aft_loss_distribution: str = _setting("normal", values.one_of("normal", "logistic", "extreme"))
    aft_loss_distribution_scale: float = _setting(1.0, read_positive)
    lambdarank_pair_method: str = _setting("topk", values.one_of("topk", "mean"))
    lambdarank_num_pair_per_sample: int = _setting(32, whole_between(1))
    lambdarank_normalization: bool = _setting(True, read_flag)
    lambdarank_score_normalization: bool = _setting(True, read_flag)
    ndcg_exp_gain: bool = _setting(True, read_flag)

    device: str = _setting("auto", values.read_device)
    nthread: int = _setting(0, values.read_threads)  # 0 is every core
    verbosity: int = _setting(1, whole_between(0, 3))

    @classmethod
    def parse(cls, settings: "Settings | Params | None" = None) -> "Params":
        """The defaults, changed by a user's settings."""
        return settings if isinstance(settings, Params) else cls().updated(settings)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Params":
        """The inverse of `to_dict`. No key is passed over, as a script's stray one would be."""
        if unknown := stored.keys() - _KNOWN:
            raise habits.unknown_parameter(min(unknown), _KNOWN)
        return cls.parse(stored)

    def updated(self, settings: "Settings | Params | None") -> "Params":
        """A copy with these settings changed. A value of None changes nothing."""
        if isinstance(settings, Params):
            return settings
        changes = _read_settings(habits.without_habits(_pairs(settings), _KNOWN))
        if changes.get("num_class", 0) > 1 and self.objective == Params.objective:
            changes.setdefault("objective", FOR_NUM_CLASS_ALONE)
        params = dataclasses.replace(self, **changes)
        old_defaults = self._dependent_defaults()
        following = {
            name: default
            for name, default in params._dependent_defaults().items()
            if name not in changes and getattr(self, name) == old_defaults[name] != default
        }
        if following:
            params = dataclasses.replace(params, **following)
        params._check_together()
        return params

    @property
    def traits(self) -> Traits:
        """The objective's row of the table."""
        return OBJECTIVES[self.objective]

    @property
    def counts_rows(self) -> bool:
        """Whether histograms must count rows. Every child has one row anyway."""
        return self.min_child_samples > 1 or self.path_smooth > 0

    @property
    def drops_trees(self) -> bool:
        return (self.rate_drop > 0 or self.one_drop) and self.skip_drop < 1

    @property
    def tree_learning_rate(self) -> float:
        """The trees of a forest share the learning rate."""
        return self.learning_rate / self.num_parallel_tree

    @property
    def metric_names(self) -> tuple[str, ...]:
        """`eval_metric`, or else the objective's own."""
        if self.eval_metric or self.disable_default_eval_metric:
            return self.eval_metric
        return (self.traits.metric + self.traits.metric_argument(self),)

    @property
    def levels(self) -> tuple[float, ...]:
        """The quantile or expectile that each output predicts; empty for other objectives."""
        parameter = self.traits.parameter(self)
        return parameter if isinstance(parameter, tuple) else ()

    def output_count(self, label_columns: int) -> int:
        return label_columns if self.traits.outputs is None else self.traits.outputs(self)

    def to_dict(self) -> dict[str, Any]:
        """Every setting as JSON's plain types, from which `parse` gives an equal object."""
        return {name: _plain(getattr(self, name)) for name in _READERS}

    def monotone_signs(
        self, feature_names: Sequence[str] | None, feature_count: int
    ) -> NDArray[np.int8] | None:
        """-1, 0 or 1 for each feature; None if no feature is constrained."""
        return constraints.monotone_signs(self.monotone_constraints, feature_names, feature_count)

    def interaction_groups(
        self, feature_names: Sequence[str] | None, feature_count: int
    ) -> list[list[int]] | None:
        """The sorted positions of each group of features that may meet; None if all may."""
        return constraints.interaction_groups(
            self.interaction_constraints, feature_names, feature_count
        )

    def _dependent_defaults(self) -> dict[str, Any]:
        return {
            "max_delta_step": self.traits.max_delta_step,
            "lambdarank_num_pair_per_sample": 32 if self.lambdarank_pair_method == "topk" else 1,
        }

    def _check_together(self) -> None:
        is_multiclass = self.traits.task == Task.MULTICLASS
        if is_multiclass and self.num_class < 2:
            raise ValueError(f"{self.objective} needs num_class, the number of classes: 2 or more.")
        if self.num_class > 1 and not is_multiclass:
            raise ValueError(f"num_class belongs to multi:softprob, not to {self.objective}.")
        for name in self.traits.uses:
            if getattr(self, name) == ():
                raise ValueError(f"{self.objective} needs {name}, such as 0.5 or [0.1, 0.9].")


_READERS: dict[str, Reader] = {
    field.name: field.metadata["read"] for field in dataclasses.fields(Params)
}
_KNOWN = (*_READERS, *names.ALIASES, *names.FIXED, *names.LACKING, *sorted(names.HARMLESS))


def _pairs(settings: Settings | None) -> Iterable[tuple[str, Any]]:
    if settings is None:
        return ()
    if isinstance(settings, str) or not isinstance(settings, Iterable):
        raise TypeError(f"params must be a dict or a list of pairs, not {type(settings).__name__}.")
    return settings.items() if isinstance(settings, Mapping) else settings


def _read_settings(pairs: habits.Pairs) -> dict[str, Any]:
    """Stored values by field name."""
    changes: dict[str, Any] = {}
    spelling: dict[str, str] = {}
    for given, value in pairs:
        name = names.ALIASES.get(given, given)
        if name not in _READERS:
            _check_foreign(given, value)
        elif value is not None:
            stored = _READERS[name](given, value)
            if name == "eval_metric":
                stored = tuple(dict.fromkeys(changes.get(name, ()) + stored))
            elif changes.get(name, stored) != stored:
                raise ValueError(
                    f"{spelling[name]}={changes[name]!r} and {given}={value!r} set the same "
                    "parameter to different values. Give only one."
                )
            changes[name], spelling[name] = stored, given
    return changes


def _check_foreign(name: str, value: Any) -> None:
    """Let a parameter that we do not store pass only if leaving it out changes nothing."""
    known = name in names.FIXED or name in names.LACKING
    if name in names.HARMLESS or (known and value is None):
        return
    if name in names.FIXED:
        if str(value).lower() in names.FIXED[name]:
            return
        raise ValueError(
            f"gpuboost does not implement {name}={value!r}, only {name}={names.FIXED[name][0]}."
        )
    if name in names.LACKING:
        raise ValueError(f"gpuboost does not implement {names.LACKING[name]}: remove {name}.")
    raise habits.unknown_parameter(name, _KNOWN)


def _plain(value: Any) -> Any:
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
