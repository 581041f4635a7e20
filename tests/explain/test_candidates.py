import numpy as np
import pandas as pd
import pytest

import gpuboost
from tests.explain.examples import drawn_texts


def five_rows(**params):
    gradients = np.array([-2.18, -1.48, -0.08, 1.62, 2.12])
    matrix = gpuboost.DMatrix(np.arange(5.0, 30, 5)[:, None], -gradients)
    params = {"max_depth": 1, "eta": 1, "base_score": 0, "device": "cpu", **params}
    return gpuboost.train(params, matrix, 1), matrix


def mixed_table(device):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "$x^^$": np.where(random.random(500) < 0.2, np.nan, random.integers(30, size=500)),
            "town": random.choice(["$Lima$", "Oslo", "Pune", "Rome", "Suva", "Tema"], 500),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(90, size=500), "D"),
            "flag": np.where(random.random(500) < 0.5, np.nan, 1.0),
        }
    )
    label = frame["$x^^$"].fillna(20) / 9 + frame["town"].isin(["Oslo", "Pune", "$Lima$"]) * 2
    label += frame["day"].dt.month + frame["flag"].isna() * 1.5 + random.normal(size=500) / 10
    matrix = gpuboost.DMatrix(frame, label)
    return gpuboost.train({"max_depth": 4, "device": device}, matrix, 2), matrix, frame, label


def test_the_five_rows_by_hand(device):
    table = gpuboost.split_candidates(*five_rows(device=device, min_child_weight=2))
    assert list(table["LeftH"]) == [3, 2, 1, 4]
    assert list(table["Allowed"]) == [True, True, False, False]
    assert list(table["Chosen"]) == [True, False, False, False]
    by_hand = [8.159433, 3.66**2 * (1 / 3 + 1 / 4), 2.18**2 * 0.7, 2.12**2 * 0.7]
    np.testing.assert_allclose(table["Gain"], by_hand, rtol=1e-5)
    assert 15 < table["Split"][0] <= 20


def test_the_best_candidate_is_the_split_that_training_made(device):
    booster, matrix, _, _ = mixed_table(device)
    splits = booster.trees_to_dataframe().query("Feature != 'Leaf'").iloc[::2]
    assert splits["Feature"].nunique() == 4
    for split in splits.itertuples():
        table = gpuboost.split_candidates(booster, matrix, split.Tree, split.Node)
        assert list(np.flatnonzero(table["Chosen"])) == [0]
        assert table["Feature"][0] == split.Feature
        assert table["Gain"][0] == pytest.approx(split.Gain, rel=1e-4)


def test_many_categories_are_priced_as_in_training():
    random = np.random.default_rng(0)
    codes = random.integers(400, size=4000)
    frame = pd.DataFrame({"item": codes.astype(str), "size": random.normal(size=4000)})
    matrix = gpuboost.DMatrix(frame, codes % 2 + frame["size"] / 2 > 0.5)
    params = {"objective": "binary:logistic", "max_depth": 2, "device": "cpu"}
    booster = gpuboost.train(params, matrix, 3)
    splits = booster.trees_to_dataframe().query("Feature != 'Leaf'")
    assert "item" in set(splits["Feature"])
    for split in splits.itertuples():
        best = gpuboost.split_candidates(booster, matrix, split.Tree, split.Node).iloc[0]
        assert best["Chosen"]
        assert best["Gain"] == pytest.approx(split.Gain, rel=1e-4)


def test_each_row_describes_the_rows_that_go_left():
    booster, matrix, frame, label = mixed_table("cpu")
    frame["day"] = (frame["day"] - pd.Timestamp(0)).dt.total_seconds()
    for row in gpuboost.split_candidates(booster, matrix).itertuples():
        values = frame[row.Feature]
        left = values < row.Split if row.Category is None else values.isin(row.Category)
        left |= values.isna() & row.MissingLeft
        assert (row.LeftH, row.RightH) == (left.sum(), (~left).sum())
        assert row.LeftG == pytest.approx((label.mean() - label[left]).sum(), abs=1e-3)


def test_the_plot_has_a_panel_for_each_of_the_best_features():
    booster, matrix, frame, _ = mixed_table("cpu")
    table = gpuboost.split_candidates(booster, matrix)
    figure = gpuboost.plot_split_candidates(booster, matrix)
    assert [ax.get_title().split("\n")[0] for ax in figure.axes] == list(table["Feature"].unique())
    assert {*frame.columns, "chosen", "missing or not"} <= set(drawn_texts(figure.axes[0]))
    assert len(gpuboost.plot_split_candidates(booster, matrix, max_num_features=2).axes) == 2


def test_a_node_that_cannot_split_says_so():
    booster, _ = five_rows()
    one_row = gpuboost.DMatrix(np.array([[5.0]]), [1.0])
    assert gpuboost.split_candidates(booster, one_row).empty
    with pytest.raises(ValueError, match="no feature parts the rows that reach node 0"):
        gpuboost.plot_split_candidates(booster, one_row)


def test_a_bare_table_is_refused():
    with pytest.raises(TypeError, match="must be a DMatrix"):
        gpuboost.split_candidates(five_rows()[0], np.zeros((5, 1)))
