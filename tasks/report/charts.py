"""The three kinds of chart. No meaning rests on colour alone."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from ..experiment.plan import Total
from .lengths import Lengths
from .spreads import Spread
from .svg import INK, MUTED, row_chart

# Okabe and Ito's colours, which people with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_BLUE, _VERMILION = _COLOURS[:2]


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def shares_chart(totals: Sequence[Total], series: Sequence[Total]) -> Markup:
    """`totals` are a part of `series`, which sets the scale."""
    names, all_names = ([total.name or "(none)" for total in part] for part in (totals, series))
    shares = [total.share for total in totals]
    with row_chart("Shares of the examples", names, list(map(percent, shares)), all_names) as chart:
        chart.axes.barh(range(len(totals)), shares, height=0.66, color=_BLUE)
        chart.axes.set_xlim(0, max(total.share for total in series) or 1)
        chart.axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        chart.axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{100 * x:g}%"))
    return chart.svg


def lengths_chart(lengths: Sequence[Lengths], series: Sequence[Lengths], limit: int) -> Markup:
    names, all_names = ([item.dataset for item in part] for part in (lengths, series))
    over = [percent(item.over / item.count) if item.over else "" for item in lengths]
    with row_chart(f"Token lengths against the limit of {limit}", names, over, all_names) as chart:
        axes, rows = chart.axes, range(len(lengths))
        colours = [_VERMILION if item.over else _BLUE for item in lengths]
        shortest, longest = np.transpose([(item.shortest, item.longest) for item in lengths])
        low, high = np.transpose([(item.lower_quartile, item.upper_quartile) for item in lengths])
        medians = [item.median for item in lengths]
        axes.hlines(rows, shortest, longest, colors=colours, linewidth=1)
        axes.hlines(rows, low, high, colors=colours, linewidth=8)
        axes.scatter(medians, rows, s=14, color="white", edgecolors=colours, zorder=3)
        axes.axvline(limit, color=INK, linestyle="--", linewidth=1)
        axes.set_xscale("log")
        axes.set_xlim(0.9, 1.3 * max(limit, *(item.longest for item in series)))
        axes.xaxis.set_major_locator(LogLocator(numticks=7))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}"))
    return chart.svg


def spread_chart(spread: Spread, models: Sequence[str]) -> Markup:
    """`models` are all of the page, so that each keeps its colour from chart to chart."""
    names = [scores.model for scores in spread.models]
    medians = [f"{scores.median:.1f}" for scores in spread.models]
    description = f"{spread.metric} of each prompt of {spread.title}"
    with row_chart(description, names, medians, models, row_height=28) as chart:
        axes, lowest, highest = chart.axes, 0.0, 100.0
        for row, scores in enumerate(spread.models):
            values = sorted(scores.by_task.values())
            # Equal scores would hide each other on one line.
            heights = row + np.resize([0, -0.17, 0.17], len(values))
            colour = _COLOURS[models.index(scores.model) % len(_COLOURS)]
            axes.scatter(values, heights, s=26, color=colour, alpha=0.7, linewidths=0)
            axes.vlines(scores.median, row - 0.36, row + 0.36, color=INK, linewidth=1.6)
            lowest, highest = min(lowest, values[0]), max(highest, values[-1])
        if spread.chance is not None:
            axes.axvline(spread.chance, color=MUTED, linestyle="--", linewidth=1, zorder=0.9)
        axes.set_xlim(lowest - 3, highest + 3)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2.5, 5, 10]))
    return chart.svg
