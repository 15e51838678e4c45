"""Whether a stream is still the one in which a position was saved."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ..errors import ExperimentError

FORMAT_VERSION = 1
_TASKS_NAMED = 3

# By task, a digest of each part that decides its examples.
Identity = Mapping[str, Mapping[str, str | int]]


def check_state(saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Both are as `state_dict` gives them."""
    if not isinstance(saved, Mapping) or not isinstance(saved.get("format"), int):
        raise ExperimentError("This is not a stream's state. Pass what state_dict() returned.")
    if saved["format"] != FORMAT_VERSION:
        raise ExperimentError(
            f"A newer promptmix saved this state, in format {saved['format']}. Upgrade."
        )
    if saved.keys() != now.keys():
        raise ExperimentError(
            "This state is incomplete, or of the other kind of stream. Load that of "
            "promptmix.stream into a stream, and that of promptmix.batches into batches."
        )
    old, new = saved["settings"], now["settings"]
    changes = [
        f"{name} was {old.get(name)} and is now {new.get(name)}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]
    if changes := changes + task_changes(saved["tasks"], now["tasks"]):
        raise ExperimentError(
            f"Cannot resume the stream: {'; '.join(changes)}. Undo that, or start a new stream."
        )


def task_changes(old: Identity, new: Identity) -> list[str]:
    changes = []
    if added := new.keys() - old.keys():
        changes.append(f"the mixture gained {some(sorted(added))}")
    if removed := old.keys() - new.keys():
        changes.append(f"the mixture lost {some(sorted(removed))}")
    changed = defaultdict(list)
    for task in sorted(new.keys() & old.keys()):
        for part, value in new[task].items():
            if value != old[task].get(part):
                changed[part].append(task)
    return changes + [f"the {part} of {some(changed[part])} changed" for part in changed]


def some(names: list[str]) -> str:
    more = len(names) - _TASKS_NAMED
    return ", ".join(names[:_TASKS_NAMED]) + (f" and {more:,} more" if more > 0 else "")
