"""Counts and first examples of the faults in a split. Their size does not grow with the split."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .findings import Severity

_EXCERPT_LENGTH = 160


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
