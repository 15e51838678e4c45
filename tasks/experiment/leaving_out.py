"""Writes a TOML file that removes some datasets from mixtures, and says how the shares change."""

import fnmatch
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import PromptmixError
from .config import DEFAULTS, MIXTURE_DEFAULTS
from .files import ExperimentFiles
from .loading import load
from .plan import OfflineCounter
from .rates import task_shares
from .specs import DatasetSpec, Experiment, MixtureSpec
from .toml_text import toml_assignments, toml_key, toml_value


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
class LeavingOut:
    # The whole text of a file that extends the experiment.
    toml: str
    changes: list[ShareChange]


def leave_out(
    experiment: Experiment, names: Sequence[str], labels: Collection[str]
) -> LeavingOut | None:
    """Removes the datasets `labels` from the mixtures `names`, which may be globs.

    Returns None if none of those mixtures has any of the datasets.
    """
    named = [
        mixture
        for name, mixture in experiment.mixtures.items()
        if any(name == glob or fnmatch.fnmatchcase(name, glob) for glob in names)
    ]
    if not (changed := {m.name: m for m in _mixtures_with(named, labels)}):
        return None
    # An inherited mixture keeps its members, so each rule is written again.
    written = {
        rule.name: rule.section.values if rule.parts else {**_local(layer), **rule.section.values}
        for layer in ExperimentFiles.read(experiment.argument).layers()
        for rule in layer.config.mixtures
        if rule.section
    }
    lines = [f"extends = {toml_value(experiment.argument)}"]
    for name, mixture in changed.items():
        # Without rules, each group is a mixture.
        rule = dict(written.get(name, {"groups": [name]}))
        if not mixture.parts:
            rule = _without(experiment, mixture, rule, labels)
        lines += ["", f"[mixtures.{toml_key(name)}]", *toml_assignments(rule)]
    toml = "\n".join([*lines, ""])
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "without.toml")).write_text(toml, encoding="utf-8")
        after = load(path).mixtures
    return LeavingOut(toml, [_change(m, after[m.name], labels) for m in named if m.name in changed])


def _local(layer: ExperimentFiles) -> dict[str, Any]:
    """What a file's mixtures take from it, and the mixtures of a file that extends it would not."""
    own = layer.config.own
    return {key: own[key] for key in MIXTURE_DEFAULTS if own[key] != DEFAULTS[key]}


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
    seen = {task.dataset.label for task in mixture.tasks} - set(labels)
    seen |= {item.name for item in mixture.left_out}
    seen |= {experiment.tasks[n].dataset.label for n in seen & experiment.tasks.keys()} - set(
        labels
    )
    globs = [
        glob
        for dataset in experiment.datasets
        if dataset.label not in seen and groups & set(map(str.casefold, dataset.groups))
        for glob in _globs(experiment, dataset)
    ]
    exclude = rule.get("exclude", [])
    rule["exclude"] = [*([exclude] if isinstance(exclude, str) else exclude), *globs]
    if "weights" in rule:  # A weight that matches no task is an error.
        rule["weights"] = {
            glob: weight
            for glob, weight in rule["weights"].items()
            if any(fnmatch.fnmatchcase(task.name, glob) for task in kept)
        }
    return rule


def _globs(experiment: Experiment, dataset: DatasetSpec) -> list[str]:
    """One glob for the dataset's tasks, or their names if it would match another dataset's."""
    tasks = experiment.tasks
    glob = re.sub(r"[^\w.]+", "_", "_".join(filter(None, (dataset.name, dataset.subset)))) + "_*"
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
