"""The charts of scores, drawn once for the page and for files of their own."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from markupsafe import Markup

from ..evaluation.comparison.differences import ArmComparison
from ..files import atomic_path
from ..overwriting import OverwriteGuard, first_bytes
from .score_charts import arms_chart, differences_chart, spread_chart
from .spreads import Comparison
from .svg import standalone

_LONGEST_NAME = 60
# How `standalone` starts a file. A drawing program rewrites this when it saves.
_CHART_START = re.compile(rb'<svg viewBox="-4 -4 \d+ \d+" width="\d+pt" [^>]* role="img" ')


@dataclass
class Figures:
    """Each chart comes with the words from which its file name is made."""

    spreads: list[tuple[str, Markup]] = field(default_factory=list)
    differences: list[tuple[str, Markup]] = field(default_factory=list)
    arms: list[tuple[str, Markup]] = field(default_factory=list)

    def save(self, folder: Path) -> list[Path]:
        charts, uses = {}, Counter[str]()
        for words, svg in [*self.differences, *self.arms, *self.spreads]:
            name = re.sub(r"\W+", "-", words.lower())[:_LONGEST_NAME].strip("-")
            uses[name] += 1
            charts[folder / f"{name}{f'.{uses[name]}' * (uses[name] > 1)}.svg"] = svg
        for path in charts:
            OverwriteGuard(keyword="svg").check(path, _is_chart)
        for path, svg in charts.items():
            with atomic_path(path) as scratch:
                scratch.write_text(standalone(svg), encoding="utf-8")
        return list(charts)


def _is_chart(path: Path) -> bool:
    return bool(_CHART_START.match(first_bytes(path)))


def draw_figures(results: Comparison | None, arms: ArmComparison | None) -> Figures:
    figures = Figures()
    if results:
        figures.spreads = [
            (
                f"prompts {each.title} {each.method} {each.metric}",
                spread_chart(each, results.models),
            )
            for each in results.spreads
        ]
    if arms:
        figures.differences = [
            (f"differences {arm.name}", differences_chart(arms, number))
            for number, arm in enumerate(arms.arms[1:])
        ]
        figures.arms = [(f"arms {row.label}", arms_chart(row)) for row in arms.rows]
    return figures
