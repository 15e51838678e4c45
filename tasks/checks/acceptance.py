"""Marks the findings that an experiment's `[accept]` table allows.

Each code there takes globs of task or dataset names. For a finding about a setting, the glob
matches that exclusion, group, mixture or model. Accepted findings do not affect the exit status.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ..errors import ExperimentError, suggest
from ..experiment.specs import Acceptance, Experiment
from ..migrations import RETIRED_CODES
from .findings import CODES, Finding, finding


def require_known_codes(experiment: Experiment) -> None:
    for entry in experiment.accepted:
        if entry.code not in (*CODES, *RETIRED_CODES):
            raise ExperimentError(
                f"{entry.place}: [accept] names the unknown code {entry.code!r}. "
                f"{suggest(entry.code, CODES)}"
            )


def mark_accepted(experiment: Experiment, findings: Sequence[Finding]) -> list[Finding]:
    table = _Table(experiment.accepted)
    return [replace(finding, accepted=any(table.accepting(finding))) for finding in findings]


def unused_acceptances(experiment: Experiment, findings: Sequence[Finding]) -> Iterator[Finding]:
    table = _Table(experiment.accepted)
    used = {entry for each in findings for entry in table.accepting(each)}
    for entry in dict.fromkeys(experiment.accepted):
        code, glob = entry.code, entry.glob
        if code != "acceptance-unused" and entry not in used:
            message = f"No {code} finding matches {glob!r} of the [accept] table."
            yield finding("acceptance-unused", message, glob)


class _Table:
    """Acceptances indexed by their glob's literal prefix, since there may be one per dataset."""

    def __init__(self, entries: Sequence[Acceptance]) -> None:
        self._by_start = defaultdict[tuple[str, str], list[Acceptance]](list)
        for entry in entries:
            self._by_start[entry.code, re.split(r"[*?[]", entry.glob)[0]].append(entry)
        self._start_lengths = {len(start) for _, start in self._by_start}

    def accepting(self, finding: Finding) -> Iterator[Acceptance]:
        for name in _names(finding):
            for length in self._start_lengths:
                for entry in self._by_start.get((finding.code, name[:length]), ()):
                    if name == entry.glob or fnmatchcase(name, entry.glob):
                        yield entry


def _names(finding: Finding) -> list[str]:
    # A finding about a setting has no dataset. Its `example` is the setting's value.
    names = [finding.dataset or finding.example]
    if finding.dataset:
        names += [finding.dataset.partition("/")[0], finding.dataset.replace("/", "_")]
    if finding.task:
        names += [finding.task, f"{finding.task}_score_eval"]
    return names
