"""Finds the settings in an experiment's files that have no effect."""

import fnmatch
from collections.abc import Iterator, Mapping

from ..errors import suggest
from .config import Config
from .files import built_in_experiments
from .members import NOT_DRAWN, TasksByDataset, dataset_names, matches_any, task_names
from .sheet import Sheet
from .specs import MixtureSpec, Notice, TaskSpec


def find_notices(
    sheet: Sheet,
    config: Config,
    datasets: TasksByDataset,
    tasks: Mapping[str, TaskSpec],
    mixtures: Mapping[str, MixtureSpec],
) -> tuple[Notice, ...]:
    """`datasets` are those of `sheet`; `tasks` include the inherited ones."""
    built_in = config.section.path in built_in_experiments().values()
    return (
        *_idle_rows(sheet, datasets, built_in),
        # Built-in experiments copy the original code's blacklist, which the user cannot correct.
        *(() if built_in else _unused_exclusions(config, tasks)),
        *_unused_choices(config, tasks, mixtures),
        *_unused_groups(config, datasets),
        *_replaced_templates(datasets),
    )


def _idle_rows(sheet: Sheet, datasets: TasksByDataset, built_in: bool) -> Iterator[Notice]:
    for row in sheet.rows:
        if row.dataset and not row.groups:
            message = f"{row.place}: {row.label} is in no group, so it has no tasks."
            yield Notice("no-group", row.label, message)
    for dataset, tasks in datasets:
        if not tasks:
            folder = "/".join(filter(None, (dataset.name, dataset.subset)))
            message = f"{dataset.place}: {dataset.label} has no templates, so it has no tasks."
            if not built_in:  # Their TOML files look for templates in promptsource alone.
                message += f" Write templates/{folder}/templates.yaml beside the sheet."
            yield Notice("no-templates", dataset.label, message)


def _replaced_templates(datasets: TasksByDataset) -> Iterator[Notice]:
    for dataset, tasks in datasets:
        for message in (each for task in tasks for each in task.prompt.template.replaces):
            yield Notice("template-repeated", dataset.label, message)


def _unused_exclusions(config: Config, tasks: Mapping[str, TaskSpec]) -> Iterator[Notice]:
    lists = [(config.section, config.section.strings("exclude"))]
    lists += [(rule.section, rule.exclude) for rule in config.mixtures if rule.section]
    # A few-shot variant that is excluded is not among `tasks`.
    names = list(tasks)
    plain = [task for task in tasks.values() if not task.score_eval and not task.prompt.shots]
    for rule in config.mixtures:
        if rule.shots:
            names += (name for task in plain for name in task_names(task, rule))
    for section, patterns in lists:
        unused = [pattern for pattern in patterns if not fnmatch.filter(names, pattern)]
        place = section.place("exclude") if unused else ""
        for pattern in unused:
            message = f"{place}: the exclusion {pattern!r} matches no task. Correct or remove it."
            yield Notice("exclusion-unused", pattern, message)


def _unused_choices(
    config: Config, tasks: Mapping[str, TaskSpec], mixtures: Mapping[str, MixtureSpec]
) -> Iterator[Notice]:
    """Names under `datasets` or `include` whose tasks the mixture's other keys all remove."""
    plain = [task for task in tasks.values() if not task.score_eval and not task.prompt.shots]
    for rule in config.mixtures:
        if not rule.section or not (rule.datasets or rule.include):
            continue
        mixture = mixtures[rule.name]
        names = {task.name for task in mixture.tasks}
        names |= {item.name for item in mixture.left_out if item.reason == NOT_DRAWN}
        forms = (task_names(task, rule) for task in plain)
        of_tasks = {name for each in forms if each[-1] in names for name in each}
        of_datasets = {name for task in mixture.tasks for name in dataset_names(task.dataset)}
        for key, globs, kept in (
            ("datasets", rule.datasets, of_datasets),
            ("include", rule.include, of_tasks),
        ):
            for glob in (glob for glob in globs if not matches_any(glob, kept)):
                message = (
                    f"{rule.section.place(key)}: {glob!r} adds no task to mixture {rule.name!r}. "
                    "The mixture's plan says why."
                )
                yield Notice("choice-unused", glob, message)


def _unused_groups(config: Config, datasets: TasksByDataset) -> Iterator[Notice]:
    taken = {group.casefold() for rule in config.mixtures for group in rule.groups}
    for dataset, _ in datasets:
        for group in dataset.groups:
            if taken and group.casefold() not in taken:
                yield Notice(
                    "group-unused",
                    group,
                    f"{dataset.place}: no mixture takes the group {group!r} of {dataset.label}. "
                    f"{suggest(group, sorted(taken))}",
                )
