"""One split of one text task, as the checks see it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..experiment.specs import TaskSpec
from ..sources import Rows
from .findings import Finding, Severity
from .stats import SplitStats, Tally
from .template_reads import TemplateReads, reads_of
from .uses import Use

# A fault in the text is a warning from this share of the examples on, and a note below it.
_RARE = 0.01


@dataclass(frozen=True)
class CheckedSplit:
    task: TaskSpec
    split: str
    use: Use
    rows: Rows
    stats: SplitStats = field(default_factory=SplitStats)
    # Whether `stats` are of a sample of the rows.
    is_sampled: bool = False

    @property
    def reads(self) -> TemplateReads:
        return reads_of(self.task.prompt)

    @property
    def place(self) -> str:
        """The template, to start a sentence."""
        template = self.task.prompt.template
        return f"{template.path}:{template.line}: template {template.name!r}"

    def finding(
        self, code: str, severity: Severity, message: str, count: int, example: str, fix: str
    ) -> Finding:
        task = self.task
        return Finding(
            code, severity, task.name, task.dataset.label, self.split, message, count, example, fix
        )

    def share(self, count: int) -> str:
        return f"{count:,} of {self.stats.examples:,} {'sampled ' * self.is_sampled}examples"

    def found(
        self, tally: Tally, code: str, severity: Severity | None, predicate: str, fix: str
    ) -> Iterator[Finding]:
        """A finding that reads "N of M examples <predicate>.", if the tally is not empty.

        With no `severity`, it is a warning, or a note if the fault is rare.
        """
        if tally.count:
            severity = severity or (
                "warning" if tally.count >= _RARE * self.stats.examples else "note"
            )
            message = f"{self.share(tally.count)} {predicate}."
            yield self.finding(code, severity, message, tally.count, tally.example, fix)
