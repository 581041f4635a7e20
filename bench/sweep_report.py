"""The sweep's JSON as Markdown."""

from collections import Counter
from typing import Any

from bench.report import LIBRARIES, Row, markdown_table, milliseconds
from bench.sweep_cases import NAMES

TITLES = {
    "tables": "Fits by kind of table",
    "features": "Fits by feature",
    "interfaces": "Fits by interface",
    "prediction": "Batch prediction",
    "calls": "Single calls",
    "scaling": "Scaling",
    "gpu-host": "The host's side of a GPU fit",
}


def _ratio(ours: float | None, theirs: float | None) -> str:
    return f"**{ours / theirs:.2f}x**" if ours and theirs else ""


def _times(row: Row, figure: str = "seconds") -> str:
    times = [row.get(library, {}).get(figure) for library in LIBRARIES]
    if any("error" in row.get(library, {}) for library in LIBRARIES):
        return "failed"
    pair = " / ".join(milliseconds(seconds) for seconds in times if seconds is not None)
    return f"{_ratio(*times)} {pair}".strip()


def _peaks(row: Row) -> str:
    peaks = [row.get(library, {}).get("peak_bytes") for library in LIBRARIES]
    return " / ".join(f"{peak / 1e6:,.0f}" for peak in peaks if peak is not None)


def line(row: Row) -> str:
    cells = [row["case"], f"{row['rows']:,} rows", f"{row['threads']} threads", _times(row)]
    return " | ".join([*cells, f"wall {_times(row, 'wall_seconds')}", f"MB {_peaks(row)}"])


def _by_size(rows: list[Row]) -> str:
    """A line for each case, and a column for each size."""
    sizes = sorted({row["rows"] for row in rows})
    weighed = sorted({row["rows"] for row in rows if _peaks(row)})
    header = ["Case", *(f"{size:,} rows, ms" for size in sizes)]
    header += [f"Peak at {size:,}, MB" for size in weighed if size > sizes[0] or len(sizes) == 1]
    lines = []
    for case in dict.fromkeys(row["case"] for row in rows):
        own = {row["rows"]: row for row in rows if row["case"] == case}
        times = [_times(own.get(size, {})) for size in sizes]
        peaks = [_peaks(own.get(size, {})) for size in weighed]
        lines.append([case, *times, *peaks[len(peaks) + len(sizes) + 1 - len(header) :]])
    return markdown_table(header, lines)


def _scaling(rows: list[Row]) -> str:
    base = next((row["gpuboost"] for row in rows if row["case"] == "base"), {})
    lines = [
        [
            row["case"],
            _times(row),
            _peaks(row),
            *(_ratio(row["gpuboost"].get(key), base.get(key)) for key in ("seconds", "peak_bytes")),
        ]
        for row in rows
    ]
    return markdown_table(["Case", "ms", "Peak, MB", "Time to base", "Memory to base"], lines)


def _threaded(rows: list[Row]) -> str:
    header = ["Case", "Rows", "Threads", "CPU time, ms", "Wall clock, ms"]
    lines = [
        [row["case"], f"{row['rows']:,}", row["threads"], _times(row), _times(row, "wall_seconds")]
        for row in rows
    ]
    return markdown_table(header, lines)


def _describe(runs: list[dict[str, Any]], rows: list[Row] | None) -> str:
    """The machine of these runs, and its cases if it is not the one that has all the rest."""
    machine = runs[-1]["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    cases = ", ".join(dict.fromkeys(f"`{row['case']}`" for row in rows or ()))
    scope = f"For {cases}: " if cases else ""
    return (
        f"{scope}{machine['cpu']}, {machine['cores']} cores. {versions}. "
        f"Commit {runs[-1]['commit']}, {machine['date']}."
    )


def render(*runs: dict[str, Any]) -> str:
    """Where runs share a row, the last one's counts."""
    found = {
        (NAMES.index(row["case"]), row["rows"], row["threads"]): row
        | {"cpu": run["machine"]["cpu"]}
        for run in runs
        for row in run["rows"]
    }
    rows = [found[key] for key in sorted(found)]
    parts = [
        _describe(
            [run for run in runs if run["machine"]["cpu"] == cpu],
            [row for row in rows if row["cpu"] == cpu] if place else None,
        )
        for place, (cpu, _) in enumerate(Counter(row["cpu"] for row in rows).most_common())
    ]
    for group, title in TITLES.items():
        if own := [row for row in rows if row["group"] == group and row["threads"] == 1]:
            parts += [f"### {title}", (_scaling if group == "scaling" else _by_size)(own)]
    if threaded := {key[:2] for key in found if key[2] != 1}:
        parts += ["### Threads", _threaded([found[k] for k in sorted(found) if k[:2] in threaded])]
    parts += [
        f"{library} failed on {row['case']} at {row['rows']:,} rows: {row[library]['error']}"
        for row in rows
        for library in LIBRARIES
        if "error" in row.get(library, {})
    ]
    return "\n\n".join(parts) + "\n"
