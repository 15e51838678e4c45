"""One split of one text task, as the checks see it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..examples.lazy import LazySplit
from ..experiment.specs import TaskSpec
from ..sources import Rows
from .findings import Finding, Severity
from .stats import SplitStats, excerpt
from .template_reads import TemplateReads, reads_of
from .uses import Use

# A fault in the text is a warning from this share of the examples on, and a note below it.
_RARE = 0.01


@dataclass(frozen=True)
class CheckedSplit:
    lazy: LazySplit
    use: Use
    # The most tokens of each side.
    limits: Mapping[str, int] = field(default_factory=dict)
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
        self, code: str, severity: Severity, message: str, count: int, example: str, fix: str
    ) -> Finding:
        name, dataset = self.task.name, self.task.dataset.label
        return Finding(code, severity, name, dataset, self.split, message, count, example, fix)

    def in_template(self, code: str, severity: Severity, predicate: str, fix: str) -> Finding:
        """A finding that reads "FILE:LINE: template NAME <predicate>"."""
        template = self.task.prompt.template
        message = f"{template.path}:{template.line}: template {template.name!r} {predicate}"
        return self.finding(code, severity, message, len(self.rows), excerpt(template.jinja), fix)

    def share(self, count: int) -> str:
        return f"{count:,} of {self.stats.examples:,} {'sampled ' * self.is_sampled}examples"

    def found(
        self, kind: str, code: str, severity: Severity | None, predicate: str, fix: str
    ) -> Iterator[Finding]:
        """A finding that reads "N of M examples <predicate>.", if any has that kind of fault.

        With no `severity`, it is a warning, or a note if the fault is rare.
        """
        if count := (tally := self.stats.tallies[kind]).count:
            severity = severity or ("warning" if count >= _RARE * self.stats.examples else "note")
            message = f"{self.share(count)} {predicate}."
            yield self.finding(code, severity, message, count, tally.example, fix)
