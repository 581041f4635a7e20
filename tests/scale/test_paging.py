"""Every layout gives the model that plentiful memory gives."""

import gc

import numpy as np
import pytest

import gpuboost
from gpuboost.backends import storage
from gpuboost.backends.select import select_backend
from gpuboost.backends.storage import Placement
from gpuboost.boosting.memory_plan import MemoryPlan
from gpuboost.params import Params
from tests.boosting.fits import assert_same_model, fit, table
from tests.scale.cases import PARAMS, Batches, awkward_frame, matrix, run

ROWS, VALID_ROWS = 6000, 2500
FEATURES = 18  # the bins of a narrower table are too small to be worth paging


@pytest.fixture
def placements(monkeypatch):
    """Where the bins of each set were, fit by fit."""
    seen, settle = [], MemoryPlan.settle

    def watched(plan, stores):
        settled = settle(plan, stores)
        seen.append([store.placement for store in stores])
        return settled

    monkeypatch.setattr(MemoryPlan, "settle", watched)
    return seen


def beside_others(backend, nbytes):
    """A limit that leaves `nbytes`, whatever earlier tests still hold on a real GPU."""
    gc.collect()
    storage.make_room(backend, 2**60)
    return gpuboost.memory_limit(backend.device.driver.pool_bytes()[0] + nbytes)


@pytest.fixture(scope="module")
def tables():
    both = awkward_frame(ROWS), awkward_frame(VALID_ROWS, seed=1)
    for frame, _, _ in both:
        for column in range(frame.shape[1], FEATURES):
            frame[f"flag {column}"] = (frame["noise"] > column / 10).astype(np.float32)
    return both


@pytest.fixture(scope="module")
def expected(tables):
    return run(*map(matrix, tables), device="cpu")


@pytest.fixture(scope="module")
def most_bins(tables):
    """Those of categories do not follow max_bin."""
    dtrain, cpu = matrix(tables[0]), select_backend("cpu", 1)
    bins = dtrain.training_bins(cpu, Params.parse(PARAMS), dtrain.targets(cpu))
    return int(bins.layout.bin_count.max())


def streamed(tables, device):
    bounds = [0, 1, 1, 700, 2301, 2302, ROWS]
    dtrain = gpuboost.QuantileDMatrix(Batches(tables[0], bounds), max_bin=32, device=device)
    batches = Batches(tables[1], [0, 1500, VALID_ROWS])
    return dtrain, gpuboost.QuantileDMatrix(batches, ref=dtrain, device=device)


def test_uneven_batches_give_the_same_bits(tables, expected, device):
    assert run(*streamed(tables, device), device=device) == expected


@pytest.mark.parametrize("layout", ["tight", "paged"])
@pytest.mark.parametrize("in_batches", [False, True])
def test_a_small_cap_gives_the_same_bits(
    tables, expected, most_bins, cuda_backend, placements, layout, in_batches
):
    sets = {"eval_rows": [VALID_ROWS], "scores_training": True, "weighted": True}
    estimate = gpuboost.estimate_memory({**PARAMS, "max_bin": most_bins}, ROWS, FEATURES, **sets)
    with beside_others(cuda_backend, getattr(estimate, layout)):
        matrices = streamed(tables, "cuda") if in_batches else map(matrix, tables)
        assert run(*matrices, device="cuda") == expected
    assert placements == [[Placement[layout.upper()]] * 2]


def test_pages_count_rows_and_draw_thresholds_alike(tables, most_bins, cuda_backend, placements):
    params = {"extra_trees": True, "min_child_samples": 150, "path_smooth": 40}
    sets = {"eval_rows": [VALID_ROWS], "scores_training": True, "weighted": True}
    sized = {**PARAMS, **params, "max_bin": most_bins}
    with beside_others(cuda_backend, gpuboost.estimate_memory(sized, ROWS, FEATURES, **sets).paged):
        paged = run(*map(matrix, tables), 1, device="cuda", **params)
    assert placements == [[Placement.PAGED] * 2]
    assert paged == run(*map(matrix, tables), 1, device="cpu", **params)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "multi:softprob", "num_class": 3, "max_depth": 4},
        {"objective": "reg:absoluteerror", "grow_policy": "lossguide", "max_leaves": 5},
    ],
)
def test_bins_move_out_for_one_fit_and_back_for_the_next(cuda_backend, placements, params):
    x, signal = table(1, 3100, 35, missing=0.1)
    x, y, params = np.asfortranarray(x), np.digitize(signal, [0, 1]), {"max_bin": 8, **params}
    expected = fit(x, y, 1, device="cpu", **params)
    limit = beside_others(cuda_backend, gpuboost.estimate_memory(params, *x.shape).paged)
    dtrain = gpuboost.QuantileDMatrix(x, y, max_bin=8, device="cuda")
    with limit:
        assert_same_model(gpuboost.train({"device": "cuda", **params}, dtrain, 1), expected)
    np.testing.assert_array_equal(expected.predict(dtrain), expected.predict(x))
    assert_same_model(gpuboost.train({"device": "cuda", **params}, dtrain, 1), expected)
    assert placements[1:] == [[Placement.PAGED], [Placement.TIGHT]]


