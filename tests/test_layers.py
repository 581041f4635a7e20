"""The order in which the package's parts may import each other."""

import ast
from pathlib import Path

import gpuboost

PACKAGE = Path(gpuboost.__file__).parent
LAYERS = (
    *("runtime", "numerics", "params", "model", "backends", "data", "objectives", "metrics"),
    *("predict", "tree", "boosting", "explain", "config", "callback", "booster", "training"),
    *("core", "plotting", "sklearn", "auto", "dask", "cli", "__main__", "__init__"),
)


def imports():
    """Each file's layer and path with every name that it imports from the package, anywhere."""
    for path in sorted(PACKAGE.rglob("*.py")):
        file = path.relative_to(PACKAGE)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{file} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    top, *name = (prefix + alias.name).split(".")
                    if top == "gpuboost" and name not in ([], ["__version__"]):
                        yield file.parts[0].removesuffix(".py"), file.as_posix(), name


IMPORTS = list(imports())


def test_every_part_of_the_package_has_a_layer():
    parts = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {part.removesuffix(".py") for part in parts} == set(LAYERS)


def test_each_layer_imports_only_earlier_ones():
    upward = [
        (file, ".".join(name))
        for layer, file, name in IMPORTS
        if name[0] not in LAYERS[: LAYERS.index(layer) + 1]
    ]
    assert upward == []


def test_only_the_backends_know_which_one_runs():
    leaks = [
        (file, ".".join(name))
        for layer, file, name in IMPORTS
        if layer != "backends" and {"cpu", "cuda", "CpuBackend", "CudaBackend"} & set(name)
    ]
    assert leaks == []
