"""Writes benchmark results into docs/benchmarks.md, and draws the README's chart from a GPU's."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench import report
from bench.machine import ROOT

BAR_HEIGHT = 0.38
COLOURS = {"cupy": "#1f6f43", "numpy": "#8cc6a0"}


def write_tables(tables: str, kind: str, page: Path) -> None:
    """Replace the text between the page's two markers for this kind of results."""
    section = re.compile(rf"(<!-- {kind} results -->\n).*?(<!-- end -->)", re.DOTALL)
    text, count = section.subn(lambda found: f"{found[1]}{tables}\n{found[2]}", page.read_text())
    if not count:
        raise SystemExit(f"{page} has no place for results from the {kind}.")
    page.write_text(text)


def draw_chart(results: dict[str, Any], path: Path) -> None:
    rows = [row for row in results["rows"] if row["group"] == "shapes" and report.speed_up(row)]
    if not rows:
        raise SystemExit("No chart was drawn: the results have none of the five shapes.")
    labels = {row["case"]: f"{row['case']}\n{row['rows']:,} x {row['features']}" for row in rows}
    figure = Figure(figsize=(8, 4), dpi=130, layout="constrained")
    axes = figure.subplots()
    for side, (container, colour) in zip((-0.5, 0.5), COLOURS.items(), strict=True):
        shown = [row for row in rows if row["input"] == container]
        places = [list(labels).index(row["case"]) + side * BAR_HEIGHT for row in shown]
        ratios = [report.speed_up(row) for row in shown]
        name = f"from {report.INPUT_NAMES[container]}"
        bars = axes.barh(places, ratios, BAR_HEIGHT, color=colour, label=name)
        times = [report.milliseconds(row["gpuboost"]["seconds"]) for row in shown]
        texts = [f"{ratio:.1f}x, {time} ms" for ratio, time in zip(ratios, times, strict=True)]
        axes.bar_label(bars, texts, padding=4, fontsize=9)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--", label="XGBoost")
    axes.set_yticks(range(len(labels)), labels.values())
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set_xlabel("Times as fast as XGBoost on the same card")
    axes.set_title(f"Binning and {results['rounds']} rounds on an {results['machine']['gpu']}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON that `python -m bench` wrote")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs")
    options = parser.parse_args(arguments)
    results = json.loads(options.results.read_text())
    write_tables(report.render(results), results["machine"]["kind"], options.docs / "benchmarks.md")
    if results["machine"]["kind"] == "gpu":
        draw_chart(results, options.docs / "speed.png")


if __name__ == "__main__":
    main()
