"""A document's two forms as bytes: JSON and UBJSON, both as XGBoost's parser needs them."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.model import ubjson
from gpuboost.model.atomic import FilePath

JSON, UBJSON = "json", "ubj"  # as XGBoost names them

_ESCAPE = re.compile(r"\\.")
_SPELT_OUT = {r"\b": r"\u0008", r"\f": r"\u000c"}  # XGBoost's parser stops at the short ones


def form_of(path: FilePath) -> str:
    return JSON if Path(path).suffix.lower() == ".json" else UBJSON


def encode(document: Any, form: str) -> bytearray:
    return bytearray().join(encode_in_pieces(document, form))


def encode_in_pieces(document: Any, form: str) -> list[bytes]:
    """Joining the pieces of a large model takes as long as writing them."""
    return ubjson.pieces_of(document) if form == UBJSON else [json_bytes(document)]


def json_bytes(document: Any) -> bytes:
    """Keys are sorted, so that equal documents give equal bytes."""
    text = json.dumps(
        document, default=plain, ensure_ascii=False, separators=(",", ":"), sort_keys=True
    )
    text = _ESCAPE.sub(lambda escape: _SPELT_OUT.get(escape[0], escape[0]), text)
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its escape


def plain(value: object) -> Any:
    """NumPy values for JSON, which has no literal for inf and nan: they are written as text."""
    if isinstance(value, ubjson.Objects):
        return value.to_list()
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"a model file cannot hold {value!r}: use texts or numbers, or pickle")
    if value.dtype.kind != "f":
        return (value.view(np.uint8) if value.dtype.kind == "b" else value).tolist()
    # XGBoost's parser reads a float32 back exactly only from its shortest text.
    numbers = (
        value.tolist() if value.itemsize == 8 else list(map(float, value.astype(str).tolist()))
    )
    for place in np.flatnonzero(~np.isfinite(value)).tolist():
        numbers[place] = repr(numbers[place])
    return numbers
