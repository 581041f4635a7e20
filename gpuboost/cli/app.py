"""The commands and their options. Each loads its work when run, so that --help is quick."""

import codecs
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from enum import StrEnum
from functools import cache, partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

import gpuboost
from gpuboost.cli.errors import explained
from gpuboost.cli.options import ReadOptions
from gpuboost.cli.terminal import note, say

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

Task = StrEnum("Task", ["classification", "regression"])
DecimalMark = StrEnum("DecimalMark", ["point", "comma"])
DateOrder = StrEnum("DateOrder", ["dmy", "mdy"])

Data = Annotated[Path, Argument(metavar="DATA", help="A CSV, TSV or Parquet file.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A gpuboost or XGBoost model file.")]
Device = Annotated[str | None, Option(metavar="NAME", help="auto (default), cpu, cuda or cuda:N.")]
Separator = Annotated[str | None, Option(metavar="LETTER", help="If the header does not show it.")]
Encoding = Annotated[str, Option(metavar="NAME", help="Of a text file.")]
Decimal = Annotated[DecimalMark | None, Option(help="If the numbers do not show it.")]
Dates = Annotated[DateOrder | None, Option(help="If the dates do not show it.")]
Missing = Annotated[list[str] | None, Option(metavar="TEXT", help="Also means a missing value.")]
KeepTotals = Annotated[bool, Option("--keep-totals", help="Rows that look like totals are data.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw into this PNG, SVG or PDF file.")]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="Each row's weight.")]
SkipUnlabelled = Annotated[
    bool, Option("--skip-unlabelled", help="Leave out rows whose target is missing.")
]
Threshold = Annotated[
    str | None,
    Option(metavar="[CLASS=]P", help="Choose this class (or the second) above this probability."),
]


