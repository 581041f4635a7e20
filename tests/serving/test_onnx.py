"""An exported graph predicts in ONNX Runtime what `predict` does."""

import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost.model.schema import CATEGORY, Schema
from gpuboost.params.objectives import OBJECTIVES
from tests.explain.forests import leaf, model_of, random_model, random_rows, split
from tests.model import version_1
from tests.model.tasks import TASKS, shop_frame, table, task

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore:In .* has a category that training did not")

SMALL = {"n_estimators": 4, "max_depth": 4, "n_jobs": 1}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(model, **options):
    model.export_onnx("model.onnx", **options)
    onnx.checker.check_model("model.onnx", full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession("model.onnx", settings)


def run(session, rows, **others):
    if isinstance(rows, np.ndarray):
        return session.run(None, {"features": rows, **others})
    types = {"string": object, "double": np.float64, "int64": np.int64, "uint64": np.uint64}
    feed = {
        given.name: np.asarray(rows[given.name], types[given.type[len("tensor(") : -1]])
        for given in session.get_inputs()
        if given.name not in others
    }
    return session.run(None, feed | others)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13, strict=True)


def assert_predicts_alike(model, rows):
    [found] = run(exported(model), rows)
    assert_close(found, model.predict(rows))
    return found


def fitted_on(values, labels=None, **params):
    """A model that tells apart all of one column's values."""
    frame = pd.concat([pd.DataFrame({"c": values})] * 5)
    labels = np.tile(np.arange(len(values)) if labels is None else labels, 5)
    return gpuboost.XGBRegressor(**SMALL | {"max_depth": 8} | params).fit(frame, labels)


def test_the_tasks_cover_every_objective():
    assert set(OBJECTIVES) <= set(TASKS)


@pytest.mark.parametrize("name", TASKS)
def test_every_objective_with_missing_and_infinite_values(name):
    params, rows, fields = task(name)
    booster = gpuboost.train(params, gpuboost.DMatrix(rows, **fields), 4)
    new = table(seed=1)[0]
    new[:8] = np.where(np.arange(8)[:, None] % 2, np.inf, -np.inf) * (np.eye(8, 4) + 1)
    assert_predicts_alike(booster, new)
    assert len(run(exported(booster), new[:0])[0]) == 0


def test_values_on_and_beside_each_threshold():
    model = gpuboost.XGBRegressor(**SMALL).fit(*table())
    at = model.get_booster().model.forest.nodes["threshold"]
    values = np.concatenate([at, np.nextafter(at, np.inf), np.nextafter(at, -np.inf)])
    assert_predicts_alike(model, np.random.default_rng(0).choice(values, (3000, 4)))


@pytest.mark.parametrize("seed", range(8))
def test_random_trees_with_shared_and_short_category_tables(seed):
    model = random_model(seed, depth=6, rounds=5, outputs=1 + seed % 3, categorical_count=3)
    tables = [np.minimum(t, 2 + (i == 0)) for i, t in enumerate(model.forest.category_tables)]
    model = replace(model, forest=replace(model.forest, category_tables=tuple(tables)))
    rows = pd.DataFrame(random_rows(seed, model, 500), columns=model.schema.display_names)
    assert_predicts_alike(gpuboost.Booster.from_model(model), rows)


@pytest.mark.parametrize("category_count", [6, 31, 90])
def test_nested_sets_with_leaves_that_are_equal_or_nearly(category_count):
    """ONNX Runtime may merge tests of membership whose subtrees it finds equal."""
    random, names = np.random.default_rng(0), tuple(map(str, range(category_count)))
    tables = random.choice(3, (12, category_count), p=[0.05, 0.25, 0.7])

    def grow(height):
        if height == 0 or random.random() < 0.3:
            return leaf(1 + 1e-9 * random.integers(2))
        test = {"category_table": random.integers(12), "missing_left": random.random() < 0.5}
        return split(
            0, random.choice([-np.inf, 2, 2, 2]), grow(height - 1), grow(height - 1), **test
        )

    model = model_of([grow(4) for _ in range(60)], Schema(("c",), (CATEGORY,), (names,)), tables)
    assert_predicts_alike(gpuboost.Booster.from_model(model), pd.DataFrame({"c": [*names, None]}))


