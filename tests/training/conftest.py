import numpy as np
import pytest

import gpuboost as xgb


@pytest.fixture(scope="session")
def table():
    """Noisy enough that a validation loss soon turns upward."""
    random = np.random.default_rng(0)
    X = random.integers(0, 20, (400, 4)).astype(float)
    return X, X[:, 0] - X[:, 1] / 2 + random.normal(scale=3, size=400)


@pytest.fixture
def dtrain(table):
    return xgb.DMatrix(table[0][:300], table[1][:300])


@pytest.fixture
def dvalid(table):
    return xgb.DMatrix(table[0][300:], table[1][300:])
