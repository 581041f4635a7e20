import warnings

import numpy as np
import pytest

import gpuboost as xgb
from gpuboost.params import Params
from gpuboost.params.habits import OUR_NAME, STRAY

X = np.random.default_rng(0).normal(size=(40, 2))
FITS = {
    "train": lambda params: xgb.train(params, xgb.DMatrix(X, X[:, 0]), 2).predict(X),
    "cv": lambda params: xgb.cv(params, xgb.DMatrix(X, X[:, 0]), 2).to_numpy(),
    "estimator": lambda params: (
        xgb.XGBRegressor(n_estimators=2, **params).fit(X, X[:, 0]).predict(X)
    ),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"num_round": 9, "num_feature": 2, "owner": "me"}, "num_boost_round.*num_feature; owner"),
        ({"tree_method": "exact"}, 'runs as "hist"'),
        ({"tree_method": "approx"}, 'runs as "hist"'),
        ({"updater": "grow_colmaker,prune"}, '"exact" runs as "hist"'),
    ],
)
def test_a_habit_gets_one_warning_and_changes_nothing(fit, keys, message):
    with pytest.warns(UserWarning, match=message) as caught:
        result = fit({"device": "cpu", **keys})
    assert len(caught) == 1
    np.testing.assert_array_equal(result, fit({"device": "cpu"}))


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_seed_and_nthread_overrule_their_other_names(fit):
    keys = {"device": "cpu", "subsample": 0.5, "seed": 1, "nthread": 1}
    with pytest.warns(UserWarning, match="seed=1 is used") as caught:
        result = fit({**keys, "random_state": 2, "n_jobs": 2})
    assert len(caught) == 1
    np.testing.assert_array_equal(result, fit(keys))


def test_xgboost_ignores_the_stray_keys_too():
    xgboost = pytest.importorskip("xgboost")
    with warnings.catch_warnings(action="ignore"):
        fits = [
            xgboost.train(params, xgboost.DMatrix(X, X[:, 0]), 2).inplace_predict(X)
            for params in ({}, dict.fromkeys(STRAY, 2))
        ]
    np.testing.assert_array_equal(*fits)


@pytest.mark.parametrize(
    ("given", "ours"),
    [
        *[("iterations", "n_estimators"), ("num_leaves", "max_leaves"), ("depth", "max_depth")],
        *[("l2_leaf_reg", "reg_lambda"), ("feature_fraction", "colsample_bytree")],
        *[("num_leafs", "max_leaves"), ("n_estimator", "n_estimators"), ("eat", "eta")],
        *[("bst:max_depth", "max_depth"), ("colsample", "colsample_bytree")],
    ],
)
def test_a_typo_or_another_librarys_name_is_an_error_that_gives_ours(given, ours):
    with pytest.raises(ValueError, match=f"Did you mean '{ours}'"):
        Params.parse({given: 1})


def test_no_other_librarys_name_passes():
    for name in OUR_NAME:
        with pytest.raises(ValueError, match="another library"):
            Params.parse({name: 1})


@pytest.mark.parametrize(
    ("keys", "device"),
    [
        ({"tree_method": "gpu_hist"}, "cuda"),
        ({"tree_method": "gpu_hist", "gpu_id": -1, "predictor": "gpu_predictor"}, "cuda"),
        ({"tree_method": "gpu_hist", "gpu_id": 1}, "cuda:1"),
        ({"gpu_id": "0", "device": "gpu"}, "cuda:0"),
        ({"gpu_id": -1}, "auto"),
        ({"gpu_id": None}, "auto"),
        ({"tree_method": "gpu_hist", "gpu_id": 0, "device": "cpu"}, "cpu"),
    ],
)
def test_old_keys_choose_the_gpu_unless_device_says_otherwise(keys, device):
    assert Params.parse(keys) == Params(device=device)


def test_stored_settings_have_no_stray_keys():
    with pytest.raises(ValueError, match="owner"):
        Params.from_dict({**Params().to_dict(), "owner": 1})
