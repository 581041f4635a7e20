"""Ways in which GPU libraries let their users down, apart from arithmetic."""

import multiprocessing
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuboost

ROOT = Path(__file__).parents[2]
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(400, 5)).astype(np.float32)
LABELS = FEATURES[:, 0] * FEATURES[:, 1]
# Enough to be late: a kernel that reads too early sees zeros.
SLOW_COPY = """extern "C" __global__ void slow_copy(float* source, float* target, long long n) {
  for (const long long end = clock64() + 300000000; clock64() < end;) {}
  for (long long i = threadIdx.x; i < n; i += blockDim.x) target[i] = source[i];
}"""

forks = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


def fit(device, features=FEATURES, labels=LABELS, **params):
    matrix = gpuboost.QuantileDMatrix(features, labels)
    return gpuboost.train({"device": device, "max_depth": 3, **params}, matrix, 3)


def bits(booster):
    return bytes(booster.save_raw())


def in_forked_child(work):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    return receiver.recv()


def test_a_model_from_the_gpu_unpickles_and_predicts_without_cupy(cuda_backend, tmp_path):
    booster = fit("cuda")
    estimator = gpuboost.XGBRegressor(n_estimators=3, device="cuda").fit(FEATURES, LABELS)
    rows = np.tile(FEATURES, (30, 1))  # too many to count as a small input
    cases = [(model, model.predict(rows)) for model in (booster, estimator)]
    (tmp_path / "models").write_bytes(pickle.dumps((rows, cases)))
    program = """if True:
        import pickle, sys
        sys.modules["cupy"] = None
        rows, cases = pickle.load(open(sys.argv[1], "rb"))
        assert all((model.predict(rows) == expected).all() for model, expected in cases)
    """
    subprocess.run([sys.executable, "-c", program, tmp_path / "models"], cwd=ROOT, check=True)


def test_importing_and_unpickling_leave_cuda_alone(tmp_path):
    (tmp_path / "model").write_bytes(pickle.dumps(fit("cpu")))
    program = """if True:
        import pickle, sys, gpuboost
        pickle.load(open(sys.argv[1], "rb")), gpuboost.train, gpuboost.DMatrix
        assert not {"cupy", "pynvml"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", program, tmp_path / "model"], cwd=ROOT, check=True)


@forks
def test_a_forked_child_is_told_why_it_has_no_gpu(cuda_backend):
    fit("cuda")

    def child():
        with pytest.raises(ValueError) as selecting:
            fit("cuda")
        with pytest.raises(RuntimeError) as inherited:
            cuda_backend.empty(1, np.uint8)
        return str(selecting.value), str(inherited.value)

    assert all("forked" in message and "spawn" in message for message in in_forked_child(child))


@forks
def test_a_forked_child_trains_the_same_model_on_the_cpu(cuda_backend):
    expected = bits(fit("auto"))

    def child():
        with warnings.catch_warnings(action="ignore"):
            return bits(fit("auto"))

    assert in_forked_child(child) == expected


@forks
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    def use_threads():
        return gpuboost.backends.select.select_backend("cpu", 2).threads.map(abs, [-1, -2, -3])

    assert use_threads() == in_forked_child(use_threads) == [1, 2, 3]


def test_the_first_fit_equals_later_ones(cuda_backend):
    first = bits(fit("cuda", subsample=0.5))
    fit("cuda", 1e6 * FEATURES[::-1], -LABELS, max_depth=5)  # leaves other bytes in reused memory
    assert bits(fit("cuda", subsample=0.5)) == first


def test_threads_share_a_gpu(cuda_backend):
    def model(device, seed):
        return bits(fit(device, subsample=0.5, seed=seed))

    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(model, ["cuda"] * 4, range(4)))
    assert models == [model("cpu", seed) for seed in range(4)]


def test_a_fit_and_its_predictions_leave_no_memory(emulator, to_device):
    booster = fit("cuda")
    booster.predict(to_device(FEATURES), pred_contribs=True)
    booster.predict(to_device(FEATURES))
    del booster
    assert emulator.counters.peak_bytes > emulator.counters.live_bytes == 0


def test_memory_running_out_at_any_point_is_an_error_to_carry_on_from(emulator, monkeypatch):
    expected, allocate = bits(fit("cuda")), emulator.driver.allocate
    for allowed in range(0, emulator.counters.allocations, 5):
        budget = iter(range(allowed))

        def scarce(nbytes, budget=budget):
            if next(budget, None) is None:
                raise MemoryError
            return allocate(nbytes)

        with monkeypatch.context() as patch:
            patch.setattr(emulator.driver, "allocate", scarce)
            with pytest.raises(MemoryError, match="cuda:0"):
                fit("cuda")
        assert emulator.counters.live_bytes == 0
    assert bits(fit("cuda")) == expected


@pytest.mark.gpu
def test_the_gpu_gets_its_memory_back():
    program = """if True:
        import cupy, numpy, gpuboost
        from gpuboost.backends.cuda.pools import SLAB_BYTES
        from gpuboost.backends.select import select_backend
        def held():
            return select_backend("cuda", 0).device.driver.pool_bytes()[1]
        x = numpy.random.default_rng(0).random((5_000_000, 20), numpy.float32)
        model = gpuboost.XGBRegressor(n_estimators=3, device="cuda").fit(x, x[:, 0])
        assert held() == 0, f"{held()} after a fit"
        gpuboost.train({"device": "cuda"}, gpuboost.QuantileDMatrix(x, x[:, 0]), 3)
        assert held() <= SLAB_BYTES, f"{held()} after dropping the matrix"
        model.predict(x)
        assert held() <= SLAB_BYTES, f"{held()} after predicting"
        assert cupy.get_default_memory_pool().total_bytes() == 0
    """
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.gpu
def test_cupy_input_is_read_after_its_stream_has_written_it():
    import cupy

    source, late = cupy.asarray(FEATURES), cupy.zeros_like(cupy.asarray(FEATURES))
    expected = fit("cuda")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.RawKernel(SLOW_COPY, "slow_copy")((1,), (256,), (source, late, source.size))
        assert bits(fit("cuda", late)) == bits(expected)
        assert cupy.cuda.get_current_stream() == stream


@pytest.mark.gpu
def test_torch_input_is_read_after_its_stream_has_written_it():
    torch = pytest.importorskip("torch")

    source = torch.from_numpy(FEATURES).cuda()
    late, expected = torch.zeros_like(source), fit("cuda")
    expected.predict(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(300_000_000)
        predictions = expected.predict(late.copy_(source).requires_grad_())
        assert predictions.is_cuda
        assert_array_equal(predictions.cpu().numpy(), expected.predict(FEATURES))
    assert bits(fit("cuda", source)) == bits(fit("cpu", source)) == bits(expected)
