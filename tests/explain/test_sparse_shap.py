"""Predictions and SHAP values of sparse tables, and SHAP values as sparse arrays."""

import numpy as np
import pytest
import scipy.sparse

import gpuboost
from gpuboost.predict import predictor, shap
from tests.boosting.test_sparse_budgets import words
from tests.data.test_sparse import table

QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.49, 0.51], "eta": 1}


@pytest.mark.parametrize(("params", "missing"), [({}, None), ({}, 0), (QUANTILES, None)])
def test_every_result_has_the_bits_of_the_dense_form(params, missing, device, monkeypatch):
    monkeypatch.setattr(predictor, "WALKS_WORTH_A_TRANSFER", 0)
    monkeypatch.setattr(shap, "BATCH_BYTES", 4000)
    matrix, labels = table(0)
    data = gpuboost.DMatrix(matrix, labels, missing=missing)
    booster = gpuboost.train({"max_depth": 3, "device": "cpu", **params}, data, 3)
    on_device, rows = booster.copy(), matrix[:12]
    on_device.set_param("device", device)
    for kind in ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions"):
        expected = booster.predict(rows.toarray(), **{kind: True})
        np.testing.assert_array_equal(on_device.predict(rows, **{kind: True}), expected)
        if kind in ("pred_contribs", "pred_interactions"):
            stored = on_device.predict(rows, **{kind: True}, sparse_output=True)
            assert stored.nnz == np.count_nonzero(expected)
            np.testing.assert_array_equal(stored.toarray(), expected.reshape(12, -1))


def test_a_dense_result_too_large_for_memory_is_refused_and_a_sparse_one_given():
    matrix, labels = words(500, 200_000, 4)
    booster = gpuboost.train({"device": "cpu", "max_depth": 2}, gpuboost.DMatrix(matrix, labels), 1)
    with pytest.raises(MemoryError, match=r"200,001 SHAP values would take .* sparse_output=True"):
        booster.predict(matrix, pred_interactions=True)
    for kind in ("pred_contribs", "pred_interactions"):
        values = booster.predict(matrix, **{kind: True}, sparse_output=True)
        sums = np.add.reduceat(values.data, values.indptr[:-1])
        np.testing.assert_allclose(sums, booster.predict(matrix), atol=1e-12)


def test_no_rows_give_no_values_and_only_shap_values_are_sparse():
    matrix, labels = table(1)
    booster = gpuboost.train({"device": "cpu"}, gpuboost.DMatrix(matrix, labels), 1)
    values = booster.predict(matrix[:0], pred_contribs=True, sparse_output=True)
    assert scipy.sparse.issparse(values)
    assert values.shape == (0, matrix.shape[1] + 1)
    with pytest.raises(ValueError, match="sparse_output needs"):
        booster.predict(matrix, sparse_output=True)
