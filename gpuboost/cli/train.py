"""`gpuboost train`: from a labelled file to a saved model."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gpuboost.backends.diagnosis import describe_device
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import select_backend
from gpuboost.booster import Booster
from gpuboost.callback import EarlyStopping, EvalsLog
from gpuboost.cli.dataset import Dataset, Roles, Rows, RowsIter
from gpuboost.cli.describe import show_features, show_importance
from gpuboost.cli.holdout import hold_out
from gpuboost.cli.labels import (
    Labelled,
    are_texts,
    check_domain,
    class_factors,
    find_labels,
    match_labels,
    names_of,
    with_class_weights,
)
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.output import new_file
from gpuboost.cli.scores import Scored, score_text
from gpuboost.cli.terminal import listed, say
from gpuboost.cli.trained import Trained
from gpuboost.data.quantile_matrix import QuantileDMatrix
from gpuboost.model.encoding import form_of
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.model.schema import Schema
from gpuboost.params import OBJECTIVES, Params
from gpuboost.params.names import ALIASES
from gpuboost.params.values import read_objective, read_proper_fraction, read_whole
from gpuboost.training import classes as class_labels
from gpuboost.training.fit import Fit, fit_params

# Slower than XGBoost's 0.3, and better: early stopping finds the number of rounds.
LEARNING_RATE = 0.1
ROUNDS, PATIENCE = 2000, 30
VALIDATION_FRACTION = 0.2
TOP_FEATURES = 10
_NEED_LABELS = {"objective", "num_class"}  # before they can be checked


@dataclass(frozen=True)
class Recipe:
    settings: Sequence[str]  # each NAME=VALUE
    device: str | None
    rounds: int
    patience: int
    validation_fraction: float | None
    valid: Path | None
    class_weights: Sequence[str]
    all_rows: bool
    skip_unlabelled: bool
    auto: Mapping[str, Any] | None = None  # with --auto, its effort and max_trees if given


def train_file(
    data: Path, output: Path, roles: Roles, options: ReadOptions, recipe: Recipe
) -> None:
    settings = _read_settings(recipe)
    # Mistakes in the options show before a large file is read.
    early = Params.parse({name: settings[name] for name in settings.keys() - _NEED_LABELS})
    fraction = _read_validation(data, roles, recipe)
    backend = select_backend(early.device, early.nthread)
    with ExitStack() as stack:
        scratch = stack.enter_context(new_file(output, [data, recipe.valid or data]))
        dataset = stack.enter_context(Dataset(data, roles, options))
        labelled = find_labels(dataset, roles.task or _task_of(settings), recipe.skip_unlabelled)
        classes = labelled.classes
        if classes is not None:
            settings = class_labels.with_class_count(settings, len(classes))
            class_labels.check_objective(settings["objective"])
        params = fit_params(settings, None, is_custom=False)
        check_domain(labelled.rows, params)
        job = _Job(params, recipe, dataset, classes, roles, options, backend, stack)
        if recipe.auto is None:
            booster = job.single(labelled, fraction)
        else:
            booster = job.automatic(labelled.rows, settings, recipe.auto)
        scratch.write_bytes(booster.save_raw(form_of(output)))
    if recipe.auto is None:
        show_importance(booster.model, "total_gain", TOP_FEATURES)
    say(f"Saved {output}")


@dataclass(frozen=True)
class _Job:
    """What the fits of one command share."""

    params: Params
    recipe: Recipe
    dataset: Dataset
    classes: NDArray[Any] | None
    roles: Roles
    options: ReadOptions
    backend: Backend
    stack: ExitStack  # closes the files

    def single(self, labelled: Labelled, fraction: float) -> Booster:
        """One setting, stopped early on held-out rows."""
        started = time.perf_counter()
        if self.recipe.valid is None:
            kept, held, how = hold_out(labelled, fraction, self.params.seed)
            training, factors = self.binned(kept)
        else:
            kept = labelled.rows
            training, factors = self.binned(kept)
            held, how = self._valid_rows(self.recipe.valid, training.training_schema())
        self._show_plan(labelled.rows, f"{kept.count:,} to train on, {held.count:,} held out{how}")
        booster = self.stopped_early(training, with_class_weights(held, factors), started)
        del training
        _show_scores(booster.model, held)
        if self.recipe.all_rows:
            return self.retrained(labelled.rows, booster.num_boosted_rounds())
        return booster

    def automatic(self, rows: Rows, named: Mapping[str, Any], work: Mapping[str, Any]) -> Booster:
        """The folds make every choice, so a --valid file is only scored."""
        from gpuboost.cli.auto import AutoFit

        factors = class_factors(self.recipe.class_weights, rows, self.classes)
        fit = AutoFit(with_class_weights(rows, factors), self.classes)
        held, counts = None, f"{rows.count:,} to train on"
        if self.recipe.valid is not None:
            held, how = self._valid_rows(self.recipe.valid, fit.schema())
            counts += f", {held.count:,} held out{how}"
        self._show_plan(rows, counts)
        booster = fit.run(self.params, named, work)
        if held is not None:
            _show_scores(booster.model, held)
        return booster

    def binned(self, rows: Rows) -> tuple[QuantileDMatrix, NDArray[Any] | None]:
        """Rows to train on, and the weight that each class got among them."""
        factors = class_factors(self.recipe.class_weights, rows, self.classes)
        return self._matrix(with_class_weights(rows, factors), None), factors

    def stopped_early(self, training: QuantileDMatrix, held: Rows, started: float) -> Booster:
        history: EvalsLog = {}
        stopping = EarlyStopping(rounds=self.recipe.patience, save_best=True)
        fit = Fit(self.params, self.recipe.rounds, [stopping], fields=self._fields())
        booster = fit.run(training, [(self._matrix(held, training), "validation")], history)
        grown = len(next(iter(history["validation"].values())))
        ending = "stopped early" if grown < self.recipe.rounds else "--rounds allows more"
        say(
            f"Rounds:   {booster.best_iteration + 1:,} kept of {grown:,} grown in "
            f"{time.perf_counter() - started:.1f} s ({ending})"
        )
        return booster

    def retrained(self, rows: Rows, rounds: int) -> Booster:
        booster = Fit(self.params, rounds, fields=self._fields()).run(self.binned(rows)[0], [])
        say(f"All rows: trained again on all {rows.count:,}, for {rounds:,} rounds")
        return booster

    def _valid_rows(self, path: Path, schema: Schema) -> tuple[Rows, str]:
        """With a few words on where they are from."""
        classes = self.classes
        trained = Trained(schema, self.dataset.attributes(), Forest.empty())
        roles = self.roles.for_scoring(classes is not None and are_texts(classes))
        valid = self.stack.enter_context(Dataset(path, roles, self.options, trained))
        held = match_labels(valid, classes, self.recipe.skip_unlabelled)
        check_domain(held, self.params)
        return held, f" (from {path}{held.left_out()})"

    def _show_plan(self, labelled: Rows, counts: str) -> None:
        _show_plan(self.dataset, self.classes, self.params, counts + labelled.left_out())
        say(f"Device:   {describe_device(self.backend)}")

    def _fields(self) -> dict[str, Any]:
        return {"classes": self.classes, "attributes": self.dataset.attributes()}

    def _matrix(self, rows: Rows, ref: QuantileDMatrix | None) -> QuantileDMatrix:
        params = self.params
        return QuantileDMatrix(
            RowsIter(rows),
            max_bin=params.max_bin,
            device=params.device,
            nthread=params.nthread,
            ref=ref,
        )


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
    if recipe.auto is not None:
        from gpuboost.cli.auto import check_settings  # which loads scikit-learn

        check_settings(settings)
    elif "learning_rate" not in {ALIASES.get(name, name) for name in settings}:
        settings["learning_rate"] = LEARNING_RATE
    return settings


def _read_validation(data: Path, roles: Roles, recipe: Recipe) -> float:
    """The share of rows to hold out, once the options are known to agree."""
    valid, fraction = recipe.valid, recipe.validation_fraction
    if recipe.auto is None and sum(way is not None for way in (valid, roles.time, roles.group)) > 1:
        raise ValueError("--valid, --time and --group each choose the held-out rows; pass one.")
    if valid is not None and (fraction is not None or recipe.all_rows):
        option = "--all-rows" if recipe.all_rows else "--validation-fraction"
        raise ValueError(f"With --valid, every row of {data} is trained on; leave out {option}.")
    if valid is not None and not valid.is_file():
        raise FileNotFoundError(f"There is no file {valid}.")
    if valid is not None and data.exists() and valid.samefile(data):
        raise ValueError("--valid needs other rows than training's. Did you mean --all-rows?")
    if fraction == 0:
        raise ValueError("--validation-fraction must be above 0. Did you mean --all-rows?")
    return float(read_proper_fraction("--validation-fraction", fraction or VALIDATION_FRACTION))


def _task_of(settings: Mapping[str, Any]) -> str | None:
    objective = settings.get("objective")
    if objective is None:
        return None
    traits = OBJECTIVES[read_objective("objective", objective)]
    return "classification" if traits.has_classes else "regression"


def _show_plan(dataset: Dataset, classes: NDArray[Any] | None, params: Params, rows: str) -> None:
    task = f"regression on {dataset.target!r}"
    if classes is not None:
        names = names_of(classes)
        task = f"classification of {dataset.target!r} into {len(classes)} classes: {names}"
    say(f"Task:     {task} ({params.objective}; --task overrides)")
    say(f"Rows:     {rows}")
    show_features({name: column.kind for name, column in dataset.features.items()})
    if dataset.identifiers:
        say(f"Left out: {listed(dataset.identifiers)} (an identifier differs in every row)")


def _show_scores(model: Model, held: Rows) -> None:
    """Without class weights, so that they are what `evaluate` would print."""
    has_two_classes = model.classes is not None and len(model.classes) == 2
    metrics = [*model.params.metric_names, *["auc"] * has_two_classes]
    scored = Scored(model, held)
    for label, scores in (("Held out", scored.of_model), ("Constant", scored.of_constant)):
        texts = [f"{name} {score_text(score)}" for name, score in scores(metrics).items()]
        say(f"{label}: {', '.join(texts)}")
