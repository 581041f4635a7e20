"""Tables of few columns, whose rows are not padded to a whole tile."""

import numpy as np
import pytest

import gpuboost
from gpuboost.backends.storage import Placement
from tests.boosting.fits import assert_backends_agree, assert_same_model, fit, table


@pytest.mark.parametrize("features", [8, 9, 16, 17])
def test_each_width_gives_the_same_bits(cuda_backend, features):
    weight = np.geomspace(1e-3, 1e6, 200)  # some rows wrap a shared cell, and some exceed it
    params = {"max_depth": 2, "max_bin": 8, "min_child_samples": 3}
    assert_backends_agree(*table(0, 200, features, missing=0.1), 1, weight=weight, **params)


@pytest.mark.parametrize("placement", [Placement.TIGHT, Placement.PAGED])
@pytest.mark.parametrize("features", [3, 11])
def test_narrow_rows_are_routed_and_paged(cuda_backend, monkeypatch, features, placement):
    (x, y), params = table(1, 1100, features), {"max_depth": 2, "max_bin": 8}
    matrix = gpuboost.QuantileDMatrix(x, y, max_bin=8, device="cuda")
    store = matrix.source.numbers.store
    store.shrink(placement)
    monkeypatch.setattr(store, "bring_back", lambda: None)
    grown = gpuboost.train(params | {"device": "cuda", "verbosity": 0}, matrix, 1)
    assert store.placement == placement
    assert_same_model(grown, fit(x, y, 1, device="cpu", **params))


@pytest.mark.parametrize(("features", "bytes_per_row"), [(7, 48), (16, 65)])
def test_a_narrow_fit_takes_few_bytes_a_row(features, bytes_per_row):
    rows = 30_000_000
    assert gpuboost.estimate_memory({"max_depth": 8}, rows, features).fast <= rows * bytes_per_row
