"""Loops that notebooks write around a booster, in which the host's share of each call tells."""

from typing import Any

import numpy as np

from bench.contender import Contender, Work
from bench.shapes import make_tables

TRIALS = 10


def _matrices(c: Contender) -> tuple[Any, Any]:
    matrix = c.training_matrix()
    return matrix, c.matrix(c.held_out.features, c.held_out.labels, ref=matrix)


def scored_update_loop(c: Contender) -> Work:
    def run() -> Any:
        matrix, held_out = _matrices(c)
        booster = c.library.Booster(c.params, [matrix, held_out])
        for iteration in range(c.case.rounds):
            booster.update(matrix, iteration)
            booster.eval_set([(matrix, "training"), (held_out, "held_out")], iteration)
        return booster

    return Work(run, loss=c.loss)


def boost_loop(c: Contender) -> Work:
    """Squared error by hand, from the margins that `predict` gives."""
    labels = make_tables(c.case.shape)[0].labels

    def run() -> Any:
        matrix = c.training_matrix()
        booster = c.library.Booster(c.params | {"base_score": 0}, [matrix])
        for iteration in range(c.case.rounds):
            margins = booster.predict(matrix, output_margin=True)
            booster.boost(matrix, iteration, grad=margins - labels, hess=np.ones_like(margins))
        return booster

    return Work(run, loss=c.loss)


def scheduled_fit(c: Contender) -> Work:
    def run() -> Any:
        schedule = c.library.callback.LearningRateScheduler(lambda epoch: 0.2 * 0.99**epoch)
        return c.fit(callbacks=[schedule])

    return Work(run, loss=c.loss)


def watched_fit(c: Contender) -> Work:
    """A callback predicts the held-out rows after every round."""

    def run() -> Any:
        matrix, held_out = _matrices(c)

        class Watcher(c.library.callback.TrainingCallback):
            def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                model.predict(held_out)
                return False

        return c.train(matrix, callbacks=[Watcher()])

    return Work(run, loss=c.loss)


def tuning_loop(c: Contender) -> Work:
    """Trials on the same two matrices, as under Optuna."""

    def run() -> None:
        matrix, held_out = _matrices(c)
        options = {"evals": [(held_out, "held_out")], "verbose_eval": False}
        for rate in np.geomspace(0.03, 0.3, TRIALS).tolist():
            c.library.train(c.params | {"eta": rate}, matrix, c.case.rounds, **options)

    return Work(run)


def loaded_prediction(c: Contender) -> Work:
    """The first, by a model that has just been loaded."""
    booster = c.library.Booster(model_file=c.booster.save_raw())
    booster.set_param({"device": c.device})
    return Work(lambda: booster.inplace_predict(c.training.features))
