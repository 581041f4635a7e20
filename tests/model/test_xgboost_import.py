import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost
from gpuboost.model import ubjson
from tests.model.tasks import TASKS, shop_frame, table, task

xgboost = pytest.importorskip("xgboost")

CLOSE = {"rtol": 1e-5, "atol": 1e-5}


def imported(theirs, raw_format="json"):
    return gpuboost.Booster(model_file=theirs.save_raw(raw_format))


def trained(rounds=4, rows=None, labels=None, **params):
    if rows is None:
        rows, labels = table()
    matrix = xgboost.DMatrix(rows, labels, enable_categorical=True)
    return xgboost.train({"max_depth": 3, "nthread": 1, **params}, matrix, rounds)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("name", TASKS)
def test_every_objective_predicts_as_in_xgboost(name, raw_format):
    params, rows, fields = task(name)
    theirs = xgboost.train(params, xgboost.DMatrix(rows, **fields), 4)
    ours = imported(theirs, raw_format)
    for options in [{}, {"output_margin": True}, {"pred_leaf": True}, {"pred_contribs": True}]:
        for strict_shape in (False, True):
            expected = theirs.predict(xgboost.DMatrix(rows), strict_shape=strict_shape, **options)
            found = ours.predict(gpuboost.DMatrix(rows), strict_shape=strict_shape, **options)
            assert found.shape == expected.shape
            np.testing.assert_allclose(found, expected, **CLOSE)
    for setting, value in TASKS[name].items():
        assert ours.params.to_dict()[setting] == value


def test_parallel_trees_keep_their_rounds():
    rows, labels = table()
    theirs = trained(3, rows, np.stack([labels, -labels], 1), num_parallel_tree=2, subsample=0.7)
    ours = imported(theirs)
    assert ours.num_boosted_rounds() == 3
    for options in [{}, {"iteration_range": (1, 2)}, {"pred_leaf": True, "strict_shape": True}]:
        expected = theirs.predict(xgboost.DMatrix(rows), **options)
        np.testing.assert_allclose(ours.predict(rows, **options), expected, **CLOSE)


def test_float64_values_at_the_edge_of_rounding_go_xgboosts_way(to_device, to_host):
    theirs = trained(rounds=2)
    ours = imported(theirs)
    edges = ours.model.forest.nodes["threshold"]
    near = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    rows = np.random.default_rng(0).choice(near, (600, 4))
    expected = theirs.predict(xgboost.DMatrix(rows), pred_leaf=True)
    np.testing.assert_array_equal(ours.predict(rows, pred_leaf=True), expected)
    np.testing.assert_array_equal(to_host(ours.predict(to_device(rows), pred_leaf=True)), expected)


def test_an_absent_sparse_entry_stays_missing_also_after_saving():
    theirs = trained()
    sparse = scipy.sparse.csr_matrix(np.nan_to_num(table()[0]))
    ours = gpuboost.Booster(model_file=imported(theirs).save_raw())
    np.testing.assert_allclose(ours.predict(sparse), theirs.inplace_predict(sparse), **CLOSE)


def test_a_base_margin_replaces_the_base_score():
    theirs, (rows, margin) = trained(objective="count:poisson"), table()
    np.testing.assert_allclose(
        imported(theirs).inplace_predict(rows, base_margin=margin),
        theirs.inplace_predict(rows, base_margin=margin),
        **CLOSE,
    )


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("onehot", [1, 100])
def test_categories_are_matched_by_value(raw_format, onehot):
    frame, labels = shop_frame()
    theirs = trained(6, frame, labels, max_cat_to_onehot=onehot)
    ours, expected = imported(theirs, raw_format), theirs.inplace_predict(frame)
    recoded = frame.assign(town=frame["town"].astype(object), size=frame["size"].astype(int))
    for given in (frame, recoded[recoded.columns[::-1]]):
        np.testing.assert_allclose(ours.predict(given), expected, **CLOSE)


