"""`predict` as an ONNX graph, from the raw columns to the predictions, in float64."""

from importlib.util import find_spec

if find_spec("onnx") is None:
    raise ModuleNotFoundError(
        'export_onnx needs the onnx package: pip install "gpuboost-trees[onnx]"', name="onnx"
    )
