from pathlib import Path

import typer

from ..api import compare as api
from ..evaluation.comparison.differences import ArmComparison
from ..system.option_types import paths_of
from .flags import Flag, prints
from .output import print_table, say

_EXAMPLE = "as in --arm one=res/one-0,res/one-1 --arm all=res/all-0,res/all-1"
_LONGEST_HEADER = 8


def _parse_arms(values: list[str] | None) -> dict[str, list[Path]]:
    def refuse(problem: str) -> typer.BadParameter:
        return typer.BadParameter(problem, param_hint="--arm")

    arms: dict[str, list[Path]] = {}
    for value in values or ():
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
        paths = paths_of([*filter(None, map(str.strip, value[at + 1 :].split(",")))])
        readings.append((value[:at].strip(), paths))
        if paths and paths[0].exists():
            return readings[-1]
    return readings[0] if readings else (value, [])


ARMS = Flag(
    "--arm",
    "NAME=DIR,DIR: an arm's name, and a folder of `eval --out` for each of its seeds. Give two "
    "arms or more; the first is the baseline.",
    kind=list[str],
    parse=_parse_arms,
    default=None,
)


@prints(api.compare, arms=ARMS)
def compare(comparison: ArmComparison) -> None:
    """Say whether saved scores differ by more than chance.

    For each dataset and for their mean, prints each arm's score, its difference from the first
    arm, a 95% interval that covers the choice of examples and the seeds, and a p-value corrected
    for the number of comparisons. It runs no model.

    \b
      promptmix compare --arm one=res/one-0,res/one-1,res/one-2 \\
          --arm all=res/all-0,res/all-1,res/all-2
    """
    baseline, *others = comparison.arms
    metrics = dict.fromkeys(row.metric_title for row in comparison.rows)
    for number, arm in enumerate(others):
        names = [baseline.name, arm.name]
        if max(map(len, names)) > _LONGEST_HEADER:
            names = ["Base", "Arm"]
        for metric in metrics:
            rows = (row for row in comparison.rows if row.metric_title == metric)
            print_table(
                f"{arm} against {baseline}, by {metric}",
                ["Dataset", ">n", *(f">{name}" for name in names), ">Diff", ">95% interval", ">p"],
                ([row.label, row.examples, *row.cells(number)] for row in rows),
            )
    say("A score is the median over prompts, averaged over runs. n counts examples.", "dim")
    if (count := len(comparison.datasets) * len(others)) > 1:
        say(
            f"A dataset's p is corrected for {count:,} comparisons (Holm). Intervals are not.",
            "dim",
        )
