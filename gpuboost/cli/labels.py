"""A file's target as the numbers that trees are grown on, and the weights of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuboost.cli.dataset import Dataset, Rows
from gpuboost.cli.terminal import listed
from gpuboost.data.text.categories import KnownCategories, are_matched_as_text
from gpuboost.data.text.texts import in_one_form, present
from gpuboost.model.schema import CATEGORY, NUMBER
from gpuboost.params import MAX_CLASSES, Params
from gpuboost.params.values import read_non_negative
from gpuboost.training import classes as class_labels

MOST_INFERRED_CLASSES = 10


@dataclass(frozen=True)
class Labelled:
    rows: Rows  # those that have a label
    classes: NDArray[Any] | None  # if there are any, each label is a position among them


def find_labels(dataset: Dataset, task: str | None, skip_unlabelled: bool) -> Labelled:
    """For training, which finds the task and the classes."""
    labels = _as_written(dataset, task)
    labelled = _labelled_rows(dataset, labels, skip_unlabelled)
    codes, classes = _read_task(dataset, labels.filter(labelled), task)
    return Labelled(_rows(dataset, labelled, codes), classes)


def match_labels(dataset: Dataset, classes: NDArray[Any] | None, skip_unlabelled: bool) -> Rows:
    """For scoring, where the classes are the model's."""
    if classes is not None and are_texts(classes):
        known = KnownCategories(tuple(map(str, classes.tolist())), dataset.file.options.missing)
        labels = known.read(dataset.cells(dataset.target))
        wanted = pa.array(map(str, classes.tolist()))
    else:
        labels = pc.cast(dataset.values(dataset.target), pa.float64(), safe=False)
        wanted = None if classes is None else pa.array(classes.astype(np.float64))
    labelled = _labelled_rows(dataset, labels, skip_unlabelled)
    if classes is None:
        return _rows(dataset, labelled, labels.filter(labelled).to_numpy())
    codes = pc.index_in(labels, wanted)
    for row in np.flatnonzero(labelled & np.asarray(codes.is_null()))[:1].tolist():
        raise ValueError(
            f"The target {dataset.target!r} is {str(dataset.cells(dataset.target)[row])!r} in "
            f"{dataset.file.place(row)}, which is not among the trained classes: "
            f"{names_of(classes)}."
        )
    return _rows(dataset, labelled, codes.filter(labelled).to_numpy())


def check_domain(rows: Rows, params: Params) -> None:
    """The library checks this too, but does not know the file's rows."""
    dataset, domain = rows.dataset, params.traits.labels(params)
    for row in np.flatnonzero(rows.chosen & domain.excludes(rows.labels))[:1].tolist():
        raise ValueError(
            f"{params.objective} needs a target {domain.wording}, but {dataset.target!r} is "
            f"{rows.labels[row]:g} in {dataset.file.place(row)}."
        )


def are_texts(classes: NDArray[Any]) -> bool:
    """Whether a file's labels are matched to these classes as text, and not as numbers."""
    return classes.dtype.kind not in "biuf" or are_matched_as_text(tuple(classes.tolist()))


def names_of(classes: NDArray[Any]) -> str:
    return listed([str(label) for label in classes.tolist()])


def class_named(option: str, name: str, classes: NDArray[Any]) -> int:
    """The position of the class that an option names."""
    names = tuple(map(str, classes.tolist()))
    [found] = KnownCategories(names, ()).read(pa.array([name])).to_pylist()
    if found not in names:
        raise ValueError(f"{option} names {name!r}, but the classes are {names_of(classes)}.")
    return names.index(found)


def class_factors(settings: Sequence[str], rows: Rows, classes: NDArray[Any] | None) -> Any:
    """Each class's weight from --class-weight, or None without that option."""
    if not settings:
        return None
    if classes is None:
        raise ValueError("--class-weight needs classes; pass --task classification, or --weight.")
    if list(settings) == ["balanced"]:
        return class_labels.balanced_weights(*rows.targets(), len(classes))
    factors = np.ones(len(classes))
    for setting in settings:
        name, equals, value = setting.rpartition("=")
        if not equals:
            raise ValueError(
                f"--class-weight takes CLASS=WEIGHT, or balanced alone; not {setting!r}."
            )
        code = class_named("--class-weight", name, classes)
        factors[code] = read_non_negative("--class-weight", value)
    return factors


def with_class_weights(rows: Rows, factors: NDArray[np.float64] | None) -> Rows:
    if factors is None:
        return rows
    weights = factors[rows.labels]
    return replace(rows, weights=weights if rows.weights is None else weights * rows.weights)


