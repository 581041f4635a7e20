"""What reading and writing XGBoost's JSON share: base scores and categories."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.schema import Categories
from gpuboost.model.validation import read_array, require
from gpuboost.params import Link
from gpuboost.params.objectives import stacked_margins

MAX_CODE = 1 << 20  # of a category; each split holds a byte for every code below the largest
_LEAST_PROBABILITY = np.float32(1e-6)  # XGBoost clips a base score to this distance from 0 and 1
# XGBoost's number for each type of category. It takes a frame only if the types are the same.
CATEGORY_TYPES = {
    name: number
    for number, name in enumerate(
        ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"), start=9
    )
}


def margins_of_scores(link: Link, scores: NDArray[np.float32]) -> NDArray[np.float64]:
    """The intercepts that XGBoost derives from `base_score`, with its float32 rounding."""
    with np.errstate(all="ignore"):
        if link == Link.SIGMOID:
            scores = scores.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            return _rounded(-np.log((1 / scores - 1).astype(np.float64)))
        exact = scores.astype(np.float64)
        if link == Link.STACKED:
            return _rounded(stacked_margins(exact))
        return _rounded(np.log(exact)) if link == Link.EXP else exact


def score_of_margin(link: Link, margin: float) -> np.float32:
    with np.errstate(all="ignore"):
        if link == Link.SIGMOID:
            return np.float32(1 / (1 + np.exp(-margin)))
        return np.float32(np.exp(margin) if link == Link.EXP else margin)


def _rounded(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """To float32's precision, which also hides the last bits, where logarithms differ."""
    return numbers.astype(np.float32).astype(np.float64)


def has_categories(encoding: Mapping[str, Any]) -> bool:
    return len(encoding["values"]) > 0 or len(encoding.get("offsets", ())) > 1


def read_categories(encoding: Mapping[str, Any]) -> Categories | None:
    """One feature's categories from XGBoost's category re-coder."""
    if not has_categories(encoding):
        return None
    if "offsets" not in encoding:
        # UBJSON has no unsigned arrays past a byte, so their bits come in signed ones.
        numbers = read_array(encoding["values"], np.int64, "a category")
        return tuple(numbers.astype(read_category_type(encoding)).tolist())
    text = read_array(encoding["values"], np.int16, "a category").astype(np.uint8).tobytes()
    offsets = read_array(encoding["offsets"], np.int64, "offsets").tolist()
    require(offsets[-1] == len(text), "a feature's categories are cut in the wrong places")
    pieces = (text[start:end] for start, end in itertools.pairwise(offsets))
    return tuple(piece.decode(errors="backslashreplace") for piece in pieces)


def read_category_type(encoding: Mapping[str, Any]) -> str:
    """NumPy's name for the type of categories that are numbers."""
    names = [name for name, number in CATEGORY_TYPES.items() if number == encoding["type"]]
    require(names, "a feature's categories have an unknown type")
    return names[0]


def write_categories(
    categories: Categories, category_type: str | None
) -> tuple[dict[str, Any], list[int]] | None:
    """The re-coder's entry and sort order for one feature; None if it cannot hold such values."""
    texts = [category.encode() for category in categories if isinstance(category, str)]
    if len(texts) == len(categories):
        signed = [np.frombuffer(text, np.int8).tolist() for text in texts]
        offsets = [0, *itertools.accumulate(map(len, texts))] if texts else []
        encoding = {"offsets": offsets, "values": list(itertools.chain(*signed))}
        return encoding, sorted(range(len(categories)), key=signed.__getitem__)
    whole = [int(category) for category in categories if is_whole(category, -(2**63), 2**63)]
    if len(whole) < len(categories):
        return None
    number = CATEGORY_TYPES.get(category_type or "int64", CATEGORY_TYPES["int64"])
    return {"type": number, "values": whole}, np.argsort(whole).tolist()


def is_whole(category: str | float, least: int, end: int) -> bool:
    return not isinstance(category, str) and least <= category < end and category == int(category)
