import itertools
import math

import numpy as np
import pytest

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.select import select_backend
from gpuboost.model.schema import Schema
from gpuboost.predict import shap
from gpuboost.predict.quadrature import gauss_legendre
from tests.explain.forests import (
    expected_margin,
    leaf,
    model_of,
    random_model,
    random_rows,
    split,
)

both_kinds = pytest.mark.parametrize("kind", [shap.contributions, shap.interactions])


def explain(kind, backend, model, rows, base_margin=None, chunk_rows=10_000, on_device=False):
    def chunks():
        for first in range(0, len(rows), chunk_rows):
            part = np.ascontiguousarray(rows[first : first + chunk_rows])
            values = backend.upload(part.ravel()) if backend.on_gpu else part
            yield FeatureChunk(values, first, *part.shape, part.shape[1], 1)

    base_margin = None if base_margin is None else backend.upload(base_margin)
    return kind(backend, model, chunks(), len(rows), base_margin, on_device)


def margins(model, rows):
    return np.array([expected_margin(model, row, range(rows.shape[1])) for row in rows])


def shapley_by_definition(model, row):
    """Contributions and interactions, from the worth of every subset of the features."""
    count = len(row)
    subsets = [
        frozenset(subset)
        for size in range(count + 1)
        for subset in itertools.combinations(range(count), size)
    ]
    worth = {subset: expected_margin(model, row, subset) for subset in subsets}
    singles = np.zeros((model.output_count, count + 1))
    pairs = np.zeros((model.output_count, count + 1, count + 1))
    singles[:, -1] = worth[frozenset()]
    for known in subsets:
        absent = set(range(count)) - known
        for i in absent:
            lift = worth[known | {i}] - worth[known]
            singles[:, i] += lift / (count * math.comb(count - 1, len(known)))
            for j in absent - {i}:
                joint = worth[known | {i, j}] - worth[known | {j}] - lift
                pairs[:, i, j] += joint / (2 * (count - 1) * math.comb(count - 2, len(known)))
    each = np.arange(count + 1)
    pairs[:, each, each] = singles - pairs.sum(axis=2)
    return singles, pairs


def chain(depth, features):
    """One tree that peels off a leaf at each depth, on alternating sides."""
    random = np.random.default_rng(depth)
    node = leaf(3.0, 50.0)
    for height in range(depth):
        children = [node, leaf(random.normal(), random.uniform(0.1, 5))][:: (-1) ** height]
        node = split(height % features, 2.0 * (-1) ** height, *children)
    return model_of([node], Schema.of_numbers(features))


@pytest.mark.parametrize("count", [3, 6, 21, 60])
def test_quadrature_is_gauss_legendre(count):
    points, weights = gauss_legendre(count)
    true_points, true_weights = np.polynomial.legendre.leggauss(count)
    np.testing.assert_allclose(points, (true_points + 1) / 2, rtol=0, atol=1e-15)
    np.testing.assert_allclose(weights, true_weights / 2, rtol=1e-9)


def test_an_and_of_two_fair_features_by_hand(backend):
    tree = split(0, 0.5, leaf(0.0, 2), split(1, 0.5, leaf(0.0), leaf(80.0)))
    model = model_of([tree], Schema.of_numbers(2), intercepts=[1.0])
    rows = np.array([[1.0, 1.0]])
    values = explain(shap.contributions, backend, model, rows)
    np.testing.assert_allclose(values, [[[30, 30, 21]]])
    pairs = explain(shap.interactions, backend, model, rows)
    np.testing.assert_allclose(pairs, [[[[20, 10, 0], [10, 20, 0], [0, 0, 21]]]])


@pytest.mark.parametrize(
    "model",
    [
        random_model(0, features=1, categorical_count=0),
        random_model(1, features=3, categorical_count=2, outputs=2),
        random_model(2, features=5, depth=6),
        random_model(3, features=6, depth=9, branching=0.4),
        chain(6, features=6),
        chain(7, features=7),
        chain(14, features=8),
    ],
)
def test_values_are_shapley_values(cpu_backend, model):
    rows = random_rows(0, model, 4)
    singles, pairs = zip(*(shapley_by_definition(model, row) for row in rows), strict=True)
    for kind, truth in [(shap.contributions, singles), (shap.interactions, pairs)]:
        np.testing.assert_allclose(explain(kind, cpu_backend, model, rows), truth, atol=1e-12)


@both_kinds
@pytest.mark.parametrize(
    ("shape", "row_count", "dtype"),
    [
        ({"features": 1, "depth": 1, "categorical_count": 0}, 1, np.float64),
        ({"features": 4, "depth": 2}, 33, np.float32),
        ({"features": 5, "depth": 5, "outputs": 3, "categorical_count": 2}, 300, np.float64),
        ({"features": 33, "depth": 9, "branching": 0.6}, 129, np.float32),
        ({"features": 14, "depth": 40, "branching": 0.2, "rounds": 1}, 131, np.float64),
    ],
)
def test_backends_give_the_same_bits(cpu_backend, cuda_backend, kind, shape, row_count, dtype):
    model = random_model(row_count, **shape)
    rows = random_rows(1, model, row_count).astype(dtype)
    on_cpu = explain(kind, cpu_backend, model, rows)
    assert explain(kind, cuda_backend, model, rows).tobytes() == on_cpu.tobytes()
    totals = on_cpu.reshape(row_count, model.output_count, -1).sum(axis=2)
    np.testing.assert_allclose(totals[:20], margins(model, rows[:20]), atol=1e-12)


