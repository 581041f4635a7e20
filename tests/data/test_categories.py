"""What categories mean, and what they may cost."""

import decimal
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import gpuboost as gb

GRADES = ["low", "fair", "good", "high", "best"]


def column(values):
    return pd.DataFrame({"c": values})


def fit(X, y, rounds=3, kind=gb.DMatrix, **params):
    return gb.train({"device": "cpu", "eta": 1, "lambda": 0} | params, kind(X, y), rounds)


def streamed(*parts, **options):
    class Batches(gb.DataIter):
        def reset(self):
            self.left = list(parts)

        def next(self, input_data):
            if not self.left:
                return False
            X, y = self.left.pop(0)
            input_data(data=X, label=y)
            return True

    return gb.QuantileDMatrix(Batches(), **options)


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
def test_an_id_on_oversampled_rows_is_never_split_on(kind):
    rng = np.random.default_rng(0)
    X, y = column(np.arange(1000).astype(str)).assign(x=rng.random(1000)), np.arange(1000) < 30
    rows = np.r_[np.arange(1000), np.arange(30).repeat(40)]
    assert "c" not in fit(X.iloc[rows], y[rows], kind=kind).get_score()


def test_a_lone_category_is_learnt_though_its_rows_are_equal():
    codes = np.arange(700).repeat(8)
    model = fit(column(codes.astype(str)), codes % 2, 1, max_depth=1)
    assert np.mean(model.predict(column(codes.astype(str))).round() == codes % 2) > 0.99


def test_categories_of_noise_rank_low():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"n{k}": rng.integers(0, k, 2000).astype(str) for k in (12, 25, 60, 400)})
    X["x"] = rng.normal(size=2000)
    model = fit(X, 0.5 * X.x + rng.normal(size=2000), 10, eta=0.1, max_depth=4)
    gains = model.get_score(importance_type="total_gain")
    assert gains["x"] > 0.85 * sum(gains.values())


@pytest.mark.parametrize("objective", ["binary:logistic", "count:poisson"])
def test_rare_events_do_not_make_sets_of_noise_pay(device, objective):
    """Where `x` is high, events are far commoner than the first trees predict, and so is noise."""
    rng = np.random.default_rng(0)
    X = column(rng.integers(0, 100, 10_000).astype(str)).assign(x=rng.normal(size=10_000))
    events = rng.random(10_000) < 1 / (1 + np.exp(5.5 - 2 * X.x))
    params = {"objective": objective, "max_depth": 4, "device": device}
    gains = gb.train(params, gb.DMatrix(X, events), 2).get_score(importance_type="total_gain")
    assert gains["x"] > 0.97 * sum(gains.values())


def test_a_category_that_repeats_the_numbers_costs_little():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 25, (2500, 3)), columns=list("abc"))
    y = X.a * X.b / 25 + X.c + rng.normal(size=2500)
    plain, crossed = (
        np.std(fit(Z[:1500], y[:1500], 40, eta=0.2, max_depth=4).predict(Z[1500:]) - y[1500:])
        for Z in (X, X.assign(ac=X.a.astype(str) + "|" + X.c.astype(str)))
    )
    assert crossed < 1.08 * plain


@pytest.mark.parametrize("count", [40, 400])
def test_a_new_category_is_predicted_as_a_typical_one(count):
    codes = np.arange(4000) % count
    model = fit(column(codes.astype(str)), (codes % 4 == 0) * 100.0, 10, eta=0.5)
    assert model.predict(column(["new"])) == pytest.approx([25], abs=15)


def test_cv_learns_nothing_from_how_long_a_customer_stays():
    stays = np.random.default_rng(0).geometric(0.3, 1500)
    customer, month = np.arange(1500).repeat(stays), np.concatenate(list(map(np.arange, stays)))
    left, test = month == stays[customer] - 1, np.flatnonzero(month == 2)
    matrix = gb.DMatrix(column(customer.astype(str)).assign(month=month), left)
    result = gb.cv({}, matrix, 3, folds=[(np.flatnonzero(month < 2), test)], return_details=True)
    assert roc_auc_score(left[test], result.predictions[test]) < 0.56


def as_enum(frame):
    polars = pytest.importorskip("polars")
    return polars.DataFrame({"c": list(frame.c)}, {"c": polars.Enum(list(frame.c.cat.categories))})


@pytest.mark.parametrize("convert", [lambda f: f, pa.Table.from_pandas, as_enum])
@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
def test_an_ordered_category_keeps_its_order(convert, kind):
    ranks = np.array([1, 2, 3] * 10)
    X = convert(column(pd.Categorical.from_codes(ranks, GRADES, ordered=True)))
    model = gb.Booster(model_file=fit(X, ranks, kind=kind).save_raw())
    assert model.predict(column(GRADES)) == pytest.approx([1, 1, 2, 3, 3])