@pytest.mark.parametrize("objective", ["binary:logistic", "count:poisson"])
def test_extreme_margins_keep_their_digits(objective):
    root = split(0, 0, leaf(-50.0), split(0, 1, leaf(-900.0), leaf(900.0)))
    booster = gpuboost.Booster.from_model(model_of([root], Schema.of_numbers(1)))
    booster.set_param("objective", objective)
    rows = np.array([[-1.0], [0.5], [2.0]])
    np.testing.assert_allclose(run(exported(booster), rows)[0], booster.predict(rows), rtol=1e-12)


def test_crossing_quantiles_are_sorted():
    rows, signal = table()
    settings = {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}
    model = gpuboost.XGBRegressor(**SMALL, **settings).fit(rows, signal)
    assert (np.diff(model.predict(rows, output_margin=True)) < 0).any()
    assert (np.diff(assert_predicts_alike(model, rows)) >= 0).all()


def test_a_round_may_hold_any_trees_for_any_outputs():
    model = random_model(0, rounds=3, outputs=3, categorical_count=0)
    forest = model.forest.select([2, 5, 0, 8, 3, 6, 1])
    booster = gpuboost.Booster.from_model(model.with_trees(forest, np.array([0, 1, 5, 7])))
    booster.best_iteration = 1
    assert_predicts_alike(booster, random_rows(0, model, 100))


def test_rounds_after_the_best_are_left_out():
    rows, signal = table()
    booster = gpuboost.train({}, gpuboost.DMatrix(rows, signal), 5)
    booster.best_iteration = 1
    assert_close(assert_predicts_alike(booster, rows), booster[:2].predict(rows))


@pytest.mark.parametrize("columns", [["town"], ["price"]])
def test_a_model_with_no_trees_gives_its_intercept(columns):
    frame, effect = shop_frame()
    booster = gpuboost.train({}, gpuboost.DMatrix(frame[columns], effect), 1)
    assert_predicts_alike(booster[:0], frame[columns])


def test_text_and_numbers_as_categories_with_new_and_missing_ones():
    frame, effect = shop_frame(3000)
    frame["flag"], frame["text"] = effect > 2, frame["item"].astype(str) + "é"
    model = gpuboost.XGBRegressor(**SMALL | {"max_depth": 7}).fit(frame, effect)
    new = shop_frame(seed=1)[0].astype(dict.fromkeys(["town", "item"], object))
    new = new.astype({"size": float, "debt": float}).assign(flag=new["price"] > 0, text="item 3é")
    new.loc[::5, ["town", "size"]], new.loc[::7, ["item", "debt"]] = ("Oslo", 8), ("", 0.5)
    new.loc[::9, ["item", "size", "text"]] = None, np.nan, None
    assert_predicts_alike(model, new)


CATEGORIES = {
    "ordered": (pd.Categorical(list("smlx"), list("stmlx"), ordered=True), ["t", "q", None]),
    "booleans": (pd.Categorical([True, False]), [np.nan]),
    "fractions": (pd.Categorical([0.1, 0.7, 0.0]), [float(np.float32(0.1)), -0.0, 0.2, np.inf]),
    "ids": (pd.Categorical(2**60 + np.array([0, 1, 256])), [2**60 + 2, -1]),
    "ids that are floats": (pd.Categorical(2**60 + np.array([0, 256])), [2**60 + 1]),
    "unsigned ids": (pd.Categorical(np.array([5, 2**63, 2**64 - 1], np.uint64)), [2**64 - 2]),
    "empty text": (["", " ", "a"], [None, "A"]),
}


@pytest.mark.parametrize("case", CATEGORIES)
def test_kinds_of_category(case):
    values, others = CATEGORIES[case]
    new = pd.DataFrame({"c": pd.Series([*values, *others], dtype=object)})
    found = assert_predicts_alike(fitted_on(values), new)
    assert len(set(found[: len(values)])) == len(values)


def test_a_category_spelt_as_a_missing_value_is_warned_of():
    model = fitted_on(["None", "Brick", None])
    with pytest.warns(UserWarning, match="'c' has the category 'None'.* as '<NA>'"):
        session = exported(model)
    expected = model.predict(pd.DataFrame({"c": ["None", None]}))
    assert_close(run(session, {"c": ["None", "<NA>"]})[0], expected)


@pytest.mark.parametrize("types", [None, ["c"]])
def test_the_number_that_stands_for_missing(types):
    model = fitted_on([-999, 1, 2, 3], [9, 0, 1, 2], missing=-999, feature_types=types)
    found = assert_predicts_alike(model, pd.DataFrame({"c": [-999, np.nan, -1000, 1]}))
    assert found[0] == found[1] != found[3]


