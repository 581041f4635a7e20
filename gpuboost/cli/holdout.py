"""Which rows of the training file are held out: some at random, whole groups, or the latest."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuboost.cli.dataset import Rows
from gpuboost.cli.labels import Labelled
from gpuboost.data.text.texts import mapped, plain_code
from gpuboost.model.schema import CATEGORY
from gpuboost.training.folds import held_out_rows


def hold_out(labelled: Labelled, fraction: float, seed: int) -> tuple[Rows, Rows, str]:
    """The rows to train on, the rows held out, and a few words on how those were chosen."""
    rows, dataset = labelled.rows, labelled.rows.dataset
    labels, _ = rows.targets()
    strata = None if labelled.classes is None else labels.astype(np.intp)
    if dataset.time is not None:
        held, how = _latest(rows, dataset.time, fraction)
    elif dataset.group is not None:
        held, how = _whole_groups(rows, dataset.group, fraction, seed, strata)
    else:
        copies = dataset.copies(rows.chosen, labels)
        held, how = held_out_rows(len(labels), fraction, seed, strata, copies), ""
    return rows.among(~held), rows.among(held), how


def times_of(rows: Rows, name: str) -> NDArray[Any]:
    if rows.dataset.layout.columns[name].kind == CATEGORY:
        raise ValueError(f"--time needs dates or numbers, and {name!r} holds other text.")
    return np.asarray(_complete("--time", rows, name).to_numpy(zero_copy_only=False))


def groups_of(rows: Rows, name: str) -> NDArray[Any]:
    """A dense code for each row."""
    return np.asarray(
        mapped(_complete("--group", rows, name), plain_code).dictionary_encode().indices
    )


def _latest(rows: Rows, name: str, fraction: float) -> tuple[NDArray[np.bool_], str]:
    """Rows of one time stay together, so the share is the nearest that allows."""
    times = times_of(rows, name)
    starts, counts = np.unique(times, return_counts=True)
    if len(starts) < 2:
        raise ValueError(f"--time needs two different times, and {name!r} has one.")
    later = len(times) - np.cumsum(counts)[:-1]
    held = times >= starts[1 + np.argmin(abs(later - fraction * len(times)))]
    first = rows.dataset.cells(name).filter(rows.chosen).filter(held)[int(times[held].argmin())]
    return held, f" ({name!r} from {str(first).strip()} on)"


def _whole_groups(
    rows: Rows, name: str, fraction: float, seed: int, strata: NDArray[np.intp] | None
) -> tuple[NDArray[np.bool_], str]:
    groups = groups_of(rows, name)
    count = int(groups.max()) + 1
    if count < 2:
        raise ValueError(f"--group needs two different groups, and {name!r} has one.")
    # Groups can be drawn by class only if each is of one class, and some class has several.
    if strata is not None and not (
        strata.max() + 1 < count == len(np.unique(strata * count + groups))
    ):
        strata = None
    held = held_out_rows(len(groups), fraction, seed, strata, groups)
    return held, f" ({len(np.unique(groups[held])):,} of the {count:,} groups of {name!r})"


def _complete(option: str, rows: Rows, name: str) -> Any:
    values = rows.dataset.values(name)
    is_missing = rows.chosen & np.asarray(pc.is_null(values, nan_is_null=True))
    if is_missing.any():
        raise ValueError(
            f"{option} {name} is missing in {is_missing.sum():,} rows, first in "
            f"{rows.dataset.file.place(int(is_missing.argmax()))}. Fill or remove those rows."
        )
    return values.filter(rows.chosen)
