"""However the fallback packs columns and shares work, it grows the trees of plain summing."""

import numpy as np
import pytest

from gpuboost.backends.cpu import growth, packing, partition, scan
from gpuboost.data.binning.cuts import Cuts
from tests.boosting.fits import assert_backends_agree, assert_same_model, fit, labels_for

ROWS = 6000


def mixed_table():
    """Full, few-valued, constant, mostly-zero and mostly-missing columns that all matter."""
    random = np.random.default_rng(0)
    normal = random.normal(size=(ROWS, 15))
    x = normal.copy()
    x[:, 2:8] = np.floor(normal[:, 2:8].clip(-1, np.arange(6)))
    x[:, 7][random.random(ROWS) < 0.3] = np.nan
    x[:, 8] = 3
    x[:, 9:11] *= np.abs(normal[:, 9:11]) > 1.6
    x[:, 11:14][normal[:, 11:14] < 1.2] = np.nan
    x[:, 14] = normal[:, 14] > 2.3
    return x.astype(np.float32), np.nan_to_num(x) @ np.linspace(0.5, 3, 15)


def test_few_valued_columns_share_lanes():
    random = np.random.default_rng(1)
    bins = np.vstack([random.integers(1, 256, (1, ROWS)), random.integers(1, 3, (8, ROWS))])
    bins = bins.astype(np.uint8)
    layout = Cuts.of_padded(np.tile(np.arange(255.0), (len(bins), 1))).layout
    assert sorted(len(lane.columns) for lane in packing.pack(bins, layout)) == [1, 8]


@pytest.mark.usefixtures("cuda_backend")
@pytest.mark.parametrize("max_bin", [256, 512])
def test_packed_sums_are_the_kernels(max_bin):
    assert_backends_agree(*mixed_table(), max_depth=4, max_bin=max_bin)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_bin": 700, "colsample_bytree": 0.8},
        {"subsample": 0.9, "colsample_bytree": 0.5, "colsample_bynode": 0.7},
        {"objective": "multi:softprob", "colsample_bytree": 0.6},
        {"grow_policy": "lossguide", "max_leaves": 12, "monotone_constraints": (1,) * 15},
        {"weight": np.random.default_rng(2).integers(0, 4, ROWS) / 3},
        {"weight": 1e9 ** np.random.default_rng(2).random(ROWS)},  # sums pass 2**53
    ],
    ids=["plain", "fine", "sampled", "classes", "lossguide", "weights", "heavy weights"],
)
def test_packing_picking_and_threads_change_nothing(options, monkeypatch):
    x, signal = mixed_table()
    y, extra = labels_for(options.get("objective"), signal)
    params = {"device": "cpu", "max_depth": 5, **options, **extra}
    monkeypatch.setattr(packing, "PACKED_ROWS", ROWS + 1)
    monkeypatch.setattr(scan, "PICKED_SHARE", 0)
    plain = fit(x, y, 3, nthread=1, **params)

    monkeypatch.setattr(scan, "PICKED_SHARE", 2)
    monkeypatch.setattr(packing, "PACKED_ROWS", 1)
    monkeypatch.setattr(packing, "THREADED_CHUNK_ROWS", 700)
    monkeypatch.setattr(partition, "CHUNK_ROWS", 1100)
    monkeypatch.setattr(partition, "THREADED_CHUNK_ROWS", 1300)
    monkeypatch.setattr(growth, "THREADED_CALL", 0)
    monkeypatch.setattr(growth, "SCAN_CELLS", 1)
    assert_same_model(fit(x, y, 3, nthread=3, **params), plain)
