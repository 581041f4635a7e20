"""Censored times, against SciPy's distributions, the textbook's partial likelihood and XGBoost."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpuboost
from tests.boosting.labelled import Case, assert_same_bits, random_case

NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
OBJECTIVES = {"survival:aft": "aft-nloglik", "survival:cox": "cox-nloglik"}
SMALL = {"max_depth": 2, "nthread": 1, "device": "cpu"}


def aft_case(noise, scale=1.3, **options):
    settings = {"aft_loss_distribution": noise, "aft_loss_distribution_scale": scale}
    return random_case("survival:aft", **settings, **options)


def aft_losses(case, margins):
    noise = NOISES[case.settings["aft_loss_distribution"]]
    scale, (lower, upper) = case.settings["aft_loss_distribution_scale"], case.labels
    with np.errstate(all="ignore"):
        low, high = (np.log(np.where(case.labels > 1e300, np.inf, case.labels)) - margins) / scale
        tails = np.where(low > 0, noise.sf(low) - noise.sf(high), noise.cdf(high) - noise.cdf(low))
        return -np.log(np.where(lower == upper, noise.pdf(low) / (scale * lower), tails))


def cox_loss(case, margins):
    labels = case.labels[0]
    at_risk = np.abs(labels) >= np.abs(labels[labels > 0, None])
    risk_sets = at_risk @ (np.exp(margins) * case.weights) + 1e-300
    return (np.log(risk_sets) - margins[labels > 0]) @ case.weights[labels > 0]


@pytest.mark.parametrize("noise", NOISES)
def test_aft_derivatives_match_finite_differences(backend, noise):
    case = aft_case(noise, weighted=True)
    case.margins *= 2 if noise == "extreme" else 6  # far into both tails
    above, at, below = (aft_losses(case, case.margins[0] + step) for step in (1e-3, 0, -1e-3))
    gradient, hessian = case.gradients(backend)[0].T
    np.testing.assert_allclose(gradient, ((above - below) / 2e-3).clip(-15, 15), 1e-5, 1e-7)
    np.testing.assert_allclose(hessian, ((above - 2 * at + below) / 1e-6).clip(0, 15), 1e-4, 1e-6)
    expected = np.average(at, weights=case.weights)
    np.testing.assert_allclose(case.score("aft-nloglik", backend), expected, 1e-11)


@pytest.mark.parametrize("noise", NOISES)
def test_aft_pulls_the_right_way_from_any_distance(cpu_backend, cuda_backend, noise):
    bounds = np.array([[2, 2], [2, 2 + 1e-9], [2, 3], [2, np.inf], [0, 3], [0, np.inf]]).T
    margins = np.array([-1e30, -900, -50, -9, 9, 50, 900, 1e30])
    case = aft_case(noise).but(labels=np.tile(bounds, 8), margins=margins.repeat(6))
    assert_same_bits(case.gradients(cuda_backend), found := case.gradients(cpu_backend))
    assert np.isfinite(found).all()
    gradients = found[0, :, 0].reshape(8, 6)
    assert (gradients[1:4, :4] < -0.5).all()
    assert (gradients[4:7, [0, 1, 2, 4]] > 0.5).all()
    assert not gradients[:, 5].any()


def test_cox_derivatives_match_finite_differences_with_ties_and_weights(backend):
    case = random_case("survival:cox", 80, weighted=True)
    case.labels = case.labels.round(1)
    at = cox_loss(case, case.margins[0])
    above, below = (
        np.array([cox_loss(case, margins) for margins in case.margins + step * np.eye(80)])
        for step in (1e-3, -1e-3)
    )
    gradient, hessian = case.gradients(backend)[0].T * case.weights
    np.testing.assert_allclose(gradient, (above - below) / 2e-3, 1e-5, 1e-6)
    np.testing.assert_allclose(hessian, (above - 2 * at + below) / 1e-6, 1e-5, 1e-6)
    events = case.weights[case.labels[0] > 0].sum()
    np.testing.assert_allclose(case.score("cox-nloglik", backend), at / events, 1e-12)


def test_cox_keeps_late_risk_sets_exact_beside_far_larger_early_ones(backend):
    case = Case({"objective": "survival:cox"}, [1, 2, 3, -4], [90, 0, -90, -90])
    np.testing.assert_allclose(case.gradients(backend)[0, :, 0], [0, 0, -0.5, 0.5], atol=1e-12)


@pytest.mark.parametrize(("objective", "metric"), OBJECTIVES.items())
def test_order_folds_and_backends_change_no_bit(cpu_backend, cuda_backend, objective, metric):
    case = random_case(objective, 200, weighted=True, folds=2)
    case.labels = case.labels if objective == "survival:aft" else case.labels.round(1)
    gradients, scores = case.gradients(cpu_backend), case.score(metric, cpu_backend)
    backwards = case.take(np.arange(200)[::-1])
    assert_same_bits(backwards.gradients(cuda_backend)[:, ::-1], gradients)
    assert_same_bits(backwards.score(metric, cuda_backend), scores)
    alone = case.but(margins=case.margins[1], membership=None).take(case.membership[1])
    assert_same_bits(alone.gradients(cpu_backend)[0], gradients[1, case.membership[1]])
    assert_same_bits(alone.score(metric, cpu_backend)[0], scores[1])


def test_cox_on_several_workers_is_refused_by_name(cpu_backend):
    def work(share, workers):
        with pytest.raises(ValueError, match="survival:cox on several workers"):
            share.loss(cpu_backend, workers)

    random_case("survival:cox").on_workers(cpu_backend, [9], work)


@pytest.mark.parametrize(
    ("objective", "labels", "message"),
    [
        ("survival:aft", [1, 2], "label_lower_bound"),
        ("survival:aft", [[1, 3], [1, 2]], "row 1 has 3 and 2"),
        ("survival:aft", [[0, 1], [0, 2]], "row 0 has 0 and 0"),
        ("survival:aft", [[1, 2], [np.inf, np.inf]], "finite upper bound"),
        ("survival:aft", [[0, 0], [1, 2]], "lower bound above 0"),
        ("survival:cox", [-1, -2], "needs an event"),
    ],
)
def test_unfit_times_are_errors_that_say_why(backend, objective, labels, message):
    with pytest.raises(ValueError, match=message):
        Case({"objective": objective}, labels).intercepts(backend)


def test_a_set_with_no_event_has_no_cox_score(backend):
    case = Case({"objective": "survival:cox"}, [-1, -2], [0, 1])
    assert np.isnan(case.score("cox-nloglik", backend))


def bounds_of(case):
    lower, upper = np.where(case.labels > 1e300, np.inf, case.labels)
    return {"label_lower_bound": lower, "label_upper_bound": upper}


@pytest.mark.parametrize("noise", [*NOISES, None])
def test_fits_and_scores_match_xgboost(noise):
    """From its intercept for AFT. For Cox with no ties or weights, where its gradient is wrong."""
    xgboost = pytest.importorskip("xgboost")
    if noise is None:
        case = random_case("survival:cox")
        fields, settings = {"label": case.labels[0]}, {}
    else:
        case = aft_case(noise, weighted=True)
        fields = {"weight": case.weights + 0.1, **bounds_of(case)}
        settings = {
            "base_score": 0.5,
            "eval_metric": ["aft-nloglik", "interval-regression-accuracy"],
        }
    features = np.c_[case.margins[0], np.sin(np.arange(300))].round(1)
    outcomes = []
    for library in (gpuboost, xgboost):
        matrix, history = library.DMatrix(features, **fields), {}
        params = {**SMALL, **case.settings, **settings}
        booster = library.train(params, matrix, 5, evals=[(matrix, "t")], evals_result=history)
        outcomes.append(np.concatenate([booster.predict(matrix), *history["t"].values()]))
    np.testing.assert_allclose(*outcomes, rtol=1e-4)


def test_bounds_go_with_their_rows():
    bounds, features = bounds_of(aft_case("normal")), np.arange(300.0)[:, None]
    matrix = gpuboost.DMatrix(features)
    for name, values in bounds.items():
        with pytest.raises(ValueError, match=r"no label|Give both"):
            gpuboost.train({**SMALL, "objective": "survival:aft"}, matrix, 1)
        matrix.set_float_info(name, values)
        np.testing.assert_array_equal(matrix.slice([6, 3]).get_float_info(name), values[[6, 3]])
    binned = gpuboost.QuantileDMatrix(features, **bounds)
    first, second = (
        gpuboost.train({**SMALL, "objective": "survival:aft"}, each, 2) for each in (matrix, binned)
    )
    assert_same_bits(first.predict(features), second.predict(features))
    with pytest.raises(ValueError, match="bounds but no label"):
        gpuboost.train(SMALL, matrix, 1)
    with pytest.raises(ValueError, match="row 0 has NaN"):
        matrix.set_info(label_upper_bound=np.full(300, np.nan))


def test_batches_give_their_bounds():
    bounds = bounds_of(aft_case("normal"))

    class Halves(gpuboost.DataIter):
        def reset(self):
            self.parts = [slice(150, 300), slice(150)]

        def next(self, input_data):
            if not self.parts:
                return False
            rows = self.parts.pop()
            input_data(data=np.ones((150, 1)), **{name: bounds[name][rows] for name in bounds})
            return True

    matrix = gpuboost.QuantileDMatrix(Halves())
    for name, values in bounds.items():
        np.testing.assert_array_equal(matrix.get_float_info(name), values)


def test_stratified_folds_need_no_label():
    matrix = gpuboost.DMatrix(np.arange(300.0)[:, None], **bounds_of(aft_case("normal")))
    scores = gpuboost.cv({**SMALL, "objective": "survival:aft"}, matrix, 2, stratified=True)
    assert scores["train-aft-nloglik-mean"].is_monotonic_decreasing


def clinics(objective, rows=1500):
    """Clinics differ in their patients' lives, and apart from that in how long they follow them."""
    random = np.random.default_rng(0)
    effects, follow_ups = random.normal(size=(2, 40))
    clinic = random.integers(40, size=rows)
    times, ends = random.exponential(np.exp(effects[clinic])), np.exp(follow_ups[clinic] + 0.5)
    frame = pd.DataFrame({"clinic": [f"c{each}" for each in clinic]})
    if objective == "survival:cox":
        return frame, np.where(times < ends, times, -ends), -effects[clinic]
    return frame, np.where(times < ends, times, [ends, ends * np.inf]).T, effects[clinic]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_an_estimator_learns_many_categories_from_censored_times(objective):
    frame, y, truth = clinics(objective)
    model = gpuboost.XGBRegressor(objective=objective, n_estimators=15, max_depth=2, device="cpu")
    model.fit(frame, y, eval_set=[(frame[:500], y[:500])], verbose=False)
    assert np.corrcoef(model.predict(frame, output_margin=True), truth)[0, 1] > 0.93
    last = model.evals_result()["validation_0"][OBJECTIVES[objective]][-1]
    assert model.score(frame[:500], y[:500]) == -last


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_batched_search_scores_as_separate_fits_do(objective):
    from sklearn.model_selection import RandomizedSearchCV

    frame, y, _ = clinics(objective, 200)
    model = gpuboost.XGBRegressor(objective=objective, n_estimators=2, max_depth=2, device="cpu")
    found, expected = (
        search(model, {"learning_rate": [0.1, 0.5]}, n_iter=2, cv=2, refit=False, random_state=0)
        .fit(frame, y)
        .cv_results_
        for search in (gpuboost.SearchCV, RandomizedSearchCV)
    )
    assert_same_bits(found["mean_test_score"], expected["mean_test_score"])


def test_a_custom_concordance_is_found_to_rise_with_hazards():
    frame, y, _ = clinics("survival:cox", 200)

    def concordance(hazards, matrix):
        earlier = (y[:, None] > 0) & (y[:, None] < np.abs(y))
        return "c", np.sign(hazards[:, None] - hazards)[earlier].mean()

    data, stop = gpuboost.DMatrix(frame, y), gpuboost.callback.EarlyStopping(rounds=9)
    options = {"custom_metric": concordance, "callbacks": [stop], "evals_result": (history := {})}
    model = gpuboost.train(
        {**SMALL, "objective": "survival:cox"}, data, 4, [(data, "t")], **options
    )
    assert model.best_score == max(history["t"]["c"]) > min(history["t"]["c"])
