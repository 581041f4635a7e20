"""The benchmark's JSON as Markdown."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

LIBRARIES = ("gpuboost", "xgboost")
TITLES = {
    "shapes": "The five shapes",
    "features": "Sampling, growth, objectives, validation and SHAP",
    "untuned": "Shapes that no tuning has seen",
}
INPUT_NAMES = {"numpy": "NumPy", "cupy": "CuPy"}

Row = dict[str, Any]


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def speed_up(row: Row, figure: str = "seconds") -> float | None:
    ours, theirs = (row.get(library, {}).get(figure) for library in LIBRARIES)
    return theirs / ours if ours and theirs else None


def milliseconds(seconds: float) -> str:
    value = 1000 * seconds
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def megabytes(nbytes: int) -> str:
    return f"{nbytes / 1e6:,.0f}"


def describe_run(results: dict[str, Any]) -> str:
    machine = results["machine"]
    hardware = f"{machine['cpu']} ({results['threads'] or machine['cores']} threads)"
    if machine["kind"] == "gpu":
        hardware = f"{machine['gpu']}, driver {machine['driver']}, beside {hardware}"
    elif machine["kind"] == "emulator":
        hardware = "A rehearsal on the emulator, whose times mean nothing"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{hardware}. {versions}. Commit {results['commit']}, {machine['date']}. "
        f"{results['rounds']} rounds, median of {results['repeats']}. "
        "Pairs are gpuboost / XGBoost."
    )


def render(results: dict[str, Any]) -> str:
    parts = [describe_run(results)]
    for group, title in TITLES.items():
        if rows := [row for row in results["rows"] if row["group"] == group]:
            parts += [f"### {title}", _table(rows), *_mean_speed_up(rows)]
    if cold := results.get("cold_start"):
        caches = ("empty_cache_seconds", "warm_cache_seconds")
        cells = [_pair(cold, figure, "{:.2f}".format) for figure in caches]
        header = ["Empty kernel cache, s", "Warm kernel cache, s"]
        parts += ["### First fit in a new process", markdown_table(header, [cells])]
    parts += [
        f"{library} failed on {row.get('case', 'the cold start')}: {row[library]['error']}"
        for row in [*results["rows"], cold or {}]
        for library in LIBRARIES
        if "error" in row.get(library, {})
    ]
    return "\n\n".join(parts)


def cells_of(row: Row) -> dict[str, str]:
    ratio, tight = speed_up(row), row["gpuboost"].get("tight_peak_bytes")
    return {
        "Case": row["case"],
        "Rows x columns": f"{row['rows']:,} x {row['features']:,}",
        "Input": INPUT_NAMES[row["input"]],
        "Time, ms": _pair(row, "seconds", milliseconds),
        "Speed-up": f"**{ratio:.{1 if ratio >= 1 else 2}f}x**" if ratio else "",
        "Round, ms": _pair(row, "round_seconds", milliseconds),
        "Predict, ms": _pair(row, "predict_seconds", milliseconds),
        "Peak, MB": _pair(row, "peak_bytes", megabytes),
        "Tight peak, MB": megabytes(tight) if tight else "",
        "Held-out loss": _pair(row, "loss", "{:.4f}".format),
    }


def _table(rows: list[Row]) -> str:
    cells = [cells_of(row) for row in rows]
    header = [name for name in cells[0] if any(row[name] for row in cells)]
    return markdown_table(header, [[row[name] for name in header] for row in cells])


def _mean_speed_up(rows: list[Row]) -> list[str]:
    ratios = [ratio for row in rows if (ratio := speed_up(row))]
    if len(ratios) < 2:
        return []
    return [f"Geometric mean of the speed-ups: {statistics.geometric_mean(ratios):.2f}x."]


def _pair(row: Row, figure: str, show: Callable[[Any], str]) -> str:
    values = [row.get(library, {}).get(figure) for library in LIBRARIES]
    if values == [None, None]:
        return ""
    return " / ".join("-" if value is None else show(value) for value in values)
