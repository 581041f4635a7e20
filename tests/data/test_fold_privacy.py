"""Neither the labels nor the categories of a fold's test rows reach its model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import gpuboost as gb

ROWS = 900
SPLITTERS = [
    KFold(3, shuffle=True, random_state=0),
    GroupKFold(3),
    TimeSeriesSplit(3),
    ShuffleSplit(2, train_size=0.6, test_size=0.2, random_state=0),
]
TASKS = [
    {"objective": "reg:squarederror", "subsample": 0.8, "colsample_bynode": 0.5},
    {"objective": "multi:softprob", "num_class": 3},
    {"objective": "count:poisson", "colsample_bytree": 0.7},
    {"objective": "rank:pairwise"},
]


def categories(rng, first):
    """A column of each kind, whose codes start at `first`."""

    def codes(count):
        return first + rng.integers(0, count, ROWS)

    return {
        "few": codes(4),
        "borderline": codes(16),
        "common": codes(18),
        "rare": codes(200),
        "skewed": first + rng.zipf(1.5, ROWS),
        "ids": codes(10**9),
        "gaps": codes(40),
        "numbered": codes(30),
        "ordered": codes(6),
        "many_ordered": codes(280),
    }


def frame_of(codes, numbers):
    frame = pd.DataFrame({name: values.astype(str) for name, values in codes.items()} | numbers)
    frame["gaps"] = frame["gaps"].mask(codes["gaps"] == 7)
    frame["numbered"] = pd.Categorical(2**60 + codes["numbered"])
    for name in ("ordered", "many_ordered"):
        frame[name] = pd.Categorical(codes[name], range(300), ordered=True)
    return frame


@pytest.mark.filterwarnings("ignore:The groups parameter")
@pytest.mark.parametrize("seed", range(8))
def test_a_folds_model_is_unchanged_by_its_test_rows(seed):
    rng = np.random.default_rng(seed)
    splitter, params = SPLITTERS[seed % 4], TASKS[(seed + seed // 4) % 4]
    copied = rng.integers(0, 500, ROWS) if seed % 2 else np.arange(ROWS)
    codes = {name: values[copied] for name, values in categories(rng, 5).items()}
    numbers = {
        "quantiles": rng.normal(size=ROWS)[copied],
        "rare_values": (rng.random(ROWS) < 0.01) * rng.integers(1, 9, ROWS) * (seed % 2 == 0),
        "day": pd.date_range("2020", periods=ROWS).strftime("%Y-%m-%d")[copied],
    }
    labels = sum(codes[name] % 3 for name in ("few", "common", "rare", "ordered")) // 3
    queries = np.arange(ROWS) // 6
    folds = list(splitter.split(labels, labels, queries))
    fold = rng.integers(len(folds))
    is_unseen = ~np.isin(np.arange(ROWS), folds[fold][0])
    fields = {"weight": rng.integers(0, 3, ROWS)} if seed % 3 == 0 else {}
    if params["objective"].startswith("rank"):
        fields, folds = {"qid": queries}, list(GroupKFold(3).split(labels, labels, queries))
        is_unseen = ~np.isin(np.arange(ROWS), folds[fold][0])

    def model(codes, labels):
        matrix = gb.DMatrix(frame_of(codes, numbers), labels, **fields)
        settings = params | {"device": "cpu", "max_depth": 4}
        return gb.cv(settings, matrix, 2, folds=folds, return_details=True).models[fold]

    others = {n: np.where(is_unseen, new, codes[n]) for n, new in categories(rng, 0).items()}
    before = model(codes, labels)
    after = model(others, np.where(is_unseen, rng.integers(0, 3, ROWS), labels))
    assert before.save_raw() == after.save_raw()
    assert set(before.get_score()) & set(codes)