@pytest.mark.parametrize("container", ["C", "F", "device"])
def test_chunks_are_binned_across_the_ends_of_pages(cuda_backend, to_device, container):
    x, y = table(2, 9000, 35, missing=0.1)
    data = to_device(x) if container == "device" else np.array(x, order=container)
    with beside_others(cuda_backend, 700_000):
        store = gpuboost.QuantileDMatrix(data, y, max_bin=8, device="cuda").source.numbers.store
    on_cpu = gpuboost.QuantileDMatrix(x, y, max_bin=8, device="cpu").source.numbers.store
    assert store.placement == Placement.PAGED
    np.testing.assert_array_equal(store.host_columns(), on_cpu.host_columns())


def test_other_matrices_make_way_and_stay_usable(emulator, placements):
    x, y = table(3, 8000, 4)
    params = {"device": "cuda", "max_bin": 8, "max_depth": 2}
    idle, busy = (gpuboost.QuantileDMatrix(x, y, max_bin=8) for _ in range(2))
    emulator.memory_cap = gpuboost.estimate_memory(params, *x.shape).tight + y.nbytes
    first = gpuboost.train(params, busy, 1)
    assert idle.source.numbers.store.placement == Placement.PAGED
    assert_same_model(gpuboost.train(params, idle, 1), first)
    assert placements == [[Placement.TIGHT]] * 2


def test_folds_and_continued_fits_are_paged_too(emulator, placements):
    x, y = table(4, 5000, FEATURES)
    params = {"max_bin": 8, "max_depth": 2, "subsample": 0.8}
    emulator.memory_cap = gpuboost.estimate_memory(params, *x.shape, folds=2).paged
    scores = [
        gpuboost.cv({**params, "device": device}, gpuboost.DMatrix(x, y), 2, 2, as_pandas=False)
        for device in ("cuda", "cpu")
    ]
    assert scores[0] == scores[1]
    start = fit(x, y, 1, device="cpu", **params)
    emulator.memory_cap = gpuboost.estimate_memory(params, *x.shape).paged
    continued = gpuboost.train({"device": "cuda"}, gpuboost.DMatrix(x, y), 1, xgb_model=start)
    assert_same_model(continued, fit(x, y, 2, device="cpu", **params))
    assert placements[0] == placements[3] == [Placement.PAGED]


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "features"), [(6_000_000, 28), (500_000, 200)])
def test_pages_wait_for_their_copies_and_copies_for_their_kernels(
    cuda_backend, placements, rows, features
):
    """The emulator runs kernels at once, so only a GPU shows a fault in the order of streams."""
    random = np.random.default_rng(0)
    x = random.random((rows, features), np.float32)
    y = x[:, 0] + x[:, 1] * x[:, -1] + np.linspace(0, 1, rows) * x[:, 2]
    params = {"device": "cuda", "max_depth": 5, "subsample": 0.9}
    expected = fit(x, y, 5, **params)
    estimate = gpuboost.estimate_memory(params, rows, features)
    with beside_others(cuda_backend, (estimate.paged + estimate.tight) // 2):
        assert_same_model(fit(x, y, 5, **params), expected)
    with beside_others(cuda_backend, estimate.tight):
        assert_same_model(fit(x, y, 5, **params), expected)
    assert placements == [[Placement.FAST], [Placement.PAGED], [Placement.TIGHT]]


@pytest.mark.gpu
def test_more_than_two_to_the_31_cells(cuda_backend, placements):
    """The last rows of the last features, which hold the signal, lie past cell 2^31."""
    cupy = pytest.importorskip("cupy")
    rows, features, copies = 4096, 520, 1024
    if cuda_backend.free_bytes() < 12 << 30:
        pytest.skip("needs 12 GiB of GPU memory")
    x = np.random.default_rng(0).integers(0, 16, (rows, features), np.uint8)
    y = (x[:, -1] > 7) * 4.0 + (x[:, 515] > 3) * 2.0 + (x[:, 0] > 11)
    params = {"max_depth": 3, "eta": 1, "lambda": 0, "base_score": 0}
    expected = fit(x, y, 1, device="cpu", **params).predict(x)
    large, labels = cupy.repeat(cupy.asarray(x), copies, axis=0), np.repeat(y, copies)
    assert large.size > 2**31
    estimate = gpuboost.estimate_memory(params, *large.shape)
    for limit in (estimate.fast * 2, estimate.tight, estimate.paged + (200 << 20)):
        with beside_others(cuda_backend, limit):
            booster = gpuboost.train(params, gpuboost.QuantileDMatrix(large, labels), 1)
        predicted = booster.inplace_predict(large).get()
        np.testing.assert_allclose(predicted, np.repeat(expected, copies), atol=1e-5)
        np.testing.assert_allclose(predicted, labels, atol=1e-5)
    assert placements[1:] == [[Placement.FAST], [Placement.TIGHT], [Placement.PAGED]]
