"""Synthetic tables. They are made on the host, so that every device gets the same numbers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.special
from numpy.typing import NDArray

Floats = NDArray[np.float32]

QUERY_ROWS = 100
BLOCK_CELLS = 1 << 21
INFORMATIVE_COLUMNS = 24
MOST_HELD_OUT_ROWS = 1_000_000


def normal_columns(normal: Floats, random: np.random.Generator) -> Floats:
    return normal


def mostly_flags(normal: Floats, random: np.random.Generator) -> Floats:
    """Ten columns of numbers, then 0/1 columns from common to rare, as in the Covertype table."""
    flags = normal[:, 10:]
    flags[:] = flags > np.linspace(0, 2.5, flags.shape[1])
    return normal


def skewed_and_missing(normal: Floats, random: np.random.Generator) -> Floats:
    return np.where(random.random(normal.shape, np.float32) < 0.6, np.nan, np.exp(2 * normal))


def few_valued(normal: Floats, random: np.random.Generator) -> Floats:
    return np.floor(np.exp(normal).clip(max=12))


def skewed(normal: Floats, random: np.random.Generator) -> Floats:
    return np.exp(3 * normal)


def mostly_missing(normal: Floats, random: np.random.Generator) -> Floats:
    return np.where(random.random(normal.shape, np.float32) < 0.9, np.nan, normal)


@dataclass(frozen=True)
class Shape:
    rows: int
    features: int
    task: Literal["binary", "regression", "counts", "classes", "ranking", "times"] = "binary"
    classes: int = 1
    columns: Callable[[Floats, np.random.Generator], Floats] = normal_columns
    # "cupy" is NumPy on the CPU. "text" is a frame whose categories are plain strings.
    container: Literal["cupy", "numpy", "frame", "text", "sparse"] = "cupy"
    categories: tuple[int, ...] = ()  # how many each of a frame's first columns has
    entries: int = 0  # stored in each sparse row

    def category_types(self) -> dict[str, Any]:
        return {
            f"x{column}": pd.CategoricalDtype([f"v{code}" for code in range(count)])
            for column, count in enumerate(self.categories)
        }


@dataclass(frozen=True)
class Table:
    features: Any  # [rows, features], on the host or on a device
    labels: Any  # float32 [rows]


@lru_cache(maxsize=2)  # a case's, and its warm-up's
def make_tables(shape: Shape) -> tuple[Table, Table]:
    """The training rows, and a quarter as many held-out rows."""
    held_out = max(min(shape.rows // 4, MOST_HELD_OUT_ROWS) // QUERY_ROWS, 1) * QUERY_ROWS
    return make_table(shape, seed=1), make_table(replace(shape, rows=held_out), seed=2)


def make_table(shape: Shape, seed: int) -> Table:
    features = np.empty((shape.rows, shape.entries or shape.features), np.float32)
    labels = np.empty(shape.rows, np.float32)
    step = BLOCK_CELLS // features.shape[1]

    def fill(start: int) -> None:
        random, rows = np.random.default_rng([seed, start]), slice(start, start + step)
        normal = random.standard_normal(features[rows].shape, np.float32)
        labels[rows] = _labels(shape, _scores(normal, shape.classes), random)
        features[rows] = shape.columns(normal, random)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, shape.rows, step)))
    convert = {"sparse": _one_hot, "frame": _frame, "text": _frame}.get(shape.container)
    return Table(convert(features, shape) if convert else features, labels)


def _codes(normal: Any, count: int) -> NDArray[np.int32]:
    """Numbers below `count`, of which a few are common and most are rare, as words are."""
    return (scipy.special.ndtr(normal) ** 3 * count).astype(np.int32).clip(max=count - 1)


def _one_hot(normal: Floats, shape: Shape) -> Any:
    width = shape.features // shape.entries
    columns = (_codes(normal, width) + width * np.arange(shape.entries)).ravel()
    starts = np.arange(shape.rows + 1) * shape.entries
    ones = np.ones(len(columns), np.float32)
    return scipy.sparse.csr_matrix((ones, columns, starts), (shape.rows, shape.features))


def _frame(normal: Floats, shape: Shape) -> Any:
    frame = pd.DataFrame(normal).add_prefix("x")
    for name, dtype in shape.category_types().items():
        shuffled = np.random.default_rng(0).permutation(len(dtype.categories))
        codes = shuffled[_codes(frame[name].to_numpy(), len(shuffled))]
        column = pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))
        frame[name] = column.astype(str) if shape.container == "text" else column
    return frame


def _scores(normal: Floats, outputs: int) -> Floats:
    """Smooth terms and interactions of columns spread over the table; shape [rows, outputs]."""
    chosen = normal[:, :: max(normal.shape[1] // INFORMATIVE_COLUMNS, 1)][:, :INFORMATIVE_COLUMNS]
    terms = np.hstack([np.sin(2 * chosen), chosen, chosen * (np.roll(chosen, 1, axis=1) > 0)])
    weights = np.random.default_rng(0).standard_normal((terms.shape[1], outputs), np.float32)
    return np.einsum("rt,to->ro", terms, weights * (2.5 / len(weights) ** 0.5))


def _labels(shape: Shape, scores: Floats, random: np.random.Generator) -> NDArray[Any]:
    if shape.task == "classes":
        return (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    if shape.task == "counts":
        return random.poisson(np.exp(scores[:, 0] / 4))
    if shape.task == "times":  # negative where a row is censored
        times, ends = np.exp(scores[:, 0] / 4 + random.normal(size=(2, len(scores))) * [[1], [2]])
        return np.where(times < 3 * ends, times, -3 * ends)
    noisy = scores[:, 0] + random.logistic(size=len(scores))
    if shape.task == "ranking":
        return np.digitize(noisy, [0, 2, 3.5, 5])
    return noisy > 0 if shape.task == "binary" else noisy
