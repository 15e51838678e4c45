"""Marks the findings that an experiment's `[accept]` table allows.

Each code there takes globs of task or dataset names. For a finding about a setting, the glob
matches that exclusion, group, mixture or model. Accepted findings do not affect the exit status.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product

from ..experiment.specs import Acceptance, Experiment
from ..system.errors import ExperimentError, suggest
from ..system.migrations import RETIRED_CODES
from .findings import CODES, Finding, finding


def require_known_codes(experiment: Experiment) -> None:
    for entry in experiment.accepted:
        if entry.code not in (*CODES, *RETIRED_CODES):
            raise ExperimentError(
                f"{entry.place}: [accept] names the unknown code {entry.code!r}. "
                f"{suggest(entry.code, CODES)}"
            )


def mark_accepted(experiment: Experiment, findings: Sequence[Finding]) -> list[Finding]:
    accepted = {each for each, _ in _matches(experiment, findings)}
    return [replace(each, accepted=each in accepted) for each in findings]


def unused_acceptances(experiment: Experiment, findings: Sequence[Finding]) -> Iterator[Finding]:
    used = {entry for _, entry in _matches(experiment, findings)}
    for entry in experiment.accepted:
        if entry.code != "acceptance-unused" and entry not in used:
            message = f"No {entry.code} finding matches {entry.glob!r} of the [accept] table."
            yield finding("acceptance-unused", message, entry.glob)


def _matches(
    experiment: Experiment, findings: Sequence[Finding]
) -> Iterator[tuple[Finding, Acceptance]]:
    # By the glob's literal start, since there may be an acceptance for each dataset.
    by_start = defaultdict[tuple[str, str], list[Acceptance]](list)
    for entry in experiment.accepted:
        by_start[entry.code, re.split(r"[*?[]", entry.glob)[0]].append(entry)
    lengths = {len(start) for _, start in by_start}
    for each in findings:
        for name, length in product(_names(each), lengths):
            for entry in by_start.get((each.code, name[:length]), ()):
                if name == entry.glob or fnmatchcase(name, entry.glob):
                    yield each, entry


def _names(finding: Finding) -> list[str]:
    # A finding about a setting has no dataset. Its `example` is the setting's value.
    names = [finding.dataset or finding.example]
    if finding.dataset:
        names += [finding.dataset.partition("/")[0], finding.dataset.replace("/", "_")]
    if finding.task:
        names += [finding.task, f"{finding.task}_score_eval"]
    return names
