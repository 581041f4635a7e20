"""A user's metric behaves alike wherever it is called."""

import numpy as np
import pytest

import gpuboost as xgb

X, y, qid = np.arange(24.0).reshape(12, 2), np.arange(12) % 3, np.arange(12) // 4


def undefined(*_):
    return "mine", np.nan


def ranker_score(_):
    ranker = xgb.XGBRanker(n_estimators=1, min_child_weight=0).fit(X, y, qid=qid)
    ranker.eval_metric = lambda *_: np.nan
    return ranker.score(X, y, qid=qid)


CALLS = {
    "train": lambda data: xgb.train({}, data, 1, evals=[(data, "a")], custom_metric=undefined),
    "cv": lambda data: xgb.cv({}, data, 1, custom_metric=undefined),
    "eval_set": lambda data: xgb.train({}, data, 1).eval_set([(data, "a")], 0, undefined),
    "estimator": lambda _: xgb.XGBRegressor(n_estimators=1, eval_metric=lambda *_: np.nan).fit(
        X, y, eval_set=[(X, y)]
    ),
    "score": ranker_score,
}


@pytest.mark.parametrize("call", CALLS)
def test_a_nan_score_is_an_error(call):
    with pytest.raises(ValueError, match=r"In round 0 the custom metric .* is NaN"):
        CALLS[call](xgb.DMatrix(X, y))
