"""The first fit of the small shape in a new process, from the import to the model."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.cases import Case
from bench.shapes import make_tables

ROOT = Path(__file__).parents[1]


def measure(library: str, case: Case, device: str, rounds: int) -> dict[str, float]:
    """Seconds with an empty kernel cache, and then with the cache that the first run left."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "table.npz"), **vars(make_tables(case.shape)[0]))
        job = [library, str(Path(folder, "table.npz")), case.params | {"device": device}, rounds]
        command = [sys.executable, "-m", "bench.cold_start", json.dumps(job)]
        caches = {name: str(Path(folder, name)) for name in ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH")}
        return {
            figure: float(subprocess.check_output(command, cwd=ROOT, env=os.environ | caches))
            for figure in ("empty_cache_seconds", "warm_cache_seconds")
        }


def main() -> None:
    name, path, params, rounds = json.loads(sys.argv[1])
    table = dict(np.load(path))
    start = time.perf_counter()
    library = importlib.import_module(name)
    library.train(params, library.QuantileDMatrix(table["features"], table["labels"]), rounds)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
