import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

import gpuboost
from gpuboost.backends.cpu.losses import LOSSES
from gpuboost.backends.select import select_backend
from gpuboost.params import OBJECTIVES
from tests.boosting.labelled import Case, assert_same_bits, random_case

ALPHAS = np.array([[0.1], [0.5], [0.8]])

# Objective -> its settings, and the textbook's loss of margin m and label y.
SMOOTH = {
    "reg:squarederror": ({}, lambda m, y: (m - y) ** 2 / 2),
    "reg:squaredlogerror": ({}, lambda m, y: (np.log1p(m) - np.log1p(y)) ** 2 / 2),
    "reg:pseudohubererror": ({"huber_slope": 2}, lambda m, y: 4 * (np.hypot(1, (m - y) / 2) - 1)),
    "reg:logistic": ({}, lambda m, y: np.logaddexp(0, m) - y * m),
    "binary:logistic": (
        {"scale_pos_weight": 3},
        lambda m, y: -3 * y * np.log(expit(m)) - (1 - y) * np.log(expit(-m)),
    ),
    "count:poisson": ({"max_delta_step": 0}, lambda m, y: np.exp(m) - y * m),
    "reg:gamma": ({}, lambda m, y: y / np.exp(m) + m),
    "reg:tweedie": (
        {"tweedie_variance_power": 1.3},
        lambda m, y: y * np.exp(m) ** -0.3 / 0.3 + np.exp(m) ** 0.7 / 0.7,
    ),
}
KINKED = {
    "reg:absoluteerror": lambda m, y: np.abs(m - y),
    "reg:quantileerror": lambda m, y: np.maximum(ALPHAS * (y - m), (ALPHAS - 1) * (y - m)),
}


def differences(loss, step=1e-4):
    above, at, below = loss(step), loss(0.0), loss(-step)
    return (above - below) / (2 * step), (above - 2 * at + below) / step**2


