"""Charts of a mixture and of scores. No meaning rests on colour alone.

A chart of scores has its own title, n, error and baseline, so that it can stand alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from ..evaluation.comparison.differences import ArmComparison, Contrast
from ..evaluation.metrics.catalogue import LOWER_IS_BETTER
from ..shares.plan import Plan, Total
from .mixture import Lengths
from .spreads import Spread
from .svg import INK, MUTED, row_chart

# Okabe and Ito's colours, which people with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_BLUE, _VERMILION = _COLOURS[:2]
_ROW_HEIGHT = 28
_SIGNIFICANT = 0.05


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def shares_chart(totals: Sequence[Total], unit: str) -> Markup:
    names, shares = [t.name or "(none)" for t in totals], [t.share_in(unit) for t in totals]
    description, columns = f"Shares of the {unit}", {"": list(map(percent, shares))}
    with row_chart(description, names, columns) as chart:
        chart.axes.barh(range(len(totals)), shares, height=0.66, color=_BLUE)
        _percent_axis(chart.axes, max(shares) or 1)
    return chart.svg


def phases_chart(plan: Plan, unit: str) -> Markup:
    """A band for each dataset, from the run's start to its end, as thick as its share."""
    names = [total.name for total in plan.datasets]
    by_name = [{t.name: t.share_in(unit) for t in phase.datasets} for phase in plan.phases]
    shares = np.array([[own[name] for name in names] for own in by_name])
    columns = {f"Phase {n}": list(map(percent, own)) for n, own in enumerate(shares, 1)}
    edges = [0, *(phase.until for phase in plan.phases)]
    with row_chart(f"Shares of the {unit} over the run", names, columns, _ROW_HEIGHT) as chart:
        for row, own in enumerate(0.45 * shares.T / (shares.max() or 1)):
            chart.axes.barh(row, np.diff(edges), 2 * own, edges[:-1], color=_BLUE)
        _percent_axis(chart.axes, 1)
    return chart.svg


def _percent_axis(axes: Axes, end: float) -> None:
    axes.set_xlim(0, end)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda x, _: f"{100 * x:g}%")


def lengths_chart(lengths: Sequence[Lengths], limit: int) -> Markup:
    names = [item.dataset for item in lengths]
    over = {"": [percent(item.over / item.count) if item.over else "" for item in lengths]}
    with row_chart(f"Token lengths against the limit of {limit}", names, over) as chart:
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
        axes.set_xlim(0.9, 1.3 * max(limit, *longest))
        axes.xaxis.set_major_locator(LogLocator(numticks=7))
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:,.0f}")
    return chart.svg


def spread_chart(spread: Spread, models: Sequence[str]) -> Markup:
    """`models` lists every model on the page, so that each has the same colour in all charts."""
    names = [scores.model for scores in spread.models]
    errors = [scores.standard_error for scores in spread.models]
    columns = {
        "Median": [f"{scores.median:.1f}" for scores in spread.models],
        "SE": [_tenths(error) for error in errors],
    }
    sizes = sorted({scores.examples for scores in spread.models})
    n = f"{sizes[0]:,} to {sizes[-1]:,}" if sizes[1:] else f"{sizes[0]:,}"
    lower = spread.metric in LOWER_IS_BETTER
    facts = [spread.metric + " (lower is better)" * lower, spread.split, spread.method, f"n = {n}"]
    description = f"{spread.metric} of each prompt of {spread.title}"
    title = spread.title, facts
    with row_chart(description, names, columns, _ROW_HEIGHT, title, room_for=models) as chart:
        axes = chart.axes
        summary = "median \u00b1 SE" if any(e is not None for e in errors) else "median, no SE"
        for row, scores in enumerate(spread.models):
            colour = _COLOURS[models.index(scores.model) % len(_COLOURS)]
            _dots(axes, row, list(scores.by_task.values()), colour, "prompt")
            error = scores.standard_error or 0
            _summary(axes, row, scores.median, (error, error), summary)
        _majority(axes, spread.majority)
        if spread.chance is not None and spread.is_accuracy:
            label = f"chance {spread.chance:.1f}"
            axes.axvline(spread.chance, color=MUTED, ls=":", lw=1, zorder=0.9, label=label)
        # Percentages end at 100, but errors and distances have no upper bound.
        low, high = axes.dataLim.intervalx
        low, high = min(low, 0), max(high, 1 if lower else 100)
        axes.set_xlim(low - 0.03 * (high - low), high + 0.03 * (high - low))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2.5, 5, 10]))
    return chart.svg


