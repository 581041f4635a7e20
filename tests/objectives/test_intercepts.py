import json

import numpy as np
import pytest
from scipy.special import expit

from gpuboost.params import OBJECTIVES
from tests.boosting.labelled import Case, assert_same_bits, random_case

FITTED = [name for name in OBJECTIVES if not name.startswith(("rank:", "survival:cox"))]
QUANTILES = ["reg:absoluteerror", "reg:quantileerror"]
AS_XGBOOST = ["binary:hinge", "reg:expectileerror"]  # whose intercept is not the best constant


def with_base_margin(case):
    return case.but(base_margin=case.margins[: case.objective().output_count] + 2)


@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize(
    "objective", [name for name in FITTED if name not in QUANTILES + AS_XGBOOST]
)
def test_the_gradients_sum_to_zero_at_the_intercept(cpu_backend, objective, offset):
    case = random_case(objective, weighted=True)
    case = with_base_margin(case) if offset else case
    start = case.base_margin if offset else np.zeros_like(case.margins)
    at_intercept = case.but(margins=start + case.intercepts(cpu_backend).T)
    gradients = at_intercept.gradients(cpu_backend)[..., 0]
    np.testing.assert_allclose(np.average(gradients, 1, case.weights), 0, atol=3e-6)


@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e20])
def test_quantile_intercepts_are_weighted_quantiles(backend, scale):
    case = random_case("reg:quantileerror", weighted=True)
    case.labels = (case.labels + 1e9) * scale
    expected = np.quantile(
        case.labels[0], [0.1, 0.5, 0.8], weights=case.weights, method="inverted_cdf"
    )
    np.testing.assert_array_equal(case.intercepts(backend)[0], expected)


@pytest.mark.parametrize(
    "labels", [[5], [-1, 2], [1, 1, 4, 4], [-9, 1, 1 + 2**-20, 3e9], [0, 1, 7]]
)
def test_an_even_median_lies_halfway(backend, labels):
    assert Case({"objective": "reg:absoluteerror"}, labels).intercepts(backend) == np.median(labels)


@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "reg:squarederror"},
        {"objective": "reg:squarederror", "scale_pos_weight": 3},
        {"objective": "binary:logistic"},
        {"objective": "binary:logistic", "scale_pos_weight": 3},
        {"objective": "binary:logistic", "base_score": 0.3},
        {"objective": "binary:hinge"},
        {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.5, 0.9]},
        {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.9], "base_score": 2},
        {"objective": "count:poisson"},
        {"objective": "count:poisson", "base_score": 2},
        {"objective": "multi:softprob", "num_class": 3},  # one class is absent
    ],
    ids=json.dumps,
)
def test_intercepts_match_xgboost(cpu_backend, settings):
    xgboost = pytest.importorskip("xgboost")
    case = random_case("binary:logistic", weighted=True).but(settings=settings)
    matrix = xgboost.DMatrix(np.zeros((300, 1)), case.labels[0], weight=case.weights)
    booster = xgboost.train({**settings, "eta": 0, "nthread": 1}, matrix, 1)
    expected = booster.predict(matrix, output_margin=True, strict_shape=True)[:1]
    np.testing.assert_allclose(case.intercepts(cpu_backend), expected, atol=1e-5)


@pytest.mark.parametrize("objective", FITTED)
def test_backends_give_the_same_bits(cpu_backend, cuda_backend, objective):
    case = with_base_margin(random_case(objective, 150, weighted=True, folds=2))
    assert_same_bits(case.intercepts(cuda_backend), case.intercepts(cpu_backend))


@pytest.mark.parametrize("objective", FITTED)
def test_order_partition_and_folds_change_no_bit(cpu_backend, objective):
    case = with_base_margin(random_case(objective, weighted=True, folds=3))
    case.weights *= 10 ** np.linspace(0, 12, 300)
    expected = case.intercepts(cpu_backend)
    assert_same_bits(case.take(np.arange(300)[::-1]).intercepts(cpu_backend), expected)
    for found in case.on_workers(cpu_backend, [70, 70], lambda c, w: c.intercepts(cpu_backend, w)):
        assert_same_bits(found, expected)
    alone = case.take(case.membership[1]).but(membership=None)
    assert_same_bits(alone.intercepts(cpu_backend)[0], expected[1])


@pytest.mark.parametrize("objective", ["binary:logistic", "reg:absoluteerror"])
def test_workers_on_a_gpu_agree_even_with_no_rows(cuda_backend, objective):
    case = random_case(objective, 100, weighted=True)
    for found in case.on_workers(cuda_backend, [0, 9], lambda c, w: c.intercepts(cuda_backend, w)):
        assert_same_bits(found, case.intercepts(cuda_backend))