@pytest.mark.parametrize("copies", [1, 40])
def test_unlisted_negative_and_out_of_range_codes_go_left(copies, to_device, to_host):
    codes = np.tile([0, 1, 2, 3, 4, 5, np.nan], 30)[:, None]
    labels = np.nan_to_num(codes[:, 0] % 3, nan=5)
    matrix = xgboost.DMatrix(codes, labels, feature_types=["c"], enable_categorical=True)
    theirs = xgboost.train({"max_depth": 3, "nthread": 1}, matrix, 5)
    rows = np.array([*range(-2, 9), 31, 32, 64, 2.5, -0.5, 1e9, np.nan] * copies)[:, None]
    ours, expected = imported(theirs), theirs.inplace_predict(rows)
    np.testing.assert_allclose(ours.predict(rows), expected, **CLOSE)
    np.testing.assert_allclose(to_host(ours.predict(to_device(rows))), expected, **CLOSE)


def test_stored_categories_that_look_like_codes_are_still_matched_by_value():
    frame = pd.DataFrame({"grade": pd.Categorical(np.arange(100) % 5)})
    ours = imported(trained(4, frame, np.arange(100) % 5))
    subset = pd.DataFrame({"grade": pd.Categorical([2, 4])})
    np.testing.assert_array_equal(ours.predict(subset), ours.predict(frame)[[2, 4]])


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("sign", ["", "u"])
def test_categories_of_every_integer_type_keep_their_values(raw_format, sign, bits):
    limits, codes = np.iinfo(f"{sign}int{bits}"), np.arange(40) % 4
    top = min(limits.max, 2**63 - 1)  # XGBoost refuses more
    categories = np.array([limits.min, 5, top - 1, top], limits.dtype)
    frame = pd.DataFrame({"c": pd.Categorical(categories[codes])})
    theirs = trained(2, frame, codes)
    ours = imported(theirs, raw_format)
    assert ours.get_categories() == {"c": tuple(categories.tolist())}
    np.testing.assert_allclose(ours.predict(frame), theirs.inplace_predict(frame), **CLOSE)


def without_categories(theirs):
    """As XGBoost saved models before 3.1."""
    document = json.loads(theirs.save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    return gpuboost.Booster(model_file=json.dumps(document).encode())


def test_without_a_recoder_a_frames_own_codes_count():
    frame, labels = shop_frame()
    theirs = trained(6, frame, labels)
    ours, expected = without_categories(theirs), theirs.inplace_predict(frame)
    np.testing.assert_allclose(ours.predict(frame), expected, **CLOSE)
    some = gpuboost.DMatrix(frame).slice([3, 1])
    np.testing.assert_allclose(ours.predict(some), expected[[3, 1]], **CLOSE)


def test_without_a_recoder_a_column_that_has_no_codes_is_refused(monkeypatch):
    polars, arrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"c": pd.Categorical(list("abc") * 20)})
    ours, texts = without_categories(trained(2, frame, np.arange(60) % 3)), {"c": ["c", "a"]}
    assert np.array_equal(
        ours.predict(gpuboost.QuantileDMatrix(frame[1:3])), ours.predict(frame)[1:3]
    )
    monkeypatch.setattr("gpuboost.data.quantile_matrix.MAX_KEPT_CELLS", 0)
    for given in (
        pd.DataFrame(texts),
        pd.DataFrame(texts, dtype=object),
        np.array([["c"], ["a"]]),
        polars.DataFrame(texts),
        polars.DataFrame(texts, {"c": polars.Categorical}),
        arrow.table(texts),
        gpuboost.QuantileDMatrix(frame[1:3]),  # which has coded its categories anew
    ):
        with pytest.raises(ValueError, match=r"only codes"):
            ours.predict(given)
    for given in (
        polars.DataFrame(texts, {"c": polars.Enum(list("abc"))}),
        arrow.table(frame.iloc[[2, 0]].reset_index(drop=True)),
        pd.DataFrame({"c": [2, 0]}),
    ):
        np.testing.assert_array_equal(ours.predict(given), ours.predict(frame)[[2, 0]])


@pytest.mark.parametrize("kind", [gpuboost.DMatrix, gpuboost.QuantileDMatrix])
@pytest.mark.parametrize("load", [imported, without_categories])
def test_an_array_marked_as_categories_holds_codes(kind, load):
    frame = pd.DataFrame({"c": pd.Categorical(np.arange(100) % 5 * 10)})
    theirs, codes = trained(4, frame, np.arange(100) % 5), np.array([[4], [2]])
    found = load(theirs).predict(kind(codes, feature_types=["c"]))
    np.testing.assert_allclose(found, theirs.inplace_predict(frame)[[4, 2]], **CLOSE)


