"""The device contract. It runs on the emulator and on a GPU, which keeps the two alike."""

import gc
import pickle
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.backends.cuda import sources, staging
from gpuboost.backends.cuda.device import Kernel
from gpuboost.backends.select import is_device_array
from tests.emulator.build import FLUSHES_SUBNORMALS

ADD_STEP = Kernel("probes", "add_step")
ECHO = Kernel("probes", "echo")
PAIR = np.dtype([("weight", np.float64), ("count", np.int32)], align=True)


@pytest.fixture
def gpu(cuda_backend, monkeypatch, tmp_path):
    shutil.copytree(sources.KERNEL_FOLDER, tmp_path, dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("probes.cu"), tmp_path)
    monkeypatch.setattr(sources, "KERNEL_FOLDER", tmp_path)
    return cuda_backend.device


def add_step(gpu, values, kernel=ADD_STEP):
    gpu.launch(kernel, 2, 64, values, values.size)


@pytest.mark.parametrize("shape", [(), 0, (3, 0), 7, (3, 5)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64, PAIR])
def test_arrays_survive_a_round_trip(backend, shape, dtype):
    host = np.zeros(shape, dtype)
    host[...] = np.arange(host.size).reshape(host.shape)
    back = backend.download(backend.upload(host))
    assert back.shape == host.shape and back.dtype == host.dtype
    assert_array_equal(back, host)


def test_an_upload_is_a_copy_in_c_order(backend):
    host = np.arange(12.0).reshape(3, 4).T
    array, expected = backend.upload(host), host.ravel().copy()
    host[:] = -1
    assert_array_equal(backend.download(array.reshape((12,))), expected)


def test_slices_and_views_share_memory(backend):
    array = backend.upload(np.arange(12, dtype=np.int32).reshape(4, 3))
    backend.zero(array[1:2])
    backend.copy(array[3].view(np.uint8), array[0])
    backend.upload(np.int32([[5, 5, 5]]), array[-1:])
    out = np.empty((4, 3), np.int32)
    assert backend.download(array, out) is out
    assert out.tolist() == [[9, 10, 11], [0, 0, 0], [6, 7, 8], [5, 5, 5]]


def test_transfers_of_the_wrong_size_or_type_are_refused(backend):
    array = backend.empty(4, np.int64)
    with pytest.raises(ValueError):
        backend.copy(array[:3], array)
    with pytest.raises(ValueError):
        backend.upload(np.arange(5), array)
    with pytest.raises(TypeError):
        backend.upload(np.zeros(4), array)


def test_large_transfers_go_in_pieces_and_keep_their_order(gpu):
    host = np.arange(staging.LEAST_STAGED_BYTES // 8 * 3 + 5)
    array = gpu.empty(host.shape, host.dtype)
    gpu.zero(array)
    add_step(gpu, gpu.upload(host, array)[-9:])
    host[-9:] += 1
    assert_array_equal(gpu.download(array), host)


@pytest.mark.parametrize(
    "use", [np.asarray, bool, list, pickle.dumps, lambda a: a[0], lambda a: a[::2], lambda a: a + 1]
)
def test_the_host_cannot_read_a_device_array(gpu, use):
    with pytest.raises(TypeError):
        use(gpu.empty(4, np.int64))


def test_numbers_take_the_declared_types(gpu):
    out = gpu.empty(6, np.float64)
    gpu.launch(ECHO, 1, 1, np.int64(-3), 2**64 - 1, 0.1, 7, True, None, out)
    assert gpu.download(out).tolist() == [-3, 15, float(np.float32(0.1)), 7, 1, 0]
    gpu.launch(ECHO, 1, 1, 0, 0, 0, 0, False, gpu.empty(0, np.uint8), out)
    assert gpu.download(out).tolist() == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("position", "wrong", "error"),
    [
        (0, 1.5, TypeError),
        (0, 2**31, OverflowError),
        (0, np.int64(2**31), OverflowError),
        (1, -1, OverflowError),
        (3, None, TypeError),
        (5, np.zeros(1, np.uint8), TypeError),
    ],
)
def test_wrong_arguments_are_refused(gpu, position, wrong, error):
    arguments = [0, 0, 0.0, 0.0, False, None, gpu.empty(6, np.float64)]
    arguments[position] = wrong
    with pytest.raises(error, match="launch of echo"):
        gpu.launch(ECHO, 1, 1, *arguments)


