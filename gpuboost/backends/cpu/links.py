"""From margins to predictions. Twin: kernels/links.cuh."""

import numpy as np

from gpuboost.backends.contracts.objectives import Link
from gpuboost.numerics.elementary import Floats, portable_exp, sigmoid
from gpuboost.params.objectives import stacked_predictions


def predict(link: Link, margins: Floats) -> Floats:
    """Predictions [outputs, rows] of margins [outputs, rows]; [1, rows] under ARGMAX."""
    match link:
        case Link.SIGMOID:
            return sigmoid(margins)
        case Link.EXP:
            return portable_exp(margins)
        case Link.SORTED if len(margins) > 1:
            crossing = np.flatnonzero((margins[1:] < margins[:-1]).any(axis=0))
            ordered = margins.copy()
            ordered[:, crossing] = np.sort(margins[:, crossing], axis=0, kind="stable")
            return ordered
        case Link.STEP:
            return (margins > 0.0).astype(np.float64)
        case Link.STACKED if len(margins) > 1:
            return stacked_predictions(margins)
        case Link.SOFTMAX:
            return softmax(margins)
        case Link.ARGMAX:
            classes: Floats = margins.argmax(axis=0, keepdims=True).astype(np.float64)
            return classes
    return margins


def softmax(margins: Floats) -> Floats:
    terms = portable_exp(margins - margins.max(axis=0))
    total = terms[0].copy()
    for term in terms[1:]:  # NumPy's own sum does not promise an order
        total += term
    terms *= 1.0 / total
    return terms
