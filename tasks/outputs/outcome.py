"""What `prepare`, `export` and `cache` return."""

from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

from ..errors import stopped_tasks
from ..examples.planner import Failure, TaskSplit
from ..experiment.specs import TaskSpec
from ..results import Table
from ..store.counts import Counts, empty_warnings

if TYPE_CHECKING:
    from ..sources.speech_rows import SpeechRows

_COUNTS = (
    *("rows", "examples", "inputs_tokens", "targets_tokens", "dropped"),
    *("clipped", "fitted", "impossible", "unlabelled"),
)


@dataclass(frozen=True)
class ClipCounts:
    """Counts from a split's manifests. A clip that they drop never becomes a row."""

    kept: int
    kept_hours: float
    # By reason.
    dropped: dict[str, int]
    dropped_hours: float
    over_30_s: int


@dataclass(frozen=True)
class WrittenSplit:
    task: TaskSpec = field(repr=False)
    name: str
    split: str
    counts: Counts
    # Whether all of it was there already.
    reused: bool
    fingerprint: str
    clips: ClipCounts | None

    @classmethod
    def of(cls, split: TaskSplit, counts: Counts, reused: bool, fingerprint: str) -> "WrittenSplit":
        task, clips = split.task, None
        if task.is_speech:
            listed = cast("SpeechRows", split.lazy.rows).manifest
            clips = ClipCounts(
                kept=listed.kept,
                kept_hours=listed.kept_seconds / 3600,
                dropped=dict(listed.dropped),
                dropped_hours=sum(listed.dropped_seconds.values()) / 3600,
                over_30_s=counts.long_clips,
            )
        # The record of an earlier release may not have counted the rows.
        counts = replace(counts, rows=len(split.lazy.rows))
        return cls(task, task.name, split.lazy.name, counts, reused, fingerprint, clips)

    def record(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "split": self.split,
            **{name: getattr(self.counts, name) for name in _COUNTS},
            "reused": self.reused,
            "fingerprint": self.fingerprint,
            **({"clips": asdict(self.clips)} if self.clips else {}),
        }

    def warnings(self) -> list[str]:
        return empty_warnings(self.task, self.split, self.counts)


@dataclass(frozen=True)
class Outcome(Table):
    """The splits that are now written, and the tasks that failed or lack the split asked for."""

    splits: list[WrittenSplit]
    failures: list[Failure]
    skipped: list[Failure]
    warnings: list[str]

    def all_errors(self) -> list[str]:
        return stopped_tasks(each["error"] for each in self.payload()["failures"])

    def summary(self) -> str:
        examples = sum(each.counts.examples for each in self.splits)
        reused = sum(each.reused for each in self.splits)
        failed = len({failure.task.name for failure in self.failures})
        text = f"examples: {examples:,}, splits: {len(self.splits):,}, reused: {reused:,}"
        return text + (f", FAILED tasks: {failed:,} (see .failures)" if failed else "")

    def records(self) -> list[dict[str, Any]]:
        return [each.record() for each in self.splits]

    def payload(self) -> dict[str, Any]:
        failures = dict.fromkeys((each.task.name, each.message) for each in self.failures)
        return {
            "tasks": self.records(),
            "skipped": [{"name": each.task.name, "reason": each.message} for each in self.skipped],
            "failures": [{"name": name, "error": error} for name, error in failures],
        }
