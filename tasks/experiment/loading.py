"""Builds an `Experiment` from a sheet and its TOML file, or from a dict."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ..system.errors import ExperimentError, suggest
from ..vocabulary import ModelSpec
from .datasets import DatasetEntry
from .excluded_rows import read_excluded_rows
from .files import ExperimentFiles, ExperimentSource
from .mixtures import build_mixtures
from .notices import find_notices
from .rules import read_rules
from .sheet import check_unique
from .specs import (
    Acceptance,
    ByName,
    DatasetSpec,
    EvaluationSide,
    Experiment,
    MixtureSpec,
    RateRule,
    TaskSpec,
)

ExperimentLike = Experiment | ExperimentSource


def load(experiment: ExperimentLike) -> Experiment:
    """The experiment `"d4"`, `"t0"`, `"sample"`, the one whose sheet is at a path, or a dict's."""
    if not isinstance(experiment, Experiment):
        return build(ExperimentFiles.read(experiment))
    for side in filter(None, (dataset.evaluation for dataset in experiment.datasets)):
        side.opened = None  # Its files may have changed since the last command.
    return experiment


def build(files: ExperimentFiles) -> Experiment:
    top, vocabulary = files.settings, files.vocabulary()
    kwargs = json.dumps(top.chat_template_kwargs, default=str)
    model = ModelSpec(top.model, top.prompt_format, top.system or None, top.chat_template, kwargs)
    check_unique(row for layer in files.layers() for row in layer.rows if row.groups)
    _check_settings_have_rows(files)
    left_out = read_excluded_rows(Path(top.leave_out)) if top.leave_out else {}
    datasets: list[tuple[DatasetSpec, list[TaskSpec]]] = []
    mixtures: Mapping[str, MixtureSpec] = {}
    entries: dict[str, DatasetEntry] = {}
    for layer in files.layers():
        rules, library, first_own = read_rules(layer), layer.library(), len(datasets)
        for entry in (DatasetEntry.of(row, layer, files) for row in layer.rows if row.groups):
            for spec in entry.specs(library):
                dataset = replace(spec, left_out=left_out.get(spec.label))
                metrics = entry.settings.metrics
                own = [TaskSpec(dataset, p, vocabulary, metrics, model=model) for p in spec.prompts]
                datasets.append((dataset, own))
                entries[spec.label] = entry
        if label := min(layer.without - entries.keys(), default=None):
            problem = f"without names {label!r}, which is no dataset. {suggest(label, entries)}"
            raise layer.section.error("without", problem)
        mixtures = build_mixtures(layer, rules, datasets, mixtures)

    variants = (task.base for m in mixtures.values() for task in m.tasks if task.prompt.shots)
    text_tasks = [task for _, tasks in datasets for task in tasks]
    tasks = ByName(_with_twins([*text_tasks, *dict.fromkeys(variants)]))
    if name := min(mixtures.keys() & tasks.keys(), default=None):
        raise files.section.section("mixtures").error(
            name, f"the mixture {name!r} has the name of a task. Rename the mixture."
        )
    experiment = Experiment(
        name=files.name,
        vocabulary=vocabulary,
        datasets=tuple(dataset for dataset, _ in datasets),
        tasks=tasks,
        mixtures=ByName(mixture.without(files.without) for mixture in mixtures.values()),
        notices=find_notices(files, rules, datasets[first_own:], tasks, mixtures),
        accepted=tuple(_acceptances(files)),
        argument=files.argument(),
        model=model,
        input_eos=top.input_eos,
        glob_rate=RateRule(top.glob_rate, counts_all_rows=top.count_rows == "all"),
        globs_keep_wrong_prompts=top.wrong_prompts == "keep",
    )
    return _apart_from_evaluation(experiment, entries)


def _apart_from_evaluation(experiment: Experiment, entries: dict[str, DatasetEntry]) -> Experiment:
    """Applies `holdout` and `evaluation_copies`, except to the datasets that are only scored."""
    scored = experiment.labels_on_side(evaluation=True)
    only_scored = scored - experiment.labels_on_side(evaluation=False)
    datasets, own, dropping = {}, [], set()
    for dataset in experiment.datasets:
        label, entry = dataset.label, entries[dataset.label]
        drops = entry.settings.evaluation_copies == "drop"
        if entry.settings.holdout and label not in only_scored:
            source = replace(dataset.source, holdout=entry.settings.holdout)
            dataset = replace(dataset, source=source)
        datasets[label] = dataset
        # Clips with one transcript are no copies. T0's own splits would be a large download.
        if not dataset.source.is_speech:
            if drops or entry.layer.local.get("evaluation_copies") != "keep":
                own.append((replace(dataset, left_out=None), label in scored))
            if drops and label not in only_scored:
                dropping.add(label)
    side = EvaluationSide(tuple(own))
    datasets |= {label: replace(datasets[label], evaluation=side) for label in dropping}
    if tuple(datasets.values()) == experiment.datasets:
        return experiment
    return experiment.with_datasets(lambda dataset: datasets[dataset.label])


def _acceptances(files: ExperimentFiles) -> Iterator[Acceptance]:
    for layer in files.layers():
        for code, globs in layer.settings.accept.items():
            place = layer.section.section("accept").place(code)
            yield from (Acceptance(code, glob, place) for glob in globs)


def _with_twins(text_tasks: list[TaskSpec]) -> list[TaskSpec]:
    named: dict[str, TaskSpec] = {}
    for text_task in text_tasks:
        for task in (text_task, text_task.twin) if text_task.prompt.has_choices else (text_task,):
            if (first := named.setdefault(task.name, task)) is not task:
                one, other = task.prompt.template, first.prompt.template
                if task.prompt.shot_format != first.prompt.shot_format and one == other:
                    raise ExperimentError(
                        f"{task.dataset.place}: two mixtures would give {task.name!r} different "
                        "values of shot_format. Set it once, at the top of the TOML file."
                    )
                raise ExperimentError(
                    f"{one.path}:{one.line}: template {one.name!r} makes the task name "
                    f"{task.name!r}, as does {other.name!r} at {other.path}:{other.line}. "
                    "Rename one of them."
                )
    return list(named.values())


def _check_settings_have_rows(files: ExperimentFiles) -> None:
    rows = [row for layer in files.layers() for row in layer.rows]
    known = {name for row in rows for name in (row.dataset, row.label)}
    if name := min(files.dataset_tables.keys() - known, default=None):
        raise ExperimentError(
            f"{files.dataset_tables[name][-1].place()}: there are settings for {name!r}, but no "
            f"such dataset. {suggest(name, sorted(known))} To add it, give it a source or groups."
        )
