"""The report of an automatic fit, as text and as HTML."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from gpuboost.explain.wording import printable, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_FEATURES = 15
NAME_LETTERS = 40
BAR_LETTERS = 20


@dataclass(frozen=True)
class _Section:
    title: str
    sentences: Sequence[str]
    table: Sequence[Sequence[str]] = ()  # its first row is the header
    sides: str = ""  # each column's alignment: < or >

    def text(self) -> str:
        lines = list(map(printable, self.sentences))
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        for row in self.table:
            cells = zip(row, self.sides, widths, strict=True)
            lines.append("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells))
        return "\n".join([self.title, *(f"  {line}".rstrip() for line in lines)])

    def html(self) -> str:
        parts = [f"<h4>{self.title}</h4>"]
        parts += [f"<p>{escape(printable(each))}</p>" for each in self.sentences]
        sides, rows = ["left" if side == "<" else "right" for side in self.sides], []
        for index, row in enumerate(self.table):
            tag = "td" if index else "th"
            cells = zip(sides, map(escape, row), strict=True)
            inner = "".join(f'<{tag} style="text-align:{s}">{c}</{tag}>' for s, c in cells)
            rows.append(f"<tr>{inner}</tr>")
        return "\n".join([*parts, *(["<table>", *rows, "</table>"] if rows else [])])


@dataclass(frozen=True, repr=False)
class Report:
    """Print it, show it in a notebook, or `plot` it. Its two fields hold the figures."""

    summary: Mapping[str, Any]
    findings: Mapping[str, Any]

    def plot(self) -> "Figure":
        """The permutation importance, beside the calibration or the errors."""
        from gpuboost.auto.report_plot import draw

        return draw(self.summary["metric"], self.findings, SHOWN_FEATURES)

    def to_html(self) -> str:
        """A fragment that needs no other file. It has the plots if matplotlib is installed."""
        parts = [section.html() for section in self._sections()]
        if find_spec("matplotlib"):
            self.plot().savefig(picture := io.BytesIO(), format="png", dpi=100)
            source = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
            parts.append(f'<img alt="The plots" style="max-width:100%" src="{source}">')
        # A notebook would otherwise read a name between dollar signs as TeX.
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])

    def _repr_html_(self) -> str:
        return self.to_html()

    def __repr__(self) -> str:
        return "\n\n".join(section.text() for section in self._sections())

    def _sections(self) -> list[_Section]:
        sections = self._score(), self._suspects(), self._importance(), self._coverage()
        return [each for each in (*sections, self._members()) if each.sentences]

    def _score(self) -> _Section:
        summary, folds = self.summary, self.summary["folds"]
        how = f"{folds['count']} {folds['kind']} folds" + " of whole groups" * folds["grouped"]
        sentences = [
            f"{summary['metric']} {summary['cv_score']:.5g}, where a constant scores "
            f"{summary['constant_score']:.5g}.",
            f"Measured on {self.findings['tested']:,} held-out rows, in {how}.",
        ]
        for name, reading in summary["dates"].items():
            words = {"raw": "used as it is", "left out": "left out"}.get(reading)
            sentences.append(f"{name!r} is {words or f'read as {reading}'}.")
        return _Section("Score", sentences)

    def _suspects(self) -> _Section:
        leaks = [
            f"{leak['feature']!r} alone gives the target away (dependence {leak['strength']:.2f} "
            "of 1). Drop it, unless it is known before the target is."
            for leak in self.findings["leaks"]
        ]
        numbers = [
            f"{name!r} looks like a row number or an ID. Drop it, or give it as the time."
            for name in self.findings["row_numbers"]
        ]
        return _Section("Columns to check", leaks + numbers)

    def _importance(self) -> _Section:
        entries = self.findings["importance"][:SHOWN_FEATURES]
        if not entries:
            return _Section("Importance", ["No column's effect could be measured."])
        largest = max(abs(entry["rise"]) for entry in entries) or 1
        rows = [
            [
                shortened(entry["feature"], NAME_LETTERS),
                _rounded(entry["rise"], 4),
                _rounded(entry["error"], 2),
                "#" * round(BAR_LETTERS * entry["rise"] / largest),
            ]
            for entry in entries
        ]
        about = f"How much worse the held-out {self.summary['metric']} is with a column shuffled."
        header = ["Column", "Worse by", "Std. error", ""]
        return _Section("Importance", [about], [header, *rows], "<>><")

    def _coverage(self) -> _Section:
        measured = self.summary.get("coverage", {})
        rows = [[f"{float(asked):.0%}", f"{share:.1%}"] for asked, share in measured.items()]
        about = ["The share of held-out labels that each interval covered."] if rows else []
        return _Section("Intervals", about, [["Asked", "Covered"], *rows], ">>")

    def _members(self) -> _Section:
        tried = self.summary["members"]
        rows = [
            [
                f"{member['weight']:.0%}",
                f"{member['rounds']:,}",
                f"{member['score']:.5g}",
                ", ".join(_setting(*pair) for pair in member["params"].items()),
            ]
            for member in sorted(tried, key=lambda member: -member["weight"])
            if member["weight"]
        ]
        about = f"The model blends {len(rows)} of the {len(tried)} settings that were tried."
        header = ["Weight", "Rounds", self.summary["metric"], "Settings"]
        return _Section("Members", [about], [header, *rows], ">>><")


def _rounded(number: float, digits: int) -> str:
    """220, where the format alone would give 2.2e+02."""
    return f"{float(f'{number:.{digits}g}'):.9g}"


def _setting(name: str, value: Any) -> str:
    return f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