def _rows(dataset: Dataset, labelled: NDArray[np.bool_], labels: NDArray[Any]) -> Rows:
    of_every_row = np.zeros(len(labelled), labels.dtype)
    of_every_row[labelled] = labels
    for row in np.flatnonzero(np.isinf(of_every_row))[:1].tolist():
        raise ValueError(f"The target {dataset.target!r} is infinite in {dataset.file.place(row)}.")
    if dataset.weight is None:
        return Rows(dataset, labelled, of_every_row, None)
    weights = np.asarray(pc.cast(dataset.values(dataset.weight), pa.float64()))
    for row in np.flatnonzero(labelled & ~(np.isfinite(weights) & (weights >= 0)))[:1].tolist():
        raise ValueError(
            f"--weight {dataset.weight} is not a number of 0 or more in {dataset.file.place(row)}."
        )
    return Rows(dataset, labelled, of_every_row, weights)


def _as_written(dataset: Dataset, task: str | None) -> Any:
    """Classes are kept as they are written: "TRUE" and "007" come back as such."""
    target = dataset.target
    column = dataset.layout.columns[target]
    if column.kind not in (NUMBER, CATEGORY):
        raise ValueError(f"The target {target!r} holds {column.kind}s, not numbers or classes.")
    if column.spelling is None and column.kind == NUMBER:
        return dataset.values(target)
    if column.kind == CATEGORY:
        return in_one_form(dataset.values(target))
    texts = present(dataset.cells(target), column.missing)
    is_padded = pc.any(pc.match_substring_regex(texts, r"^0\d+$")).as_py()
    are_few = task is not None or pc.count_distinct(texts).as_py() <= MOST_INFERRED_CLASSES
    if task != "regression" and (column.spelling == "boolean" or (is_padded and are_few)):
        return in_one_form(texts)
    return dataset.values(target)


def _labelled_rows(dataset: Dataset, labels: Any, skip_unlabelled: bool) -> NDArray[np.bool_]:
    is_unlabelled = np.asarray(pc.is_null(labels, nan_is_null=True))
    if is_unlabelled.all():
        raise ValueError(
            f"The target {dataset.target!r} is empty in every row of {dataset.file.path}."
        )
    if is_unlabelled.any() and not skip_unlabelled:
        raise ValueError(
            f"The target {dataset.target!r} is missing in {is_unlabelled.sum():,} rows, first in "
            f"{dataset.file.place(int(is_unlabelled.argmax()))}. Pass --skip-unlabelled to leave "
            "them out."
        )
    return ~is_unlabelled


def _read_task(
    dataset: Dataset, labels: Any, task: str | None
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The labels, which for classification are codes of the classes."""
    if pa.types.is_string(labels.type) or pa.types.is_boolean(labels.type):
        if task == "regression":
            raise ValueError(f"Regression needs numbers, and {dataset.target!r} holds classes.")
    else:
        numbers = pc.cast(labels, pa.float64(), safe=False).to_numpy()
        is_whole = bool((np.abs(numbers) < 2**53).all() and (numbers == numbers.round()).all())
        if task is None and is_whole and pc.count_distinct(labels).as_py() <= MOST_INFERRED_CLASSES:
            task = "classification"
        if task != "classification":
            return numbers, None
        if (numbers != numbers.round()).any():
            raise ValueError(
                f"The target {dataset.target!r} holds fractions. Pass --task regression, or "
                "--categorical with that column if they name classes."
            )
        if not pa.types.is_integer(labels.type):
            labels = pa.array(numbers.astype(np.int64) if is_whole else numbers)
    coded = labels.dictionary_encode()  # so that no Python object is made for each row
    count = len(coded.dictionary)
    if 2 * count > len(labels) > 2 * MOST_INFERRED_CLASSES or count > MAX_CLASSES:
        raise ValueError(
            f"The target {dataset.target!r} has {count:,} classes in {len(labels):,} rows: "
            "too many to learn from. Is it the right column?"
        )
    if task is None and pa.types.is_string(labels.type):
        _check_not_quantities(dataset.target, coded.dictionary)
    classes, codes = class_labels.training_classes(coded.dictionary.to_numpy(zero_copy_only=False))
    class_labels.check_classes(classes, codes)
    return codes.astype(np.int32)[coded.indices.to_numpy()], classes


def _check_not_quantities(target: str, classes: Any) -> None:
    """Such as "0 days" to "24 days", or 0 to 24 and "unknown", which would train as classes."""
    shapes = pc.replace_substring_regex(classes, r"^[1-9]\d*( \pL+)?$", r"0\1")
    usual = max(pc.value_counts(shapes).to_pylist(), key=lambda entry: entry["counts"])
    texts = [text for text in classes.to_pylist() if not text.isdecimal()]
    if texts and usual["counts"] > max(MOST_INFERRED_CLASSES, len(classes) / 2):
        raise ValueError(
            f"The target {target!r} is mostly numbers, but has {texts[0]!r}. Correct that, or "
            "pass --missing with it, or --task classification."
        )
