"""The manual's code runs, its links lead somewhere, and so do the examples."""

import re
import runpy
from pathlib import Path

import pytest

from gpuboost.params import Params, names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEEDS_GPU = re.compile(r"^import (cupy|torch)", re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pages_with_code():
    """A page with blocks that need a GPU runs twice: without them, and whole."""
    for page in PAGES:
        blocks = BLOCK.findall(text_of(page))
        if blocks:
            yield pytest.param(page, False, id=page.name)
        if any(map(NEEDS_GPU.search, blocks)):
            yield pytest.param(page, True, id=f"{page.name}-gpu", marks=pytest.mark.gpu)


@pytest.mark.parametrize(("page", "whole"), list(pages_with_code()))
def test_a_pages_code_runs_in_order(page, whole):
    text, variables = text_of(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if whole or not NEEDS_GPU.search(block[1]):
            padding = "\n" * text.count("\n", 0, block.start(1))  # so that errors name the line
            run_or_skip(exec, compile(padding + block[1], page, "exec"), variables)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(path, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(path)])
    run_or_skip(runpy.run_path, str(path), None, "__main__")


def run_or_skip(function, *arguments):
    try:
        function(*arguments)
    except ModuleNotFoundError as error:
        if error.name not in (
            "dask",
            "distributed",
            "graphviz",
            "mapie",
            "mlflow",
            "onnx",
            "onnxruntime",
            "optuna",
            "optuna_integration",
            "polars",
            "shap",
            "treelite",
            "xgboost",
        ):
            raise
        pytest.skip(f"needs {error.name}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", text_of(page)))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


def test_every_parameter_is_documented():
    page = text_of(ROOT / "docs/parameters.md")
    known = [*Params().to_dict(), *names.ALIASES, *names.HARMLESS, *names.FIXED]
    assert [name for name in known if f"`{name}" not in page] == []
