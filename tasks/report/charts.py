"""Charts of a mixture. No meaning rests on colour alone."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from ..experiment.plan import Total
from .mixture import Lengths
from .svg import INK, row_chart

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_BLUE, _VERMILION = COLOURS[:2]


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def shares_chart(totals: Sequence[Total], series: Sequence[Total]) -> Markup:
    """`totals` are a part of `series`, which sets the scale."""
    names, all_names = ([total.name or "(none)" for total in part] for part in (totals, series))
    shares = [total.share for total in totals]
    columns = {"": list(map(percent, shares))}
    with row_chart("Shares of the examples", names, columns, all_names) as chart:
        chart.axes.barh(range(len(totals)), shares, height=0.66, color=_BLUE)
        chart.axes.set_xlim(0, max(total.share for total in series) or 1)
        chart.axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        chart.axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{100 * x:g}%"))
    return chart.svg


def lengths_chart(lengths: Sequence[Lengths], series: Sequence[Lengths], limit: int) -> Markup:
    names, all_names = ([item.dataset for item in part] for part in (lengths, series))
    over = {"": [percent(item.over / item.count) if item.over else "" for item in lengths]}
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
