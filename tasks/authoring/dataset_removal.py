"""Writes a TOML file that removes some datasets from mixtures, and says how the shares change."""

import fnmatch
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomlkit

from ..experiment.files import ExperimentFiles
from ..experiment.loading import load
from ..experiment.members import datasets_named
from ..experiment.rules import MixtureRule, read_rules
from ..experiment.schema import MixtureDefaults
from ..experiment.specs import DatasetSpec, Experiment, MixtureSpec, TaskSpec, task_name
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
    experiment: Experiment, names: Sequence[str], labels: Collection[str]
) -> DatasetRemoval | None:
    """Removes the datasets `labels` from the mixtures `names`, which may be globs.

    Returns None if those mixtures have none of the datasets, or if there is no file to extend.
    """
    named = [
        mixture
        for name, mixture in experiment.mixtures.items()
        if any(name == glob or fnmatch.fnmatchcase(name, glob) for glob in names)
    ]
    changed = {mixture.name: mixture for mixture in _mixtures_with(named, labels)}
    if not (changed and experiment.argument):
        return None
    # An inherited mixture keeps its members, so each rule is written again.
    files = ExperimentFiles.read(experiment.argument)
    written = {
        rule.name: _as_written(rule) for layer in files.layers() for rule in read_rules(layer)
    }
    rules = {}
    for name, mixture in changed.items():
        # Without rules, each group is a mixture.
        rule = written.get(name, {"groups": [name]})
        rule = rule if mixture.parts else _without(experiment, mixture, rule, labels)
        kept = [task for task in mixture.tasks if task.dataset.label not in labels]
        rules[name] = _without_idle_keys(rule, kept)
    settings = {"extends": experiment.argument, "mixtures": rules}
    after = load(settings).mixtures
    changes = [_change(m, after[m.name], labels) for m in named if m.name in changed]
    return DatasetRemoval(tomlkit.dumps(settings), changes)


def _as_written(rule: MixtureRule) -> dict[str, Any]:
    """Its table, with what it takes from `[local]`, which a file that extends it would not."""
    defaults = {} if rule.mixtures else vars(MixtureDefaults())
    taken = {key: getattr(rule, key) for key in defaults if getattr(rule, key) != defaults[key]}
    return taken | dict(rule.section.values)


def _mixtures_with(
    mixtures: Iterable[MixtureSpec], labels: Collection[str]
) -> Iterator[MixtureSpec]:
    for mixture in mixtures:
        if any(task.dataset.label in labels for task in mixture.tasks):
            yield from _mixtures_with((part for part, _ in mixture.parts), labels)
            yield mixture


def _without(
    experiment: Experiment, mixture: MixtureSpec, rule: dict[str, Any], labels: Collection[str]
) -> dict[str, Any]:
    kept = [task for task in mixture.tasks if task.dataset.label not in labels]
    groups = set(map(str.casefold, rule["groups"]))
    # A rule that is copied into the new file would also take datasets that later files added to its
    # groups, so those are excluded too.
    names = [*(task.name for task in kept), *(item.name for item in mixture.left_out)]
    tasks = experiment.tasks
    seen = {tasks[name].dataset.label if name in tasks else name for name in names} - set(labels)
    globs = [
        glob
        for dataset in experiment.datasets
        if dataset.label not in seen and groups & set(map(str.casefold, dataset.groups))
        for glob in _globs(experiment, dataset)
    ]
    exclude = rule.get("exclude", [])
    rule["exclude"] = [*([exclude] if isinstance(exclude, str) else exclude), *globs]
    return rule


def _without_idle_keys(table: dict[str, Any], kept: Sequence[TaskSpec]) -> dict[str, Any]:
    """A weight or a share that matches nothing is an error."""
    names, datasets = [task.name for task in kept], [task.dataset for task in kept]
    changed: dict[str, Any] = {
        "weights": {k: x for k, x in table.get("weights", {}).items() if fnmatch.filter(names, k)},
        "shares": {k: x for k, x in table.get("shares", {}).items() if datasets_named(k, datasets)},
        "phases": [_without_idle_keys(phase, kept) for phase in table.get("phases", ())],
    }
    return {key: changed.get(key, value) for key, value in table.items()}


def _globs(experiment: Experiment, dataset: DatasetSpec) -> list[str]:
    """One glob for the dataset's tasks, or their names if it would match another dataset's."""
    tasks = experiment.tasks
    glob = task_name(dataset.name, dataset.subset) + "_*"
    own = [name for name, task in tasks.items() if task.dataset.label == dataset.label]
    if own and own == [name for name in tasks if fnmatch.fnmatchcase(name, glob)]:
        return [glob]
    return [name for name in own if not (tasks[name].score_eval or tasks[name].prompt.shots)]


def _change(before: MixtureSpec, after: MixtureSpec, labels: Collection[str]) -> ShareChange:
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
