"""Writes a TOML file that removes some datasets from mixtures, and says how the shares change."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

import tomlkit

from ..experiment.specs import Experiment, MixtureSpec
from ..shares.plan import OfflineCounter
from ..shares.rates import task_shares
from ..system.errors import PromptmixError


@dataclass(frozen=True)
class ShareChange:
    mixture: str
    tasks_before: int
    tasks_after: int
    # The share that each dataset had. Empty if a size is unknown.
    lost: dict[str, float]
    # The least and the most by which a remaining task's share is multiplied.
    factors: tuple[float, float] | None


@dataclass(frozen=True)
class DatasetRemoval:
    # The whole text of a file that extends the experiment.
    toml: str
    changes: list[ShareChange]


def remove_datasets(
    experiment: Experiment, names: Sequence[str], labels: Sequence[str]
) -> DatasetRemoval | None:
    """Removes the datasets `labels`, and tells of the mixtures `names`, which may be globs.

    Returns None if those mixtures have none of the datasets, or if there is no file to extend.
    """
    changes = [
        _change(mixture, labels)
        for name, mixture in experiment.mixtures.items()
        if any(name == glob or fnmatchcase(name, glob) for glob in names)
        and mixture.labels.intersection(labels)
    ]
    toml = tomlkit.dumps({"extends": experiment.argument, "without": list(labels)})
    return DatasetRemoval(toml, changes) if changes and experiment.argument else None


def _change(before: MixtureSpec, labels: Sequence[str]) -> ShareChange:
    after = before.without(labels)
    lost: dict[str, float] = {}
    factors = []
    with suppress(PromptmixError):  # The size of a missing dataset may be unknown.
        old, new = task_shares(before, OfflineCounter()), task_shares(after, OfflineCounter())
        for task in before.tasks:
            if (label := task.dataset.label) in labels:
                lost[label] = lost.get(label, 0) + old[task.name]
        factors = [share / old[name] for name, share in new.items() if old.get(name)]
    extremes = (min(factors), max(factors)) if factors else None
    return ShareChange(before.name, len(before.tasks), len(after.tasks), lost, extremes)
