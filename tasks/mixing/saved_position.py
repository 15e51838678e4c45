"""Checks that a saved position belongs to the stream that is being resumed."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ..system.errors import ExperimentError, first_few

FORMAT_VERSION = 2

# By task, a digest of each part that decides its examples.
Identity = Mapping[str, Mapping[str, str | int]]


def format_of(saved: object) -> int:
    if not isinstance(saved, Mapping) or not isinstance(version := saved.get("format"), int):
        raise ExperimentError("This is not a stream's state. Pass what state_dict() returned.")
    if version > FORMAT_VERSION:
        raise ExperimentError(f"A newer promptmix saved this state, in format {version}. Upgrade.")
    return version


def check_state(saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Raises unless two results of `state_dict` describe the same stream."""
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
        changes.append(f"the mixture gained {first_few(sorted(added))}")
    if removed := old.keys() - new.keys():
        changes.append(f"the mixture lost {first_few(sorted(removed))}")
    changed = defaultdict(list)
    for task in sorted(new.keys() & old.keys()):
        for part in {**new[task], **old[task]}:
            if new[task].get(part) != old[task].get(part):
                changed[part].append(task)
    return changes + [f"the {part} of {first_few(changed[part])} changed" for part in changed]
