"""The whole graph: inputs, trees, and the link from margins to predictions or labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.model import Model
from gpuboost.params import Link
from gpuboost.params.objectives import LEAST_GAP
from gpuboost.predict.onnx.graph import ROWS, Graph, Shape, Tensor
from gpuboost.predict.onnx.inputs import read_features
from gpuboost.predict.onnx.trees import tree_margins

EXP_RANGE = (-708.0, 709.0)  # where `portable_exp` saturates


def onnx_bytes(model: Model, base_margin: bool = False) -> bytes:
    """The rounds that predict. A model with classes gives labels and probabilities."""
    try:
        return _graph(model.within(), base_margin or model.needs_base_margin).to_bytes()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"ONNX holds text as UTF-8, which cannot spell {error.object!r}. Read the data with "
            "its own encoding and train again."
        ) from None


def _graph(model: Model, has_base_margin: bool) -> Graph:
    schema, outputs = model.schema, model.output_count
    graph = Graph(schema.display_names)
    features = read_features(graph, model)
    intercepts = model.intercepts_for(has_base_margin)
    margins = tree_margins(graph, model.forest, intercepts, schema, features)
    if has_base_margin:
        given = graph.input(graph.free_name("base_margin"), np.float64, _shape(outputs))
        margins += given if outputs > 1 else given.as_column()
    traits = model.params.traits
    link = Link.STEP if traits.link == Link.STEP else traits.scale
    if model.classes is None or link not in (Link.SIGMOID, Link.SOFTMAX, Link.STEP):
        width = 1 if traits.link == Link.ARGMAX else outputs
        _add_output("prediction", _linked(traits.link, margins, outputs), np.float64, width)
    else:
        _add_class_outputs(link, margins, outputs, _storable_labels(model.classes))
    return graph


def _add_class_outputs(link: Link, margins: Tensor, outputs: int, labels: NDArray[Any]) -> None:
    """Outputs compete under softmax. Otherwise each is a yes-or-no label of its own."""
    graph = margins.graph
    if link == Link.SOFTMAX:
        codes, label_count = margins.apply("ArgMax", axis=1), 1
    else:
        codes, label_count = margins.apply("Greater", 0.0).cast(np.int64), outputs
    probabilities = _linked(link, margins, outputs)
    if outputs == 1:
        probabilities = graph.add("Sub", 1.0, probabilities).apply("Concat", probabilities, axis=1)
    width = max(outputs, 2)
    if len(labels) == 1:  # the only class is certain
        codes, width = codes.apply("Mul", np.zeros(1, np.int64)), label_count
        probabilities = codes.cast(np.float64) + 1.0
    _add_output("label", graph.add("Gather", labels, codes), labels.dtype, label_count)
    _add_output("probabilities", probabilities, np.float64, width)


def _linked(link: Link, margins: Tensor, outputs: int) -> Tensor:
    match link:
        case Link.IDENTITY:
            return margins
        case Link.EXP:
            return margins.apply("Clip", *EXP_RANGE).apply("Exp")
        case Link.SIGMOID:  # ONNX Runtime's own rounds small probabilities to 0
            return (_linked(Link.EXP, margins.apply("Neg"), outputs) + 1.0).apply("Reciprocal")
        case Link.SORTED:  # with a spare row, as no rows crash TopK in older releases
            padded = margins.apply("Concat", np.zeros((1, outputs)), axis=0)
            return padded.apply("TopK", [outputs], axis=1, largest=0).without_last_row()
        case Link.STEP:
            return margins.apply("Greater", 0.0).cast(np.float64)
        case Link.STACKED:  # ONNX Runtime has no Softplus of doubles
            tail = (margins.apply("Abs").apply("Neg").apply("Exp") + 1.0).apply("Log")
            gaps = margins.apply("Max", 0.0) + tail + LEAST_GAP
            steps = margins.graph.add("Where", np.arange(outputs) == 0, margins, gaps)
            return steps.apply("CumSum", np.int64(1))
        case Link.SOFTMAX:
            return margins.apply("Softmax", axis=1)
        case Link.ARGMAX:
            return margins.apply("ArgMax", axis=1).cast(np.float64)


def _storable_labels(classes: NDArray[Any]) -> NDArray[Any]:
    if classes.dtype.kind in "biuf":
        return classes.astype(classes.dtype.newbyteorder("="))
    if all(isinstance(label, str) for label in classes.tolist()):
        return classes.astype(object)
    raise ValueError(
        f"ONNX has no type for class labels such as {classes[0]!r}. Train on numbers or text."
    )


def _add_output(name: str, columns: Tensor, dtype: Any, width: int) -> None:
    values = columns if width > 1 else columns.column(0)
    columns.graph.output(name, values, dtype, _shape(width))


def _shape(width: int) -> Shape:
    return (ROWS, width) if width > 1 else (ROWS,)
