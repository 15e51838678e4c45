"""Finds the settings in an experiment's files that have no effect."""

import fnmatch
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..system import log
from ..system.errors import suggest
from .files import ExperimentFiles, built_in_experiments
from .members import NOT_DRAWN, TasksByDataset, task_names, unmatched_choices
from .rules import MixtureRule
from .specs import Experiment, MixtureSpec, Notice, TaskSpec


def find_notices(
    files: ExperimentFiles,
    rules: Sequence[MixtureRule],
    datasets: TasksByDataset,
    tasks: Mapping[str, TaskSpec],
    mixtures: Mapping[str, MixtureSpec],
) -> tuple[Notice, ...]:
    """`datasets` are those of its own sheet; `tasks` include the inherited ones."""
    built_in = Path(files.section.name) in built_in_experiments().values()
    plain = [task for task in tasks.values() if not task.score_eval and not task.prompt.shots]
    return (
        *_idle_rows(files, datasets, built_in),
        # Built-in experiments copy the original code's blacklist, which the user cannot correct.
        *(() if built_in else _unused_exclusions(files, rules, [*tasks], plain)),
        *_unused_choices(rules, plain, mixtures),
        *_unused_groups(rules, datasets),
        *_replaced_templates(datasets),
    )


def warn_of_notices(experiment: Experiment) -> None:
    """For work on named tasks. Without names, `plan` and `check` list the notices themselves."""
    if experiment.argument not in built_in_experiments():
        for notice in experiment.notices:
            if notice.code != "no-group":
                log.warn_once(notice.message)


def _idle_rows(
    files: ExperimentFiles, datasets: TasksByDataset, built_in: bool
) -> Iterator[Notice]:
    for row in files.rows:
        if row.dataset and not row.groups:
            message = f"{row.place}: {row.label} is in no group, so it has no tasks."
            yield Notice("no-group", row.label, message)
    for dataset, tasks in datasets:
        if not tasks:
            folder = "/".join(filter(None, (dataset.name, dataset.subset)))
            message = f"{dataset.place}: {dataset.label} has no templates, so it has no tasks."
            if not files.path:
                message += ' Give it "templates" or a "shape".'
            elif not built_in:  # Their TOML files look for templates in promptsource alone.
                message += f" Write templates/{folder}/templates.yaml beside the sheet."
            yield Notice("no-templates", dataset.label, message)


def _replaced_templates(datasets: TasksByDataset) -> Iterator[Notice]:
    for dataset, tasks in datasets:
        for message in (each for task in tasks for each in task.prompt.template.replaces):
            yield Notice("template-repeated", dataset.label, message)


def _unused_exclusions(
    files: ExperimentFiles, rules: Sequence[MixtureRule], names: list[str], plain: list[TaskSpec]
) -> Iterator[Notice]:
    lists = [(files.section, files.settings.exclude)]
    lists += [(rule.section, rule.exclude) for rule in rules]
    # A few-shot variant that is excluded is not among the tasks.
    for rule in rules:
        if rule.shots:
            names += (name for task in plain for name in task_names(task, rule))
    for section, patterns in lists:
        unused = [pattern for pattern in patterns if not fnmatch.filter(names, pattern)]
        place = section.place("exclude") if unused else ""
        for pattern in unused:
            message = f"{place}: the exclusion {pattern!r} matches no task. Correct or remove it."
            yield Notice("exclusion-unused", pattern, message)


def _unused_choices(
    rules: Sequence[MixtureRule], plain: list[TaskSpec], mixtures: Mapping[str, MixtureSpec]
) -> Iterator[Notice]:
    """Names under `datasets` or `include` whose tasks the mixture's other keys all remove."""
    for rule in rules:
        if not (rule.datasets or rule.include):
            continue
        mixture = mixtures[rule.name]
        names = {task.name for task in mixture.tasks}
        names |= {item.name for item in mixture.left_out if item.reason == NOT_DRAWN}
        kept = [(task.dataset, [task]) for task in plain if task_names(task, rule)[-1] in names]
        for key, glob in unmatched_choices(rule, kept):
            message = (
                f"{rule.section.place(key)}: {glob!r} adds no task to mixture {rule.name!r}. "
                "The mixture's plan says why."
            )
            yield Notice("choice-unused", glob, message)


def _unused_groups(rules: Sequence[MixtureRule], datasets: TasksByDataset) -> Iterator[Notice]:
    taken = {group.casefold() for rule in rules for group in rule.groups}
    for dataset, _ in datasets:
        for group in dataset.groups:
            if taken and group.casefold() not in taken:
                yield Notice(
                    "group-unused",
                    group,
                    f"{dataset.place}: no mixture takes the group {group!r} of {dataset.label}. "
                    f"{suggest(group, sorted(taken))}",
                )
