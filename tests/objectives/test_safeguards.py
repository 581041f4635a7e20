"""Labels on which plain Newton steps, or plain quantiles of leaves, diverge or stall."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

import gpuboost
from tests.boosting.labelled import Case, assert_same_bits

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 2)).round(1)
SIGNAL, NOISE, CHANCE = X.sum(axis=1), RANDOM.exponential(size=3000), RANDOM.random(3000)
TRAIN, TEST = slice(1500), slice(1500, None)
DECADES = np.exp(1.5 * SIGNAL) * NOISE
MOSTLY_ZEROS = (np.where(X[:, 0] > 1.2, 0.8, 0.01) > CHANCE) * 100 * NOISE
RARE = (expit(6 * X[:, 0] - 16) > CHANCE) * 1.0

HARD = {
    "gamma": ({"objective": "reg:gamma"}, DECADES),
    "tweedie": ({"objective": "reg:tweedie", "tweedie_variance_power": 1.95}, DECADES),
    "tiny counts": ({"objective": "count:poisson"}, 1e-7 * np.exp(SIGNAL / 2)),
    "huber": ({"objective": "reg:pseudohubererror"}, 1e5 * SIGNAL),
    "huber outliers": ({"objective": "reg:pseudohubererror"}, SIGNAL + 1e9 * (CHANCE < 0.01)),
    "squared log": ({"objective": "reg:squaredlogerror"}, 1e5 * np.exp(SIGNAL / 2)),
    "quantile": ({"objective": "reg:quantileerror", "quantile_alpha": 0.1}, MOSTLY_ZEROS),
    "logistic": ({"objective": "binary:logistic", "lambda": 0}, RARE),
    "softmax": ({"objective": "multi:softprob", "num_class": 3, "lambda": 0}, 2 * RARE),
}


def fit(name, rounds=30, **settings):
    params, labels = HARD[name]
    matrix = gpuboost.DMatrix(X[TRAIN], labels[TRAIN])
    return gpuboost.train({"device": "cpu", "nthread": 1, **params, **settings}, matrix, rounds)


def held_out(name):
    return HARD[name][1][TEST], fit(name).inplace_predict(X[TEST])


@pytest.mark.parametrize(("name", "power"), [("gamma", 2), ("tweedie", 1.95)])
def test_labels_over_several_decades_do_not_diverge(name, power):
    labels, found = held_out(name)
    truth = metrics.mean_tweedie_deviance(labels, np.exp(1.5 * SIGNAL[TEST]), power=power)
    assert metrics.mean_tweedie_deviance(labels, found, power=power) < 1.5 * truth


@pytest.mark.parametrize("name", ["tiny counts", "huber", "squared log"])
def test_the_labels_unit_does_not_stall_a_fit(name):
    labels, found = held_out(name)
    assert np.abs(found - labels).mean() < 0.15 * np.abs(np.median(labels) - labels).mean()


@pytest.mark.parametrize(
    ("name", "power", "eta"), [("gamma", 2, 0.05), ("gamma", 2, 0.06), ("tweedie", 1.95, 0.05)]
)
def test_a_small_learning_rate_does_not_stall(name, power, eta):
    found = fit(name, 50, eta=eta, max_depth=3).inplace_predict(X[TEST])
    assert metrics.mean_tweedie_deviance(DECADES[TEST], found, power=power) < 2


@pytest.mark.parametrize(("eta", "longest"), [(0.02, 0.15), (0.1, 0.15), (0.3, 0.15), (1, 0.5)])
def test_damping_bounds_the_step_and_not_the_weight(backend, eta, longest):
    def falls(settings, labels):
        case = Case({**settings, "eta": eta}, labels, np.linspace(-20, 20, len(labels)))
        gradient, hessian = case.gradients(backend)[0].T
        return eta * gradient / hessian

    assert falls(HARD["gamma"][0], DECADES).max() == pytest.approx(longest)
    tweedie = falls(HARD["tweedie"][0], MOSTLY_ZEROS)
    assert tweedie.max() <= longest
    np.testing.assert_allclose(tweedie[MOSTLY_ZEROS == 0], longest / 2, rtol=1e-6)


def test_each_candidate_is_damped_by_its_own_rate():
    matrix = gpuboost.DMatrix(X[:300], DECADES[:300])
    candidates = [{**HARD["gamma"][0], "max_depth": 2, "eta": eta} for eta in (0.02, 0.1, 0.3)]
    together = gpuboost.cv_many(candidates, matrix, 2, 2, as_pandas=False)
    assert together == [gpuboost.cv(each, matrix, 2, 2, as_pandas=False) for each in candidates]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_damping_follows_a_schedule_as_it_does_a_continued_fit(cuda_backend, device):
    matrix, rates = gpuboost.DMatrix(X[:300], DECADES[:300]), [0.3, 0.3, 0.05, 0.1]
    params, continued = {**HARD["gamma"][0], "max_depth": 2}, None
    for eta in rates:
        continued = gpuboost.train(
            {**params, "eta": eta, "device": "cpu"}, matrix, 1, xgb_model=continued
        )
    schedule = gpuboost.callback.LearningRateScheduler(rates)
    scheduled = gpuboost.train({**params, "device": device}, matrix, 4, callbacks=[schedule])
    assert_same_bits(scheduled.predict(matrix), continued.predict(matrix))


def test_a_low_quantile_of_mostly_zeros_stays_near_zero():
    labels, found = held_out("quantile")
    loss, least = (metrics.mean_pinball_loss(labels, p, alpha=0.1) for p in (found, 0 * found))
    assert loss < 1.05 * least


@pytest.mark.parametrize(("sign", "alpha"), [(1, 0.9), (-1, 0.1)])
def test_one_outlier_among_mostly_zeros_does_not_set_a_leaf(sign, alpha):
    labels = (CHANCE < 0.05) * NOISE
    features = np.zeros((len(labels), 1))
    labels[:2], features[:2] = (1e6, 0), 1
    params = {"objective": "reg:quantileerror", "quantile_alpha": alpha}
    booster = gpuboost.train(params, gpuboost.DMatrix(features, sign * labels), 3)
    assert np.abs(booster.inplace_predict(features[:1])) < 10


@pytest.mark.parametrize("name", ["logistic", "softmax"])
@pytest.mark.parametrize("eta", [0.3, 1])
def test_a_rare_class_moves_a_margin_by_at_most_four_a_tree(name, eta):
    booster = fit(name, 1, eta=eta, min_child_weight=0.1)
    margins = booster.inplace_predict(X, predict_type="margin").reshape(len(X), -1)[:, -1]
    assert 4 < np.ptp(margins) < 4.1 + eta  # the common rows step down by eta
    nodes = booster.trees_to_dataframe()
    assert nodes["Weight"].max() == pytest.approx(4 / eta)
    for tree, own in nodes.groupby("Tree"):
        assert booster.structure_score(tree) == pytest.approx(
            own["Score"].iloc[0] - own["Gain"][own["Feature"] != "Leaf"].sum() / 2
        )


def test_a_margin_below_minus_one_is_pulled_back(backend):
    case = Case({"objective": "reg:squaredlogerror"}, [3.0, 1.0], [[-500.0, -1.0]])
    gradient, hessian = case.gradients(backend)[0].T
    np.testing.assert_allclose(case.margins - gradient / hessian, [[3, 1]], rtol=1e-4)


@pytest.mark.parametrize("name", HARD)
def test_backends_give_the_same_model(cuda_backend, name):
    on_gpu, on_cpu = (fit(name, 2, max_depth=2, device=device) for device in ("cuda", "cpu"))
    assert on_gpu.save_raw() == on_cpu.save_raw()


@pytest.mark.parametrize("name", ["gamma", "tiny counts", "huber", "squared log", "quantile"])
def test_each_fold_is_safeguarded_by_its_own_labels(backend, name):
    params, labels = HARD[name]
    membership = np.arange(200) // 100 == np.arange(2)[:, None]
    labels = np.r_[labels[:100], 1 + NOISE[:100] / 10]
    case = Case(params, labels, np.ones((2, 200))).but(membership=membership)
    for fold, rows in enumerate(membership):
        alone = Case(params, labels[rows], np.ones(100))
        assert_same_bits(case.gradients(backend)[fold, rows], alone.gradients(backend)[0])


@pytest.mark.parametrize("weight", [None, 1000.0])
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
        {"objective": "reg:pseudohubererror"},
    ],
    ids=lambda params: params["objective"],
)
def test_scattered_outliers_do_not_set_leaves(params, weight):
    labels = SIGNAL + 0.3 * NOISE + 1e9 * (CHANCE < 0.01)
    matrix = gpuboost.DMatrix(X[TRAIN], labels[TRAIN], weight=weight and np.full(1500, weight))
    found = gpuboost.train(params, matrix, 30).inplace_predict(X[TEST])
    assert np.abs(found - SIGNAL[TEST]).mean() < 1


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:pseudohubererror"])
@pytest.mark.parametrize("far", [100, 1e4])
def test_a_small_group_far_from_the_rest_is_learnt(objective, far):
    group = np.arange(1500.0)[:, None] < 20
    matrix = gpuboost.DMatrix(group, far * group[:, 0] + 10 * NOISE[TRAIN] * (far > 100))
    found = gpuboost.train({"objective": objective, "eta": 1}, matrix, 30).inplace_predict(group)
    assert found[0] == pytest.approx(far, rel=0.01)


@pytest.mark.parametrize(
    ("outliers", "reg_lambda", "step"), [(2, 1, 0.25), (8, 1, 4), (2, 0, 0.25), (32, 1, 1e6)]
)
def test_a_leafs_limit_grows_with_the_square_of_its_rows(device, outliers, reg_lambda, step):
    """The median is 0, and the outer deciles are 1 apart."""
    labels = np.tile([-0.5, 0, 0, 0.5], 100)
    labels[:outliers] = 1e6
    params = {"objective": "reg:absoluteerror", "eta": 1, "lambda": reg_lambda, "device": device}
    for sign in (1, -1):
        booster = gpuboost.train(params, gpuboost.DMatrix(labels[:, None] > 1, sign * labels), 1)
        assert booster.inplace_predict([[1.0]]) == pytest.approx(sign * step)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_heavy_tail_is_followed_to_its_last_row(device, sign, offset):
    """That row lies 1,000 spreads out, and the rows before it lead the way."""
    ranks = np.arange(200.0)[:, None]
    labels = sign * (200 / (ranks[:, 0] + 1)) ** 2.2
    matrix = gpuboost.DMatrix(ranks, offset + labels, base_margin=np.full(200, offset))
    params = {"objective": "reg:absoluteerror", "eta": 1, "lambda": 0, "device": device}
    booster = gpuboost.train({**params, "max_depth": 3}, matrix, 12)
    assert booster.predict(matrix)[0] - offset == pytest.approx(labels[0], rel=0.01)


@pytest.mark.parametrize(
    ("objective", "reg_lambda"),
    [("reg:absoluteerror", 0), ("reg:absoluteerror", 1), ("reg:pseudohubererror", 1)],
)
def test_a_heavy_outlier_counts_as_one_row(objective, reg_lambda):
    labels, weights = SIGNAL + 0.3 * NOISE + 1e9 * (CHANCE < 0.01), np.exp(2 * NOISE[TEST])
    matrix = gpuboost.DMatrix(X[TRAIN], labels[TRAIN], weight=weights)
    booster = gpuboost.train({"objective": objective, "lambda": reg_lambda}, matrix, 30)
    assert np.abs(booster.inplace_predict(X[TEST]) - SIGNAL[TEST]).mean() < 1


def test_only_a_far_rows_weight_is_capped(backend):
    labels, weights = np.r_[NOISE[:97], 1e3, 1e3, 1], np.r_[np.full(98, 2.0), 50, 50]
    case = Case({"objective": "reg:pseudohubererror"}, labels, np.full(100, 0.5), weights)
    light, heavy, near = case.gradients(backend)[0, -3:] * weights[-3:, None]
    np.testing.assert_allclose(heavy, light, rtol=1e-6)
    assert near[0] / light[0] == pytest.approx(25 * 0.5 / np.hypot(0.5, 1), rel=1e-5)


def test_backends_count_the_same_votes(cuda_backend):
    labels = np.exp(2 * SIGNAL) + 1e6 * (CHANCE < 0.02)
    fields = {"weight": NOISE[:200].round(), "base_margin": 100 * X[:200]}
    matrix = gpuboost.DMatrix(X[:200], labels[:200], **fields)
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.5, 0.9], "max_depth": 3}
    params |= {"subsample": 0.8, "num_parallel_tree": 2}
    on_gpu, on_cpu = (
        gpuboost.cv({**params, "device": device}, matrix, 2, 2, as_pandas=False)
        for device in ("cuda", "cpu")
    )
    assert on_gpu == on_cpu


@pytest.mark.parametrize("eta", [0.15, 0.3, 1])
def test_pseudo_huber_does_not_swing_around_groups_of_equal_labels(eta):
    labels = np.tile([5.0, 8, 12], 400)
    matrix = gpuboost.DMatrix(labels[:, None], labels)
    booster = gpuboost.train({"objective": "reg:pseudohubererror", "eta": eta}, matrix, 40)
    np.testing.assert_allclose(booster.predict(matrix), labels, atol=0.05)
