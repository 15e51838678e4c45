"""Which tasks a mixture's rule selects, and why it leaves the others out."""

import fnmatch
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from ..prompts.prompt import Template
from ..system import settings
from ..system.errors import ExperimentError, suggest
from .rules import MixtureRule
from .specs import DatasetSpec, ExcludedTask, TaskSpec

# Each dataset with its text tasks, in the order of their templates.
TasksByDataset = Sequence[tuple[DatasetSpec, Sequence[TaskSpec]]]
NOT_DRAWN = "not drawn by prompts_per_dataset"


def choose_members(
    rule: MixtureRule, shared_exclude: tuple[str, ...], datasets: TasksByDataset
) -> tuple[list[TaskSpec], list[ExcludedTask]]:
    """The rule's tasks, and what it leaves out of `datasets`, which are those of its groups."""
    wanted, included = _choice(rule.datasets), _choice(rule.include)
    excluded = _any_glob((*rule.exclude, *(shared_exclude if rule.use_shared_exclude else ())))
    members: list[TaskSpec] = []
    left_out: list[ExcludedTask] = []
    for dataset, tasks in datasets:
        if not any(map(wanted.match, _dataset_names(dataset))):
            left_out.append(ExcludedTask(dataset.label, "not in datasets"))
            continue
        category = dataset.category.casefold()
        if rule.categories and category not in map(str.casefold, rule.categories):
            left_out.append(ExcludedTask(dataset.label, "not in categories"))
            continue
        if category in map(str.casefold, rule.exclude_categories):
            left_out.append(ExcludedTask(dataset.label, f"category {dataset.category} is excluded"))
            continue
        if not tasks:
            left_out.append(ExcludedTask(dataset.label, "no templates"))
        originals = (task for task in tasks if task.prompt.template.original_task)
        first_original = next((task for task in originals if _in_languages(task, rule)), None)
        kept = []
        for task in tasks:
            member, names = task.twin if rule.score_eval else task, task_names(task, rule)
            if not _in_languages(task, rule):
                left_out.append(ExcludedTask(task.name, f"not in {' or '.join(rule.languages)}"))
            elif rule.prompts != "all" and not task.prompt.template.original_task:
                left_out.append(ExcludedTask(task.name, "not an original prompt"))
            elif rule.prompts == "first_original" and task is not first_original:
                left_out.append(ExcludedTask(task.name, "not the first original prompt"))
            elif rule.score_eval and not task.prompt.has_choices:
                left_out.append(ExcludedTask(task.name, "no answer choices"))
            elif not any(map(included.match, names)):
                left_out.append(ExcludedTask(member.name, "not in include"))
            elif any(map(excluded.match, names)):
                left_out.append(ExcludedTask(member.name, "excluded"))
            elif wrong := _wrong(task, rule, names):
                left_out.append(ExcludedTask(member.name, wrong))
            else:
                kept.append(_few_shot(member, rule))
        drawn = _draw(kept, rule)
        members += (task for task in kept if task.name in drawn)
        left_out += (ExcludedTask(task.name, NOT_DRAWN) for task in kept if task.name not in drawn)
    return members, left_out


def _few_shot(task: TaskSpec, rule: MixtureRule) -> TaskSpec:
    task = rule.with_shots(task)
    if task.prompt.shots and task.is_speech:
        raise ExperimentError(
            f"{task.dataset.place}: {task.name} is a speech task, whose examples hold one "
            "clip, so it cannot have shots. Exclude it from the few-shot mixture."
        )
    return task


def unmatched_choices(rule: MixtureRule, datasets: TasksByDataset) -> Iterator[tuple[str, str]]:
    """Each key and item of `datasets` and `include` that matches nothing in `datasets`."""
    for key, globs in (("datasets", rule.datasets), ("include", rule.include)):
        names = dict(_names(key, rule, datasets)) if globs else {}
        for glob in globs:
            is_plain = glob in names and "[" not in glob  # Saves the search, in a long list.
            if not is_plain and not any(map(_choice([glob]).match, names)):
                yield key, glob


