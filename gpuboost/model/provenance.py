"""What an export must know of the training table, and the trees do not say."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuboost.model.schema import Categories

PLAIN_NUMBERS = "numbers"  # the category type of a column that `feature_types` made a category


@dataclass(frozen=True)
class Provenance:
    """It never changes a prediction of gpuboost's. The defaults say that nothing is known."""

    # The features and thresholds that a training value may cross by rounding to float32.
    blurred: frozenset[tuple[int, float]] | None = None
    sparse: bool = False
    sparse_with_missing: frozenset[int] = frozenset()  # features with missing values, stored
    # Of each category, unless text or int64; and of a category column read as numbers or dates.
    category_types: Mapping[int, str] = field(default_factory=dict)
    unused_categories: Mapping[int, Categories] = field(default_factory=dict)  # in no row

    def joined(self, later: "Provenance") -> "Provenance":
        """That of both tables' rows together."""
        ours, theirs = self.blurred, later.blurred
        unused = {
            feature: tuple(dict.fromkeys(self.unused_categories.get(feature, ()) + categories))
            for feature, categories in later.unused_categories.items()
        }
        return Provenance(
            None if ours is None or theirs is None else ours | theirs,
            self.sparse or later.sparse,
            self.sparse_with_missing | later.sparse_with_missing,
            {**self.category_types, **later.category_types},
            {**self.unused_categories, **unused},
        )

    def to_dict(self) -> dict[str, Any]:
        blurred = [[feature, repr(at)] for feature, at in sorted(self.blurred or ())]
        return {
            "blurred": None if self.blurred is None else blurred,
            "sparse": self.sparse,
            "sparse_with_missing": sorted(self.sparse_with_missing),
            "category_types": sorted(self.category_types.items()),
            "unused_categories": sorted(self.unused_categories.items()),
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Provenance":
        blurred = frozenset((int(feature), float(at)) for feature, at in fields["blurred"] or ())
        return cls(
            None if fields["blurred"] is None else blurred,
            bool(fields["sparse"]),
            frozenset(map(int, fields["sparse_with_missing"])),
            {int(feature): str(name) for feature, name in fields["category_types"]},
            {int(feature): tuple(unused) for feature, unused in fields["unused_categories"]},
        )
