"""One split of one text task, as the checks see it."""

from dataclasses import dataclass, field

from ..experiment.specs import TaskSpec
from ..sources import Rows
from .evidence import Evidence
from .findings import Finding, Severity
from .template_reads import TemplateReads
from .uses import Use


@dataclass(frozen=True)
class Subject:
    task: TaskSpec
    split: str
    use: Use
    rows: Rows
    reads: TemplateReads
    evidence: Evidence = field(default_factory=Evidence)

    def finding(
        self, code: str, severity: Severity, message: str, count: int, example: str, fix: str
    ) -> Finding:
        task = self.task
        return Finding(
            code, severity, task.name, task.dataset.label, self.split, message, count, example, fix
        )

    def share(self, count: int) -> str:
        return f"{count:,} of {self.evidence.examples:,} examples"
