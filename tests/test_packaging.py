"""What the package's metadata and its image promise."""

import re
import tomllib
from pathlib import Path

from gpuboost.backends.cuda import nvml, packages

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_cures_name_this_distribution_and_its_extras():
    assert PROJECT["name"] == packages.DISTRIBUTION
    for cuda in range(nvml.OLDEST_CUDA, packages.NEWEST_CUDA + 1):
        assert f"cuda{cuda}" in PROJECT["optional-dependencies"]


def test_nothing_asks_for_the_other_project_named_gpuboost():
    requirement = re.compile(r"(?<![\w/.-])gpuboost(\[\w|[=>~]=| @ )|pip install \"?gpuboost(?!-)")
    patterns = [
        "pyproject.toml",
        "README.md",
        "Dockerfile",
        ".ci/*",
        "docs/*.md",
        "gpuboost/**/*.py",
    ]
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert [path for path in paths if requirement.search(path.read_text(encoding="utf-8"))] == []


def test_the_image_asks_for_no_newer_driver_than_the_package_does():
    """NVIDIA's base images refuse to start on a GeForce whose driver is older than they are."""
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert not re.search(r"^FROM .*nvidia", dockerfile, re.MULTILINE)
    assert f'NVIDIA_REQUIRE_CUDA="cuda>={nvml.OLDEST_CUDA}.0"' in dockerfile
    assert f"[cuda{nvml.OLDEST_CUDA}," in dockerfile
