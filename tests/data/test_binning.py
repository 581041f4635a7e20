import numpy as np
import pytest

from gpuboost.backends import storage
from gpuboost.backends.cpu import features as cpu_features
from gpuboost.backends.cuda import upload
from gpuboost.data.binning import binned, cuts
from gpuboost.data.matrix import DMatrix
from gpuboost.data.quantile_matrix import QuantileDMatrix
from gpuboost.model.thresholds import absorb_float32_cast
from gpuboost.numerics import threads
from tests.data.helpers import (
    assert_same_layout,
    awkward_table,
    bins_of,
    cuts_of,
    read_bins,
    searched_bins,
)


def matrix(values, **fields):
    return DMatrix(values, np.zeros(len(values)), **fields)


def column(values):
    return np.asarray(values)[:, None]


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(cuts, "sample_size", lambda feature_count: 512)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "features", "max_bin"),
    [(1, 1, 256), (65, 31, 2), (700, 33, 256), (20, 130, 16), (5000, 9, 256), (1500, 5, 1024)],
)
def test_both_backends_bin_as_a_search_does(
    cpu_backend, cuda_backend, dtype, rows, features, max_bin
):
    values = awkward_table(rows, features, dtype)
    on_cpu = bins_of(matrix(values), cpu_backend, max_bin=max_bin)
    on_gpu = bins_of(matrix(values), cuda_backend, max_bin=max_bin)
    assert_same_layout(on_cpu.layout, on_gpu.layout)
    expected = searched_bins(values, on_cpu.layout)
    assert np.array_equal(read_bins(on_cpu, cpu_backend), expected)
    assert np.array_equal(read_bins(on_gpu, cuda_backend), expected)
    assert (np.diff(on_cpu.layout.bin_count) <= 0).all()


@pytest.mark.parametrize("max_bin", [32, 600])
def test_sampled_weighted_cuts_agree(cpu_backend, cuda_backend, small_sample, max_bin):
    values = awkward_table(2500, 9, np.float32)
    weights = np.random.default_rng(1).choice([0, 0.5, 3, 1e6], 2500)
    on_cpu = bins_of(matrix(values, weight=weights), cpu_backend, max_bin=max_bin)
    on_gpu = bins_of(matrix(values, weight=weights), cuda_backend, max_bin=max_bin)
    assert_same_layout(on_cpu.layout, on_gpu.layout)
    assert np.array_equal(read_bins(on_gpu, cuda_backend), searched_bins(values, on_cpu.layout))


def test_a_few_valued_feature_is_cut_at_each_value_but_the_lowest(backend):
    tiny = np.finfo(np.float32).smallest_subnormal
    values = np.float32([np.inf, 3, -0.0, 0.0, tiny, -np.inf, np.nan, 3])
    assert cuts_of(bins_of(matrix(column(values)), backend).layout).tolist() == [0, tiny, 3, np.inf]


def test_large_integers_stay_distinct(backend):
    values = 2**53 - np.arange(5)
    assert read_bins(bins_of(matrix(column(values)), backend), backend).tolist() == [
        [5, 4, 3, 2, 1]
    ]


@pytest.mark.parametrize(("max_bin", "bins"), [(2, 2), (255, 255), (256, 255), (4096, 4065)])
def test_bins_hold_equal_shares(cpu_backend, max_bin, bins):
    values = np.random.default_rng(0).normal(size=bins * 10)
    found = cuts_of(bins_of(matrix(column(values)), cpu_backend, max_bin=max_bin).layout)
    expected = absorb_float32_cast(np.sort(values)[10::10].astype(np.float32))
    assert found.tolist() == expected.tolist()


def test_sampled_cuts_of_sorted_rows_are_near_the_quantiles(cpu_backend):
    found = cuts_of(bins_of(matrix(column(np.arange(1e6))), cpu_backend).layout)
    assert np.abs(found * 255 / 1e6 - np.arange(1, 255)).max() < 0.05


def test_a_frequent_value_leaves_the_other_bins_to_the_rest(backend):
    values = np.append(np.zeros(5000), np.arange(1.0, 311))
    found = cuts_of(bins_of(matrix(column(values)), backend, max_bin=32).layout)
    assert found.tolist() == list(range(1, 311, 10))


def test_whole_weights_cut_as_repeated_rows_do(cpu_backend):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(2000, 2)), rng.integers(0, 5, 2000)
    weighted = bins_of(matrix(values, weight=weights), cpu_backend)
    repeated = bins_of(matrix(values.repeat(weights, axis=0)), cpu_backend)
    assert_same_layout(weighted.layout, repeated.layout)


def test_light_rows_keep_bins_beside_very_heavy_ones(cpu_backend):
    values = np.arange(4000.0)
    weights = np.where(values < 2000, 1, 1e12)
    found = cuts_of(bins_of(matrix(column(values), weight=weights), cpu_backend).layout)
    assert 10 < (found < 2000).sum() < 40


def test_rows_of_weight_zero_move_no_cut(backend, small_sample):
    values = awkward_table(1500, 6, np.float32)
    weights = np.random.default_rng(0).random(1500) < 0.6
    values[~weights] = np.random.default_rng(1).normal(0, 100, (1500, 6))[~weights]
    with_zeros = bins_of(matrix(values, weight=weights), backend)
    assert_same_layout(with_zeros.layout, bins_of(matrix(values[weights]), backend).layout)


