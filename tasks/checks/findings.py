"""A finding of `check`, and its kinds, which `data/findings.toml` lists."""

from dataclasses import dataclass
from typing import Literal

from ..system.settings import packaged_table

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    # Stable, since users accept findings by it.
    code: str
    severity: Severity
    # The task's name, or None for a finding about a whole dataset or the experiment.
    task: str | None
    dataset: str | None
    split: str | None
    # What is wrong, in a sentence that stands alone.
    message: str
    count: int
    example: str
    fix: str
    accepted: bool = False


@dataclass(frozen=True)
class FindingKind:
    title: str
    severity: Severity
    fix: str = ""
    note_if_rare: bool = False
    error_if_most: bool = False


_TABLES = packaged_table("findings.toml")
# By code, or by "code/variant".
KINDS = {name: FindingKind(**_TABLES[name.split("/")[0]] | own) for name, own in _TABLES.items()}
CODES = {name: kind.title for name, kind in KINDS.items() if "/" not in name}


def finding(
    kind: str,
    message: str,
    example: str,
    count: int = 1,
    *,
    task: str | None = None,
    dataset: str | None = None,
    split: str | None = None,
    severity: Severity | None = None,
    fix: str = "",
) -> Finding:
    """`severity` and `fix` are the kind's usual ones, unless they are given."""
    code, usual = kind.split("/")[0], KINDS[kind]
    severity, fix = severity or usual.severity, fix or usual.fix
    return Finding(code, severity, task, dataset, split, message, count, example, fix)


def error_if(condition: object) -> Severity | None:
    return "error" if condition else None
