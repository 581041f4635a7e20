"""Reading bins back, and finding them the slow way."""

import numpy as np

from gpuboost.params import Params


def bins_of(matrix, backend, workers=None, **settings):
    extra = () if workers is None else (workers,)
    targets = matrix.targets(backend, *extra)
    return matrix.training_bins(backend, Params.parse(settings), targets, *extra)


def read_bins(bins, backend):
    """[columns, rows], after checking that every layout of the page agrees."""
    (page,) = bins.pages()
    columns = backend.download(page.columns)
    if page.tiles is not None:
        tiles = backend.download(page.tiles).transpose(0, 2, 1).reshape(-1, bins.row_count)
        assert np.array_equal(tiles[: len(columns)], columns)
        assert not tiles[len(columns) :].any()
    return columns


def searched_bins(values, layout):
    values = np.asarray(values, np.float64)
    rows = []
    for feature, count, thresholds in zip(
        layout.feature, layout.bin_count, layout.thresholds, strict=True
    ):
        found = np.searchsorted(thresholds[: count - 1], values[:, feature], side="right")
        rows.append(np.where(np.isnan(values[:, feature]), 0, found))
    return np.array(rows, np.uint8)


def cuts_of(layout, feature=0):
    thresholds = layout.thresholds[layout.feature == feature, 1:]
    return np.sort(thresholds[~np.isnan(thresholds)])


def assert_same_layout(one, other):
    for name in (
        "feature",
        "bin_count",
        "thresholds",
        "category_table",
        "unordered",
        "set_price",
    ):
        assert getattr(one, name).tobytes() == getattr(other, name).tobytes(), name
    assert [t.tolist() for t in one.category_tables] == [t.tolist() for t in other.category_tables]


def awkward_table(rows, features, dtype, seed=0):
    rng = np.random.default_rng(seed)
    tiny = np.finfo(dtype).smallest_subnormal
    makers = [
        lambda: rng.normal(size=rows),
        lambda: rng.integers(0, 2, rows),
        lambda: rng.choice([-np.inf, -tiny, -0.0, 0.0, tiny, 2 * tiny, np.inf, np.nan], rows),
        lambda: np.where(rng.random(rows) < 0.8, 0, rng.lognormal(0, 3, rows)),
        lambda: np.where(rng.random(rows) < 0.3, np.nan, rng.standard_cauchy(rows)),
        lambda: 1.7e9 + rng.integers(0, 400, rows),
        lambda: np.full(rows, np.nan),
        lambda: np.full(rows, 7.0),
        lambda: rng.zipf(1.3, rows),
    ]
    return np.stack([makers[i % len(makers)]().astype(dtype) for i in range(features)], axis=1)