def test_a_wrong_element_type_count_or_name_is_refused(gpu):
    with pytest.raises(TypeError, match="int64"):
        add_step(gpu, gpu.empty(4, np.int32))
    with pytest.raises(TypeError, match="takes 2 arguments"):
        gpu.launch(ADD_STEP, 1, 1, None)
    with pytest.raises(LookupError, match="no kernel named"):
        gpu.launch(Kernel("probes", "add_steps"), 1, 1)


def test_an_empty_grid_runs_nothing(gpu):
    values = gpu.upload(np.arange(3))
    gpu.launch(ADD_STEP, (1, 0), 32, values, 3)
    assert gpu.download(values).tolist() == [0, 1, 2]


def test_macros_make_variants(gpu):
    values = gpu.upload(np.arange(3))
    add_step(gpu, values)
    add_step(gpu, values, Kernel("probes", "add_step", (("STEP", "10"),)))
    assert gpu.download(values).tolist() == [11, 12, 13]


def test_structured_types_are_structs(gpu):
    out = gpu.empty(2, np.float64)
    gpu.launch(Kernel("probes", "weigh"), 1, 2, gpu.upload(np.array([(1.5, 2), (4, 3)], PAIR)), out)
    assert gpu.download(out).tolist() == [3, 12]


def test_a_block_can_have_all_the_shared_memory(gpu):
    host = np.arange(gpu.limits.shared_bytes_per_block // 4, dtype=np.int32)
    values, kernel = gpu.upload(host), Kernel("probes", "reverse_through_shared")
    gpu.launch(kernel, 1, 1024, values, len(host), shared_bytes=host.nbytes)
    assert_array_equal(gpu.download(values), host[::-1])


def test_lanes_exchange_values(gpu):
    out, thread = gpu.empty((8, 64), np.int32), np.arange(64)
    gpu.launch(Kernel("probes", "exchange"), 1, 64, out)
    expected = [
        thread // 8 * 8 + 2,
        np.where(thread % 32 >= 3, thread - 3, thread),
        np.where(thread % 16 < 13, thread + 3, thread),
        thread ^ 5,
        np.full(64, 0b111),
        0b1111 << thread % 32 // 4 * 4,
        np.full(64, 40),
        thread % 8 * 0x11,
    ]
    assert_array_equal(gpu.download(out).view(np.uint32), expected)


def test_rounding_is_the_gpus(gpu):
    singles = gpu.upload(np.float32([1e-30, 1e-10, 1e-40, 1e20]))
    doubles = gpu.upload(np.array([1e-300, 1e-10, 1 + 2**-30, 1 + 2**-29, 2.5]))
    out = gpu.empty(6, np.float64)
    gpu.launch(Kernel("probes", "round_off"), 1, 1, singles, doubles, out)
    flushed, compared, subnormal, unfused, tie, clamped = gpu.download(out)
    assert (subnormal, unfused, tie, clamped) == (1e-300 * 1e-10, 0, 2, 2**31 - 1)
    if FLUSHES_SUBNORMALS:
        assert (flushed, compared) == (0, 0)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_sort_orders_a_slice_in_place(gpu, dtype):
    host = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=5000, dtype=dtype)
    keys = gpu.upload(host)
    gpu.sort(keys[7:])
    host[7:].sort()
    assert_array_equal(gpu.download(keys), host)


def test_a_graph_runs_only_when_replayed(gpu):
    values, copied = gpu.upload(np.arange(3)), gpu.upload(np.arange(3))

    def work():
        add_step(gpu, values)
        gpu.copy(values, copied)
        gpu.zero(values[:1])

    replay = gpu.capture(work)
    assert gpu.download(values).tolist() == [0, 1, 2]
    replay()
    replay()
    assert gpu.download(copied).tolist() == [1, 3, 4]


