"""The mixtures that the rules of a TOML file make."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..system.errors import ExperimentError, first_few, suggest
from .files import ExperimentFiles
from .members import NOT_DRAWN, TasksByDataset, check_choices, choose_members, datasets_named
from .rules import MixtureRule
from .specs import ExcludedTask, MixtureSpec, RateRule, TaskSpec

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
    if files.settings.without and not (rules or files.rows):  # It only narrows another experiment.
        return dict(inherited)
    rules = rules or [
        MixtureRule.read(group, replace(files.section, values={"groups": [group]}), files)
        for group in groups.values()
    ]
    categories = {dataset.category.casefold(): dataset.category for dataset, _ in datasets}
    for rule in rules:
        _check_known(rule, "groups", "group", rule.groups, groups)
        for key in ("categories", "exclude_categories"):
            _check_known(rule, key, "category", getattr(rule, key), categories)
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
        built[rule.name] = _build(rule, *choose_members(rule, shared, own), _evaluates(rule))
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


def _build(
    rule: MixtureRule, tasks: list[TaskSpec], left_out: list[ExcludedTask], evaluates: bool
) -> MixtureSpec:
    phases = tuple((end, _rate(phase, tasks, left_out)) for end, phase in rule.read_phases())
    mixture = MixtureSpec(
        name=rule.name,
        tasks=tuple(tasks),
        rate=phases[0][1] if phases else _rate(rule, tasks, left_out),
        left_out=tuple(left_out),
        for_evaluation=evaluates,
        unit=rule.unit,
        phases=phases,
    )
    if rule.is_endless_unimax:
        return mixture
    return replace(mixture, budget=rule.budget, max_epochs=rule.max_epochs)


def _rate(rule: MixtureRule, tasks: list[TaskSpec], left_out: list[ExcludedTask]) -> RateRule:
    # A weight may name a task that this prompt_seed did not draw.
    names = [task.name for task in tasks]
    names += (item.name for item in left_out if item.reason == NOT_DRAWN)
    for glob in rule.weights:
        if not any(fnmatch.fnmatchcase(name, glob) for name in names):
            raise rule.section.section("weights").error(
                glob,
                f"the weight for {glob!r} matches no task of mixture {rule.name!r}. "
                f"{suggest(glob, names)}",
            )
    return replace(rule.rate_rule, shares=_shares(rule, tasks)) if rule.shares else rule.rate_rule


def _shares(rule: MixtureRule, tasks: list[TaskSpec]) -> tuple[tuple[tuple[str, ...], float], ...]:
    """A dataset goes to the key that is its label, or else to the first key that matches it."""
    datasets = {task.dataset.label: task.dataset for task in tasks}
    unnamed, shares = set(datasets), []
    for key in sorted(rule.shares, key=lambda key: key not in datasets):
        matched = [key] if key in datasets else datasets_named(key, list(datasets.values()))
        if not (own := unnamed.intersection(matched)):
            known = [*datasets, *(each.category for each in datasets.values() if each.category)]
            fix = "Other keys have all that it matches." if matched else suggest(key, known)
            problem = f"the share for {key!r} gets no dataset of mixture {rule.name!r}. {fix}"
            raise rule.section.section("shares").error(key, problem)
        shares.append((tuple(sorted(own)), rule.shares[key]))
        unnamed -= own
    total, unnamed = round(sum(rule.shares.values()), 9), unnamed - rule.without
    if unnamed and total > 1:
        raise rule.section.error(
            "shares",
            f"the shares add up to {total:g}, which leaves nothing for "
            f"{first_few(sorted(unnamed))}. Write fractions of 1, or name every dataset.",
        )
    if not (unnamed or total):
        raise rule.section.error("shares", "every share is 0. Raise one of them.")
    return (*shares, (tuple(sorted(unnamed)), 1 - total)) if unnamed else tuple(shares)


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
    if whole := next((part for part, _ in parts if part.budget or part.unit != "examples"), None):
        raise rule.section.error(
            "mixtures",
            f"{whole.name!r} has a budget or a unit, which a part cannot have. Move those, and any "
            f"phases, to {rule.name!r}.",
        )
    evaluates = all(part.for_evaluation for part, _ in parts)
    mixture = _build(rule, list(tasks.values()), list(dict.fromkeys(left_out)), evaluates)
    return replace(mixture, parts=parts)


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
