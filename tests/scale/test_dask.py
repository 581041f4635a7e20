"""Fits on real worker processes, on loopback. One cluster serves all, and shrinks as they go."""

import ctypes
import os
import pickle
import platform
import signal
import time
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost.backends import select
from gpuboost.callback import TrainingCallback, TrainingCheckPoint
from tests import emulator
from tests.boosting.fits import assert_same_model, fit, table
from tests.scale.cases import PARAMS, awkward_frame, matrix, run

distributed = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
dxgb = pytest.importorskip("gpuboost.dask")

ROWS = 1500
CPU = {"device": "cpu", "verbosity": 0, "max_depth": 3}


@pytest.fixture(scope="module")
def cluster():
    with (
        distributed.LocalCluster(
            n_workers=3,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # else its pages claim port 8787
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def resized(client, count):
    if len(client.nthreads()) != count:
        client.cluster.scale(count)
        deadline = time.monotonic() + 120
        while len(client.nthreads()) != count and time.monotonic() < deadline:
            time.sleep(0.05)
    assert len(client.nthreads()) == count
    return client


@pytest.fixture
def client(cluster):
    return resized(cluster, 3)


def use_emulator(has_nccl=True):
    driver = emulator.install().driver
    if not has_nccl:
        driver.group_address = lambda: None


def bytes_downloaded():
    return select.gpus.opened[0].counters.bytes_downloaded


def histograms_built():
    return select.gpus.opened[0].counters.kernels["build_histograms"]


def fits_in_progress():
    from gpuboost.dask import exchange

    return len(exchange._meetings)


def assert_workers_are_idle(client):
    deadline = time.monotonic() + 20
    while any(client.run(fits_in_progress).values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def partitioned(client, parts, bounds, kind=dxgb.DaskDMatrix, **options):
    frame, labels, weights = parts
    whole = frame.assign(label=labels, weight=weights)
    lazy = dd.from_map(whole.iloc.__getitem__, [slice(*ends) for ends in pairwise(bounds)])
    return kind(client, lazy[list(frame)], lazy["label"], weight=lazy["weight"], **options)


def arrays(*host, rows=400):
    return [da.from_array(array, chunks=(rows, *array.shape[1:])) for array in host]


class KillsAWorker(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if epoch == 3 and model.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return False


class OnOneWorker(TrainingCallback):
    def __init__(self, fails):
        self.fails = fails

    def after_iteration(self, model, epoch, evals_log):
        if self.fails and model.rank == 2:
            raise ZeroDivisionError("the cause")
        return epoch == 1 and model.rank == 2


def test_early_stopping_and_large_sums_match_one_process(client):
    x, y = table(0, 2000, 40)
    params = {**CPU, "eta": 1, "max_depth": 5}
    train, valid = (
        dxgb.DaskQuantileDMatrix(client, da.from_array(x[part], (300, 7)), *arrays(y[part]))
        for part in (slice(1800), slice(1800, None))  # two workers have no validation rows
    )
    options = {"early_stopping_rounds": 2, "verbose_eval": False}
    trained = dxgb.train(client, params, train, 30, evals=[(valid, "v")], **options)
    log, evals = {}, [(gpuboost.DMatrix(x[1800:], y[1800:]), "v")]
    dtrain = gpuboost.DMatrix(x[:1800], y[:1800])
    assert_same_model(
        trained["booster"], gpuboost.train(params, dtrain, 30, evals, evals_result=log, **options)
    )
    assert trained["history"] == log
    assert trained["booster"].num_boosted_rounds() < 30


def test_a_custom_metric_sees_the_rows_of_all_workers(client):
    def spread(labels, scores):
        return np.ptp(scores * labels)

    def worst(labels, predictions, sample_weight):
        return np.max(sample_weight * np.abs(labels - predictions))

    x, signal = table(0, 300, 3)
    rows = [x, np.digitize(signal, [-1, 1]), np.arange(300) // 10]
    lazy = [da.from_array(each, chunks=(100, *each.shape[1:])) for each in rows]
    options = {**CPU, "n_estimators": 2, "early_stopping_rounds": 2}
    found = []
    for library, prefix, (X, y, qid) in ((gpuboost, "XGB", rows), (dxgb, "DaskXGB", lazy)):
        ranker = getattr(library, prefix + "Ranker")(**options, eval_metric=spread)
        ranker.fit(X, y, qid=qid, X_val=X, y_val=y, qid_val=qid)
        regressor = getattr(library, prefix + "Regressor")(**options, eval_metric=worst)
        regressor.fit(X, y, X_val=X, y_val=y, sample_weight_val=qid)
        assert ranker.score(X, y, qid=qid) == ranker.best_score
        found.append([(each.evals_result(), each.best_score) for each in (ranker, regressor)])
    assert found[0] == found[1]


def test_a_client_need_not_be_the_default_one(client):
    x, y = table(6, 500, 3)
    with distributed.Client(client.cluster, set_as_default=False) as other:
        trained = dxgb.train(other, CPU, dxgb.DaskDMatrix(other, *arrays(x, y)), 2)
    assert_same_model(trained["booster"], fit(x, y, **CPU))


def test_predictions_are_those_of_the_booster(client):
    frame, labels, _ = awkward_frame(300)
    frame.index = frame.index * 2 + 5
    booster = fit(frame, labels, **CPU)
    lazy = dd.from_pandas(frame, npartitions=3)
    expected = pd.Series(booster.predict(frame), frame.index, name="prediction")
    pd.testing.assert_series_equal(dxgb.predict(client, booster, lazy).compute(), expected)
    for data in (lazy, dxgb.DaskDMatrix(client, lazy)):
        for kind in ("pred_leaf", "pred_contribs", "pred_interactions"):
            found = dxgb.predict(client, {"booster": booster}, data, **{kind: True}).compute()
            np.testing.assert_array_equal(found, booster.predict(frame, **{kind: True}))

    x, y = table(1, 500, 3)
    booster = fit(x, np.digitize(y, [0, 1]), objective="multi:softprob", num_class=3, **CPU)
    lazy_x, margin = da.from_array(x, (200, 2)), *arrays(np.nan_to_num(x), rows=300)
    found = dxgb.inplace_predict(client, booster, lazy_x, base_margin=margin)
    assert found.shape == (500, 3)
    np.testing.assert_array_equal(found.compute(), booster.inplace_predict(x, base_margin=x))


def test_the_estimators_match_those_in_memory(client):
    x, signal = table(2, 900, 3)
    names = np.array(["low", "mid", "top"])[np.digitize(np.sort(signal), [0, 1])]
    queries, grades = np.arange(900) // 40, np.digitize(signal, [0, 1])
    settings = {"n_estimators": 2, "max_depth": 2, "device": "cpu"}
    settings |= {"extra_trees": True, "min_child_samples": 120, "path_smooth": 30}
    for kind, y, fields in [
        ("Regressor", signal, {}),
        ("Ranker", grades, {"qid": queries}),  # some partitions end within a query
        ("Classifier", names, {}),
    ]:
        local = getattr(gpuboost, f"XGB{kind}")(**settings).fit(x, y, **fields)
        model = getattr(dxgb, f"DaskXGB{kind}")(**settings)
        model.client = client
        lazy = dict(zip(["X", "y", *fields], arrays(x, y, *fields.values(), rows=100), strict=True))
        model = pickle.loads(pickle.dumps(model.fit(**lazy)))
        assert_same_model(model.get_booster(), local.get_booster())
        np.testing.assert_array_equal(model.predict(lazy["X"]).compute(), local.predict(x))
        assert model.score(**lazy) == local.score(x, y, **fields)
    frame = dd.from_pandas(pd.DataFrame(x, columns=list("abc")).assign(y=names), npartitions=3)
    features = frame.drop(columns="y")
    probabilities = model.fit(features, frame["y"]).predict_proba(features)
    np.testing.assert_array_equal(probabilities.compute(), local.predict_proba(x))


def test_a_client_needs_no_gpu_of_its_own(client, monkeypatch):
    client.run(use_emulator)
    monkeypatch.setattr(select, "gpus", select.Gpus())
    monkeypatch.setattr(select, "open_gpu", lambda index: pytest.fail("The client opened a GPU."))
    x, y = table(7, 500, 3)
    lazy_x, lazy_y = arrays(x, y)
    settings = {"n_estimators": 1, "max_depth": 2}
    local = gpuboost.XGBRegressor(**settings, device="cpu").fit(x, y)
    model = dxgb.DaskXGBRegressor(**settings, device="cuda").fit(lazy_x, lazy_y)
    model.get_booster().set_param({"device": "cuda"})  # it came back from a worker as "auto"
    for lazy in (model.predict(lazy_x), dxgb.predict(client, model.get_booster(), lazy_x)):
        np.testing.assert_array_equal(lazy.compute(), local.predict(x))
    np.testing.assert_array_equal(model.apply(lazy_x).compute(), local.apply(x))
    assert model.score(lazy_x, lazy_y) == local.score(x, y)
    assert model.get_booster().params.device == "cuda"


class OtherSeries(pd.Series):
    _constructor = property(lambda self: OtherSeries)
    _constructor_expanddim = property(lambda self: OtherFrame)


class OtherFrame(pd.DataFrame):
    """Stands in for cuDF, whose index pandas cannot take."""

    _constructor = property(lambda self: OtherFrame)
    _constructor_sliced = property(lambda self: OtherSeries)


def test_a_frames_predictions_are_of_its_own_library(client):
    x, y = table(8, 100, 3)
    frame = OtherFrame(x, np.arange(100) * 2, list("abc"))
    booster, lazy = fit(frame, y, **CPU), dd.from_pandas(frame, npartitions=2)
    for options, kind in [({}, OtherSeries), ({"pred_leaf": True}, OtherFrame)]:
        found = dxgb.predict(client, booster, lazy, **options).partitions[0].compute()
        assert type(found) is kind and found.index.equals(frame.index[:50])
        np.testing.assert_array_equal(found, booster.predict(frame, **options)[:50])


@pytest.mark.gpu
def test_a_dask_cudf_frame_gets_a_cudf_series():
    cudf, dask_cudf = pytest.importorskip("cudf"), pytest.importorskip("dask_cudf")
    x, y = table(8, 100, 3)
    frame = pd.DataFrame(x, np.arange(100) * 2, list("abc"))
    booster, lazy = fit(frame, y, **CPU), dask_cudf.from_cudf(cudf.from_pandas(frame), 2)
    # In this process, as the cluster's workers may have been given the emulator.
    with distributed.Client(
        processes=False, host="tcp://127.0.0.1", dashboard_address=None
    ) as client:
        found = dxgb.predict(client, booster, lazy).compute()
    expected = pd.Series(booster.predict(frame), frame.index, name="prediction")
    pd.testing.assert_series_equal(found.to_pandas(), expected)


class ReportsTheAllocator(TrainingCallback):
    def after_training(self, model):
        class MallocInfo(ctypes.Structure):
            _fields_ = (
                ("heap", ctypes.c_int * 3),
                ("maps", ctypes.c_int),
                ("rest", ctypes.c_int * 6),
            )

        mallinfo = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo", ctypes.CDLL(None)))
        before, arrays = mallinfo().maps, [np.empty(30 << 20, np.uint8) for _ in range(4)]
        model.set_attr(is_mapped=str(mallinfo().maps - before > len(arrays) / 2))
        return model


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_fit_leaves_the_workers_allocator_as_dask_set_it(client):
    """Under Dask's setting, a large array is mapped by itself, and so returns to the system."""
    dtrain = dxgb.DaskDMatrix(client, *arrays(*table(9, 100, 3)))
    trained = dxgb.train(client, CPU, dtrain, 1, callbacks=[ReportsTheAllocator()])
    assert trained["booster"].attr("is_mapped") == "True"


def test_one_worker_stops_all_or_fails_all_with_its_own_error(client):
    dtrain = dxgb.DaskDMatrix(client, *arrays(*table(3, 1200, 3)))
    stopped = dxgb.train(client, CPU, dtrain, 9, callbacks=[OnOneWorker(fails=False)])
    assert stopped["booster"].num_boosted_rounds() == 2
    with pytest.raises(ZeroDivisionError, match="the cause"):
        dxgb.train(client, CPU, dtrain, 9, callbacks=[OnOneWorker(fails=True)])
    assert_workers_are_idle(client)


def test_bad_input_names_its_cause(client):
    x, y = table(4, 1200, 3)
    lazy_x, lazy_y = arrays(x, y)
    with pytest.raises(TypeError, match="label must be a Dask array"):
        dxgb.DaskDMatrix(client, lazy_x, y)
    with pytest.raises(ValueError, match="label has 2 partitions, but the data has 3"):
        dxgb.DaskDMatrix(client, lazy_x, lazy_y[:500])
    with pytest.raises(ValueError, match="partition of label has 100 rows"):
        dxgb.DaskDMatrix(client, lazy_x, lazy_y[:900])
    with pytest.raises(TypeError, match="takes a DaskDMatrix"):
        dxgb.train(client, CPU, gpuboost.DMatrix(x, y))
    with pytest.raises(ValueError, match="no rows"):
        dxgb.train(client, CPU, dxgb.DaskDMatrix(client, lazy_x[:0], lazy_y[:0]))
    y = np.where(np.arange(1200) == 1000, np.nan, y)
    with pytest.raises(ValueError, match="label must be finite"):
        dxgb.train(client, CPU, dxgb.DaskDMatrix(client, lazy_x, *arrays(y)))
    assert_workers_are_idle(client)


def test_histograms_stay_on_the_gpus_unless_nccl_is_missing(client):
    x, y = table(5, 1200, 3)
    dtrain, downloaded = dxgb.DaskDMatrix(client, *arrays(x, y)), []
    for has_nccl in (True, False):
        client.run(use_emulator, has_nccl)
        trained = dxgb.train(client, {**CPU, "device": "cuda"}, dtrain, 1)
        assert_same_model(trained["booster"], fit(x, y, 1, **CPU))
        downloaded.append(max(client.run(bytes_downloaded).values()))
    histogram_bytes = 131_072
    assert downloaded[0] < histogram_bytes
    assert downloaded[1] - downloaded[0] == pytest.approx(4 * histogram_bytes, rel=0.05)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_killed_worker_is_an_error_and_a_checkpoint_resumes_to_the_same_bits(
    client, tmp_path, device
):
    """On the emulator the survivors wait inside a sum, as they would in NCCL."""
    client.run(use_emulator)
    parts, params = awkward_frame(600), {**PARAMS, "max_depth": 2, "device": device}
    dtrain = partitioned(client, parts, [0, 150, 400, 600])
    callbacks = [TrainingCheckPoint(tmp_path, interval=2), KillsAWorker()]
    with pytest.raises(ConnectionError, match="was lost"):
        dxgb.train(client, params, dtrain, 6, callbacks=callbacks)
    assert_workers_are_idle(client)
    params["device"] = "cpu"
    resumed = dxgb.train(client, params, dtrain, 3, xgb_model=tmp_path / "model_2.json")
    assert_same_model(resumed["booster"], gpuboost.train(params, matrix(parts), 6))


@pytest.mark.parametrize("count", [3, 2, 1])
def test_any_number_of_workers_gives_the_same_bits(cluster, count):
    client, tables = resized(cluster, count), (awkward_frame(ROWS), awkward_frame(400, seed=1))
    client.run(use_emulator)
    expected = run(*map(matrix, tables), device="cpu")
    dtrain = partitioned(client, tables[0], [0, 1, 400, 400, 520, 1300, ROWS])
    evals = [(dtrain, "train"), (partitioned(client, tables[1], [0, 0, 90, 400]), "valid")]
    for device in ("cpu", "cuda"):
        params = {**PARAMS, "device": device}
        trained = dxgb.train(client, params, dtrain, 3, evals=evals, verbose_eval=False)
        assert (bytes(trained["booster"].save_raw()), trained["history"]) == expected
    assert list(client.run(histograms_built).values()) == [9] * count