def test_a_graph_keeps_its_arrays_alive(gpu):
    out, arrays = gpu.empty(3, np.int64), [gpu.upload(np.arange(3))]
    replay = gpu.capture(lambda: gpu.copy(arrays.pop(), out))
    gpu.zero(gpu.empty(3, np.int64))
    replay()
    assert gpu.download(out).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "forbidden",
    [
        lambda gpu, array: gpu.empty(1, np.uint8),
        lambda gpu, array: gpu.upload(np.arange(3), array),
        lambda gpu, array: gpu.download(array),
        lambda gpu, array: gpu.sort(array.view(np.uint64)),
        lambda gpu, array: gpu.synchronize(),
    ],
)
def test_a_failed_capture_leaves_the_device_usable(gpu, forbidden):
    values = gpu.upload(np.arange(3))
    with pytest.raises(RuntimeError, match="being captured"):
        gpu.capture(lambda: (add_step(gpu, values), forbidden(gpu, values)))
    gpu.capture(lambda: add_step(gpu, values))()
    assert gpu.download(values).tolist() == [1, 2, 3]


def test_another_threads_work_stays_out_of_a_graph(gpu):
    ours = gpu.upload(np.arange(3))

    def theirs():
        values = gpu.upload(np.arange(3))
        add_step(gpu, values)
        return gpu.download(values).tolist()

    def work():
        add_step(gpu, ours)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(theirs).result() == [1, 2, 3]

    gpu.capture(work)()
    assert gpu.download(ours).tolist() == [1, 2, 3]


def test_overlapped_transfers_follow_their_events(gpu):
    source, result = (gpu.pinned(8000).view(np.int64) for _ in range(2))
    values = gpu.empty(1000, np.int64)
    for first in (0, 5000):
        source[:] = np.arange(first, first + 1000)
        gpu.wait(gpu.start_upload(source, values))
        add_step(gpu, values)
        gpu.start_download(values, result).synchronize()
        assert_array_equal(result, source + 1)


def test_running_out_of_memory_is_explained_and_survived(gpu):
    with pytest.raises(MemoryError, match=r"cuda:0: .* MB more are needed, and .* MB are free"):
        gpu.empty(1 << 40, np.uint8)
    assert gpu.download(gpu.upload(np.arange(3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[1::2, 1:],
        lambda a: a[::-1, ::-2],
        lambda a: a[:0],
        lambda a: a[:, 2],
    ],
)
def test_a_users_array_is_read_in_any_layout(to_device, backend, view):
    host = np.arange(20, dtype=np.float32).reshape(5, 4)
    user_array = view(to_device(host))
    assert is_device_array(user_array)
    imported = backend.import_array(user_array)
    places = imported.offset + np.tensordot(imported.strides, np.indices(imported.shape), 1)
    assert_array_equal(backend.download(imported.array)[places], view(host))
    assert imported.contiguous == (view(host).flags.c_contiguous or not backend.on_gpu)


def test_a_users_array_is_not_copied(gpu, cuda_backend, to_device, to_host):
    user_array = to_device(np.arange(3))
    add_step(gpu, cuda_backend.import_array(user_array).array)
    gpu.synchronize()
    assert to_host(user_array).tolist() == [1, 2, 3]


def test_a_users_array_lives_as_long_as_its_import(cuda_backend, to_device):
    user_array = to_device(np.arange(3))
    imported, watched = cuda_backend.import_array(user_array), weakref.ref(user_array)
    del user_array
    assert watched() is not None
    del imported
    gc.collect()
    assert watched() is None


def test_an_export_belongs_to_the_user(cuda_backend, to_host):
    array = cuda_backend.upload(np.arange(6.0).reshape(2, 3))
    exported = cuda_backend.export_array(array, None)
    cuda_backend.zero(array)
    cuda_backend.synchronize()
    assert to_host(exported).tolist() == [[0, 1, 2], [3, 4, 5]]
