"""The gains of all thresholds at a node."""

import numpy as np
import pytest

import gpuboost
from gpuboost.tree.candidates import candidate_gains
from tests.boosting.fits import fit, labels_for, table


@pytest.mark.parametrize("settings", [{}, {"monotone_constraints": (1, 0, -1), "gamma": 0.5}])
def test_the_best_allowed_candidate_is_the_split_that_was_made(backend, settings):
    x, signal = table(0, 900, 3, value_count=30, missing=0.1)
    y, extra = labels_for("multi:softprob", signal)
    model = fit(
        x, y, 2, objective="multi:softprob", max_depth=3, device="cpu", **extra, **settings
    ).model
    nodes = model.forest.tree_nodes(5)
    for index in np.flatnonzero(nodes["left"] > 0)[[0, -1]]:
        found = candidate_gains(backend, model, 5, index, gpuboost.DMatrix(x, y)).table
        best = found[np.argmax(found["gain"] * found["allowed"])]
        for field in ("feature", "threshold", "missing_left"):
            assert best[field] == nodes[index][field]
        assert best["gain"] == pytest.approx(nodes[index]["gain"], rel=1e-9)
        assert best["left_hessian"] == pytest.approx(nodes[nodes[index]["left"]]["hessian"])


def test_every_threshold_is_priced_by_the_formula(cpu_backend):
    x, y = np.arange(5.0)[:, None], np.array([1.0, 5, 1, 5, 3])
    model = fit(x, y, 1, base_score=0, max_depth=1, reg_lambda=0.1).model
    found = candidate_gains(cpu_backend, model, 0, 0, gpuboost.DMatrix(x, y)).table

    def score(labels):
        return labels.sum() ** 2 / (len(labels) + 0.1)

    expected = np.array([score(y[:cut]) + score(y[cut:]) - score(y) for cut in range(1, 5)])
    assert found["threshold"].tolist() == [1, 2, 3, 4]
    assert found["gain"] == pytest.approx(expected)
    assert found["allowed"].tolist() == (expected > 0).tolist()