@both_kinds
def test_a_few_blocks_take_turns_when_stacks_are_large(
    cpu_backend, cuda_backend, kind, monkeypatch
):
    monkeypatch.setattr("gpuboost.backends.cuda.shap._DEEP_STACKS_BYTES", 600_000)
    model = random_model(7, features=8, depth=30, rounds=3, branching=0.1)
    rows = random_rows(0, model, 260)
    on_cpu = explain(kind, cpu_backend, model, rows)
    np.testing.assert_array_equal(explain(kind, cuda_backend, model, rows), on_cpu)


def test_threads_change_nothing(cpu_backend):
    model = random_model(8)
    rows = random_rows(0, model, 700)
    threaded = explain(shap.contributions, select_backend("cpu", 3), model, rows)
    np.testing.assert_array_equal(threaded, explain(shap.contributions, cpu_backend, model, rows))


def test_depth_has_no_limit(backend):
    model = chain(1500, features=13)
    rows = np.repeat([[0.0], [3.0], [np.nan]], 13, axis=1)
    values = explain(shap.contributions, backend, model, rows)
    nodes = model.forest.nodes
    for row, total in zip(rows, values.sum(axis=(1, 2)), strict=True):
        node = nodes[0]
        while node["left"] >= 0:
            node = nodes[node["left"] + (not row[node["feature"]] < node["threshold"])]
        assert total == pytest.approx(0.5 + node["value"], abs=1e-11)


def test_many_features_on_a_path_lose_no_accuracy(cpu_backend):
    model = chain(120, features=120)
    rows = np.random.default_rng(0).normal(size=(3, 120)) * [[0], [1], [3]]
    values = explain(shap.contributions, cpu_backend, model, rows)
    np.testing.assert_allclose(values.sum(axis=2), margins(model, rows), atol=1e-12)


@both_kinds
def test_chunks_and_batches_change_nothing(backend, kind, monkeypatch):
    model = random_model(4, depth=3, outputs=2)
    rows = random_rows(2, model, 23)
    base_margin = np.random.default_rng(0).normal(size=(2, 23))
    whole = explain(kind, backend, model, rows, base_margin)
    monkeypatch.setattr(shap, "BATCH_BYTES", 4 * whole[0].nbytes)
    np.testing.assert_array_equal(explain(kind, backend, model, rows, base_margin, 10), whole)
    kept = explain(kind, backend, model, rows, base_margin, 10, on_device=True)
    np.testing.assert_array_equal(backend.download(kept), whole)
    replaced = margins(model, rows) - model.intercepts + base_margin.T
    np.testing.assert_allclose(whole.reshape(23, 2, -1).sum(axis=2), replaced, atol=1e-12)


def test_device_memory_does_not_grow_with_the_rows(emulator, monkeypatch):
    monkeypatch.setattr(shap, "BATCH_BYTES", 50_000)
    model = random_model(5, features=40, depth=1, rounds=1)
    before = emulator.counters.live_bytes
    values = explain(shap.interactions, emulator, model, random_rows(0, model, 60), chunk_rows=20)
    assert emulator.counters.peak_bytes - before < values.nbytes / 3
    del model
    assert emulator.counters.live_bytes == before


@both_kinds
@pytest.mark.parametrize("roots", [[], [leaf(2.0)], [leaf(2.0), leaf(-0.5)]])
def test_a_model_without_splits_is_all_bias(backend, kind, roots):
    model = model_of(roots, Schema.of_numbers(2))
    values = explain(kind, backend, model, np.zeros((3, 2))).reshape(3, -1)
    assert not values[:, :-1].any()
    assert (values[:, -1] == 0.5 + sum(root["value"] for root in roots)).all()


def test_no_rows_give_an_empty_result(backend):
    values = explain(shap.interactions, backend, random_model(0), np.zeros((0, 5)))
    assert values.shape == (0, 1, 6, 6)


@pytest.mark.parametrize("scale", [2.0**-200, 2.0**200])
def test_values_scale_with_the_leaves(backend, scale):
    plain, scaled = random_model(6, depth=3), random_model(6, depth=3)
    scaled.forest.nodes["value"] *= scale
    rows = random_rows(0, plain, 5)
    values = [explain(shap.contributions, backend, model, rows) for model in (plain, scaled)]
    np.testing.assert_array_equal(values[0][..., :-1] * scale, values[1][..., :-1])


def test_a_float32_subnormal_is_not_zero(backend):
    model = model_of([split(0, 1e-42, leaf(-1.0), leaf(1.0))], Schema.of_numbers(1))
    values = explain(shap.contributions, backend, model, np.array([[0], [1e-40]], np.float32))
    np.testing.assert_allclose(values[:, 0, 0], [-1, 1])


def test_a_model_is_prepared_once(emulator):
    model = random_model(0)
    rows = random_rows(0, model, 1)
    explain(shap.contributions, emulator, model, rows)
    emulator.counters.reset()
    explain(shap.interactions, emulator, model, rows)
    assert emulator.counters.bytes_uploaded == rows.nbytes + model.intercepts.nbytes
