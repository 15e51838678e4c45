"""The charts of scores, drawn once for the page and for files of their own."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from markupsafe import Markup

from ..evaluation.comparison.differences import ArmComparison
from ..files import atomic_path
from .score_charts import arms_chart, differences_chart, spread_chart
from .spreads import Comparison
from .svg import standalone

_LONGEST_NAME = 60


@dataclass
class Figures:
    """Each chart comes with the words from which its file name is made."""

    spreads: list[tuple[str, Markup]] = field(default_factory=list)
    differences: list[tuple[str, Markup]] = field(default_factory=list)
    arms: list[tuple[str, Markup]] = field(default_factory=list)

    def save(self, folder: Path) -> list[Path]:
        paths, uses = [], Counter[str]()
        for words, svg in [*self.differences, *self.arms, *self.spreads]:
            name = re.sub(r"\W+", "-", words.lower())[:_LONGEST_NAME].strip("-")
            uses[name] += 1
            paths.append(folder / f"{name}{f'.{uses[name]}' * (uses[name] > 1)}.svg")
            with atomic_path(paths[-1]) as scratch:
                scratch.write_text(standalone(svg), encoding="utf-8")
        return paths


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
