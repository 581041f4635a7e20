import dataclasses
import json

import numpy as np
import pytest

from gpuboost.params import Params


def test_defaults_are_xgboosts():
    xgboost = pytest.importorskip("xgboost")
    booster = xgboost.train({}, xgboost.DMatrix(np.eye(3), [0, 1, 2]), 1)
    theirs = json.loads(booster.save_config())["learner"]["gradient_booster"]["tree_train_param"]
    ours = Params.parse({}).to_dict()
    shared = [name for name in theirs if isinstance(ours.get(name), (int, float))]
    assert len(shared) >= 14
    assert [ours[name] for name in shared] == pytest.approx([float(theirs[n]) for n in shared])


def test_aliases_and_numbers_as_text():
    params = Params.parse(
        {"eta": "0.1", "lambda": 2, "alpha": np.float32(3), "min_split_loss": 4}
        | {"random_state": -1, "n_jobs": -1, "max_depth": 3.0, "device": "gpu:1"}
    )
    assert (params.learning_rate, params.reg_lambda, params.reg_alpha) == (0.1, 2, 3)
    assert (params.gamma, params.seed, params.nthread) == (4, 2**64 - 1, 0)
    assert (params.max_depth, params.device) == (3, "cuda:1")


def test_pairs_may_repeat_eval_metric():
    pairs = [("eval_metric", "auc"), ("eta", 0.1), ("eval_metric", ["error@0.7", "auc"])]
    assert Params.parse(pairs).eval_metric == ("auc", "error@0.7")


def test_harmless_settings_and_none_change_nothing():
    settings = {"tree_method": "hist", "booster": "gbtree", "num_parallel_tree": 1, "gamma": None}
    assert Params.parse(settings | {"validate_parameters": True}) == Params()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_dpeth": 3}, "Did you mean 'max_depth'"),
        ({"Subsample": 0.5}, "Did you mean 'subsample'"),
        ({"objective": "binary:logistc"}, "Did you mean 'binary:logistic'"),
        ({"eta": 0.1, "learning_rate": 0.2}, "eta=0.1 and learning_rate=0.2"),
        ({"eta": float("nan")}, "eta must be a finite"),
        ({"gamma": float("inf")}, "gamma must be a finite"),
        ({"lambda": -1}, "lambda must be 0 or more"),
        ({"subsample": 0}, "subsample must be above 0"),
        ({"colsample_bynode": 1.1}, "colsample_bynode"),
        ({"max_depth": 2.5}, "max_depth must be a whole"),
        ({"max_depth": True}, "max_depth must be a number"),
        ({"max_bin": 4097}, "at most 4,096"),
        ({"device": "tpu"}, "device must be"),
        ({"booster": "gblinear"}, "gblinear"),
        ({"rate_drop": 1.1}, "rate_drop must be from 0 to 1"),
        ({"tree_method": "exat"}, "exat"),
        ({"num_parallel_tree": 0}, "num_parallel_tree must be at least 1"),
        ({"sampling_method": "gradient"}, "gradient_based"),
        ({"feature_weights": [1, -2]}, "feature_weights"),
        ({"updater": "shotgun"}, "updater must be one of"),
        ({"aft_loss_distribution": "weibull"}, "normal, logistic, extreme"),
        ({"objective": "multi:softprob"}, "needs num_class"),
        ({"objective": "reg:quantileerror"}, "needs quantile_alpha"),
        ({"quantile_alpha": [0.9, 0.1]}, "rising order"),
        ({"monotone_constraints": (2, 0)}, "monotone_constraints must be at most 1"),
        ({"interaction_constraints": [0, 1]}, "list of lists"),
        ({"eval_metric": len}, "custom_metric"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Params.parse(settings)


def test_dependent_defaults_follow_unless_given():
    poisson = Params.parse({"objective": "count:poisson"})
    assert poisson.max_delta_step == 0.7
    assert poisson.updated({"objective": "reg:gamma"}).max_delta_step == 0
    unclipped = Params.parse({"objective": "count:poisson", "max_delta_step": 0})
    assert unclipped.updated({"eta": 0.1}).max_delta_step == 0
    assert Params.parse({"lambdarank_pair_method": "mean"}).lambdarank_num_pair_per_sample == 1


def test_round_trip_through_json():
    params = Params.parse(
        {
            "seed": 2**64 - 1,
            "base_score": "[5E-1,2]",
            "quantile_alpha": np.array([0.1, 0.9]),
            "monotone_constraints": {"a": 1, 2: -1},
            "interaction_constraints": [["a", 1], [2]],
        }
    )
    assert Params.parse(json.loads(json.dumps(params.to_dict()))) == params
    with pytest.raises(dataclasses.FrozenInstanceError):
        params.gamma = 1


@pytest.mark.parametrize(
    "given", ["(1,0,-1)", [1, 0, -1], {"c": -1, "a": 1}, {0: 1, 2: -1}, '{"a": 1, "c": -1}']
)
def test_monotone_forms(given):
    signs = Params.parse({"monotone_constraints": given}).monotone_signs(["a", "b", "c"], 3)
    assert signs.tolist() == [1, 0, -1]


@pytest.mark.parametrize("given", ["[[1, 0], [2]]", [["a", "b"], {"c"}]])
def test_interaction_forms(given):
    params = Params.parse({"interaction_constraints": given})
    assert params.interaction_groups(["a", "b", "c"], 3) == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("given", "columns", "message"),
    [
        ((1, 0), None, "2 entries for 3 features"),
        ({"agee": 1}, ["age", "b", "c"], "Did you mean 'age'"),
        ({"age": 1}, None, "no column names"),
        ({3: 1}, None, "from 0 to 2"),
        ({0: 1, "a": -1}, ["a", "b", "c"], "twice"),
    ],
)
def test_constraints_must_fit_the_data(given, columns, message):
    with pytest.raises(ValueError, match=message):
        Params.parse({"monotone_constraints": given}).monotone_signs(columns, 3)
