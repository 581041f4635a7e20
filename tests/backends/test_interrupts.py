"""Ctrl-C at any moment ends a fit, and the next fit gives the usual bits."""

import os
import signal
import sys
import threading
import time
from itertools import count

import numpy as np
import pytest

import gpuboost
from gpuboost.backends.cuda import upload
from gpuboost.backends.interrupts import interruptible
from gpuboost.numerics.threads import Threads
from gpuboost.predict import predictor

FEATURES = np.random.default_rng(0).normal(size=(64, 2)).astype(np.float32)
LABELS = FEATURES[:, 0] * FEATURES[:, 1]
TIMES = int(os.environ.get("GPUBOOST_TEST_INTERRUPTS", 8))
STANDS_FOR_C = os.path.join("tests", "emulator")


@pytest.fixture(autouse=True)
def hearing_ctrl_c():
    """A shell starts its background jobs deaf to it."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


# Each returns a function for the result, so that nothing is read or freed while it is watched.
def through_train(device):
    matrix = gpuboost.QuantileDMatrix(FEATURES, LABELS)
    booster = gpuboost.train({"device": device, "max_depth": 1}, matrix, 3)
    return lambda: (booster.save_raw(), matrix.num_row())


def through_cv(device):
    params, matrix = {"device": device, "max_depth": 1}, gpuboost.DMatrix(FEATURES, LABELS)
    scores = gpuboost.cv(params, matrix, 2, nfold=2, as_pandas=False)
    return lambda: (scores, matrix.num_row())


def through_estimator(device):
    model = gpuboost.XGBRegressor(n_estimators=3, max_depth=1, device=device).fit(FEATURES, LABELS)
    return lambda: model.get_booster().save_raw()


def through_update(device):
    booster, matrix = gpuboost.Booster({"device": device}), gpuboost.DMatrix(FEATURES, LABELS)
    booster.update(matrix)
    return lambda: (booster.save_raw(), matrix.num_row())


def watched(work, at_moment):
    """Calls `at_moment(frame)` where Python looks for signals: entering a function, leaving C."""

    def profile(frame, event, argument):
        if event in ("call", "c_return") and STANDS_FOR_C not in frame.f_code.co_filename:
            at_moment(frame)

    sys.setprofile(profile)
    try:
        return work()
    finally:
        sys.setprofile(None)


def interrupts_at(work, moment, counts=lambda frame: True):
    """Whether that moment came. If it did, the interrupt has ended the work."""
    moments, sent = count(), []

    def interrupt(frame):
        if counts(frame) and next(moments) == moment:
            sent.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            raise KeyboardInterrupt

    try:
        watched(work, interrupt)
    except KeyboardInterrupt:
        return True
    assert not sent, f"the interrupt at {sent[0]} was lost"
    return False


def in_a_finaliser(frame):
    return frame.f_code.co_name in ("__del__", "_remove", "remove", "shrink_if_idle")


def interrupt_here_and_there(work, times, counts):
    expected, moments = work()(), []
    watched(work, lambda frame: moments.append(counts(frame)))
    chosen = np.random.default_rng(0).permutation(sum(moments))[:times]
    interrupted = 0
    for moment in chosen.tolist():
        interrupted += interrupts_at(work, moment, counts)
        assert work()() == expected
    assert interrupted > len(chosen) // 2


@pytest.mark.parametrize("fit", [through_train, through_cv, through_estimator])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_interrupt_at_any_moment_ends_the_fit_and_spares_the_next(cupy_model, fit, device):
    interrupt_here_and_there(lambda: fit(device), TIMES, lambda frame: True)


@pytest.mark.parametrize("fit", [through_train, through_update])
def test_an_interrupt_in_a_finaliser_is_not_lost(cupy_model, fit):
    interrupt_here_and_there(lambda: fit("cuda"), TIMES, in_a_finaliser)


def test_an_interrupt_in_a_finaliser_ends_a_prediction(cupy_model, monkeypatch):
    monkeypatch.setattr(predictor, "WALKS_WORTH_A_TRANSFER", 0)
    model = gpuboost.XGBRegressor(n_estimators=3, max_depth=1, device="cuda").fit(FEATURES, LABELS)
    interrupt_here_and_there(lambda: model.predict(FEATURES).tolist, TIMES, in_a_finaliser)


def test_an_interrupt_among_overlapped_uploads_spares_the_next_fit(cupy_model, monkeypatch):
    monkeypatch.setattr(upload, "DIRECT_BYTES", 0)
    monkeypatch.setattr(upload, "CHUNK_BYTES", 128)

    def uploading(frame):
        return frame.f_code.co_filename.endswith(("upload.py", "threads.py"))

    interrupt_here_and_there(lambda: through_train("cuda"), TIMES, uploading)


def test_other_errors_in_finalisers_reach_the_earlier_hook(monkeypatch):
    class Faulty:
        def __del__(self):
            raise ZeroDivisionError

    seen = []
    monkeypatch.setattr(
        sys, "unraisablehook", hook := lambda ignored: seen.append(ignored.exc_type)
    )
    interruptible(lambda: bool(Faulty()))()
    assert seen == [ZeroDivisionError]
    assert sys.unraisablehook is hook


def test_threads_survive_an_interrupt_at_every_moment():
    threads = Threads(2)
    for moment in count():
        if not interrupts_at(lambda: threads.map(abs, [-1, -2, -3]), moment):
            break
        assert threads.map(abs, [-1, -2, -3]) == [1, 2, 3]
    assert moment > 10


@pytest.mark.gpu
def test_a_real_signal_ends_a_fit_on_a_gpu():
    features = np.random.default_rng(0).normal(size=(1_000_000, 20)).astype(np.float32)

    def fit(rounds):
        model = gpuboost.XGBRegressor(n_estimators=rounds, device="cuda")
        return model.fit(features, features[:, 0]).get_booster().save_raw()

    expected = fit(5)
    began = time.perf_counter()
    fit(5)
    for delay in np.linspace(0, 2 * (time.perf_counter() - began), 64):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            fit(20_000)
        assert fit(5) == expected
