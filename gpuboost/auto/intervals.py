"""Conformal intervals: out-of-fold errors, in units of a model of their size."""

import base64
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.auto.fit import Search
from gpuboost.auto.merge import merge
from gpuboost.auto.trials import Validation
from gpuboost.backends.select import select_backend
from gpuboost.model.file import model_bytes, read_model
from gpuboost.model.model import Model
from gpuboost.numerics.elementary import Floats, portable_exp
from gpuboost.objectives.base import apply_link
from gpuboost.params import Params
from gpuboost.params.objectives import FOR_SIZES
from gpuboost.params.values import read_proper_fraction

NOISE_SETTINGS = {
    "objective": FOR_SIZES,
    "learning_rate": 0.15,
    "max_depth": 3,
    "min_child_samples": 30,
    "subsample": 0.8,
}
NOISE_ROUNDS = 100
SIZE_FLOOR = 0.02  # of the mean error, added to each, since an error may be exactly 0
KEPT_SCORES = 2_001
MEASURED_COVERAGES = (0.5, 0.8, 0.9, 0.95)


@dataclass(frozen=True, eq=False)
class Intervals:
    noise: Model  # predicts the size of a row's error, in the units that `scores` are in
    scores: Floats  # errors over their predicted sizes, ascending; evenly thinned if many
    count: int  # of scores before thinning

    def bounds(self, coverage: float) -> tuple[float, float]:
        """What to multiply a row's size by. Each side may miss half of what `coverage` allows."""
        coverage = read_proper_fraction("coverage", coverage)
        if (found := _bounds(self.scores, self.count, coverage)) is None:
            raise ValueError(
                f"A coverage of {coverage:g} needs {math.ceil(round(2 / (1 - coverage), 6)) - 1:,} "
                f"rows that were tested, and the fit had {self.count:,}. Ask for less."
            )
        return found

    def to_text(self) -> str:
        noise = base64.b64encode(model_bytes(self.noise)).decode()
        return json.dumps({"noise": noise, "scores": self.scores.tolist(), "count": self.count})

    @classmethod
    def from_text(cls, text: str) -> "Intervals":
        fields = json.loads(text)
        noise = read_model(base64.b64decode(fields["noise"]))
        return cls(noise, np.array(fields["scores"], np.float64), int(fields["count"]))


def _bounds(scores: Floats, count: int, coverage: float) -> tuple[float, float] | None:
    """The order statistics that give at least this coverage; None if the scores are too few."""
    outside = math.floor(round((count + 1) * (1 - coverage) / 2, 6)) - 1
    if outside < 0:
        return None
    place = outside * (len(scores) - 1) // max(count - 1, 1)
    return float(scores[place]), float(scores[-1 - place])


def fit_intervals(search: Search) -> tuple[Intervals, Mapping[str, float]]:
    """The intervals, and the coverage that each fold got from other folds' errors."""
    validation, view, base = search.validation, search.view, search.plan.base
    predictions = apply_link(select_backend("cpu", 1), base.traits.link, search.margins)[:, 0]
    errors = validation.scorer.labels - predictions
    mean_size = math.fsum(np.abs(errors)) / len(errors) or 1.0

    # The noise model's folds share out the tested rows alone, as no others have errors.
    matrix = view.matrix.slice(validation.tested)
    matrix.set_label(np.abs(errors) / mean_size + SIZE_FLOOR)
    rows = np.arange(len(errors))
    folds = [
        replace(fold, train=np.delete(rows, span), test=span)
        for fold, span in zip(validation.folds, validation.spans, strict=True)
    ]
    inherited = {name: getattr(base, name) for name in ("device", "nthread", "verbosity", "seed")}
    params = Params.parse(NOISE_SETTINGS | inherited)
    of_noise = Validation(matrix, folds, params)
    (trial,) = of_noise.trials([params], min(NOISE_ROUNDS, search.plan.most_rounds))
    terms = [(1 / len(folds), model) for model in trial.models]
    noise = view.restored(merge(terms, view.schema, np.zeros(1)))
    noise = replace(noise, schema=replace(noise.schema, new_shares=()))  # one warning is enough

    scores = errors / portable_exp(trial.unbiased_margins[0])
    places = np.arange(kept := min(len(scores), KEPT_SCORES)) * (len(scores) - 1) // (kept - 1)
    intervals = Intervals(noise, np.sort(scores)[places], len(scores))
    return intervals, _measured(scores, validation.spans, view.sample.times is not None)


def _measured(scores: Floats, spans: list[Any], is_forward: bool) -> dict[str, float]:
    """By coverage asked for. A forward fold is judged by the folds before it alone."""
    hits: dict[float, list[Any]] = {coverage: [] for coverage in MEASURED_COVERAGES}
    for span in spans:
        others = np.sort(scores[: span[0]] if is_forward else np.delete(scores, span))
        for coverage, found in hits.items():
            if bounds := _bounds(others, len(others), coverage):
                found.append((bounds[0] <= scores[span]) & (scores[span] <= bounds[1]))
    return {f"{key:g}": float(np.concatenate(own).mean()) for key, own in hits.items() if own}
