"""A tree's boxes, laid out and drawn with matplotlib alone. Lengths are in points."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray

from gpuboost.explain.diagram import Box, yes_first

_FONT_SIZE = 10.0
_SMALL_FONT_SIZE = 8.5
_LINE_SPACING = 1.3
_PADDING = 5.0
_SIBLING_GAP = 7.0
_MAX_FIGURE_INCHES = 80.0  # past this the picture shrinks; as SVG or PDF it can still be read
_MAX_ENLARGEMENT = 2.0
_MAX_BOXES = 2047


@dataclass(frozen=True)
class Colors:
    yes: str
    no: str
    split_fill: Any = None
    leaf_fill: Any = None  # by default a tint for the leaf's value


@dataclass(frozen=True)
class _Axis:
    """How depth and breadth map to x and y."""

    along: NDArray[np.float64]  # the unit vector from a parent's row to its children's
    across: NDArray[np.float64]  # from a yes child to its sibling

    @classmethod
    def of(cls, direction: str) -> "_Axis":
        along = {"TB": (0, -1), "BT": (0, 1), "LR": (1, 0), "RL": (-1, 0)}[direction]
        return cls(np.array(along, float), np.array((1, 0) if along[1] else (0, -1), float))


class _ScaledText(Text):
    """Text that keeps its size in data units, so that it fits its box in a resized figure."""

    def __init__(self, x: float, y: float, text: str, size: float, **style: Any) -> None:
        super().__init__(x, y, text, size=size, parse_math=False, usetex=False, **style)
        self._size_in_data = size
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        pixels_per_unit = self.get_transform().get_matrix()[0, 0]
        pixels_per_point = renderer.points_to_pixels(1.0)
        self.set_fontsize(max(1.0, self._size_in_data * pixels_per_unit / pixels_per_point))
        super().draw(renderer)


def draw_tree(boxes: list[Box], direction: str, colors: Colors, ax: Axes | None) -> Axes:
    """Without `ax`, makes a figure of the tree's size."""
    if len(boxes) > _MAX_BOXES:
        raise ValueError(
            f"this tree has {len(boxes):,} nodes and a picture holds {_MAX_BOXES:,}: "
            "pass max_depth to draw its top"
        )
    axis = _Axis.of(direction)
    sizes = {box.node: _box_size(box) for box in boxes}
    centres, gap = _place(boxes, sizes, axis)
    corners = [centres[node] + sign * size / 2 for node, size in sizes.items() for sign in (-1, 1)]
    low, high = np.min(corners, axis=0) - 2 * _PADDING, np.max(corners, axis=0) + 2 * _PADDING
    if ax is None:
        inches = (high - low) / 72
        figure = plt.figure(figsize=inches * min(1.0, _MAX_FIGURE_INCHES / inches.max()))
        ax = figure.add_axes((0, 0, 1, 1))
    room = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi
    spare = np.maximum(room / _MAX_ENLARGEMENT - (high - low), 0) / 2
    low, high = low - spare, high + spare
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    _draw_boxes(ax, boxes, centres, sizes, colors)
    _draw_edges(ax, boxes, centres, sizes, axis, gap, colors)
    return ax


def _lines(box: Box) -> Iterator[tuple[str, float, str]]:
    """Text, font size and colour."""
    yield box.heading, _SMALL_FONT_SIZE, "#555555"
    yield from ((line, _FONT_SIZE, "#111111") for line in box.lines)
    yield from ((line, _SMALL_FONT_SIZE, "#444444") for line in box.statistics)


def _text_width(text: str, size: float) -> float:
    font = FontProperties(size=size)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def _box_size(box: Box) -> NDArray[np.float64]:
    width = max(_text_width(text, size) for text, size, _ in _lines(box))
    height = sum(size * _LINE_SPACING for _, size, _ in _lines(box))
    return np.array([width + 2 * _PADDING, height + _PADDING])


