"""Fills the page's template. Data only ever reaches it as values, which are escaped."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import jinja2

from ..checks.findings import SEVERITIES, Finding
from ..evaluation.comparison.differences import ArmComparison
from ..files import atomic_path
from ..overwriting import OverwriteGuard, first_bytes
from ..settings import packaged_data
from .charts import lengths_chart, percent, shares_chart
from .figures import Figures
from .mixture import MixtureProfile
from .spreads import Comparison

Item = TypeVar("Item")


def check_page_path(path: Path) -> None:
    """Raises if `path` is taken by anything but an earlier report."""
    OverwriteGuard().check(path, lambda path: b" promptmix report</title>" in first_bytes(path))


def write_page(
    path: Path,
    mixture: MixtureProfile | None,
    results: Comparison | None,
    arms: ArmComparison | None,
    figures: Figures,
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(packaged_data() / "report")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "number": "{:,}".format, "in_parts": _in_parts}
    page = environment.get_template("page.html").render(
        mixture=mixture,
        results=results,
        arms=arms,
        figures=figures,
        findings=_group(mixture.findings) if mixture else {},
        shares_chart=shares_chart,
        lengths_chart=lengths_chart,
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _group(findings: Sequence[Finding]) -> dict[tuple[str, str], list[Finding]]:
    """By severity and code, gravest first. Accepted findings come last."""
    order = [*SEVERITIES, "accepted"]
    groups = defaultdict(list)
    for finding in findings:
        groups["accepted" if finding.accepted else finding.severity, finding.code].append(finding)
    return dict(sorted(groups.items(), key=lambda group: (order.index(group[0][0]), group[0][1])))


def _in_parts(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """Splits `items` into parts of about equal size, one for each chart."""
    if not items:
        return []
    size = math.ceil(len(items) / math.ceil(len(items) / most))
    return [items[start : start + size] for start in range(0, len(items), size)]
