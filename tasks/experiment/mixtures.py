"""Which tasks a mixture's rule selects, and why it leaves the others out."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..errors import suggest
from .config import Config, MixtureRule
from .specs import DatasetSpec, LeftOut, MixtureSpec, Notice, TaskSpec

# Each dataset with its text tasks, in the order of their templates.
TasksByDataset = Sequence[tuple[DatasetSpec, Sequence[TaskSpec]]]


def build_mixtures(config: Config, datasets: TasksByDataset) -> list[MixtureSpec]:
    groups = _groups(datasets)
    rules = config.mixtures or [MixtureRule(group, (group,)) for group in groups.values()]
    for rule in rules:
        for group in rule.groups:
            if rule.section and group.casefold() not in groups:
                raise rule.section.error(
                    "groups",
                    f"mixture {rule.name!r} names the unknown group {group!r}: no row of the "
                    f"sheet is in it. {suggest(group, groups.values())}",
                )
    return [_build(rule, config.exclude, datasets) for rule in rules]


def unused_settings(
    config: Config, datasets: TasksByDataset, tasks: Mapping[str, TaskSpec]
) -> Iterator[Notice]:
    """Exclusions that match no task, and groups that no mixture takes."""
    lists = [(config.section, config.exclude)]
    lists += [(rule.section, rule.exclude) for rule in config.mixtures if rule.section]
    for section, patterns in lists:
        unused = [pattern for pattern in patterns if not fnmatch.filter(tasks, pattern)]
        place = section.place("exclude") if unused else ""
        for pattern in unused:
            message = f"{place}: the exclusion {pattern!r} matches no task. Correct or remove it."
            yield Notice("exclusion-unused", pattern, message)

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


def _groups(datasets: TasksByDataset) -> dict[str, str]:
    return {group.casefold(): group for dataset, _ in datasets for group in dataset.groups}


def _build(rule: MixtureRule, shared: tuple[str, ...], datasets: TasksByDataset) -> MixtureSpec:
    wanted = {group.casefold() for group in rule.groups}
    excluded = _any_glob((*rule.exclude, *(shared if rule.use_shared_exclude else ())))
    members: list[TaskSpec] = []
    left_out: list[LeftOut] = []
    for dataset, tasks in datasets:
        if wanted.isdisjoint(group.casefold() for group in dataset.groups):
            continue
        if not tasks:
            left_out.append(LeftOut(dataset.label, "no templates"))
        first_original = next((task for task in tasks if task.prompt.template.original_task), None)
        for task in tasks:
            member = task.twin if rule.score_eval else task
            if rule.prompts != "all" and not task.prompt.template.original_task:
                left_out.append(LeftOut(task.name, "not an original prompt"))
            elif rule.prompts == "first_original" and task is not first_original:
                left_out.append(LeftOut(task.name, "not the first original prompt"))
            elif rule.score_eval and not task.prompt.has_choices:
                left_out.append(LeftOut(task.name, "no answer choices"))
            elif excluded.match(task.name) or excluded.match(member.name):
                left_out.append(LeftOut(member.name, "excluded"))
            else:
                members.append(member)
    return MixtureSpec(rule.name, tuple(members), rule.rate, tuple(left_out))


def _any_glob(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
