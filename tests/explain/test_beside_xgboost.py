"""Explanations of exchanged models, through the public interface, against XGBoost's own."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

import gpuboost

xgboost = pytest.importorskip("xgboost")

OBJECTIVES = {
    "reg:squarederror": {"max_depth": 9},
    "binary:logistic": {"max_depth": 4},
    "multi:softprob": {"max_depth": 3, "num_class": 3},
}


@cache
def example(objective):
    random = np.random.default_rng(0)
    numbers = np.round(random.normal(size=(600, 8)), 2)  # float32 moves them across thresholds
    codes = random.integers(40, size=600)
    signal = numbers.sum(axis=1) / 2 + numbers[:, 0] * numbers[:, 1] + codes % 3 - 1
    numbers[random.random(numbers.shape) < 0.1] = np.nan
    codes[random.random(600) < 0.1] = -1
    frame = pd.DataFrame(numbers).add_prefix("x")
    frame["kind"] = pd.Categorical.from_codes(codes, [f"k{code:02}" for code in range(40)])
    labels = {"binary:logistic": signal > 0, "multi:softprob": np.digitize(signal, [-1, 1])}
    params = {"objective": objective, "nthread": 1, **OBJECTIVES[objective]}
    return frame, labels.get(objective, signal), params


def matrix_for_xgboost(frame, label=None):
    return xgboost.DMatrix(frame, label, enable_categorical=True)


@cache
def imported(objective):
    frame, label, params = example(objective)
    theirs = xgboost.train(params, matrix_for_xgboost(frame, label), 4)
    return theirs, gpuboost.Booster(model_file=theirs.save_raw("json"))


def assert_same_shap(ours, theirs, frame):
    for kind in ("pred_contribs", "pred_interactions"):
        values = ours.predict(gpuboost.DMatrix(frame), **{kind: True})
        truth = theirs.predict(matrix_for_xgboost(frame), **{kind: True})
        assert values.shape == truth.shape
        np.testing.assert_allclose(values, truth, rtol=0, atol=1e-4)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_shap_of_an_imported_model(objective, device):
    theirs, ours = imported(objective)
    assert_same_shap(
        gpuboost.Booster({"device": device}, model_file=ours), theirs, example(objective)[0][:150]
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_shap_of_an_exported_model(objective, tmp_path):
    frame, label, params = example(objective)
    ours = gpuboost.train({**params, "device": "cpu"}, gpuboost.DMatrix(frame, label), 4)
    ours.export_xgboost(tmp_path / "model.json")
    assert_same_shap(ours, xgboost.Booster(model_file=tmp_path / "model.json"), frame[:150])


@pytest.mark.parametrize("kind", ["weight", "gain", "cover", "total_gain", "total_cover"])
def test_importance(kind):
    theirs, ours = imported("multi:softprob")
    truth = theirs.get_score(importance_type=kind)
    assert ours.get_score(importance_type=kind) == pytest.approx(truth, rel=1e-5)


def test_the_table_has_xgboosts_columns_and_values():
    theirs, ours = imported("multi:softprob")
    truth, table = theirs.trees_to_dataframe(), ours.trees_to_dataframe()
    assert [name for name in table.columns if name in truth.columns] == list(truth.columns)
    for name in ("ID", "Feature", "Yes", "No", "Missing"):
        assert list(table[name].fillna("")) == list(truth[name].fillna(""))
    for name in {"Tree", "Target", "Node", "Split", "Gain", "Cover"} & set(truth.columns):
        np.testing.assert_allclose(table[name], truth[name].astype(float), rtol=1e-6)
    named = [[f"k{int(code):02}" for code in codes] for codes in truth["Category"].dropna()]
    assert named
    assert list(table["Category"].dropna()) == named


def test_the_json_dump_is_xgboosts_with_categories_by_name():
    def comparable(node):
        if isinstance(node.get("split_condition"), list):
            node["split_condition"] = [int(str(k).lstrip("k")) for k in node["split_condition"]]
        return node

    def read(booster):
        dump = booster.get_dump(with_stats=True, dump_format="json")
        return [json.loads(tree, parse_float=np.float32, object_hook=comparable) for tree in dump]

    theirs, ours = imported("binary:logistic")
    assert read(ours) == read(theirs)
