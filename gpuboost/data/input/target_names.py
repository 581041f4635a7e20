"""The names of a label frame's columns, by which several targets are matched."""

from collections.abc import Sequence
from typing import Any, TypeAlias

Names: TypeAlias = tuple[str, ...] | None


def target_names(labels: Any) -> Names:
    """Those of a frame of several columns, if they all differ."""
    names = tuple(map(str, _columns(labels)))
    return names if len(set(names)) == len(names) > 1 else None


def target_order(names: Names, wanted: Names) -> list[int] | None:
    """The column that holds each wanted target, or None to take them as they stand."""
    if names is None or wanted is None:
        return None
    if all(own == other or own not in wanted for own, other in zip(names, wanted, strict=False)):
        return None
    if set(names) != set(wanted):
        raise ValueError(
            f"The label has the columns {list(names)}, but training had {list(wanted)}. "
            "Give it those, or pass an array to match them by position."
        )
    return [names.index(name) for name in wanted]


def margin_targets(names: Names, targets: Names) -> Names:
    """The order for margins. They may have any names, so only the targets' own are matched."""
    return targets if set(names or ()) == set(targets or ()) else None


def in_target_order(labels: Any, wanted: Names) -> Any:
    """The user's labels, with a frame's columns in the wanted order."""
    if (order := target_order(target_names(labels), wanted)) is None:
        return labels
    columns = [_columns(labels)[place] for place in order]
    return labels.select(columns) if hasattr(type(labels), "select") else labels[columns]


def _columns(labels: Any) -> Sequence[Any]:
    """Arrow's `columns` are the values. Asking the type keeps pandas from finding a column."""
    known = (name for name in ("column_names", "columns") if hasattr(type(labels), name))
    return next((getattr(labels, name) for name in known), ())
