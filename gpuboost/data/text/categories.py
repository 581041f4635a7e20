"""A model's categories or classes, which a file may spell in another case or form."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.data.text.spellings import Cells
from gpuboost.data.text.texts import MISSING_TEXTS, mapped, plain_code, tidied
from gpuboost.model.schema import CATEGORY, Categories, Category


def are_matched_as_text(categories: Categories) -> bool:
    """Texts, and ids too long for floats. Other categories are read as numbers."""
    return all(isinstance(category, str) for category in categories) or (
        all(isinstance(category, int) for category in categories)
        and max(abs(int(category)) for category in categories) >= 2**53
    )


class KnownCategories:
    """Reads one column of a file as these categories, and counts the rows that have none."""

    kind = CATEGORY

    def __init__(self, categories: Categories, missing: tuple[str, ...]) -> None:
        self._missing = {text.lower() for text in missing}
        self._known = {str(category): category for category in categories}
        self.texts = list(self._known)
        self._are_texts = all(isinstance(category, str) for category in categories)
        self._type = pa.string()
        if not self._are_texts:
            self._type = pa.uint64() if max(map(int, categories)) >= 2**63 else pa.int64()
        spellings = Counter(map(plain_code, self._known))
        self._by_plain = {
            plain_code(text): category
            for text, category in self._known.items()
            if spellings[plain_code(text)] == 1
        }
        self.unseen: Counter[str] = Counter()  # rows, all under the first such category

    def read(self, cells: Cells) -> Cells:
        cells = cells.cast(pa.string())
        new: list[str] = []
        respelled = mapped(cells, lambda text: self._category(text, new), self._type)
        if new:
            example = next(iter(self.unseen), new[0])
            self.unseen[example] += pc.is_in(cells, pa.array(new)).true_count
        return respelled

    def marked(self, values: Cells) -> Any:
        """What `read` gave, in a type that the library takes for categories."""
        return values.dictionary_encode()

    def _category(self, text: str, new: list[str]) -> Category | None:
        """A category that the model knows is not missing, even if it is called "NA"."""
        tidy = tidied(text)
        if tidy.lower() in self._missing:
            return None
        for form in (text, text.strip(), tidy):
            if form in self._known:
                return self._known[form]
        if tidy.lower() in MISSING_TEXTS:
            return None
        if plain_code(text) in self._by_plain:
            return self._by_plain[plain_code(text)]
        new.append(text)
        return tidy if self._are_texts else None
