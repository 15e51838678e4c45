from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import JsonOption
from .output import fail_on, print_json, print_table, say, warn

if TYPE_CHECKING:
    from ..evaluation.comparison.differences import ArmComparison, Contrast

ArmOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=DIR,...",
        help="An arm's name, and a folder of `eval --out` for each of its seeds. Give two arms "
        "or more; the first is the baseline.",
    ),
]
MetricOption = Annotated[
    str | None,
    typer.Option(
        metavar="KEY",
        help="The metric to compare arms by, as `eval` prints it, such as f1 or rouge2. "
        "[default: each task's main one]",
    ),
]
_EXAMPLE = "as in --arm one=res/one-0,res/one-1 --arm all=res/all-0,res/all-1"
_LONGEST_HEADER = 8


def compare(
    arm: ArmOption = None, metric: MetricOption = None, as_json: JsonOption = False
) -> None:
    """Say whether saved scores differ by more than chance.

    For each dataset and for their mean, prints each arm's score, its difference from the first
    arm, a 95% interval that covers the choice of examples and the seeds, and a p-value corrected
    for the number of comparisons. It runs no model.

    \b
      promptmix compare --arm one=res/one-0,res/one-1,res/one-2 \\
          --arm all=res/all-0,res/all-1,res/all-2
    """
    arms = parse_arms(arm or [])
    from ..api.compare import compare

    comparison = compare(arms, metric=metric)
    for warning in comparison.warnings:
        warn(warning)
    if as_json:
        print_json(comparison.to_json())
    else:
        _print_tables(comparison)
    fail_on(comparison.failures.values())


def parse_arms(values: list[str]) -> dict[str, list[Path]]:
    def refuse(problem: str) -> typer.BadParameter:
        return typer.BadParameter(problem, param_hint="--arm")

    arms: dict[str, list[Path]] = {}
    for value in values:
        name, paths = _parse_arm(value)
        if not name or not paths:
            raise refuse(f"{value!r} needs a name and folders, {_EXAMPLE}.")
        if name in arms:
            raise refuse(f"two arms are named {name!r}. Join one arm's folders with commas.")
        arms[name] = paths
    if len(arms) < 2:
        raise refuse(f"give two arms or more, {_EXAMPLE}.")
    return arms


def _parse_arm(value: str) -> tuple[str, list[Path]]:
    """Names and folders may both hold "=", so it splits at the first one that a folder follows."""
    readings = []
    for at in (at for at, letter in enumerate(value) if letter == "="):
        parts = filter(None, map(str.strip, value[at + 1 :].split(",")))
        # A shell expands no ~ after a comma. pathlib would raise on an unknown user.
        paths = [Path(os.path.expanduser(part)) for part in parts]  # noqa: PTH111
        readings.append((value[:at].strip(), paths))
        if paths and paths[0].exists():
            return readings[-1]
    return readings[0] if readings else (value, [])


def _print_tables(comparison: ArmComparison) -> None:
    """One table for each arm and metric."""
    from ..evaluation.comparison.wording import cells, metric_title, versus

    baseline, *others = comparison.arms
    by_metric: dict[str, list[Contrast]] = {}
    for row in comparison.rows:
        by_metric.setdefault(metric_title(row), []).append(row)
    for number, arm in enumerate(others):
        names = [baseline.name, arm.name]
        if max(map(len, names)) > _LONGEST_HEADER:
            names = ["Base", "Arm"]
        for metric, rows in by_metric.items():
            print_table(
                f"{versus(arm, baseline)}, by {metric}",
                ["Dataset", ">n", *(f">{name}" for name in names), ">Diff", ">95% interval", ">p"],
                ([row.label, row.examples, *cells(row, row.differences[number])] for row in rows),
            )
    say("A score is the median over prompts, averaged over runs. n counts examples.", "dim")
    if (count := len(comparison.datasets) * len(others)) > 1:
        say(
            f"A dataset's p is corrected for {count:,} comparisons (Holm). Intervals are not.",
            "dim",
        )
