"""`gpuboost sample`: a real table that needs no download."""

from pathlib import Path

import pyarrow as pa
from sklearn.datasets import load_breast_cancer

from gpuboost.cli.output import new_file, write_tables
from gpuboost.cli.terminal import say


def write_sample(path: Path) -> None:
    data = load_breast_cancer()
    columns = dict(zip(data.feature_names.tolist(), data.data.T, strict=True))
    table = pa.table({**columns, "diagnosis": data.target_names[data.target].tolist()})
    with new_file(path, []) as scratch:
        write_tables(iter([table]), scratch)
        if path.is_file() and path.read_bytes() != scratch.read_bytes():
            raise FileExistsError(f"{path} holds something else; choose another name.")
    say(f"Wrote {path}: {len(table)} tumours from the Wisconsin Diagnostic Breast Cancer data")
