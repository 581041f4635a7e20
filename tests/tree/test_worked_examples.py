"""Trees against hand calculation, brute force and XGBoost."""

import numpy as np
import pytest

import gpuboost
from tests.boosting.fits import fit, fit_gradients, labels_for, table

FIVE_ROWS = np.array([[5.0], [10], [15], [20], [25]])
FIVE_GRADIENTS = [-2.18, -1.48, -0.08, 1.62, 2.12]


def five_row_tree(device, gamma):
    return fit_gradients(
        FIVE_ROWS, FIVE_GRADIENTS, [1] * 5, max_depth=1, gamma=gamma, device=device
    )


def test_five_rows_split_after_the_third(device):
    root, left, right = five_row_tree(device, gamma=1)
    assert 15 < root["threshold"] <= 20
    assert root["gain"] == pytest.approx(8.159433, abs=1e-6)
    assert [left["weight"], right["weight"]] == pytest.approx([0.935, -1.246667], abs=1e-6)


def test_gamma_is_compared_with_the_reported_gain(device):
    assert len(five_row_tree(device, gamma=8.15)) == 3
    with pytest.warns(UserWarning, match="gamma=8.17"):
        assert len(five_row_tree(device, gamma=8.17)) == 1


def test_leaves_correct_an_earlier_prediction(device):
    earlier = np.array([2.5, 2.8, 3.2, 4.5, 5.1])
    matrix = gpuboost.DMatrix(
        np.array([[0.0], [0], [1], [1], [1]]), [2, 3, 4, 5, 6], base_margin=earlier
    )
    booster = gpuboost.train({"eta": 1, "base_score": 0, "device": device}, matrix, 1)
    assert booster.model.forest.nodes["gain"][0] == pytest.approx(0.638333, abs=1e-6)
    assert booster.predict(matrix) - earlier == pytest.approx(
        [-0.1, -0.1, 0.55, 0.55, 0.55], abs=1e-6
    )


@pytest.mark.filterwarnings("ignore:No tree could split")
@pytest.mark.parametrize(("penalty", "weight"), [(0, -8), (0.5, -16 / 3), (1, -4), (3, -2)])
def test_lambda_shrinks_one_row(device, penalty, weight):
    nodes = fit_gradients(np.zeros((1, 1)), [8], [1], reg_lambda=penalty, device=device)
    assert nodes["weight"].tolist() == [weight]


def best_split_by_brute_force(x, gradient, hessian, alpha, least_hessian):
    def score(rows):
        return max(abs(gradient[rows].sum()) - alpha, 0) ** 2 / (hessian[rows].sum() + 1)

    best = (0, None)
    for values in x.T:
        for threshold in np.unique(values[~np.isnan(values)]):
            for left in (values < threshold, ~(values >= threshold)):
                if min(hessian[left].sum(), hessian[~left].sum()) >= least_hessian:
                    gain = score(left) + score(~left) - score(slice(None))
                    best = max(best, (gain, left), key=lambda split: split[0])
    return best


@pytest.mark.parametrize("seed", range(4))
def test_every_split_is_the_one_that_brute_force_finds(device, seed):
    x, signal = table(seed, 1500, 4, value_count=12, missing=0.1 * (seed % 2))
    gradient = signal.astype(np.float32).astype(float)
    hessian = np.random.default_rng(seed).integers(1, 9, len(x)) / 8
    alpha, least_hessian = seed, 20
    nodes = fit_gradients(
        x,
        gradient,
        hessian,
        max_depth=3,
        alpha=alpha,
        min_child_weight=least_hessian,
        device=device,
    )
    rows_of = {0: np.arange(len(x))}
    for index, node in enumerate(nodes[:7]):
        rows = rows_of[index]
        gain, left = best_split_by_brute_force(
            x[rows], gradient[rows], hessian[rows], alpha, least_hessian
        )
        assert node["gain"] == pytest.approx(gain, rel=1e-4)
        values = x[rows, node["feature"]]
        goes_left = np.where(np.isnan(values), node["missing_left"], values < node["threshold"])
        np.testing.assert_array_equal(goes_left, left)
        rows_of[node["left"]], rows_of[node["left"] + 1] = rows[left], rows[~left]


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "multi:softprob"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lambda": 5, "alpha": 0.5, "gamma": 0.4, "min_child_weight": 4},
        {"max_delta_step": 0.4},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 11},
        {"max_leaves": 11},
        {"interaction_constraints": "[[0, 1], [1, 2, 3]]"},
    ],
    ids=lambda settings: "-".join(settings) or "defaults",
)
def test_predictions_match_xgboost_when_every_value_has_a_bin(objective, settings):
    xgboost = pytest.importorskip("xgboost")
    x, signal = table(7, 3000, 6, value_count=40, missing=0.1)
    y, extra = labels_for(objective, signal)
    weight = np.random.default_rng(7).uniform(0.5, 2, len(x))
    params = {"objective": objective, "max_depth": 4, "nthread": 1, **extra, **settings}
    theirs = xgboost.train(params, xgboost.DMatrix(x, y, weight=weight), 8)
    ours = fit(x, y, 8, weight, device="cpu", **params)
    np.testing.assert_allclose(ours.inplace_predict(x), theirs.inplace_predict(x), atol=1e-4)
