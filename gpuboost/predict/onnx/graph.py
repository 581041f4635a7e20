"""Building an ONNX graph one operator at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"
ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
# The oldest that have StringSplit, and a TreeEnsemble that adds in float64.
OPSETS = {"": 20, ML_DOMAIN: 5}
IR_VERSION = 10
ROWS = "rows"

Shape = tuple[str | int, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Arithmetic on it adds operators."""

    graph: "Graph"
    name: str

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> "Tensor":
        return self.graph.add(operator, self, *operands, **attributes)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        return self.apply("Cast", to=_element_type(dtype))

    def column(self, index: int) -> "Tensor":
        return self.apply("Gather", index, axis=1)

    def as_column(self) -> "Tensor":
        return self.apply("Unsqueeze", [1])

    def without_last_row(self) -> "Tensor":
        return self.apply("Slice", [0], [-1], [0])

    def where(self, if_true: Any, if_false: Any) -> "Tensor":
        return self.apply("Where", if_true, if_false)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.apply("Div", other)

    def __floordiv__(self, other: Any) -> "Tensor":
        return self.apply("Div", other).apply("Floor")


class Graph:
    """Its own tensors keep clear of `reserved`, the names of the user's columns."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._model = helper.make_model(
            helper.make_graph([], "gpuboost", [], []),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            producer_name="gpuboost",
        )

    def free_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: DTypeLike, shape: Shape = (ROWS,), doc: str = "") -> Tensor:
        info = helper.make_tensor_value_info(name, _element_type(dtype), shape, doc)
        self._model.graph.input.append(info)
        return Tensor(self, name)

    def output(self, name: str, value: Tensor, dtype: DTypeLike, shape: Shape) -> None:
        name = self.free_name(name)
        self._model.graph.node.append(helper.make_node("Identity", [value.name], [name]))
        info = helper.make_tensor_value_info(name, _element_type(dtype), shape)
        self._model.graph.output.append(info)

    def add(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> Tensor:
        """An operator's first result. An operand that is no `Tensor` is a constant.

        An attribute that is a NumPy array becomes a tensor. ONNX Runtime quotes `name` in errors.
        """
        inputs = [self._tensor(operand).name for operand in operands]
        results = [self._new_name() for _ in range(2 if operator in ("StringSplit", "TopK") else 1)]
        domain = ML_DOMAIN if operator in ML_OPERATORS else ""
        node = self._model.graph.node.add(
            op_type=operator, domain=domain, input=inputs, output=results, name=name
        )
        for key, value in attributes.items():
            if isinstance(value, list):  # of integers: onnx's helper would check each in Python
                node.attribute.add(name=key, type=onnx.AttributeProto.INTS, ints=value)
            else:
                value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
                node.attribute.append(helper.make_attribute(key, value))
        return Tensor(self, results[0])

    def to_bytes(self) -> bytes:
        content: bytes = self._model.SerializeToString()
        return content

    def _tensor(self, operand: Any) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        values, name = np.asarray(operand), self._new_name()
        values = values.astype(object) if values.dtype.kind == "U" else values
        self._model.graph.initializer.append(numpy_helper.from_array(values, name))
        return Tensor(self, name)

    def _new_name(self) -> str:
        return self.free_name(f"t{len(self._taken)}")


def _element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