def _place(
    boxes: list[Box], sizes: dict[int, NDArray[np.float64]], axis: _Axis
) -> tuple[dict[int, NDArray[np.float64]], float]:
    """Each box's centre, and the gap between rows. Subtrees come as close as their outlines let."""
    answer = np.array([_text_width("yes, missing", _SMALL_FONT_SIZE), _SMALL_FONT_SIZE])
    gap = abs(answer @ axis.along) + 6 * _PADDING
    ordered = yes_first(boxes)
    children: dict[int | None, list[int]] = {}
    for box in ordered:
        children.setdefault(box.parent, []).append(box.node)

    outlines: dict[int, NDArray[np.float64]] = {}  # [depths, 2]: a subtree's edges, from its root
    offsets = {0: 0.0}  # from the parent
    for box in reversed(ordered):
        half = max(abs(sizes[box.node] @ axis.across), abs(answer @ axis.across)) / 2
        outline = np.array([[-half, half]])
        if box.node in children:
            yes, no = children[box.node]
            first, second = outlines.pop(yes), outlines.pop(no)
            shared = min(len(first), len(second))
            offset = ((first[:shared, 1] - second[:shared, 0]).max() + _SIBLING_GAP) / 2
            offsets[yes], offsets[no] = -offset, offset
            first, second = first - offset, second + offset
            both = np.stack([first[:shared, 0], second[:shared, 1]], axis=1)
            outline = np.concatenate([outline, both, first[shared:], second[shared:]])
        outlines[box.node] = outline

    thickness = np.zeros(ordered[-1].depth + 1)
    for box in ordered:
        thickness[box.depth] = max(thickness[box.depth], abs(sizes[box.node] @ axis.along))
    row_starts = np.cumsum(thickness + gap) - thickness
    centres = {}
    for box in ordered:
        offsets[box.node] += 0.0 if box.parent is None else offsets[box.parent]
        depth = row_starts[box.depth] + abs(sizes[box.node] @ axis.along) / 2
        centres[box.node] = depth * axis.along + offsets[box.node] * axis.across
    return centres, gap


def _draw_boxes(
    ax: Axes,
    boxes: list[Box],
    centres: dict[int, NDArray[np.float64]],
    sizes: dict[int, NDArray[np.float64]],
    colors: Colors,
) -> None:
    largest = max(abs(box.leaf_value or 0.0) for box in boxes) or 1.0
    shapes = []
    for box in boxes:
        (x, y), (width, height) = centres[box.node], sizes[box.node]
        fill, style = colors.split_fill or "#f4f4f4", "round,pad=0,rounding_size=5"
        if box.leaf_value is not None:  # pale enough to read on: orange below zero, purple above
            fill = colors.leaf_fill or plt.get_cmap("PuOr")(0.5 + 0.22 * box.leaf_value / largest)
            style = "square,pad=0"
        corner = (x - width / 2, y - height / 2)
        shapes.append(FancyBboxPatch(corner, width, height, style, fc=fill, ec="#777777", lw=0.6))
        top = y + (height - _PADDING) / 2
        for text, size, color in _lines(box):
            ax.add_artist(_ScaledText(x, top - size, text, size, ha="center", color=color))
            top -= size * _LINE_SPACING
    ax.add_collection(PatchCollection(shapes, match_original=True, zorder=2), autolim=False)


def _draw_edges(
    ax: Axes,
    boxes: list[Box],
    centres: dict[int, NDArray[np.float64]],
    sizes: dict[int, NDArray[np.float64]],
    axis: _Axis,
    gap: float,
    colors: Colors,
) -> None:
    """Edges turn at right angles in the gap between rows, where no box can be."""
    lines, line_colors = [], []
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    for box in boxes:
        if box.parent is None:
            continue
        start = centres[box.parent]
        end = centres[box.node] - axis.along * abs(sizes[box.node] @ axis.along) / 2
        turn = end - axis.along * (gap - 2 * _PADDING)
        fork = start + axis.along * ((turn - start) @ axis.along)
        color = colors.yes if box.is_yes else colors.no
        lines += [np.array([start, fork]), np.array([fork, turn, end])]
        line_colors += ["#777777", color]
        style = {"color": color, "ha": "center", "va": "center", "bbox": backing}
        x, y = (turn + end) / 2
        ax.add_artist(_ScaledText(x, y, box.answer, _SMALL_FONT_SIZE, **style))
    ax.add_collection(LineCollection(lines, colors=line_colors, lw=0.9, zorder=1), autolim=False)