def test_three_values_in_a_million_rows_get_bins(cpu_backend):
    values = np.zeros((1_000_000, 2), np.float32)
    values[:, 1] = np.nan
    values[[5, 500_001, 999_998]] = [[-1, 4], [2, 5], [3, 6]]
    layout = bins_of(matrix(values), cpu_backend).layout
    assert cuts_of(layout, 0).tolist() == [0, 2, 3]
    assert cuts_of(layout, 1).tolist() == [5, 6]


@pytest.mark.parametrize("max_bin", [256, 1024])
def test_every_value_that_the_sample_missed_gets_a_bin(backend, small_sample, monkeypatch, max_bin):
    monkeypatch.setattr(binned, "MISSED_VALUE_CAPACITY", 4)
    rng = np.random.default_rng(0)
    values = rng.permutation(np.append(np.arange(max_bin - 50), np.full(1200, 40)))
    bins = bins_of(matrix(column(values)), backend, max_bin=max_bin)
    assert cuts_of(bins.layout).tolist() == list(range(1, max_bin - 50))
    assert np.array_equal(read_bins(bins, backend), searched_bins(column(values), bins.layout))


@pytest.mark.parametrize("order", ["C", "F"])
def test_chunks_and_groups_of_any_size_give_the_same_bins(backend, cpu_backend, monkeypatch, order):
    values = np.array(awkward_table(500, 9, np.float32), order=order)
    expected = read_bins(bins_of(matrix(values), cpu_backend), cpu_backend)
    for module, name, size in [
        (upload, "DIRECT_BYTES", 0),
        (upload, "CHUNK_BYTES", 2500),
        (cpu_features, "CHUNK_CELLS", 700),
        (threads, "PIECE_CELLS", 200),
        (cuts, "SORTED_CELLS", 2000),
    ]:
        monkeypatch.setattr(module, name, size)
    assert np.array_equal(read_bins(bins_of(matrix(values), backend), backend), expected)


def test_float32_rows_are_binned_exactly_by_float64_cuts(backend):
    train = column([0.1, 0.7, 1e-300, 1e300, -1e300])
    layout = bins_of(matrix(train), backend).layout
    near = np.float32([0.1, 0.7, 0, np.inf, -np.inf, 3e38])
    values = column(np.concatenate([near, np.nextafter(near, -1), np.nextafter(near, 1)]))
    held_out = matrix(values)
    bins = held_out.evaluation_bins(backend, held_out.schema, layout)
    assert np.array_equal(read_bins(bins, backend), searched_bins(values, layout))


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
)
def test_device_arrays_of_any_type_and_strides(cpu_backend, cuda_backend, to_device, dtype):
    low = 0 if np.dtype(dtype).kind in "ub" else -60
    values = np.random.default_rng(0).integers(low, 60, (40, 6)).astype(dtype)
    for index in (np.s_[:, :], np.s_[::-2, 1::2]):
        for missing in (None, 1):
            on_host = matrix(values[index], missing=missing)
            labels = to_device(np.zeros(on_host.num_row(), dtype))
            on_device = QuantileDMatrix(to_device(values)[index], labels, missing=missing)
            expected, found = bins_of(on_host, cpu_backend), bins_of(on_device, cuda_backend)
            assert_same_layout(found.layout, expected.layout)
            assert np.array_equal(read_bins(found, cuda_backend), read_bins(expected, cpu_backend))


def test_set_up_from_device_arrays_moves_no_rows(emulator, to_device):
    from tests.emulator import UserArray

    values = np.random.default_rng(0).random((3000, 3), np.float32)
    data, labels = UserArray(values), UserArray(values[:, 0].copy())
    emulator.counters.reset()
    bins_of(QuantileDMatrix(data, labels), emulator)
    assert emulator.counters.bytes_downloaded < 7000
    assert emulator.counters.launches <= 5


@pytest.mark.parametrize("copies", [True, False])
def test_bins_made_on_one_backend_train_on_the_other(
    cpu_backend, cuda_backend, monkeypatch, copies
):
    values = awkward_table(100, 35, np.float32)
    from_cpu = bins_of(QuantileDMatrix(values, np.zeros(100), device="cpu"), cuda_backend)
    expected = searched_bins(values, from_cpu.layout)
    assert np.array_equal(read_bins(from_cpu, cuda_backend), expected)
    placement = storage.Placement.FAST if copies else storage.Placement.TIGHT
    first = storage._first_placement
    monkeypatch.setattr(
        storage,
        "_first_placement",
        lambda on, *shape: placement if on.on_gpu else first(on, *shape),
    )
    from_gpu = bins_of(QuantileDMatrix(values, np.zeros(100), device="cuda"), cpu_backend)
    assert np.array_equal(read_bins(from_gpu, cpu_backend), expected)


@pytest.mark.parametrize("max_bin", [16, 1024])
def test_a_binned_table_reads_back_as_values_of_the_same_bins(cpu_backend, max_bin):
    values = awkward_table(1500, 9, np.float64)
    quantized = QuantileDMatrix(values, np.zeros(1500), max_bin=max_bin, device="cpu")
    layout = bins_of(quantized, cpu_backend, max_bin=max_bin).layout
    table = quantized.source.numbers
    assert np.array_equal(searched_bins(table.to_numpy(), layout), searched_bins(values, layout))
    some = table.select(np.array([4, 1, 0])).take(np.array([7, 3])).to_numpy()
    assert np.array_equal(some, table.to_numpy()[[7, 3]][:, [4, 1, 0]], equal_nan=True)