def seconds_in_onnx(texts):
    from gpuboost.predict.onnx.dates import date_seconds
    from gpuboost.predict.onnx.graph import ROWS, Graph

    graph = Graph(["day"])
    graph.output("seconds", date_seconds(graph.input("day", object)), np.float64, (ROWS,))
    return run(onnxruntime.InferenceSession(graph.to_bytes()), {"day": texts})[0]


def test_iso_dates_become_the_seconds_that_numpy_counts():
    ticks = np.random.default_rng(0).integers(-62 * 10**15, 253 * 10**15, 2000)
    for unit in ("M", "D", "m", "s", "ms", "us"):
        times = ticks.astype("M8[us]").astype(f"M8[{unit}]")
        whole, micro = np.divmod(times.astype("M8[us]").astype(np.int64), 10**6)
        assert seconds_in_onnx(times.astype(str)).tolist() == (whole + micro / 1e6).tolist()


def test_time_zones_and_missing_dates():
    zones = ["Z", "+05:30", "-0330", "+11", "-00:45"]
    texts = [f"2024-02-29{gap}23:59:01.25{zone}" for gap in "T " for zone in zones]
    texts += [" 2000-02-29 ", "1969-12-31 10:30-02:00"]
    assert seconds_in_onnx(texts).tolist() == [pd.Timestamp(text).timestamp() for text in texts]
    assert np.isnan(seconds_in_onnx(["", None, np.nan, pd.NaT, pd.NA])).all()
    assert len(seconds_in_onnx([])) == 0


@pytest.mark.parametrize("text", ["31/12/2020", "1900-02-29", "2021-04-31", "2020-13", "1600000"])
def test_text_that_is_no_date_fails_the_run_and_names_the_column(text):
    with pytest.raises(Exception, match="Column 'day' holds text that is not an ISO date"):
        seconds_in_onnx(["2020-01-01", text])


def test_dates_and_durations():
    days = pd.date_range("2020-02-27", periods=40, freq="7h", tz="Asia/Kolkata").insert(3, pd.NaT)
    frame = pd.DataFrame({"day": days, "wait": pd.to_timedelta(np.arange(41) % 7, "ms")})
    model = gpuboost.XGBRegressor(**SMALL).fit(frame, np.arange(41) % 7 * 4 + np.arange(41))
    raw = {"day": frame["day"].astype(str), "wait": frame["wait"].dt.total_seconds()}
    assert_close(run(exported(model), raw)[0], model.predict(frame))


@pytest.mark.parametrize("name", ["count:poisson", "multi:softprob"])
@pytest.mark.parametrize("trained_with_it", [True, False])
def test_base_margin_is_an_input(name, trained_with_it):
    params, rows, fields = task(name)
    margin = np.random.default_rng(0).normal(size=(len(rows), params.get("num_class", 1))).squeeze()
    data = gpuboost.DMatrix(rows, **fields, base_margin=margin if trained_with_it else None)
    booster = gpuboost.train(params, data, 3)
    [found] = run(exported(booster, base_margin=not trained_with_it), rows, base_margin=margin)
    assert_close(found, booster.inplace_predict(rows, base_margin=margin))


@pytest.mark.parametrize(
    ("classes", "params"),
    [
        (["no", "sí"], {}),
        ([False, True], {"objective": "binary:logitraw"}),
        ([-1.0, 1.0], {"objective": "multi:softprob"}),
        (["a", "b", "c"], {"objective": "multi:softmax"}),
        ([3, 2**60 + 1, 7], {}),
        ([[0, 1], [1, 1], [1, 0]], {}),
    ],
)
def test_a_classifier_gives_its_labels_and_probabilities(classes, params):
    rows, signal = table()
    labels = np.array(classes)[np.digitize(signal, [1, 1.6]) % len(classes)]
    model = gpuboost.XGBClassifier(**SMALL, **params).fit(rows, labels)
    for session in (exported(model), exported(model.get_booster())):
        assert [output.name for output in session.get_outputs()] == ["label", "probabilities"]
        found, probabilities = run(session, rows)
        assert found.tolist() == model.predict(rows).tolist()
        assert_close(probabilities, model.predict_proba(rows))


def test_columns_may_have_the_names_of_outputs():
    rows, signal = table()
    frame = pd.DataFrame(rows, columns=["prediction", "t7", "base_margin", "größe [m]"])
    model = gpuboost.XGBRegressor(**SMALL).fit(frame, signal, base_margin=signal / 2)
    session = exported(model)
    assert session.get_outputs()[0].name == "prediction_"
    assert_close(
        run(session, frame, base_margin_=signal)[0], model.predict(frame, base_margin=signal)
    )


