"""One split of one text task, as the checks see it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..examples.lazy import LazySplit
from ..experiment.specs import TaskSpec
from ..sources import Rows
from .findings import KINDS, Finding, Severity, finding
from .stats import Fault, SplitStats, Tally, excerpt
from .template_reads import TemplateReads, reads_of

# Below this share of the examples, some kinds of finding are only notes.
_RARE = 0.01


@dataclass(frozen=True)
class CheckedSplit:
    lazy: LazySplit
    # Whether a training mixture trains on it, and whether an evaluation mixture scores it.
    trained: bool = True
    scored: bool = True
    stats: SplitStats = field(default_factory=SplitStats)
    # Whether `stats` are of a sample of the rows.
    is_sampled: bool = False

    @property
    def task(self) -> TaskSpec:
        return self.lazy.task

    @property
    def split(self) -> str:
        return self.lazy.name

    @property
    def rows(self) -> Rows:
        return self.lazy.rows

    @property
    def reads(self) -> TemplateReads:
        return reads_of(self.task.prompt)

    def finding(
        self,
        kind: str,
        message: str,
        example: str,
        count: int,
        severity: Severity | None = None,
        fix: str = "",
    ) -> Finding:
        found = finding(kind, message, example, count, severity=severity, fix=fix)
        return replace(
            found, task=self.task.name, dataset=self.task.dataset.label, split=self.split
        )

    def in_template(
        self, kind: str, predicate: str, severity: Severity | None = None, fix: str = ""
    ) -> Finding:
        """A finding that reads "FILE:LINE: template NAME <predicate>"."""
        template = self.task.prompt.template
        message = f"{template.path}:{template.line}: template {template.name!r} {predicate}"
        return self.finding(kind, message, excerpt(template.jinja), len(self.rows), severity, fix)

    def share(self, count: int) -> str:
        return f"{count:,} of {self.stats.examples:,} {'sampled ' * self.is_sampled}examples"

    def found(self, fault: Fault, tally: Tally) -> Iterator[Finding]:
        """The fault's finding, if any example has it."""
        if not tally.count:
            return
        kind, severity = KINDS[fault.kind], fault.severity
        if kind.error_if_most and 2 * tally.count > self.stats.examples:
            severity = "error"
        elif kind.note_if_rare and tally.count < _RARE * self.stats.examples:
            severity = severity or "note"
        message = f"{self.share(tally.count)} {fault.predicate}."
        yield self.finding(fault.kind, message, tally.example, tally.count, severity)


def noted_faults(checked: CheckedSplit) -> Iterator[Finding]:
    # Sorted, so that the order in which jobs end does not matter.
    for fault, tally in sorted(checked.stats.faults.items()):
        yield from checked.found(fault, tally)
