"""Monotone and interaction constraints, which name features by position or by name."""

import json
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.params.names import suggestion
from gpuboost.params.values import items_of, whole_between
from gpuboost.runtime.errors import ParameterTypeError

Feature: TypeAlias = int | str
Sign: TypeAlias = int | tuple[Feature, int]  # of the next feature in order, or of a named one
Group: TypeAlias = tuple[Feature, ...]

_read_sign = whole_between(-1, 1)


def read_monotone(name: str, value: Any) -> tuple[Sign, ...]:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = _from_json(name, value)
    entries = list(value.items()) if isinstance(value, Mapping) else items_of(value)
    if all(isinstance(entry, (tuple, list)) and len(entry) == 2 for entry in entries):
        return tuple((_read_feature(name, key), _read_sign(name, sign)) for key, sign in entries)
    return tuple(_read_sign(name, sign) for sign in entries)


def read_groups(name: str, value: Any) -> tuple[Group, ...]:
    if isinstance(value, str):
        value = _from_json(name, value or "[]")
    groups = list(value) if _is_collection(value) else [value]
    if not all(_is_collection(group) for group in groups):
        raise ParameterTypeError(f"{name} must be a list of lists of features, not {value!r}.")
    return tuple(tuple(_read_feature(name, feature) for feature in group) for group in groups)


def monotone_signs(
    constraints: Sequence[Sign], feature_names: Sequence[str] | None, feature_count: int
) -> NDArray[np.int8] | None:
    name = "monotone_constraints"
    if not constraints:
        return None
    pairs = [entry for entry in constraints if isinstance(entry, tuple)]
    signs = np.zeros(feature_count, np.int8)
    if pairs:
        positions = _positions(name, [pair[0] for pair in pairs], feature_names, feature_count)
        if len(set(positions)) < len(positions):
            raise ValueError(f"{name} names a feature twice; give each one sign.")
        signs[positions] = [pair[1] for pair in pairs]
    elif len(constraints) == feature_count:
        signs[:] = constraints
    else:
        raise ValueError(
            f"{name} has {len(constraints)} entries for {feature_count} features. "
            "Give -1, 0 or 1 for every feature, or a dict for some of them."
        )
    return signs if signs.any() else None


def interaction_groups(
    constraints: Sequence[Group], feature_names: Sequence[str] | None, feature_count: int
) -> list[list[int]] | None:
    groups = [
        sorted(set(_positions("interaction_constraints", group, feature_names, feature_count)))
        for group in constraints
        if group
    ]
    return groups or None


def _positions(
    name: str, features: Iterable[Feature], feature_names: Sequence[str] | None, feature_count: int
) -> list[int]:
    position_of = {feature: position for position, feature in enumerate(feature_names or ())}
    positions = []
    for feature in features:
        if isinstance(feature, int):
            if feature >= feature_count:
                raise ValueError(
                    f"{name} names feature {feature}, but positions run from 0 to "
                    f"{feature_count - 1}."
                )
            positions.append(feature)
        elif feature in position_of:
            positions.append(position_of[feature])
        elif feature_names is None:
            raise ValueError(
                f"{name} names {feature!r}, but the data has no column names. Use positions."
            )
        else:
            raise ValueError(
                f"{name} names {feature!r}, which is not a column."
                + suggestion(feature, feature_names)
            )
    return positions


def _read_feature(name: str, feature: Any) -> Feature:
    if isinstance(feature, str):
        return str(feature)
    if isinstance(feature, numbers.Integral) and int(feature) >= 0:
        return int(feature)
    raise ValueError(f"{name} names features by column name or position from 0, not {feature!r}.")


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _from_json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{name} is text but not valid JSON ({error}): {text!r}.") from None
