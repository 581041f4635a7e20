"""The command's use of the Auto estimators: `train --auto` and `predict --interval`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuboost.auto import AutoClassifier, AutoModel, AutoRegressor
from gpuboost.auto.estimators import INTERVALS
from gpuboost.auto.intervals import Intervals
from gpuboost.booster import Booster
from gpuboost.cli.dataset import Rows
from gpuboost.cli.holdout import groups_of, times_of
from gpuboost.cli.terminal import say
from gpuboost.data.matrix import borrowed_matrix
from gpuboost.model.model import Model
from gpuboost.model.schema import Schema
from gpuboost.params import Params
from gpuboost.params.names import ALIASES
from gpuboost.params.values import read_proper_fraction

# The parameters that an automatic fit leaves to the user, with the estimators' names for them.
_ARGUMENTS = {
    **{name: name for name in ("objective", "eval_metric", "quantile_alpha")},
    **{name: name for name in ("monotone_constraints", "device", "verbosity")},
    "seed": "random_state",
    "nthread": "n_jobs",
}


def check_settings(settings: Mapping[str, Any]) -> None:
    for name in settings:
        if ALIASES.get(name, name) not in _ARGUMENTS:
            raise ValueError(
                f"--auto chooses {name} itself. Its --param takes only {', '.join(_ARGUMENTS)}."
            )


class AutoFit:
    """Folds need the rows in any order, so the features are held in memory."""

    def __init__(self, rows: Rows, classes: NDArray[Any] | None) -> None:
        dataset = rows.dataset
        self._rows, self._classes = rows, classes
        self._table = pa.concat_tables(table for table, _ in rows.batches())
        self._kinds = [reader.kind for reader in dataset.features.values()]
        self._time: Any = None if dataset.time is None else times_of(rows, dataset.time)
        if dataset.time in dataset.features:
            self._time = list(dataset.features).index(dataset.time)
        self._groups: Any = None if dataset.group is None else groups_of(rows, dataset.group)
        if dataset.group is None and dataset.time is None:
            self._groups = dataset.copies(rows.chosen, rows.targets()[0])

    def schema(self) -> Schema:
        return borrowed_matrix(self._table, feature_types=self._kinds).training_schema()

    def run(self, params: Params, named: Mapping[str, Any], work: Mapping[str, Any]) -> Booster:
        """Fit with those of `params` that are `named`, and print the report."""
        values, names = params.to_dict(), {ALIASES.get(name, name) for name in named}
        arguments = {_ARGUMENTS[name]: values[name] for name in names & _ARGUMENTS.keys()}
        kind: type[AutoModel] = AutoRegressor if self._classes is None else AutoClassifier
        labels, weights = self._rows.targets()
        labels = labels if self._classes is None else self._classes[labels]
        estimator = kind(**arguments, **work, feature_types=self._kinds)
        estimator.fit(self._table, labels, weights, self._groups, self._time)
        for line in ["", *str(estimator.report()).split("\n"), ""]:
            say(line)
        model = estimator.get_booster().model
        attributes = {**model.attributes, **self._rows.dataset.attributes()}
        return Booster.from_model(replace(model, attributes=attributes))


class IntervalColumns:
    def __init__(self, model: Model, coverage: float) -> None:
        self._coverage = read_proper_fraction("--interval", coverage)
        if INTERVALS not in model.attributes:
            raise ValueError("--interval needs a model of one number from train --auto.")
        Intervals.from_text(model.attributes[INTERVALS]).bounds(coverage)  # may be out of reach
        self._estimator = AutoRegressor(device=model.params.device)
        self._estimator.load_model(Booster.from_model(model).save_raw())

    def of(self, table: pa.Table | None) -> dict[str, Any]:
        bounds = np.empty((0, 2))
        if table is not None:
            bounds = self._estimator.predict_interval(table, self._coverage)
        return {"lower": bounds[:, 0], "upper": bounds[:, 1]}
