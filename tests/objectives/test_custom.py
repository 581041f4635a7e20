import numpy as np
import pytest
from scipy.special import expit, softmax

import gpuboost
from tests.boosting.labelled import assert_same_bits

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(120, 3)).round(1)
LABELS = FEATURES[:, 0] + RANDOM.normal(size=120)
CLASSES = np.digitize(LABELS, [-0.5, 0.5])


def train(device="cpu", labels=LABELS, settings=(), **keywords):
    matrix = gpuboost.DMatrix(FEATURES, labels)
    settings = {"device": device, "max_depth": 2, "base_score": 0.5, **dict(settings)}
    booster = gpuboost.train(
        settings, matrix, 3, evals=[(matrix, "all")], verbose_eval=False, **keywords
    )
    return booster.predict(matrix)


def squared_error(margins, matrix):
    return margins - LABELS, np.ones(len(margins), int)


def test_a_custom_objective_gives_the_built_in_ones_model(device):
    assert_same_bits(train(device, obj=squared_error), train())


@pytest.mark.parametrize("lay_out", [np.asarray, np.asfortranarray, np.ravel, np.ndarray.tolist])
def test_classes_come_and_go_by_row(device, lay_out):
    def cross_entropy(margins, matrix):
        chances = softmax(margins, axis=1)
        return lay_out(chances - np.eye(3)[CLASSES]), lay_out(2 * chances * (1 - chances))

    settings = {"objective": "multi:softprob", "num_class": 3}
    found = train(device, CLASSES, settings, obj=cross_entropy)
    np.testing.assert_allclose(found, train("cpu", CLASSES, settings), rtol=1e-6)


def test_as_in_xgboost_it_starts_at_a_half_and_applies_weights_itself():
    xgboost = pytest.importorskip("xgboost")

    def predict(library):
        matrix = library.DMatrix(FEATURES, LABELS, weight=np.arange(120) % 3 + 1)
        return library.train({"max_depth": 2}, matrix, 3, obj=squared_error).predict(matrix)

    np.testing.assert_allclose(predict(gpuboost), predict(xgboost), atol=1e-4)


def test_on_device_functions_get_and_may_return_device_arrays(to_device, to_host):
    @gpuboost.on_device
    def objective(margins, matrix):
        both = to_device(np.column_stack(squared_error(to_host(margins), matrix)))
        return both[:, 0], to_device(np.ones(120, np.float32))

    @gpuboost.on_device
    def metric(predictions, matrix):
        return "top", to_host(predictions).max()

    log = {}
    found = train("cuda", obj=objective, custom_metric=metric, evals_result=log)
    assert_same_bits(found, train())
    assert log["all"]["top"][-1] == pytest.approx(found.max())


def test_a_function_may_write_to_its_margins():
    def in_place(margins, matrix):
        margins -= LABELS
        return margins, np.ones(120)

    assert_same_bits(train(obj=in_place), train())


def test_negative_hessians_are_floored(device):
    def concave(hessian):
        return lambda margins, matrix: (margins - LABELS, np.where(LABELS > 1, hessian, 1.0))

    np.testing.assert_allclose(train(device, obj=concave(-5.0)), train(obj=concave(0.0)), 1e-9)


def test_each_fold_calls_it_with_its_own_rows(device):
    def objective(margins, matrix):
        assert len(margins) == matrix.num_row() == 80
        return margins - matrix.get_label(), np.ones(80)

    def scores(**keywords):
        settings = {"device": device, "max_depth": 2, "base_score": 0.5}
        return gpuboost.cv(settings, gpuboost.DMatrix(FEATURES, LABELS), 2, nfold=3, **keywords)

    np.testing.assert_allclose(scores(obj=objective), scores(), rtol=1e-5)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda g, h: (g[1:], h), ValueError, r"gradient has shape \(119,\).*\(120,\)"),
        (lambda g, h: (g, 1.0), ValueError, r"hessian has shape \(\)"),
        (lambda g, h: (g * np.nan, h), ValueError, "NaN"),
        (lambda g, h: (g, h * np.nan), ValueError, "NaN"),
        (lambda g, h: (g, h * 1e300), ValueError, "too large"),
        (lambda g, h: g, TypeError, "pair"),
        (lambda g, h: (g, ["one"] * 120), TypeError, "numbers"),
    ],
)
def test_a_bad_result_is_an_error_that_names_the_round(device, spoil, error, message):
    rounds = iter(range(3))

    def objective(margins, matrix):
        result = squared_error(margins, matrix)
        return spoil(*result) if next(rounds) == 1 else result

    with pytest.raises(error, match=message) as raised:
        train(device, obj=objective)
    assert "round 1" in str(raised.value).lower()


def test_a_metric_gets_predictions_or_with_a_custom_objective_margins(device):
    seen = []

    def metric(predictions, matrix):
        seen.append(predictions)
        return [("one", 1), ("two", np.float32(2))]

    common = device, CLASSES > 0, {"objective": "binary:logistic"}
    assert_same_bits(train(*common, custom_metric=metric), seen[-1])
    chances = train(*common, custom_metric=metric, obj=squared_error)
    np.testing.assert_allclose(expit(seen[-1]), chances, rtol=1e-12)


@pytest.mark.parametrize(("result", "error"), [(0.5, TypeError), (("a", np.nan), ValueError)])
def test_a_bad_score_is_an_error_that_names_the_round(result, error):
    with pytest.raises(error, match="round 0"):
        train(custom_metric=lambda predictions, matrix: result)


@pytest.mark.parametrize("staged", [False, True])
def test_a_round_fetches_the_margins_and_sends_float32(emulator, monkeypatch, staged):
    if staged:
        monkeypatch.setattr("gpuboost.backends.cuda.device.LEAST_STAGED_BYTES", 2000)
        monkeypatch.setattr("gpuboost.backends.cuda.staging.PIECE_BYTES", 1024)
    rows = np.random.default_rng(0).normal(size=(300, 2))
    matrix, counters, models = gpuboost.DMatrix(rows, rows[:, 0]), emulator.counters, []
    for device in ("cpu", "cuda"):
        booster = gpuboost.Booster({"device": device, "max_depth": 1})
        for _ in range(2):
            counters.reset()
            booster.update(matrix, fobj=lambda margins, _: (margins - rows[:, 0], 1 + margins**2))
        models.append(booster.save_raw())
    assert models[0] == models[1]
    assert counters.bytes_uploaded == 8 * len(rows)
    assert counters.bytes_downloaded <= 8 * len(rows) + 512
    assert staged or counters.synchronisations == 3  # the margins, the trees' states, their nodes