@pytest.mark.parametrize("by_codes", [False, True])
def test_an_xgboost_model_tells_new_categories_from_missing_ones(by_codes):
    xgboost = pytest.importorskip("xgboost")
    frame, effect = shop_frame()
    frame = frame[["town", "price", "size"]].assign(
        town=lambda own: own["town"].cat.rename_categories(list("abcdefg"))
    )
    new = frame.astype({"town": object, "size": float})
    new.loc[::5, ["town", "size"]] = "Oslo", 8
    if by_codes:
        codes = {c: frame[c].cat.codes.replace(-1, np.nan) for c in ("town", "size")}
        frame = frame.assign(**codes).to_numpy(float)
        new = pd.DataFrame(frame, columns=["f0", "f1", "f2"])
        new.loc[::5, "f0"], new.loc[::7, "f2"] = 99, np.resize([1.5, -0.5, -1], len(new[::7]))
    data = xgboost.DMatrix(frame, effect, feature_types=["c", "q", "c"], enable_categorical=True)
    theirs = xgboost.train({"nthread": 1, "max_depth": 4}, data, 4)
    assert_predicts_alike(gpuboost.Booster(model_file=theirs.save_raw()), new)


@pytest.mark.parametrize("case", version_1.TABLES)
def test_a_model_of_0_1_0_predicts_what_it_did(case):
    model = version_1.estimator_for(case)
    model.load_model(version_1.path_of(case, "json"))
    margin = {"base_margin": version_1.NEW % 3 / 4} if case == "base margin" else {}
    *labels, found = run(exported(model), version_1.TABLES[case](version_1.NEW), **margin)
    expected = json.loads(version_1.path_of(case, "predictions").read_text())["estimator"]
    if labels:
        expected_labels, expected = expected
        assert labels[0].tolist() == expected_labels
    assert_close(found, np.array(expected))


def test_rare_categories_add_nothing_to_a_splits_size(tmp_path):
    """Of 5,000 categories, 40 are common, and the rest go one way or the other together."""
    random, names = np.random.default_rng(0), tuple(map(str, range(5000)))
    tables = random.integers(1, 3, (200, 41))[:, np.minimum(np.arange(5000), 40)]
    roots = [split(0, 2, leaf(-1.0), leaf(float(i)), category_table=i) for i in range(200)]
    booster = gpuboost.Booster.from_model(
        model_of(roots, Schema(("c",), (CATEGORY,), (names,)), tables)
    )
    sizes = []
    for rounds in (100, 200):
        assert_predicts_alike(booster[:rounds], pd.DataFrame({"c": [*names[:60], "new"]}))
        sizes.append((tmp_path / "model.onnx").stat().st_size)
    assert sizes[1] - sizes[0] < 100 * 250


@pytest.mark.parametrize(
    ("name", "categories", "classes", "message"),
    [
        ("", ("a", "b"), None, "column 0 has none"),
        ("c", (1, "inf"), None, "'c' has categories that no one ONNX type holds"),
        ("c", (-1, 2**64 - 1), None, "'c' has categories that no one ONNX type holds"),
        ("c", ("a", "caf\udce9"), None, "UTF-8, which cannot spell 'caf"),
        ("c", ("a", "b"), np.array([0, 1], "M8[D]"), "no type for class labels"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_old_file(
    name, categories, classes, message, tmp_path
):
    root = split(0, 2, leaf(0.0), leaf(1.0), category_table=0)
    model = model_of([root], Schema((name,), (CATEGORY,), (categories,)), [[1, 2]])
    model = replace(
        model, classes=classes, params=replace(model.params, objective="binary:logistic")
    )
    (path := tmp_path / "old.onnx").write_text("old")
    with pytest.raises(ValueError, match=message):
        gpuboost.Booster.from_model(model).export_onnx(path)
    assert path.read_text() == "old"


def test_a_model_too_large_for_the_format_is_refused(monkeypatch):
    monkeypatch.setattr("gpuboost.predict.onnx.trees.MAX_FILE_BYTES", 100)
    with pytest.raises(ValueError, match=r"splits need .* files hold 2 GiB"):
        fitted_on([1, 2, 3]).export_onnx("model.onnx")


def test_without_onnx_the_error_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gpuboost.predict.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"gpuboost-trees\[onnx\]"):
        fitted_on([1, 2]).export_onnx("model.onnx")
