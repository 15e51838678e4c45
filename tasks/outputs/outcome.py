"""What `prepare`, `export` and `cache` return."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

from ..examples.planner import Failure, OpenedSplits, TaskSplit
from ..experiment.specs import TaskSpec
from ..store.counts import SplitCounts
from ..system.errors import stopped_tasks
from ..system.results import Table

if TYPE_CHECKING:
    from ..sources.speech_rows import SpeechRows

_COUNTS = (
    *("rows", "examples", "inputs_tokens", "targets_tokens", "dropped"),
    *("clipped", "fitted", "impossible", "unlabelled"),
)


@dataclass(frozen=True)
class WrittenSplit:
    task: TaskSpec = field(repr=False)
    name: str
    split: str
    counts: SplitCounts
    # Whether all of it was there already.
    reused: bool
    fingerprint: str
    # For speech, counts from the split's manifests. A clip that they drop never becomes a row.
    clips: dict[str, Any] | None

    @classmethod
    def of(
        cls, split: TaskSplit, counts: SplitCounts, reused: bool, fingerprint: str
    ) -> "WrittenSplit":
        task, clips = split.task, None
        if task.is_speech:
            listed = cast("SpeechRows", split.lazy.rows).manifest
            clips = {
                "kept": listed.kept,
                "kept_hours": listed.kept_seconds / 3600,
                "dropped": dict(listed.dropped),
                "dropped_hours": sum(listed.dropped_seconds.values()) / 3600,
                "over_30_s": counts.long_clips,
            }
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
            **({"clips": self.clips} if self.clips else {}),
        }


@dataclass(frozen=True)
class Outcome(Table):
    """The splits that are now written, and the tasks that failed or lack the split asked for."""

    splits: list[WrittenSplit]
    failures: list[Failure]
    skipped: list[Failure]
    warnings: list[str]

    @classmethod
    def of(
        cls, splits: list[WrittenSplit], opened: OpenedSplits, more: Sequence[str] = ()
    ) -> "Outcome":
        warnings = [text for each in splits for text in _warnings(each)]
        return cls(splits, opened.failures, opened.skipped, list(dict.fromkeys([*warnings, *more])))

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


def _warnings(written: WrittenSplit) -> list[str]:
    """A warning if the rows gave nothing to learn from, which suggests a mistake in a template."""
    counts, template = written.counts, written.task.prompt.template
    if not counts.rows or counts.rows > sum(counts.dropped.values()):
        return []
    return [
        f"{template.path}:{template.line}: template {template.name!r} drops every row of split "
        f"{written.split} ({', '.join(counts.dropped)}). `promptmix check` says why."
    ]
