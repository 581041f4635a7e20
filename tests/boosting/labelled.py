"""Labelled rows with margins, to evaluate losses and metrics on without growing trees."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import ALONE
from gpuboost.metrics import make_metric
from gpuboost.objectives import make_objective
from gpuboost.objectives.base import apply_link
from gpuboost.params import Params

ROW_FIELDS = ("labels", "margins", "weights", "base_margin", "queries", "membership")


@dataclass
class Case:
    settings: dict
    labels: np.ndarray
    margins: np.ndarray | None = None
    weights: np.ndarray | None = None
    base_margin: np.ndarray | None = None
    queries: np.ndarray | None = None
    membership: np.ndarray | None = None
    first_row: int = 0

    def but(self, **changes):
        return replace(self, **changes)

    def take(self, rows):
        present = {name: getattr(self, name) for name in ROW_FIELDS}
        return self.but(**{n: v[..., rows] for n, v in present.items() if v is not None})

    def objective(self):
        return make_objective(Params.parse(self.settings), len(np.atleast_2d(self.labels)))

    def targets(self, backend):
        def put(values, dtype=np.float64, axes=2):
            if values is not None:
                return backend.upload(np.array(values, dtype, ndmin=axes, order="C"))

        return Targets(
            np.shape(self.labels)[-1],
            put(self.labels),
            put(self.weights, axes=1),
            put(self.base_margin),
            None if self.queries is None else self.queries.astype(np.int32),
            put(self.membership, np.uint8),
            self.first_row,
        )

    def loss(self, backend, workers=ALONE):
        return self.objective().bind(backend, self.targets(backend), workers)

    def intercepts(self, backend, workers=ALONE):
        return self.loss(backend, workers).intercepts()

    def gradients(self, backend, workers=ALONE, round_index=0):
        """[models, rows, 2], by way of a captured graph."""
        loss, margins = self.loss(backend, workers), self.margins_on(backend)
        counter = backend.upload(np.array([round_index], np.int32))
        gradients = backend.empty((*margins.shape, 2), np.float32)
        backend.capture(lambda: loss.write_gradients(margins, counter, gradients))()
        return backend.download(gradients)

    def predictions(self, backend):
        link = self.objective().link
        return backend.download(apply_link(backend, link, self.margins_on(backend)))

    def score(self, name, backend, workers=ALONE):
        """[folds], measured twice over so that stale sums would show."""
        metric = make_metric(name, Params.parse(self.settings), self.objective())
        accumulator = metric.bind(backend, self.targets(backend), workers)
        margins = self.margins_on(backend)
        accumulator.measure(margins)
        if workers is ALONE:
            backend.capture(lambda: accumulator.measure(margins))()
        return accumulator.finish(backend.download(accumulator.sums))

    def margins_on(self, backend):
        return backend.upload(np.array(self.margins, np.float64, ndmin=2, order="C"))

    def on_workers(self, backend, cuts, work):
        """`work(share, workers)` of each worker, with the rows parted at `cuts`."""
        bounds = list(pairwise([0, *cuts, np.shape(self.labels)[-1]]))
        board, barrier, turn = (
            [None] * len(bounds),
            threading.Barrier(len(bounds)),
            threading.Lock(),
        )

        def run(rank):
            share = self.take(slice(*bounds[rank])).but(first_row=bounds[rank][0])
            with turn:
                return work(share, ThreadWorkers(backend, rank, len(bounds), board, barrier, turn))

        with ThreadPoolExecutor(len(bounds)) as pool:
            return list(pool.map(run, range(len(bounds))))


@dataclass
class ThreadWorkers:
    """Threads that take turns on one backend."""

    backend: object
    rank: int
    count: int
    board: list
    barrier: threading.Barrier
    turn: threading.Lock

    def gather(self, value):
        self.board[self.rank] = value
        self.turn.release()
        try:
            self.barrier.wait(60)
            values = list(self.board)
            self.barrier.wait(60)
        finally:
            self.turn.acquire()
        return values

    def all_reduce(self, array):
        self.backend.upload(sum(self.gather(self.backend.download(array))), array)


def random_case(objective, row_count=300, weighted=False, folds=0, targets=1, seed=0, **settings):
    """Labels in the objective's domain, and margins that have something to do with them."""
    random = np.random.default_rng(seed)
    signal = random.normal(size=(targets, row_count))
    queries = None
    if objective.startswith("multi:"):
        labels = np.floor(np.abs(signal) * 2) % settings.setdefault("num_class", 3)
    elif objective.startswith("rank:"):
        labels = np.floor(np.abs(signal) * 1.5).clip(max=1 if objective == "rank:map" else None)
        queries = np.sort(random.integers(0, max(1, row_count // 25), row_count))
    elif objective.startswith("binary:"):
        labels = (signal > 0.3) * 1.0
    elif objective == "survival:cox":
        labels = np.exp(-signal) * random.choice([1, 1, -1], row_count)
    elif objective == "survival:aft":  # exact, between bounds, and censored on either side
        factors = np.array([[1, 1], [0.5, 2], [1, np.inf], [0, 1]])[np.arange(row_count) % 4]
        labels = (np.exp(signal[0]) * factors.T).clip(max=np.finfo(float).max)
    elif objective == "reg:logistic":
        labels = 1 / (1 + np.exp(-signal))
    elif objective in ("count:poisson", "reg:tweedie"):
        labels = random.poisson(np.exp(signal)) * 1.0
    elif objective in ("reg:gamma", "reg:squaredlogerror"):
        labels = np.exp(signal)
    else:
        labels = signal * 3 + 1
    if objective == "reg:expectileerror":
        settings.setdefault("expectile_alpha", [0.1, 0.5, 0.8])
    if objective == "reg:quantileerror":
        settings.setdefault("quantile_alpha", [0.1, 0.5, 0.8])
    case = Case({"objective": objective, **settings}, labels, queries=queries)
    shape = max(folds, 1) * case.objective().output_count, row_count
    case.margins = random.normal(size=shape) * 0.7 + signal[0] * 0.5
    if objective == "reg:squaredlogerror":
        case.margins = np.exp(case.margins * 0.3)
    if weighted:
        case.weights = random.uniform(0.1, 4, row_count) * (random.random(row_count) > 0.1)
        if queries is not None:
            case.weights = case.weights[queries]
    if folds:
        case.membership = random.integers(0, folds, row_count) != np.arange(folds)[:, None]
    return case


def assert_same_bits(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.tobytes() == expected.tobytes()