def arms_chart(contrast: Contrast) -> Markup:
    """Each arm's runs on one dataset, or on the mean."""
    names, places = list(contrast.arms), contrast.decimals
    means = [f"{e.value:.{places}f} \u00b1{e.high - e.value:.{places}f}" for e in contrast.scores]
    facts = [contrast.metric_title, *(contrast.pool[1:3] if contrast.pool else ())]
    title = contrast.label, [*facts, f"n = {contrast.examples:,}"]
    description = f"{contrast.metric} of each run on {contrast.label}"
    runs = [arm.scores.tolist() for arm in contrast.arms.values()]
    seeded = min(map(len, runs)) > 1
    summary = "mean, 95% interval" if seeded else "95% interval, without seed noise"
    with row_chart(description, names, {"": means}, _ROW_HEIGHT, title) as chart:
        for row, each in enumerate(contrast.scores):
            _dots(chart.axes, row, runs[row], _COLOURS[row % len(_COLOURS)], "run")
            extent = each.value - each.low, each.high - each.value
            _summary(chart.axes, row, each.value, extent, summary)
        _majority(chart.axes, contrast.majority)
        chart.axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return chart.svg


def differences_chart(comparison: ArmComparison, number: int) -> Markup:
    """One arm's differences from the baseline. `number` is 0 for the first arm after it."""
    baseline, arm, rows = comparison.arms[0], comparison.arms[number + 1], comparison.rows
    found = [row.differences[number] for row in rows]
    *scores, gaps, intervals, p = zip(*(row.cells(number) for row in rows), strict=True)
    metrics = dict.fromkeys(row.metric_title for row in rows)
    columns: dict[str, Sequence[str]] = {
        **({"Metric": [row.metric_title for row in rows]} if len(metrics) > 1 else {}),
        "n": [f"{row.examples:,}" for row in rows],
        "Majority": [_tenths(row.majority) for row in rows],
        **dict(zip(("Baseline", "Arm"), scores, strict=True)),
        "Diff": gaps,
        "95% interval": intervals,
        "p": p,
    }
    facts = [f"difference in {next(iter(metrics))}" if len(metrics) == 1 else "difference"]
    seeded = len(arm.runs) > 1 and len(baseline.runs) > 1
    facts += ["over examples and seeds" if seeded else "seed noise is not covered"]
    title, labels = f"{arm} against {baseline}", [row.label for row in rows]
    with row_chart(title, labels, columns, 20, (title, facts), plot=170) as chart:
        axes = chart.axes
        axes.axvline(0, color=INK, linewidth=0.8)
        for place, (row, each) in enumerate(zip(rows, found, strict=True)):
            colour, significant = _BLUE if row.pool else INK, row.p[number] < _SIGNIFICANT
            label = f"corrected p {'<' if significant else chr(0x2265)} {_SIGNIFICANT}"
            axes.hlines(place, each.low, each.high, color=colour, linewidth=1.6)
            style: dict[str, Any] = {"color": colour, "mfc": colour if significant else "white"}
            axes.plot(each.value, place, "o" if row.pool else "D", ms=5, label=label, **style)
        if not rows[-1].pool:
            axes.axhline(len(rows) - 1.5, color=MUTED, linewidth=0.5)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return chart.svg


def _tenths(value: float | None) -> str:
    return "\u2013" if value is None else f"{value:.1f}"


def _dots(axes: Axes, row: int, values: list[float], colour: str, label: str) -> None:
    # Jitter the dots, or equal scores would hide each other and the error bar would cover them.
    heights = row + np.resize([-0.2, 0.2, -0.3, 0.3], len(values))
    axes.scatter(sorted(values), heights, color=colour, label=label, s=26, alpha=0.7, linewidths=0)


def _summary(axes: Axes, row: int, value: float, extent: tuple[float, float], label: str) -> None:
    errors = [[extent[0]], [extent[1]]]
    style: dict[str, Any] = {"ms": 13, "mew": 1.6, "elinewidth": 1.2, "color": INK}
    axes.errorbar(value, row, xerr=errors, fmt="|", label=label, **style)


def _majority(axes: Axes, score: float | None) -> None:
    if score is None:
        axes.plot([], [], " ", label="no majority baseline")
    else:
        label = f"majority {score:.1f}"
        axes.plot([score] * 2, axes.get_ylim(), "--", color=MUTED, lw=1, zorder=0.9, label=label)
