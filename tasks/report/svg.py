"""Charts with a labelled row for each item, as SVG that serves in HTML and as a file."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED = "#1c2430", "#5b6675"
# In points. The width fits a phone, and a wider screen puts charts side by side.
_WIDTH, _VALUES, _AXIS, _GAP, _CHARACTER = 330, 40, 18, 8, 5.2
_TITLE, _HEADERS, _LEGEND, _MARGIN = 32, 15, 18, 4
_LABEL_CHARACTERS = 23
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "svg.fonttype": "none",
    # A fixed salt, so that the same report always has the same bytes.
    "svg.hashsalt": "promptmix",
    "text.parse_math": False,
    "text.color": INK,
    "axes.axisbelow": True,
    "grid.color": "#e3e7ec",
    "xtick.labelcolor": MUTED,
    "xtick.labelsize": 8.5,
    "ytick.labelcolor": INK,
}


@dataclass
class RowChart:
    """Row `i` lies at `y = i`, from the top. `svg` is there once the chart is drawn."""

    axes: Axes
    svg: Markup = Markup()  # noqa: RUF009 (it is a string)


@contextmanager
def row_chart(
    description: str,
    labels: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    row_height: int = 17,
    title: tuple[str, Sequence[str]] | None = None,
    plot: float | None = None,
    room_for: Sequence[str] = (),
) -> Iterator[RowChart]:
    """`labels` go to the left of the rows, and `columns`, by their headers, to the right.

    The left margin fits the labels in `room_for`, so that charts of one series have the same scale.
    `title` is a heading with facts to show below it, and also adds a legend. `plot` is the width of
    the axes; by default they fill the rest of the usual width.
    """
    # A user's own settings might send the labels through TeX.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        left = 2 * _GAP + _CHARACTER * min(max(map(len, room_for or labels)), _LABEL_CHARACTERS)
        longest = (max(map(len, [header, *values])) for header, values in columns.items())
        ends = list(accumulate(max(_VALUES, _GAP + _CHARACTER * count) for count in longest))
        plot = plot or max(_WIDTH - left - ends[-1], _WIDTH / 3)
        below, rows = _AXIS + _LEGEND * bool(title), row_height * len(labels)
        width = round(left + plot + ends[-1])
        height = below + rows + _TITLE * bool(title) + _HEADERS * any(columns)
        figure = Figure(figsize=(width / 72, height / 72))
        axes = figure.add_axes((left / width, below / height, plot / width, rows / height))
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.set_yticks([])
        axes.tick_params(which="both", length=0)
        axes.spines[:].set_visible(False)
        axes.grid(axis="x")
        beside = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        for row, label in enumerate(labels):
            axes.text(-_GAP / plot, row, _shorten(label), beside)
        for end, (header, values) in zip(ends, columns.items(), strict=True):
            if header:
                axes.text(1 + end / plot, -0.5 - _HEADERS / 2 / row_height, header, beside)
            for row, value in enumerate(values):
                axes.text(1 + end / plot, row, _shorten(value, 40), beside, color=MUTED)
        chart = RowChart(axes)
        yield chart
        if title:
            _add_title(axes, *title, width, height)
        chart.svg = _to_svg(figure, description, width, height)


def _add_title(axes: Axes, title: str, facts: Sequence[str], width: int, height: int) -> None:
    figure, room = axes.figure, width / _CHARACTER
    figure.text(0, 1 - 11 / height, _shorten(title, int(0.85 * room)), size=10.5, weight="bold")
    line = _shorten(" \u00b7 ".join(facts), int(1.15 * room))
    figure.text(0, 1 - 24 / height, line, size=8.5, color=MUTED)
    first: dict[str, Any] = {}
    for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
        first.setdefault(label, handle)
    look: dict[str, Any] = {"frameon": False, "fontsize": 8, "markerscale": 0.8}
    look |= {"borderaxespad": 0, "columnspacing": 1.2, "handletextpad": 0.4, "handlelength": 1.6}
    figure.legend(list(first.values()), list(first), loc="lower left", ncols=len(first), **look)


def _shorten(label: str, most: int = _LABEL_CHARACTERS) -> str:
    label = _printable(label)
    # The end of a name is what tells checkpoints and subsets apart.
    half = most // 2
    return label if len(label) <= most else f"{label[: half - 3]}\u2026{label[-half - 2 :]}"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _to_svg(figure: Figure, description: str, width: int, height: int) -> Markup:
    file = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", transparent=True, metadata=metadata)
    # matplotlib has escaped all text. Its groups have the same ids in every chart.
    body = re.sub(r'<g id="[^"]*"', "<g", file.getvalue().partition("<svg")[2].partition(">")[2])
    opening = Markup(
        '<svg viewBox="-{0} -{0} {1} {2}" width="{1}pt" height="{2}pt" '
        'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
        'role="img" aria-label="{3}">'
    )
    size = width + 2 * _MARGIN, height + 2 * _MARGIN
    return opening.format(_MARGIN, *size, _printable(description)) + Markup(body)
