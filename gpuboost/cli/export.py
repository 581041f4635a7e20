"""`gpuboost export`: a model as ONNX, or in XGBoost's format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuboost.booster import Booster
from gpuboost.cli.labels import names_of
from gpuboost.cli.output import check_not_an_input
from gpuboost.cli.terminal import listed, say
from gpuboost.model.model import Model
from gpuboost.model.schema import DATE, DURATION


def export_file(path: Path, output: Path, for_xgboost: Mapping[str, Any]) -> None:
    """`for_xgboost` holds those arguments of `export_xgboost` that an option has set."""
    suffix = output.suffix.lower()
    if suffix not in (".onnx", ".json", ".ubj"):
        raise ValueError(
            f"Name the file .onnx for ONNX, or .json or .ubj for XGBoost, not {output.name}."
        )
    if suffix == ".onnx" and for_xgboost:
        raise ValueError("The options of export are for XGBoost's format; ONNX needs none.")
    check_not_an_input(output, [path])
    booster = Booster({"device": "cpu"}, model_file=path)
    if suffix == ".onnx":
        booster.export_onnx(output)
    else:
        booster.export_xgboost(output, **for_xgboost)
        _show_what_xgboost_needs(booster.model)
    say(f"Saved {output}")


def _show_what_xgboost_needs(model: Model) -> None:
    if model.classes is not None:
        say(f"Classes:  XGBoost numbers them from 0, in this order: {names_of(model.classes)}")
    kinds = dict(zip(model.schema.display_names, model.schema.feature_types, strict=True))
    for kind, unit in ((DATE, "seconds since 1970"), (DURATION, "seconds")):
        if names := [name for name in kinds if kinds[name] == kind]:
            say(f"Features: give XGBoost {unit} for {listed(names)}")
