"""Dask workers that are threads of this process, whose messages are never serialized."""

import numpy as np
import pytest

import gpuboost

distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
dxgb = pytest.importorskip("gpuboost.dask")


def test_workers_in_one_process_train_the_model_of_one_worker(monkeypatch):
    monkeypatch.setattr("distributed.utils._get_ip", lambda *_, **__: "127.0.0.1")  # stay local
    features, labels, weights = np.random.default_rng(0).random((3, 200))
    params = {"objective": "reg:absoluteerror", "max_depth": 2, "device": "cpu"}
    arrays = features[:, None], labels, weights
    with distributed.Client(
        n_workers=2,
        processes=False,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as client:
        X, y, weight = (da.from_array(each, 50) for each in arrays)
        found = dxgb.train(client, params, dxgb.DaskDMatrix(client, X, y, weight=weight), 1)
    matrix = gpuboost.DMatrix(*arrays[:2], weight=weights)
    expected = gpuboost.train(params, matrix, 1).predict(matrix)
    np.testing.assert_array_equal(found["booster"].predict(matrix), expected)
