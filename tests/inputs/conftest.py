"""`fit` trains through each public interface in turn, so that every test holds for both."""

from dataclasses import dataclass
from typing import Any

import pytest

import gpuboost as xgb


@dataclass
class Fitted:
    booster: xgb.Booster
    predict: Any  # values or the positive class's probability, from X and perhaps base_margin


def through_train(
    X, y, rounds=20, weight=None, base_margin=None, valid=None, patience=None, **params
):
    evals = [] if valid is None else [(xgb.DMatrix(*valid), "valid")]
    dtrain = xgb.DMatrix(X, y, weight=weight, base_margin=base_margin)
    booster = xgb.train(
        params, dtrain, rounds, evals, early_stopping_rounds=patience, verbose_eval=False
    )
    return Fitted(booster, lambda X, **fields: booster.predict(xgb.DMatrix(X, **fields)))


def through_estimator(
    X, y, rounds=20, weight=None, base_margin=None, valid=None, patience=None, **params
):
    is_binary = params.get("objective") == "binary:logistic"
    kind = xgb.XGBClassifier if is_binary else xgb.XGBRegressor
    model = kind(n_estimators=rounds, early_stopping_rounds=patience, **params)
    eval_set = None if valid is None else [valid]
    model.fit(X, y, sample_weight=weight, base_margin=base_margin, eval_set=eval_set, verbose=False)
    if is_binary:
        return Fitted(
            model.get_booster(), lambda X, **fields: model.predict_proba(X, **fields)[:, 1]
        )
    return Fitted(model.get_booster(), model.predict)


@pytest.fixture(params=[through_train, through_estimator], ids=["train", "estimator"])
def fit(request):
    return request.param
