"""Jobs that try many candidates. XGBoost takes the same ones, one after another."""

from typing import Any

from scipy.stats import loguniform, uniform
from sklearn.model_selection import ParameterSampler, RandomizedSearchCV

import gpuboost
from bench.contender import WARM_UP_ROUNDS, Contender, Work
from bench.jobs import FOLDS

CANDIDATES, CPU_CANDIDATES = 64, 8
USUAL_ROUNDS = 100
DEPTHS = [8, 3, 6, 5, 7, 4]  # the first few already load every kernel
SEARCHED = {
    "learning_rate": loguniform(0.02, 0.3),
    "subsample": uniform(0.6, 0.4),
    "colsample_bytree": uniform(0.6, 0.4),
    "min_child_weight": loguniform(0.5, 10),
    "reg_lambda": loguniform(0.1, 10),
}


def _candidate_count(c: Contender) -> int:
    if c.case.rounds <= WARM_UP_ROUNDS:
        return c.case.rounds
    return CPU_CANDIDATES if c.machine.kind == "cpu" else CANDIDATES


def cv_many(c: Contender) -> Work:
    """From the raw table to every candidate's scores, on training and test rows."""
    shared = {name: value for name, value in c.params.items() if name != "eta"}
    drawn = ParameterSampler(SEARCHED, _candidate_count(c), random_state=0)
    candidates = [
        shared | own | {"max_depth": DEPTHS[index % len(DEPTHS)]} for index, own in enumerate(drawn)
    ]

    def run() -> list[Any]:
        matrix = c.library.DMatrix(c.training.features, c.training.labels)
        if c.is_peer:
            return [c.library.cv(each, matrix, c.case.rounds, FOLDS) for each in candidates]
        return gpuboost.cv_many(candidates, matrix, c.case.rounds, FOLDS)

    return Work(run, loss=lambda tables: min(t["test-logloss-mean"].iloc[-1] for t in tables))


def auto(c: Contender) -> Work:
    """An automatic fit, whose effort is 1 at a case's usual rounds. XGBoost has no such fit."""
    model = gpuboost.AutoClassifier(
        effort=c.case.rounds / USUAL_ROUNDS, device=c.device, n_jobs=c.threads or None, verbosity=0
    )
    return Work(
        lambda: model.fit(c.training.features, c.training.labels),
        loss=lambda model: c.loss(model.get_booster()),
    )


def search(c: Contender) -> Work:
    """`SearchCV` beside `RandomizedSearchCV`, with the refit."""
    kind = RandomizedSearchCV if c.is_peer else gpuboost.SearchCV
    options = {"n_iter": _candidate_count(c), "cv": FOLDS, "random_state": 0}
    space = SEARCHED | {"max_depth": DEPTHS}
    found = kind(c.estimator(), space, scoring="neg_log_loss", error_score="raise", **options)
    return Work(
        lambda: found.fit(c.readable(c.training.features), c.training.labels),
        loss=lambda found: c.loss(found.best_estimator_.get_booster()),
    )
