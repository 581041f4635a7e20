"""The estimate against counted allocations, the limit, and what is left after a fit."""

import gc

import numpy as np
import pytest

import gpuboost
from tests.boosting.fits import assert_same_model, fit, table
from tests.emulator import EmulatedBackend

SHALLOW = {"max_depth": 3, "max_bin": 32}
CLASSES = {"objective": "multi:softprob", "num_class": 3}


@pytest.mark.parametrize(
    ("params", "rows", "features", "options"),
    [
        (SHALLOW, 20_000, 40, {}),  # choosing cuts is the peak
        (SHALLOW, 20_000, 12, {"dtype": np.float64}),
        ({"max_depth": 4, "max_bin": 600}, 20_000, 12, {"weighted": True}),
        ({"max_depth": 6, "min_child_samples": 20}, 5000, 3, {}),  # histograms are the peak
        ({"max_depth": 5}, 30_000, 2, {"eval_rows": [10_000]}),
        ({**SHALLOW, **CLASSES, "eval_metric": "auc"}, 15_000, 3, {"eval_rows": [6000]}),
        ({**SHALLOW, "objective": "reg:absoluteerror"}, 20_000, 2, {"scores_training": True}),
        ({**SHALLOW, "objective": "rank:ndcg"}, 12_000, 2, {"eval_rows": [4000]}),
        (
            {"max_bin": 8, "max_depth": 0, "grow_policy": "lossguide", "max_leaves": 5},
            20_000,
            2,
            {},
        ),
        (
            {
                **SHALLOW,
                "num_parallel_tree": 3,
                "sampling_method": "gradient_based",
                "subsample": 0.5,
            },
            20_000,
            2,
            {"eval_rows": [6000]},
        ),
    ],
)
def test_each_estimate_is_within_a_tenth_of_the_peak(emulator, params, rows, features, options):
    x, signal = table(0, rows + sum(options.get("eval_rows", ())), features)
    x, y = x.astype(options.get("dtype", np.float32)), np.digitize(signal, [0, 1])
    fields = {"label": y}
    if options.get("weighted"):
        fields["weight"] = 1.0 + y
    if params.get("objective") == "rank:ndcg":
        fields["qid"] = np.arange(len(y)) // 20

    def matrix(part):
        return gpuboost.DMatrix(x[part], **{name: field[part] for name, field in fields.items()})

    def peak():
        emulator.counters.reset()
        dtrain = matrix(slice(rows))
        evals = [(matrix(slice(rows, None)), "valid")] if "eval_rows" in options else []
        evals += [(dtrain, "train")] * ("scores_training" in options)
        gpuboost.train({**params, "device": "cuda"}, dtrain, 1, evals, verbose_eval=False)
        return emulator.counters.peak_bytes

    estimate = gpuboost.estimate_memory(params, rows, features, **options)
    assert estimate.paged < estimate.tight <= estimate.fast
    assert estimate.fast == pytest.approx(peak(), rel=0.1)
    for limit in (estimate.tight, estimate.paged):
        emulator.memory_cap = limit
        assert limit == pytest.approx(peak(), rel=0.1)


def test_the_estimate_covers_each_folds_own_bins(emulator):
    x = np.random.default_rng(0).normal(size=(6000, 12)).cumsum(axis=0).astype(np.float32)
    params = {"max_depth": 3, "device": "cuda"}
    estimate = gpuboost.estimate_memory(params, *x.shape, folds=3, drifting=12)
    for limit in (estimate.fast, estimate.tight, estimate.paged):
        emulator.memory_cap = limit
        emulator.counters.reset()
        gpuboost.cv(params, gpuboost.DMatrix(x, x[:, 0]), 1, 3, shuffle=False, return_details=True)
        assert limit == pytest.approx(emulator.counters.peak_bytes, rel=0.1)


def test_a_hundred_fits_leave_nothing_behind(cuda_backend):
    x, y = table(1, 40, 2)
    pool_bytes = cuda_backend.device.driver.pool_bytes
    gc.collect()
    before = pool_bytes()[0]
    gc.disable()  # memory must go when the fit ends, not when cycles are next collected
    try:
        boosters = [fit(x, y, 2, device="cuda", max_depth=1, max_bin=4) for _ in range(100)]
        assert pool_bytes()[0] == before
    finally:
        gc.enable()
    assert_same_model(boosters[0], boosters[-1])


def test_a_fit_with_no_room_says_so_at_once_and_the_process_goes_on(emulator):
    x, y = table(2, 50_000, 3)
    needed = gpuboost.estimate_memory({}, *x.shape).paged / 1e6
    emulator.memory_cap = 1_000_000
    message = rf"needs {needed:.1f} MB on cuda:0.* 1\.0 MB are free.*gpuboost\.dask.*\"cpu\""
    with pytest.raises(MemoryError, match=message):
        fit(x, y, device="cuda")
    assert "bin_rows" not in emulator.counters.kernels
    small = {"max_depth": 2, "max_bin": 8}
    on_cpu = fit(x[:500], y[:500], device="cpu", **small)
    assert_same_model(fit(x[:500], y[:500], device="cuda", **small), on_cpu)


def test_the_limit_holds_within_its_block(cuda_backend):
    used = cuda_backend.device.driver.pool_bytes()[0]
    with gpuboost.memory_limit(used + 1e6):
        assert 0 < cuda_backend.free_bytes() <= 1e6
        with pytest.raises(MemoryError, match="MB are free"):
            cuda_backend.empty(used + 2_000_000, np.uint8)
    assert cuda_backend.empty(used + 2_000_000, np.uint8).nbytes


def test_the_environment_sets_a_limit(monkeypatch):
    monkeypatch.setenv("GPUBOOST_MEMORY_LIMIT", "2e6")
    assert EmulatedBackend().free_bytes() == 2_000_000
    monkeypatch.setenv("GPUBOOST_MEMORY_LIMIT", "2 gigs")
    with pytest.raises(ValueError, match="GPUBOOST_MEMORY_LIMIT must be a positive number"):
        EmulatedBackend()


@pytest.mark.parametrize("limit", [0, -1, float("nan"), float("inf"), "much"])
def test_a_limit_is_a_positive_number(limit):
    with pytest.raises(ValueError, match="positive number of bytes"), gpuboost.memory_limit(limit):
        pass


def test_an_estimate_names_a_bad_shape():
    with pytest.raises(ValueError, match="rows"):
        gpuboost.estimate_memory({}, 0, 5)
