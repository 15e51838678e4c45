"""One split of one text task, with counts and first examples of its faults.

Their size does not grow with the split.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..examples.lazy import LazySplit
from ..experiment.specs import TaskSpec
from ..sources import Rows
from .findings import KINDS, Finding, Severity, finding
from .template_reads import TemplateReads, reads_of

_EXCERPT_LENGTH = 160
# Below this share of the examples, some kinds of finding are only notes.
_RARE = 0.01


@dataclass
class Tally:
    """The examples that have one fault."""

    count: int = 0
    # The lowest row with the fault, so that the reading order does not matter.
    row: int = 0
    text: str = ""
    details: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        if other.count and (not self.count or other.row < self.row):
            self.row, self.text = other.row, other.text
        self.count += other.count
        self.details.update(other.details)

    @property
    def example(self) -> str:
        return f"row {self.row}: {self.text}"

    def commonest(self, count: int) -> list[str]:
        return sorted(self.details, key=lambda key: (-self.details[key], key))[:count]


class Fault(NamedTuple):
    """What makes the finding "N of M examples <predicate>."."""

    kind: str
    predicate: str
    severity: Severity | None = None


def _tallies() -> defaultdict[Any, Tally]:
    return defaultdict(Tally)


@dataclass
class SplitStats:
    examples: int = 0
    faults: defaultdict[Fault, Tally] = field(default_factory=_tallies)
    # By name, the faults whose finding depends on the whole split, or on its use.
    tallies: defaultdict[str, Tally] = field(default_factory=_tallies)
    # The rows that give no example, by reason.
    dropped: defaultdict[str, Tally] = field(default_factory=_tallies)
    # Histograms of token counts: for `inputs`, `targets` and `choice_ids`, and for a decoder-only
    # model's `tokens`, `loss_tokens` and `choice_tokens` (an example with a choice as its answer).
    lengths: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    target_tokens: int = 0
    unknown_target_tokens: int = 0
    # Up to two distinct `inputs`, `input ids` and `targets`: enough to tell if all are the same.
    distinct: defaultdict[str, set[Any]] = field(default_factory=lambda: defaultdict(set))
    # Examples by (class column, class name, the fixed choice that is their target).
    labels: defaultdict[tuple[str, str, str], Tally] = field(default_factory=_tallies)

    @property
    def labelled(self) -> int:
        return self.examples - self.tallies["unlabelled"].count

    @property
    def unknown_share(self) -> float:
        return self.unknown_target_tokens / max(1, self.target_tokens)

    def add(self, other: "SplitStats") -> None:
        self.examples += other.examples
        self.target_tokens += other.target_tokens
        self.unknown_target_tokens += other.unknown_target_tokens
        for name in ("faults", "dropped", "tallies", "labels"):
            for key, tally in getattr(other, name).items():
                getattr(self, name)[key].add(tally)
        for column, lengths in other.lengths.items():
            self.lengths[column].update(lengths)
        for name, values in other.distinct.items():
            self.distinct[name] = set(sorted(self.distinct[name] | values)[:2])


def excerpt(text: str, around: int | None = None) -> str:
    """Quotes `text` on one line. A long text shows both ends, or the part at position `around`."""
    half = _EXCERPT_LENGTH // 2
    if len(text) <= _EXCERPT_LENGTH:
        return repr(text)
    if around is None:
        return f"{text[:half]!r} ... {text[-half:]!r}"
    start, stop = max(0, around - half // 2), around + half // 2
    return f"{'... ' * (start > 0)}{text[start:stop]!r}{' ...' * (stop < len(text))}"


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
        task = self.task
        return replace(found, task=task.name, dataset=task.dataset.label, split=self.split)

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
