import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from ..api import check as api
from ..checks.findings import CODES, Finding
from ..checks.overlap.losses import Loss
from ..examples.limits import T0_LENGTHS
from .flags import Flag, prints
from .output import print_table, say, say_verbatim, screen_width

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold"}
# Under one code, the datasets that are shown in full. The others are only named.
_SHOWN = {"error": 20, "warning": 5, "note": 2}


@prints(
    api.check,
    show_all=Flag("--all"),
    against=Flag(kind=list[str]),
    inputs_length=Flag(default=T0_LENGTHS["inputs"]),
    targets_length=Flag(default=T0_LENGTHS["targets"]),
)
def check(checked: api.Checked, *, show_all: bool = False) -> None:
    """Find what would spoil a run: wrong labels, cut text, evaluation data in training.

    With a model, it checks that model's tokens. Exits with status 1 if it finds an error.

    Args:
        show_all: Print every finding. Otherwise each kind shows the largest finding of a few
            datasets, and names the rest.
    """
    _print_findings([f for f in checked.findings if not f.accepted], show_all)
    if checked.overlap:
        _print_losses(checked.overlap, show_all)
    if checked.method:
        say(f"Rephrased rows were searched for by {checked.method}.", "dim")
    say(f"Checked {checked.summary()}.", "bold")


def _print_findings(findings: Sequence[Finding], show_all: bool) -> None:
    sections = defaultdict[tuple[str, str], dict[object, list[Finding]]](dict)
    for finding in findings:
        key = finding if show_all else (finding.dataset or finding.example)
        sections[finding.severity, finding.code].setdefault(key, []).append(finding)
    printed = 0
    for (severity, code), by_dataset in sections.items():
        say(f"{severity} {code}: {CODES[code]}", _STYLES[severity])
        groups = [sorted(group, key=lambda f: -f.count) for group in by_dataset.values()]
        shown = groups if show_all else groups[: _SHOWN[severity]]
        for first, *others in shown:
            place = (first.task or first.dataset or "") + f" ({first.split})" * bool(first.split)
            say(f"  {place}: {first.message}" if place else f"  {first.message}")
            if first.example not in first.message:
                say(f"    {first.example}", "dim")
            if others:
                say(f"    and {len(others):,} more in {first.dataset or 'the sheet'}", "dim")
        if rest := [first.dataset or first.example for first, *_ in groups[len(shown) :]]:
            say(f"  Also: {', '.join(dict.fromkeys(rest))}")
        for fix in dict.fromkeys(group[0].fix for group in shown):
            say(f"  Fix: {fix}", "green")
        say()
        printed += len(shown)
    if printed < len(findings):
        say("--all prints every finding, and a task's name narrows the check to it.")


def _print_losses(losses: Sequence[Loss], show_all: bool) -> None:
    largest = sorted(losses, key=lambda loss: -loss.rows)
    shown = largest if show_all else largest[: _SHOWN["error"]]
    print_table(
        "What the datasets would lose",
        ["Dataset", "As", "Of", ">Rows", ">Share", ">Already out"],
        (
            [x.dataset, x.search, f"{x.other} ({x.other_split})", x.rows, x.share, x.dropped or ""]
            for x in shown
        ),
        note=f"--all prints all {len(losses):,}." * (len(shown) < len(losses)),
    )
    width = max(20, (min(screen_width() or 120, 120) - 5) // 2)
    for loss in shown if show_all else shown[: _SHOWN["warning"]]:
        for pair in loss.pairs if show_all else loss.pairs[:1]:
            left = f"{loss.dataset}, row {pair.row}: {pair.text}"
            right = f"{loss.other} ({loss.other_split}), row {pair.other_row}: {pair.other_text}"
            lines = zip_longest(*(textwrap.wrap(x, width) for x in (left, right)), fillvalue="")
            say_verbatim("\n".join(f"  {one:{width}} | {other}" for one, other in lines) + "\n")