def check_choices(rule: MixtureRule, own: TasksByDataset, everything: TasksByDataset) -> None:
    """Refuses a name under `datasets` or `include` that matches nothing in the rule's groups."""
    if not (unmatched := next(unmatched_choices(rule, own), None)):
        return
    key, glob = unmatched
    matches = _choice([glob]).match
    fix = suggest(glob, dict(_names(key, rule, own)))
    if other := next((each for name, each in _names(key, rule, everything) if matches(name)), None):
        fix = f"To take {other.label}, add {other.groups[0]!r} to its groups."
    elif key == "include" and glob in dict(_names("datasets", rule, own)):
        fix = "It is a dataset: name it under datasets."
    noun = "dataset" if key == "datasets" else "task"
    raise rule.section.error(
        key, f"{glob!r} matches no {noun} in the groups of mixture {rule.name!r}. {fix}"
    )


def datasets_named(name: str, datasets: Sequence[DatasetSpec]) -> list[str]:
    """The labels that a key of `shares` stands for: a dataset, else a glob, else a category."""
    matches = _choice([name]).match
    return (
        [each.label for each in datasets if _nfc(each.label) == _nfc(name)]
        or [each.label for each in datasets if any(map(matches, _dataset_names(each)))]
        or [each.label for each in datasets if each.category.casefold() == name.casefold()]
    )


def _dataset_names(dataset: DatasetSpec) -> list[str]:
    """The names that select the dataset. "glue" selects all its subsets and parts."""
    subset = "/".join(filter(None, (dataset.name, dataset.subset)))
    return [_nfc(name) for name in (dataset.label, subset, dataset.name)]


def task_names(task: TaskSpec, rule: MixtureRule) -> list[str]:
    """The names that `include` and `exclude` can match for a text task, under `rule`."""
    forms = [task, task.twin] if rule.score_eval else [task]
    if rule.shots:
        forms += [rule.with_shots(form) for form in forms]
    return [form.name for form in forms]


def _names(
    key: str, rule: MixtureRule, datasets: TasksByDataset
) -> Iterator[tuple[str, DatasetSpec]]:
    for dataset, tasks in datasets:
        of_tasks = (name for task in tasks for name in task_names(task, rule))
        for name in _dataset_names(dataset) if key == "datasets" else of_tasks:
            yield name, dataset


def _draw(tasks: Sequence[TaskSpec], rule: MixtureRule) -> set[str]:
    """The names of the tasks of one dataset that `prompts_per_dataset` keeps.

    A prompt's rank depends only on the seed and its own name. So a larger draw contains a smaller
    one, and a task ranks the same as its twin, its few-shot variants and its dataset's other parts.
    """
    if not rule.prompts_per_dataset:
        return {task.name for task in tasks}
    from ..system.randomness import derive_key  # It loads numpy.

    def rank(task: TaskSpec) -> int:
        names = (task.dataset.name, task.dataset.subset or "", task.prompt.template.name)
        return derive_key("prompts", rule.prompt_seed, *map(_nfc, names))

    return {task.name for task in sorted(tasks, key=rank)[: rule.prompts_per_dataset]}


def _wrong(task: TaskSpec, rule: MixtureRule, names: list[str]) -> str | None:
    wanted = rule.wrong_prompts == "keep" or any(name in rule.include for name in names)
    return None if wanted else why_wrong(task.prompt.template)


def _in_languages(task: TaskSpec, rule: MixtureRule) -> bool:
    listed = map(str.casefold, task.prompt.template.languages)
    return not rule.languages or not set(map(str.casefold, rule.languages)).isdisjoint(listed)


def _choice(globs: Sequence[str]) -> re.Pattern[str]:
    """A key without globs keeps everything."""
    return _any_glob(map(_nfc, globs or ["*"]))


def _any_glob(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def why_wrong(template: Template) -> str | None:
    """The reason to leave it out, if it is listed."""
    text = f"{template.jinja}\n{template.answer_choices}".encode(errors="surrogatepass")
    digest = hashlib.sha256(text).hexdigest()[:16]
    reason = settings.packaged_table("wrong_prompts.toml").get(digest)
    return reason and f"known to be wrong: {reason}"
