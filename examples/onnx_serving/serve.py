"""Answers each line of JSON on standard input with an exported model's prediction.

Needs only `pip install onnxruntime`. Run it as `python serve.py flights.onnx < requests.jsonl`.
"""

import json
import sys

import numpy as np
import onnxruntime

# For each type of input: NumPy's type, and what stands for a missing value.
TYPES = {
    "tensor(double)": (np.float64, np.nan),
    "tensor(string)": (object, "<NA>"),
    "tensor(int64)": (np.int64, -(2**63)),
    "tensor(uint64)": (np.uint64, 2**63),
}

session = onnxruntime.InferenceSession(sys.argv[1])
names = [output.name for output in session.get_outputs()]

for line in sys.stdin:
    request, inputs = json.loads(line), {}
    for column in session.get_inputs():
        dtype, missing = TYPES[column.type]
        value = request[column.name]
        inputs[column.name] = np.array([missing if value is None else value], dtype)
    answer = [rows.tolist()[0] for rows in session.run(names, inputs)]
    print(json.dumps(dict(zip(names, answer, strict=True))), flush=True)
