"""A parameter draws a warning exactly when it changes neither the model nor a score."""

import warnings

import numpy as np
import pytest

import gpuboost as xgb
from gpuboost.params import OBJECTIVES

random = np.random.default_rng(0)
X = random.normal(size=(60, 2))
grades = np.digitize(X[:, 0] + random.normal(size=60), [-0.5, 0.5])
CHANGES = {
    "scale_pos_weight": 5,
    "quantile_alpha": 0.9,
    "expectile_alpha": 0.9,
    "aft_loss_distribution": "logistic",
    "aft_loss_distribution_scale": 2,
    "huber_slope": 0.1,
    "tweedie_variance_power": 1.1,
    "lambdarank_pair_method": "mean",
    "lambdarank_num_pair_per_sample": 2,
    "lambdarank_normalization": False,
    "lambdarank_score_normalization": False,
    "ndcg_exp_gain": False,
}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_parameter_is_named_if_and_only_if_it_has_no_effect(objective):
    params = {"objective": objective, "max_depth": 1, "min_child_weight": 0}
    params |= {"num_class": 3} if "multi" in objective else {}
    params |= {"quantile_alpha": 0.3} if "quantile" in objective else {}
    params |= {"expectile_alpha": 0.3} if "expectile" in objective else {}
    is_binary = any(word in objective for word in ("logi", "hinge", "map"))
    labels = grades > 1 if is_binary else grades + (objective == "reg:gamma")
    labels = np.c_[grades, grades + 1] if objective == "survival:aft" else labels
    data = xgb.DMatrix(X, labels, qid=np.arange(60) // 10 if "rank" in objective else None)

    def outcome(changes):
        booster = xgb.train(params | changes, data, 2)
        return booster.predict(X, output_margin=True).tolist(), booster.eval(data)

    plain = outcome({})
    for name, value in CHANGES.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            is_same = outcome({name: value}) == plain
        assert any(f"{name} has no effect" in str(one.message) for one in caught) == is_same, name


def test_a_parameter_of_a_metric_has_an_effect(recwarn):
    xgb.train({"huber_slope": 2, "eval_metric": "mphe"}, xgb.DMatrix(X, grades), 1)
    assert not [one for one in recwarn if one.category is UserWarning]


def test_every_interface_warns():
    data, idle = xgb.DMatrix(X, grades), {"huber_slope": 2}
    first = xgb.train({}, data, 1)
    by_name = [
        ("huber_slope", lambda: xgb.cv(idle, data, 1)),
        ("huber_slope", lambda: xgb.Booster(idle).update(data)),
        ("huber_slope", lambda: xgb.XGBRegressor(n_estimators=1, **idle).fit(X, grades)),
        ("base_score", lambda: xgb.train({"base_score": 3}, data, 1, xgb_model=first)),
        (
            "class_weight",
            lambda: xgb.XGBRegressor(class_weight={1: 2}, n_estimators=1).fit(X, grades),
        ),
        (
            "scale_pos_weight",
            lambda: xgb.train({"scale_pos_weight": 2}, xgb.DMatrix(X, X[:, 0]), 1),
        ),
        (
            "scale_pos_weight",
            lambda: xgb.train(
                {"scale_pos_weight": 2}, data, 1, obj=lambda *_: (X[:, 0], 1 + 0 * grades)
            ),
        ),
        (
            "stratified",
            lambda: xgb.cv({}, data, 1, folds=[(range(40), range(40, 60))], stratified=True),
        ),
        ("groups", lambda: xgb.cv({}, data, 1, folds=[(range(40), range(40, 60))], groups=grades)),
    ]
    for name, fit in by_name:
        with pytest.warns(UserWarning, match=f"{name} has no effect"):
            fit()
