"""`gpuboost train`: from a labelled file to a saved model."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuboost.backends.diagnosis import describe_device
from gpuboost.backends.select import select_backend
from gpuboost.booster import Booster
from gpuboost.callback import EarlyStopping, EvalsLog
from gpuboost.cli.dataset import MOST_INFERRED_CLASSES, ChosenRows, Dataset, Roles
from gpuboost.cli.describe import show_features, show_importance
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.output import new_file
from gpuboost.cli.terminal import listed, say
from gpuboost.data.matrix import QuantileDMatrix
from gpuboost.params import OBJECTIVES, Params
from gpuboost.params.names import ALIASES
from gpuboost.params.values import read_objective, read_proper_fraction, read_whole
from gpuboost.training import classes as class_labels
from gpuboost.training.fit import Fit, fit_params
from gpuboost.training.folds import held_out_rows

# Slower than XGBoost's 0.3, and better: early stopping finds the number of rounds.
LEARNING_RATE = 0.1
TOP_FEATURES = 10
_NEED_LABELS = {"objective", "num_class"}  # before they can be checked


@dataclass(frozen=True)
class Recipe:
    settings: Sequence[str]  # each NAME=VALUE
    device: str | None
    rounds: int
    patience: int
    validation_fraction: float
    skip_unlabelled: bool


def train_file(
    data: Path, output: Path, roles: Roles, options: ReadOptions, recipe: Recipe
) -> None:
    settings = _read_settings(recipe)
    # Mistakes in the options show before a large file is read.
    early = Params.parse({name: settings[name] for name in settings.keys() - _NEED_LABELS})
    fraction = read_proper_fraction("--validation-fraction", recipe.validation_fraction)
    stopping = EarlyStopping(rounds=recipe.patience, save_best=True)
    backend = select_backend(early.device, early.nthread)
    with new_file(output, [data]) as scratch, Dataset(data, roles, options) as dataset:
        labelled = _labelled_rows(dataset, recipe.skip_unlabelled)
        labels, classes = _read_task(dataset, labelled, roles.task or _task_of(settings))
        if classes is not None:
            settings = _for_classes(settings, len(classes))
        params = fit_params(settings, None, is_custom=False)
        held = np.zeros(len(labelled), bool)
        strata = None if classes is None else labels.astype(np.intp)
        copies = dataset.copies(labelled, labels)
        held[labelled] = held_out_rows(len(labels), fraction, params.seed, strata, copies)

        _show_plan(dataset, classes, params, labelled, held)
        say(f"Device:   {describe_device(backend)}")
        started = time.perf_counter()
        training, validation = _matrices(dataset, labels, labelled, held, params)
        fields = {"classes": classes, "attributes": dataset.attributes()}
        history: EvalsLog = {}
        booster = Fit(params, recipe.rounds, [stopping], fields=fields).run(
            training, [(validation, "validation")], history
        )
        scratch.write_bytes(booster.save_raw())
    _show_result(booster, history, recipe.rounds, time.perf_counter() - started)
    say(f"Saved {output}")


def _matrices(
    dataset: Dataset,
    labels: NDArray[Any],
    labelled: NDArray[np.bool_],
    held: NDArray[np.bool_],
    params: Params,
) -> tuple[QuantileDMatrix, QuantileDMatrix]:
    """The binned training rows and held-out rows."""
    fields = {"label": np.zeros(len(labelled), labels.dtype)}
    fields["label"][labelled] = labels
    if dataset.weights is not None:
        fields["weight"] = np.asarray(pc.cast(dataset.weights, pa.float64()))
    binned = partial(
        QuantileDMatrix, max_bin=params.max_bin, device=params.device, nthread=params.nthread
    )
    training = binned(ChosenRows(dataset, labelled & ~held, fields))
    return training, binned(ChosenRows(dataset, held, fields), ref=training)


def _read_settings(recipe: Recipe) -> dict[str, Any]:
    pairs = [("device", recipe.device)] if recipe.device else []
    for setting in recipe.settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise ValueError(f"--param takes NAME=VALUE, such as max_depth=8, not {setting!r}.")
        pairs.append((name.strip(), value.strip()))
    settings: dict[str, Any] = dict(pairs)
    if len(settings) < len(pairs):
        raise ValueError("A parameter is given twice. List several values with commas: a=x,y.")
    if "num_class" in settings:
        settings["num_class"] = read_whole("num_class", settings["num_class"])
    if "learning_rate" not in {ALIASES.get(name, name) for name in settings}:
        settings["learning_rate"] = LEARNING_RATE
    return settings


def _task_of(settings: Mapping[str, Any]) -> str | None:
    objective = settings.get("objective")
    if objective is None:
        return None
    traits = OBJECTIVES[read_objective("objective", objective)]
    return "classification" if traits.has_classes else "regression"


def _for_classes(settings: Mapping[str, Any], count: int) -> dict[str, Any]:
    settings = class_labels.with_class_count(settings, count)
    class_labels.check_objective(settings["objective"])
    return settings


def _labelled_rows(dataset: Dataset, skip_unlabelled: bool) -> NDArray[np.bool_]:
    unlabelled = np.flatnonzero(np.asarray(pc.is_null(dataset.labels, nan_is_null=True)))
    if len(unlabelled) == len(dataset.labels):
        raise ValueError(f"The target {dataset.target!r} is empty in every row.")
    if len(unlabelled) and not skip_unlabelled:
        raise ValueError(
            f"The target {dataset.target!r} is missing in {len(unlabelled):,} rows, first in "
            f"row {unlabelled[0] + 1:,} below the header. Pass --skip-unlabelled to leave them out."
        )
    labelled = np.ones(len(dataset.labels), bool)
    labelled[unlabelled] = False
    return labelled


def _read_task(
    dataset: Dataset, labelled: NDArray[np.bool_], task: str | None
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The labels of the labelled rows; for classification, as codes of the classes."""
    labels = dataset.labels.filter(labelled)
    if pa.types.is_string(labels.type) or pa.types.is_boolean(labels.type):
        if task == "regression":
            raise ValueError(f"Regression needs numbers, and {dataset.target!r} holds classes.")
    else:
        numbers = pc.cast(labels, pa.float64(), safe=False).to_numpy()
        is_whole = bool((np.abs(numbers) < 2**53).all() and (numbers == numbers.round()).all())
        if task is None and is_whole and pc.count_distinct(labels).as_py() <= MOST_INFERRED_CLASSES:
            task = "classification"
        if task != "classification":
            return numbers, None
        if not pa.types.is_integer(labels.type):
            labels = pa.array(numbers.astype(np.int64) if is_whole else numbers)
    coded = labels.dictionary_encode()  # so that no Python object is made for each row
    classes, codes = class_labels.find_classes(coded.dictionary.to_numpy(zero_copy_only=False))
    class_labels.check_classes(classes, codes)
    if 2 * len(classes) > len(labels) > 2 * MOST_INFERRED_CLASSES:
        raise ValueError(
            f"The target {dataset.target!r} has {len(classes):,} classes in {len(labels):,} rows: "
            "too few of each to learn from. Is it the right column?"
        )
    return codes.astype(np.int32)[coded.indices.to_numpy()], classes


