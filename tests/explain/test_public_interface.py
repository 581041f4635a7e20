"""Explaining trained models as users do."""

import shutil

import numpy as np
import pandas as pd
import pytest

import gpuboost as xgb


@pytest.fixture(scope="module")
def shop():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "price": np.where(random.random(400) < 0.1, np.nan, random.normal(size=400)),
            "town": random.choice(["Oslo", "Lima", "Pune"], 400),
            "item": [f"item {code}" for code in random.integers(120, size=400)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(90, size=400), "D"),
        }
    )
    sales = frame["price"].fillna(2) + (frame["town"] == "Lima") + frame["day"].dt.month
    return frame, sales + frame["item"].str.len()


def test_an_xgboost_tutorial_runs(tmp_path):
    pytest.importorskip("graphviz")
    X, y = np.arange(20.0).reshape(10, 2), np.arange(10.0) ** 2
    model = xgb.XGBRegressor(
        objective="reg:squarederror",
        n_estimators=3,
        max_depth=2,
        gamma=0.1,
        reg_lambda=1,
        random_state=42,
    ).fit(X, y)
    table = model.get_booster().trees_to_dataframe()
    assert set(table["Tree"]) == {0, 1, 2}
    question = f"f0 < {table['Split'][0]:g}"
    root = xgb.plot_tree(model, num_trees=0).texts[:2]
    assert [text.get_text() for text in root] == ["node 0", question]
    graph = xgb.to_graphviz(model, num_trees=0)
    assert question in graph.source
    if shutil.which("dot"):
        graph.render(tmp_path / "tree", format="png")
        assert (tmp_path / "tree.png").read_bytes().startswith(b"\x89PNG")


def test_shap_values_of_a_raw_frame_sum_to_the_margin(shop):
    frame, sales = shop
    booster = xgb.train({"device": "cpu"}, xgb.DMatrix(frame, sales), 8)
    asked = frame.assign(town=frame["town"].replace("Pune", "never seen"))[frame.columns[::-1]]
    values = booster.predict(asked, pred_contribs=True, iteration_range=(2, 7))
    margins = booster.predict(asked, output_margin=True, iteration_range=(2, 7))
    assert values.shape == (400, 5)
    np.testing.assert_allclose(values.sum(axis=1), margins, rtol=1e-13)


def test_a_device_array_gets_the_same_values_on_the_device(to_device, to_host):
    X = np.random.default_rng(0).normal(size=(70, 6)).astype(np.float32)
    booster = xgb.train({"device": "cpu"}, xgb.DMatrix(X[:, ::2], X[:, 0] * X[:, 2]), 3)
    for kind in ("pred_contribs", "pred_interactions"):
        values = booster.predict(to_device(np.asfortranarray(X))[:, ::2], **{kind: True})
        np.testing.assert_array_equal(to_host(values), booster.predict(X[:, ::2], **{kind: True}))


def test_an_explanation_shows_categories_and_dates(shop):
    shap = pytest.importorskip("shap")
    frame, sales = shop
    model = xgb.XGBRegressor(n_estimators=4, device="cpu").fit(frame, sales)
    explanation = xgb.shap_explanation(model, frame[frame.columns[::-1]])
    assert isinstance(explanation, shap.Explanation)
    assert explanation.feature_names == list(frame.columns)
    totals = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(totals, model.predict(frame))
    np.testing.assert_array_equal(explanation.data[:, 0], frame["price"])
    assert list(explanation.display_data[:, 1]) == list(frame["town"])
    assert list(explanation.display_data[:, 3]) == list(frame["day"].astype(str))
    labels = shap.plots.waterfall(explanation[0], show=False).figure.axes[0].get_yticklabels()
    assert any(f"{frame['town'][0]} = town" in label.get_text() for label in labels)


@pytest.mark.parametrize("interactions", [False, True])
def test_an_explanation_has_classes_last(shop, interactions):
    pytest.importorskip("shap")
    frame, _ = shop
    X = frame[["price", "day"]]
    model = xgb.XGBClassifier(n_estimators=2, max_depth=2, device="cpu").fit(X, frame["town"])
    explanation = xgb.shap_explanation(model, X[:9], interactions=interactions)
    assert explanation.shape == (9, *[2] * (1 + interactions), 3)
    assert list(explanation.output_names) == ["Lima", "Oslo", "Pune"]
    totals = explanation.values.reshape(9, -1, 3).sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(totals, model.predict(X[:9], output_margin=True))


def test_an_estimators_learning_curve_marks_the_best_round(shop):
    frame, sales = shop
    model = xgb.XGBRegressor(learning_rate=0.9, early_stopping_rounds=2, device="cpu")
    model.fit(frame[:300], sales[:300], eval_set=[(frame[300:], sales[300:])], verbose=False)
    curve, best = xgb.plot_learning_curve(model).lines
    assert best.get_xdata()[0] == np.argmin(curve.get_ydata())
