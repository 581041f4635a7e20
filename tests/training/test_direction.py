"""Early stopping finds out whether a user's metric should rise or fall."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

import gpuboost as xgb

random = np.random.default_rng(0)
X = random.normal(size=(150, 2))
y = X.sum(axis=1)
counts, high, classes = random.poisson(20 * np.exp(y / 2)), y > 1, np.digitize(y, [-1, 1])
weights = random.uniform(0.5, 2, 150)


class Asks(xgb.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        self.rises = model.maximizes("rmse")
        return True


def rises(score, labels, params, sign=1, run=xgb.train, **options):
    """The metric takes a built-in one's name, which must not decide either."""
    data, asks = xgb.DMatrix(X, labels, weight=weights), Asks()
    if run is xgb.train:
        options |= {"evals": [(data, "valid")], "verbose_eval": False}

    def metric(predictions, matrix):
        return "rmse", sign * score(matrix.get_label(), predictions)

    run({"max_depth": 1, **params}, data, 1, custom_metric=metric, callbacks=[asks], **options)
    return asks.rises


@pytest.mark.parametrize(
    ("score", "labels", "params", "expected"),
    [
        (metrics.r2_score, y, {}, True),
        (metrics.max_error, np.c_[y] + 1e9, {}, False),
        (metrics.mean_absolute_error, np.c_[y, -y], {}, False),
        (metrics.mean_absolute_percentage_error, np.exp(3 * y), {}, False),
        (lambda a, b: abs(np.corrcoef(a, b)[0, 1]), y, {}, True),
        (lambda a, b: abs(np.mean(a <= b) - 0.9), y, {}, False),
        (lambda a, b: abs(a.sum() - b.sum()), y, {}, False),
        (partial(metrics.mean_pinball_loss, alpha=0.05), y, {}, False),
        (metrics.mean_poisson_deviance, counts // 20, {"objective": "count:poisson"}, False),
        (metrics.log_loss, high, {"objective": "binary:logistic"}, False),
        (metrics.roc_auc_score, high, {"objective": "binary:logistic"}, True),
        (lambda a, b: np.mean(b[a == 1] > 0.5), high, {"objective": "binary:logistic"}, True),
        (lambda a, b: np.mean(a == (b > 0)), high, {"objective": "binary:logitraw"}, True),
        (metrics.log_loss, classes, {"objective": "multi:softprob", "num_class": 3}, False),
        (metrics.accuracy_score, classes, {"objective": "multi:softmax", "num_class": 3}, True),
        (
            lambda a, b: np.abs(b - a[:, None]).mean(),
            y,
            {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
            False,
        ),
    ],
)
def test_a_metric_and_its_negative_go_opposite_ways(score, labels, params, expected):
    assert rises(score, labels, params) is expected
    assert rises(score, labels, params, sign=-1) is not expected


@pytest.mark.parametrize(
    ("score", "labels", "expected"),
    [
        (lambda a, margins: np.mean(a == (margins > 0)), high, True),
        (lambda a, margins: metrics.log_loss(a, 1 / (1 + np.exp(-margins))), high, False),
        (lambda a, margins: metrics.mean_poisson_deviance(a, np.exp(margins)), counts, False),
        (metrics.r2_score, counts, True),
    ],
)
def test_margins_of_a_custom_objective_may_be_on_any_scale(score, labels, expected):
    def objective(margins, matrix):
        return margins - (matrix.get_label() > 0.5) - X[:, 0], np.ones_like(margins)

    assert rises(score, labels, {}, obj=objective) is expected


def test_cv_finds_it_on_every_backend(device):
    assert rises(metrics.r2_score, y, {"device": device}, run=xgb.cv)


def test_a_metric_that_shows_no_direction_needs_maximize():
    data = xgb.DMatrix(X, y)
    options = {"custom_metric": lambda *_: ("same", 1.0), "early_stopping_rounds": 1}
    with pytest.raises(ValueError, match="maximize=True"):
        xgb.train({}, data, 2, [(data, "valid")], **options)
    assert xgb.train({}, data, 2, [(data, "valid")], maximize=True, **options).best_iteration == 0


@pytest.mark.parametrize("order", [1, -1])
def test_an_estimator_watches_the_last_metric_listed(order):
    listed = ["mae", metrics.d2_absolute_error_score][::order]
    model = xgb.XGBRegressor(n_estimators=3, eval_metric=listed, early_stopping_rounds=2).fit(X, y)
    scores = model.evals_result()["validation_0"][getattr(listed[-1], "__name__", "mae")]
    assert (model.best_iteration, model.best_score) == (2, scores[2])
