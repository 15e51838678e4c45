"""Charts with a labelled row for each item, as SVG that can stand inside HTML."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED = "#1c2430", "#5b6675"
# In points. The width fits a phone, and a wider screen puts charts side by side.
_WIDTH, _VALUES, _AXIS, _GAP, _CHARACTER = 330, 40, 18, 8, 5.2
_LABEL_CHARACTERS = 23
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "svg.fonttype": "none",
    # The same report has the same bytes.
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
    values: Sequence[str],
    room_for: Sequence[str],
    row_height: int = 17,
) -> Iterator[RowChart]:
    """`labels` go to the left of the rows, and `values` to the right.

    The margin fits the labels `room_for`, so that charts of one series have the same scale.
    """
    with matplotlib.rc_context(), warnings.catch_warnings():
        # A user's own settings might send the labels through TeX.
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        height = _AXIS + row_height * len(labels)
        figure = Figure(figsize=(_WIDTH / 72, height / 72))
        left = 2 * _GAP + _CHARACTER * min(max(map(len, room_for)), _LABEL_CHARACTERS)
        plot = _WIDTH - left - _VALUES
        axes = figure.add_axes((left / _WIDTH, _AXIS / height, plot / _WIDTH, 1 - _AXIS / height))
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.set_yticks([])
        axes.tick_params(which="both", length=0)
        axes.spines[:].set_visible(False)
        axes.grid(axis="x")
        beside = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        for row, (label, value) in enumerate(zip(labels, values, strict=True)):
            axes.text(-_GAP / plot, row, _shorten(label), beside)
            axes.text(1 + _VALUES / plot, row, value, beside, color=MUTED)
        chart = RowChart(axes)
        yield chart
        chart.svg = _inline(figure, description, height)


def _shorten(label: str) -> str:
    label = "".join(character if character.isprintable() else "?" for character in label)
    # The end of a name is what tells checkpoints and subsets apart.
    half = _LABEL_CHARACTERS // 2
    return (
        label
        if len(label) <= _LABEL_CHARACTERS
        else f"{label[: half - 3]}\u2026{label[-half - 2 :]}"
    )


def _inline(figure: Figure, description: str, height: int) -> Markup:
    file = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", transparent=True, metadata=metadata)
    # matplotlib has escaped all text. Its groups have the same ids in every chart.
    body = re.sub(r'<g id="[^"]*"', "<g", file.getvalue().partition("<svg")[2].partition(">")[2])
    opening = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">')
    return opening.format(_WIDTH, height, description) + Markup(body)