@pytest.mark.parametrize("objective", FITTED)
def test_whole_weights_act_as_repeated_rows(cpu_backend, objective):
    case, counts = random_case(objective, 60), np.arange(60) % 4
    repeated = case.take(np.arange(60).repeat(counts)).intercepts(cpu_backend)
    np.testing.assert_allclose(case.but(weights=counts).intercepts(cpu_backend), repeated, 1e-12)


def test_an_intercept_is_fitted_on_top_of_log_exposure(backend):
    random = np.random.default_rng(0)
    exposure = random.uniform(1e3, 1e6, 200)
    counts = random.poisson(exposure * 2e-5)
    case = Case({"objective": "count:poisson"}, counts, base_margin=np.log(exposure))
    rate = np.exp(case.intercepts(backend))
    np.testing.assert_allclose(rate, counts.sum() / exposure.sum(), rtol=1e-10)
    assert case.but(settings={**case.settings, "base_score": 3}).intercepts(backend) == 0


def test_the_huber_intercept_ignores_an_outlier_at_any_scale(cpu_backend):
    for scale, offset in [(1, 0), (1e4, 0), (1, 1e9), (1e20, 0)]:
        labels = np.append(np.linspace(-1, 1, 100), 1e9) * scale + offset
        found = Case({"objective": "reg:pseudohubererror"}, labels).intercepts(cpu_backend)
        assert abs(found - offset) < 0.03 * scale


def test_a_rare_class_keeps_its_base_rate(cpu_backend):
    case = Case({"objective": "binary:logistic"}, np.arange(2_000_000) == 5)
    np.testing.assert_allclose(expit(case.intercepts(cpu_backend)), 5e-7, rtol=1e-12)


def test_a_label_that_never_occurs_among_several_has_a_finite_intercept(backend):
    case = Case({"objective": "binary:logistic"}, [[0, 0], [1, 1], [0, 1]])
    np.testing.assert_allclose(expit(case.intercepts(backend)), [[0, 1, 0.5]], atol=2e-6)


def test_checking_labels_and_fitting_the_intercept_waits_twice(emulator):
    case = random_case("binary:logistic", weighted=True)
    targets = case.targets(emulator)
    emulator.counters.reset()
    case.objective().bind(emulator, targets).intercepts()
    assert emulator.counters.synchronisations <= 2
    assert emulator.counters.bytes_downloaded < 2000


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({"objective": "binary:logistic"}, [1, -1, -1], "from 0 to 1.* 2 .*-1 in row 1"),
        ({"objective": "reg:logistic"}, [0.5, 1.5], "from 0 to 1"),
        ({"objective": "count:poisson"}, [0, -2], "0 or more"),
        ({"objective": "reg:tweedie"}, [0, -2], "0 or more"),
        ({"objective": "reg:gamma"}, [1, 0], "above 0"),
        ({"objective": "reg:squaredlogerror"}, [0, -1], "above -1"),
        ({"objective": "rank:ndcg"}, [0, 32], "ndcg_exp_gain"),
        ({"objective": "multi:softmax", "num_class": 3}, [0, 3], "num_class is 3"),
        ({"objective": "multi:softmax", "num_class": 3}, [0, 1.5], "whole numbers"),
        ({"objective": "multi:softmax", "num_class": 3}, [[0, 1], [1, 0]], "2 columns"),
        ({"objective": "binary:logistic", "base_score": 1}, [0, 1], "base_score"),
        ({"objective": "count:poisson", "base_score": 0}, [0, 1], "base_score"),
        ({"base_score": [1, 2]}, [0, 1], "base_score has 2"),
        ({}, [1e300, 1], "Scale them down"),
        ({"objective": "reg:absoluteerror"}, [1e50], "Scale them down"),
    ],
)
def test_unfit_labels_are_errors_that_say_why(backend, settings, labels, message):
    with pytest.raises(ValueError, match=message):
        Case(settings, labels).intercepts(backend)


def test_one_workers_bad_label_is_every_workers_error(cpu_backend):
    def work(share, workers):
        with pytest.raises(ValueError, match="7 in row 2"):
            share.loss(cpu_backend, workers)

    Case({"objective": "binary:logistic"}, np.array([0, 1, 7])).on_workers(cpu_backend, [2], work)


def test_a_base_margin_of_the_wrong_width_is_an_error(cpu_backend):
    with pytest.raises(ValueError, match="base_margin has 1"):
        random_case("multi:softprob").but(base_margin=np.zeros(300)).loss(cpu_backend)
