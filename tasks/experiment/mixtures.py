"""The mixtures that the rules of a TOML file make."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..system.errors import ExperimentError, suggest
from .files import ExperimentFiles
from .members import NOT_DRAWN, TasksByDataset, check_choices, choose_members
from .rules import MixtureRule
from .specs import ExcludedTask, MixtureSpec

MAX_NESTING = 4
_EVALUATION_WORD = re.compile(
    r"(?<![a-z])(eval\w*|test(s|ing)?|val(id(ation)?)?|dev|h[eo]ld.?out)(?![a-z])", re.IGNORECASE
)


def build_mixtures(
    files: ExperimentFiles,
    rules: Sequence[MixtureRule],
    datasets: TasksByDataset,
    inherited: Mapping[str, MixtureSpec],
) -> dict[str, MixtureSpec]:
    """The inherited mixtures, unchanged, plus those of `rules`, or else one for each group."""
    groups = {group.casefold(): group for dataset, _ in datasets for group in dataset.groups}
    rules = rules or [
        MixtureRule.read(group, replace(files.section, values={"groups": [group]}), files)
        for group in groups.values()
    ]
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
    shared = tuple(glob for layer in files.layers() for glob in layer.settings.exclude)
    for rule in (rule for rule in rules if not rule.mixtures):
        numbers = {n for group in rule.groups for n in positions[group.casefold()]}
        own = [datasets[n] for n in sorted(numbers)]
        check_choices(rule, own, datasets)
        built[rule.name] = _build(rule, shared, own)
    nested = {rule.name: rule for rule in rules if rule.mixtures}
    # Each round builds those whose parts are ready, so it is one level of nesting.
    for _ in range(MAX_NESTING):
        ready = [rule for rule in nested.values() if rule.mixtures.keys() <= built.keys()]
        built |= {rule.name: _combine(nested.pop(rule.name), built) for rule in ready}
    if nested:
        raise _unresolved([*nested.values()], [*built, *nested])
    return {**inherited, **{rule.name: built[rule.name] for rule in rules}}


def _check_known(
    rule: MixtureRule, key: str, kind: str, names: Iterable[str], known: Mapping[str, str]
) -> None:
    for name in names:
        if name.casefold() not in known:
            raise rule.section.error(
                key,
                f"mixture {rule.name!r} names the unknown {kind} {name!r}: no row of the "
                f"sheet is in it. {suggest(name, filter(None, known.values()))}",
            )


def _build(rule: MixtureRule, shared: tuple[str, ...], datasets: TasksByDataset) -> MixtureSpec:
    """`datasets` are those in the rule's groups."""
    members, left_out = choose_members(rule, shared, datasets)
    # A weight may name a task that this prompt_seed did not draw.
    names = [task.name for task in members]
    names += (item.name for item in left_out if item.reason == NOT_DRAWN)
    for glob in rule.weights:
        if not any(fnmatch.fnmatchcase(name, glob) for name in names):
            raise rule.section.section("weights").error(
                glob,
                f"the weight for {glob!r} matches no task of mixture {rule.name!r}. "
                f"{suggest(glob, names)}",
            )
    return MixtureSpec(
        rule.name, tuple(members), rule.rate_rule, tuple(left_out), for_evaluation=_evaluates(rule)
    )


def _evaluates(rule: MixtureRule) -> bool:
    """Whether the mixture is for evaluation: by its `use`, else its form, name or groups' names."""
    if rule.use:
        return rule.use == "eval"
    if rule.score_eval or _EVALUATION_WORD.search(rule.name):
        return True
    return "train" not in rule.name.casefold() and all(map(_EVALUATION_WORD.search, rule.groups))


def _combine(rule: MixtureRule, built: Mapping[str, MixtureSpec]) -> MixtureSpec:
    parts = tuple((built[name], weight) for name, weight in rule.mixtures.items())
    tasks = {task.name: task for part, _ in parts for task in part.tasks}
    # One part may have a task or a dataset that another leaves out.
    taken = {*tasks, *(task.dataset.label for task in tasks.values())}
    left_out = [item for part, _ in parts for item in part.left_out if item.name not in taken]
    left_out += [ExcludedTask(part.name, "no tasks") for part, _ in parts if not part.tasks]
    members = tuple(tasks.values())
    evaluates = all(part.for_evaluation for part, _ in parts)
    return MixtureSpec(
        rule.name, members, rule.rate_rule, tuple(dict.fromkeys(left_out)), parts, evaluates
    )


def _unresolved(rules: list[MixtureRule], known: list[str]) -> ExperimentError:
    for rule in rules:
        if name := next((name for name in rule.mixtures if name not in known), None):
            problem = f"{rule.name!r} names the unknown mixture {name!r}."
            return rule.section.error("mixtures", f"{problem} {suggest(name, known)}")
    return rules[0].section.error(
        "mixtures",
        f"the mixture {rules[0].name!r} is made of mixtures that contain themselves, or that are "
        f"nested more than {MAX_NESTING} deep. Name their parts directly.",
    )
