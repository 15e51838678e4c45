"""Fills the page's template. Data only ever reaches it as values, which are escaped."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jinja2
from markupsafe import Markup

from ..checks.findings import Finding
from ..evaluation.comparison.differences import ArmComparison
from ..system.files import atomic_path
from ..system.log import plain
from ..system.overwriting import OverwriteGuard, first_bytes
from ..system.settings import packaged_data
from .charts import (
    arms_chart,
    differences_chart,
    lengths_chart,
    percent,
    phases_chart,
    shares_chart,
    spread_chart,
)
from .mixture import MixtureProfile
from .spreads import Comparison

_LONGEST_NAME = 60
# How a chart's file starts. A drawing program rewrites this when it saves.
_CHART_START = re.compile(rb'<svg viewBox="-4 -4 \d+ \d+" width="\d+pt" [^>]* role="img" ')


def check_page_path(path: Path) -> None:
    """Raises if `path` is taken by anything but an earlier report."""
    OverwriteGuard().check(path, lambda path: b" promptmix report</title>" in first_bytes(path))


@dataclass(frozen=True)
class Page:
    mixture: MixtureProfile | None
    results: Comparison | None
    arms: ArmComparison | None

    @cached_property
    def figures(self) -> dict[str, list[tuple[str, Markup]]]:
        """The charts of scores by kind, each with the words that its file is named by."""
        figures = {}
        if arms := self.arms:
            others = enumerate(arms.arms[1:])
            figures["differences"] = [(arm.name, differences_chart(arms, n)) for n, arm in others]
            figures["arms"] = [(row.label, arms_chart(row)) for row in arms.rows]
        if results := self.results:
            figures["prompts"] = [
                (f"{each.title} {each.method} {each.metric}", spread_chart(each, results.models))
                for each in results.spreads
            ]
        return figures

    def write(self, path: Path) -> None:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(str(packaged_data() / "report")),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"percent": percent, "number": "{:,}".format}
        page = environment.get_template("page.html").render(
            mixture=self.mixture,
            results=self.results,
            arms=self.arms,
            figures=self.figures,
            findings=_group(self.mixture.checked.findings) if self.mixture else {},
            shares_chart=shares_chart,
            phases_chart=phases_chart,
            lengths_chart=lengths_chart,
        )
        with atomic_path(path) as scratch:
            scratch.write_text(plain(page), encoding="utf-8", errors="backslashreplace")

    def save_charts(self, folder: Path) -> list[Path]:
        charts, uses = {}, Counter[str]()
        for kind, figures in self.figures.items():
            for words, svg in figures:
                name = re.sub(r"\W+", "-", f"{kind} {words}".lower())[:_LONGEST_NAME].strip("-")
                uses[name] += 1
                charts[folder / f"{name}{f'.{uses[name]}' * (uses[name] > 1)}.svg"] = svg
        for path in charts:
            OverwriteGuard(keyword="svg").check(path, _is_chart)
        for path, svg in charts.items():
            with atomic_path(path) as scratch:
                scratch.write_text(plain(svg), encoding="utf-8")
        return list(charts)


def _is_chart(path: Path) -> bool:
    return bool(_CHART_START.match(first_bytes(path)))


def _group(findings: Sequence[Finding]) -> dict[tuple[str, str], list[Finding]]:
    """By severity and code, in the order of `check`. Accepted findings come last."""
    groups = defaultdict[tuple[str, str], list[Finding]](list)
    for finding in sorted(findings, key=lambda finding: finding.accepted):
        groups["accepted" if finding.accepted else finding.severity, finding.code].append(finding)
    return groups
