"""Prints saved benchmark results as Markdown, and writes them into the docs."""

import argparse
import json
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from bench.machine import ROOT

TITLES = {
    "shapes": "The five shapes",
    "jobs": "Whole jobs",
    "features": "Sampling, growth, objectives, validation and SHAP",
    "ensembles": "Forests, dropout, weighted sampling and refreshing",
    "untuned": "Shapes that no tuning has seen",
    "start": "First fit in a new process",
    "numpy": "The five shapes from NumPy",
    "layouts": "Under a memory limit",
    "tables": "Fits by kind of table",
    "parameters": "Fits by parameter",
    "interfaces": "Other interfaces",
    "habits": "Loops around a booster",
    "batches": "64 candidates on 5 folds",
}
PAGES = {"gpu": "benchmarks.md", "cpu": "cpu-speed.md"}
DIVERGED = 2  # a peer with over this many times our loss has not done the same job

Row = dict[str, Any]


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.0f}" if seconds >= 0.1 else f"{1000 * seconds:.3g}"


def megabytes(nbytes: int) -> str:
    return f"{nbytes / 1e6:,.0f}"


def values(row: Row, figure: str) -> list[Any]:
    return [row.get(side, {}).get(figure) for side in ("ours", "peer")]


def diverged(row: Row) -> bool:
    ours, theirs = values(row, "loss")
    return None not in (ours, theirs) and not theirs <= DIVERGED * ours


def speed_up(row: Row) -> float | None:
    ours, theirs = values(row, "seconds")
    whole = not any(values(row, "error")) and not diverged(row)
    return theirs / ours if ours and theirs and whole else None


def cells_of(row: Row) -> dict[str, str]:
    def shown(figure: str, show: Callable[[Any], str], sides: int = 2) -> str:
        pair = values(row, figure)[: sides if "peer" in row else 1]
        texts = ["-" if value is None else show(value) for value in pair]
        return "" if set(texts) == {"-"} else " / ".join(texts)

    ratio, peer = speed_up(row), row["peer_name"]
    return {
        "Case": row["case"] + ("" if peer in (None, "xgboost") else f", beside {peer}"),
        "Rows x columns": f"{row['rows']:,} x {row['features']:,}",
        "Rounds": str(row["rounds"]),
        "Time, ms": shown("seconds", milliseconds),
        "Speed-up": f"**{ratio:.{1 if ratio >= 1 else 2}f}x**" if ratio else "",
        "Round, ms": shown("round_seconds", milliseconds),
        "Predict, ms": shown("predict_seconds", milliseconds),
        "Estimate, MB": shown("estimate_bytes", megabytes, sides=1),
        "Peak, MB": shown("peak_bytes", megabytes),
        "Tight peak, MB": shown("tight_peak_bytes", megabytes, sides=1),
        "Held-out loss": shown("loss", "{:.4f}".format),
    }


def render(results: dict[str, Any]) -> str:
    parts, left_out = [results["run"]], {}
    shown = [row for row in results["rows"] if "left_out" not in row and not diverged(row)]
    for group in dict.fromkeys(row["group"] for row in shown):
        rows = [row for row in shown if row["group"] == group]
        cells = list(map(cells_of, rows))
        header = [name for name in cells[0] if any(row[name] for row in cells)]
        parts.append(f"### {TITLES.get(group, group)}")
        parts.append(markdown_table(header, ([row[name] for name in header] for row in cells)))
        if len(ratios := list(filter(None, map(speed_up, rows)))) > 1:
            mean = statistics.geometric_mean(ratios)
            parts.append(f"Geometric mean of the speed-ups: {mean:.2f}x.")
    for row in results["rows"]:
        errors = zip(("gpuboost", row["peer_name"]), values(row, "error"), strict=True)
        parts += [f"{name} failed on {row['case']}: {error}" for name, error in errors if error]
        if reason := "the peer diverged" if diverged(row) else row.get("left_out"):
            left_out.setdefault(reason, []).append(row["case"])
    if left_out:
        lists = (f"{', '.join(cases)} ({reason})" for reason, cases in left_out.items())
        parts.append(f"Left out: {'; '.join(lists)}.")
    return "\n\n".join(parts)


def draw_chart(rows: list[Row], run: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.5), dpi=130, layout="constrained")
    axes, ratios = figure.subplots(), list(map(speed_up, rows))
    labels = [f"{row['case']}\n{row['rows']:,} x {row['features']}" for row in rows]
    times = [milliseconds(row["ours"]["seconds"]) for row in rows]
    texts = [f"{ratio:.1f}x, {time} ms" for ratio, time in zip(ratios, times, strict=True)]
    axes.bar_label(axes.barh(labels, ratios, color="#1f6f43"), texts, padding=4)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--")
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set_xlabel("Times as fast as XGBoost on the same card, from CuPy")
    axes.set_title(f"Binning and {rows[0]['rounds']} rounds on an {run.partition(',')[0]}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def publish(runs: list[dict[str, Any]], docs: Path) -> None:
    """Replace the results between a page's markers, and for a GPU the README's chart."""
    kind, *others = {run["kind"] for run in runs}
    if others or kind not in PAGES:
        raise SystemExit("Publish results from a GPU or from the CPU, and one kind at a time.")
    page, tables = docs / PAGES[kind], "\n\n".join(map(render, runs))
    before, _, after = re.split(r"<!-- (?:results|end) -->", page.read_text())
    page.write_text(f"{before}<!-- results -->\n{tables}\n<!-- end -->{after}")
    for run in runs if kind == "gpu" else []:
        if rows := [row for row in run["rows"] if row["group"] == "shapes" and speed_up(row)]:
            draw_chart(rows, run["run"], docs / "speed.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="as `python -m bench` wrote them")
    parser.add_argument("--publish", action="store_true")
    options = parser.parse_args()
    saved = [json.loads(path.read_text()) for path in options.files]
    print(*map(render, saved), sep="\n\n")
    if options.publish:
        publish(saved, ROOT / "docs")
