"""An automatic fit from start to end: scout, try the portfolio, blend, refit and merge."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.auto.blend import Blend, fit_blend
from gpuboost.auto.dates import RAW, View, date_options
from gpuboost.auto.merge import merge
from gpuboost.auto.portfolio import Plan, with_seed
from gpuboost.auto.rows import Fold, Sample
from gpuboost.auto.trials import Trial, Validation
from gpuboost.model.model import Model
from gpuboost.numerics.elementary import Floats
from gpuboost.params import Params

REFIT_ROUNDS = 1.2  # times the folds' best round: all rows bear more
REFIT_SHARE = 0.5  # of a member's weight; its fold models share the rest
REFIT_SEED_STEP = 1_000


@dataclass(frozen=True, eq=False)
class Search:
    """What the folds showed. Margins are [outputs, rows of `validation.tested`]."""

    plan: Plan
    view: View
    validation: Validation
    trials: list[Trial]

    @cached_property
    def blend(self) -> Blend:
        return self._blend_on(np.arange(len(self.validation.tested)))

    @cached_property
    def margins(self) -> Floats:
        """Each fold's, from rounds, weights and a calibration that the other folds chose."""
        rows, by_fold = np.arange(len(self.validation.tested)), []
        for span in self.validation.spans:
            own = [trial.unbiased_margins[:, span] for trial in self.trials]
            blend = self._blend_on(np.delete(rows, span))
            by_fold.append(blend.apply(own, self.constant_margins[:, span]))
        return np.hstack(by_fold)

    @cached_property
    def constant_margins(self) -> Floats:
        """The best constant of each fold's training rows."""
        intercepts = np.stack([model.intercepts for model in self.trials[0].models], axis=1)
        return intercepts.repeat(list(map(len, self.validation.spans)), axis=1)

    def fold_model(self, fold: int) -> Model:
        """The blend as one fold learnt it, for the user's table."""
        return self._merged([(weight, trial.models[fold]) for weight, trial in self._members])

    def final_model(self) -> Model:
        """Each member fitted on all rows, with its fold models too while the budget allows.

        Forward folds lack the latest rows, so their models are never used.
        """
        trials = [trial for _, trial in self._members]
        rounds = list(map(self._refit_rounds, trials))
        candidates = [with_seed(trial.params, REFIT_SEED_STEP) for trial in trials]
        refitted = self.validation.refitted(candidates, rounds)
        room = self.plan.round_budget - sum(rounds) if self.view.sample.times is None else 0
        terms = []
        for (weight, trial), whole in zip(self._members, refitted, strict=True):
            if (size := trial.rounds * len(trial.models)) > room:
                terms.append((weight, whole))
                continue
            room -= size
            each = weight * (1 - REFIT_SHARE) / len(trial.models)
            terms += [(weight * REFIT_SHARE, whole), *((each, model) for model in trial.models)]
        return self._merged(terms)

    def summary(self) -> dict[str, Any]:
        """Plain data, to be saved with the model."""
        validation, sample = self.validation, self.view.sample
        names = sample.schema.display_names
        kind = "forward" if sample.times is not None else "shuffled"
        return {
            "metric": validation.scorer.metric.name,
            "cv_score": validation.score(self.margins),
            "constant_score": validation.score(self.constant_margins),
            "folds": {
                "count": len(validation.folds),
                "kind": kind,
                "grouped": sample.groups is not None,
            },
            "members": [
                {
                    "params": _changes(self.plan.base, trial.params),
                    "rounds": trial.rounds,
                    "score": validation.score(trial.unbiased_margins),
                    "weight": weight,
                }
                for weight, trial in zip(self.blend.weights, self.trials, strict=True)
            ],
            "scale": self.blend.scale,
            "dates": {names[feature]: reading for feature, reading in self.view.readings.items()},
        }

    @property
    def _members(self) -> list[tuple[float, Trial]]:
        """Heaviest first."""
        pairs = zip(self.blend.weights, self.trials, strict=True)
        return sorted((pair for pair in pairs if pair[0]), key=lambda pair: -pair[0])

    def _refit_rounds(self, trial: Trial) -> int:
        return min(math.ceil(trial.rounds * REFIT_ROUNDS), self.plan.round_budget)

    def _blend_on(self, rows: Any) -> Blend:
        return fit_blend(
            [trial.margins[:, rows] for trial in self.trials],
            list(map(self._refit_rounds, self.trials)),
            self.plan.round_budget,
            self.constant_margins[:, rows],
            self.validation.scorer.on(rows),
        )

    def _merged(self, terms: list[tuple[float, Model]]) -> Model:
        scaled = [(weight * self.blend.scale, model) for weight, model in terms]
        constant = np.asarray(sum(weight * model.intercepts for weight, model in terms))
        model = self.view.restored(merge(scaled, self.view.schema, self.blend.offset(constant)))
        return replace(model, params=self.plan.base, classes=self.view.sample.classes)


def search(sample: Sample, folds: list[Fold], plan: Plan) -> Search:
    view, validation, scout = _scouted(sample, folds, plan)
    trials = validation.trials(plan.candidates(scout.rounds), plan.most_rounds)
    return Search(plan, view, validation, trials)


def _scouted(sample: Sample, folds: list[Fold], plan: Plan) -> tuple[View, Validation, Trial]:
    """The best way to read each date in turn, by the scout's loss."""

    def tried(readings: dict[int, str]) -> tuple[View, Validation, Trial]:
        view = View(sample, readings)
        validation = Validation(view.matrix, folds, plan.base)
        return view, validation, validation.trials([plan.scout], plan.scout_rounds)[0]

    options = date_options(sample, plan.base)
    best = tried(dict.fromkeys(options, RAW))
    scorer = best[1].scorer
    for feature, readings in options.items():
        for reading in readings:
            other = tried({**best[0].readings, feature: reading})
            best = min(best, other, key=lambda each: scorer.loss(each[2].margins))
    return best


def _changes(base: Params, params: Params) -> dict[str, Any]:
    before = base.to_dict()
    changed = {name: value for name, value in params.to_dict().items() if value != before[name]}
    return {name: value for name, value in changed.items() if name != "seed"}
