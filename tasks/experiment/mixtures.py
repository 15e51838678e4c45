"""Which tasks a mixture's rule selects, and why it leaves the others out."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..errors import ExperimentError, suggest
from .config import Config, MixtureRule
from .specs import DatasetSpec, LeftOut, MixtureSpec, TaskSpec

# Each dataset with its text tasks, in the order of their templates.
TasksByDataset = Sequence[tuple[DatasetSpec, Sequence[TaskSpec]]]
MAX_NESTING = 4
_EVALUATION_WORD = re.compile(
    r"(?<![a-z])(eval\w*|test(s|ing)?|val(id(ation)?)?|dev|h[eo]ld.?out)(?![a-z])", re.IGNORECASE
)


def build_mixtures(
    config: Config, datasets: TasksByDataset, inherited: Mapping[str, MixtureSpec]
) -> dict[str, MixtureSpec]:
    """The inherited mixtures as they are, and those of `config` over all `datasets`."""
    groups = _groups(datasets)
    rules = config.mixtures or [MixtureRule(group, (group,)) for group in groups.values()]
    categories = {dataset.category.casefold(): dataset.category for dataset, _ in datasets}
    for rule in rules:
        _check_known(rule, "groups", "group", rule.groups, groups)
        _check_known(rule, "exclude_categories", "category", rule.exclude_categories, categories)
    names = {rule.name for rule in rules}
    built = {name: mixture for name, mixture in inherited.items() if name not in names}
    positions = defaultdict(list)
    for position, (dataset, _) in enumerate(datasets):
        for group in dataset.groups:
            positions[group.casefold()].append(position)
    for rule in (rule for rule in rules if not rule.parts):
        own = sorted({n for group in rule.groups for n in positions[group.casefold()]})
        built[rule.name] = _build(rule, config.exclude, [datasets[n] for n in own])
    nested = {rule.name: rule for rule in rules if rule.parts}
    # Each round builds those whose parts are ready, so it is one level of nesting.
    for _ in range(MAX_NESTING):
        ready = [rule for rule in nested.values() if all(name in built for name, _ in rule.parts)]
        built |= {rule.name: _combine(nested.pop(rule.name), built) for rule in ready}
    for rule in nested.values():
        raise _unresolved(rule, [*built, *nested], config)
    return {**inherited, **{rule.name: built[rule.name] for rule in rules}}


def _check_known(
    rule: MixtureRule, key: str, kind: str, names: Iterable[str], known: Mapping[str, str]
) -> None:
    for name in names:
        if rule.section and name.casefold() not in known:
            raise rule.section.error(
                key,
                f"mixture {rule.name!r} names the unknown {kind} {name!r}: no row of the "
                f"sheet is in it. {suggest(name, filter(None, known.values()))}",
            )


def _groups(datasets: TasksByDataset) -> dict[str, str]:
    return {group.casefold(): group for dataset, _ in datasets for group in dataset.groups}


def _build(rule: MixtureRule, shared: tuple[str, ...], datasets: TasksByDataset) -> MixtureSpec:
    """`datasets` are those in the rule's groups."""
    excluded = _any_glob((*rule.exclude, *(shared if rule.use_shared_exclude else ())))
    members: list[TaskSpec] = []
    left_out: list[LeftOut] = []
    for dataset, tasks in datasets:
        if dataset.category.casefold() in map(str.casefold, rule.exclude_categories):
            left_out.append(LeftOut(dataset.label, f"category {dataset.category} is excluded"))
            continue
        if not tasks:
            left_out.append(LeftOut(dataset.label, "no templates"))
        originals = (task for task in tasks if task.prompt.template.original_task)
        first_original = next((task for task in originals if _in_languages(task, rule)), None)
        for task in tasks:
            member = task.twin if rule.score_eval else task
            if not _in_languages(task, rule):
                left_out.append(LeftOut(task.name, f"not in {' or '.join(rule.languages)}"))
            elif rule.prompts != "all" and not task.prompt.template.original_task:
                left_out.append(LeftOut(task.name, "not an original prompt"))
            elif rule.prompts == "first_original" and task is not first_original:
                left_out.append(LeftOut(task.name, "not the first original prompt"))
            elif rule.score_eval and not task.prompt.has_choices:
                left_out.append(LeftOut(task.name, "no answer choices"))
            elif any(map(excluded.match, exclusion_names(task, rule))):
                left_out.append(LeftOut(member.name, "excluded"))
            else:
                members.append(member.with_shots(rule.shots))
    for glob, _ in rule.rate.weights:
        if rule.section and not any(fnmatch.fnmatchcase(task.name, glob) for task in members):
            raise rule.section.section("weights").error(
                glob,
                f"the weight for {glob!r} matches no task of mixture {rule.name!r}. "
                f"{suggest(glob, (task.name for task in members))}",
            )
    return MixtureSpec(
        rule.name, tuple(members), rule.rate, tuple(left_out), for_evaluation=_evaluates(rule)
    )


def _in_languages(task: TaskSpec, rule: MixtureRule) -> bool:
    listed = map(str.casefold, task.prompt.template.languages)
    return not rule.languages or not set(map(str.casefold, rule.languages)).isdisjoint(listed)


def exclusion_names(task: TaskSpec, rule: MixtureRule) -> list[str]:
    """Those by which a text task, in the form that `rule` takes it, can be excluded."""
    forms = [task, task.twin] if rule.score_eval else [task]
    if rule.shots:
        forms += [replace(form, prompt=replace(task.prompt, shots=rule.shots)) for form in forms]
    return [form.name for form in forms]


def _evaluates(rule: MixtureRule) -> bool:
    if rule.use:
        return rule.use == "eval"
    if rule.score_eval or _EVALUATION_WORD.search(rule.name):
        return True
    return "train" not in rule.name.casefold() and all(map(_EVALUATION_WORD.search, rule.groups))


def _combine(rule: MixtureRule, built: Mapping[str, MixtureSpec]) -> MixtureSpec:
    parts = tuple((built[name], weight) for name, weight in rule.parts)
    tasks = {task.name: task for part, _ in parts for task in part.tasks}
    left_out = [item for part, _ in parts for item in part.left_out if item.name not in tasks]
    left_out += [LeftOut(part.name, "no tasks") for part, _ in parts if not part.tasks]
    members = tuple(tasks.values())
    evaluates = all(part.for_evaluation for part, _ in parts)
    return MixtureSpec(
        rule.name, members, rule.rate, tuple(dict.fromkeys(left_out)), parts, evaluates
    )


def _unresolved(rule: MixtureRule, known: list[str], config: Config) -> ExperimentError:
    mixtures = config.section.section("mixtures")
    for other in config.mixtures:
        for name, _ in other.parts:
            if name not in known:
                problem = f"{other.name!r} names the unknown mixture {name!r}."
                return mixtures.error(other.name, f"{problem} {suggest(name, known)}")
    return mixtures.error(
        rule.name,
        f"the mixture {rule.name!r} is made of mixtures that contain themselves, or that are "
        f"nested more than {MAX_NESTING} deep. Name their parts directly.",
    )


def _any_glob(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
