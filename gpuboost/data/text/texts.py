"""Cells as text: which are missing, which are the same, and which are categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.data.text.spellings import MONTHS, SPELLINGS, Cells

MISSING_TEXTS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n")
# Among texts these may be a category like any other.
MISSING_NUMBERS = (*MISSING_TEXTS, "none", "nat", "n.a.", "?", ".", "-", "--", "\u2013", "\u2014")
FEW_CATEGORIES = 32  # so few values lose little by being categories
FEW_UNITS = 8  # with more, the letters beside the numbers are part of a code
STRAY_SHARE = 0.02  # text in fewer of the rows is a slip, and not a category

_INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\u200b\u200e\u200f\u2060\ufeff\xad")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
_SHORT_WORDS = {
    "y",
    "n",
    "j",
    "t",
    "f",
    "m",
    "no",
    "ja",
    "si",
    "sí",
    "ok",
    "up",
    "on",
    "in",
    "hi",
    "lo",
}
_AMOUNT = r"\d+([.,'\u2019 ]\d{2,3}(?=[.,'\u2019 ]\d{3})|[.,'\u2019 ]\d{3})*([.,]\d+)?"
_QUANTITY = re.compile(
    rf"([^\w#]{{0,3}}|(USD|EUR|GBP|CHF|[DNS][KOE]K|INR|JPY|kr\.?|Rs\.?) ?){_AMOUNT}"
    r"(\W{0,3}|\s[^\W\d][^\s\d]*|\sc?m[23]|[a-z°µ]\D{0,2}|[KM])"
    r"|(\d\d? ?[a-z'\"]{1,7},? ?){2,3}"  # such as 1h 5m
)
_DATE = re.compile(
    r"(\d{4}([./-])\d\d?\2\d\d?|\d\d?([./-])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d)([T ,].*)?"
    r"|\d\d?\.? \w+\.? \d{4}"
    rf"|(?i:(\w+,? |\d\d?-?)?({'|'.join(MONTHS)})[ .-]*\d\d.*)"
)
_BAND = re.compile(r"[<>≤≥].*|.*\d\+|.*\d\s*(-|\u2013|to|or)\s*\w.*|(?i:over|under|more|less).*")
_CODE = re.compile(r"([A-Z][A-Z./ -]*|[a-z])\d[\w./ -]*|\d+[A-Z]+\d*|\d{3,}-\d{4,}")


def tidied(text: str) -> str:
    """One form for texts that look the same."""
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def folded(text: str) -> str:
    """A text without what a spreadsheet or a person may change: case, spaces and typography."""
    return _typed_plainly(text).casefold()


def _typed_plainly(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", tidied(text)).translate(_TYPOGRAPHY).split())


def plain_code(text: str) -> str:
    """Spreadsheets drop the zeros before a whole number, and pandas may add ".0" after it."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", folded(text))


def mapped(cells: Cells, change: Callable[[str], Any], to: Any = None) -> Cells:
    """`change` is called once for each different text. `to` is its Arrow type, if not text."""
    coded = cells.dictionary_encode()
    changed = [change(text) for text in coded.dictionary.to_pylist()]
    return pa.array(changed, to or pa.string()).take(coded.indices)


def present(cells: Cells, missing: tuple[str, ...]) -> Cells:
    """Tidied text, with null for the texts that mean a missing value, in any letter case."""
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    if pc.string_is_ascii(text).false_count:
        text = mapped(text, tidied)
    is_missing = pc.is_in(pc.ascii_lower(text), _markers(missing))
    return pc.if_else(is_missing, None, text) if is_missing.true_count else text


@cache
def _markers(missing: tuple[str, ...]) -> Cells:
    return pc.ascii_lower(pa.array([tidied(text) for text in missing], pa.string()))


def seems_measured(sample: Sequence[str]) -> bool:
    """Whether cells that no one spelling reads are numbers or dates, and not bands or codes."""
    counts = Counter(text[:60] for text in sample)
    with_digits = [text for text in counts if re.search(r"\d", text)]
    if 2 * sum(bool(_DATE.fullmatch(text)) for text in with_digits) > len(counts):
        return True
    readers = [read for _, read in SPELLINGS.values()]
    values = {text for text in with_digits if any(read(text) is not None for read in readers)}
    others = counts.keys() - values
    quantities = set(filter(_QUANTITY.fullmatch, others))
    if len({re.sub(r"[\W\d]", "", text) for text in quantities}) > FEW_UNITS:
        quantities = set()
    codes = [counts[text] for text in others - quantities if _CODE.fullmatch(text)]
    if 2 * len(codes) > len(others) and sum(codes) > 1:
        return False
    if len(counts) > FEW_CATEGORIES:
        return 2 * (len(values) + len(quantities)) > len(counts)
    are_whole = 2 * sum(map(str.isdigit, values)) > len(values)
    strays = sum(counts[text] for text in others if not _BAND.fullmatch(text))
    is_slip = 0 < strays <= max(1, STRAY_SHARE * len(sample))
    return len(values) > len(others) and (is_slip or not others or not are_whole)


def in_one_form(labels: Cells) -> Cells:
    """Labels such as "yes", "Yes" and "YES" in their commonest form."""
    counts = pc.value_counts(labels.drop_null()).to_pylist()
    texts = [entry["values"] for entry in sorted(counts, key=lambda entry: -entry["counts"])]
    key = _typed_plainly if _case_matters(texts) else folded
    commonest = {key(text): text for text in reversed(texts)}
    return mapped(labels, lambda text: commonest[key(text)])


def _case_matters(texts: list[str]) -> bool:
    """As it does among codes: "AA" and "Aa", or "AaBb" and "AABb"."""
    words = set(map(folded, texts))
    if max(map(len, words), default=0) <= 2:
        return not words <= _SHORT_WORDS
    forms = Counter(map(folded, set(map(_typed_plainly, texts))))
    if any(forms[word] > 1 for word in words - _SHORT_WORDS if len(word) <= 2):
        return True
    mixed = {
        text
        for text in map(_typed_plainly, texts)
        if text not in (text.lower(), text.upper(), text.title(), text.capitalize())
    }
    return len(set(map(folded, mixed))) < len(mixed) or (len(words) == 1 and bool(mixed))
