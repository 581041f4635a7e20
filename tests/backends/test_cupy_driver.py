"""The code that calls CuPy and CUDA's driver, run on a model of both."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuboost
from gpuboost.backends import select
from gpuboost.backends.cuda import libcuda
from tests.emulator import UserArray
from tests.emulator.cupy_model import Library, Machine, cupy_module
from tests.emulator.memory import InterfaceArray

FEATURES = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
LABELS = FEATURES[:, 0] * FEATURES[:, 1]


def fit(device, features=FEATURES, labels=LABELS):
    matrix = gpuboost.DMatrix(features, labels)
    params = {"device": device, "max_depth": 2, "subsample": 0.8}
    return gpuboost.train(params, matrix, 3, evals=[(matrix, "train")], verbose_eval=False)


def test_graphs_built_from_nodes_give_the_cpus_model(cupy_model):
    assert fit("cuda").save_raw() == fit("cpu").save_raw()
    assert cupy_model.graph_launches > 0


def test_a_graph_zeroes_and_copies_in_order_and_is_destroyed(cupy_model):
    gpu = select.select_backend("cuda", 1)
    values, copied = gpu.upload(np.arange(1, 5)), gpu.upload(np.full(4, -1))
    handles = len(cupy_model.handles)
    replay = gpu.capture(lambda: (gpu.zero(values[1:2]), gpu.copy(values[:3], copied[1:])))
    assert gpu.download(copied).tolist() == [-1] * 4
    with ThreadPoolExecutor(1) as pool:  # a thread with no context
        pool.submit(replay).result()
    assert gpu.download(copied).tolist() == [-1, 1, 0, 3]
    del replay
    assert len(cupy_model.handles) == handles


def test_a_graph_that_cannot_be_built_is_an_error(cupy_model, monkeypatch):
    gpu = select.select_backend("cuda", 1)
    handles = len(cupy_model.handles)
    monkeypatch.setattr(Library, "instantiate", None)
    with pytest.raises(RuntimeError, match="cuGraphInstantiateWithFlags failed with 1"):
        gpu.capture(lambda: None)
    assert len(cupy_model.handles) == handles


def test_an_upload_does_not_read_the_hosts_array_later(cupy_model):
    gpu, host, arrays = select.select_backend("cuda", 1), np.empty(5, np.int64), []
    for number in range(50):
        host[:] = number
        arrays.append(gpu.upload(host))
    assert [gpu.download(array)[0] for array in arrays] == list(range(50))


def test_the_second_gpu_is_used_without_opening_the_first(cupy_model):
    booster = fit("cuda:1")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(select.select_backend("cuda:1", 1).synchronize).result()
    cupy_model.interface_gpu = 1
    predictions = booster.predict(InterfaceArray(FEATURES))
    assert_array_equal(predictions.get(), fit("cpu").predict(FEATURES))
    assert cupy_model.opened == {1}


def test_a_thread_goes_back_to_the_gpu_and_stream_that_it_was_using(cupy_model):
    cupy_model.use(0)
    (stream := cupy_model.cupy.cuda.Stream()).use()
    fit("cuda:1")
    assert (cupy_model.thread.device, cupy_model.thread.stream) == (0, stream)


def test_other_pools_are_emptied_only_when_memory_is_short(cupy_model, monkeypatch):
    emptied = []
    torch = SimpleNamespace(cuda=SimpleNamespace(empty_cache=lambda: emptied.append("torch")))
    monkeypatch.setitem(sys.modules, "torch", torch)
    gpu = select.select_backend("cuda", 1)
    free = gpu.free_bytes(0)
    cupy_model.default_pool.malloc(1 << 20)
    assert (gpu.free_bytes(free // 2), emptied) == (free - (1 << 20), [])
    assert (gpu.free_bytes(free), emptied) == (free, ["torch"])


@pytest.mark.parametrize("container", [UserArray, InterfaceArray])
def test_users_arrays_are_borrowed_and_fetched(cupy_model, container):
    assert fit("cuda", container(FEATURES), container(LABELS)).save_raw() == fit("cpu").save_raw()
    assert_array_equal(select.fetch(container(FEATURES[:, 1])), FEATURES[:, 1])


@pytest.mark.gpu
def test_the_real_driver_locates_memory_and_knows_what_is_open(cuda_backend):
    array = cuda_backend.empty(1, np.uint8)
    assert libcuda.gpu_holding(array.pointer) == 0
    assert libcuda.is_open(0)


def test_the_model_offers_nothing_that_cupy_lacks():
    cupy, model = pytest.importorskip("cupy"), cupy_module(Machine())
    pairs = [(model, cupy), (model.cuda, cupy.cuda), (model.cuda.runtime, cupy.cuda.runtime)]
    assert [name for ours, real in pairs for name in vars(ours) if not hasattr(real, name)] == []
    assert hasattr(cupy.RawKernel, "kernel") and hasattr(cupy.cuda.Function, "ptr")
    assert hasattr(cupy.cuda.Event, "done")
