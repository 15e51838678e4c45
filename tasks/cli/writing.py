"""The commands that write examples ahead of time."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..api import writing as api
from ..experiment.specs import TaskSpec
from ..outputs.outcome import Outcome, WrittenSplit
from ..system.errors import counted
from .flags import prints
from .output import reasons, say
from .task_table import print_task_table

_COUNTED = ("clipped", "fitted", "impossible", "unlabelled")


@prints(api.prepare)
def prepare(outcome: Outcome) -> None:
    """Render and tokenise tasks ahead of time, so that they are read faster.

    They are kept in the store, under PROMPTMIX_HOME. Only what is missing or changed is done.
    """
    _print_outcome(outcome, "Prepared")


@prints(api.cache)
def cache(outcome: Outcome) -> None:
    """Write tasks in seqio's cache format.

    Only what is missing or changed is written. With --split, a task's other splits in the folder
    stay if they are whole and current, and are otherwise removed with a warning. With a model, the
    cache is for tasks that are registered with that model's tokens.
    """
    _print_outcome(outcome, "Cached")


@prints(api.export)
def export(outcome: Outcome) -> None:
    """Write tasks as Parquet or JSON Lines, for datasets.load_dataset."""
    _print_outcome(outcome, "Exported")


def _print_outcome(outcome: Outcome, verb: str) -> None:
    if outcome.splits:
        _print_tasks(outcome.records(), verb, {x.name: x.task for x in outcome.splits})
    for line in dict.fromkeys(filter(None, map(_clips_line, outcome.splits))):
        say(line)
    for reason, count in Counter(item.message for item in outcome.skipped).items():
        say(f"Skipped {counted(count, 'task')}: {reason}")


def _clips_line(written: WrittenSplit) -> str | None:
    if not (clips := written.clips):
        return None
    line = f"{written.task.dataset.label}, {written.split}: kept {counted(clips['kept'], 'clip')}"
    line += f" ({_hours(clips['kept_hours'])})"
    if dropped := clips["dropped"]:
        hours = _hours(clips["dropped_hours"])
        line += f", dropped {sum(dropped.values()):,} ({hours}; {reasons(dropped)})"
    if clips["over_30_s"]:
        line += f"; batches and caches cut {clips['over_30_s']:,} to 30 s"
    return f"{line}."


def _hours(hours: float) -> str:
    return f"{hours:,.2f} h" if hours >= 0.1 else f"{hours * 3600:.1f} s"


def _print_tasks(tasks: list[dict[str, Any]], verb: str, specs: Mapping[str, TaskSpec]) -> None:
    tokens = sum(task["inputs_tokens"] + task["targets_tokens"] for task in tasks)
    # An export of text has examples, but no tokens.
    with_tokens = tokens > 0 or not any(task["examples"] for task in tasks)

    def cells(task: dict[str, Any]) -> list[object]:
        return [
            task["split"],
            task["examples"],
            task["inputs_tokens"] + task["targets_tokens"] if with_tokens else "",
            "yes" * task["reused"],
            reasons(task["dropped"]),
            reasons({name: task[name] for name in _COUNTED if task[name]}),
        ]

    print_task_table(
        verb,
        ["Split", ">Examples", ">Tokens", "Reused", "Dropped rows", "Of the examples"],
        ((task["name"], cells(task)) for task in tasks),
        specs,
    )
    examples = sum(task["examples"] for task in tasks)
    of_tokens = f", {counted(tokens, 'token')}" * with_tokens
    dropped = sum(sum(task["dropped"].values()) for task in tasks)
    say(
        f"{counted(examples, 'example')}{of_tokens} and "
        f"{counted(dropped, 'dropped row')} in {counted(len(tasks), 'split')}, "
        f"of which {sum(task['reused'] for task in tasks):,} reused."
    )
