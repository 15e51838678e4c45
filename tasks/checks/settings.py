"""Findings about settings that have no effect. Reported only when all mixtures are checked."""

from collections.abc import Iterator

from ..experiment.specs import Experiment
from .findings import Finding, Severity

_NOTICES: dict[str, tuple[Severity, str]] = {
    "no-templates": ("error", "Write templates for the dataset, or take it out of its groups."),
    "template-repeated": ("warning", "Nothing, if the later one is meant."),
    "exclusion-unused": ("warning", "`promptmix plan --json` lists the names of all tasks."),
    "choice-unused": ("warning", "Remove the name, or whatever leaves its tasks out."),
    "group-unused": ("warning", "Correct the group in the sheet, or name it in a mixture."),
    "no-group": ("note", "Give the row a group if it should be used."),
}
_ABOUT_A_DATASET = ("no-templates", "template-repeated", "no-group")


def idle_settings(experiment: Experiment) -> Iterator[Finding]:
    for notice in experiment.notices:
        code, subject = notice.code, notice.subject
        severity, fix = _NOTICES[code]
        dataset = subject if code in _ABOUT_A_DATASET else None
        yield Finding(code, severity, None, dataset, None, notice.message, 1, subject, fix)
    for name, mixture in experiment.mixtures.items():
        if not mixture.tasks:
            message = f"The mixture {name!r} has no tasks."
            fix = f"`{experiment.command('plan', name)}` says why each was left out."
            yield Finding("empty-mixture", "warning", None, None, None, message, 1, name, fix)
