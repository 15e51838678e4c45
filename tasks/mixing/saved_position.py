"""What a saved position holds, and the check that it belongs to the stream being resumed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from ..experiment.specs import Unit
from ..system.errors import ExperimentError, first_few, option

FORMAT_VERSION = 2

# By task, a digest of each part that decides its examples.
Identity = dict[str, dict[str, str | int]]


@dataclass(frozen=True)
class Phase:
    """A run of positions over which the tasks' shares stay the same."""

    # By member.
    weights: list[int]
    length: int | None
    # How far into the interleaving of these weights it begins.
    skipped: int = 0


@dataclass(frozen=True)
class TaskPlace:
    # A digest of all that decides its examples, and their number.
    examples: str
    size: int
    # How many it has given, over all its epochs.
    drawn: int = 0
    # Its next draws, where packing took later ones first.
    owed: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Change:
    """Where a stream stands: all that another mixture needs to go on from there."""

    # The next step, or for a stream of examples the next position.
    place: int = 0
    # How much it has given, in each unit that has been counted all along.
    spent: dict[str, int] = field(default_factory=lambda: dict.fromkeys(get_args(Unit), 0))
    tasks: dict[str, TaskPlace] = field(default_factory=dict)

    @property
    def position(self) -> int:
        return self.spent["examples"]


def format_of(saved: object) -> int:
    if not isinstance(saved, Mapping) or not isinstance(version := saved.get("format"), int):
        raise ExperimentError("This is not a stream's state. Pass what state_dict() returned.")
    if version > FORMAT_VERSION:
        raise ExperimentError(f"A newer promptmix saved this state, in format {version}. Upgrade.")
    return version


def check_state(saved: Mapping[str, Any], now: Mapping[str, Any], allow_change: bool) -> list[str]:
    """What has changed in the mixture. Raises unless that is allowed, or if a setting changed."""
    if now.keys() - saved.keys():
        raise ExperimentError(
            "This state is incomplete, or of the other kind of stream. Load that of "
            "promptmix.stream into a stream, and that of promptmix.batches into batches."
        )
    old, new = saved["settings"], now["settings"]
    differences = {
        name: f"{name} was {old.get(name)} and is now {new.get(name)}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    }
    changes = task_changes(saved["tasks"], now["tasks"])
    if old.get("epochs") and new["epochs"] and "epochs" in differences:
        changes.append(differences.pop("epochs"))
    settings = list(differences.values())
    # Earlier releases did not save each task's place.
    can_change = not settings and "progress" in saved
    if settings or (changes and not (allow_change and can_change)):
        allowing = f"go on under the change with {option('allow_change', True)}"
        raise ExperimentError(
            f"Cannot resume the stream: {'; '.join(settings + changes)}. Undo that, or "
            f"{allowing if can_change else 'start a new stream'}."
        )
    return changes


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
    for part, tasks in changed.items():
        whose = "" if part in ("unit", "budget", "phases") else f" of {first_few(tasks)}"
        changes.append(f"the {part}{whose} changed")
    return changes