@pytest.mark.parametrize("objective", SMOOTH)
def test_derivatives_match_finite_differences(backend, objective):
    settings, loss = SMOOTH[objective]
    case = random_case(objective, targets=2, **settings)
    slope, curvature = differences(lambda step: loss(case.margins + step, case.labels))
    gradients = case.gradients(backend)
    np.testing.assert_allclose(gradients[..., 0], slope, rtol=1e-5, atol=1e-7)
    if objective in ("reg:pseudohubererror", "reg:squaredlogerror"):
        secant = slope / (case.margins - case.labels)
        overshoot = 16 if objective == "reg:squaredlogerror" else 1.875 / 0.3
        curvature = np.where(overshoot * curvature < secant, secant, curvature)
    np.testing.assert_allclose(gradients[..., 1], curvature, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("objective", KINKED)
def test_kinked_losses_have_their_slope_and_a_hessian_of_one(backend, objective):
    case = random_case(objective)
    slope, _ = differences(lambda step: KINKED[objective](case.margins + step, case.labels), 1e-7)
    gradients = case.gradients(backend)
    near = np.abs(case.margins - case.labels) < 0.02 * np.ptp(case.labels)
    np.testing.assert_allclose(gradients[..., 0][~near], slope[~near], atol=1e-6)
    assert near.mean() < 0.2
    assert (gradients[..., 1] == 1).all()


def test_a_sign_fades_within_a_fiftieth_of_the_labels_spread(backend):
    labels, errors = np.repeat([0.0, 100.0], 4), [-3, -1, 0, 0.5, 1, 2, 3, 9]
    case = Case({"objective": "reg:absoluteerror"}, labels, labels + errors)
    assert case.gradients(backend)[0, :, 0].tolist() == [-1, -0.5, 0, 0.25, 0.5, 1, 1, 1]


@pytest.mark.parametrize("alpha", [0.1, 0.9])
def test_a_quantile_of_tied_labels_does_not_stall(alpha):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = np.digitize(2 * X[:, 0] + np.sin(2 * X[:, 1]), [-2, 0, 2])
    params = {"objective": "reg:quantileerror", "quantile_alpha": alpha, "device": "cpu"}
    booster = gpuboost.train(params, gpuboost.DMatrix(X, y), 60)
    assert np.abs(booster.predict(X) - y).mean() < 0.3  # bare signs stop near 0.7


@pytest.mark.parametrize("kind", LOSSES)
def test_each_twins_gradient_is_the_slope_of_its_own_loss(kind):
    margins, labels = np.random.default_rng(0).uniform(0.1, 0.9, (2, 200))
    formula = LOSSES[kind](1.4)
    slope, _ = differences(lambda step: formula.loss(margins + step, labels), 1e-7)
    np.testing.assert_allclose(formula.derivatives(margins, labels)[0], slope, atol=1e-7)


def test_softmax_has_xgboosts_doubled_hessian(backend):
    case = random_case("multi:softprob", num_class=4)
    is_label = case.labels == np.arange(4)[:, None]
    gradients = case.gradients(backend)
    for output, direction in enumerate(np.eye(4)[..., None]):

        def loss(step, direction=direction):
            margins = case.margins + step * direction
            return logsumexp(margins, axis=0) - (margins * is_label).sum(axis=0)

        slope, curvature = differences(loss)
        np.testing.assert_allclose(gradients[output, :, 0], slope, atol=1e-6)
        np.testing.assert_allclose(gradients[output, :, 1], 2 * curvature, atol=1e-5)


def test_the_hinge_has_its_slope_and_a_hessian_where_it_slopes(backend):
    case = random_case("binary:hinge", targets=2)
    signs = 2 * case.labels - 1
    slope, _ = differences(lambda step: np.maximum(1 - (case.margins + step) * signs, 0), 1e-7)
    np.testing.assert_allclose(case.gradients(backend), np.dstack([slope, slope**2]), atol=1e-6)


def test_stacked_expectiles_have_the_slope_of_their_total_loss(backend):
    case = random_case("reg:expectileerror")
    gradients = case.gradients(backend)
    for output, direction in enumerate(np.eye(3)[..., None]):

        def loss(step, direction=direction):
            first, *gaps = case.margins + step * direction
            errors = np.cumsum([first, *np.logaddexp(0, gaps)], axis=0) - case.labels
            return (np.abs(ALPHAS - (errors > 0)) * errors**2 / 2).sum(axis=0)

        np.testing.assert_allclose(gradients[output, :, 0], differences(loss, 1e-6)[0], atol=1e-5)


@pytest.mark.parametrize("length", [9, 140])
def test_a_pair_counts_by_the_average_precision_that_a_swap_changes(backend, length):
    random = np.random.default_rng(0)
    labels, margins = (np.arange(length) % 7 % 4 == 1) * 1.0, -np.sort(random.random(length))
    plain = {"lambdarank_normalization": False, "lambdarank_score_normalization": False}
    case = Case({"objective": "rank:map", "lambdarank_num_pair_per_sample": 4, **plain}, labels)

    def average_precision(hits):
        return (hits * hits.cumsum() / np.arange(1, length + 1)).sum() / hits.sum()

    expected = np.zeros(length)
    for hit, miss in np.argwhere(labels[:, None] > labels):
        if min(hit, miss) < 4:
            swapped = labels.copy()
            swapped[[hit, miss]] = 0, 1
            change = abs(average_precision(swapped) - average_precision(labels))
            expected[[miss, hit]] += change * expit(margins[miss] - margins[hit]) * np.r_[1, -1]
    found = case.but(margins=margins).gradients(backend)[0, :, 0]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_poissons_hessian_is_damped_by_max_delta_step(backend):
    case = random_case("count:poisson")
    np.testing.assert_allclose(case.gradients(backend)[..., 1], np.exp(case.margins + 0.7), 1e-6)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("row_count", [1, 777])
def test_backends_give_the_same_bits(cpu_backend, cuda_backend, objective, row_count):
    case = random_case(objective, row_count, folds=3 * (row_count > 1), scale_pos_weight=2.5)
    case.margins[:, :12] *= [1, 0, -0.0, 1e-42, 30, 90, 100, 104, 200, 900, 1e6, 1e30][:row_count]
    assert_same_bits(case.gradients(cuda_backend), case.gradients(cpu_backend))
    case.margins = case.margins[: case.objective().output_count]
    assert_same_bits(case.predictions(cuda_backend), case.predictions(cpu_backend))


def test_threads_give_the_same_bits(cpu_backend):
    case, threaded = random_case("multi:softprob", 180_000), select_backend("cpu", 3)
    assert_same_bits(case.gradients(threaded), case.gradients(cpu_backend))
    assert_same_bits(case.score("mlogloss", threaded), case.score("mlogloss", cpu_backend))


def test_confident_rows_keep_finite_gradients_and_positive_hessians(backend):
    case = Case({"objective": "binary:logistic"}, [0, 1, 0, 1], [-1e4, -1e4, -95, 1e4])
    gradient, hessian = case.gradients(backend)[0].T
    np.testing.assert_array_equal(gradient, [0, -1, 0, 0])  # the third would be subnormal
    assert (hessian > 0).all()


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        ("reg:squarederror", lambda m: m),
        ("binary:logitraw", lambda m: m),
        ("binary:logistic", expit),
        ("count:poisson", np.exp),
        ("reg:quantileerror", lambda m: np.sort(m, axis=1)),
        ("multi:softprob", lambda m: softmax(m, axis=1)),
        ("multi:softmax", lambda m: m.argmax(axis=1, keepdims=True)),
    ],
)
def test_predictions(backend, objective, expected):
    case = random_case(objective)
    case.margins[:, 0] = 0.25
    np.testing.assert_allclose(case.predictions(backend), expected(case.margins.T), rtol=1e-14)
    assert len(case.take(slice(0)).predictions(backend)) == 0
