"""The trainer's limits."""

import numpy as np
import pytest

import gpuboost


def test_more_trees_in_a_round_than_a_grid_holds_are_refused(device):
    x = np.arange(20.0)[:, None]
    with pytest.raises(ValueError, match=r"70,000 trees.*limit is 65,535"):
        gpuboost.train({"device": device}, gpuboost.DMatrix(x[:2], np.ones((2, 70_000))), 1)
    params = {"device": device, "objective": "multi:softprob", "num_class": 7000}
    with pytest.raises(ValueError, match="70,000 trees"):
        gpuboost.cv(params, gpuboost.DMatrix(x, x), 1, nfold=10)
