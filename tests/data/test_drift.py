"""Features that drift between the training and test rows of time-ordered folds."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

import gpuboost

ROWS = 3300  # enough for the CPU to pack columns into lanes
random = np.random.default_rng(0)
walk = random.normal(size=ROWS + 1).cumsum() + np.arange(ROWS + 1) / 10
FRAME = pd.DataFrame({"few": random.integers(0, 3, ROWS), "lag": walk[:-1], "time": range(ROWS)})
FOLDS = list(TimeSeriesSplit(2).split(FRAME))


@pytest.mark.parametrize(
    ("frame", "weights", "max_bin", "folds"),
    [
        (FRAME, None, 256, FOLDS),
        (FRAME.astype({"few": str}), random.integers(0, 3, ROWS), 32, FOLDS),
        (FRAME, None, 512, FOLDS),
        (FRAME, None, 256, list(KFold(2).split(FRAME))),
    ],
    ids=["numbers", "categories and weights", "two columns", "blocks"],
)
def test_a_fold_grows_the_model_of_its_training_rows(device, frame, weights, max_bin, folds):
    matrix = gpuboost.DMatrix(frame, walk[1:] + 9 * FRAME["few"], weight=weights)
    params = {"max_depth": 3, "max_bin": max_bin, "device": device}
    result = gpuboost.cv(params, matrix, 2, folds=folds, return_details=True)
    for model, (train, _) in zip(result.models, folds, strict=True):
        alone = gpuboost.train({**params, "device": "cpu"}, matrix.slice(train), 2)
        np.testing.assert_allclose(model.predict(frame), alone.predict(frame), rtol=1e-6)


def test_a_folds_own_thresholds_are_checked_on_export(tmp_path):
    seconds = 1.7e9 + np.arange(ROWS)[:, None]
    result = gpuboost.cv(
        {}, gpuboost.DMatrix(seconds, walk[1:]), 1, folds=FOLDS, return_details=True
    )
    model = result.models[0].model
    nodes = model.forest.nodes
    used = {(0, at) for at in nodes["threshold"][nodes["feature"] == 0]}
    assert used <= model.provenance.blurred
    with pytest.raises(ValueError, match="float32"):
        result.models[0].export_xgboost(tmp_path / "model.json")