@app.callback(invoke_without_command=True)
def _before(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Gradient-boosted trees, on the GPU if there is one."""
    if version:
        say(gpuboost.__version__)
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


@app.command()
def train(
    data: Data,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file.")] = Path("model.json"),
    task: Annotated[Task | None, Option(help="By default, inferred from the target.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="COLUMN", help="Not a feature.")] = None,
    categorical: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Categories, though they look like numbers."),
    ] = None,
    weight: Weight = None,
    class_weight: Annotated[
        list[str] | None, Option(metavar="CLASS=WEIGHT", help="A class's weight, or: balanced.")
    ] = None,
    param: Annotated[
        list[str] | None, Option("--param", "-p", metavar="NAME=VALUE", help="Such as max_depth=8.")
    ] = None,
    auto: Annotated[
        bool, Option("--auto", help="Try several settings on folds, blend them, and report.")
    ] = False,
    effort: Annotated[
        float | None, Option(min=0.001, max=100, help="The work that --auto does; by default, 1.")
    ] = None,
    max_trees: Annotated[
        int | None, Option(min=1, help="The most that --auto keeps; by default, 10,000.")
    ] = None,
    rounds: Annotated[
        int | None, Option(min=1, help="The most rounds to grow; by default, 2,000.")
    ] = None,
    patience: Annotated[
        int | None, Option(min=1, help="Stop after so many with no gain; by default, 30.")
    ] = None,
    validation_fraction: Annotated[
        float | None, Option(help="The share of rows to hold out; by default, 0.2.")
    ] = None,
    valid: Annotated[
        Path | None, Option(metavar="FILE", help="Score on this file, and hold out no rows.")
    ] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="Hold out the latest rows.")] = None,
    group: Annotated[str | None, Option(metavar="COLUMN", help="Hold out whole groups.")] = None,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Then train again, on the held-out rows too.")
    ] = False,
    skip_unlabelled: SkipUnlabelled = False,
    device: Device = None,
    separator: Separator = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    date_order: Dates = None,
    missing: Missing = None,
    keep_totals: KeepTotals = False,
) -> None:
    """Train on a table, stop early on held-out rows, and save the model."""
    from gpuboost.cli.dataset import Roles
    from gpuboost.cli.train import PATIENCE, ROUNDS, Recipe, train_file

    work = {"effort": effort, "max_trees": max_trees}
    single = {"rounds": rounds, "patience": patience, "validation_fraction": validation_fraction}
    for name, value in (single if auto else work).items():
        if value is not None:
            fault = "does not go with --auto, whose folds decide" if auto else "needs --auto"
            raise ValueError(f"--{name.replace('_', '-')} {fault}.")
    train_file(
        data,
        output,
        Roles(target, weight, drop or (), categorical or (), task, time, group),
        _read_options(separator, encoding, decimal, date_order, missing, keep_totals),
        Recipe(
            settings=param or (),
            device=device,
            rounds=rounds or ROUNDS,
            patience=patience or PATIENCE,
            validation_fraction=validation_fraction,
            valid=valid,
            class_weights=class_weight or (),
            all_rows=all_rows,
            skip_unlabelled=skip_unlabelled,
            auto={name: value for name, value in work.items() if value} if auto else None,
        ),
    )


@app.command()
def evaluate(
    model: ModelFile,
    data: Data,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The true values; by default, as in training.")
    ] = None,
    weight: Weight = None,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME", help="A further metric, such as mape.")
    ] = None,
    threshold: Threshold = None,
    plot: Plot = None,
    skip_unlabelled: SkipUnlabelled = False,
    device: Device = None,
    separator: Separator = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    date_order: Dates = None,
    missing: Missing = None,
    keep_totals: KeepTotals = False,
) -> None:
    """Score a model on a labelled table, beside a constant prediction."""
    from gpuboost.cli.evaluate import Request, evaluate_file

    request = Request(target, weight, metric or (), threshold, plot, skip_unlabelled)
    options = _read_options(separator, encoding, decimal, date_order, missing, keep_totals)
    evaluate_file(model, data, request, options, device or "auto")


@app.command()
def predict(
    model: ModelFile,
    data: Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="CSV, TSV or Parquet; by default, printed.")
    ] = None,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="COLUMN", help="A column to copy to the output.")
    ] = None,
    threshold: Threshold = None,
    reasons: Annotated[
        int, Option(min=0, metavar="N", help="Add each row's N largest SHAP values.")
    ] = 0,
    interval: Annotated[
        float | None, Option(metavar="COVERAGE", help="Such as 0.9, for a model of train --auto.")
    ] = None,
    device: Device = None,
    separator: Separator = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    date_order: Dates = None,
    missing: Missing = None,
    keep_totals: KeepTotals = False,
) -> None:
    """Predict each row of a table, in order."""
    from gpuboost.cli.predict import Request, predict_file

    options = _read_options(separator, encoding, decimal, date_order, missing, keep_totals)
    request = Request(ids or (), threshold, reasons, interval)
    predict_file(model, data, output, request, options, device or "auto")


@app.command()
def export(
    model: ModelFile,
    output: Annotated[Path, Argument(metavar="FILE", help=".onnx, or XGBoost's .json or .ubj.")],
    allow_rounding: Annotated[
        bool, Option("--allow-rounding", help="Even if XGBoost's float32 changes predictions.")
    ] = False,
    category_codes: Annotated[
        bool, Option("--category-codes", help="XGBoost will get codes, not categories' names.")
    ] = False,
    calendars: Annotated[
        bool, Option("--calendars", help="XGBoost will get a date's calendar parts as categories.")
    ] = False,
    dense: Annotated[
        bool, Option("--dense", help="XGBoost will get dense input, though training's was sparse.")
    ] = False,
    missing: Annotated[
        float | None, Option(metavar="NUMBER", help="XGBoost will be told that this is missing.")
    ] = None,
) -> None:
    """Write a model as ONNX, or in XGBoost's format."""
    from gpuboost.cli.export import export_file

    given = {
        "allow_rounding": True if allow_rounding else None,
        "category_names": False if category_codes else None,
        "calendars": True if calendars else None,
        "sparse": False if dense else None,
        "missing": missing,
    }
    export_file(model, output, {name: value for name, value in given.items() if value is not None})


@app.command()
def inspect(
    model: ModelFile,
    importance: Annotated[
        str, Option(metavar="TYPE", help="weight, gain, cover, total_gain or total_cover.")
    ] = "total_gain",
    top: Annotated[int, Option(min=1, help="How many features to list.")] = 20,
    tree: Annotated[int | None, Option(min=0, help="Show this tree instead.")] = None,
    plot: Plot = None,
) -> None:
    """Show a model's settings and top features, or one of its trees."""
    from gpuboost.cli.inspect import inspect_file

    inspect_file(model, importance, top, tree, plot)


@app.command()
def doctor(device: Device = None) -> None:
    """Show the GPU, compile the kernels, and check that it gives the CPU's bits."""
    from gpuboost.cli.doctor import run_doctor

    run_doctor(device or "auto")


@app.command()
def sample(
    output: Annotated[Path, Argument(metavar="FILE", help="The CSV or Parquet file to write.")],
) -> None:
    """Write a small real table to try: 569 breast tumours, with the column "diagnosis".

    It is the Wisconsin Diagnostic Breast Cancer data of Wolberg, Street and Mangasarian, as
    scikit-learn ships it.
    """
    from gpuboost.cli.sample import write_sample

    write_sample(output)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command. Any error is one line and a status that is not zero."""
    sys.exit(run(arguments))


def run(arguments: Sequence[str] | None) -> int:
    # Ending by an exception lets a half-written file be removed.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warn_once = cache(partial(note, "warning"))
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            return int(app(arguments, prog_name="gpuboost", standalone_mode=False) or 0)
    except (KeyboardInterrupt, typer.Abort):
        return 128 + signal.SIGINT
    except Exception as error:
        if os.environ.get("GPUBOOST_TRACEBACK"):
            raise
        usage = getattr(error, "format_message", None)
        note("error", usage() if usage else explained(error))
        return 2 if usage else 1
    finally:
        signal.signal(signal.SIGTERM, previous)


def _read_options(
    separator: str | None,
    encoding: str,
    decimal: str | None,
    date_order: str | None,
    missing: list[str] | None,
    keep_totals: bool,
) -> ReadOptions:
    separator = "\t" if separator in ("\\t", "tab") else separator
    if separator is not None and not (len(separator) == 1 and separator.isascii()):
        raise ValueError(f"--separator takes one ASCII letter, or tab; not {separator!r}.")
    codec = codecs.lookup(encoding).name
    return ReadOptions(separator, codec, decimal, date_order, tuple(missing or ()), keep_totals)