def test_trees_with_deleted_nodes():
    theirs = trained(tree_method="exact", gamma=3, max_depth=6)
    assert b'"num_deleted":"0"' not in theirs.save_raw("json")
    rows = table()[0]
    np.testing.assert_allclose(
        imported(theirs).predict(rows), theirs.inplace_predict(rows), **CLOSE
    )


def test_an_early_stopped_estimator_keeps_its_best_round(tmp_path):
    (rows, labels), held_out = table(), table(seed=1)
    theirs = xgboost.XGBRegressor(early_stopping_rounds=3, learning_rate=0.9, n_jobs=1)
    theirs.fit(rows, labels, eval_set=[held_out], verbose=False).save_model(tmp_path / "m.ubj")
    ours = gpuboost.Booster(model_file=tmp_path / "m.ubj")
    assert ours.best_iteration == theirs.best_iteration < ours.num_boosted_rounds() - 1
    np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows), **CLOSE)


def test_training_continues_from_an_imported_model():
    (rows, labels), ours = table(), imported(trained())
    longer = gpuboost.train({"device": "cpu"}, gpuboost.DMatrix(rows, labels), 3, xgb_model=ours)
    np.testing.assert_array_equal(longer[:4].predict(rows), ours.predict(rows))
    assert np.std(longer.predict(rows) - labels) < np.std(ours.predict(rows) - labels)
    assert longer.structure_score(4) < 0
    with pytest.raises(ValueError, match="came from an XGBoost file"):
        longer.structure_score(3)


def test_a_model_survives_import_and_export(tmp_path):
    frame, labels = shop_frame()
    theirs = trained(6, frame, labels)
    imported(theirs).export_xgboost(tmp_path / "again.json")
    again = xgboost.Booster(model_file=tmp_path / "again.json")
    np.testing.assert_array_equal(again.inplace_predict(frame), theirs.inplace_predict(frame))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"booster": "gblinear"}, "gblinear"),
        ({"multi_strategy": "multi_output_tree"}, "multi_output_tree"),
    ],
)
def test_what_we_lack_is_refused_by_name(params, named):
    rows, labels = table()
    labels = np.stack([labels, labels], axis=1) if "multi_strategy" in params else labels
    with pytest.raises(ValueError, match=f"uses .*{named}.*does not implement"):
        imported(trained(4, rows, labels, **params))


@pytest.mark.parametrize(
    ("key", "index", "value"),
    [
        ("left_children", 0, 0),
        ("left_children", 1, 1),
        ("left_children", 1, -1),
        ("right_children", 0, 1),
        ("right_children", 0, 99),
        ("split_indices", 0, 4),
        ("split_indices", 0, 2**32),
        ("split_indices", 0, -1),
        ("split_type", 0, 1),
        ("split_conditions", 0, None),
        ("sum_hessian", slice(1, None), []),
    ],
)
def test_a_damaged_tree_is_an_error(key, index, value):
    document = json.loads(trained(1).save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0][key][index] = value
    with pytest.raises(ValueError, match="damaged"):
        gpuboost.Booster(model_file=json.dumps(document).encode())


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_a_truncated_file_is_an_error(raw_format):
    content = trained(1).save_raw(raw_format)
    for length in range(1, len(content), 13):
        with pytest.raises(ValueError, match="truncated"):
            gpuboost.Booster(model_file=content[:length])


def test_ubjson_beyond_what_xgboost_writes():
    content = b"{#U\x03U\x01a[ZTFI\x01\x00]U\x01bD\x3f\xf8\0\0\0\0\0\0U\x01c[#U\x00"
    assert ubjson.loads(content) == {"a": [None, True, False, 256], "b": 1.5, "c": []}


def test_a_category_column_for_a_number_is_refused_unless_its_codes_are_its_values():
    rows = pd.DataFrame({"size": np.tile([0, 1, 2], 30)})
    theirs = trained(rows=rows, labels=rows["size"])
    ours, coded = imported(theirs), rows.astype("category")
    np.testing.assert_allclose(ours.predict(coded), theirs.inplace_predict(rows), **CLOSE)
    with pytest.raises(ValueError, match=r"'size'.*codes"):
        ours.predict(rows[1:3].astype("category"))
