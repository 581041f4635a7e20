"""A few-valued table, on which XGBoost's bins are ours, and ways to compare fits on it."""

import warnings

import numpy as np
import pytest

import gpuboost

random = np.random.default_rng(0)
X = random.integers(0, 6, (900, 5)).astype(float)
REAL = X[:, 0] + X[:, 1] * X[:, 2] / 3 + random.normal(size=len(X))
GRADE = np.digitize(REAL, [3.5, 6])
WEIGHT = random.integers(0, 4, len(X)).astype(float)
TRAIN, TEST = slice(500), slice(500, None)
CLASSES = {"objective": "multi:softprob", "num_class": 3}


def peer():
    return pytest.importorskip("xgboost")


def labels_for(params):
    return GRADE if "num_class" in params else GRADE > 0 if "binary" in str(params) else REAL


def fit(params, rounds, library=gpuboost, rows=TRAIN, matrix=None, **options):
    data = library.DMatrix(X[rows], labels_for(params)[rows], **matrix or {})
    with warnings.catch_warnings():
        if library is not gpuboost:
            warnings.simplefilter("ignore")
        return library.train({"max_depth": 3, "device": "cpu", **params}, data, rounds, **options)


def scored_fit(params, rounds, **options):
    """The booster, and its scores on the test rows."""
    history, evals = {}, [(gpuboost.DMatrix(X[TEST], labels_for(params)[TEST]), "test")]
    booster = fit(params, rounds, evals=evals, evals_result=history, verbose_eval=False, **options)
    return booster, next(iter(history["test"].values()))


def margins(booster, rows=TEST):
    library = gpuboost if isinstance(booster, gpuboost.Booster) else peer()
    return booster.predict(library.DMatrix(X[rows]), output_margin=True)


def error(booster):
    return float(np.sqrt(np.mean((margins(booster) - REAL[TEST]) ** 2)))


def errors_of_both(params, rounds, **options):
    """gpuboost's and XGBoost's held-out error, each the mean over a few seeds."""
    return [
        np.mean([error(fit({**params, "seed": s}, rounds, library, **options)) for s in range(4)])
        for library in (gpuboost, peer())
    ]


def nodes(booster):
    table = booster.model.forest.nodes
    return [table[name].tobytes() for name in table.dtype.names]


def check_travels(booster):
    """It is saved whole, XGBoost reads it, and its SHAP values add up."""
    raw, wanted = booster.save_raw(), margins(booster)
    again = gpuboost.Booster(model_file=raw)
    assert nodes(again) == nodes(booster)
    assert again.params.updated({"device": booster.params.device}) == booster.params
    np.testing.assert_allclose(margins(peer().Booster(model_file=raw)), wanted, atol=1e-4)
    shap = booster.predict(X[TEST][:20], pred_contribs=True)
    np.testing.assert_allclose(shap.sum(axis=-1), wanted[:20], atol=1e-5)
