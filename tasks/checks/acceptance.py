"""The findings that the `[accept]` table of an experiment lets pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ..errors import ExperimentError, suggest
from ..experiment.specs import Experiment
from .findings import CODES, Finding


def require_known_codes(experiment: Experiment) -> None:
    for code, _ in experiment.accepted:
        if code not in CODES:
            raise ExperimentError(
                f"{experiment.name}.toml: [accept] names the unknown code {code!r}. "
                f"{suggest(code, CODES)}"
            )


def mark_accepted(experiment: Experiment, findings: Sequence[Finding]) -> list[Finding]:
    return [
        replace(finding, accepted=any(_accepts(*entry, finding) for entry in experiment.accepted))
        for finding in findings
    ]


def unused_acceptances(experiment: Experiment, findings: Sequence[Finding]) -> Iterator[Finding]:
    for code, glob in dict.fromkeys(experiment.accepted):
        if code != "acceptance-unused" and not any(_accepts(code, glob, f) for f in findings):
            message = f"No {code} finding matches {glob!r} of the [accept] table."
            fix = "Remove the acceptance, so that it hides no later fault."
            yield Finding("acceptance-unused", "note", None, None, None, message, 1, glob, fix)


def _accepts(code: str, glob: str, finding: Finding) -> bool:
    if code != finding.code:
        return False
    # The example of a finding about a setting is the setting's value.
    names = [finding.dataset or finding.example]
    if finding.dataset:
        names += [finding.dataset.partition("/")[0], finding.dataset.replace("/", "_")]
    if finding.task:
        names += [finding.task, f"{finding.task}_score_eval"]
    return any(name == glob or fnmatchcase(name, glob) for name in names)
