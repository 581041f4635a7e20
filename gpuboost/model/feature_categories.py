"""What `get_categories` returns."""

from typing import Any

from gpuboost.model.schema import Categories, Schema


class FeatureCategories(dict[str, Categories]):
    """The categories of each categorical feature, by its name, with XGBoost's two methods.

    XGBoost takes one as `feature_types`, to recode a table. So do we, and need nothing from it.
    """

    _names: tuple[str, ...]

    @classmethod
    def of(cls, schema: Schema) -> "FeatureCategories":
        pairs = zip(schema.display_names, schema.categories, strict=True)
        found = cls({name: categories for name, categories in pairs if categories is not None})
        found._names = schema.display_names
        return found

    def empty(self) -> bool:
        return not self

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Every feature's name, with an Arrow array of its categories or else None."""
        import pyarrow  # slow to import

        return [(name, pyarrow.array(self[name]) if name in self else None) for name in self._names]
