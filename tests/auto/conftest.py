import numpy as np
import pandas as pd
import pytest

from gpuboost import AutoRegressor

QUICK = {"effort": 0.05, "verbosity": 0, "device": "cpu"}


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def shop_table(row_count, seed=0):
    """Noise grows with `size`. Some shops are so rare that a fold never sees them."""
    rng = np.random.default_rng(seed)
    shop = rng.zipf(1.6, row_count).clip(max=40)
    size = rng.random(row_count)
    frame = pd.DataFrame({"shop": [f"s{each}" for each in shop], "size": size})
    return frame, 4 * size + 2 * (shop % 2) + (0.1 + size) * rng.normal(size=row_count)


@pytest.fixture(scope="session")
def shop_model():
    return AutoRegressor(**QUICK).fit(*shop_table(1200))