@pytest.mark.parametrize("count", [5, 300])
def test_an_ordered_category_takes_a_monotone_constraint(device, count):
    rng = np.random.default_rng(0)
    names, ranks = rng.permutation(count).astype(str), rng.integers(0, count, 900)
    X = column(pd.Categorical.from_codes(ranks, names, ordered=True))
    y = np.sin(5 * ranks / count) + rng.normal(size=900)
    model = fit(X, y, 2, monotone_constraints={"c": -1}, device=device, max_depth=3)
    steps = np.diff(model.predict(column(names)))
    assert (steps <= 0).all() and steps.any()
    with pytest.raises(ValueError, match="no order"):
        fit(X.astype(str), y, monotone_constraints={"c": -1})


def test_orders_are_merged_across_batches_and_fits():
    def part(*ranks):
        names = [GRADES[rank] for rank in ranks]
        return column(pd.Categorical(names * 5, names, ordered=True)), ranks * 5

    params = {"eta": 1, "lambda": 0, "monotone_constraints": [1]}
    first = gb.train(params, streamed(part(0, 2), part(2, 4)), 2)
    model = gb.train(params, gb.DMatrix(*part(0, 1, 2)), 2, xgb_model=first)
    assert model.model.schema.orders == ((0, ("low", "fair", "good", "best")),)
    with pytest.raises(ValueError, match="two different ways"):
        streamed(part(0, 2), part(2, 0))


@pytest.mark.parametrize(
    "convert",
    [
        column,
        lambda ids: ids.astype(np.uint64)[:, None],
        lambda ids: column(pd.Categorical(ids)),
        lambda ids: column(pd.array([*ids[:-1], None], "Int64")),
        lambda ids: column(np.array([*ids.tolist()[:-1], None], object)),
        lambda ids: pa.table({"c": [*ids[:-1], None]}),
    ],
)
def test_64_bit_ids_stay_apart(convert):
    ids = np.tile(2**60 + np.arange(4), 10)
    model = fit(convert(ids), ids % 4, kind=lambda X, y: gb.DMatrix(X, y, feature_types=["c"]))
    assert model.predict(column(ids[:4])) == pytest.approx(range(4))
    assert model.predict(convert(ids))[:4] == pytest.approx(range(4))


def test_64_bit_ids_stay_apart_on_a_gpu(cuda_backend, to_device):
    ids = 2**60 + np.arange(8).reshape(4, 2)
    matrix = gb.DMatrix(to_device(ids), feature_types=["q", "c"])
    assert matrix.schema.categories[1] == tuple(ids[:, 1].tolist())


@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        (pd.cut([1, 3], [0, 2, 5]), pd.cut([1, 3], [0.0, 2.0, 5.0])),
        (pd.IntervalIndex.from_breaks([0.0, 2.0, 5.0]), pd.cut([1, 3], [0, 2, 5])),
        (pd.Categorical([decimal.Decimal("0.10"), decimal.Decimal("2.0")]), [0.1, 2]),
        (pd.Categorical([False, True]), [0.0, 1.0]),
    ],
)
def test_equal_values_match_whatever_their_dtype(trained, asked):
    assert fit(column(trained), [5, 7]).predict(column(asked)) == pytest.approx([5, 7])


def test_far_more_new_categories_than_expected_get_a_warning():
    X = column(["lima", "oslo", "pune"] * 20).assign(id=np.arange(60).astype(str))
    model = gb.Booster(model_file=fit(X, [1, 2, 3] * 20).save_raw())
    with pytest.warns(UserWarning, match="20 of 60 rows, column 'c'.*'OSLO'"):
        model.predict(X.replace("oslo", "OSLO"))
    with warnings.catch_warnings(action="error"):
        model.predict(X.assign(c=None, id=X.id + "new"))


@pytest.mark.parametrize("form", ["%Y-%m", "%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%MZ"])
def test_iso_dates_in_text_are_dates(form):
    days, y = pd.date_range("2020-01-01", periods=40, freq="MS").insert(0, None), np.arange(41.0)
    texts, expected = column(days.strftime(form)), fit(column(days), y)
    in_batches = streamed((texts[:1], y[:1]), (texts[1:], y[1:]))
    for model in (fit(texts, y), fit(texts.fillna(""), y), fit(0, 0, kind=lambda *_: in_batches)):
        assert model.feature_types == ["date"]
        assert np.array_equal(model.predict(texts), expected.predict(column(days)))
    with pytest.raises(ValueError, match="'soon', where dates"):
        expected.predict(column(["soon"]))


def test_text_stays_a_category_if_it_is_marked_or_not_all_dates():
    texts, y = column(pd.date_range("2020", periods=40).strftime("%Y-%m-%d")), np.arange(40)
    assert gb.QuantileDMatrix(texts, y, feature_types=["c"]).feature_types == ["c"]
    mixed = streamed((texts, y), (column(["unknown"]), [0]))
    with pytest.warns(UserWarning, match="like dates.*'unknown'"):
        assert gb.train({}, mixed, 0).feature_types == ["c"]
