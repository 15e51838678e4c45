"""Formats a comparison's numbers, for both the table and the charts."""

import math

from .arms import Arm
from .differences import MIXED, Contrast, Difference


def digits(contrast: Contrast) -> int:
    """One decimal, or as many as the narrowest interval needs."""
    widths = [each.high - each.low for each in contrast.differences if each.high > each.low]
    return min(max(1, math.ceil(-math.log10(min(widths, default=1) / 5))), 6)


def cells(contrast: Contrast, found: Difference) -> list[str]:
    """The baseline's score, the arm's, their difference, its interval, and p."""
    places = digits(contrast)
    return [
        f"{found.baseline_score:.{places}f}",
        f"{found.score:.{places}f}",
        f"{found.difference:+z.{places}f}",
        f"[{found.low:+z.{places}f}, {found.high:+z.{places}f}]",
        "<.001" if found.p < 0.001 else f"{found.p:.3f}",
    ]


def versus(arm: Arm, baseline: Arm) -> str:
    return " against ".join(
        f"{each.name} ({len(each.runs)} run{'s' * (len(each.runs) > 1)})"
        for each in (arm, baseline)
    )


def metric_title(contrast: Contrast) -> str:
    name = "mixed metrics" if contrast.metric == MIXED else contrast.metric
    return f"{name} (lower is better)" if contrast.lower_is_better else name
