"""An export is refused, or XGBoost predicts alike on the table that the model trained on."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost
from gpuboost.model.provenance import Provenance

xgboost = pytest.importorskip("xgboost")

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "exported.json"


def trained(rows, labels=None, kind=gpuboost.DMatrix, **fields):
    """By default on noise, so that the trees split everywhere. Saved and loaded again."""
    if labels is None:
        labels = np.random.default_rng(99).normal(size=rows.shape[0])
    booster = gpuboost.train({"device": "cpu"}, kind(rows, labels, **fields), 4)
    return gpuboost.Booster(model_file=booster.save_raw())


def in_xgboost(ours, path, **options):
    ours.export_xgboost(path, **options)
    return xgboost.Booster({"nthread": 1}, model_file=path)


def assert_alike(ours, path, rows, **options):
    found = in_xgboost(ours, path, **options).inplace_predict(rows)
    np.testing.assert_allclose(found, ours.predict(rows), **CLOSE)


def test_values_of_any_size_are_exported_exactly_or_refused(path):
    refusals = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        centres = random.choice([-1, 1], 3) * 10.0 ** random.integers(-9, 13, 3)
        step = np.abs(centres[0]) * 10.0 ** random.integers(-11, 0)
        count = random.choice([2, 5, 600])
        rows = random.choice(centres, (600, 1)) + step * random.integers(-count, count, (600, 1))
        ours = trained(rows)
        try:
            assert_alike(ours, path, rows)
        except ValueError as error:
            refusals += 1
            assert "float32" in str(error)
    assert 5 < refusals < 35


@pytest.mark.parametrize("kind", [gpuboost.DMatrix, gpuboost.QuantileDMatrix])
@pytest.mark.parametrize(
    "values",
    [
        [100_000_001, 100_000_002, 900_000_001],
        [99_999_999, 100_000_000],  # the threshold itself is a float32
        [np.nextafter(3, 0), 3],
        [0.5, 0.5 + 1e-10, 1e6],
        [1e-60, 2e-60],
        [1e60, 2e60],
        [-np.inf, np.nan],
    ],
)
def test_a_split_between_values_that_float32_merges_is_refused(path, values, kind):
    which = np.arange(60) % len(values)
    ours = trained(np.array(values)[which, None], which, kind)
    for booster in (ours, pickle.loads(pickle.dumps(ours)), ours[:1]):
        with pytest.raises(ValueError, match=r"float32.*'f0'"):
            booster.export_xgboost(path)


def test_ordinary_float64_columns_are_exported(path):
    random, count = np.random.default_rng(0), 3000
    columns = [
        random.normal(size=count),
        random.lognormal(18, 2, count),
        random.lognormal(3, 1, count).round(2),
        random.integers(0, 10**9, count),
        random.integers(1.5e9, 1.8e9, count),
        random.choice([100_000_001, 200_000_001, 20_240_101, 20_240_201], count),
        random.poisson(3, count),
        random.exponential(1e-12, count),
    ]
    rows = np.stack(columns, axis=1)
    ours = trained(rows)
    assert len(ours.get_score()) == len(columns)
    assert_alike(ours, path, rows)


def test_close_values_that_no_split_parts_do_not_stop_an_export(path):
    rows = np.tile([0.3, 0.1 + 0.2, 5.0], 20)[:, None]
    assert_alike(trained(rows, rows[:, 0] > 1), path, rows)


def test_without_a_record_of_training_any_rounded_threshold_is_refused(path):
    def forgetful(values):
        model = trained(np.tile(values, 20)[:, None], np.tile(range(3), 20)).model
        return gpuboost.Booster.from_model(replace(model, provenance=Provenance()))

    assert_alike(forgetful([0.1, 0.7, 4]), path, np.array([[0.1], [0.7], [4]]))
    with pytest.raises(ValueError, match="float32"):
        forgetful([100_000_001, 100_000_002, 900_000_001]).export_xgboost(path)


def sparse_rows():
    random = np.random.default_rng(0)
    values = random.integers(-3, 4, (400, 4)) * (random.random((400, 4)) < [0.1, 0.5, 0.9, 0.9])
    values[:, 3] = np.abs(values[:, 3])
    return scipy.sparse.csr_matrix(values * 1.0)


@pytest.mark.parametrize("kind", [gpuboost.DMatrix, gpuboost.QuantileDMatrix])
@pytest.mark.parametrize("fields", [{}, {"feature_types": ["q", "q", "q", "c"]}])
def test_a_model_of_sparse_input_predicts_alike_sparse_and_dense(path, kind, fields):
    rows = sparse_rows()
    ours = trained(rows, kind=kind, **fields)
    assert_alike(ours, path, rows)
    assert_alike(ours, path, rows.toarray())


def test_sparse_input_whose_zeros_are_missing_needs_no_change(path):
    assert_alike(trained(sparse_rows(), missing=0), path, sparse_rows())


def test_a_model_of_dense_input_keeps_its_way_for_missing_values_unless_asked(path):
    rows = sparse_rows().toarray()
    ours = trained(rows)
    assert_alike(ours, path, np.where(rows == 1, np.nan, rows))
    assert_alike(ours, path, sparse_rows(), sparse=True)


def test_sparse_input_with_both_zeros_and_missing_values_is_refused(path):
    rows = sparse_rows()
    rows.data[rows.data == 2] = np.nan
    ours = trained(rows)
    with pytest.raises(ValueError, match=r"zeros from missing.*sparse=False"):
        ours.export_xgboost(path)
    assert_alike(ours, path, rows.toarray(), sparse=False)


def test_a_marker_of_missing_values_is_not_lost_silently(path):
    rows = np.tile([-999.0, 1, 2, 3], 20)[:, None]
    ours = trained(rows, np.tile([3, 1, 2, 3], 20), missing=-999)
    with pytest.raises(ValueError, match=r"missing=-999"):
        ours.export_xgboost(path)
    found = in_xgboost(ours, path, missing=-999).inplace_predict(rows, missing=-999)
    np.testing.assert_allclose(found, ours.predict(rows), **CLOSE)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("category_type", [*INTEGER_TYPES, "Int32", "str"])
def test_xgboost_takes_the_training_frame_whatever_its_categories(path, category_type, ordered):
    codes = np.arange(120) % 5 - 1  # the last category is in no row
    limits = np.iinfo("int8" if category_type == "str" else category_type.lower())
    categories = {
        "small": [9, 2, 5, 0, 7],
        "wide": [min(limits.max, 2**63 - 1), limits.min, 3, 1, 8],
    }
    frame = pd.DataFrame(
        {
            name: pd.Categorical.from_codes(
                np.sort(codes) if name == "wide" else codes,
                pd.Index(values).astype(category_type),
                ordered=ordered,
            )
            for name, values in categories.items()
        }
    )
    ours = trained(frame)
    assert_alike(ours, path, frame)
    assert_alike(gpuboost.Booster(model_file=path), path, frame)
    last = frame.apply(lambda column: column.fillna(column.cat.categories[-1]))
    assert_alike(ours, path, last)


def test_a_code_that_training_never_saw_goes_our_way(path):
    rows = np.tile([0, 2, 4, 6, np.nan], 30)[:, None]
    ours = trained(rows, np.tile([0, 5, 1, 9, 9], 30), feature_types=["c"])
    assert_alike(ours, path, np.array([[-1], *np.arange(9.0)[:, None], [np.nan]]))


def test_numbers_marked_as_categories_stay_numbers_beside_a_category_column(path):
    frame = pd.DataFrame({"n": np.arange(90) % 5 * 2, "c": pd.Categorical(list("abc") * 30)})
    assert_alike(trained(frame, feature_types=["c", "c"]), path, frame)


@pytest.mark.parametrize("values", [[-1, 0, 1], [0.5, 1, 2], [1, 2, 10**9]])
@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_marked_numbers_that_cannot_be_codes_are_refused(path, values, container):
    ours = trained(container(np.tile(values, 20)[:, None]), feature_types=["c"])
    with pytest.raises(ValueError, match="take its numbers for codes"):
        ours.export_xgboost(path)


def test_a_category_column_that_the_model_reads_as_numbers_is_refused(path):
    frame = pd.DataFrame({"n": np.arange(60) % 3 * 10})
    matrix = gpuboost.DMatrix(frame.astype("category"), frame["n"])
    ours = gpuboost.train({"device": "cpu"}, matrix, 1, xgb_model=trained(frame))
    with pytest.raises(ValueError, match=r"'n'.*would read its codes"):
        ours.export_xgboost(path)
    assert_alike(ours, path, frame, category_names=False)


def test_a_sparse_category_with_both_zeros_and_missing_values_is_refused(path):
    rows = scipy.sparse.csr_matrix(np.tile([0, 1, np.nan], 20)[:, None])
    with pytest.raises(ValueError, match="zeros from missing"):
        trained(rows, np.arange(60) % 3, feature_types=["c"]).export_xgboost(path)


@pytest.mark.parametrize("kind", [gpuboost.DMatrix, gpuboost.QuantileDMatrix])
def test_a_category_column_marked_as_numbers_is_not_left_to_its_codes(path, kind):
    numbers = pd.DataFrame({"size": np.tile([3, 8, 13], 40)})
    ours = trained(numbers.astype("category"), kind=kind, feature_types=["q"])
    with pytest.raises(ValueError, match=r"'size'.*codes"):
        ours.export_xgboost(path)
    assert_alike(ours, path, numbers, category_names=False)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_distant_label_does_not_hide_the_loss_of_small_ones(path, noise, as_text):
    numbers = np.random.default_rng(0).integers(0, 5, (100, 2))
    rows = pd.DataFrame(numbers.astype(str)).astype("category") if as_text else numbers
    labels = np.where(numbers[:, 0] == 3, 1e9, 10 + noise * numbers[:, 1])
    params = {"eta": 0.9, "lambda": 0, "max_depth": 2, "device": "cpu"}
    ours = gpuboost.train(params, gpuboost.DMatrix(rows, labels), 12)
    with pytest.raises(ValueError, match="adds leaves in float32"):
        ours.export_xgboost(path)
    found = in_xgboost(ours, path, allow_rounding=True).inplace_predict(rows)
    assert 1 < np.abs(found - ours.predict(rows))[labels < 100].max() < 1e3


def test_large_labels_beside_many_zeros_are_exported(path):
    random = np.random.default_rng(0)
    rows = random.random((300, 3))
    labels = (rows[:, 0] > 0.7) * random.lognormal(20, 1, 300)
    ours = gpuboost.train({"device": "cpu"}, gpuboost.DMatrix(rows, labels), 15)
    found = in_xgboost(ours, path).inplace_predict(rows)
    np.testing.assert_allclose(found, ours.predict(rows), rtol=0.01)
