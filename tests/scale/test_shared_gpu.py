"""Fits beside other code that uses the GPU."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuboost
from gpuboost.backends.cuda import upload
from gpuboost.backends.storage import HostPages
from gpuboost.data.input.tables import DenseTable

FEATURES = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)


def fit(features=FEATURES, device="cuda"):
    matrix = gpuboost.DMatrix(features, features[:, 0])
    return gpuboost.train({"device": device, "max_depth": 2}, matrix, 3).save_raw()


@pytest.fixture
def no_paging(monkeypatch):
    monkeypatch.setattr(HostPages, "__init__", lambda *_: pytest.fail("the bins were paged"))


@pytest.mark.parametrize("left", [0, 0.1, 0.5, 0.9])
def test_memory_that_other_pools_cache_counts_as_free(emulator, no_paging, left):
    expected, peak = fit(), emulator.counters.peak_bytes
    emulator.counters.reset()
    emulator.driver.heap.cached_elsewhere = emulator.memory_cap - int(left * peak)
    assert fit() == expected
    assert emulator.counters.peak_bytes == peak


def test_other_pools_keep_their_caches_while_there_is_room(emulator):
    emulator.driver.heap.cached_elsewhere = 1 << 30
    fit()
    assert emulator.driver.heap.cached_elsewhere == 1 << 30


def test_with_almost_no_room_a_table_still_goes_in_few_chunks(emulator, monkeypatch):
    monkeypatch.setattr(emulator.driver, "free_bytes", lambda: 0)  # only the reserve is left
    monkeypatch.setattr(upload, "MOST_SMALL_CHUNKS", 10)
    chunks = DenseTable(np.zeros((30_000, 4), np.float32)).chunks(emulator)
    assert [chunk.row_count for chunk in chunks] == [3000] * 10


@pytest.mark.parametrize("free", [0, 100, 10_000, 100_000])
def test_with_almost_no_room_a_fit_is_refused_after_little_work(emulator, free):
    emulator.memory_cap = free
    with pytest.raises(MemoryError, match="cuda:0"):
        fit(np.tile(FEATURES, (10, 1)))
    assert emulator.counters.launches < 10


@pytest.mark.gpu
def test_another_thread_may_synchronise_the_gpu_during_fits():
    import cupy

    expected, finished = fit(), threading.Event()

    def synchronise():
        while not finished.is_set():
            cupy.cuda.Device().synchronize()  # the call behind torch.cuda.synchronize

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(synchronise)
        try:
            assert all(fit() == expected for _ in range(100))
        finally:
            finished.set()
        other.result()


@pytest.mark.gpu
@pytest.mark.fills_gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_card_that_a_real_pool_has_cached_is_used(cuda_backend, no_paging, library):
    import cupy

    module, features = pytest.importorskip(library), np.tile(FEATURES, (300, 16))
    expected = fit(features)
    options = {"device": "cuda"} if library == "torch" else {}
    module.empty(1, **options)
    module.empty(cupy.cuda.runtime.memGetInfo()[0] - (60 << 20), dtype=module.uint8, **options)
    assert fit(features) == expected


@pytest.mark.gpu
@pytest.mark.fills_gpu
@pytest.mark.parametrize("mebibytes", [2000, 700, 400, 60])
def test_a_nearly_full_card_fits_or_refuses_in_few_steps(cuda_backend, monkeypatch, mebibytes):
    import cupy

    features, driver = np.tile(FEATURES, (1000, 16)), cuda_backend.device.driver
    expected, start_upload, uploads = fit(features), driver.start_upload, []
    monkeypatch.setattr(driver, "start_upload", lambda *a: uploads.append(1) or start_upload(*a))
    cuda_backend.free_bytes()  # empties the caches
    taken = cupy.cuda.Memory(cupy.cuda.runtime.memGetInfo()[0] - (mebibytes << 20))
    with suppress(MemoryError):
        assert fit(features) == expected
    del taken
    assert len(uploads) < 10 * upload.MOST_SMALL_CHUNKS


@pytest.mark.gpu
def test_a_host_array_may_change_as_soon_as_it_is_uploaded(cuda_backend):
    ballast, host, arrays = cuda_backend.empty(1 << 28, np.uint8), np.empty(100_000), []
    for number in range(50):
        cuda_backend.zero(ballast)  # keeps the stream behind the host
        host[:] = number
        arrays.append(cuda_backend.upload(host))
    for number, array in enumerate(arrays):
        assert_array_equal(cuda_backend.download(array), number)


@pytest.mark.gpu
def test_a_fit_on_a_real_second_gpu_leaves_the_first_closed():
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs a second GPU")
    program = """if True:
        from gpuboost.backends.cuda import libcuda
        from tests.scale.test_shared_gpu import FEATURES, fit, np
        fit(np.tile(FEATURES, (1000, 4)), "cuda:1")
        assert libcuda.is_open(1) and not libcuda.is_open(0)
    """
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)