def _show_plan(
    dataset: Dataset,
    classes: NDArray[Any] | None,
    params: Params,
    labelled: NDArray[np.bool_],
    held: NDArray[np.bool_],
) -> None:
    task = f"regression on {dataset.target!r}"
    if classes is not None:
        names = listed([str(label) for label in classes.tolist()])
        task = f"classification of {dataset.target!r} into {len(classes)} classes: {names}"
    say(f"Task:     {task} ({params.objective}; --task overrides)")
    skipped = f", {np.sum(~labelled):,} unlabelled left out" if not labelled.all() else ""
    say(f"Rows:     {np.sum(labelled & ~held):,} to train on, {held.sum():,} held out{skipped}")
    show_features({name: column.kind for name, column in dataset.features.items()})
    if dataset.identifiers:
        say(f"Left out: {listed(dataset.identifiers)} (text that differs in every row)")


def _show_result(booster: Booster, history: EvalsLog, limit: int, seconds: float) -> None:
    scores = history["validation"]
    grown, best = len(next(iter(scores.values()))), booster.best_iteration
    ending = "stopped early" if grown < limit else "--rounds allows more"
    say(f"Rounds:   {best + 1:,} kept of {grown:,} grown in {seconds:.1f} s ({ending})")
    say("Held out: " + ", ".join(f"{name} {values[best]:.5g}" for name, values in scores.items()))
    show_importance(booster.model, "total_gain", TOP_FEATURES)
